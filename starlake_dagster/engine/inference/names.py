"""Derives the names of a table and of its columns, and the pattern of its files."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import duckdb

# One attribute, or a table's `metadata`, with the keys that its YAML will have.
Keys = dict[str, Any]

# What Starlake and every warehouse take with no quotes.
PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED_IN_POSTGRES = {
    *("user", "grant", "localtime", "localtimestamp", "session_user", "system_user"),
    *(
        f"current_{word}"
        for word in ["catalog", "date", "role", "schema", "time", "timestamp", "user"]
    ),
}
# The names of PostgreSQL's system columns, which no other column may have.
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
# PostgreSQL cuts a longer name short.
_LONGEST_NAME = 63
_FILE_NAME = re.compile(
    r"(?P<before>\d[-\d_.T: ]*(?<=[-_ ])|)"
    r"(?P<subject>.*?)"
    # A number that changes with each delivery is set apart, or is as long as a year.
    r"(?:[-_. ]+\(?\d.*?|\d{4}.*?)?"
    r"(?P<extension>(?:\.[A-Za-z]\w*)?(?:\.(?:gz|bz2|xz|zst|zstd|zip))?)",
    re.DOTALL,
)


class FileFamily(NamedTuple):
    """The table that a file's name suggests, and a Java pattern for it and its later siblings."""

    table: str
    pattern: str


def file_family(file_name: str) -> FileFamily:
    """Return what a name such as `vans-2026-01-02.csv` says. The table is empty if it says none.

    The pattern lets only a number follow the subject, so `vans` never takes `vans_sold-1.csv`.
    """
    parts = _FILE_NAME.fullmatch(file_name)
    assert parts
    before = r"\d[-\d_.T: ]*" if parts["before"] else ""
    subject, extension = (
        re.sub(r"([][\\.^$*+?(){}|])", r"\\\1", parts[name]) for name in ("subject", "extension")
    )
    if not re.search(r"[^\W\d_]", parts["subject"]):
        return FileFamily("", rf"\d.*{extension}" if file_name[0].isdigit() else rf"{subject}.*")
    table = _plain(parts["subject"]).lower()
    pattern = rf"{before}{subject}([-_. ]*\(?\d.*)?{extension}"
    return FileFamily(table if table[:1].isalpha() else "", pattern)


def with_plain_names(attributes: list[Keys]) -> list[Keys]:
    """Give a `rename` to each attribute whose name would need quotes in SQL."""
    names = column_names([each["name"] for each in attributes])
    return [
        each if name == each["name"] else {"name": each["name"], "rename": name} | each
        for each, name in zip(attributes, names, strict=True)
    ]


def column_names(written: Sequence[str]) -> list[str]:
    """Return a plain name for each of a file's names. No two are alike, even in another case."""
    kept = {name.lower() for name in written if _is_usable(name)}
    names: dict[str, str] = {}
    for place, name in enumerate(written, 1):
        if not _is_usable(name) or name.lower() in names:
            name = "" if re.fullmatch(r"_c\d+", name) else _plain(name).lower()
            name = name if name[:1].isalpha() else f"column_{name or place}"
            name = _shortened(f"{name}_value" if name in _reserved_words() else name)
            while name in kept or name in names:
                name = _shortened(f"{name}_{place}")
        names[name.lower()] = name
    return list(names.values())


def _is_usable(name: str) -> bool:
    is_plain = PLAIN_NAME.fullmatch(name) and not re.fullmatch(r"_c\d+", name)
    return bool(is_plain) and len(name) <= _LONGEST_NAME and name.lower() not in _reserved_words()


def _shortened(name: str) -> str:
    """Keep both ends of a long name, since the questions of a survey often differ at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}_{name[-half:]}"


@cache
def _reserved_words() -> frozenset[str]:
    """Return the words that cannot name a column without quotes. DuckDB's follow PostgreSQL's."""
    with duckdb.connect() as connection:
        words = connection.execute(
            "SELECT keyword_name FROM duckdb_keywords() "
            "WHERE keyword_category IN ('reserved', 'type_function')"
        ).fetchall()
    return frozenset({word for (word,) in words} | _RESERVED_IN_POSTGRES | _SYSTEM_COLUMNS)


def _plain(name: str) -> str:
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
    )
    return re.sub(r"[^A-Za-z0-9]+", "_", unaccented).strip("_")
