"""The query that makes a table's rows from the fields that were copied out of its files."""

from starlake_dagster.export.snowflake.formats import reading_of
from starlake_dagster.export.snowflake.scripting import CannotExport
from starlake_dagster.export.snowflake.user_sql import UserSql
from starlake_dagster.export.snowflake.values import has_own_pattern, stored_value
from starlake_dagster.model.plan import LoadStep
from starlake_dagster.model.project import Project
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.stored_rows import StoredRows
from starlake_dagster.sql.column_types import column_type, is_struct, value_type


class Rows:
    """One load's column rules. `columns` are the names that are stored, with their types."""

    def __init__(self, project: Project, step: LoadStep, sql: UserSql) -> None:
        metadata, application, types = step.table.metadata, project.application, project.types
        connection_name = application.load_connection_name(metadata.sink.connection_ref)
        connection = application.connections.get(connection_name)
        native = application.loads_natively(metadata.loader, connection)
        dialect = step.dialect if native else "spark"
        try:
            self._rows = StoredRows(
                step.table, types, "snowflake", lambda written: sql.expression(written, dialect)
            )
            fields, self.columns = self._rows.fields, self._rows.columns
            if not (fields and self.columns):
                raise CannotExport("it reads or stores no attribute", "List its attributes.")
            kinds = [column_type(field, types, "snowflake") for field in fields]
            self.reading = reading_of(metadata, fields, kinds)
            self._values = [
                stored_value(field, raw, project, metadata, native=native)
                for field, raw in zip(fields, self.reading.fields, strict=True)
            ]
            used = (value_type(each.type, types) for each in fields if not is_struct(each))
            for kind in used if native else ():
                if kind.primitive == "string" and has_own_pattern(kind):
                    sql.doubts.append(f"With loader: native, no value is checked as {kind.name}.")
        except UnsupportedRule as error:
            raise CannotExport(error.cause, error.fix) from None

    def query(self, raw: str, file_name: str) -> str:
        """Return the query over the raw table. Both arguments are SQL."""
        return self._rows.query(self._values, raw, file_name)
