"""Finds the format and the attributes of a sample: CSV, a workbook, JSON or Parquet."""

import json
import re
from pathlib import Path
from typing import Any

import duckdb

from starlake_dagster.engine.columns.fields import unmarked
from starlake_dagster.engine.inference.delimited import describe_delimited
from starlake_dagster.engine.inference.names import Keys, with_plain_names
from starlake_dagster.engine.inference.value_types import TypeChooser
from starlake_dagster.engine.readers.error_pages import refuse_error_page
from starlake_dagster.engine.readers.json import EXACT_JSON, json_layout, scan_and_keys
from starlake_dagster.engine.readers.names import loose_spelling, refuse_too_many
from starlake_dagster.engine.readers.packing import is_workbook, unpacked
from starlake_dagster.engine.readers.source import (
    FileFault,
    FileToRead,
    file_arguments,
    json_member,
    json_pointer,
)
from starlake_dagster.engine.readers.text import head, plain_text
from starlake_dagster.engine.readers.workbook import sheet_as_csv

# An object with more keys than this, or with keys that hold numbers, is a map of data.
_MOST_NESTED_KEYS = 100
_KEY_IS_DATA = re.compile(r"^\W*\d|\d{4}|@")
_DEEPEST_STRUCT = 8
_PARQUET_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "utinyint", "usmallint"), "int"),
    **dict.fromkeys(("bigint", "uinteger"), "long"),
    **dict.fromkeys(("ubigint", "hugeint"), "decimal"),
    **dict.fromkeys(("float", "double"), "double"),
    **dict.fromkeys(("map", "union", "variant", "list", "array"), "variant"),
    **{name: name for name in ("boolean", "date")},
}


def describe(
    sample: FileToRead, chooser: TypeChooser, *, with_header: bool | None
) -> tuple[Keys, list[Keys]]:
    """Return the metadata and the attributes of a file, whose content tells its format."""
    sample = unpacked(sample)
    if is_workbook(sample.file):
        return describe_delimited(sample, sheet_as_csv(sample), chooser, with_header, is_sheet=True)
    options = {"options": sample.metadata.options}
    with sample.file.open("rb") as stream:
        if stream.read(4) == b"PAR1":
            return {"format": "PARQUET"} | options, _parquet(sample, chooser)
    path = plain_text(sample)
    text = head(path).lstrip()
    if not text:
        raise FileFault("it is empty. Choose a file that has rows.")
    refuse_error_page("" if text.startswith("{") else text)
    if text.startswith("<"):
        raise FileFault("it is XML. Give a CSV, JSON or Parquet file, or write the YAML by hand.")
    if re.match(r'\{\s*["}]|\[\s*[{\]]', text):
        layout = json_layout(text, multiline=False)
        shape = {"array": layout == "array", "multiline": layout == "unstructured"}
        return {"format": "JSON"} | shape | options, _json(sample, chooser, path, layout)
    return describe_delimited(sample, path, chooser, with_header, is_sheet=False)


def _json(sample: FileToRead, chooser: TypeChooser, path: Path, layout: str) -> list[Keys]:
    scan, keys = scan_and_keys(sample, path, layout)
    if not keys:
        raise FileFault("it holds no JSON object with keys. Choose a file that has rows.")
    objects = f"FROM {scan} WHERE json_type(json) = 'OBJECT'"
    [(structure,)] = sample.database.run(f"SELECT json_group_structure(json) {objects}")
    exact = f"SELECT json_extract({EXACT_JSON}, '/0') AS part {objects}"
    return _json_members(sample, chooser, json.loads(structure), exact, 0)


def _json_members(
    sample: FileToRead, chooser: TypeChooser, structure: Keys, objects: str, depth: int
) -> list[Keys]:
    """Return the attributes of objects, given DuckDB's description of them and their query."""
    groups = _keys_of_attributes(sample, list(filter(str.strip, structure)), objects)
    table = f"members_{depth}"
    members = ", ".join(f"{json_member('part', keys)} AS c{n}" for n, keys in enumerate(groups))
    sample.database.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT {members} FROM ({objects})")
    attributes = []
    for place, (key, *others) in enumerate(groups):
        shape, values = structure[key], f"SELECT c{place} AS part FROM {table}"
        shape = shape if all(structure[other] == shape for other in others) else "JSON"
        attribute: Keys = {"name": key, "type": "struct"}
        if isinstance(shape, list):
            [shape], attribute["array"] = shape, True
            values = f"SELECT unnest(json_extract(part, '$[*]')) AS part FROM ({values})"
        if isinstance(shape, dict) and depth < _DEEPEST_STRUCT and _is_struct(shape):
            attribute["attributes"] = _json_members(sample, chooser, shape, values, depth + 1)
        else:
            attribute["type"] = _json_type(sample, chooser, key, shape, values)
        attributes.append(attribute)
    return with_plain_names(attributes)


def _keys_of_attributes(sample: FileToRead, keys: list[str], objects: str) -> list[list[str]]:
    """Group the spellings of one key, such as `id` and `ID`, unless an object has two of them."""
    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(loose_spelling(key), []).append(key)
    groups = []
    for twins in spellings.values():
        present = " + ".join(f"json_exists(part, {json_pointer(key)})::INT" for key in twins)
        meet = twins[1:] and sample.database.run(f"FROM ({objects}) WHERE {present} > 1 LIMIT 1")
        groups += [[key] for key in twins] if meet else [twins]
    return groups


def _is_struct(shape: Keys) -> bool:
    return 0 < len(shape) <= _MOST_NESTED_KEYS and all(
        key.strip() and not _KEY_IS_DATA.search(key) for key in shape
    )


def _json_type(sample: FileToRead, chooser: TypeChooser, key: str, shape: Any, values: str) -> str:
    text = unmarked("json_extract_string(part, '$')")
    texts = f"SELECT {text} AS v FROM ({values})"
    if not isinstance(shape, str):
        return "variant"
    if shape == "JSON":
        nests = f"FROM ({values}) WHERE json_type(part) IN ('OBJECT', 'ARRAY') LIMIT 1"
        return "variant" if sample.database.run(nests) else "string"
    if shape == "VARCHAR":
        return chooser.for_json_strings(key, texts)
    return chooser.for_json_scalars(texts)


def _parquet(sample: FileToRead, chooser: TypeChooser) -> list[Keys]:
    try:
        columns = sample.database.columns(f"FROM read_parquet({file_arguments(sample.file)})")
    except duckdb.InvalidInputException:
        raise FileFault("it is not a whole Parquet file. Choose another sample.") from None
    refuse_too_many(len(columns), "column")
    return with_plain_names(
        [_parquet_attribute(chooser, name, duckdb.sqltype(kind)) for name, kind in columns.items()]
    )


def _parquet_attribute(chooser: TypeChooser, name: str, kind: Any) -> Keys:
    attribute: Keys = {"name": name, "type": "string"}
    if kind.id == "list":
        kind, attribute["array"] = kind.children[0][1], True
    if kind.id == "struct":
        children = [_parquet_attribute(chooser, *child) for child in kind.children]
        return attribute | {"type": "struct", "attributes": with_plain_names(children)}
    if kind.id == "decimal":
        size = dict(kind.children)
        exact = chooser.decimal(size["precision"] - size["scale"], size["scale"])
        return attribute | {"type": exact or "string"}
    if kind.id.startswith("timestamp"):
        return attribute | {"type": "timestamp"}
    return attribute | {
        "type": "variant" if str(kind) == "JSON" else _PARQUET_TYPES.get(kind.id, "string")
    }
