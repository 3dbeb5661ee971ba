"""JSON: one object a line, objects over several lines, or one array of objects."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import duckdb

from starlake_dagster.engine.readers.error_pages import (
    ERROR_KEY,
    error_page_fault,
    refuse_error_page,
)
from starlake_dagster.engine.readers.names import count_matches, match_or_fail, refuse_too_many
from starlake_dagster.engine.readers.nested_keys import refuse_twin_keys
from starlake_dagster.engine.readers.source import (
    NUMBER_MARK,
    ColumnDrift,
    FileFault,
    FileField,
    FileRows,
    FileToRead,
    file_arguments,
    first_json_value,
    json_pointer,
)
from starlake_dagster.engine.readers.text import first_long_line, head, plain_text
from starlake_dagster.model import limits
from starlake_dagster.model.writing import Attribute
from starlake_dagster.sql.column_types import is_struct, value_type

JSON_FORMATS = ("JSON", "JSON_ARRAY", "JSON_FLAT", "SIMPLE_JSON")
_SMALLEST_BUFFER = 16 << 20
_FAULT = (
    "CASE WHEN json IS NULL THEN 'it is not valid JSON' "
    "WHEN json_type(json) <> 'OBJECT' THEN 'it is not a JSON object' END"
)
# DuckDB reads numbers as doubles. Within quotes, a decimal keeps all its digits. The added 0
# makes the last match reach the end, so that no match can start inside a string.
_NUMBER = r'((?:"(?:[^"\\]|\\.)*"|[^"0-9-]|-[A-Za-z])*)(-?[0-9][-+.eE0-9]*)'
_LONG_NUMBER = r"[0-9.]{17}"
EXACT_JSON = (
    f"TRY_CAST(regexp_replace('[' || json || ',0]', '{_NUMBER}', "
    f"""'\\1"{NUMBER_MARK}\\2"', 'g') AS JSON)"""
)


def read_json(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the file's objects, in whichever of the three layouts it has."""
    path = plain_text(reading)
    if text := head(path).lstrip():
        if not text.startswith("{"):
            refuse_error_page(text)
        yield json_objects(
            reading, path, json_layout(text, multiline=reading.metadata.multiline), "key"
        )


def json_objects(reading: FileToRead, path: Path, layout: str, word: str) -> FileRows:
    """Return the objects of a JSON file. `word` is what messages call a member's name."""
    scan, keys = scan_and_keys(reading, path, layout)
    if not keys:
        if not reading.database.run(f"FROM {scan} WHERE json_type(json) = 'OBJECT' LIMIT 1"):
            return FileRows(scan, [FileField()] * len(reading.attributes), _FAULT)
    _refuse_error_response(reading, scan, keys)
    match = match_or_fail(reading, keys, word)
    used = [place for each in match.places for place in each]
    members = f"json_extract(json, [{', '.join(json_pointer(keys[place]) for place in used)}])"
    fields = []
    for attribute, places in zip(reading.attributes, match.places, strict=True):
        refuse_twin_keys(reading, [keys[p] for p in places], f"(SELECT json AS part FROM {scan})")
        if not places:
            fields.append(FileField())
        elif "decimal" in _primitives(attribute, reading):
            parts = [f"json_extract(sl_exact, {json_pointer('0', keys[p])})" for p in places]
            fields.append(FileField(first_json_value(parts), "exact json"))
        elif {"string", "variant"} & {*_primitives(attribute, reading)} and len(places) == 1:
            # Reading an object again is slow, so it is done only where a double changes a number.
            member = f"sl_members[{used.index(places[0]) + 1}]"
            exact = f"json_extract({EXACT_JSON}, {json_pointer('0', keys[places[0]])})"
            digits = (
                f"CASE json_type({member}) WHEN 'VARCHAR' THEN {member} WHEN 'DOUBLE' THEN {exact} "
                f"ELSE CASE WHEN {member} IS NOT NULL AND regexp_matches(json, '{_LONG_NUMBER}') "
                f"THEN {exact} ELSE {member} END END"
            )
            fields.append(FileField(digits, "exact json"))
        else:
            parts = [f"sl_members[{used.index(place) + 1}]" for place in places]
            fields.append(FileField(first_json_value(parts), "json"))
    relation = f"(SELECT json, {members} AS sl_members, {EXACT_JSON} AS sl_exact FROM {scan})"
    return FileRows(
        relation,
        fields,
        _FAULT,
        drifts=[ColumnDrift(match.missing, match.undeclared)],
        file_name=reading.file.name,
    )


def scan_and_keys(reading: FileToRead, path: Path, layout: str) -> tuple[str, list[str]]:
    """Return the SQL that reads the file's objects, and every key that they have."""
    # DuckDB sets aside memory for the largest object that it allows, so the size starts small.
    for size in (_SMALLEST_BUFFER, _SMALLEST_BUFFER * 4, limits.JSON_OBJECT_BYTES):
        if layout == "newline_delimited" and first_long_line(path, size):
            continue
        # Only where a line is an object can a broken one be told from its neighbours.
        scan = (
            f"read_json_objects({file_arguments(path)}, compression = 'uncompressed', "
            f"format = '{layout}', ignore_errors = {layout == 'newline_delimited'}, "
            f"maximum_object_size = {size})"
        )
        try:
            found = reading.database.run(
                "SELECT key, max(bytes) FROM (SELECT unnest(json_keys(json)) AS key, "
                f"strlen(json) AS bytes FROM {scan}) GROUP BY 1 ORDER BY 1 "
                f"LIMIT {limits.COLUMNS + 1}"
            )
        except duckdb.InvalidInputException as error:
            if "maximum_object_size" not in str(error):
                place = re.search(r"record/value \d+", str(error))
                near = f", near {place[0].replace('/value', '')}" if place else ""
                raise FileFault(f"it is not valid JSON, or is cut short{near}.") from None
        else:
            refuse_too_many(len(found), "key")
            # DuckDB lets an object through that fits its buffer, which is twice the size allowed.
            if any(size > limits.JSON_OBJECT_BYTES for _, size in found):
                break
            return scan, [key for key, _ in found]
    raise FileFault(
        f"it has an object of over {limits.JSON_OBJECT_BYTES // 10**6} MB. Write one object for "
        "each row."
    )


def _refuse_error_response(reading: FileToRead, scan: str, keys: list[str]) -> None:
    """Fail on a lone object that has an undeclared key such as `error`, and lacks attributes."""
    attributes = reading.attributes
    errors = [
        key for key in keys if ERROR_KEY.fullmatch(key) and not count_matches([key], attributes)
    ]
    if errors and count_matches(keys, attributes) < len(attributes):
        if len(reading.database.run(f"SELECT 1 FROM {scan} LIMIT 2")) == 1:
            raise error_page_fault()


def json_layout(text: str, *, multiline: bool) -> str:
    """Return DuckDB's name for the layout, which the file shows more surely than its metadata."""
    if text.startswith("["):
        return "array"
    first_line = text.partition("\n")[0].rstrip()
    try:
        spans_lines = json.JSONDecoder().raw_decode(text)[1] != len(first_line)
    except json.JSONDecodeError as error:
        # The text is only the file's start, so a large object is sound up to its last line.
        runs_on = error.lineno > max(2, text.count("\n")) or error.pos > len(first_line) + 1000
        spans_lines = first_line == "{" or runs_on
    except (ValueError, RecursionError):
        spans_lines = False
    return "unstructured" if multiline or spans_lines else "newline_delimited"


def _primitives(attribute: Attribute, reading: FileToRead) -> Iterator[str]:
    if is_struct(attribute):
        for child in attribute.attributes:
            yield from _primitives(child, reading)
    else:
        yield value_type(attribute.type, reading.types).primitive
