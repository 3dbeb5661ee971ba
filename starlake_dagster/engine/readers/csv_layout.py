"""Finds a delimited file's separator and header, where they are not as the metadata says."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import duckdb

from starlake_dagster.engine.readers.error_pages import refuse_error_page
from starlake_dagster.engine.readers.names import count_matches, loose_spelling
from starlake_dagster.engine.readers.source import FileFault, FileToRead, sql_path

MOST_TITLE_LINES = 50
_SNIFFED = 10_000


class Layout(NamedTuple):
    """How a file is really laid out. `title_lines` counts the lines above its header."""

    separator: str
    title_lines: int = 0


def split_rows(
    lines: Iterable[str], separator: str, quote: str, escape: str = "", *, strict: bool = False
) -> Iterator[list[str]]:
    """Yield the fields of each row. Unless it is `strict`, this ends at a row that is malformed."""
    # Python's reader takes a separator of one character only.
    rows = csv.reader(
        (line.replace(separator, "\x1f") for line in lines),
        delimiter="\x1f",
        quotechar=quote or "\x1e",
        escapechar=escape if escape not in ("", quote) else None,
        skipinitialspace=True,
        strict=strict,
    )
    with suppress(*([] if strict else [csv.Error])):
        for row in rows:
            yield [field.replace("\x1f", separator) for field in row]


def find_layout(reading: FileToRead, lines: list[str]) -> Layout:
    """Return the layout of a file that starts with these lines, and warn if it is not declared.

    Only a header proves another layout, and only one that names most of the table's attributes.
    """
    attributes, metadata = reading.attributes, reading.metadata
    declared = Layout(metadata.separator.replace("\\t", "\t"))
    if not metadata.with_header:
        _check_without_header(reading, lines, declared.separator)
        return declared
    best, layout = (
        count_matches(_first_row(reading, lines, declared.separator), attributes),
        declared,
    )
    for number, line in enumerate(lines[: MOST_TITLE_LINES + 1]):
        spelt = loose_spelling(line) if best < len(attributes) else ""
        names = ((each.name, each.final_name) for each in attributes)
        if spelt and sum(any(loose_spelling(n) in spelt for n in pair) for pair in names) > best:
            for separator in dict.fromkeys((declared.separator, _sniff(reading, [line]))):
                row = _first_row(reading, lines[number:], separator)
                count = count_matches(row, attributes)
                if count > best:
                    best, layout = count, Layout(separator, number)
    if best * 2 <= len(attributes):
        refuse_error_page("".join(lines))
    if not best:
        raise FileFault(
            "its first row names none of the table's attributes. Check the header, "
            f"metadata.separator ({_shown(declared.separator)}), metadata.encoding and "
            "metadata.withHeader."
            + " metadata.options.skip may also have skipped the header."
            * ("skip" in reading.metadata.options)
        )
    for difference in _differences(layout, declared):
        if best * 2 <= len(attributes):
            raise FileFault(f"its header names few of the table's attributes, and {difference}")
        reading.log.warning(f"{reading.file.name} is read as its header shows: {difference}")
    return layout


def _check_without_header(reading: FileToRead, lines: list[str], separator: str) -> None:
    refuse_error_page("".join(lines))
    row, width = _first_row(reading, lines, separator), len(reading.attributes)
    if count_matches(row, reading.attributes) == width:
        raise FileFault("its first row is a header. Remove it, or set metadata.withHeader.")
    if len(row) == 1 < width:
        other = _sniff(reading, lines[:MOST_TITLE_LINES])
        if len(_first_row(reading, lines, other)) == width:
            raise FileFault(next(_differences(Layout(other), Layout(separator))))


def _first_row(reading: FileToRead, lines: list[str], separator: str) -> list[str]:
    return next(islice(split_rows(lines, separator, reading.metadata.quote), 1), [""])


def _sniff(reading: FileToRead, lines: list[str]) -> str:
    """Return the separator that DuckDB finds in some lines, or a comma if it finds none."""
    sample = reading.scratch / "sample"
    # The sniffer's work grows with the columns, and the start of a line shows its separator.
    sample.write_bytes("".join(line[:_SNIFFED].rstrip("\n") + "\n" for line in lines).encode())
    options = "all_varchar = true, ignore_errors = true"
    try:
        [(found,)] = reading.database.run(
            f"SELECT Delimiter FROM sniff_csv({sql_path(sample)}, {options})"
        )
    except duckdb.InvalidInputException:
        return ","
    return str(found)


def _differences(found: Layout, declared: Layout) -> Iterator[str]:
    if found.separator != declared.separator:
        yield (
            f"its separator is {_shown(found.separator)}, and metadata.separator is "
            f"{_shown(declared.separator)}. Change one of them."
        )
    if found.title_lines:
        yield (
            f"it has {found.title_lines} line(s), such as a title, above the header. Remove "
            "them, or count them in metadata.options.skip."
        )


def _shown(separator: str) -> str:
    return "a tab" if separator == "\t" else f'"{separator}"'
