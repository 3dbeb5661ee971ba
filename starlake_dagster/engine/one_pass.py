"""Lets a large delimited file go straight to its table, with its rows checked on the way.

The query fails at the first row that needs a reason or a warning. The write is then rolled back,
and the file is read in the usual way, which keeps its rows in a temporary table to explain them.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from starlake_dagster.engine.columns.rows import TableRules
from starlake_dagster.engine.columns.totals import ROWS_AT_THE_END
from starlake_dagster.engine.columns.unusual_text import ROWS_EXAMINED
from starlake_dagster.engine.readers import Reader
from starlake_dagster.engine.readers.joining import as_lines
from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.engine.small_files import Warnings, check_joined

# A smaller file gains less than the look at its ends costs.
ONE_PASS_FROM_BYTES = 50_000_000
_SAMPLE_BYTES = 16_000_000


def one_pass_rows(
    read: Reader, rules: TableRules, reading: FileToRead
) -> tuple[str, Sequence[str]] | None:
    """Return the relation of a file's rows and its warnings, or None if it is unlikely to pass.

    Totals and unusual text are looked for only near a file's ends, so those are checked here.
    """
    (scratch := reading.scratch / "ends").mkdir()
    sample = replace(reading, file=scratch / "sample", scratch=scratch)
    if not _copy_ends(reading.file, sample.file):
        return None
    lines = as_lines(sample, most_bytes=2 * _SAMPLE_BYTES)
    checked = lines and check_joined(read, rules, sample, [lines], key=())
    if not (checked and all(checked.rows)):
        return None
    warnings = Warnings()
    try:
        source = next(read(replace(reading, log=warnings)))
    except FileFault:
        return None
    return f"({rules.all_or_nothing(source)})", warnings


def _copy_ends(file: Path, sample: Path) -> bool:
    """Copy a file's header, first lines and last lines. Return False if they are too long."""
    with file.open("rb") as stream:
        start = stream.read(_SAMPLE_BYTES).split(b"\n", ROWS_EXAMINED + 1)
        size, first_end = stream.seek(0, os.SEEK_END), sum(len(line) + 1 for line in start[:-1])
        if len(start) <= ROWS_EXAMINED + 1:
            return False
        stream.seek(tail_start := max(first_end, size - _SAMPLE_BYTES))
        end = stream.read().rstrip(b"\r\n").rsplit(b"\n", ROWS_AT_THE_END)
    if tail_start > first_end and len(end) <= ROWS_AT_THE_END:
        return False
    sample.write_bytes(b"\n".join([*start[:-1], *end[-ROWS_AT_THE_END:]]))
    return True
