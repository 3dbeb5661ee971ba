"""Changes the definition of one table or view, and keeps what others have attached to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from starlake_dagster.model.command import Log

# Given a schema and a name, tells whether a step of the project makes that view.
IsProjectView = Callable[[str, str], bool]


class OwnersColumns(NamedTuple):
    """The columns that the owner of a table has worked on. The engine makes none of these."""

    # Those that the database fills, by a default, an identity or a trigger.
    filled: Collection[str]
    # Those with an index, a constraint or a type of the owner's own.
    relied_on: Collection[str]


class TableEditor(ABC):
    """Edits one table within the caller's transaction. `Warehouse.editor` makes one.

    A change that would lose something of someone else's raises RunError instead.

    Example:
        editor = warehouse.editor("kpi", "daily", log, is_project_view)
        editor.add_columns({"margin": "DOUBLE"})
    """

    def __init__(self, name: str, label: str, log: Log) -> None:
        self.name = name
        self.label = label
        self._log = log

    @abstractmethod
    def add_columns(self, columns: Mapping[str, str]) -> None:
        """Add columns, given by name and type, after those that the table has."""

    @abstractmethod
    def drop_columns(self, names: Sequence[str]) -> None:
        """Remove columns with their values."""

    @abstractmethod
    def rename_column(self, old: str, new: str) -> None:
        """Give a column another name."""

    @abstractmethod
    def retype_column(self, name: str, kind: str, value: str) -> None:
        """Give a column another type. `value` is the SQL of each row's new value."""

    @abstractmethod
    def reshape(self, columns: Mapping[str, str], kept: Collection[str]) -> None:
        """Give the emptied table these columns in this order, and no others but those `kept`."""

    @abstractmethod
    def owners_columns(self) -> OwnersColumns:
        """Tell which columns the table's owner has worked on."""

    @abstractmethod
    def replace(self, create: Callable[[], None]) -> None:
        """Drop the table or view, which exists, and call `create` to make another of its name."""

    @abstractmethod
    def define_view(self, query: str, *, materialized: bool) -> None:
        """Make the name a view of a query, whatever it was before."""

    def changing_rows(
        self, incoming: str | None = None, joined: Sequence[str] = ()
    ) -> AbstractContextManager[None]:
        """Within the block, the table's rows may be updated and deleted, and no other table's.

        Args:
            incoming: The relation of new rows that the block joins with the table, if any.
            joined: The columns by which it joins them.
        """
        return nullcontext()
