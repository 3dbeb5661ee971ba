"""Changes the definition of a table or a view in DuckDB."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import duckdb

from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.warehouse.interface import Row, Warehouse, column_list
from starlake_dagster.warehouse.table_editor import OwnersColumns, TableEditor

IS_VERSION_1 = duckdb.__version__.startswith("1.")


class DuckDBEditor(TableEditor):
    """DuckDB has no grants, and its views look their tables up each time that they are read."""

    def __init__(
        self, warehouse: Warehouse, schema: str, table: str, log: Log, with_changed_rows: set[str]
    ) -> None:
        super().__init__(warehouse.name(schema, table), f"{schema}.{table}", log)
        self._warehouse = warehouse
        # The tables in which this connection has updated or deleted rows.
        self._with_changed_rows = with_changed_rows
        self._place = (schema, table)
        self._is_this_table = (
            f"database_name = {literal(warehouse.local_database().catalog)} "
            f"AND lower(schema_name) = lower({literal(schema)}) "
            f"AND lower(table_name) = lower({literal(table)})"
        )

    def add_columns(self, columns: Mapping[str, str]) -> None:
        for name, kind in columns.items():
            self._alter(f"ADD {identifier(name)} {kind}")

    def drop_columns(self, names: Sequence[str]) -> None:
        for name in names:
            self._alter(f"DROP {identifier(name)}")

    def rename_column(self, old: str, new: str) -> None:
        self._alter(f"RENAME {identifier(old)} TO {identifier(new)}")

    def retype_column(self, name: str, kind: str, value: str) -> None:
        self._alter(f"ALTER {identifier(name)} TYPE {kind} USING {value}")

    def reshape(self, columns: Mapping[str, str], kept: Collection[str]) -> None:
        # ALTER cannot move a column, and fails on a table that has an index.
        old = self._catalog(
            "columns", "column_name, data_type, column_default, is_nullable, comment"
        )
        wanted = {**columns, **{name: kind for name, kind, *_ in old if name in kept}}
        spellings = {name.lower(): name for name in wanted}
        gone = {name for name, *_ in old if name.lower() not in spellings}
        comments = self._catalog("tables", f"{literal(f'TABLE {self.name}')}, comment")
        for name, _, default, is_nullable, comment in old:
            if name not in gone:
                wanted[spellings[name.lower()]] += f" DEFAULT {default}" if default else ""
                wanted[spellings[name.lower()]] += "" if is_nullable else " NOT NULL"
                comments.append((f"COLUMN {self.name}.{identifier(name)}", comment))
        constraints = [
            text
            for text, names in self._constraints()
            if text != "NOT NULL" and not gone & {*names}
        ]
        statements = [
            f"DROP TABLE {self.name}",
            f"CREATE TABLE {self.name} ({', '.join([column_list(wanted), *constraints])})",
            *(
                definition
                for definition, keys in self._catalog("indexes", "sql, expressions")
                if not any(_mentions(str(keys), name) for name in gone)
            ),
            *(f"COMMENT ON {what} IS {literal(text)}" for what, text in comments if text),
        ]
        for statement in statements:
            self._warehouse.execute(statement)

    def owners_columns(self) -> OwnersColumns:
        columns = self._catalog("columns", "column_name, data_type, column_default")
        relied_on = {name for _, names in self._constraints() for name in names}
        relied_on |= {name for name, kind, _ in columns if kind.startswith("ENUM")}
        return OwnersColumns({name for name, _, default in columns if default}, relied_on)

    def replace(self, create: Callable[[], None]) -> None:
        self._warehouse.execute(f"DROP {self._warehouse.relation_kind(*self._place)} {self.name}")
        create()

    def define_view(self, query: str, *, materialized: bool) -> None:
        if self._warehouse.relation_kind(*self._place) == "table":
            self._warehouse.execute(f"DROP TABLE {self.name}")
        self._warehouse.execute(f"CREATE OR REPLACE VIEW {self.name} AS {query}")

    def changing_rows(
        self, incoming: str | None = None, joined: Sequence[str] = ()
    ) -> AbstractContextManager[None]:
        self._with_changed_rows.add(self.name)
        return nullcontext()

    def _alter(self, change: str) -> None:
        if IS_VERSION_1 and self.name in self._with_changed_rows:
            # It cannot commit a table whose rows were changed and which was then altered.
            rows = self._warehouse.store_result("sl_rows", f"FROM {self.name}")
            self.reshape(self._warehouse.columns_of(self.name), ())
            self._warehouse.execute(f"INSERT INTO {self.name} FROM {rows}")
        self._warehouse.execute(f"ALTER TABLE {self.name} {change}")

    def _constraints(self) -> list[Row]:
        return self._catalog("constraints", "constraint_text, constraint_column_names")

    def _catalog(self, subject: str, values: str) -> list[Row]:
        return self._warehouse.query(
            f"SELECT {values} FROM duckdb_{subject}() WHERE {self._is_this_table}"
        )


def _mentions(sql: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, re.IGNORECASE))
