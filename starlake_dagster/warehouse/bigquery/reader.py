"""Reads BigQuery. Columns, counts and previews come from calls that scan nothing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from starlake_dagster.warehouse.bigquery.connection import connect, google
from starlake_dagster.warehouse.interface import QueryError, RelationKind, Row
from starlake_dagster.warehouse.read_only import DatabaseOf, ReadOnlyWarehouse, as_text

# The client would go on trying for ten minutes.
_RETRY_SECONDS = 20
# With those tries, a silent server is given up within a sensor's tick of 60 seconds.
_CALL_SECONDS = 20
# The API's older names for types, with those that SQL has.
_TYPE_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}


class ReadOnlyBigQuery(ReadOnlyWarehouse):
    """What Starlake calls a database is a project here, and a domain is a dataset."""

    dialect = "bigquery"

    def __init__(self, options: Mapping[str, str], root: Path, database_of: DatabaseOf) -> None:
        self._client = connect(options, root, database_of("", ""))
        self._database_of = database_of
        self._sdk = google("cloud.bigquery")
        self._retry = self._sdk.DEFAULT_RETRY.with_deadline(_RETRY_SECONDS)
        self._call = {"retry": self._retry, "timeout": _CALL_SECONDS}
        self._tables: dict[tuple[str, str], Any] = {}

    def close(self) -> None:
        self._client.close()

    def apply_session_settings(self, pre_actions: str) -> None:
        """Do nothing, since these queries are run in no session."""

    def name(self, schema: str, table: str) -> str:
        return ".".join(map(self.quoted, (self._dataset(schema, table).project, schema, table)))

    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        found = self._table_if_any(schema, table)
        return None if found is None else "view" if "VIEW" in found.table_type else "table"

    def columns(self, schema: str, table: str) -> dict[str, str]:
        return {field.name: _type_of(field) for field in self._table(schema, table).schema}

    def row_count(self, schema: str, table: str) -> int | None:
        # BigQuery counts neither a view's rows, nor those that have just been streamed in.
        found = self._table(schema, table)
        is_counted = self.can_preview(schema, table) and not found.streaming_buffer
        return found.num_rows if is_counted else None

    def can_preview(self, schema: str, table: str) -> bool:
        return bool(self._table(schema, table).table_type == "TABLE")

    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        with _errors():
            found = self._client.list_rows(
                self._table(schema, table), max_results=rows, **self._call
            )
            return [as_text(row.values()) for row in found]

    def _fetch(self, sql: str) -> list[Row]:
        config = self._sdk.QueryJobConfig(labels={"client": "dagster-starlake"})
        if self._default_schema:
            config.default_dataset = self._dataset(self._default_schema, "")
        with _errors():
            job = self._client.query(sql, config, job_retry=None, **self._call)
            try:
                return [row.values() for row in job.result(retry=self._retry, job_retry=None)]
            except BaseException:
                if job.state != "DONE":
                    with suppress(Exception):
                        job.cancel(retry=None, timeout=5)
                raise

    def _dataset(self, schema: str, table: str) -> Any:
        project = self._database_of(schema, table) or self._client.project
        return self._sdk.DatasetReference(project, schema)

    def _table(self, schema: str, table: str) -> Any:
        if (found := self._table_if_any(schema, table)) is None:
            raise QueryError(f"{self.name(schema, table)} does not exist.")
        return found

    def _table_if_any(self, schema: str, table: str) -> Any:
        if (schema, table) not in self._tables:
            reference = self._dataset(schema, table).table(table)
            with _errors(), suppress(google("api_core.exceptions").NotFound):
                self._tables[schema, table] = self._client.get_table(reference, **self._call)
        return self._tables.get((schema, table))


def _type_of(field: Any) -> str:
    kind: str = _TYPE_NAMES.get(field.field_type, field.field_type)
    if field.fields:
        kind = f"STRUCT<{', '.join(f'{each.name} {_type_of(each)}' for each in field.fields)}>"
    return f"ARRAY<{kind}>" if field.mode == "REPEATED" else kind


@contextmanager
def _errors() -> Iterator[None]:
    """Turn the errors of Google's libraries, and of the network, into QueryError."""
    api = google("api_core.exceptions")
    try:
        yield
    except api.GoogleAPICallError as error:
        # The error's own text also holds the URL of the call.
        reasons = [each.get("message") for each in error.errors if isinstance(each, dict)]
        message = " ".join(str(next(filter(None, reasons), error.message)).split())
        is_machine = isinstance(error, api.ServerError | api.Unauthorized)
        raise QueryError(message, "machine" if is_machine else "other") from None
    except (api.GoogleAPIError, google("auth.exceptions").GoogleAuthError, OSError) as error:
        raise QueryError(f"BigQuery cannot be reached: {error}", "machine") from None
