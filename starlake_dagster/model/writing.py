"""How a table is written and checked: the parts that loads and transforms share."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from starlake_dagster.model.base import AnyCase, Seconds, Section, Texts

StrategyName = Literal[
    "APPEND",
    "OVERWRITE",
    "UPSERT_BY_KEY",
    "UPSERT_BY_KEY_AND_TIMESTAMP",
    "DELETE_THEN_INSERT",
    "OVERWRITE_BY_PARTITION",
    "SCD2",
]


class WriteStrategy(Section):
    """How new rows are combined with those that a table already has.

    For a load, `types` maps strategies to conditions on the file, and then replaces `type`.
    """

    unused_keys = frozenset({"queryFilter"})

    type: Annotated[StrategyName, AnyCase] = "APPEND"
    types: dict[Annotated[StrategyName, AnyCase], str] = Field(default_factory=dict)
    key: Texts = ()
    timestamp: str | None = None
    on: Annotated[Literal["TARGET", "SOURCE_AND_TARGET"], AnyCase] = "TARGET"
    start_ts: str | None = None
    end_ts: str | None = None


def _own_options(options: dict[str, str]) -> dict[str, str]:
    redelivery = options.get("redelivery", "").strip().lower()
    if redelivery not in ("", "replace", "add"):
        raise ValueError("Set redelivery to replace or to add")
    return options | ({"redelivery": redelivery} if redelivery else {})


class Sink(Section):
    """Where a table is written, and how it is laid out there."""

    unused_keys = frozenset(
        {"days", "requirePartitionFilter", "enableRefresh", "refreshIntervalMs", "sharding"}
        | {"id", "extension", "coalesce"}
    )

    connection_ref: str | None = None
    partition: Texts = ()
    clustering: Texts = ()
    materialized_view: Annotated[
        Literal["TABLE", "VIEW", "MATERIALIZED_VIEW", "HYBRID"], AnyCase
    ] = "TABLE"
    format: str | None = None
    path: str | None = None
    # Starlake passes these on to its writer. `time_column` and `redelivery` are our own.
    options: Annotated[dict[str, str], AfterValidator(_own_options)] = Field(default_factory=dict)


class Freshness(Section):
    """The ages, in seconds, at which a table is stale. An age of 0 is not set."""

    warn: Seconds = 0
    error: Seconds = 0


class Expectation(Section):
    """A check of a table: the call of a macro whose query must return 0."""

    expect: str
    fail_on_error: bool = True


class Position(Section):
    """A column's place in a fixed-width line. It counts from zero, with both ends included."""

    first: NonNegativeInt
    last: NonNegativeInt


# The names by which a script or a filter reads the path of the file being loaded.
FILE_COLUMNS = ("sl_input_file_name", "comet_input_file_name")


class Attribute(Section):
    """A declared column, or a field of a struct."""

    unused_keys = frozenset({"sample", "metricType", "accessPolicy"})

    name: str
    type: str = "string"
    array: bool = False
    required: bool = False
    rename: str | None = None
    script: str | None = None
    ignore: bool = False
    default: str | None = None
    trim: Annotated[Literal["LEFT", "RIGHT", "BOTH", "NONE"], AnyCase] = "NONE"
    privacy: str = "NONE"
    position: Position | None = None
    attributes: tuple["Attribute", ...] = ()
    foreign_key: str | None = None
    comment: str | None = None
    tags: Texts = ()

    @property
    def final_name(self) -> str:
        """Its name in the database, which is its `rename` if it has one."""
        return self.rename or self.name

    @property
    def is_private(self) -> bool:
        """Whether it, or a field inside it, has a privacy rule."""
        own = self.privacy.strip().upper() not in ("", "NONE")
        return own or any(field.is_private for field in self.attributes)


class Type(Section):
    """A column type that the project declares."""

    unused_keys = frozenset({"sample", "comment", "indexMapping"})

    name: str
    primitive_type: str = "string"
    pattern: str = ".+"
    zone: str | None = None
    ddl_mapping: dict[str, str] = Field(default_factory=dict)
