"""Tells which small files can be read as one, because nothing in them needs a look of its own."""

import json
import re
from typing import NamedTuple

from starlake_dagster.engine.readers.csv_layout import split_rows
from starlake_dagster.engine.readers.json import JSON_FORMATS
from starlake_dagster.engine.readers.names import count_matches
from starlake_dagster.engine.readers.packing import unpacked
from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.engine.readers.text import plain_text
from starlake_dagster.model.loads import Metadata

# Beyond this size, the fixed cost of reading a file is a small part of the whole.
SMALL_FILE_BYTES = 2_000_000


class Lines(NamedTuple):
    """A file as UTF-8: its header line, if it has one, and lines that each hold a row."""

    header: bytes
    rows: bytes
    row_count: int


def can_be_joined(metadata: Metadata) -> bool:
    """Return whether a table's files have one row a line, with names that tell its columns."""
    if metadata.format in JSON_FORMATS:
        return not metadata.multiline
    return metadata.format == "DSV" and metadata.with_header and "skip" not in metadata.options


def as_lines(reading: FileToRead, most_bytes: int = SMALL_FILE_BYTES) -> Lines | None:
    """Return a file's lines, or None if it must be read by itself."""
    try:
        path = plain_text(unpacked(reading))
    except FileFault:
        return None
    if path.stat().st_size > most_bytes:
        return None
    text = path.read_bytes().rstrip(b"\n") + b"\n"
    first, _, rest = text.partition(b"\n")
    if reading.metadata.format in JSON_FORMATS:
        return Lines(b"", text, text.count(b"\n")) if _has_every_key(reading, first) else None
    is_plain = rest and _is_plain_table(reading, first.decode(), text)
    return Lines(first + b"\n", rest, rest.count(b"\n")) if is_plain else None


def _has_every_key(reading: FileToRead, line: bytes) -> bool:
    try:
        first = json.loads(line)
    except (ValueError, RecursionError):
        return False
    attributes = reading.attributes
    return isinstance(first, dict) and count_matches(list(first), attributes) == len(attributes)


def _is_plain_table(reading: FileToRead, header: str, text: bytes) -> bool:
    """Return whether the first line is the header, and every line has as many fields as it has."""
    metadata = reading.metadata
    separator, quote = metadata.separator.replace("\\t", "\t"), metadata.quote.encode()
    names = next(split_rows([header], separator, metadata.quote), [""])
    if f"{separator} " in header or not all(map(str.strip, names)):
        return False
    if count_matches(names, reading.attributes) < len(reading.attributes):
        return False
    if quote and quote in text:
        if metadata.escape not in ("", metadata.quote) and metadata.escape.encode() in text:
            return False
        text = re.sub(b"%b[^%b\n]*%b" % ((re.escape(quote),) * 3), b"", text)
        if quote in text:
            return False
    sign = separator.encode()
    return all(line.count(sign) == len(names) - 1 for line in text[:-1].split(b"\n"))
