"""Parquet, whose typed values need no pattern, and whose text is checked as any other."""

import re
from collections.abc import Iterator

import duckdb

from starlake_dagster.engine.readers.names import match_or_fail
from starlake_dagster.engine.readers.source import (
    ColumnDrift,
    FileFault,
    FileField,
    FileRows,
    FileToRead,
    file_arguments,
)
from starlake_dagster.sql.quoting import identifier

_NESTED = re.compile(r"^(STRUCT|MAP|JSON|VARIANT)|\]$")
_FRACTIONS = ("DOUBLE", "FLOAT", "DECIMAL")


def read_parquet(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the file's rows, with its columns matched to the attributes by name."""
    arguments = file_arguments(reading.file)
    scan = f"read_parquet({arguments})"
    try:
        kinds = reading.database.columns(f"FROM {scan}")
    except duckdb.InvalidInputException:
        raise FileFault("it is not a whole Parquet file. Check metadata.format.") from None
    columns = list(kinds.items())
    match = match_or_fail(reading, list(kinds), "column")
    used = [columns[found[0]] for found in match.places if found]
    # Old writers store text as bare bytes, so the values tell whether a binary column is text.
    binary = {name for name, kind in used if "BLOB" in kind and not _is_text(reading, name, kind)}
    if not binary:
        scan = f"read_parquet({arguments}, binary_as_string = true)"
    fields = [
        _field(*columns[found[0]], binary) if found else FileField() for found in match.places
    ]
    yield FileRows(
        scan, fields, lenient=True, drifts=[ColumnDrift(match.missing, match.undeclared)]
    )


def _is_text(reading: FileToRead, name: str, kind: str) -> bool:
    """Return whether the bytes in a column are all UTF-8, with no control character."""
    column = identifier(name)
    if kind == "BLOB":
        is_binary = (
            rf"coalesce(regexp_matches(TRY(decode({column})), '[\x00-\x08\x0e-\x1f]'), true)"
        )
    else:
        # Cast to text, a byte outside printable ASCII is written as in \x00. These start no UTF-8.
        is_binary = rf"regexp_matches({column}::VARCHAR, '\\x(0[0-8EF]|1.|C[01]|F[5-F])')"
    scan = f"read_parquet({file_arguments(reading.file)})"
    query = f"SELECT 1 FROM {scan} WHERE {column} IS NOT NULL AND {is_binary} LIMIT 1"
    return not reading.database.run(query)


def _field(name: str, kind: str, binary: set[str]) -> FileField:
    column = identifier(name)
    if _NESTED.search(kind):
        return FileField(f"to_json({column})", "typed json")
    if name in binary:
        return FileField(f"hex({column})")
    if kind == "BLOB" and binary:
        return FileField(f"decode({column})")
    if kind in ("VARCHAR", "BLOB"):
        return FileField(column)
    text = f"CAST({column} AS VARCHAR)"
    # Writers turn a column of integers that has gaps into floats.
    whole = rf"regexp_replace({text}, '\.0+$', '')"
    return FileField(whole if kind.startswith(_FRACTIONS) else text, "typed")
