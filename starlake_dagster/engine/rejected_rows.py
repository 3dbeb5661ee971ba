"""The table `audit.dagster_rejected`, which keeps the rows that loads have rejected.

It is a stored format. Its name keeps clear of Starlake's own audit tables.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import AUDIT_SCHEMA
from starlake_dagster.model.command import RejectedRow
from starlake_dagster.model.files import StoredFile
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.interface import Warehouse

REJECTED = "dagster_rejected"
REJECT_COLUMNS = {
    "file": "VARCHAR",
    "row_number": "BIGINT",
    "reason": "VARCHAR",
    "record": "VARCHAR",
}
DEFINITION = (
    "rejected_at TIMESTAMPTZ, domain VARCHAR, table_name VARCHAR, "
    "file VARCHAR, row_number BIGINT, reason VARCHAR, record JSON"
)


class FileOutcome(NamedTuple):
    """How many of a file's rows are good, and how many are rejected."""

    file: StoredFile
    accepted: int = 0
    rejected: int = 0


class RejectedRows:
    """The rejected rows of one table."""

    def __init__(self, job: Job, target: Target, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._schema = job.schema_for(AUDIT_SCHEMA)
        self._table = f"{literal(target.domain)}, {literal(target.table)}"

    def keep(self, local_rows: str) -> None:
        """Store the rows of a relation in the local database that has `REJECT_COLUMNS`."""
        rows = self._warehouse.receive(local_rows, REJECT_COLUMNS)
        self._warehouse.execute(
            f"INSERT INTO {self._name} SELECT now(), {self._table}, file, row_number, "
            f"reason, CAST(record AS JSON) FROM {rows} AS sl_rows"
        )

    def first_of(self, name: str, limit: int) -> list[RejectedRow]:
        """Return the first rows that were rejected when a file of this name was last read."""
        rows = self._warehouse.query(
            "SELECT file, row_number, reason, CAST(record AS VARCHAR) "
            f"FROM {self._last_of(name)} ORDER BY row_number LIMIT {limit}"
        )
        return [RejectedRow(*row) for row in rows]

    def delete_last_of(self, name: str) -> None:
        """Forget the rows that were rejected when a file of this name was last read."""
        self._warehouse.execute(f"DELETE FROM {self._last_of(name)}")

    def delete_all_of(self, names: Iterable[str]) -> None:
        """Forget all the rows that were rejected from files of these names."""
        if listed := ", ".join(map(literal, names)):
            self._warehouse.execute(f"DELETE FROM {self._of(listed)}")

    @cached_property
    def _name(self) -> str:
        return self._warehouse.name(self._schema, REJECTED)

    def _of(self, files: str) -> str:
        return f"{self._name} WHERE (domain, table_name) = ({self._table}) AND file IN ({files})"

    def _last_of(self, name: str) -> str:
        rows = self._of(literal(name))
        return f"{rows} AND rejected_at = (SELECT max(rejected_at) FROM {rows})"
