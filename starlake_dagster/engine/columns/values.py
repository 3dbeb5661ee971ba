"""The SQL that turns text into a value of each primitive type, and tells when it cannot."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from starlake_dagster.engine.columns.dates import date_or_timestamp
from starlake_dagster.engine.columns.time_zones import AMBIGUOUS_ZONES
from starlake_dagster.engine.readers.source import DECIMAL_COMMA
from starlake_dagster.model.patterns import to_python
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.numbers import NumberSpelling, local_spelling
from starlake_dagster.sql.column_types import NUMBER, WHOLE_NUMBER, ValueType, value_type
from starlake_dagster.sql.quoting import literal
from starlake_dagster.sql.type_changes import decimal_places

_ANYTHING = (".+", ".*")
# Patterns that take every plainly written integer: ours, and those of Starlake's starter files.
_ANY_INTEGER = (WHOLE_NUMBER, r"-?\d+", r"[-|\+|0-9][0-9]*")
_NUMBER_HINTS = {
    r"^[-+]?[0-9][0-9. \x{a0}\x{202f}]*,[0-9]+$": DECIMAL_COMMA,
    r"^[-+]?[0-9]{1,3}([., '\x{a0}\x{202f}][0-9]{3})+": "it may have a thousands separator",
}

_DATE_HINTS = {
    f" ({'|'.join(AMBIGUOUS_ZONES)})$": "several zones have that name, so set the type's zone",
    "^[0-9]{5}(\\.[0-9]+)?$": "it may be a spreadsheet's serial number, so format it as a date",
    "^[0-9]{1,2}[-/. ]|^[0-9]{4}[/.]": "for another format, declare a type with that pattern",
}


@dataclass(frozen=True)
class Conversion:
    """`value` takes the SQL of a text; `fails` takes that and the SQL of its value.

    `expected` ends the sentence "... is not". `hints` maps patterns to likely causes.
    """

    value: Callable[[str], str]
    fails: Callable[[str, str], str] | None
    expected: str = ""
    hints: Mapping[str, str] = field(default_factory=dict)


def conversion(kind: ValueType, column: str, timezone: str, *, lenient: bool) -> Conversion:
    """Return how text becomes a value of a type, in a column of the SQL type `column`."""
    if kind.primitive in ("date", "timestamp"):
        return Conversion(
            lambda text: (
                f"TRY_CAST({date_or_timestamp(kind, text, timezone, lenient=lenient)} AS {column})"
            ),
            lambda _, value: f"{value} IS NULL",
            f"a real {kind.primitive} in the format {kind.pattern}",
            _DATE_HINTS,
        )
    if kind.primitive == "boolean":
        return _boolean(kind, column)
    if spelling := local_spelling(kind):
        return _localised(kind, column, spelling)
    if kind.primitive in ("double", "decimal"):
        return _number(kind, column)
    if kind.primitive in ("short", "int", "long"):
        return _integer(kind, column)
    return _text(kind, column)


def is_rounded(kind: ValueType, column: str, text: str, value: str) -> str | None:
    """Return the SQL that tells whether a value lost decimals, or None if it is no DECIMAL."""
    if (places := decimal_places(column)) is None:
        return None
    point = spelling.point if (spelling := local_spelling(kind)) else "[.]"
    too_long = f"regexp_matches({text}, '{point}[0-9]{{{places}}}0*[1-9][0-9]*$')"
    differs = f"abs(TRY_CAST({text} AS DOUBLE) - {value}::DOUBLE) > 1e-14 * abs({value}::DOUBLE)"
    return f"CASE WHEN contains(lower({text}), 'e') THEN {differs} ELSE {too_long} END"


def loses_digits(kind: ValueType, column: str, text: str, value: str) -> str | None:
    """Return the SQL that tells whether rounding changed a decimal whose size nobody chose.

    The noise at the end of a printed double, as in 0.30000000000000004, does not count.
    """
    has_size = "duckdb" in kind.columns and "(" in kind.columns["duckdb"]
    if has_size or (kind.zone or "").strip()[:1].isdigit():
        return None
    if not (rounded := is_rounded(kind, column, text, value)):
        return None
    noise = _matches(text, r"[-+]?[0-9]*[.,][0-9]*(0{5}|9{5})[0-9]{1,2}")
    digits = f"length(ltrim(regexp_replace({text}, '[^0-9]', '', 'g'), '0'))"
    return f"CASE WHEN {rounded} THEN NOT ({noise} AND {digits} BETWEEN 16 AND 17) END"


def _matches(text: str, pattern: str) -> str:
    """DuckDB's RE2 spells patterns as Python does, but for the end of the text."""
    respelt = re.sub(r"\\.", lambda m: r"\z" if m[0] == r"\Z" else m[0], to_python(pattern))
    respelt = re.sub(
        r"\\u([0-9a-fA-F]{4})|\\.", lambda m: rf"\x{{{m[1]}}}" if m[1] else m[0], respelt
    )
    return f"regexp_full_match({text}, {literal(respelt)})"


def _cast(column: str) -> Callable[[str], str]:
    return lambda text: f"TRY_CAST({text} AS {column})"


def _of_type(kind: ValueType, what: str, *usual: str) -> str:
    own = "" if kind.pattern in usual else f" that matches {kind.pattern}"
    return f"{what} of the type {kind.name}{own}"


def _text(kind: ValueType, column: str) -> Conversion:
    def value(text: str) -> str:
        if kind.primitive == "variant":
            return f"CAST(coalesce(TRY_CAST({text} AS JSON), to_json({text})) AS {column})"
        if kind.primitive == "byte":
            character = f"CASE WHEN length({text}) = 1 THEN unicode({text}) END"
            return f"coalesce(TRY_CAST({text} AS {column}), TRY_CAST({character} AS {column}))"
        return _cast(column)(text)

    def fails(text: str, value: str) -> str:
        mismatch = "" if kind.pattern in _ANYTHING else f" OR NOT {_matches(text, kind.pattern)}"
        return f"{value} IS NULL{mismatch}"

    always = kind.pattern in _ANYTHING and column.upper() in ("VARCHAR", "JSON")
    return Conversion(value, None if always else fails, _of_type(kind, "a value", *_ANYTHING))


def _integer(kind: ValueType, column: str) -> Conversion:
    def fails(text: str, value: str) -> str:
        # DuckDB's cast alone would round 1.5, and read 0x10 and 1_000.
        fits = " AND ".join(_matches(text, p) for p in dict.fromkeys((WHOLE_NUMBER, kind.pattern)))
        if kind.pattern == WHOLE_NUMBER:
            fits += f" OR {_is_whole_with_a_point(text, value)}"
        if kind.pattern in _ANY_INTEGER:
            # Printing the value back costs less than a regular expression.
            fits = f"CASE WHEN CAST({value} AS VARCHAR) = {text} THEN true ELSE {fits} END"
        return f"{value} IS NULL OR NOT ({fits})"

    hints = dict(_NUMBER_HINTS)
    if kind.pattern in _ANY_INTEGER:
        hints = {
            "^-?[0-9]+$": f"it is too large for {column}",
            r"^[-+]?[0-9.]+[eE]": "an exponent may hide digits, so save the number in full",
            **hints,
        }
    return Conversion(_cast(column), fails, _of_type(kind, "a whole number", *_ANY_INTEGER), hints)


def _is_whole_with_a_point(text: str, value: str) -> str:
    """Match `12.0` and `1.2E+01`, as spreadsheets write whole numbers.

    `12.000` may be twelve thousand, and `1.2E+15` has lost its digits, so neither matches.
    """
    zeros = _matches(text, r"[-+]?[0-9]+\.(0|00|0000+)")
    exponent = _matches(text, r"[-+]?[0-9](\.[0-9]+)?[eE]\+?[0-9]+")
    digits = f"regexp_replace({text}, '[eE].*|[-+.]', '', 'g')"
    written = f"ltrim({value}::VARCHAR, '-')"
    # Spreadsheets round only long numbers, so in a short one the exponent's zeros are real.
    complete = f"length({written}) <= greatest(length({digits}), 5)"
    same = f"rtrim({digits}, '0') = rtrim({written}, '0')"
    return f"{zeros} OR ({exponent} AND {complete} AND {same})"


def _number(kind: ValueType, column: str) -> Conversion:
    def fails(text: str, value: str) -> str:
        pattern = NUMBER if kind.pattern in _ANYTHING else kind.pattern
        fits = _matches(text, pattern)
        if pattern == NUMBER:
            # Of what starts with a digit and can be cast, only `1_0` and `1 ` are not numbers.
            plain = f"{text} >= '0' AND {text} < ':' AND NOT contains({text}, '_')"
            fits = f"CASE WHEN {plain} AND NOT ends_with({text}, ' ') THEN true ELSE {fits} END"
        return f"{value} IS NULL OR NOT {fits}{_overflow(value, column)}"

    return Conversion(_cast(column), fails, _of_type(kind, "a number", NUMBER), _NUMBER_HINTS)


def _overflow(value: str, column: str) -> str:
    return f" OR isinf({value})" if column.upper() in ("DOUBLE", "FLOAT", "REAL") else ""


def _localised(kind: ValueType, column: str, spelling: NumberSpelling) -> Conversion:
    group, shape = spelling.group, spelling.shape

    def value(text: str) -> str:
        plain = f"replace(regexp_replace({text}, {literal(group)}, '', 'g'), ',', '.')"
        return _cast(column)(plain)

    def fails(text: str, value: str) -> str:
        own = "" if kind.pattern == NUMBER else f" OR NOT {_matches(text, kind.pattern)}"
        return f"{value} IS NULL OR NOT {_matches(text, shape)}{own}{_overflow(value, column)}"

    return Conversion(value, fails, _of_type(kind, f"a {kind.zone} number", NUMBER))


def _boolean(kind: ValueType, column: str) -> Conversion:
    yes, sign, no = kind.pattern.partition("<-TF->")
    if not sign:
        raise UnsupportedRule(f"the pattern of the type {kind.name} is not `true<-TF->false`")

    is_built_in = kind.pattern == value_type("boolean", {}).pattern

    def among(text: str, pattern: str) -> str:
        if not re.fullmatch(r"\(\?i\)[a-z0-9|]+", pattern):
            return _matches(text, pattern)
        # DuckDB would turn IN or list_contains into a join, which loses the order of the rows.
        words = ", ".join(map(literal, pattern[4:].split("|")))
        return f"list_position([{words}], lower({text})) > 0"

    def value(text: str) -> str:
        # The usual spellings come first, since comparing costs less than searching.
        usual = f"WHEN {text} = 'true' THEN true WHEN {text} = 'false' THEN false " * is_built_in
        truth = (
            f"CASE {usual}WHEN {among(text, yes)} THEN true WHEN {among(text, no)} THEN false END"
        )
        return _cast(column)(truth)

    words = f"{yes} or {no}".replace("(?i)", "")
    return Conversion(value, lambda _, value: f"{value} IS NULL", f"a boolean written {words}")
