"""Looks at the text of the values that a load rejected, and finds the type that reads them."""

from collections.abc import Iterator, Mapping, Sequence

from starlake_dagster.engine.columns.type_guesses import (
    date_readings,
    declaration_advice,
    number_readings,
    number_type,
)
from starlake_dagster.engine.readers.source import FileFault, LocalDatabase
from starlake_dagster.model.writing import Attribute, Type
from starlake_dagster.sql.column_rules.numbers import local_spelling
from starlake_dagster.sql.column_types import is_struct, value_type

_ROWS_EXAMINED = 100_000
# A point that may separate thousands.
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.][0-9]{3}"


def type_advice(
    database: LocalDatabase,
    texts: str,
    fields: Sequence[Attribute],
    blamed: Sequence[int],
    types: Mapping[str, Type],
) -> Iterator[str]:
    """Yield advice for each `blamed` field whose values all fit a type that it does not have.

    `texts` is a query of the file's rows, which has the text of each field in t0, t1 and so on.
    """
    for index in blamed:
        if primitive := _primitive(fields[index], types):
            database.execute(
                f"CREATE OR REPLACE TEMP TABLE sl_texts AS SELECT DISTINCT t{index} AS v "
                f"FROM ({texts} LIMIT {_ROWS_EXAMINED}) WHERE v IS NOT NULL"
            )
            kinds = []
            if primitive in ("date", "timestamp"):
                kinds = date_readings(database, "sl_texts")
            elif database.run("FROM sl_texts WHERE regexp_matches(v, '[0-9][^0-9.][0-9]') LIMIT 1"):
                kinds = number_readings(database, "sl_texts")
                if primitive == "decimal":
                    kinds = [number_type(primitive, str(kind.zone)) for kind in kinds]
            if kinds:
                name = fields[index].name
                yield f"Another type reads {name}. {declaration_advice(name, kinds)}"


def refuse_doubtful_points(
    database: LocalDatabase, texts: str, fields: Sequence[Attribute], types: Mapping[str, Type]
) -> None:
    """Fail a file that has decimal commas, if a column's points may all separate thousands."""
    for index, attribute in enumerate(fields):
        primitive = _primitive(attribute, types)
        if primitive not in ("double", "decimal") or attribute.ignore:
            continue
        if local_spelling(value_type(attribute.type, types)):
            continue
        [(is_doubtful,)] = database.run(
            f"SELECT bool_and(regexp_full_match(t{index}, '{_THOUSANDS}')) FROM ({texts}) "
            f"WHERE regexp_full_match(t{index}, '[-+]?[0-9]*[.][0-9]+')"
        )
        if is_doubtful:
            kinds = [number_type(primitive, zone) for zone in ("de_DE", "en_US")]
            raise FileFault(
                f"some of its numbers have a decimal comma, so a value of {attribute.name} such "
                f"as 1.200 may mean 1200 or 1.2. {declaration_advice(attribute.name, kinds)} The "
                "first reads 1200."
            )


def _primitive(attribute: Attribute, types: Mapping[str, Type]) -> str | None:
    """Return an attribute's primitive type, if it is a single date, time or number."""
    if attribute.array or is_struct(attribute):
        return None
    primitive = value_type(attribute.type, types).primitive
    return None if primitive in ("string", "variant", "boolean", "byte") else primitive
