"""Checks a run of small files in one query, since a query costs more than such a file's rows.

Only a file with nothing to report is settled here. One with a bad or a doubtful row is left to be
read by itself, so that its rows, reasons and warnings are the same either way.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, dropwhile, islice

import duckdb

from starlake_dagster.engine.accepted_rows import AcceptedRows
from starlake_dagster.engine.columns.rows import CHECKED, TableRules
from starlake_dagster.engine.file_opening import FileOpener
from starlake_dagster.engine.readers import Reader
from starlake_dagster.engine.readers.joining import SMALL_FILE_BYTES, Lines, as_lines
from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.model.files import StoredFile

# How many files are checked together, and how many bytes they may have in all.
FEWEST_JOINED, _MOST_JOINED = 3, 1000
_JOINED_BYTES = 32_000_000


class Warnings(list[str]):
    """A log that keeps its warnings for later."""

    def info(self, msg: str, /) -> None: ...

    def warning(self, msg: str, /) -> None:
        self.append(msg)


@dataclass(frozen=True)
class JoinedCheck:
    """For each file, its rows in the checked table, or None if it must be read by itself."""

    rows: list[range | None]
    warnings: list[str]


class SmallFiles:
    """The files that a load is about to read, in order. `key` is as for `check_joined`."""

    def __init__(
        self,
        files: Sequence[StoredFile],
        read: Reader,
        rules: TableRules,
        opener: FileOpener,
        accepted: AcceptedRows,
        *,
        key: Sequence[str],
    ) -> None:
        self._read, self._rules, self._opener, self._accepted = read, rules, opener, accepted
        self._key = key
        self._waiting = {file.path: file for file in files if file.size <= SMALL_FILE_BYTES}
        self._joined: dict[str, range] = {}

    def rows_of(self, file: StoredFile) -> range | None:
        """Return a file's rows in the joined table, or None if it must be read by itself."""
        if file.path in self._waiting and len(self._waiting) >= FEWEST_JOINED:
            self._check(self._take_alike(file))
        self._waiting.pop(file.path, None)
        return self._joined.get(file.path)

    def _take_alike(self, first: StoredFile) -> list[tuple[StoredFile, Lines]]:
        """Take files from this one on, until their header changes or they are too many."""
        alike: list[tuple[StoredFile, Lines]] = []
        size = 0
        following = dropwhile(lambda each: each.path != first.path, self._waiting.values())
        for file in list(islice(following, _MOST_JOINED)):
            with self._opener.opened(file) as reading:
                lines = as_lines(reading)
            if lines and alike and (lines.header != alike[0][1].header or size > _JOINED_BYTES):
                break
            del self._waiting[file.path]
            if lines:
                alike.append((file, lines))
                size += len(lines.rows)
        return alike

    def _check(self, files: Sequence[tuple[StoredFile, Lines]]) -> None:
        if len(files) < FEWEST_JOINED:
            return
        # Warnings name the file that is read.
        name = f"{files[0][0].name[:50]} (like the {len(files) - 1} files after it)"
        with self._opener.new_file(name) as reading:
            lines = [each for _, each in files]
            checked = check_joined(self._read, self._rules, reading, lines, self._key)
        if not checked:
            # Some file is not as plain as it looked. Halving keeps it from holding up the others.
            half = len(files) // 2
            self._waiting = {file.path: file for file, _ in files[half:]} | self._waiting
            self._check(files[:half])
            return
        self._accepted.take_checked_as_joined()
        pairs = zip(files, checked.rows, strict=True)
        self._joined = {file.path: rows for (file, _), rows in pairs if rows}
        for warning in checked.warnings:
            reading.log.warning(warning)


def check_joined(
    read: Reader, rules: TableRules, reading: FileToRead, files: Sequence[Lines], key: Sequence[str]
) -> JoinedCheck | None:
    """Fill the checked table from files that have the same header. Return None if that fails.

    The files are joined at `reading.file`. A row is doubtful if a column of `key` is empty.
    """
    database, warnings = reading.database, Warnings()
    reading.file.write_bytes(b"".join([files[0].header, *(file.rows for file in files)]))
    metadata = reading.metadata.model_copy(update={"encoding": "UTF-8"})
    try:
        source = next(read(replace(reading, metadata=metadata, log=warnings)))
        if warnings and not files[0].header:
            return None  # Only some of the files may have the keys that are left over.
        rules.check(database, source, examine=False)
    except (FileFault, duckdb.DataError, duckdb.ProgrammingError):
        return None
    starts = [0, *accumulate(file.row_count for file in files)]
    # A line gives at most one row, so this count proves that each file's rows are where expected.
    if database.run(f"SELECT count(*) FROM {CHECKED}") != [(starts[-1],)]:
        return None
    if key:
        rules.reject_empty_keys(database, key, reading.file)
    last_rows = [start - 1 for start in starts[1:]]
    doubtful = {bisect_right(starts, row) - 1 for row in rules.doubtful_rows(database, last_rows)}
    rows = [None if n in doubtful else range(*starts[n : n + 2]) for n in range(len(files))]
    return JoinedCheck(rows, warnings)
