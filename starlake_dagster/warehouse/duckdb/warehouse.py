"""A DuckDB file as the destination of loads and transforms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import get_args

import duckdb

from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import identifier, literal, qualified
from starlake_dagster.warehouse.duckdb.database import Database, query_errors
from starlake_dagster.warehouse.duckdb.editor import IS_VERSION_1, DuckDBEditor
from starlake_dagster.warehouse.interface import RelationKind, Row, Warehouse
from starlake_dagster.warehouse.table_editor import IsProjectView, TableEditor


class DuckDBWarehouse(Warehouse):
    """Files are read on the same connection that writes them, so no row has to be moved."""

    dialect = "duckdb"

    def __init__(self, database: Database) -> None:
        self._database = database
        self._with_changed_rows: set[str] = set()

    def name(self, schema: str, table: str) -> str:
        return qualified(self._database.catalog, schema, table)

    def query(self, sql: str, *, limit: int | None = None) -> list[Row]:
        with query_errors():
            return self._database.run(sql, limit=limit)

    def result(self, sql: str, limit: int | None) -> tuple[list[str], list[Row]]:
        rows = self.query(sql, limit=limit)
        return self._database.result_columns(), rows

    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        return self._kinds([(schema, table)])[0]

    def which_exist(self, tables: Sequence[tuple[str, str]]) -> list[bool]:
        return [kind is not None for kind in self._kinds(tables)]

    def columns(self, schema: str, table: str) -> dict[str, str]:
        return self.columns_of(self.name(schema, table))

    def columns_of(self, relation: str) -> dict[str, str]:
        with query_errors():
            return self._database.columns(relation)

    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        sample = f"FROM {self.name(schema, table)} LIMIT {rows}"
        return self.query(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({sample})")

    @contextmanager
    def reading_in(self, schema: str) -> Iterator[None]:
        with query_errors(), self._database.transaction(commit=False):
            self.create_missing(schema, {})
            self.use_schema(schema)
            yield

    def execute(self, sql: str) -> None:
        self.query(sql, limit=0)

    def execute_project_sql(self, sql: str) -> None:
        self._database.customised = True
        self.execute(sql)

    def writing(
        self, schema: str, table: str, log: Log, *, after: Sequence[tuple[str, str]] = ()
    ) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with query_errors(), self._database.transaction():
            yield

    @contextmanager
    def trial(self) -> Iterator[None]:
        with query_errors(), self._database.transaction(commit=False, read_only=True):
            yield

    def create_missing(self, schema: str, tables: Mapping[str, str]) -> None:
        statements = [f"CREATE SCHEMA IF NOT EXISTS {qualified(self._database.catalog, schema)}"]
        for table, columns in tables.items():
            statements.append(f"CREATE TABLE IF NOT EXISTS {self.name(schema, table)} ({columns})")
        self._brief(";".join(statements))

    def use_schema(self, schema: str) -> None:
        self._brief(f"USE {qualified(self._database.catalog, schema)}")

    def store_result(self, table: str, query: str) -> str:
        self.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {query}")
        return f"temp.main.{table}"

    def columns_of_query(self, query: str) -> dict[str, str]:
        if not IS_VERSION_1:
            # Any error would end the transaction.
            policy = "current_transaction_invalidation_policy"
            self._brief(f"SET {policy} = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
        return self.columns_of(query)

    def editor(
        self, schema: str, table: str, log: Log, is_project_view: IsProjectView
    ) -> TableEditor:
        return DuckDBEditor(self, schema, table, log, self._with_changed_rows)

    def values_survive(self, relation: str, column: str, old_type: str, new_type: str) -> bool:
        back = f"TRY_CAST(TRY_CAST({identifier(column)} AS {new_type}) AS {old_type})"
        changed = f"{back} IS DISTINCT FROM {identifier(column)}"
        with query_errors():
            try:
                return not self._database.run(f"SELECT 1 FROM {relation} WHERE {changed} LIMIT 1")
            except duckdb.BinderException:  # Two structs with no field in common have no cast.
                return not self.has_rows(relation, f"{identifier(column)} IS NOT NULL")

    def local_database(self) -> Database:
        return self._database

    def stored_column(self, name: str, local_type: str) -> tuple[str, str]:
        return name, self._database.type_name(local_type)

    def copy_in(
        self, local_rows: str, columns: Mapping[str, str], table: str, names: Sequence[str]
    ) -> int:
        [(count,)] = self.query(
            f"INSERT INTO {table} ({', '.join(map(identifier, names))}) "
            f"SELECT {', '.join(map(identifier, columns))} FROM {local_rows}"
        )
        return int(count)

    def receive(self, local_rows: str, columns: Mapping[str, str]) -> str:
        return local_rows

    def _kinds(self, tables: Sequence[tuple[str, str]]) -> list[RelationKind | None]:
        names = [(schema.lower(), table.lower()) for schema, table in tables]
        found: dict[tuple[str, str], RelationKind] = {}
        for kind in get_args(RelationKind):
            if wanted := ", ".join(literal(name[1]) for name in names if name not in found):
                for schema, table in self._brief(
                    f"SELECT schema_name, {kind}_name FROM duckdb_{kind}s() "
                    f"WHERE database_name = {literal(self._database.catalog)} "
                    f"AND lower({kind}_name) IN ({wanted})"
                ):
                    found[schema.lower(), table.lower()] = kind
        return [found.get(name) for name in names]

    def _brief(self, sql: str) -> list[Row]:
        with query_errors():
            return self._database.run_brief(sql)
