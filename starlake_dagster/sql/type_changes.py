"""Which column types hold all the values of which others, in DuckDB and PostgreSQL."""

import re
from typing import NamedTuple

# The largest number of digits that each integer type has. It holds every number with fewer.
_INTEGER_DIGITS = {"TINYINT": 3, "SMALLINT": 5, "INTEGER": 10, "BIGINT": 19, "HUGEINT": 39}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC) ?\((\d+), ?(\d+)\)")
_WIDEST_DECIMAL = 38
_EXACT_DIGITS_OF_DOUBLE = 15
_DOUBLES = ("DOUBLE", "DOUBLE PRECISION")
_TEXTS = ("VARCHAR", "TEXT", "CHARACTER VARYING")
# The types that a load makes, in either database. DuckDB spells its JSON in upper case.
_MADE_BY_LOADS = re.compile(
    r"(?i:VARCHAR|TEXT|BOOLEAN|DATE|INTERVAL|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|REAL|JSONB"
    r"|BLOB|BYTEA|TIME(STAMP)?([ (_].*)?|(DOUBLE|DECIMAL|NUMERIC|STRUCT|MAP)([ (].*)?|.*\])|JSON"
)
_NARROWER = (("integer", "bigint"), ("json", "jsonb"))
# The type that DuckDB 2 gives to a bare NULL.
NULL_TYPE = '"NULL"'


class _Digits(NamedTuple):
    whole: int
    decimals: int


def holds_all(wide: str, narrow: str) -> bool:
    """Tell whether the types alone show that `wide` holds every value of `narrow` as it is."""
    wide, narrow = wide.upper(), narrow.upper()
    if narrow in (wide, NULL_TYPE):
        return True
    if wide in _TEXTS:
        return narrow.startswith(_TEXTS)
    if narrow in ("FLOAT", "REAL"):
        return wide in _DOUBLES
    have, need = _digits(wide), _digits(narrow)
    if need is None:
        return False
    if wide in _DOUBLES:
        return sum(need) <= _EXACT_DIGITS_OF_DOUBLE
    if have is None:
        return wide == "NUMERIC"
    whole = have.whole - 1 if wide in _INTEGER_DIGITS else have.whole
    return whole >= need.whole and have.decimals >= need.decimals


def common_decimal(first: str, second: str) -> str | None:
    """Return a DECIMAL that holds the values of two exact numeric types, if there is one."""
    one, other = _digits(first.upper()), _digits(second.upper())
    if one is None or other is None or not (one.decimals or other.decimals):
        return None
    decimals = max(one.decimals, other.decimals)
    return f"DECIMAL({min(max(one.whole, other.whole) + decimals, _WIDEST_DECIMAL)},{decimals})"


def decimal_places(kind: str) -> int | None:
    """Return how many decimals a type such as `DECIMAL(38,9)` keeps, or None for another type."""
    size = _DECIMAL.fullmatch(kind.upper())
    return int(size[2]) if size else None


def is_same_kind(first: str, second: str) -> bool:
    """Tell whether two types are both text or both timestamps, whatever their sizes and zones."""
    return any(
        first.upper().startswith(kind) and second.upper().startswith(kind)
        for kind in (_TEXTS, "TIMESTAMP")
    )


def is_text(kind: str) -> bool:
    """Tell whether a type is text, of any length."""
    return kind.upper().startswith(_TEXTS) and not kind.endswith("]")


def is_refinement(stored: str, given: str) -> bool:
    """Tell whether a column's type is a narrower form of the type that a load gives its values.

    The project has no words for such a type, so the table's owner must have chosen it: `uuid`, an
    enum or `varchar(20)` for text, or PostgreSQL's `integer` for a whole number.
    """
    if is_text(given):
        return stored != given and not _MADE_BY_LOADS.fullmatch(stored)
    return (stored, given) in _NARROWER or (given == "numeric(38,9)" and stored[:7] == "numeric")


def is_parsed_from_text(kind: str) -> bool:
    """Tell whether a type either takes a text with its whole meaning, or refuses it."""
    return kind.lower() in ("uuid", "inet", "cidr", "macaddr", "xml") or kind == "json"


def _digits(kind: str) -> _Digits | None:
    if kind in _INTEGER_DIGITS:
        return _Digits(_INTEGER_DIGITS[kind], 0)
    size = _DECIMAL.fullmatch(kind)
    return _Digits(int(size[1]) - int(size[2]), int(size[2])) if size else None
