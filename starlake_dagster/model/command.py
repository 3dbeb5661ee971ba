"""What a runner is given, and what it gives back."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from starlake_dagster.model.options import DagOptions


@dataclass(frozen=True)
class Command:
    """One call of the Starlake CLI."""

    # The verb first, with no executable and no quoting.
    args: tuple[str, ...]
    # The variables to set for it: `sl_env_var` and a few of ours.
    env: Mapping[str, str] = field(repr=False)
    # The options of the dag file, from which a runner takes its settings.
    options: "DagOptions" = field(repr=False)
    # What it works on: `domain.table`, `domain.task` or a domain.
    subject: str
    # The project's folder on this machine.
    root: Path
    # The DuckDB file on this machine that it writes, if any. Local runners lock it.
    database_file: Path | None = None
    # The expectations whose results are wanted, as written in the project.
    expectations: tuple[str, ...] = ()
    # New for each attempt. Cloud runners use it so that they never launch twice.
    launch_id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    # A file to lock while it runs, because Spark's Derby metastore admits one process at a time.
    metastore_lock: Path | None = None


@dataclass(frozen=True)
class LoadSummary:
    """What a load says that it did. A count of None is unknown."""

    files: tuple[str, ...]
    read: int | None = None
    accepted: int | None = None
    rejected: int | None = None


@dataclass(frozen=True)
class TableReport:
    """A table just after it was written. Columns are names with their types."""

    name: str
    row_count: int | None
    columns: tuple[tuple[str, str], ...]
    preview: tuple[tuple[str | None, ...], ...] = ()


@dataclass(frozen=True)
class ExpectationResult:
    """The result of one expectation. `expect` is the call as it is written in the project."""

    expect: str
    passed: bool
    # What the query returned, or why it could not be run.
    detail: str = ""
    # The SQL that the call stands for.
    query: str = ""
    # It failed because its query could not be run.
    is_error: bool = False
    # It fails for the sake of these refused files, for as long as they wait.
    refused_files: tuple[str, ...] = ()


class RejectedRow(NamedTuple):
    """A row that a load refused. `record` is its content as JSON, with private values withheld."""

    file: str
    row_number: int | None
    reason: str
    record: str | None


@dataclass(frozen=True)
class RunResult:
    """A command that exited with 0. Fields that a runner cannot know are left empty."""

    # The command's output, or at least its end. The load summary is read from it.
    output: str = ""
    load: LoadSummary | None = None
    table: TableReport | None = None
    expectations: tuple[ExpectationResult, ...] = ()
    # Shown with the materialization. Values that start with `https://` become links.
    metadata: Mapping[str, str | int] = field(default_factory=dict)
    # The first 100 rows that a load rejected. `load.rejected` is their total.
    rejected_rows: tuple[RejectedRow, ...] = ()
    # The id of the table's latest write by the built-in engine, whichever command made it.
    write_id: str | None = None


class Log(Protocol):
    """Where a runner sends output as it comes. A `logging.Logger` will do."""

    def info(self, msg: str, /) -> None: ...

    def warning(self, msg: str, /) -> None: ...


@runtime_checkable
class Runner(Protocol):
    """Anything that can run a Starlake command."""

    def run(self, command: Command, log: Log) -> RunResult:
        """Wait for the command to end. Raise RunError if it fails; stop it if interrupted."""
