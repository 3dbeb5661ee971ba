"""Finds the layout and the attributes of a CSV file, or of a workbook's sheet."""

import re
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import duckdb

from starlake_dagster.engine.columns.totals import reject_totals
from starlake_dagster.engine.inference.names import Keys, with_plain_names
from starlake_dagster.engine.inference.value_types import TypeChooser
from starlake_dagster.engine.readers.csv import read_delimited, refuse_wide_header
from starlake_dagster.engine.readers.csv_layout import MOST_TITLE_LINES, split_rows
from starlake_dagster.engine.readers.source import NO_TEXT, FileFault, FileToRead, sql_path
from starlake_dagster.engine.readers.text import (
    TextFile,
    first_lines,
    from_first_row,
    refuse_long_lines,
)
from starlake_dagster.engine.readers.workbook import SHEET_LAYOUT
from starlake_dagster.model.loads import Metadata
from starlake_dagster.model.writing import Attribute
from starlake_dagster.sql.quoting import literal

_SAY_WHICH = "Say whether it has a header, with --header or --no-header."
_FIGURE = re.compile(r"[-+]?[0-9][-0-9.,/: ]*")


def describe_delimited(
    sample: FileToRead, path: Path, chooser: TypeChooser, with_header: bool | None, is_sheet: bool
) -> tuple[Keys, list[Keys]]:
    """Return the metadata and the attributes of the plain text at `path`."""
    text = from_first_row(TextFile(path), 0, sample.scratch)
    if not (lines := first_lines(text.path)):
        raise FileFault("it is empty. Choose a file that has rows.")
    for sign in ",;\t|":
        refuse_wide_header(lines, sign, '"')
    refuse_long_lines(text)
    separator = "," if is_sheet else _sniff(sample, text.path)[0]
    rows = [next(split_rows([line], separator, '"'), []) for line in lines[:MOST_TITLE_LINES]]
    titles = _title_lines(rows, with_header)
    text = from_first_row(text, titles, sample.scratch)
    _, escape, seems_headed = _sniff(sample, text.path, separator)
    first, *below = islice(split_rows(first_lines(text.path), separator, '"'), MOST_TITLE_LINES)
    if with_header is None:
        with_header = _has_header(sample, first, below, seems_headed)
        if titles and len(rows[0]) == len(first) and not _is_surely_header(first, below):
            raise FileFault(f"its first line may be a title, or a row of data. {_SAY_WHICH}")
    metadata: Keys = {
        "format": "DSV",
        "withHeader": with_header,
        "separator": separator,
        "quote": '"',
        "options": sample.metadata.options | ({"skip": str(text.first_line - 1)} if titles else {}),
    }
    # Left unset, the escape is a backslash only in a file that cannot be read without one.
    metadata |= {"escape": '"'} if escape == '"' and not is_sheet else {}
    names = [f"column_{place}" for place in range(1, len(first) + 1)]
    if with_header:
        names = [name.strip() or f"_c{place}" for place, name in enumerate(first)]
    layout = metadata | {"encoding": "UTF-8"} | (SHEET_LAYOUT if is_sheet else {})
    as_text = replace(
        sample,
        file=path,
        scratch=Path(tempfile.mkdtemp(dir=sample.scratch)),
        metadata=Metadata.model_validate(layout),
        attributes=[Attribute(name=name) for name in dict.fromkeys(names)],
    )
    columns = dict(zip(names, _store_fields(as_text), strict=True))
    for place, name in enumerate(first if with_header else ()):
        filled = f"FROM fields WHERE trim(c{place}) <> '' LIMIT 1"
        if not name.strip() and not sample.database.run(filled):
            del columns[names[place]]
    values = {n: f"SELECT {c} AS v FROM fields WHERE sl_reason IS NULL" for n, c in columns.items()}
    types = chooser.for_texts(values, may_group=separator != ",")
    spans_lines = f"FROM fields WHERE contains(concat({', '.join(columns.values())}), chr(10))"
    metadata["multiline"] = not is_sheet and bool(sample.database.run(f"{spans_lines} LIMIT 1"))
    return metadata, with_plain_names([{"name": name, "type": types[name]} for name in columns])


def _title_lines(rows: list[list[str]], with_header: bool | None) -> int:
    """Return how many of the first lines are a title, which fills at most its first cell."""
    titles = list(takewhile(lambda row: not "".join(row[1:]).strip(), rows))
    table = [row for row in rows[len(titles) :] if len(row) > 1]
    if len(table) < 2:
        return 0  # The table itself has one column.
    if with_header is False:
        # A line that is as wide as the table is one of its rows, however little it holds.
        titles = list(takewhile(lambda row: len(row) != len(table[0]), titles))
    return len(titles)


def _has_header(sample: FileToRead, first: list[str], below: list[list[str]], seems: bool) -> bool:
    """Return whether the first row is a header. `seems` is DuckDB's view. Fail if in doubt."""
    figures = [cell.strip() for cell in first if _FIGURE.fullmatch(cell.strip())]
    # To DuckDB, a decimal comma or a local date is text like any name.
    if seems and (not figures or _is_surely_header(first, below)):
        return True
    counts_up = all(map(str.isdecimal, figures)) and figures == sorted(set(figures), key=int)
    is_series = len(figures) > 1 and (counts_up or all(re.search(r"\d{4}", f) for f in figures))
    if is_series or any(re.fullmatch(r"(19|20)\d\d", figure) for figure in figures):
        if "" not in first[1:] and len(set(first)) == len(first):
            raise FileFault(f"its first row may be data, or names such as years. {_SAY_WHICH}")
    sample.log.warning(
        "The first row looks like data, so the columns are numbered. If it is a header, delete "
        "the table's file and run this again with --header."
    )
    return False


def _is_surely_header(first: list[str], below: list[list[str]]) -> bool:
    """Return whether a column has a word in the first row, and only figures below it."""
    for place, name in enumerate(first):
        cells = [row[place].strip() for row in below if len(row) > place and row[place].strip()]
        if re.search(r"[^\W\d]", name) and cells and all(map(_FIGURE.fullmatch, cells)):
            return True
    return False


def _sniff(sample: FileToRead, path: Path, separator: str | None = None) -> tuple[str, str, bool]:
    """Return the separator, the escape and whether there is a header, as DuckDB sees them."""
    settings = f"""{sql_path(path)}, quote = '"', comment = '', null_padding = true"""
    settings += f", skip = 0, delim = {literal(separator)}" if separator else ""
    try:
        [(found, escape, has_header)] = sample.database.run(
            f"SELECT Delimiter, Escape, HasHeader FROM sniff_csv({settings})"
        )
    except duckdb.InvalidInputException:
        raise FileFault(
            "DuckDB finds no table in it. Look for rows of another length, or an open quote."
        ) from None
    return found, escape, has_header


def _store_fields(reading: FileToRead) -> list[str]:
    """Read a delimited file into the table `fields`, as a load would, and return its columns.

    A totals row has a reason in `sl_reason`, since its label must not make a column text.
    """
    database = reading.database
    columns = [f"c{place}" for place in range(len(reading.attributes))]
    for rows in read_delimited(reading):
        values = ", ".join(
            f"nullif({field.sql}, '') AS {column}"
            for field, column in zip(rows.fields, columns, strict=True)
        )
        with suppress(duckdb.InvalidInputException):
            database.execute(
                f"CREATE TABLE fields AS SELECT {values}, {NO_TEXT} AS sl_reason, "
                f"{NO_TEXT} AS sl_record FROM {rows.relation}"
            )
            break
    reject_totals(database, "fields", dict.fromkeys(columns, "VARCHAR"), NO_TEXT)
    return columns
