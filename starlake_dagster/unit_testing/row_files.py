"""Reads the CSV and JSON files in which a test gives its rows."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.metadata.files import read_text

# A value as text, or None for NULL. A JSON object or array is its JSON text.
Cell = str | None
Row = tuple[Cell, ...]

_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
# The first type that fits every value of a column is chosen. `01234` fits none, and stays text.
_PLAIN_TYPES = {
    "BIGINT": r"-?(0|[1-9]\d{0,17})",
    "DOUBLE": r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?",
    "BOOLEAN": "(?i)true|false",
}
_TIME_TYPES = {
    "DATE": _DAY,
    "TIMESTAMP": f"{_DAY}({_TIME}Z?)?",
    "TIMESTAMPTZ": rf"{_DAY}{_TIME}(Z|[-+]\d\d(:?\d\d)?)?",
}
_BETWEEN_RECORDS = re.compile(r"\s*")


@dataclass(frozen=True)
class JsonNumber:
    """A number of a JSON text, with all the digits that it was written with."""

    text: str


_DECODER = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber)


def parse_json(text: str) -> Any:
    """Return the value of a JSON text, whose numbers are `JsonNumber`s."""
    return _DECODER.decode(text)


def json_text(value: Any) -> str:
    """Write a value that `parse_json` gave."""
    if isinstance(value, dict):
        members = (f"{json_text(key)}: {json_text(item)}" for key, item in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    return value.text if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class RowFile:
    """The rows of a file. `quoted` lists the columns that JSON gives as text."""

    file: str
    columns: tuple[str, ...]
    rows: list[Row]
    is_json: bool = False
    quoted: frozenset[str] = frozenset()

    def cells(self, column: str) -> list[Cell]:
        """Return a column's values. One that the file lacks is all NULL."""
        names = [name.lower() for name in self.columns]
        position = names.index(column.lower()) if column.lower() in names else None
        return [None if position is None else row[position] for row in self.rows]

    def likely_type(self, column: str) -> str:
        """Return the type of a column that nothing declares. `JSON` stands for any nested one."""
        values = [cell for cell in self.cells(column) if cell]
        types = _TIME_TYPES if column in self.quoted else _PLAIN_TYPES | _TIME_TYPES
        for name, pattern in types.items():
            if values and all(re.fullmatch(pattern, value) for value in values):
                return name
        nested = self.is_json and column not in self.quoted and values
        return "JSON" if nested and all(value[0] in "[{" for value in values) else "VARCHAR"


def read_rows(root: Path, file: str) -> RowFile:
    """Read a file of rows. Raise ProjectError, with the line, if it is malformed."""
    text = read_text(str(root / file), file)
    return _from_json(text, file) if file.lower().endswith(".json") else _from_csv(text, file)


def _from_csv(text: str, file: str) -> RowFile:
    header_line = text.lstrip().partition("\n")[0]
    # A spreadsheet may have saved it with another separator, which the header then shows.
    separator = next((sign for sign in ",;\t" if sign in header_line), ",")
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    records = filter(None, reader)
    try:
        columns = tuple(name.strip() for name in next(records, ()))
        if not columns or not all(columns) or len({c.lower() for c in columns}) < len(columns):
            raise csv.Error("its first line must name each column once")
        rows = []
        for record in records:
            if len(record) != len(columns):
                raise csv.Error(f"this row has {len(record)} values for {len(columns)} columns")
            rows.append(tuple(None if value == "null" else value for value in record))
    except csv.Error as error:
        fix = "Write a header and one line for each row, and quote a value that holds a comma."
        raise ProjectError(
            Problem(file, f"is not valid CSV: {error}", fix, reader.line_num)
        ) from None
    return RowFile(file, columns, rows)


def _from_json(text: str, file: str) -> RowFile:
    fix = "Write one object for each row, in an array or one after the other."
    try:
        records = list(_json_records(text))
        json_text(records)  # It needs more room to recurse than the parser does.
    except json.JSONDecodeError as error:
        raise ProjectError(
            Problem(file, f"is not valid JSON: {error.msg}", fix, error.lineno)
        ) from None
    except RecursionError:
        raise ProjectError(Problem(file, "nests too deeply", fix)) from None
    if not all(isinstance(record, dict) for record in records):
        raise ProjectError(Problem(file, "has a row that is not an object", fix))
    columns = tuple(dict.fromkeys(name for record in records for name in record))
    rows = [tuple(_cell(record.get(name)) for name in columns) for record in records]
    quoted = {name for record in records for name in record if isinstance(record[name], str)}
    return RowFile(file, columns, rows, is_json=True, quoted=frozenset(quoted))


def _json_records(text: str) -> Iterator[Any]:
    position = 0
    while (gap := _BETWEEN_RECORDS.match(text, position)) and gap.end() < len(text):
        value, position = _DECODER.raw_decode(text, gap.end())
        yield from value if isinstance(value, list) else [value]


def _cell(value: Any) -> Cell:
    if value is None or isinstance(value, str):
        return value
    return json_text(value)
