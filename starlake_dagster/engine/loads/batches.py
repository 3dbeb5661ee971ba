"""Reads a table's files, one or a group at a time, and writes their good rows to the table."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from itertools import groupby
from pathlib import Path

from starlake_dagster.engine.adaptive_strategy import choose_strategy
from starlake_dagster.engine.columns.rows import ARRIVAL
from starlake_dagster.engine.file_checks import REJECTS, FileChecker
from starlake_dagster.engine.file_opening import file_hash
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.load_writing import write_loaded_rows
from starlake_dagster.engine.readers.source import FileFault, UnsupportedRule
from starlake_dagster.engine.rejected_rows import RejectedRows
from starlake_dagster.engine.tables import WritableTable
from starlake_dagster.errors import Problem, ProjectError, RunError
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Table
from starlake_dagster.model.writing import StrategyName
from starlake_dagster.sql.column_types import UnknownType
from starlake_dagster.sql.compared_writes import COMPARED
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.sql.write_strategies import StrategyError, check_strategy, completed
from starlake_dagster.warehouse.duckdb.database import query_errors
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse


class FileChanged(RunError):
    """A file was still being written while it was read, so nothing was committed."""


class BatchFault(Exception):
    """A file cannot be loaded. `cause` is fit to be shown."""

    def __init__(self, cause: str, file: StoredFile | None = None) -> None:
        super().__init__(cause)
        self.cause, self.file = cause, file


@dataclass
class Batch:
    """Files that are written together. Reading them fills in the counts and the last fields."""

    files: list[StoredFile]
    deliveries: list[Delivery]
    # The loaded deliveries that these files correct.
    replaces: list[Delivery] = field(default_factory=list)
    # The relation of their good rows, in the local database.
    rows: str = ""
    # The place of each file in the order in which files were read.
    numbers: range = range(0)
    is_blank: bool = True
    # Whether `rows` reads the file itself, and so has not been checked or counted yet.
    is_one_pass: bool = False
    # For each file, the columns that it does not have.
    lacking: tuple[tuple[str, ...], ...] = ()


def rules_digest(job: Job, table: Table) -> str:
    """Return a digest of the metadata that decides whether a file loads: its table and types."""
    parts = [
        table.model_dump_json(exclude={"comment", "tags", "problems"}),
        *(kind.model_dump_json() for kind in job.reader.types.values()),
    ]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def content_hash(job: Job, file: StoredFile) -> str:
    """Return the SHA-256 of a file's bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        return file_hash(job.storage.local_file(file.path, Path(scratch)))


class BatchWriter:
    """Reads and writes the batches of one table. It raises ProjectError if no file could load.

    Batches are read outside the write's transaction, so they can be written more than once.
    """

    def __init__(self, job: Job, table: Table, target: Target, warehouse: Warehouse) -> None:
        self._job, self._table, self._target, self._warehouse = job, table, target, warehouse
        self._strategy = completed(
            table.metadata.write_strategy, table.primary_key, job.application
        )
        try:
            self._checker = FileChecker(job, table, target, warehouse.local_database())
            for name in self._strategy.types or [self._strategy.type]:
                strategy = self._strategy.model_copy(update={"type": name})
                columns = list(self._checker.rules.columns)
                check_strategy(strategy, columns, table.metadata.sink.partition)
        except (StrategyError, UnknownType, UnsupportedRule) as error:
            raise ProjectError(Problem(table.file, str(error))) from None
        self.rejected = RejectedRows(job, target, warehouse)
        self._files_read = 0

    def start(self) -> None:
        """Forget the rows of the batches that were read so far."""
        self._checker.start()

    def chosen_strategy(self, file: StoredFile) -> StrategyName | None:
        """Return what the conditions of an adaptive strategy choose, if they choose just one."""
        with suppress(FileFault):
            return self._choose(file) if self._strategy.types else None
        return None

    def strategy_of(self, batch: Batch) -> StrategyName:
        """Return the strategy under which a batch that has been read is written."""
        name = self._strategy.type
        if self._strategy.types:
            name = batch.deliveries[0].strategy or self._choose(batch.files[0])
        # A file with nothing in it is more likely an accident than an order to empty a table.
        return "APPEND" if batch.is_blank and name == "OVERWRITE" else name

    def expecting(self, files: Sequence[StoredFile]) -> AbstractContextManager[None]:
        """Return the block within which batches are read, given all their files in order."""
        return self._checker.expecting(files)

    @contextmanager
    def in_one_pass(self, batch: Batch) -> Iterator[tuple[Batch, Sequence[str]] | None]:
        """Lend a batch of one large file that is checked as it is written, with its warnings.

        Writing it fails at the first bad row. None is lent if the file must be read first.
        """
        strategy = batch.deliveries[0].strategy or self._strategy.type
        is_chosen = batch.deliveries[0].strategy or not self._strategy.types
        if not (self._is_plain and is_chosen and strategy in ("APPEND", "OVERWRITE")):
            yield None
            return
        with self._checker.in_one_pass(batch.files[0]) as found:
            unread = replace(
                batch, deliveries=[*batch.deliveries], is_blank=False, is_one_pass=True
            )
            yield found and (replace(unread, rows=found[0]), found[1])

    def read(self, batch: Batch, *, alone: bool = False, archived_from: str | None = None) -> None:
        """Check a batch's files and keep their good rows, or raise BatchFault.

        Each delivery gets its counts and its file's hash.

        `alone` says that no other batch is read before this one is written. For an archived
        batch, scripts see the files in the folder `archived_from`, as they did the first time.
        """
        batch.numbers = range(self._files_read, self._files_read + len(batch.files))
        self._files_read = batch.numbers.stop
        for index, (file, delivery) in enumerate(zip(batch.files, batch.deliveries, strict=True)):
            doing = "Reading {} for {}" if archived_from else "Loading {} into {}"
            self._job.info(doing.format(file.name, self._target.label))
            corrects = any(each.name == file.name for each in batch.replaces)
            try:
                is_filled = (lambda *_: False) if archived_from else self._is_filled
                outcome = self._checker.read(file, is_filled, delivery.strategy, corrects=corrects)
                path = f"{archived_from or file.folder}/{file.name}"
                batch.rows = self._checker.keep(
                    file, path, delivery.loaded_at, batch.numbers[index], alone=alone
                )
            except (FileFault, QueryError) as error:
                self.require_unchanged([file])
                rejected = self._checker.rejected_counts().get(file.name, 0)
                batch.deliveries[index] = replace(
                    delivery,
                    rejected=rejected,
                    content_hash=self._checker.opener.content_hash(file),
                )
                raise BatchFault(self.cause_of(error), file) from None
            if outcome is None:  # A file with nothing in it is an accident, and no correction.
                batch.replaces = [each for each in batch.replaces if each.name != file.name]
            elif corrects:
                delivery = replace(delivery, is_correction=True)
            counts = (outcome.accepted, outcome.rejected) if outcome else (0, 0)
            batch.deliveries[index] = replace(
                delivery,
                accepted=counts[0],
                rejected=counts[1],
                content_hash=self._checker.opener.content_hash(file),
            )
            batch.is_blank &= outcome is None
        if len(batch.files) > 1:
            batch.rows = self._checker.rows_of(batch.numbers[0], batch.numbers[-1])
        batch.lacking = tuple(map(self._checker.missing_columns, batch.files))

    def write(self, batches: Sequence[Batch], *, anew: bool) -> None:
        """Write batches in their order, within the caller's transaction."""
        counts: Counter[int] = Counter()
        for index, (batch, rows, lacking) in enumerate(self._writes(batches)):
            first = batch.deliveries[0]
            copied, ignored = write_loaded_rows(
                self._job,
                self._table,
                self._target,
                self._warehouse,
                rows,
                self._checker.rules.columns,
                strategy=self._strategy.model_copy(update={"type": self.strategy_of(batch)}),
                moment=datetime.fromtimestamp(first.loaded_at, timezone.utc),
                anew=anew and not index,
                lacking=lacking,
            )
            counts[id(batch)] += ignored
            batch.deliveries[0] = replace(first, ignored=counts[id(batch)])
            if batch.is_one_pass:
                if copied is None:
                    raise QueryError("The rows were not counted.", "data")
                hashed = self._checker.opener.content_hash(batch.files[0])
                batch.deliveries[0] = replace(first, accepted=copied, content_hash=hashed)

    def empty_batch(self, like: Delivery) -> Batch:
        """Return a batch with no rows, from which a table with no deliveries is made."""
        columns = {**self._checker.rules.columns, ARRIVAL: "BIGINT"}
        nulls = ", ".join(f"CAST(NULL AS {kind}) AS {identifier(n)}" for n, kind in columns.items())
        strategy = next(iter(self._strategy.types), None)
        return Batch([], [replace(like, strategy=strategy)], rows=f"(SELECT {nulls} WHERE false)")

    def added_times(self, batches: Sequence[Batch]) -> dict[str, list[float]] | None:
        """Return the range of each time column in these batches, or None if it says too little."""
        if self._table.presql or self._table.postsql:
            return None
        if any(batch.is_one_pass or self.strategy_of(batch) != "APPEND" for batch in batches):
            return None
        columns = self._checker.rules.columns
        names = [name for name, kind in columns.items() if re.match("DATE$|TIMESTAMP[^[]*$", kind)]
        if not names:
            return {}
        listed = ", ".join(map(identifier, names))
        rows = " UNION ALL ".join(
            f"SELECT {listed} FROM {rows}" for _, rows, _ in self._writes(batches)
        )
        ends = (f"epoch({end}({identifier(name)}))" for name in names for end in ("min", "max"))
        with query_errors():
            (found,) = self._warehouse.local_database().run(
                f"SELECT {', '.join(ends)} FROM ({rows})"
            )
        pairs = zip(names, found[::2], found[1::2], strict=True)
        return {
            name.lower(): [] if low is None else [low, high]
            for name, low, high in pairs
            if low is None or -(10**10) < low <= high < 10**11
        }

    def keep_rejected_rows(self, deliveries: Iterable[Delivery]) -> None:
        """Store the rows that were rejected from these files, within the caller's transaction."""
        if names := ", ".join({literal(each.name) for each in deliveries if each.rejected}):
            self.rejected.keep(f"(FROM {REJECTS} WHERE file IN ({names}))")

    def require_unchanged(self, files: Iterable[StoredFile]) -> None:
        """Raise FileChanged if any of the files is no longer as it was found."""
        for file in files:
            if not self._job.storage.is_unchanged(file):
                raise FileChanged(f"{file.name} changed while it was being read")

    def cause_of(self, error: FileFault | QueryError) -> str:
        """Return why a file failed, fit to be shown. A fault of the machine is raised again."""
        if isinstance(error, FileFault):
            return self._job.secrets.mask(str(error))
        if error.kind == "machine":
            raise error
        if error.kind == "data" and self._checker.rules.private:
            name = re.search(r"[A-Z][\w ]* Error", str(error))
            what = name[0] if name else "The database refused a value"
            return f"{what}. Its text is withheld: it may quote private data."
        return f"{self._job.shown(error).rstrip('.')}."

    @property
    def _is_plain(self) -> bool:
        """Whether an append or an overwrite stores the rows as they come, and does nothing else."""
        return self._strategy.on == "TARGET" and not (self._table.presql or self._table.postsql)

    def _writes(self, batches: Sequence[Batch]) -> Iterator[tuple[Batch, str, tuple[str, ...]]]:
        """Yield the first batch, the rows and the lacking columns of each write.

        A run of plain appends is one write. An upsert takes grouped files apart where they lack
        different columns, since it must leave just those alone.
        """
        runs: list[list[Batch]] = []
        for batch in batches:
            last = runs[-1][-1] if runs and self._is_plain else None
            follows = (
                last and last.numbers and batch.numbers and last.numbers.stop == batch.numbers[0]
            )
            if last and follows and self.strategy_of(last) == self.strategy_of(batch) == "APPEND":
                runs[-1].append(batch)
            else:
                runs.append([batch])
        for first, *others in runs:
            if others:
                yield first, self._checker.rows_of(first.numbers[0], others[-1].numbers[-1]), ()
            elif len(set(first.lacking)) > 1 and self.strategy_of(first) in COMPARED:
                files = zip(first.numbers, first.lacking, strict=True)
                for lacking, alike in groupby(files, lambda file: file[1]):
                    numbers = [number for number, _ in alike]
                    yield first, self._checker.rows_of(numbers[0], numbers[-1]), lacking
            else:
                yield first, first.rows, next(iter(first.lacking), ())

    def _choose(self, file: StoredFile) -> StrategyName:
        zone = self._job.application.timezone
        return choose_strategy(self._strategy.types, self._table.pattern, file, zone)

    def _is_filled(self, column: str, member: str | None = None) -> bool:
        return WritableTable(self._warehouse, self._target, self._job).has_values(column, member)
