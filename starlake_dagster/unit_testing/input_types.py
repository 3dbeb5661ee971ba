"""Works out the types that the columns of a test's input tables have in a real run."""

import threading
from collections.abc import Mapping
from contextlib import suppress

import duckdb

from starlake_dagster.engine.dialects.translation import to_duckdb
from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.names import RUN_VARIABLE, TableName
from starlake_dagster.model.plan import Key, Plan, Step, TransformStep
from starlake_dagster.planning.graph.walks import reachable
from starlake_dagster.planning.validation.columns import ProjectColumns
from starlake_dagster.sql.column_scopes import TableShape
from starlake_dagster.sql.column_types import column_type
from starlake_dagster.sql.quoting import identifier, literal, qualified
from starlake_dagster.warehouse.interface import column_list


class _Unheard:
    """A log for the doubts of a translation whose rows nobody reads."""

    def info(self, msg: str, /) -> None: ...

    def warning(self, msg: str, /) -> None: ...


class InputTypes:
    """Builds the project's tables with no rows, as far as it must, and reads their types.

    Where a transform cannot be built so, only its declared columns and its casts have types.
    Any thread may ask.
    """

    def __init__(self, plan: Plan, variables: Mapping[str, str]) -> None:
        self._plan, self._variables = plan, variables
        self._columns = ProjectColumns(plan)
        self._types: dict[Key, dict[str, str]] = {}
        self._guard = threading.Lock()
        self._database = duckdb.connect(
            config={"enable_external_access": False, "autoinstall_known_extensions": False}
        )

    def of_table(self, table: Key) -> tuple[TableShape, dict[str, str]]:
        """Return a table's columns, and the DuckDB types of those whose type is known."""
        with self._guard:
            needed = set(reachable([table], self._unbuilt_parents))
            for key in [*(needed - self._plan.steps.keys()), *self._plan.steps]:
                if key in needed and key not in self._types:
                    self._types[key] = self._build(key, self._plan.steps.get(key))
            return self._columns.of_table(table), self._types[table]

    def close(self) -> None:
        """Close the database of empty tables."""
        self._database.close()

    def _unbuilt_parents(self, key: Key) -> list[Key]:
        step = self._plan.steps.get(key)
        return [each[:2] for each in step.upstream if each[:2] not in self._types] if step else []

    def _build(self, key: Key, step: Step | None) -> dict[str, str]:
        shape, types = self._columns.of_table(key), dict[str, str]()
        self._database.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(key[0])}")
        if isinstance(step, TransformStep) and step.task.parse_sql:
            with suppress(StarlakeError, duckdb.Error):
                types = self._described(step.task.sql, step)
        known = {name.lower() for name in types}
        for column in (each for name, each in shape.columns.items() if name not in known):
            with suppress(StarlakeError, duckdb.Error):
                if column.declaration:
                    kind = column_type(column.declaration, self._plan.project.types, "duckdb")
                    types[column.name] = self._as_stored(kind, step)
                elif column.type and step:
                    cast = f"SELECT CAST(NULL AS {column.type}) AS x"
                    types[column.name] = self._described(cast, step)["x"]
        if types and shape.columns.keys() <= {name.lower() for name in types}:
            with suppress(duckdb.Error):
                self._database.execute(f"CREATE TABLE {qualified(*key)} ({column_list(types)})")
        return types

    def _as_stored(self, kind: str, step: Step | None) -> str:
        """Return the type in which the project's warehouse keeps a declared one."""
        application = self._plan.project.application
        name = step.connection if step else application.connection_ref
        connection = application.connections.get(name)
        is_wide = connection and connection.engine in ("postgres", "bigquery", "snowflake")
        return "BIGINT" if is_wide and kind.upper() in ("INT", "INTEGER") else kind

    def _described(self, query: str, step: Step) -> dict[str, str]:
        """Return the columns of a query with their types. Raise unless it is one SELECT."""
        query = RUN_VARIABLE.sub(lambda name: self._variables.get(name[1], ""), query)
        if step.dialect != "duckdb":
            log, columns_of = _Unheard(), self._columns_of
            query = ";".join(
                to_duckdb(query, step.dialect, file="", log=log, columns_of=columns_of)
            )
        statements = self._database.extract_statements(query)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise StarlakeError("It is not one query.")
        self._database.execute(f"SET schema = {literal(identifier(step.key[0]))}")
        result = self._database.sql(query)
        return dict(zip(result.columns, map(str, result.types), strict=True))

    def _columns_of(self, name: TableName) -> Mapping[str, str]:
        return self._types.get(tuple(part.lower() for part in name[-2:]), {})
