"""The runners `duckdb` and `native`, which run steps on the built-in engine, in this process."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from starlake_dagster.engine import lookups
from starlake_dagster.engine.arguments import parse_arguments
from starlake_dagster.engine.command_job import CommandJob
from starlake_dagster.engine.job import Job, Session, reported_errors
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.engine.step import run_step
from starlake_dagster.model.branches import chosen_branch
from starlake_dagster.model.capabilities import BUILT_IN_RUNNERS
from starlake_dagster.model.command import Command, Log, RunResult
from starlake_dagster.model.plan import Step
from starlake_dagster.model.table_state import TableQuery, TableState
from starlake_dagster.planning.options.environment import PLACES, command_env
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.duckdb.warehouse import DuckDBWarehouse

# One item for each open `session()` block of this process. They are all the same session.
_open_sessions: list[Session] = []
_sessions_guard = threading.Lock()


class InProcessRunner:
    """Runs steps in this process, and inspects their tables.

    `duckdb` writes to a local file whatever the connection, and `native` to the database that the
    connection names. `storage` reaches the folders, which may be in a bucket.
    """

    def __init__(self, runner_name: str = "duckdb", storage: Storage | None = None) -> None:
        self.capabilities = BUILT_IN_RUNNERS[runner_name]
        self._storage = storage or Storage()

    def run_step(
        self,
        step: Step,
        request: EngineRequest,
        planner: IncrementPlanner,
        log: Log,
        *,
        options: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        job_id: str = "",
    ) -> StepOutcome:
        """Run one step of the planner's plan. See `engine.step.run_step`.

        `options` are a load's variables for this run, and `env` adds to those of the process.
        """
        project = planner.plan.project
        variables = {k: v for k, v in command_env(project, step.dag).items() if k not in PLACES}
        job = Job(
            project.root,
            {**os.environ, "SL_JOB_ID": job_id, **variables, **(env or {})},
            log,
            options=options,
            env=project.env,
            session=_current_session(),
            storage=self._storage,
            stands_in=self.capabilities.stands_in,
        )
        job.is_as_planned = not (options or env or step.dag.options.sl_env_var)
        if job.is_as_planned:
            job.use_catalog(lambda: planner.catalog)
        return run_step(step, request, job, planner)

    def run(self, command: Command, log: Log) -> RunResult:
        """Run a command as the Starlake CLI would. A pre-load check with a sentinel does this."""
        from starlake_dagster.engine.commands import run_command

        with self._job(command.args, command.root, command.env, log) as job:
            return RunResult(output=run_command(job))

    def run_command_line(self, args: Sequence[str], root: Path, log: Log) -> str:
        """Run a command as the Starlake CLI would, and return what that prints at its end."""
        from starlake_dagster.engine.commands import run_command

        with self.session(), self._job(args, root, {}, log) as job:
            return run_command(job)

    def inspect(self, command: Command, log: Log) -> RunResult:
        """Describe the command's table and evaluate `command.expectations`, without running it."""
        with self._job(command.args, command.root, command.env, log) as job:
            return lookups.inspect(job, command)

    def states(
        self, command: Command, tables: Sequence[TableQuery], log: Log, *, wait: bool = True
    ) -> list[TableState]:
        """Answer each query from the command's database. Without `wait`, raise DatabaseBusy."""
        file = command.database_file
        if file is None or chosen_branch({**os.environ, **command.env}):
            with self._job(command.args, command.root, command.env, log) as job:
                target = job.sole_target(file)
                if target.has_database:
                    with job.warehouse(target) as warehouse:
                        ProjectSql(job, target, warehouse).set_up_session(settings_only=True)
                        return lookups.table_states(warehouse, tables, job)
        if file is None or not file.exists():
            return [TableState(False)] * len(tables)
        with _current_session().duckdb.database(file, log, wait=wait) as database:
            return lookups.table_states(DuckDBWarehouse(database), tables)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Keep databases open between commands until the block ends, for the whole process.

        A DuckDB file is also closed after half a second with no command, and other processes'
        steps still get their turn.
        """
        with _sessions_guard:
            session = _open_sessions[0] if _open_sessions else Session(keep=True)
            _open_sessions.append(session)
        try:
            yield
        finally:
            with _sessions_guard:
                _open_sessions.pop()
                if not _open_sessions:
                    session.close()

    @contextmanager
    def _job(
        self, args: Sequence[str], root: Path, env: Mapping[str, str], log: Log
    ) -> Iterator[CommandJob]:
        job = CommandJob(
            parse_arguments(args),
            root,
            {**os.environ, **env},
            log,
            session=_current_session(),
            storage=self._storage,
            stands_in=self.capabilities.stands_in,
        )
        with reported_errors(job, job.subject):
            yield job


def _current_session() -> Session:
    with _sessions_guard:
        return _open_sessions[0] if _open_sessions else Session(keep=False)
