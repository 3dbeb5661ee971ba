"""What a reader is given, and what it gives."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Metadata
from starlake_dagster.model.writing import Attribute, Type
from starlake_dagster.sql.column_rules import UnsupportedRule as UnsupportedRule
from starlake_dagster.sql.quoting import literal

CHUNK = 1 << 20
NO_TEXT = "CAST(NULL AS VARCHAR)"
# Unicode reserves this character for a program's internal use.
NUMBER_MARK = "\ufdd0"
# Ends the reason for rejecting a row, where it tells how the whole file may write its numbers.
DECIMAL_COMMA = "it seems to have a decimal comma"
# The reason for rejecting a row that also fails its file, since the rows below it are misread.
REORDERED_HEADER = "it is a second header, with the columns in another order"


class FileFault(StarlakeError):
    """A file cannot be loaded. The text follows "x was not loaded:", and ends with the fix."""


class LocalDatabase(Protocol):
    """A local DuckDB connection. Files are read and checked on one, whatever their destination."""

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        """Return the rows of a query."""

    def execute(self, sql: str) -> None:
        """Run statements, and discard their result."""

    def columns(self, relation: str) -> dict[str, str]:
        """Return the names and types of the columns of a table or a query."""


@dataclass(frozen=True)
class FileToRead:
    """One file, and all that its reader needs.

    `attributes` are those that the file should hold. `scratch` is an empty folder for copies.
    `native` says that the project uses Starlake's native loader. With `private`, no message may
    quote what the file holds.
    """

    file: Path
    metadata: Metadata
    attributes: Sequence[Attribute]
    types: Mapping[str, Type]
    database: LocalDatabase
    scratch: Path
    log: Log
    native: bool
    private: bool
    # Whether the log may quote the value of a cell.
    shows_values: bool = True


@dataclass(frozen=True)
class FileField:
    """The SQL of an attribute: text as written, a JSON value, or a typed value cast to text.

    In `exact json`, each number has become a string that starts with `NUMBER_MARK`. `typed json`
    is a nested value of a typed format. A workbook's `cell` is text, or a date in ISO form.
    """

    sql: str = NO_TEXT
    form: Literal["text", "cell", "typed", "json", "exact json", "typed json"] = "text"

    @property
    def is_json(self) -> bool:
        return self.form.endswith("json")


@dataclass(frozen=True)
class ColumnDrift:
    """The declared attributes that a file lacks, and its names that no attribute has.

    `parents` is empty at the top level, and otherwise leads to the struct that is concerned.
    """

    missing: tuple[str, ...]
    undeclared: tuple[str, ...]
    parents: tuple[Attribute, ...] = ()


@dataclass(frozen=True)
class FileRows:
    """A file's rows in order, with a field for each attribute.

    `fault` gives the reason to reject a row as a whole, or NULL. `lenient` lets ISO dates through.
    `drifts` is empty for a format without names. `nested_keys` maps the dotted path of a nested
    attribute to the keys that mean it in this file.
    `file_name` is given for the formats that people write or edit. Their rows are examined for
    totals and the like, and the warnings name the file.
    """

    relation: str
    fields: Sequence[FileField]
    fault: str = NO_TEXT
    lenient: bool = False
    drifts: Sequence[ColumnDrift] = ()
    nested_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    file_name: str | None = None

    @property
    def missing_columns(self) -> tuple[str, ...]:
        """The attributes of the top level that the file lacks."""
        return tuple(name for drift in self.drifts if not drift.parents for name in drift.missing)


def sql_path(path: Path) -> str:
    """Return the SQL that names one file to DuckDB, which would read its path as a pattern."""
    return literal(glob.escape(str(path)))


def file_arguments(path: Path) -> str:
    """Return the arguments that make one of DuckDB's `read_` functions read just this file."""
    return f"{sql_path(path)}, hive_partitioning = false"


def as_json(text: str) -> str:
    """Return the SQL of the JSON that a text holds. Any other text becomes a JSON string."""
    return f"coalesce(TRY_CAST(nullif({text}, '') AS JSON), to_json(nullif({text}, '')))"


def json_member(json: str, keys: Sequence[str]) -> str:
    """Return the SQL of an object's value under the first of these keys that has one."""
    members = [f"json_extract({json}, {json_pointer(key)})" for key in keys]
    return first_json_value(members) if members else "CAST(NULL AS JSON)"


def first_json_value(values: Sequence[str]) -> str:
    """Return the SQL of the first of some JSON values that is neither absent nor null."""
    filled = [f"nullif({value}, 'null')" for value in values[:-1]]
    return f"coalesce({', '.join([*filled, values[-1]])})"


def json_pointer(*keys: str) -> str:
    """Return the SQL of the JSON pointer to a member, whatever signs its keys hold."""
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
