"""Domains and their tables, under `load/` and `external/`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from starlake_dagster.errors import Problem
from starlake_dagster.model.access import Grant, RowPolicy
from starlake_dagster.model.base import AnyCase, Section, Texts
from starlake_dagster.model.patterns import compile_java
from starlake_dagster.model.writing import Attribute, Expectation, Freshness, Sink, WriteStrategy

Format = Literal[
    "DSV",
    "POSITION",
    "JSON",
    "JSON_ARRAY",
    "JSON_FLAT",
    "SIMPLE_JSON",
    "XML",
    "TEXT_XML",
    "PARQUET",
    "KAFKA",
    "KAFKASTREAM",
    "GENERIC",
    "DATAFRAME",
]


def _readable(pattern: str) -> str:
    compile_java(pattern)
    return pattern


class Metadata(Section):
    """A table's `metadata`. After reading, it holds what the table inherits from its domain."""

    unused_keys = frozenset({"extensions", "partition"})

    format: Annotated[Format, AnyCase] = "DSV"
    encoding: str = "UTF-8"
    multiline: bool = False
    array: bool = False
    with_header: bool = True
    separator: str = ";"
    quote: str = '"'
    escape: str = "\\"
    empty_is_null: bool = True
    null_value: str | None = None
    options: dict[str, str] = Field(default_factory=dict)
    loader: str | None = None
    directory: str | None = None
    ack: str | None = None
    schedule: str | None = None
    dag_ref: str | None = None
    freshness: Freshness | None = None
    sink: Sink = Field(default_factory=Sink)
    write_strategy: WriteStrategy = Field(default_factory=WriteStrategy)


class Table(Section):
    """A table. `file` is its path in the project and `cli_name` what `--tables` takes.

    A table whose file cannot be read has only its names and its `problems`.
    """

    unused_keys = frozenset({"sample", "patternSample"})
    internal_fields = frozenset({"file", "cli_name", "problems"})

    name: str
    pattern: Annotated[str, AfterValidator(_readable)] = "(?!)"
    attributes: tuple[Attribute, ...] = ()
    metadata: Metadata = Field(default_factory=Metadata)
    rename: str | None = None
    comment: str | None = None
    tags: Texts = ()
    primary_key: Texts = ()
    presql: Texts = ()
    postsql: Texts = ()
    filter: str | None = None
    expectations: tuple[Expectation, ...] = ()
    streams: Texts = ()
    acl: tuple[Grant, ...] = ()
    rls: tuple[RowPolicy, ...] = ()

    file: str = ""
    cli_name: str = ""
    problems: tuple[Problem, ...] = ()

    @property
    def final_name(self) -> str:
        """Its name in the database, which is its `rename` if it has one."""
        return self.rename or self.name

    def matches(self, file_name: str) -> bool:
        """Return whether the table's pattern matches the whole of a file's name."""
        return compile_java(self.pattern).fullmatch(file_name) is not None


class Domain(Section):
    """A folder of tables. `name` names its areas and `folder` is what `--domains` takes."""

    internal_fields = frozenset({"folder", "file", "tables"})

    name: str
    rename: str | None = None
    database: str | None = None
    comment: str | None = None
    tags: Texts = ()
    metadata: Metadata = Field(default_factory=Metadata)

    folder: str = ""
    file: str = ""
    tables: tuple[Table, ...] = ()

    @property
    def final_name(self) -> str:
        """Its name in the database, which is its `rename` if it has one."""
        return self.rename or self.name

    def table_for(self, file_name: str) -> Table | None:
        """Return the table that takes this file: the first whose pattern matches."""
        return next((table for table in self.tables if table.matches(file_name)), None)
