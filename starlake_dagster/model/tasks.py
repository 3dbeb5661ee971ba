"""Transforms, under `transform/`."""

from typing import Annotated, Literal

from pydantic import Field

from starlake_dagster.errors import Problem
from starlake_dagster.model.access import Grant, RowPolicy
from starlake_dagster.model.base import AnyCase, Section, Texts
from starlake_dagster.model.writing import Attribute, Expectation, Freshness, Sink, WriteStrategy


class Task(Section):
    """A transform, with its folder's defaults and the project's refs applied.

    `sql`, `presql` and `postsql` are rendered, and include the sections of the SQL file; an item
    may hold several statements. `source` is the body as it is stored, which is what may be shown.
    A task whose files cannot be read has only its names and its `problems`.
    """

    unused_keys = frozenset({"partition", "dataset_triggering_strategy", "taskTimeoutMs"})
    internal_fields = frozenset(
        {"file", "body_file", "source", "template_code", "uses_macros", "problems"}
    )

    name: str
    domain: str
    table: str
    database: str | None = None
    sql: str = ""
    python: str | None = None
    presql: Texts = ()
    postsql: Texts = ()
    parse_sql: bool = Field(True, alias="parseSQL")
    connection_ref: str | None = None
    sink: Sink = Field(default_factory=Sink)
    write_strategy: WriteStrategy = Field(default_factory=WriteStrategy)
    sync_strategy: Annotated[Literal["ADD", "ALL", "NONE"], AnyCase] = "ADD"
    attributes: tuple[Attribute, ...] = ()
    primary_key: Texts = ()
    expectations: tuple[Expectation, ...] = ()
    freshness: Freshness | None = None
    schedule: str | None = None
    dag_ref: str | None = None
    comment: str | None = None
    tags: Texts = ()
    streams: Texts = ()
    acl: tuple[Grant, ...] = ()
    rls: tuple[RowPolicy, ...] = ()

    file: str = ""
    body_file: str | None = None
    source: str = ""
    # The Jinja behind its SQL, of which a run may take another branch than `sql` shows.
    template_code: str = Field("", repr=False)
    uses_macros: bool = False
    problems: tuple[Problem, ...] = ()

    @property
    def makes_view(self) -> bool:
        """Whether its query becomes a view, materialized or not, and no strategy applies."""
        return self.parse_sql and self.sink.materialized_view in ("VIEW", "MATERIALIZED_VIEW")

    @property
    def identity(self) -> str:
        """What `transform --name` takes."""
        return f"{self.domain}.{self.name}"
