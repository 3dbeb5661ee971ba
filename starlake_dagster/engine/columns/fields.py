"""The SQL that takes one attribute from a file's text to its value, nested ones included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from starlake_dagster.engine.columns.expressions import let
from starlake_dagster.engine.columns.values import Conversion, conversion, is_rounded, loses_digits
from starlake_dagster.engine.readers.source import (
    NO_TEXT,
    NUMBER_MARK,
    FileField,
    as_json,
    json_member,
)
from starlake_dagster.model.loads import Metadata
from starlake_dagster.model.writing import Attribute, Type
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.defaults import prepared_text
from starlake_dagster.sql.column_rules.privacy import has_sql_privacy, hidden_value, privacy_method
from starlake_dagster.sql.column_types import ValueType, column_type, is_struct, value_type
from starlake_dagster.sql.quoting import identifier, literal

_VALUE_CHARACTERS = 60
_ITEM_FAULTS_SHOWN = 10
_KEEP_DECIMALS = (
    "has more than nine decimals. To keep them, declare the type {name: exact, primitiveType: "
    'decimal, zone: "38,18"}, or with "38,9" to round them'
)


class Fault(NamedTuple):
    """The SQL of a condition under which a row is rejected, and of the reason that is given."""

    condition: str
    reason: str


def all_reasons(faults: Sequence[Fault]) -> str:
    """Return the SQL of the reasons that hold, joined by semicolons, or of NULL if none does."""
    return _joined([f"CASE WHEN {fault.condition} THEN {fault.reason} END" for fault in faults])


def _joined(reasons: Sequence[str]) -> str:
    if len(reasons) < 2:
        return reasons[0] if reasons else NO_TEXT
    return f"nullif(concat_ws('; ', {', '.join(reasons)}), '')"


@dataclass(frozen=True)
class FieldSql:
    """The SQL of one attribute: its text, its typed value, and what is stored after privacy.

    Each part reads those before it by name. `rounded` tells whether the value lost decimals, for a
    type that can lose any.
    """

    raw: str
    value: str
    stored: str
    faults: list[Fault]
    rounded: str | None = None


@dataclass(frozen=True)
class FieldRules:
    """Writes the SQL of a table's attributes.

    With `lenient`, the built-in date types take any ISO form. With `private`, no reason for a
    rejection quotes a value. `for_postgres` rejects what PostgreSQL cannot store. `nested_keys` is
    that of `FileRows`, and `json_form` is the form of the field that a nested value is part of.
    """

    types: Mapping[str, Type]
    metadata: Metadata
    timezone: str
    lenient: bool
    private: bool
    for_postgres: bool = False
    nested_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    json_form: str = "json"

    def rule(self, attribute: Attribute, field: FileField, raw: str, value: str) -> FieldSql:
        """Return an attribute's SQL. `raw` and `value` are the names that those parts get."""
        rules = replace(self, json_form=field.form) if field.is_json else self
        kind = column_type(attribute, self.types, "duckdb")
        if attribute.array or is_struct(attribute):
            document = field.sql if field.is_json else as_json(field.sql)
            result, reason = rules._nested(attribute, raw, attribute.name, 0)
            faults = [Fault(f"{reason} IS NOT NULL", reason)]
            rule = FieldSql(document, f"CAST({result} AS {kind})", value, faults)
        else:
            rule = rules._scalar(attribute, field, raw, value, attribute.name)
        if self.for_postgres and not attribute.ignore:
            rule.faults.extend(_unfit_for_postgres(attribute.name, kind, rule.stored))
        return rule

    def _scalar(
        self, attribute: Attribute, field: FileField, raw: str, value: str, path: str
    ) -> FieldSql:
        kind = declared = value_type(attribute.type, self.types)
        column = column_type(attribute.model_copy(update={"array": False}), self.types, "duckdb")
        if field.form == "typed" and kind.primitive != "string":
            kind = _plainly_written(kind)
        rules = self._conversion(kind, column, field)
        text = self._text(attribute, field, kind.primitive)
        faults = []
        if attribute.required:
            faults.append(Fault(f"{raw} IS NULL", literal(f"{path} is required, and is empty")))
        if rules.fails:
            reason = self._reason(path, raw, rules.expected, rules.hints)
            faults.append(Fault(f"{raw} IS NOT NULL AND ({rules.fails(raw, value)})", reason))
        if not attribute.ignore and (lossy := loses_digits(declared, column, raw, value)):
            faults.append(Fault(lossy, literal(f"{path} {_KEEP_DECIMALS}")))
        stored = hidden_value(attribute, value, column, "duckdb")
        return FieldSql(
            text, rules.value(raw), stored, faults, is_rounded(kind, column, raw, value)
        )

    def _conversion(self, kind: ValueType, column: str, field: FileField) -> Conversion:
        """Return the type's own conversion, widened to the values that the file has typed."""
        own = conversion(kind, column, self.timezone, lenient=self.lenient)
        if field.form == "cell" and kind.primitive in ("date", "timestamp"):
            iso = conversion(_plainly_written(kind), column, self.timezone, lenient=True)
            return replace(
                own, value=lambda text: f"coalesce({own.value(text)}, {iso.value(text)})"
            )
        is_typed = field.form == "typed" or self.json_form == "typed json"
        if is_typed and kind.primitive == "double" and (fails := own.fails):

            def fails_unless_special(text: str, value: str) -> str:
                special = f"regexp_full_match({text}, '(?i)-?(nan|inf|infinity)')"
                return f"CASE WHEN {fails(text, value)} THEN {value} IS NULL OR NOT {special} END"

            return replace(own, fails=fails_unless_special)
        return own

    def _text(self, attribute: Attribute, field: FileField, primitive: str) -> str:
        text = field.sql
        if field.is_json:
            whole = f"nullif(CAST({text} AS VARCHAR), 'null')"
            text = whole if primitive == "variant" else f"json_extract_string({text}, '$')"
            text = unmarked(text) if self.json_form == "exact json" else text
        return prepared_text(text, attribute, primitive, self.metadata, literal)

    def _reason(self, path: str, raw: str, expected: str, hints: Mapping[str, str]) -> str:
        quoted = f"' \"' || left({raw}, {_VALUE_CHARACTERS}) || '\"'"
        hints = {r"^\s|\s$": "it has spaces round it, which `trim: BOTH` removes", **hints}
        hint = " ".join(
            f"WHEN regexp_matches({raw}, {literal(pattern)}) THEN {literal(f': {text}')}"
            for pattern, text in hints.items()
        )
        parts = [literal(path), *([] if self.private else [quoted]), literal(f" is not {expected}")]
        return f"concat({', '.join(parts)}, CASE {hint} END)"

    def _nested(self, attribute: Attribute, json: str, path: str, depth: int) -> tuple[str, str]:
        """Return the value of a part of a JSON document, and the reason to reject it or NULL."""
        needs_a_column = has_sql_privacy(attribute) or privacy_method(attribute) == "SHA512"
        if depth and (attribute.script or needs_a_column):
            raise UnsupportedRule(
                f"{path} is nested, where the DuckDB runner has no script, SQL privacy or SHA512"
            )
        if attribute.array:
            shape, (value, fault) = "ARRAY", self._items(attribute, json, path, depth + 1)
        elif is_struct(attribute):
            shape, (value, fault) = "OBJECT", self._members(attribute, json, path, depth + 1)
        else:
            text, typed = f"t_{depth}", f"v_{depth}"
            rule = self._scalar(attribute, FileField(json, "json"), text, typed, path)
            reason = all_reasons(rule.faults)
            stored, reason = (let(typed, rule.value, part) for part in (rule.stored, reason))
            return let(text, rule.raw, stored), let(text, rule.raw, reason)
        absent = literal(f"{path} is required, and is empty") if attribute.required else "NULL"
        wrong = literal(f"{path} is not {'a list' if attribute.array else 'an object'}")
        return f"CASE WHEN json_type({json}) = '{shape}' THEN {value} END", (
            f"CASE coalesce(json_type({json}), 'NULL') WHEN 'NULL' THEN {absent} "
            f"WHEN '{shape}' THEN {fault} ELSE {wrong} END"
        )

    def _items(self, attribute: Attribute, json: str, path: str, depth: int) -> tuple[str, str]:
        item, items = f"j_{depth}", f"json_extract({json}, '$[*]')"
        element = attribute.model_copy(update={"array": False, "required": False})
        value, fault = self._nested(element, item, path, depth)
        faults = f"list_transform({items}, lambda {item}: {fault})"
        found = f"list_filter({faults}, lambda reason: reason IS NOT NULL)[:{_ITEM_FAULTS_SHOWN}]"
        reasons = f"nullif(array_to_string({found}, '; '), '')"
        return f"list_transform({items}, lambda {item}: {value})", reasons

    def _members(self, attribute: Attribute, json: str, path: str, depth: int) -> tuple[str, str]:
        if privacy_method(attribute):
            raise UnsupportedRule(f"{path} is a struct", "Set privacy on its attributes.")
        name, values, faults = f"j_{depth}", [], []
        for child in attribute.attributes:
            value, fault = self._nested(child, name, f"{path}.{child.name}", depth)
            member = json_member(json, self.nested_keys.get(f"{path}.{child.name}", [child.name]))
            faults.append(let(name, member, fault))
            if not child.ignore:
                values.append(f"{identifier(child.final_name)} := {let(name, member, value)}")
        return f"struct_pack({', '.join(values)})", _joined(faults)


def unmarked(text: str) -> str:
    """Return the SQL of `exact json`, or of one of its values, with its numbers as written."""
    return f"""regexp_replace({text}, '"{NUMBER_MARK}([^"]*)"|^{NUMBER_MARK}', '\\1', 'g')"""


def _plainly_written(kind: ValueType) -> ValueType:
    """Return a type without its pattern or locale, for a value that was never text."""
    own = value_type("short" if kind.primitive == "byte" else kind.primitive, {})
    return replace(own, name=kind.name, zone=kind.zone if "time" in own.name else None)


def _unfit_for_postgres(name: str, column: str, value: str) -> list[Fault]:
    """Return the faults of values that DuckDB holds, but PostgreSQL's text and jsonb do not."""
    nul = literal(f"{name} has a NUL character, which PostgreSQL cannot store")
    if column.upper() in ("VARCHAR", "TEXT"):
        return [Fault(f"contains({value}, chr(0))", nul)]
    is_jsonb = column.upper().startswith(("JSON", "STRUCT"))
    if not (is_jsonb or column.upper().startswith("VARCHAR")):
        return []
    json = f"CAST(to_json({value}) AS VARCHAR)"
    faults = [Fault(rf"contains(replace({json}, '\\', ''), '\u0000')", nul)]
    if is_jsonb:
        bare = rf"""regexp_replace({json}, '"([^"\\]|\\.)*"', '0', 'g')"""
        loose = literal(f"{name} has NaN or Infinity, which PostgreSQL's jsonb cannot store")
        faults.append(Fault(f"regexp_matches({bare}, '(?i)nan|inf')", loose))
    return faults
