"""Finds the columns that only say when, or from which file, a row was written.

Two rows with the same key and timestamp are the same row if they differ in nothing else. Without
this, each repetition of a row would pass for a correction of it.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from starlake_dagster.model.writing import FILE_COLUMNS, Attribute

_VARYING_CALL = re.compile(
    r"(?i)\b(now|today|current_\w+|localtimestamp|\w+_timestamp|\w*uuid\w*)\b"
)
_DAY = re.compile(r"'\d{4}-\d\d-\d\d")


def scripts_reading(attributes: Sequence[Attribute], columns: Collection[str]) -> list[str]:
    """Return the final names of the scripted columns that are computed from any of `columns`."""
    names = {name.lower() for name in columns}
    names |= {each.name.lower() for each in attributes if each.final_name.lower() in names}
    found = []
    for attribute in attributes:
        if attribute.script and any(_mentions(attribute.script, name) for name in names):
            names |= {attribute.name.lower(), attribute.final_name.lower()}
            found.append(attribute.final_name)
    return found


def load_stamps(attributes: Sequence[Attribute]) -> list[str]:
    """Return the scripted columns of a load that read the clock or the file's name."""
    clocks = [each.final_name for each in attributes if _VARYING_CALL.search(each.script or "")]
    return [*clocks, *scripts_reading(attributes, [*clocks, *FILE_COLUMNS])]


def query_stamps(sql: str, dialect: str, inherited: Iterable[str]) -> set[str]:
    """Return, in lower case, the columns that a query fills from the clock or with the run's day.

    Args:
        sql: The query, with the run's interval filled in.
        dialect: Its dialect.
        inherited: The names of the stamps of loaded tables, which the query may pass on.
    """
    from sqlglot import exp

    from starlake_dagster.sql.parsing import SqlError, parse_statements

    stamps = {name.lower() for name in inherited}
    try:
        aliases = [a for tree in parse_statements(sql, dialect) for a in tree.find_all(exp.Alias)]
    except SqlError:
        return stamps
    for alias in reversed(aliases):
        value = alias.this
        read = {column.name.lower() for column in value.find_all(exp.Column)}
        text = value.sql(dialect, comments=False)
        is_per_run = _VARYING_CALL.search(text) or _DAY.search(text)
        if read <= stamps and (read or is_per_run) and not value.find(exp.Star, exp.Query):
            stamps.add(alias.alias.lower())
    return stamps


def _mentions(script: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", script, re.IGNORECASE))
