"""What every command works with: the project, a log that masks secrets, files and databases."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import duckdb

from starlake_dagster.engine.dialects import session_time_zone
from starlake_dagster.engine.ownership import FileOwner
from starlake_dagster.errors import Problem, ProjectError, RunError, refusal, suggest
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.model.application import Connection
from starlake_dagster.model.branches import chosen_branch, schema_in
from starlake_dagster.model.cell_values import error_without_values
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.names import INTERVAL_VARIABLE
from starlake_dagster.model.options import RunnerName
from starlake_dagster.model.plan import Key, LoadStep, Plan
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Expectation
from starlake_dagster.planning.options.databases import database_file
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.duckdb.database import query_error
from starlake_dagster.warehouse.duckdb.session import DuckDBSession
from starlake_dagster.warehouse.duckdb.warehouse import DuckDBWarehouse
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse
from starlake_dagster.warehouse.postgres.session import PostgresSession
from starlake_dagster.warehouse.postgres.warehouse import PostgresWarehouse

if TYPE_CHECKING:
    from starlake_dagster.planning.graph.catalog import Catalog

MEMORY_SETTING = "SL_DAGSTER_DUCKDB_MEMORY_LIMIT"
AnyJob = TypeVar("AnyJob", bound="Job")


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
    """What one step works with: the project, its files and its databases. It is also the log.

    Args:
        root: The project's folder.
        environ: The variables of the process, with those of the step's dag file.
        log: Where messages go, once their secrets are masked.
        options: The variables of this run, as `--options` gives them.
        env: The environment, where the caller has chosen one.
        session: What steps that follow each other share.
        storage: Reaches the folders, which may be in a bucket.
        stands_in: Whether a local DuckDB file takes the place of every other kind of database.
    """

    # Whether its log and its errors may quote the value of a cell.
    shows_values = True

    def __init__(
        self,
        root: Path,
        environ: Mapping[str, str],
        log: Log,
        *,
        options: Mapping[str, str] | None = None,
        env: str | None = None,
        session: Session,
        storage: Storage,
        stands_in: bool,
    ) -> None:
        self.options = dict(options or {})
        self.reader = ProjectReader(root, env=env, environ=environ, options=self.options)
        self.application = self.reader.application
        self.storage = storage
        self.branch = chosen_branch(environ)
        # Whether the plan was made with these very variables, so that no YAML need be read again.
        self.is_as_planned = False
        self._stands_in = stands_in
        self._log = log
        self._session = session

    def with_options(self: AnyJob, options: Mapping[str, str]) -> AnyJob:
        """Return the same job with other variables, such as those of another interval."""
        if options == self.options:
            return self
        other = copy(self)
        other.options, other.reader = dict(options), self.reader.with_options(options)
        other.secrets = self.secrets.including(options)
        return other

    def shown(self, error: QueryError) -> str:
        """Return a database's error as the log may have it."""
        quotes_values = error.kind == "data" and not self.shows_values
        return self.secrets.mask(error_without_values(str(error)) if quotes_values else str(error))

    def in_production(self: AnyJob) -> AnyJob:
        """Return the same job outside any data branch."""
        other = copy(self)
        other.branch = None
        return other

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
        connection, root = target.connection, self.reader.root
        stands_in = self._stands_in and connection is not None
        if stands_in and not database_file(self.application, connection, root, embedded=False):
            return False
        return self.branch is None

    def file_owner(self, domain: Domain, table: Table, target: Target) -> FileOwner:
        """Return the claim that a load must make before it moves a file."""
        database = target.database_file or target.connection
        return FileOwner(self.storage, self.reader, (domain, table), database)

    def place(self, written: str) -> str:
        """Return a file or a folder of the project as an absolute path, or as a bucket's URI."""
        path = re.sub(r"^file:(?://)?", "", written)
        return path.rstrip("/") if "://" in path else str(self.reader.root / path)

    def area(self, name: str, domain: Domain) -> str:
        """Return a domain's folder in an area such as `stage` or `archive`."""
        return self.place(self.application.area_folder(name, domain.name))

    def task(self, identity: str) -> Task:
        """Return a transform with its SQL rendered for this job's variables."""
        task = self.reader.find_task(identity)
        if task is None:
            known = [task.identity for task in self.reader.read().tasks]
            fix = suggest(identity, known, "Name it as domain.task.")
            raise refusal(f'The project has no transform "{identity}". {fix}')
        if task.problems:
            raise ProjectError(*task.problems)
        return task

    def load_source(self, step: LoadStep) -> tuple[Domain, Table]:
        """Return a load's domain and table, rendered for this job's variables."""
        if self.is_as_planned:
            return step.domain, step.table
        domain = self.reader.domain(step.domain.folder)
        for table in domain.tables:
            if table.cli_name == step.table.cli_name:
                return domain, table
        raise refusal(f"The project no longer has the load {step.name}. Reload its definitions.")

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

    @contextmanager
    def warehouse(self, target: Target) -> Iterator[Warehouse]:
        """Connect to the database that holds a table. A DuckDB file is created if need be."""
        zone, limit = self.application.timezone, self.reader.environ.get(MEMORY_SETTING)
        if target.writer.startswith("transform:"):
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

        if (key := self._settings_key()) not in self._session.catalogs:
            self._session.catalogs[key] = Catalog(self._whole_reader().read())
        return self._session.catalogs[key]

    def is_project_view(self, schema: str, table: str) -> bool:
        """Tell whether a transform makes the view that PostgreSQL stores under these names."""
        return any(
            isinstance(writer.source, Task)
            and writer.source.makes_view
            and stored_name(self.schema_for(writer.output[0])) == schema
            and stored_name(writer.output[1]) == table
            for writers in self.catalog().writers.values()
            for writer in writers
        )

    def use_catalog(self, catalog: Callable[[], "Catalog"]) -> None:
        """Take the names of tables from a plan that the caller already has."""
        self.catalog = catalog  # type: ignore[method-assign]

    def plan(self) -> Plan:
        """Read and plan the whole project, for a caller that has no plan of its own."""
        from starlake_dagster.planning.planner import plan_project

        reader = self._whole_reader()
        runner: RunnerName = "duckdb" if self._stands_in else "native"
        try:
            # A command runs what it is told to, so a cycle is no reason to stop it.
            return plan_project(reader.read(), runner=runner, cache=reader.cache, cut_edges=_edges)
        finally:
            reader.cache.save()

    def _whole_reader(self) -> ProjectReader:
        reader = self.reader
        cache = Cache.for_project(reader.root, reader.env, reader.environ)
        whole = ProjectReader(reader.root, env=reader.env, environ=reader.environ, cache=cache)
        return whole.with_options(self._lasting_options(), for_planning=True)

    def _lasting_options(self) -> dict[str, str]:
        """Return the options that do not change with the interval."""
        return {k: v for k, v in self.options.items() if not INTERVAL_VARIABLE.fullmatch(k)}

    def _settings_key(self) -> object:
        settings = frozenset(each for each in self.reader.environ.items() if each[0] != "SL_JOB_ID")
        return self.reader.root, settings, frozenset(self._lasting_options().items())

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


def _edges(plan: Plan) -> list[tuple[Key, Key]]:
    return [(key, parent) for key, step in plan.steps.items() for parent in step.upstream]


@contextmanager
def reported_errors(job: Job, subject: str) -> Iterator[None]:
    """Turn whatever goes wrong within the block into one of our errors, with secrets masked."""
    try:
        yield
    except ProjectError as error:
        raise ProjectError(*job.secrets.mask_problems(error.problems)) from None
    except (QueryError, duckdb.Error) as error:
        failure = error if isinstance(error, QueryError) else query_error(error)
        message = job.secrets.mask(f"{subject} failed: {job.shown(failure)}")
        raise RunError(message, retryable=failure.retryable) from None
    except RunError as error:
        error.args = (job.secrets.mask(str(error)),)
        raise error from None
    except OSError as error:
        raise RunError(job.secrets.mask(f"{subject} failed: {error}")) from None
