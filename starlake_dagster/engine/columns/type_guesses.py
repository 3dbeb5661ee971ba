"""Finds the types that read a column's dates or numbers, where no built-in type does."""

import json
import re
from collections.abc import Iterator

from starlake_dagster.engine.columns.values import conversion
from starlake_dagster.engine.readers.source import LocalDatabase
from starlake_dagster.model.writing import Type
from starlake_dagster.sql.column_types import scalar_column_type, value_type
from starlake_dagster.sql.quoting import literal

_DAY_FORMATS = {
    r"\d{4}(?P<s>[-/.])\d\d?(?P=s)\d\d?": ["yyyy{s}M{s}d"],
    r"\d\d?(?P<s>[-/.])\d\d?(?P=s)\d{4}": ["d{s}M{s}yyyy", "M{s}d{s}yyyy"],
    r"\d\d?(?P<s>[- /])[A-Za-z]{3,9}(?P=s)\d{4}": ["d{s}MMMM{s}yyyy", "d{s}MMM{s}yyyy"],
    r"[A-Za-z]{3,9} \d\d?(?P<s>,? )\d{4}": ["MMMM d{s}yyyy", "MMM d{s}yyyy"],
}
_TIME = (
    r"(?:(?P<gap>T|,? )\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
    r"(?P<half> ?[AaPp][Mm])?(?P<zone> ?(?:Z|[-+]\d\d(?::?\d\d)?))?)?"
)
# With no leading zero, since those are codes.
_LOCAL_NUMBER = r"-?(0|[1-9][0-9]*|[1-9][0-9]{0,2}(%s[0-9]{3})+)(%s[0-9]+)?"
_NUMBER_SHAPES = {
    "de_DE": ("comma", _LOCAL_NUMBER % ("[. \u00a0\u202f]", ",")),
    "en_US": ("grouped", _LOCAL_NUMBER % ("[,'\u2019]", "[.]")),
}
_DIGITS_IN_A_DOUBLE = 15
_DECIMALS_KEPT = 9


def date_readings(database: LocalDatabase, values: str) -> list[Type]:
    """Return a type for each way in which all the values are dates, or all are timestamps.

    `values` is a relation of text in the column `v`, with no empty value. Several types mean that
    the values do not tell the day from the month.
    """
    [(example,)] = database.run(f"SELECT arg_max(v, length(v)) FROM (FROM {values} LIMIT 1000)")
    found = [kind for kind in _date_types(example or "") if reads_all(database, values, kind)]
    # May is a month's full name and its short one, so those two types do not disagree.
    return found[:1] if found and "MMM" in found[0].pattern else found


def number_readings(database: LocalDatabase, values: str) -> list[Type]:
    """Return a type for each locale that reads all the values: `1.200,5`, then `1,200.5`."""
    tests = (f"bool_and(regexp_full_match(v, {literal(s)}))" for _, s in _NUMBER_SHAPES.values())
    digits = "max(length(regexp_replace(v, '[^0-9]', '', 'g')))"
    decimals = "max(length(regexp_extract(v, '[.,]([0-9]*)$', 1)))"
    [(most_digits, most_decimals, *fits)] = database.run(
        f"SELECT {digits}, {decimals}, {', '.join(tests)} FROM {values}"
    )
    primitive = "double" if (most_digits or 0) <= _DIGITS_IN_A_DOUBLE else "decimal"
    if primitive == "decimal" and most_decimals > _DECIMALS_KEPT:
        return []
    found = [
        number_type(primitive, zone) for zone, fit in zip(_NUMBER_SHAPES, fits, strict=True) if fit
    ]
    return [kind for kind in found if reads_all(database, values, kind)]


def number_type(primitive: str, zone: str) -> Type:
    """Return the type of numbers with a decimal comma (de_DE) or grouped by commas (en_US)."""
    name = f"{_NUMBER_SHAPES[zone][0]}_{primitive}"
    return Type.model_validate({"name": name, "primitiveType": primitive, "zone": zone})


def reads_all(database: LocalDatabase, values: str, kind: Type) -> bool:
    """Return whether a load with this type would reject none of the values."""
    own = value_type(kind.name, {kind.name: kind})
    rules = conversion(own, scalar_column_type(own, "duckdb"), "UTC", lenient=False)
    fails = rules.fails("v", "typed") if rules.fails else "false"
    typed = f"SELECT v, {rules.value('v')} AS typed FROM {values}"
    return not database.run(f"SELECT 1 FROM ({typed}) WHERE {fails} LIMIT 1")


def as_yaml(kind: Type) -> str:
    """Return a type as one line of YAML, ready to be pasted into the list of types."""
    detail = (
        f"zone: {json.dumps(kind.zone)}" if kind.zone else f"pattern: {json.dumps(kind.pattern)}"
    )
    return f"{{name: {kind.name}, primitiveType: {kind.primitive_type}, {detail}}}"


def declaration_advice(attribute: str, kinds: list[Type]) -> str:
    """Return the sentence that tells how to give an attribute one of these types."""
    where = "to the list in metadata/types/types.sl.yml"
    if len(kinds) == 1:
        return f"Add `- {as_yaml(kinds[0])}` {where}, and give {attribute} `type: {kinds[0].name}`."
    choices = " or ".join(f"`- {as_yaml(kind)}`" for kind in kinds)
    return f"Add the one that is meant, {choices}, {where}, and give {attribute} that type."


def _date_types(example: str) -> Iterator[Type]:
    for shape, formats in _DAY_FORMATS.items():
        if not (parts := re.fullmatch(shape + _TIME, example)):
            continue
        time, suffix = "", ""
        if gap := parts["gap"]:
            half, zone = parts["half"] or "", parts["zone"] or ""
            time = ("'T'" if gap == "T" else gap) + ("h" if half else "H") + ":mm[:ss][.SSSSSSSSS]"
            time += (half and half[:-2] + "a") + (zone and " " * zone.startswith(" ") + "[XXX][X]")
            suffix = "_12h" * bool(half) + "_offset" * bool(zone)
        primitive = "timestamp" if time else "date"
        for day in formats:
            order = "".join(dict.fromkeys(re.findall("[yMd]", day))).lower()
            sign = {"/": "slash", ".": "dot", "-": "dash"}.get(parts["s"], "words")
            name = f"{primitive}_{order}_{sign}{'_short' * (day.count('M') == 3)}{suffix}"
            pattern = day.format(s=parts["s"]) + time
            yield Type.model_validate(
                {"name": name, "primitiveType": primitive, "pattern": pattern}
            )
