"""What every database offers: one side that only reads, and one that the engine writes through."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

from starlake_dagster.model.access import Grant, RowPolicy
from starlake_dagster.model.command import Log
from starlake_dagster.sql.quoting import Engine, identifier
from starlake_dagster.warehouse.errors import QueryError as QueryError
from starlake_dagster.warehouse.table_editor import IsProjectView, TableEditor

if TYPE_CHECKING:
    from starlake_dagster.warehouse.duckdb.database import Database

Row = tuple[Any, ...]
RelationKind = Literal["table", "view"]


class WarehouseReader(ABC):
    """An open connection that only reads. Every method raises QueryError when it fails."""

    # The name that sqlglot has for its SQL.
    dialect: str

    @abstractmethod
    def name(self, schema: str, table: str) -> str:
        """Return the quoted SQL name of a table, given its names in the project."""

    @abstractmethod
    def query(self, sql: str, *, limit: int | None = None) -> list[Row]:
        """Return the rows of a query, or the first `limit`. An interrupt cancels the query."""

    @abstractmethod
    def relation_kind(self, schema: str, table: str) -> RelationKind | None:
        """Return whether a name is that of a table or a view, or None if it does not exist."""

    @abstractmethod
    def columns(self, schema: str, table: str) -> dict[str, str]:
        """Return the names and types of the columns of a table or a view that exists."""

    @abstractmethod
    def preview(self, schema: str, table: str, rows: int) -> list[tuple[str | None, ...]]:
        """Return some rows, with each value as text."""

    def row_count(self, schema: str, table: str) -> int | None:
        """Return the number of rows, or None where it would cost too much to know."""
        return int(self.query(f"SELECT count(*) FROM {self.name(schema, table)}")[0][0])

    def reading_in(self, schema: str) -> AbstractContextManager[None]:
        """Within the block, bare names mean tables of `schema`, and queries change nothing."""
        return nullcontext()


class Warehouse(WarehouseReader):
    """An open connection that also writes. Its temporary tables and locks end with it."""

    dialect: Engine

    @abstractmethod
    def result(self, sql: str, limit: int | None) -> tuple[list[str], list[Row]]:
        """Return the names of a query's columns, and its rows or the first `limit` of them."""

    @abstractmethod
    def which_exist(self, tables: Sequence[tuple[str, str]]) -> list[bool]:
        """Tell, for each schema and name, whether there is such a table or view."""

    @abstractmethod
    def execute(self, sql: str) -> None:
        """Run statements, and discard their result."""

    def execute_project_sql(self, sql: str) -> None:
        """Run a statement that the project wrote, which may change the connection in any way."""
        self.execute(sql)

    def keep_setting(self, sql: str) -> None:
        """Keep a statement that has just run in force for the whole step, if it is a setting."""

    @abstractmethod
    def writing(
        self, schema: str, table: str, log: Log, *, after: Sequence[tuple[str, str]] = ()
    ) -> AbstractContextManager[None]:
        """Hold a table for one whole step, so that no other step on any machine writes it.

        On PostgreSQL the block is one transaction, which commits unless the block raises. On
        DuckDB the whole file is already locked, and only `transaction` commits or rolls back.

        Args:
            schema: The schema of the table that the step writes.
            table: The name of that table.
            log: Where to say that the step is waiting for another.
            after: The schemas and names of tables that the step reads. The step waits for
                their writers, and no step writes them until the block ends.

        Example:
            with warehouse.writing("kpi", "daily", log, after=[("sales", "orders")]):
                with warehouse.transaction():
                    warehouse.execute("DELETE FROM kpi.daily")
        """

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Keep what the block does, or undo it if the block raises.

        Within `writing` on PostgreSQL this is a savepoint. DuckDB cannot nest it.
        """

    @abstractmethod
    def trial(self) -> AbstractContextManager[None]:
        """Undo what the block does. On DuckDB the block can write temporary tables only."""

    def is_lost(self) -> bool:
        """Tell whether the connection has broken off, so that a new one may fare better."""
        return False

    @abstractmethod
    def create_missing(self, schema: str, tables: Mapping[str, str]) -> None:
        """Create a schema, and tables from their column lists, if they are not there yet.

        On PostgreSQL they are committed at once where possible, even within a transaction, so
        that parallel steps which need them too do not wait for that transaction to end.
        """

    @abstractmethod
    def use_schema(self, schema: str) -> None:
        """Make bare names mean the tables of `schema`."""

    @abstractmethod
    def store_result(self, table: str, query: str) -> str:
        """Put the rows of a query in a temporary table, and return its SQL name.

        The table lasts until it is stored again, and at least until the transaction ends.
        """

    @abstractmethod
    def columns_of_query(self, query: str) -> dict[str, str]:
        """Return the names and types of a query's columns, without running it.

        If that fails, the caller's transaction can go on.
        """

    def describe_table(self, schema: str, table: str) -> tuple[RelationKind | None, dict[str, str]]:
        """Return what a name is, and its columns if it is a table."""
        kind = self.relation_kind(schema, table)
        return kind, self.columns(schema, table) if kind == "table" else {}

    @abstractmethod
    def columns_of(self, relation: str) -> dict[str, str]:
        """Return the names and types of the columns of a table, given by its SQL name."""

    @abstractmethod
    def values_survive(self, relation: str, column: str, old_type: str, new_type: str) -> bool:
        """Tell whether every value of a column comes back the same from a cast to `new_type`."""

    @abstractmethod
    def editor(
        self, schema: str, table: str, log: Log, is_project_view: IsProjectView
    ) -> TableEditor:
        """Return what changes the definition of a table or a view."""

    def apply_access(
        self,
        schema: str,
        table: str,
        acl: Sequence[Grant],
        rls: Sequence[RowPolicy],
        audit_schema: str,
        log: Log,
    ) -> None:
        """Put a table's grants and row policies in force, where the database has users."""

    def apply_access_to_views(
        self, schema: str, table: str, audit_schema: str, log: Log, is_project_view: IsProjectView
    ) -> None:
        """Make row policies hold through a view, or through the project's views of a table."""

    def stored_name(self, name: str) -> str:
        """Return the name that a column of the project gets here."""
        return name

    @abstractmethod
    def local_database(self) -> "Database":
        """Return the DuckDB connection on this machine on which files are read and checked."""

    @abstractmethod
    def stored_column(self, name: str, local_type: str) -> tuple[str, str]:
        """Return the name and the type that a column of the local database gets here."""

    @abstractmethod
    def copy_in(
        self, local_rows: str, columns: Mapping[str, str], table: str, names: Sequence[str]
    ) -> int:
        """Append `columns` (names and types) of a local relation to `names`. Count the rows."""

    @abstractmethod
    def receive(self, local_rows: str, columns: Mapping[str, str]) -> str:
        """Return a relation here that has the rows of a local one, with their stored columns."""

    def has_rows(self, relation: str, condition: str = "true") -> bool:
        return bool(self.query(f"SELECT 1 FROM {relation} AS sl_rows WHERE {condition} LIMIT 1"))


def column_list(columns: Mapping[str, str]) -> str:
    """Return names and types as CREATE TABLE takes them."""
    return ", ".join(f"{identifier(name)} {kind}" for name, kind in columns.items())
