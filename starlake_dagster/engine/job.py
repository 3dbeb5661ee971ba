"""What every command works with: the project, a log that masks secrets, files and databases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from starlake_dagster.engine.arguments import Arguments
from starlake_dagster.engine.dialects import session_time_zone
from starlake_dagster.errors import Problem, ProjectError, refusal, suggest
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.model.application import Connection
from starlake_dagster.model.branches import chosen_branch, schema_in
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.table_state import (
    AWAITED_TABLES_VARIABLE,
    DELIVERY_FOLDER_VARIABLE,
    FULL_REFRESH_VARIABLE,
    KNOWN_WRITE_VARIABLE,
    WRITE_NOTE_VARIABLE,
)
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Expectation
from starlake_dagster.planning.options.databases import database_file
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.duckdb.session import DuckDBSession
from starlake_dagster.warehouse.duckdb.warehouse import DuckDBWarehouse
from starlake_dagster.warehouse.interface import Warehouse
from starlake_dagster.warehouse.postgres.session import PostgresSession
from starlake_dagster.warehouse.postgres.warehouse import PostgresWarehouse

if TYPE_CHECKING:
    from starlake_dagster.planning.graph.catalog import Catalog

MEMORY_SETTING = "SL_DAGSTER_DUCKDB_MEMORY_LIMIT"
# These change from step to step, and do not change the names of tables.
_PER_STEP = (
    AWAITED_TABLES_VARIABLE,
    WRITE_NOTE_VARIABLE,
    KNOWN_WRITE_VARIABLE,
    FULL_REFRESH_VARIABLE,
    DELIVERY_FOLDER_VARIABLE,
    "SL_JOB_ID",
)


class Session:
    """What commands that follow each other share: the tables' names, and open databases.

    Without `keep`, each command closes the database that it opened.
    """

    def __init__(self, *, keep: bool) -> None:
        self.duckdb = DuckDBSession(keep=keep)
        self.postgres = PostgresSession(keep=keep)
        self.catalogs: dict[object, Catalog] = {}

    def close(self) -> None:
        self.postgres.close()
        self.duckdb.close()


@dataclass(frozen=True)
class Target:
    """The table that a load or a transform writes.

    `declared_in` is its file in the project, and `writer` the name of the step in the journal.
    Without a `database_file`, the table is in the PostgreSQL database of its connection.
    `schema` is where the table is written, which differs from its `domain` in a data branch.
    """

    domain: str
    schema: str
    table: str
    database_file: Path | None
    connection: Connection | None
    declared_in: str
    expectations: tuple[Expectation, ...]
    writer: str

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def has_database(self) -> bool:
        """False for a DuckDB file that nothing has created yet."""
        return self.database_file is None or self.database_file.exists()

    @property
    def stands_in_for(self) -> str | None:
        """The kind of warehouse whose place a local DuckDB file takes, if any."""
        kind = self.connection.engine if self.connection else "duckdb"
        return kind if self.database_file and kind != "duckdb" else None

    @property
    def dialect(self) -> str:
        """The dialect that its SQL is written in."""
        return self.connection.dialect if self.connection else "duckdb"


class Job:
    """One command on one project. It is also that command's log, which masks secrets.

    With `stands_in`, a local DuckDB file takes the place of every other kind of database.
    """

    def __init__(
        self,
        arguments: Arguments,
        root: Path,
        environ: Mapping[str, str],
        log: Log,
        *,
        session: Session,
        storage: Storage,
        stands_in: bool,
    ) -> None:
        self.arguments = arguments
        self.reader = ProjectReader(root, environ=environ, options=arguments.options)
        self.application = self.reader.application
        self.storage = storage
        self.branch = chosen_branch(environ)
        self.full_refresh = environ.get(FULL_REFRESH_VARIABLE) == "1"
        self._stands_in = stands_in
        self._log = log
        self._session = session

    @cached_property
    def secrets(self) -> Secrets:
        return self.reader.secrets()

    def info(self, msg: str, /) -> None:
        self._log.info(self.secrets.mask(msg))

    def warning(self, msg: str, /) -> None:
        self._log.warning(self.secrets.mask(msg))

    def schema_for(self, domain: str) -> str:
        """Return the schema in which this job writes a domain's tables."""
        return schema_in(self.branch, domain)

    def owns_files(self, target: Target) -> bool:
        """Tell whether a load may move its files. If not, it reads them where they lie."""
        return self.branch is None

    def place(self, written: str) -> str:
        """Return a file or a folder of the project as an absolute path, or as a bucket's URI."""
        path = re.sub(r"^file:(?://)?", "", written)
        return path.rstrip("/") if "://" in path else str(self.reader.root / path)

    def area(self, name: str, domain: Domain) -> str:
        """Return a domain's folder in an area such as `stage` or `archive`."""
        return self.place(self.application.area_folder(name, domain.name))

    def chosen_tables(self, domain_flag: str = "domains") -> list[tuple[Domain, Sequence[Table]]]:
        """Return what the arguments name; all that there is where they name nothing."""
        known, names = self.reader.domain_folders(), self.arguments.listed("tables")
        folders = self.arguments.listed(domain_flag) or known
        _require(folders, known, "domain")
        domains = [self.reader.domain(folder) for folder in folders]
        _require(names, [table.cli_name for domain in domains for table in domain.tables], "table")
        chosen = (
            (domain, [table for table in domain.tables if not names or table.cli_name in names])
            for domain in domains
        )
        return [(domain, tables) for domain, tables in chosen if tables]

    def chosen_task(self) -> Task:
        name = self.arguments.flags["name"]
        task = self.reader.find_task(name)
        if task is None:
            known = [task.identity for task in self.reader.read().tasks]
            fix = suggest(name, known, "Name it as domain.task.")
            raise refusal(f'The project has no transform "{name}". {fix}')
        if task.problems:
            raise ProjectError(*task.problems)
        return task

    def load_target(self, domain: Domain, table: Table) -> Target:
        name = self.application.load_connection_name(table.metadata.sink.connection_ref)
        return Target(
            domain.final_name,
            self.schema_for(domain.final_name),
            table.final_name,
            *self._destination(name, table.file),
            table.file,
            table.expectations,
            writer=f"load:{domain.folder}.{table.cli_name}",
        )

    def task_target(self, task: Task) -> Target:
        name = self.application.task_connection_name(task.connection_ref)
        file, connection = self._destination(name, task.file)
        sink_file, sink = self._destination(task.sink.connection_ref or name, task.file)
        urls = {each.options.get("url") for each in (connection, sink) if each}
        if sink_file != file or (file is None and len(urls) > 1):
            cause = "reads one database and writes another, which this runner cannot do"
            raise ProjectError(Problem(task.file, cause, "Run it with the Starlake CLI."))
        names = (task.domain, self.schema_for(task.domain), task.table)
        writer = f"transform:{task.identity}"
        return Target(*names, file, connection, task.file, task.expectations, writer)

    def has_writer(self, writer: str) -> bool:
        """Tell whether a step that the journal names is still in the project."""
        verb, _, name = writer.partition(":")
        if verb == "transform":
            return self.reader.find_task(name) is not None
        folders = (each for each in self.reader.domain_folders() if name.startswith(f"{each}."))
        return any(
            f"{folder}.{table.cli_name}" == name
            for folder in folders
            for table in self.reader.domain(folder).tables
        )

    @contextmanager
    def warehouse(self, target: Target) -> Iterator[Warehouse]:
        """Connect to the database that holds a table. A DuckDB file is created if need be."""
        zone, limit = self.application.timezone, self.reader.environ.get(MEMORY_SETTING)
        if self.arguments.verb == "transform":
            zone = session_time_zone(target.dialect, zone)
        if target.database_file:
            with self._session.duckdb.database(target.database_file, self) as database:
                database.configure(zone, limit)
                yield DuckDBWarehouse(database)
        else:
            assert target.connection
            options = target.connection.options
            with (
                self._session.postgres.connection(options, self.reader.root) as connection,
                closing(PostgresWarehouse(connection, options, zone, limit)) as postgres,
            ):
                yield postgres

    def catalog(self) -> "Catalog":
        """Read the whole project, once a session, to learn which table a short name means."""
        from starlake_dagster.planning.graph.catalog import Catalog

        reader, options = self.reader, self.arguments.options
        settings = frozenset(each for each in reader.environ.items() if each[0] not in _PER_STEP)
        key = (reader.root, settings, frozenset(options.items()))
        if key not in self._session.catalogs:
            cache = Cache.for_project(reader.root, None, reader.environ)
            whole = ProjectReader(reader.root, environ=reader.environ, options=options, cache=cache)
            self._session.catalogs[key] = Catalog(whole.read())
        return self._session.catalogs[key]

    def _destination(self, name: str, file: str) -> tuple[Path | None, Connection | None]:
        connections = self.application.connections
        if name and name not in connections:
            fix = suggest(name, connections, "Declare it in application.sl.yml.")
            raise ProjectError(Problem(file, f"the connection {name} does not exist", fix))
        connection = connections.get(name)
        path = database_file(
            self.application, connection, self.reader.root, embedded=self._stands_in
        )
        if path is None and not (connection and connection.engine == "postgres"):
            found = f"the connection {name} is {connection.engine}" if connection else "it has none"
            cause = f"the native runner needs a DuckDB file or PostgreSQL, and {found}"
            fix = "Run it with the Starlake CLI, or on a local file with SL_DAGSTER_RUNNER=duckdb."
            raise ProjectError(Problem(file, cause, fix))
        if path is None and connection and connection.dialect != "postgres":
            cause = f"the native runner does not translate SQL, and {name} has _transpileDialect"
            raise ProjectError(Problem(file, cause, "Run it with the Starlake CLI."))
        return path, connection


def _require(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            fix = suggest(name, known, "Use its name under metadata/load, not its rename.")
            raise refusal(f'The project has no {kind} "{name}". {fix}')
