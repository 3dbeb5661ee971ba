"""Gives the values of a test's files their types, and puts values in a form that can be compared.

A value is held as a `Tree`: text, or lists and dicts that end in text. So a field deep inside a
struct goes by the same rules as a column, and no number passes through a double on its way.
"""

import json
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.unit_testing.row_files import Cell, JsonNumber, json_text, parse_json

Tree = Any

_EXACT_NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DECIMAL\([\d, ]*\)")
# Sums of floating-point numbers differ in their last digits with the order of the rows.
_FLOAT_DIGITS = 12


class ValueType(NamedTuple):
    """A DuckDB type. `form` is `struct`, `list`, `map`, or empty for a type with no parts."""

    sql: str
    form: str = ""
    # A struct's fields by name. The items of a list or a map are under the empty name.
    parts: dict[str, Any] | None = None

    @classmethod
    def of(cls, connection: DuckDBPyConnection, sql: str) -> "ValueType":
        """Return the type that a text such as `STRUCT(a INT)[]` names."""
        return cls._from(connection.sqltype(sql))

    @classmethod
    def _from(cls, kind: Any) -> "ValueType":
        if kind.id == "struct" and all(name for name, _ in kind.children):
            return cls(str(kind), "struct", {name: cls._from(k) for name, k in kind.children})
        if kind.id in ("list", "array", "map"):
            item = cls._from(kind.children[1 if kind.id == "map" else 0][1])
            return cls(str(kind), "map" if kind.id == "map" else "list", {"": item})
        return cls(str(kind))

    @property
    def as_text(self) -> str:
        """The type of the same shape that ends in text."""
        if self.form == "struct":
            fields = (f"{identifier(n)} {part.as_text}" for n, part in (self.parts or {}).items())
            return f"STRUCT({', '.join(fields)})"
        if self.form:
            item = self.part("").as_text
            return f"MAP(VARCHAR, {item})" if self.form == "map" else f"{item}[]"
        return "VARCHAR"

    def part(self, name: str) -> "ValueType":
        """Return the type of a struct's field, or of any item of a list or a map."""
        found: ValueType = (self.parts or {})[name if self.form == "struct" else ""]
        return found


class WrongShape(Exception):
    """A nested value has a field, a list or an object where its type has none."""


def text_sql(cell: Cell, kind: ValueType) -> str:
    """Return the SQL of a file's value in the type `kind.as_text`. It is NULL for a wrong shape."""
    if cell is None:
        return f"CAST(NULL AS {kind.as_text})"
    try:
        value = parse_json(cell) if kind.form or kind.sql == "JSON" else None
    except (ValueError, RecursionError):  # It is plain text, or in DuckDB's spelling: {'a': 1}.
        text = json.dumps(cell) if cell and kind.sql == "JSON" else cell
        return f"TRY_CAST({literal(text)} AS {kind.as_text})"
    if not kind.form:
        return literal(cell)
    try:
        tree = json.dumps(_tree(value, kind))
    except WrongShape:
        tree = "null"
    return f"from_json({literal(tree)}, {literal(json.dumps(kind.as_text))})"


def _tree(value: Any, kind: ValueType) -> Tree:
    if value is None:
        return None
    if not kind.form:
        return value if isinstance(value, str) and kind.sql != "JSON" else json_text(value)
    if not isinstance(value, list if kind.form == "list" else dict):
        raise WrongShape
    if isinstance(value, list):
        return [_tree(item, kind.part("")) for item in value]
    if kind.form == "struct":
        names = {name.lower(): name for name in kind.parts or ()}
        if not all(key.lower() in names for key in value):
            raise WrongShape
        value = {names[key.lower()]: item for key, item in value.items()}
    return {key: _tree(item, kind.part(key)) for key, item in value.items()}


def is_altered(written: Tree, stored: Tree, kind: ValueType) -> bool:
    """Return whether giving a value its type has lost any part of it, or has rounded or cut it."""
    if not written or stored is None:
        return bool(written)
    if kind.form:
        if isinstance(written, dict):
            pairs = list(zip(written, written.values(), stored.values(), strict=False))
        else:
            pairs = [("", *pair) for pair in zip(written, stored, strict=False)]
        return any(is_altered(old, new, kind.part(name)) for name, old, new in pairs)
    if kind.sql == "DATE":
        return re.search(r"[ T][0:]*[1-9]", written.strip()) is not None
    try:
        return bool(_EXACT_NUMBER.fullmatch(kind.sql)) and Decimal(written) != Decimal(stored)
    except InvalidOperation:
        return False


def comparable(value: Tree, kind: ValueType) -> Cell:
    """Return a text that two values share only if they are equal."""
    if value is None or not (kind.form or kind.sql in ("DOUBLE", "JSON")):
        text: Cell = value
        return text
    return json_text(_normal(value, kind))


def _normal(value: Tree, kind: ValueType) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [_normal(item, kind.part("")) for item in value]
    if isinstance(value, dict):
        names = sorted(value) if kind.form == "map" else value
        return {name: _normal(value[name], kind.part(name)) for name in names}
    if kind.sql == "JSON":
        with suppress(ValueError):
            return _normal_json(parse_json(value))
    if kind.sql == "DOUBLE":
        number = float(value) + 0  # Adding zero turns -0.0 into 0.0.
        value = str(int(number)) if number.is_integer() else f"{number:.{_FLOAT_DIGITS}g}"
    is_number = kind.sql == "DOUBLE" or _EXACT_NUMBER.fullmatch(kind.sql)
    return JsonNumber(value) if is_number else value


def _normal_json(value: Any) -> Any:
    """Sort the keys of a JSON value, and spell each of its numbers in one way."""
    if isinstance(value, dict):
        return {key: _normal_json(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normal_json(item) for item in value]
    if isinstance(value, JsonNumber) and abs(Decimal(value.text).adjusted()) < 400:
        digits = format(Decimal(value.text), "f")
        return JsonNumber(digits.rstrip("0").rstrip(".") if "." in digits else digits)
    return value
