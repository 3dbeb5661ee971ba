"""Looks at the tables that the Starlake CLI writes in a warehouse, on whichever runner it ran."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from starlake_dagster.engine import inspection
from starlake_dagster.engine.arguments import parse_arguments
from starlake_dagster.engine.command_job import CommandJob
from starlake_dagster.engine.job import Job, Session, reported_errors
from starlake_dagster.errors import RunError, StarlakeError, refusal, suggest
from starlake_dagster.model.command import Command, ExpectationResult, Log, RunResult
from starlake_dagster.model.project import Project
from starlake_dagster.model.table_state import TableQuery, TableState
from starlake_dagster.planning.outcomes.audit_verdict import AuditSnapshot
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.audit_table import audit_place, read_audit
from starlake_dagster.warehouse.connections import READABLE_ENGINES, open_read_only
from starlake_dagster.warehouse.interface import QueryError
from starlake_dagster.warehouse.read_only import DatabaseOf, ReadOnlyWarehouse

# In a command's variables, these say where the project is on the runner's machine.
_REMOTE_PLACES = ("SL_ROOT", "SL_METADATA", "SL_DATASETS", "SL_DAGS", "SL_TYPES", "SL_MACROS")
# Where nothing can be seen, a table is taken to be as Dagster last recorded it.
_AS_RECORDED = TableState(exists=True)


class WarehouseInspector:
    """Reads one connection of a project, for one attempt at a step or one tick of a sensor.

    Only `require_connection` raises for trouble with the warehouse, since failing a step that has
    written would hide the write. Elsewhere it is a warning, and the checks fail.

    Args:
        project: The project, as it was read when the definitions were loaded.
        connection: The name of the connection that the steps write to.
        overrides: Options to use in place of the project's, by the name of their connection.
    """

    def __init__(
        self, project: Project, connection: str, overrides: Mapping[str, Mapping[str, str]]
    ) -> None:
        self._project = project
        self._connection = connection
        self._overrides = overrides
        # The connections whose last use failed. Only `inspect` tries one of them again, since
        # each try may take many seconds, or count toward locking the user out.
        self._failing: set[str] = set()
        self._warnings: set[str] = set()

    def require_connection(self, command: Command, log: Log) -> None:
        """Raise RunError unless the warehouse can be read, as the command's checks will need."""
        try:
            with self._job(command, log) as job, self._open(job, self._connection) as warehouse:
                # Some clients make no call until they are asked for something.
                target = job.sole_target()
                warehouse.relation_kind(target.schema, target.table)
        except StarlakeError as error:
            raise RunError(
                f"{command.subject} was not run, because Dagster could not check its expectations "
                f"afterwards. {error}\nTo run it unchecked, set the dag option "
                "warehouse_checks: false.",
                retryable=isinstance(error, RunError) and error.retryable,
                started=False,
            ) from None

    def states(
        self, command: Command, tables: Sequence[TableQuery], log: Log, *, wait: bool = True
    ) -> list[TableState]:
        """Say which of the tables exist. The CLI keeps no journal, so no writes are reported."""
        unknown = [_AS_RECORDED] * len(tables)
        if self._connection in self._failing or not self._can_prove_absence():
            return unknown
        try:
            with self._job(command, log) as job, self._open(job, self._connection) as warehouse:
                kinds = [warehouse.relation_kind(each.schema, each.table) for each in tables]
        except StarlakeError as error:
            self._warn(log, f"Dagster cannot look at the tables in the warehouse: {error}")
            return unknown
        return [TableState(exists=kind is not None) for kind in kinds]

    def inspect(self, command: Command, log: Log) -> RunResult:
        """Describe the command's table and evaluate `command.expectations`, without running it."""
        try:
            with self._job(command, log) as job, self._open(job, self._connection) as warehouse:
                return _report(job, command, warehouse)
        except StarlakeError as error:
            verb = "check" if command.expectations else "describe"
            self._warn(log, f"Dagster cannot {verb} the table of {command.subject}: {error}")
            detail = f"It could not be evaluated. {error}"
            failed = (ExpectationResult(call, False, detail) for call in command.expectations)
            return RunResult(expectations=tuple(failed))

    def audit(
        self, command: Command, log: Log, earlier: AuditSnapshot | None = None
    ) -> AuditSnapshot | None:
        """Return the audit rows about the table of a load, or None if they cannot be read.

        With `earlier`, they go as far back as the rows of that snapshot do.
        """
        try:
            with self._job(command, log) as job:
                place = audit_place(job.application, job.reader.environ)
                name = place.connection if place and place.connection else self._connection
                # The audit may also go to files, or to a logging service.
                is_readable = self._engine_of(name) in READABLE_ENGINES
                if place is None or not is_readable or name in self._failing:
                    return None
                ((domain, (table,)),) = job.chosen_tables()
                with self._open(job, name, lambda *_: place.database or None) as warehouse:
                    return read_audit(warehouse, place.schema, domain, table, earlier)
        except StarlakeError as error:
            self._warn(log, f"Dagster cannot read Starlake's audit table: {error}")
            return None

    @contextmanager
    def _job(self, command: Command, log: Log) -> Iterator[CommandJob]:
        """Read the project as the command sees it. Errors in the block are ours, and masked."""
        variables = {k: v for k, v in command.env.items() if k not in _REMOTE_PLACES}
        job = CommandJob(
            parse_arguments(command.args),
            command.root,
            {**os.environ, **variables},
            log,
            session=Session(keep=False),
            storage=Storage(),
            # So that it accepts a connection of any kind. No DuckDB file is opened.
            stands_in=True,
        )
        job.shows_values = bool(command.options.preview_rows)
        for options in self._overrides.values():
            job.secrets = job.secrets.including_connection(options)
        with reported_errors(job, job.subject):
            try:
                yield job
            except QueryError as error:
                raise RunError(str(error)) from None
            except StarlakeError:
                raise
            except Exception as error:  # Drivers raise more than they document.
                raise RunError(f"{type(error).__name__}: {error}") from None

    @contextmanager
    def _open(
        self, job: Job, name: str, database_of: DatabaseOf | None = None
    ) -> Iterator[ReadOnlyWarehouse]:
        known = job.application.connections
        for unknown in self._overrides.keys() - known.keys():
            fix = suggest(unknown, known, "Use a name of application.connections.")
            self._warn(job, f"The warehouse resource has {unknown}, which is no connection. {fix}")
        self._failing.add(name)
        if name not in known:
            raise refusal("The project names no connection for it. Set application.connectionRef.")
        with open_read_only(
            known[name],
            self._overrides.get(name, {}),
            job.reader.root,
            database_of or partial(self._database_of, job),
        ) as warehouse:
            yield warehouse
        self._failing.discard(name)

    def _can_prove_absence(self) -> bool:
        """Return whether a table that Dagster does not find is surely missing.

        Snowflake hides what a role may not read, and Dagster's role may not be the CLI's.
        """
        engine = self._engine_of(self._connection)
        has_own_role = engine == "snowflake" and self._overrides.get(self._connection)
        return engine in READABLE_ENGINES and not has_own_role

    def _engine_of(self, name: str) -> str | None:
        connection = self._project.application.connections.get(name)
        return connection.engine if connection else None

    def _database_of(self, job: Job, schema: str, table: str) -> str | None:
        named, schema = self._named_databases, schema.lower()
        own = named.get((schema, table.lower()), named.get((schema, "")))
        # The command's own variables, such as `SL_DATABASE`, may name another than the project's.
        return own or job.application.database or None

    @cached_property
    def _named_databases(self) -> Mapping[tuple[str, str], str | None]:
        """The `database` of each task, and that of each domain under an empty table name."""
        tasks, domains = self._project.tasks, self._project.domains
        return (
            {(each.domain.lower(), ""): each.database for each in tasks}
            | {(each.final_name.lower(), ""): each.database for each in domains}
            | {(each.domain.lower(), each.table.lower()): each.database for each in tasks}
        )

    def _warn(self, log: Log, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)


def _report(job: CommandJob, command: Command, warehouse: ReadOnlyWarehouse) -> RunResult:
    target = replace(job.sole_target(), database_file=None)
    name, calls = (target.schema, target.table), command.expectations
    if warehouse.relation_kind(*name):
        wanted = command.options.preview_rows
        preview_rows = wanted if wanted and warehouse.can_preview(*name) else 0
        table = inspection.describe(job, target, warehouse, preview_rows)
        return RunResult(
            table=table, expectations=inspection.evaluate(job, target, warehouse, calls)
        )
    # A script need not make the table that it is named for, and its expectations may read others.
    if job.arguments.verb == "transform" and not job.chosen_task().parse_sql:
        return RunResult(expectations=inspection.evaluate(job, target, warehouse, calls))
    detail = f"{warehouse.name(*name)} does not exist, or Dagster's user may not see it."
    job.info(detail)
    return RunResult(expectations=tuple(ExpectationResult(call, False, detail) for call in calls))
