"""What a database says about its tables, and the interface through which it is asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Command, Log, RunResult


class TableQuery(NamedTuple):
    """A table to ask about."""

    schema: str
    table: str


@dataclass(frozen=True)
class TableState:
    """Whether a table or a view exists."""

    exists: bool
    # The id of its latest write, or refused write, in the journal of the built-in engine.
    write_id: str | None = None


class DatabaseBusy(RunError):
    """Another process holds the database, and the caller chose not to wait for it."""


class TableInspector(Protocol):
    """Reads the database that a load or transform command writes, and changes nothing in it."""

    def states(
        self, command: Command, tables: Sequence[TableQuery], log: Log, *, wait: bool = True
    ) -> list[TableState]:
        """Answer each query, in order. Without `wait`, a busy database raises DatabaseBusy."""

    def inspect(self, command: Command, log: Log) -> RunResult:
        """Describe the command's table and evaluate `command.expectations`, without running it."""
