"""A reader for each file format. Each gives SQL over the file, and leaves the rows to DuckDB."""

from collections.abc import Callable, Iterator

import duckdb
from pydantic import ValidationError

from starlake_dagster.engine.readers.csv import read_delimited
from starlake_dagster.engine.readers.fixed_width import read_fixed_width
from starlake_dagster.engine.readers.json import JSON_FORMATS, read_json
from starlake_dagster.engine.readers.nested_keys import with_nested_keys
from starlake_dagster.engine.readers.packing import is_workbook, unpacked
from starlake_dagster.engine.readers.parquet import read_parquet
from starlake_dagster.engine.readers.source import FileRows, FileToRead
from starlake_dagster.engine.readers.text import codec_name
from starlake_dagster.engine.readers.workbook import read_workbook
from starlake_dagster.engine.readers.xml import read_xml
from starlake_dagster.model import limits
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Metadata, Table
from starlake_dagster.sql.column_rules import UnsupportedRule

# Yields ways to read a file, the next being tried if DuckDB finds one invalid. None: it is empty.
Reader = Callable[[FileToRead], Iterator[FileRows]]

_READERS: dict[str, Reader] = {
    "DSV": read_delimited,
    "POSITION": read_fixed_width,
    "XML": read_xml,
    "PARQUET": read_parquet,
    **dict.fromkeys(JSON_FORMATS, read_json),
}
# Options of Spark's and DuckDB's readers that stand for a key of `metadata`.
_SAME_AS = {
    **dict.fromkeys(("sep", "delim", "delimiter"), "separator"),
    **dict.fromkeys(("nullvalue", "nullstr"), "null_value"),
    **{name: name for name in ("quote", "escape", "encoding", "multiline")},
    "header": "with_header",
}
_USED = ("skip", "sheet", "entry", "rowtag", "attributeprefix", "valuetag", *_SAME_AS)


def reader_for(table: Table, log: Log) -> tuple[Reader, Metadata]:
    """Return a table's reader, and its metadata with the reader options in lower case."""
    metadata = table.metadata
    if metadata.format not in _READERS:
        raise UnsupportedRule(
            f"the DuckDB runner cannot load the format {metadata.format}", "Use the Starlake CLI."
        )
    options = {name.lower(): value for name, value in metadata.options.items()}
    for name in metadata.options:
        if name.lower() not in _USED and not name.startswith("SNOWFLAKE_"):
            log.warning(f"{table.file}: the DuckDB runner does not use the option {name}.")
    given = {_SAME_AS[name]: value for name, value in options.items() if name in _SAME_AS}
    # Spark projects turn quoting off with a NUL.
    given |= {key: "" for key in ("quote", "escape") if (vars(metadata) | given)[key] == "\0"}
    try:
        declared = {key: getattr(metadata, key) for key in metadata.model_fields_set}
        metadata = Metadata.model_validate(declared | given | {"options": options})
    except ValidationError:
        raise UnsupportedRule("the options header and multiLine are true or false") from None
    _check(table, metadata)
    return _read, metadata


def _read(reading: FileToRead) -> Iterator[FileRows]:
    reading = unpacked(reading)
    read = _READERS[reading.metadata.format]
    if read is read_delimited and is_workbook(reading.file):
        read = read_workbook
    for rows in read(reading):
        try:
            matched = with_nested_keys(reading, rows)
        except duckdb.InvalidInputException:
            # The caller meets the same fault in these rows, and asks for the next way.
            matched = rows
        yield matched


def _check(table: Table, metadata: Metadata) -> None:
    """Raise UnsupportedRule for settings with which no file could be read."""
    codec_name(metadata.encoding)
    if len(table.attributes) > limits.COLUMNS:
        raise UnsupportedRule(f"it has over {limits.COLUMNS:,} attributes", "Split the table.")
    if not metadata.options.get("skip", "0").isdecimal():
        raise UnsupportedRule("the option skip is not a number of lines")
    if metadata.format == "DSV":
        sizes = [len(text.encode()) for text in (metadata.quote, metadata.escape)]
        if not 0 < len(metadata.separator.encode()) <= 4 or max(sizes) > 1:
            raise UnsupportedRule("separator takes one to four bytes, and quote and escape one")
    if metadata.format == "POSITION":
        for attribute in table.attributes:
            place = attribute.position
            if not attribute.script and not (place and place.first <= place.last):
                raise UnsupportedRule(f"{attribute.name} needs a position, from first to last")
