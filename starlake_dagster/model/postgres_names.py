"""What PostgreSQL makes of the names in a project."""

import re
from collections.abc import Iterable, Iterator

from starlake_dagster.errors import Problem

LONGEST_NAME_BYTES = 63
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_CUT = f"PostgreSQL cuts names at {LONGEST_NAME_BYTES} bytes"


def stored_name(name: str) -> str:
    """Return a name as PostgreSQL keeps it. A plain one is what it would be without quotes."""
    folded = name.lower() if _PLAIN.fullmatch(name) else name
    return folded.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")


def table_name_problems(
    file: str, table: tuple[str, str], others: Iterable[tuple[str, str]]
) -> Iterator[Problem]:
    """Yield an error if a table, given by its schema and name, would be one of the `others`."""
    # A name of up to four bytes less may be what is left of a longer one.
    if all(len(part.encode()) < LONGEST_NAME_BYTES - 3 for part in table):
        return
    label, stored = ".".join(table), tuple(map(stored_name, table))
    for other in others:
        if tuple(map(stored_name, other)) == stored and ".".join(other).lower() != label.lower():
            cause = f"{_CUT}, so {label} and {'.'.join(other)} would be one table"
            yield Problem(file, cause, "Shorten one of the two names.")


def column_name_problems(file: str, columns: Iterable[str]) -> Iterator[Problem]:
    """Yield an error for each column that PostgreSQL cannot hold under its name."""
    seen: dict[str, str] = {}
    for column in columns:
        stored = stored_name(column)
        if stored in _SYSTEM_COLUMNS:
            cause = f"PostgreSQL keeps the column name {stored} for itself"
            yield Problem(file, cause, "Give the attribute a `rename`.")
        elif seen.setdefault(stored, column) != column:
            cause = f"{_CUT}, so {seen[stored]} and {column} would be one column"
            yield Problem(file, cause, "Give one of them a shorter `rename`.")
