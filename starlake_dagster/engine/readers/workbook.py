"""An .xlsx workbook. One sheet is copied to CSV, and then read as any delimited file is."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from starlake_dagster.engine.readers.csv import read_delimited
from starlake_dagster.engine.readers.csv_layout import MOST_TITLE_LINES
from starlake_dagster.engine.readers.names import count_matches, listed, match_names
from starlake_dagster.engine.readers.packing import (
    is_system_error,
    too_large_unpacked,
    unpacking_limit,
)
from starlake_dagster.engine.readers.source import FileFault, FileRows, FileToRead
from starlake_dagster.model import limits
from starlake_dagster.sql.column_rules.numbers import local_spelling
from starlake_dagster.sql.column_types import ValueType, is_struct, value_type

# How the copy of a sheet is written.
SHEET_LAYOUT = {
    "separator": ",",
    "quote": '"',
    "escape": '"',
    "multiline": True,
    "encoding": "UTF-8",
}
_TEXT = value_type("string", {})
# The digits that a spreadsheet shows. Those beyond are the noise of binary arithmetic.
_DIGITS_SHOWN = 15


def read_workbook(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the ways to read the workbook's one sheet with data, or the sheet that is named."""
    metadata = reading.metadata.model_copy(update=SHEET_LAYOUT)
    for rows in read_delimited(replace(reading, file=sheet_as_csv(reading), metadata=metadata)):
        cells = [replace(field, form="cell") for field in rows.fields]
        yield replace(rows, fields=cells, lenient=True)


def sheet_as_csv(reading: FileToRead) -> Path:
    """Copy a sheet to a CSV file, in which each cell is spelt as its attribute's type reads it."""
    _check_size(reading.file)
    copy = reading.scratch / "sheet" / reading.file.name
    copy.parent.mkdir(exist_ok=True)
    may_lack_results = False
    with _workbook(reading.file) as book, copy.open("w", encoding="utf-8", newline="") as output:
        sheet = _chosen_sheet(book, reading.metadata.options.get("sheet"))
        rows = _rows(sheet)
        first = list(islice(rows, int(reading.metadata.options.get("skip", 0)) + MOST_TITLE_LINES))
        texts = [_texts(row, {}) for row in first]
        header, kinds = _column_types(reading, texts)
        width = max(map(len, texts), default=0)
        writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, row in enumerate(chain(first, rows)):
            cells = _texts(row, kinds if number > header else {})
            writer.writerow(cells and cells + [""] * (width - len(cells)))
            may_lack_results = may_lack_results or any(map(_may_lack_result, row))
        if may_lack_results:
            _refuse_formulas_without_results(reading.file, sheet)
    return copy


def _check_size(file: Path) -> None:
    """The sizes that a zip archive declares are binding, since no more is ever read from it."""
    with zipfile.ZipFile(file) as archive:
        sizes = [(entry.filename, entry.file_size) for entry in archive.infolist()]
    if sum(size for _, size in sizes) > unpacking_limit(file):
        raise too_large_unpacked(unpacking_limit(file))
    streamed_or_unread = ("xl/worksheets/", "xl/media/", "xl/pivotCache/", "xl/calcChain")
    held = sum(size for name, size in sizes if not name.startswith(streamed_or_unread))
    if held > limits.WORKBOOK_MEMORY_BYTES:
        raise FileFault(
            f"its texts and styles take over {limits.WORKBOOK_MEMORY_BYTES:,} bytes. Save the "
            "sheet as CSV."
        )


@contextmanager
def _workbook(file: Path, *, formulas: bool = False) -> Iterator[Any]:
    from openpyxl import load_workbook

    # Given a path, openpyxl would judge the file by its extension.
    with file.open("rb") as stream, warnings.catch_warnings():
        # It warns of the parts that it could not write back, such as data validation.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            book = load_workbook(stream, read_only=True, data_only=not formulas, keep_links=False)
            with closing(book):
                yield book
        except (FileFault, MemoryError):
            raise
        except Exception as error:
            # openpyxl has no error of its own.
            if is_system_error(error):
                raise
            raise FileFault("it is a damaged workbook. Save it again, or as CSV.") from error


def _rows(sheet: Any) -> Iterator[Sequence[Any]]:
    # Some programs declare too small a size, which would hide rows.
    sheet.reset_dimensions()
    yield from sheet.iter_rows()


def _chosen_sheet(book: Any, wanted: str | None) -> Any:
    if wanted is not None:
        for sheet in book.worksheets:
            if sheet.title.strip().casefold() == wanted.strip().casefold():
                return sheet
        raise FileFault(
            f"it has no sheet {wanted}, but {listed(book.sheetnames)}. To choose one, set "
            "metadata.options.sheet to its name."
        )
    filled = [each for each in book.worksheets if any(_texts(row, {}) for row in _rows(each))]
    shown = [sheet for sheet in filled if sheet.sheet_state == "visible"] or filled
    if len(shown) > 1:
        raise FileFault(
            f"its sheets {listed([sheet.title for sheet in shown])} all hold data. To choose one, "
            "set metadata.options.sheet to its name."
        )
    return (shown or book.worksheets)[0]


def _column_types(reading: FileToRead, rows: list[list[str]]) -> tuple[int, dict[int, ValueType]]:
    """Return the index of the header among the first rows, and the type of each column below."""
    attributes = reading.attributes
    header, places = -1, [[place] for place in range(len(attributes))]
    if reading.metadata.with_header and rows:
        header = max(range(len(rows)), key=lambda row: count_matches(rows[row], attributes))
        places = match_names(rows[header], attributes)
    return header, {
        place: value_type(attribute.type, reading.types)
        for attribute, found in zip(attributes, places, strict=True)
        for place in found
        if not is_struct(attribute)
    }


def _texts(row: Sequence[Any], kinds: dict[int, ValueType]) -> list[str]:
    """Return a row's cells as text, without the empty ones at its end."""
    texts = [_text(cell, kinds.get(place, _TEXT)) for place, cell in enumerate(row)]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _text(cell: Any, kind: ValueType) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        # The format writes a control character as its code, as in `_x000D_`.
        return value.replace("_x000D_\n", "\n").replace("_x000D_", "\n")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, cell.number_format, kind)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime) and value.time() == time():
        shows_time = "h" in cell.number_format.lower() and kind.primitive != "date"
        return str(value if shows_time else value.date())
    return str(value) if isinstance(value, date) else str(value.isoformat())


def _number(value: float, number_format: str, kind: ValueType) -> str:
    is_exact = kind.primitive == "double" or isinstance(value, int)
    text = repr(value) if is_exact else f"{value:.{_DIGITS_SHOWN}g}"
    # A long number in floating point has lost digits, so it keeps the exponent that shows this.
    if "e-" in text:
        text = f"{Decimal(text):f}"
    if kind.primitive == "string" and re.fullmatch("00+", number_format):
        return text.zfill(len(number_format))  # A code such as 01234.
    spelling = local_spelling(kind)
    return text.replace(".", ",") if spelling and spelling.point == "," else text


def _may_lack_result(cell: Any) -> bool:
    """A formula with no stored result looks like an empty cell that the file does list."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


def _refuse_formulas_without_results(file: Path, sheet: Any) -> None:
    with _workbook(file, formulas=True) as book:
        for results, formulas in zip_longest(_rows(sheet), _rows(book[sheet.title]), fillvalue=()):
            for result, formula in zip(results, formulas, strict=False):
                if formula.data_type == "f" and _may_lack_result(result):
                    raise FileFault(
                        f"the formula in its cell {formula.coordinate} was never calculated. Open "
                        "the workbook in a spreadsheet program, and save it."
                    )
