"""Keeps the good rows of the files that a load has checked, until they are written."""

from pathlib import Path
from typing import cast

from starlake_dagster.engine.columns.clock import set_load_time
from starlake_dagster.engine.columns.rows import ARRIVAL, CHECKED, ROWS_IN_A_FILE, TableRules
from starlake_dagster.warehouse.duckdb.database import Database

# The rows of files that were checked together.
JOINED = "temp.main.sl_joined"
_ACCEPTED = "temp.main.sl_accepted"


class AcceptedRows:
    """The rows as the table will store them, in a temporary table, each with its batch's number."""

    def __init__(self, rules: TableRules, database: Database) -> None:
        self._rules, self._database = rules, database
        self._inserts = 0
        # The rows of JOINED that are yet to be copied, each range with its batch.
        self._pending: list[tuple[range, int]] = []

    def add_checked(self, path: str, loaded_at: float, batch: int) -> None:
        """Add the good rows of the checked table. Scripts see this path, and this time as now."""
        self.flush()
        self._add_file(CHECKED, "true", path, loaded_at, batch)

    def take_checked_as_joined(self) -> None:
        """Make the checked table JOINED, so that other files can be checked in the meantime."""
        self.flush()
        self._database.execute(
            f"DROP TABLE IF EXISTS {JOINED}; ALTER TABLE {CHECKED} RENAME TO sl_joined"
        )

    def add_joined(self, rows: range, path: str, loaded_at: float, batch: int) -> None:
        """Add one file's rows of JOINED. They may not be there until `flush` is called."""
        if self._rules.computes:
            within = f"rowid BETWEEN {rows[0]} AND {rows[-1]}"
            self._add_file(JOINED, within, path, loaded_at, batch)
        else:
            self._pending.append((rows, batch))

    def flush(self) -> None:
        """Copy the rows that wait in JOINED. A rollback would undo that, so do it beforehand."""
        if not self._pending:
            return
        offset = self._inserts * ROWS_IN_A_FILE
        files = ", ".join(f"({r.start}, {r.stop}, {batch})" for r, batch in self._pending)
        query = self._rules.finished(Path(), self._inserts, JOINED)
        self._insert(
            f"SELECT sl_rows.*, sl_batch FROM ({query}) AS sl_rows "
            f"JOIN (VALUES {files}) AS sl_files (sl_start, sl_stop, sl_batch) "
            f"ON {ARRIVAL} - {offset} >= sl_start AND {ARRIVAL} - {offset} < sl_stop "
            f"ORDER BY {ARRIVAL}"
        )
        self._pending.clear()

    def relation(self, first: int, last: int) -> str:
        """Return the relation of the rows of the batches from `first` to `last`."""
        return f"(FROM {_ACCEPTED} WHERE sl_batch BETWEEN {first} AND {last})"

    def _add_file(self, table: str, where: str, path: str, loaded_at: float, batch: int) -> None:
        query = self._rules.finished(cast(Path, path), self._inserts, table, where)
        if self._rules.computes:
            set_load_time(self._database, loaded_at)
        self._insert(f"SELECT *, {batch} AS sl_batch FROM ({query})")

    def _insert(self, query: str) -> None:
        creating = f"CREATE OR REPLACE TEMP TABLE {_ACCEPTED} AS"
        self._database.execute(
            f"{f'INSERT INTO {_ACCEPTED}' if self._inserts else creating} {query}"
        )
        self._inserts += 1
