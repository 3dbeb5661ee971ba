"""From the text of a field to the value that is stored. Text that does not fit fails its file."""

import re
from collections.abc import Iterator

from starlake_dagster.export.snowflake.scripting import text
from starlake_dagster.model.loads import Metadata
from starlake_dagster.model.project import Project
from starlake_dagster.model.writing import Attribute
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.date_formats import (
    EPOCH_DECIMALS,
    NAMED_FORMATS,
    check_letter_case,
    format_parts,
)
from starlake_dagster.sql.column_rules.defaults import prepared_text
from starlake_dagster.sql.column_rules.numbers import NumberSpelling, local_spelling
from starlake_dagster.sql.column_rules.privacy import hidden_value
from starlake_dagster.sql.column_types import ValueType, column_type, value_type

# A time of day that is followed by an offset from UTC.
_WITH_OFFSET = r".*[0-9]:[0-9]{2}([.,][0-9]+)? ?(Z|UTC|GMT|[+-][0-9]{2}(:?[0-9]{2})?)"
_KEEPS_OFFSET = re.compile(r"TIMESTAMP_?L?TZ|.* WITH (LOCAL )?TIME ZONE", re.IGNORECASE)
# Escapes and classes, which are passed over, and what Snowflake's POSIX patterns lack.
_PATTERN_PART = re.compile(r"\\[\WdDsSwWbBtnr]|(\\.|\(\?(?!:)|[*+?}][?+]|&&)|\(\?:")


def stored_value(
    field: Attribute, raw: str, project: Project, metadata: Metadata, *, native: bool
) -> str:
    """Return the SQL that types a field, and hides it if it has a named privacy method.

    Under the `native` loader, as on every runner, no type's regular expression is checked.
    """
    types = project.types
    if rule := next(_nested_rules(field), None):
        cause = f"a field inside {field.name} has {rule}, and a struct is stored as it is delivered"
        raise UnsupportedRule(cause, "Load it with the Starlake CLI.")
    column = column_type(field, types, "snowflake")
    if column == "VARIANT":
        value = f"PARSE_JSON({raw})" if metadata.format in ("DSV", "POSITION") else raw
    else:
        kind = value_type(field.type, types)
        value = prepared_text(raw, field, kind.primitive, metadata, text)
        if kind.primitive == "timestamp":
            value = _timestamp(value, kind, column, project.application.timezone)
        elif has_own_pattern(kind):
            if kind.primitive == "date":
                value = _date_or_timestamp(value, kind)
            elif kind.primitive == "boolean":
                value = _boolean(value, kind)
            elif not (native or local_spelling(kind)):
                value = _matching(value, kind)
        if metadata.format != "PARQUET" and (spelling := local_spelling(kind)):
            value = _local_number(value, kind, spelling)
        value = f"CAST({value} AS {column})"
    return hidden_value(field, value, column, "snowflake")


def has_own_pattern(kind: ValueType) -> bool:
    """Tell whether a type's pattern is another than that of its primitive type."""
    return kind.pattern != value_type(kind.primitive, {}).pattern


def _matching(value: str, kind: ValueType) -> str:
    """Pass on text that matches a type's regular expression. Other text fails in a cast."""
    pattern = kind.pattern.removeprefix("(?i)")
    # Inside brackets, signs such as `*+` are only characters.
    if any(_PATTERN_PART.findall(re.sub(r"(?<!\\)\[[^]\\&]*\]", "x", pattern))):
        cause = f"the type {kind.name} has the pattern {kind.pattern}, which Snowflake cannot check"
        raise UnsupportedRule(cause, "Write it as a POSIX expression, or set loader: native.")
    posix = _PATTERN_PART.sub(lambda part: "(" if part[0] == "(?:" else part[0], pattern)
    flag = "c" if pattern == kind.pattern else "i"
    fits = f"COALESCE({value}, '') = '' OR REGEXP_LIKE({value}, {text(posix)}, '{flag}')"
    failure = f"CAST({text(f'not a valid {kind.name}')} || LEFT({value}, 0) AS INTEGER)"
    return f"CASE WHEN {fits} THEN {value} ELSE CAST({failure} AS STRING) END"


def _timestamp(value: str, kind: ValueType, column: str, zone: str) -> str:
    """Read a moment. A column with no zone gets what the clocks of the project's zone showed."""
    plain = _date_or_timestamp(value, kind) if has_own_pattern(kind) else value
    keeps_offset = _KEEPS_OFFSET.match(column)
    if kind.pattern.upper() in EPOCH_DECIMALS:
        if keeps_offset:
            return plain.replace("TO_TIMESTAMP", "TO_TIMESTAMP_TZ", 1)
        return plain if zone == "UTC" else f"CONVERT_TIMEZONE('UTC', {text(zone)}, {plain})"
    has_format = plain != value
    always_has_offset = has_format and "TZH" in plain.rpartition(", '")[2]
    exact = plain.replace("TO_TIMESTAMP", "TO_TIMESTAMP_TZ", 1)
    exact = exact if has_format else f"CAST({value} AS TIMESTAMP_TZ)"
    if keeps_offset:
        return exact if always_has_offset else plain
    converted = f"CAST(CONVERT_TIMEZONE({text(zone)}, {exact}) AS TIMESTAMP_NTZ)"
    plain = f"CAST({plain} AS TIMESTAMP_NTZ)"
    if kind.zone and kind.zone != zone:
        plain = f"CONVERT_TIMEZONE({text(kind.zone)}, {text(zone)}, {plain})"
    if has_format:
        return converted if always_has_offset else plain
    return f"CASE WHEN REGEXP_LIKE({value}, {text(_WITH_OFFSET)}) THEN {converted} ELSE {plain} END"


def _nested_rules(struct: Attribute) -> Iterator[str]:
    """Yield each rule, at any depth, that would change what a struct holds."""
    for child in struct.attributes:
        rules = {
            "a privacy rule": child.is_private,
            "a `rename`": child.final_name != child.name,
            "a `script`": child.script,
            "a `default`": child.default is not None,
            "`ignore`": child.ignore,
        }
        yield from (rule for rule, is_set in rules.items() if is_set)
        yield from _nested_rules(child)


def _date_or_timestamp(value: str, kind: ValueType) -> str:
    name = kind.pattern.upper()
    if name in EPOCH_DECIMALS:
        return f"TO_TIMESTAMP(CAST({value} AS INTEGER), {EPOCH_DECIMALS[name]})"
    if name.startswith(("ISO_", "RFC_")):
        return value  # Snowflake knows these by their look.
    check_letter_case(kind)
    codes = [part.snowflake for part in format_parts(NAMED_FORMATS.get(name, kind.pattern))]
    if None in codes or "[" in codes:
        cause = f"the type {kind.name} has the pattern {kind.pattern}, which Snowflake cannot read"
        raise UnsupportedRule(cause, "Read it as a string, and convert it in a script.")
    return f"TO_{kind.primitive.upper()}({value}, {text(''.join(map(str, codes)))})"


def _local_number(value: str, kind: ValueType, spelling: NumberSpelling) -> str:
    """Respell a number of a locale. Any other text gets a prefix, so that it cannot be cast."""
    plain = f"REPLACE(REGEXP_REPLACE({value}, {text(spelling.group)}, ''), ',', '.')"
    unfit = f"{text(f'not a {kind.zone} number: ')} || {value}"
    return f"CASE WHEN REGEXP_LIKE({value}, {text(spelling.shape)}) THEN {plain} ELSE {unfit} END"


def _boolean(value: str, kind: ValueType) -> str:
    cases = ""
    for pattern, truth in zip(kind.pattern.split("<-TF->"), ("true", "false"), strict=False):
        flag = "i" if "(?i)" in pattern else "c"
        matches = f"REGEXP_LIKE({value}, {text(pattern.replace('(?i)', ''))}, '{flag}')"
        cases += f"WHEN {matches} THEN '{truth}' "
    return f"CASE {cases}ELSE {value} END"
