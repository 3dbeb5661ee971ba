"""Checks a run of small files in one query, since a query costs more than such a file's rows.

Only a file with nothing to report is settled here. One with a bad or a doubtful row is left to be
read by itself, so that its rows, reasons and warnings are the same either way.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import duckdb

from starlake_dagster.engine.columns.rows import CHECKED, TableRules
from starlake_dagster.engine.readers import Reader
from starlake_dagster.engine.readers.joining import Lines
from starlake_dagster.engine.readers.source import FileFault, FileToRead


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
    except (FileFault, duckdb.InvalidInputException):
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
