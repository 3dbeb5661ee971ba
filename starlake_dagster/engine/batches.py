"""Writes a table's files, one or a group at a time, each time in one transaction."""

import hashlib
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from starlake_dagster.engine.adaptive_strategy import choose_strategy
from starlake_dagster.engine.archive import LoadedFile
from starlake_dagster.engine.file_checks import REJECTS, FileChecker
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import Journal
from starlake_dagster.engine.ledger import FileOutcome, Ledger
from starlake_dagster.engine.load_writing import write_loaded_rows
from starlake_dagster.engine.readers.source import FileFault, UnsupportedRule
from starlake_dagster.engine.tables import WritableTable
from starlake_dagster.errors import Problem, ProjectError, RunError, refusal
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Table
from starlake_dagster.model.writing import StrategyName
from starlake_dagster.sql.column_types import UnknownType
from starlake_dagster.sql.write_strategies import StrategyError, check_strategy, completed
from starlake_dagster.warehouse.interface import QueryError, Warehouse


class FileChanged(RunError):
    """A file was still being written while it was read, so nothing was committed."""


@dataclass
class Batch:
    """Files that are written together. The last three fields are set when they have been read."""

    files: Sequence[StoredFile]
    deliveries: Sequence[LoadedFile]
    outcomes: list[FileOutcome] = field(default_factory=list)
    # The relation of their good rows, in the local database.
    rows: str = ""
    is_blank: bool = True


def rules_digest(job: Job, table: Table) -> str:
    """Return a digest of the metadata that decides whether a file loads: its table and types."""
    parts = [
        table.model_dump_json(exclude={"expectations", "comment", "tags", "problems"}),
        *(kind.model_dump_json() for kind in job.reader.types.values()),
    ]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


class BatchWriter:
    """Writes the batches of one table. It raises ProjectError at once if no file could load."""

    def __init__(
        self,
        job: Job,
        table: Table,
        target: Target,
        warehouse: Warehouse,
        ledger: Ledger,
        journal: Journal,
    ) -> None:
        self._job = job
        self._table = table
        self._target = target
        self._warehouse = warehouse
        self._ledger = ledger
        self._journal = journal
        self._digest = rules_digest(job, table)
        self._partition = table.metadata.sink.partition
        self._strategy = completed(
            table.metadata.write_strategy, table.primary_key, job.application
        )
        try:
            self._checker = FileChecker(job, table, target, warehouse.local_database())
            for name in self._strategy.types or [self._strategy.type]:
                strategy = self._strategy.model_copy(update={"type": name})
                check_strategy(strategy, list(self._checker.rules.columns), self._partition)
        except (StrategyError, UnknownType, UnsupportedRule) as error:
            raise ProjectError(Problem(table.file, str(error))) from None
        self._current: StoredFile | None = None

    def chosen_strategy(self, file: StoredFile) -> StrategyName | None:
        """Return what the conditions of an adaptive strategy choose, if they choose just one."""
        with suppress(FileFault):
            return self._choose(file) if self._strategy.types else None
        return None

    def write(
        self, batch: Batch, *, anew: bool = False, rebuilt: bool = False
    ) -> list[FileOutcome]:
        """Write all the files or none, and record what became of each.

        A fault that is not a file's own is raised and not recorded, so the next load tries again.
        With `anew`, the table is first replaced by an empty one.
        """
        self._checker.start()
        try:
            self._read(batch, 0, self._is_filled, alone=len(batch.files) == 1)
            self._commit([batch], batch.deliveries, anew and not batch.is_blank, rebuilt)
        except (FileFault, QueryError) as error:
            self._require_unchanged(batch.files)
            return self._record_failure(batch.files, self._cause(error))
        return batch.outcomes

    def start_replay(self) -> None:
        self._checker.start()

    def read_archived(self, batch: Batch, number: int, ingesting: str) -> None:
        """Read a batch from the archive, for `replay`. Scripts see its paths of the first time."""
        try:
            self._read(batch, number, lambda _: False, alone=False, folder=ingesting)
        except (FileFault, QueryError) as error:
            assert self._current
            raise RunError(
                f"{self._target.label} is left as it was, because {self._current.path} cannot be "
                f"loaded again: {self._cause(error)} Correct that file or the metadata, or empty "
                "the file to leave it out.",
                retryable=False,
            ) from None

    def replay(
        self, batches: Sequence[Batch], deliveries: Sequence[LoadedFile], anew: bool
    ) -> None:
        """Write the archived batches that have been read, in one transaction."""
        try:
            self._commit(batches, deliveries, anew, rebuilt=True, replayed=True)
        except QueryError as error:
            message = f"{self._target.label} is left as it was: {self._cause(error)}"
            raise RunError(message, retryable=False) from None

    def _read(
        self,
        batch: Batch,
        number: int,
        is_filled: Callable[[str], bool],
        *,
        alone: bool,
        folder: str | None = None,
    ) -> None:
        for file, delivery in zip(batch.files, batch.deliveries, strict=True):
            self._current = file
            if self._strategy.types and not delivery.strategy:
                self._choose(file)
            # A rebuild reads the latest file first, and writes only once it has read them all.
            doing = "Reading {} for {}" if folder else "Loading {} into {}"
            self._job.info(doing.format(file.name, self._target.label))
            outcome = self._checker.read(file, is_filled)
            batch.is_blank &= outcome is None
            batch.outcomes.append(outcome or FileOutcome(file))
            path = f"{folder or file.folder}/{file.name}"
            loaded_at = delivery.loaded_at or time.time()
            batch.rows = self._checker.keep(path, loaded_at, number, alone=alone)

    def _commit(
        self,
        batches: Sequence[Batch],
        deliveries: Sequence[LoadedFile],
        anew: bool,
        rebuilt: bool,
        replayed: bool = False,
    ) -> None:
        warehouse, target = self._warehouse, self._target
        outcomes = [outcome for batch in batches for outcome in batch.outcomes]
        warehouse.create_missing(target.schema, {})
        with warehouse.transaction():
            warehouse.use_schema(target.schema)
            table = WritableTable(warehouse, target, self._job)
            rows_before = table.count_rows(at_most=None if replayed else 1)
            if anew and table.kind and not batches:
                table.start_empty(self._stored_columns())
            for batch in batches:
                self._write_rows(batch, anew and batch is batches[0])
            if rows_before and (rows_now := table.count_rows(at_most=rows_before)) < rows_before:
                cause = "the full refresh" if replayed else ", ".join(d.name for d in deliveries)
                self._report_loss(rows_before, rows_now, cause, replayed=replayed)
            if replayed:
                self._ledger.delete_rejected_rows({outcome.file.name for outcome in outcomes})
            self._record(outcomes)
            self._journal.record(
                created=anew or not table.kind,
                rebuilt=rebuilt,
                deliveries=deliveries,
                accepted=sum(outcome.accepted for outcome in outcomes),
                rejected=sum(outcome.rejected for outcome in outcomes),
            )
            self._require_unchanged([outcome.file for outcome in outcomes])

    def _report_loss(self, before: int, now: int, cause: str, *, replayed: bool) -> None:
        """Warn that the table has lost rows, or refuse if the archive may be incomplete."""
        label = self._target.label
        if replayed and not self._journal.has_creation():
            raise refusal(
                f"A full refresh would take {label} from {before} rows to {now}. The table is "
                "older than the journal of writes, and its archive may have kept only the last "
                "file of each name. If fewer rows are right, drop the table and refresh again."
            )
        change = f"goes from {before} rows to {now}" if now else "is emptied"
        self._job.warning(f"{label} {change} by {cause}.")

    def _write_rows(self, batch: Batch, anew: bool) -> None:
        warehouse, first = self._warehouse, batch.deliveries[0]
        name = self._strategy.type
        if self._strategy.types:
            name = first.strategy or self._choose(batch.files[0])
        # A file with nothing in it is more likely an accident than an order to empty a table.
        if batch.is_blank and name == "OVERWRITE":
            name = "APPEND"
        strategy = self._strategy.model_copy(update={"type": name})
        moment = datetime.fromtimestamp(first.loaded_at or time.time(), timezone.utc)
        place = (self._job, self._table, self._target, warehouse)
        columns = self._checker.rules.columns
        write_loaded_rows(*place, batch.rows, columns, strategy=strategy, moment=moment, anew=anew)

    def _stored_columns(self) -> dict[str, str]:
        columns = self._checker.rules.columns
        return dict(map(self._warehouse.stored_column, columns, columns.values()))

    def _choose(self, file: StoredFile) -> StrategyName:
        zone = self._job.application.timezone
        return choose_strategy(self._strategy.types, self._table.pattern, file, zone)

    def _is_filled(self, column: str) -> bool:
        return WritableTable(self._warehouse, self._target, self._job).has_values(column)

    def _require_unchanged(self, files: Sequence[StoredFile]) -> None:
        for file in files:
            if not self._job.storage.is_unchanged(file):
                raise FileChanged(f"{file.name} changed while it was being read")

    def _cause(self, error: FileFault | QueryError) -> str:
        """Return why a file failed, fit to be shown. A fault of the machine is raised again."""
        if isinstance(error, FileFault):
            return self._job.secrets.mask(str(error))
        if error.kind == "machine":
            raise error
        if error.kind == "data" and self._checker.rules.private:
            name = re.search(r"[A-Z][\w ]* Error", str(error))
            what = name[0] if name else "The database refused a value"
            return f"{what}. Its text is withheld: it may quote private data."
        return self._job.secrets.mask(f"{str(error).rstrip('.')}.")

    def _record_failure(self, files: Sequence[StoredFile], cause: str) -> list[FileOutcome]:
        assert self._current
        others = f"it is grouped with {self._current.name}, which failed."
        counts = self._checker.rejected_counts()
        outcomes = [FileOutcome(file, 0, counts.get(file.name, 0), others) for file in files]
        outcomes = [replace(o, failure=cause) if o.file == self._current else o for o in outcomes]
        with self._warehouse.transaction():
            self._record(outcomes)
        return outcomes

    def _record(self, outcomes: Sequence[FileOutcome]) -> None:
        if any(outcome.rejected for outcome in outcomes):
            self._ledger.keep_rejected_rows(REJECTS)
        for outcome in outcomes:
            self._ledger.record(outcome, self._digest)
