"""Reads a table's files on local DuckDB, and parts their good rows from their bad ones."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

import duckdb

from starlake_dagster.engine import one_pass
from starlake_dagster.engine.accepted_rows import AcceptedRows
from starlake_dagster.engine.adaptive_strategy import choose_strategy
from starlake_dagster.engine.columns.clock import set_load_time
from starlake_dagster.engine.columns.rows import CHECKED, TableRules
from starlake_dagster.engine.columns.totals import TOTALS_ROW
from starlake_dagster.engine.file_opening import FileOpener
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.readers import reader_for
from starlake_dagster.engine.readers.joining import can_be_joined
from starlake_dagster.engine.readers.json import JSON_FORMATS
from starlake_dagster.engine.readers.names import listed
from starlake_dagster.engine.readers.source import (
    REORDERED_HEADER,
    FileFault,
    FileRows,
    FileToRead,
)
from starlake_dagster.engine.rejected_rows import REJECT_COLUMNS, REJECTED, FileOutcome
from starlake_dagster.engine.small_files import SmallFiles, Warnings
from starlake_dagster.model.cell_values import reason_without_values
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Table
from starlake_dagster.model.writing import Attribute, StrategyName
from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.duckdb.database import Database, query_errors
from starlake_dagster.warehouse.interface import column_list

REJECTS = "temp.main.sl_rejects"
_REASONS_SHOWN = 3
# The strategies that keep one row, or one current version, for each key.
_ONE_ROW_A_KEY = ("UPSERT_BY_KEY", "UPSERT_BY_KEY_AND_TIMESTAMP", "SCD2")
# The formats that Starlake's `loader: native` reads for each warehouse. Spark loads all the rest.
_TEXT_FORMATS = ("DSV", "POSITION", *JSON_FORMATS)
_NATIVE_FORMATS = {
    **dict.fromkeys(("duckdb", "bigquery"), _TEXT_FORMATS),
    "snowflake": (*_TEXT_FORMATS, "XML", "PARQUET"),
}


class FileChecker:
    """Collects the good rows of one or more batches of files, and the bad ones in `REJECTS`."""

    def __init__(self, job: Job, table: Table, target: Target, database: Database) -> None:
        self._job = job
        self._table = table
        self._database = database
        self._read, self._metadata = reader_for(table, job)
        self.rules = TableRules(
            table,
            self._metadata,
            types=job.reader.types,
            timezone=job.application.timezone,
            native=job.application.loads_natively(self._metadata.loader, target.connection),
            dialect=target.dialect,
            log=job,
        )
        if self.rules.computes or not all(map(self._is_built_in, table.attributes)):
            self.rules.try_out(database)
        self._spark_rules = self._rules_of_fallback(target)
        self._accepted = AcceptedRows(self.rules, database)
        self._missing: dict[str, tuple[str, ...]] = {}
        self.opener = FileOpener(job, self._metadata, self.rules, database)
        self._small_files: SmallFiles | None = None

    def start(self) -> None:
        """Forget the rows of earlier files."""
        self._accepted = AcceptedRows(self.rules, self._database)
        self._missing.clear()
        with query_errors():
            columns = column_list(REJECT_COLUMNS)
            self._database.execute(f"CREATE OR REPLACE TEMP TABLE {REJECTS} ({columns})")

    @contextmanager
    def expecting(self, files: Sequence[StoredFile]) -> Iterator[None]:
        """Announce the files that the block reads, in order, so that small ones share a query.

        The rows that are kept in the block are all in their batches once it has ended.
        """
        if self._may_join():
            parts = (self._read, self.rules, self.opener, self._accepted)
            self._small_files = SmallFiles(files, *parts, key=self._key)
        try:
            yield
            with query_errors():
                self._accepted.flush()
        finally:
            self._small_files = None

    @contextmanager
    def in_one_pass(self, file: StoredFile) -> Iterator[tuple[str, Sequence[str]] | None]:
        """Lend the result of `one_pass_rows` for a file that is appended, or that overwrites."""
        is_large = file.size >= one_pass.ONE_PASS_FROM_BYTES and self._metadata.format == "DSV"
        if not (is_large and self._may_join() and self.rules.can_stream):
            yield None
            return
        with self.opener.opened(file) as reading:
            with query_errors():
                found = one_pass.one_pass_rows(self._read, self.rules, reading)
            yield found

    def read(
        self,
        file: StoredFile,
        is_filled: Callable[..., bool],
        strategy: StrategyName | None = None,
        *,
        corrects: bool = False,
    ) -> FileOutcome | None:
        """Check a file's rows, and raise FileFault if it must not be written.

        Return None for a file with nothing in it. `is_filled` tells whether earlier deliveries
        put values in a column, or in a member if that is named as well. `strategy` is the one that
        will write the file, by default the one that the table's metadata gives it. `corrects` says
        that it would take the place of an earlier delivery.
        """
        strategy = strategy or self._strategy_for(file)
        if rows_of_file := self._joined_rows(file):
            return FileOutcome(file, len(rows_of_file))
        with query_errors(), self.opener.opened(file) as reading:
            rejected_by_spark = 0
            if self._spark_rules:
                self._apply_rules(self._spark_rules, replace(reading, log=Warnings()))
                [(rejected_by_spark,)] = self._database.run(
                    f"SELECT count(sl_reason) FROM {CHECKED}"
                )
            rows = self._apply_rules(self.rules, reading)
            if rows is None:
                self._job.warning(f"{file.name} is empty, and changes nothing.")
                return None
            self._refuse_probable_rename(rows, is_filled)
            self._missing[file.path] = self.rules.columns_made_from(rows.missing_columns)
            if strategy in _ONE_ROW_A_KEY:
                set_load_time(self._database, time.time())
                self.rules.reject_empty_keys(self._database, self._key, cast(Path, file.path))
            outcome = self._judge(file, rows, strategy, corrects)
        if (more := rejected_by_spark - outcome.rejected) > 0:
            self._job.warning(
                f"{file.name}: {more} row(s) are loaded that the Starlake CLI would reject. It has "
                "no native loader for this table, and its Spark loader holds dates and times to "
                "the pattern of their type."
            )
        return outcome

    def keep(
        self, file: StoredFile, path: str, loaded_at: float, batch: int, *, alone: bool
    ) -> str:
        """Add the good rows of the file just read to a batch, and return that batch's relation.

        Scripts see `path` as the file's path, and `loaded_at` as the present time. `alone` says
        that no other file is read before the rows are written, which spares a copy of them.
        """
        if alone and not self.rules.computes:
            return f"({self.rules.finished(cast(Path, path), 0)})"
        with query_errors():
            if rows := self._joined_rows(file):
                self._accepted.add_joined(rows, path, loaded_at, batch)
            else:
                self._accepted.add_checked(path, loaded_at, batch)
        return self.rows_of(batch, batch)

    def rows_of(self, first: int, last: int) -> str:
        """Return the relation of the batches from `first` to `last`, none of which is `alone`."""
        return self._accepted.relation(first, last)

    def missing_columns(self, file: StoredFile) -> tuple[str, ...]:
        """Return the table's columns that a file, read since `start`, lacked altogether.

        They are spelt as in `rules.columns`. The file's rows hold NULL or the default there.
        """
        return self._missing.get(file.path, ())

    def rejected_counts(self) -> dict[str, int]:
        """Return the number of rejected rows for each name of a file."""
        with query_errors():
            rows = self._database.run(f"SELECT file, count(*) FROM {REJECTS} GROUP BY file")
        return dict(rows)

    @property
    def _key(self) -> Sequence[str]:
        """The columns that no row may leave empty, under a strategy that the table may use."""
        declared = self._table.metadata.write_strategy
        is_keyed = any(name in _ONE_ROW_A_KEY for name in declared.types or [declared.type])
        return (declared.key or self._table.primary_key) if is_keyed else ()

    def _may_join(self) -> bool:
        """Tell whether a row's verdict is the same in whatever file it stands."""
        has_structs = any(attribute.attributes for attribute in self.rules.fields)
        computes_key = self.rules.computes and self._key
        return can_be_joined(self._metadata) and not (
            has_structs or computes_key or self._spark_rules
        )

    def _joined_rows(self, file: StoredFile) -> range | None:
        with query_errors():
            return self._small_files.rows_of(file) if self._small_files else None

    def _strategy_for(self, file: StoredFile) -> StrategyName:
        declared = self._table.metadata.write_strategy
        if not declared.types:
            return declared.type
        zone = self._job.application.timezone
        return choose_strategy(declared.types, self._table.pattern, file, zone)

    def _is_built_in(self, attribute: Attribute) -> bool:
        """Tell whether an attribute has no rule of the project's own, which might not compile."""
        is_own_type = self._job.reader.types.keys() & {attribute.type, attribute.type.lower()}
        return not (is_own_type or attribute.is_private or attribute.attributes or attribute.array)

    def _rules_of_fallback(self, target: Target) -> TableRules | None:
        """Return Spark's stricter rules, if the CLI would use them despite `loader: native`."""
        engine = target.connection.engine if target.connection else "duckdb"
        has_dates = any(re.search("DATE|TIMESTAMP", kind) for kind in self.rules.columns.values())
        falls_back = self._metadata.format not in _NATIVE_FORMATS.get(engine, ())
        if not (self.rules.native and falls_back and has_dates):
            return None
        fields = [
            each.model_copy(update={"privacy": "NONE", "ignore": False})
            for each in self.rules.fields
        ]
        return TableRules(
            self._table.model_copy(update={"attributes": tuple(fields), "filter": None}),
            self._metadata,
            types=self._job.reader.types,
            timezone=self._job.application.timezone,
            native=False,
            dialect=target.dialect,
            log=Warnings(),
        )

    def _apply_rules(self, rules: TableRules, reading: FileToRead) -> FileRows | None:
        """Fill the checked table in the first of the reader's ways that DuckDB finds valid."""
        failure = None
        for rows in self._read(reading):
            try:
                rules.check(self._database, rows)
                return rows
            except duckdb.InvalidInputException as error:
                failure = error
        if failure:
            raise failure
        rules.check(self._database, None)
        return None

    def _refuse_probable_rename(self, rows: FileRows, is_filled: Callable[..., bool]) -> None:
        """Loading a file whose column has a new name would put NULL in the place of its values."""
        for drift in rows.drifts:
            attributes = drift.parents[-1].attributes if drift.parents else self.rules.fields
            missing = [
                each for each in attributes if each.name in drift.missing and drift.undeclared
            ]
            struct = [parent.final_name for parent in drift.parents[:1]]
            if lost := [each for each in missing if is_filled(*struct, each.final_name)]:
                path = "".join(f"{parent.name}." for parent in drift.parents)
                new = "<its new name>" if path and self.rules.private else drift.undeclared[0]
                raise FileFault(
                    f"it lacks {listed([path + each.name for each in lost])}, which earlier "
                    f"deliveries filled, and has the undeclared {path}{new}, so a column was "
                    f"probably renamed. If so, say it in {self._table.file}: give the attribute "
                    f"{lost[0].name} `name: {new}` and `rename: {lost[0].final_name}`. If {new} is "
                    "another column, declare it as an attribute, with `ignore: true` to leave it "
                    "out."
                )

    def _judge(
        self, file: StoredFile, rows: FileRows, strategy: StrategyName, corrects: bool
    ) -> FileOutcome:
        """Count the rows, set the bad ones aside, and fail the file if they forbid a write."""
        [(read, rejected, totals)] = self._database.run(
            "SELECT count(*), count(sl_reason), "
            f"count(*) FILTER (sl_reason = '{TOTALS_ROW}') FROM {CHECKED}"
        )
        if not rejected:
            return FileOutcome(file, read)
        bad = f"FROM {CHECKED} WHERE sl_reason IS NOT NULL"
        headers = f"SELECT rowid + 1 {bad} AND sl_reason = '{REORDERED_HEADER}' LIMIT 1"
        if found := self._database.run(headers):
            [(row,)] = found
            raise FileFault(f"at row {row}, {REORDERED_HEADER}. Deliver its parts as two files.")
        advice = self.rules.advice(self._database, rows)
        self._database.execute(
            f"INSERT INTO {REJECTS} SELECT {literal(file.name)}, rowid + 1, "
            f"replace(sl_reason, chr(0), ''), sl_record {bad}"
        )
        first = self._database.run(f"SELECT rowid + 1, sl_reason {bad} LIMIT {_REASONS_SHOWN}")
        if not self._job.shows_values:
            first = [(row, reason_without_values(reason)) for row, reason in first]
        reasons = " ".join(f"Row {row}: {reason}." for row, reason in first)
        details = " ".join([reasons, *advice, f"See audit.{REJECTED}."])
        if rejected == read:
            raise FileFault(f"it has no good row. {details}")
        if (strategy == "OVERWRITE" or corrects) and rejected - totals > read - rejected:
            harm = (
                "the few others would replace all the rows of the delivery that it corrects"
                if corrects
                else "under OVERWRITE the few others would replace the whole table"
            )
            raise FileFault(f"{rejected} of its {read} rows are bad, and {harm}. {details}")
        if self._job.application.reject_all_on_error and rejected > totals:
            raise FileFault(f"rejectAllOnError is set, and {rejected} row(s) are bad. {details}")
        self._job.warning(f"{file.name}: {rejected} of {read} rows are rejected. {details}")
        return FileOutcome(file, read - rejected, rejected)
