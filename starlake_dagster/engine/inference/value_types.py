"""Chooses the type of a column from all the values that a sample has in it."""

from collections.abc import Mapping

from starlake_dagster.engine.columns.type_guesses import (
    date_readings,
    declaration_advice,
    number_readings,
)
from starlake_dagster.engine.columns.values import conversion
from starlake_dagster.engine.readers.source import LocalDatabase
from starlake_dagster.model.command import Log
from starlake_dagster.model.writing import Type
from starlake_dagster.sql.column_types import scalar_column_type, value_type

# No plus sign and no leading zero, which would be lost: those are codes, such as 01234.
_WHOLE = r"-?(0|[1-9][0-9]*)"
_FRACTION = rf"({_WHOLE}(\.[0-9]+)?|-?\.[0-9]+)"
_FITS_A_DOUBLE = (
    "length(trim(regexp_replace(v, '[eE].*|[-.]', '', 'g'), '0')) <= 15 "
    "OR regexp_matches(v, '[.eE]') AND TRY_CAST(TRY_CAST(v AS DOUBLE) AS VARCHAR) = v"
)
_DATE_TYPES = ("date", "timestamp", "iso_date_time")
_DECIMAL_DIGITS = 38
_USUAL_DECIMALS = 9


class TypeChooser:
    """Names the type that takes every value of a column without changing it.

    `types` are the project's own, followed by those in `added`, which it has yet to declare.
    Each `values` is a query that gives text in the column `v`.
    """

    def __init__(self, database: LocalDatabase, types: Mapping[str, Type], log: Log) -> None:
        self._database = database
        self._log = log
        self.types = dict(types)
        self.added: list[Type] = []

    def for_texts(self, columns: Mapping[str, str], *, may_group: bool) -> dict[str, str]:
        """Return the type of each column of a delimited file, given its name and its values.

        With `may_group`, a point may separate thousands. The columns of a file are taken to write
        their numbers alike, so one of them can settle what `1.200` means in another.
        """
        chosen, numbers = {}, {}
        for name, values in columns.items():
            filled = _filled(values)
            chosen[name] = self._plain(filled) or self._date(name, filled) or "string"
            if chosen[name] in ("string", "double", "decimal"):
                # Groups of digits with only spaces between them may be a telephone number.
                if self._any(filled, "regexp_matches(v, '[.,]')"):
                    numbers[name] = number_readings(self._database, filled)
        sure = {kinds[0].zone for kinds in numbers.values() if len(kinds) == 1}
        for name, kinds in numbers.items():
            is_plain = chosen[name] != "string"
            if is_plain and (len(kinds) < 2 or not (may_group or "de_DE" in sure)):
                continue
            if len(kinds) == 2 and len(sure) == 1:
                if is_plain and "en_US" in sure:
                    continue
                kinds = [kind for kind in kinds if kind.zone in sure]
            chosen[name] = self._one_of(name, kinds) or "string"
        return chosen

    def for_json_strings(self, name: str, values: str) -> str:
        """Return the type of JSON strings. One that holds a number stays a string."""
        return self._date(name, _filled(values)) or "string"

    def for_json_scalars(self, values: str) -> str:
        """Return the type of JSON numbers or booleans, given as they are written."""
        return self._plain(_filled(values)) or "string"

    def decimal(self, whole_digits: int, decimals: int) -> str | None:
        """Return the decimal type that holds so many digits before and after the point."""
        if whole_digits + max(decimals, _USUAL_DECIMALS) <= _DECIMAL_DIGITS:
            if decimals <= _USUAL_DECIMALS:
                return "decimal"
        if whole_digits + decimals > _DECIMAL_DIGITS:
            return None
        size = f"{_DECIMAL_DIGITS},{decimals}"
        keys = {"name": f"decimal_{decimals}", "primitiveType": "decimal", "zone": size}
        return self._declared(Type.model_validate(keys))

    def _plain(self, values: str) -> str | None:
        if not self._any(values, "true"):
            return None
        if self._fits(values, "boolean", "lower(v) IN ('true', 'false')"):
            return "boolean"
        if self._fits(values, "long", f"regexp_full_match(v, '{_WHOLE}')"):
            return "long"
        # Whole numbers that are too long for `long` are identifiers, not amounts.
        if not self._any(values, "regexp_matches(v, '[.]|[eE][-+]')"):
            return None
        number = f"regexp_full_match(v, '{_FRACTION}([eE][-+]?[0-9]+)?')"
        if self._fits(values, "double", f"{number} AND ({_FITS_A_DOUBLE})"):
            return "double"
        if self._any(values, f"NOT regexp_full_match(v, '{_FRACTION}')"):
            return None
        [(whole_digits, decimals)] = self._database.run(
            "SELECT max(length(ltrim(split_part(v, '.', 1), '-'))), "
            f"max(length(rtrim(split_part(v, '.', 2), '0'))) FROM {values}"
        )
        return self.decimal(whole_digits, decimals)

    def _date(self, column: str, values: str) -> str | None:
        if not self._any(values, "true") or self._any(values, "NOT regexp_matches(v, '[0-9]')"):
            return None
        built_in = (name for name in _DATE_TYPES if self._fits(values, name, "true"))
        return next(built_in, None) or self._one_of(column, date_readings(self._database, values))

    def _one_of(self, column: str, kinds: list[Type]) -> str | None:
        """Return the name of the only type that reads a column. Several leave it to the user."""
        if len(kinds) > 1:
            self._log.warning(
                f"{column} is left as text, since its values can be read in two ways. "
                + declaration_advice(column, kinds)
            )
        return self._declared(kinds[0]) if len(kinds) == 1 else None

    def _declared(self, kind: Type) -> str:
        """Return the name of the project's type that is like this one, adding it if need be."""
        for name, own in self.types.items():
            if own.model_copy(update={"name": kind.name}) == kind:
                return name
        while kind.name in self.types:
            kind = kind.model_copy(update={"name": f"{kind.name}_2"})
        self.types[kind.name] = kind
        self.added.append(kind)
        return kind.name

    def _fits(self, values: str, name: str, looks_right: str) -> bool:
        if self._any(values, f"NOT ({looks_right})"):
            return False
        kind = value_type(name, self.types)
        rules = conversion(kind, scalar_column_type(kind, "duckdb"), "UTC", lenient=False)
        return not (rules.fails and self._any(values, rules.fails("v", rules.value("v"))))

    def _any(self, values: str, condition: str) -> bool:
        return bool(self._database.run(f"SELECT 1 FROM {values} WHERE {condition} LIMIT 1"))


def _filled(values: str) -> str:
    return f"(FROM ({values}) WHERE v <> '')"
