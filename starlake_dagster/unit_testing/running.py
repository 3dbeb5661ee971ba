"""Runs unit tests: fills an empty database, runs the step there, and judges its table."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path

import duckdb

from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.errors import Problem, ProjectError, StarlakeError
from starlake_dagster.metadata.files import read_text
from starlake_dagster.metadata.settings import SANDBOX_VARIABLE
from starlake_dagster.model.command import RunResult
from starlake_dagster.model.plan import Key, LoadStep, Plan, Step, dotted
from starlake_dagster.planning.options.databases import database_file
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.triggers.intervals import (
    BEGINNING,
    Interval,
    day_options,
    interval_options,
)
from starlake_dagster.runners.in_process import InProcessRunner
from starlake_dagster.sql.expectations import with_table_name
from starlake_dagster.sql.quoting import literal, qualified
from starlake_dagster.unit_testing.cases import FilesOfTest, UnitTest, files_of
from starlake_dagster.unit_testing.database import (
    RowDifference,
    check_columns,
    compare,
    create_table,
)
from starlake_dagster.unit_testing.input_types import InputTypes
from starlake_dagster.unit_testing.row_files import read_rows
from starlake_dagster.unit_testing.sandboxes import Sandbox, Sandboxes

# The interval of a test, unless its options give another. It is fixed, so that tests repeat.
_ALL_TIME = Interval(BEGINNING, datetime(2100, 1, 1, tzinfo=timezone.utc))
_QUERY = re.compile(r"(?is)(\s|\(|--[^\n]*\n|/\*.*?\*/)*(select|with|from)\b")
_MOST_THREADS = 4
_ROWS_SHOWN = 5


@dataclass
class UnitTestResult:
    """What a test found. With an `error` it could not be run to its end."""

    test: UnitTest
    error: str | None = None
    differences: list[RowDifference] = field(default_factory=list)
    failed_expectations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def passed(self) -> bool:
        return not (self.error or self.differences or self.failed_expectations)

    # It is the log of the test's step too.
    def info(self, msg: str, /) -> None:
        """Ignore the engine's account of its progress."""

    def warning(self, msg: str, /) -> None:
        """Keep a warning of the engine, to show with the result."""
        self.warnings.append(msg)


class UnitTestRunner:
    """Runs tests of one project. `options` are variables, as Starlake's `--options` gives them."""

    def __init__(self, plan: Plan, options: Mapping[str, str]) -> None:
        self._project = plan.project
        self._planner = IncrementPlanner(plan)
        self._sandboxes = Sandboxes()
        self._options = interval_options(_ALL_TIME) | day_options(_ALL_TIME, "UTC") | dict(options)
        self._input_types = InputTypes(plan, self._options)

    def run_all(self, tests: Sequence[UnitTest]) -> Iterator[UnitTestResult]:
        """Run tests side by side, and yield their results in order. The project is not written."""
        # Threads are enough, since most of a test's time is spent inside DuckDB.
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            yield from pool.map(self._run_one, tests)
        finally:
            pool.shutdown(cancel_futures=True)
            self._sandboxes.close()
            self._input_types.close()

    def _run_one(self, test: UnitTest) -> UnitTestResult:
        result, start = UnitTestResult(test), time.perf_counter()
        try:
            if test.step is None or test.problem:
                raise ProjectError(*filter(None, [test.problem]))
            if test.step.problems:
                raise ProjectError(*test.step.problems)
            files = files_of(test, self._project.root)
            name, reusable = self._database_name(test.step), _only_makes_tables(test.step, files)
            with self._sandboxes.lend(name, reusable=reusable) as sandbox:
                self._run(test.step, files, sandbox, result)
        except (StarlakeError, OSError) as error:
            result.error = self._project.secrets.mask(str(error))
        result.seconds = time.perf_counter() - start
        return result

    def _run(
        self, step: Step, files: FilesOfTest, sandbox: Sandbox, result: UnitTestResult
    ) -> None:
        connection, file = sandbox.connection, sandbox.file
        with _blamed_on(self._project.application_file):
            connection.execute(f"SET TimeZone = {literal(self._project.application.timezone)}")
        for table, rows_file in files.starting_rows.items():
            self._create_input(connection, table, rows_file)
        if isinstance(step, LoadStep):
            self._deliver(files, file.parent / "stage" / step.domain.name)
        try:
            self._judge_expectations(step, self._run_step(step, file, result), result)
        except StarlakeError as error:
            raise StarlakeError(f"{error}{_missing_inputs(step, files, result.test)}") from None
        for rows_file, query_file in files.expected.items():
            if difference := self._compare(connection, step, rows_file, query_file):
                result.differences.append(difference)

    def _database_name(self, step: Step) -> str:
        """DuckDB names a database after its file, and the project's SQL may use that name."""
        application = self._project.application
        connection = application.connections.get(step.connection)
        file = database_file(application, connection, self._project.root, embedded=True)
        return file.name if file else "duckdb.db"

    def _create_input(self, connection: duckdb.DuckDBPyConnection, table: Key, file: str) -> None:
        given = read_rows(self._project.root, file)
        shape, types = self._input_types.of_table(table)
        if shape.complete:
            check_columns(given, [column.name for column in shape.columns.values()])
        with _blamed_on(file):
            create_table(connection, (table[0], table[1]), given, types)

    def _deliver(self, files: FilesOfTest, stage: Path) -> None:
        """Stage the incoming files, dated so that they are loaded in the order of their names."""
        stage.mkdir(parents=True)
        long_ago = time.time() - 3600
        for number, (name, file) in enumerate(files.incoming.items()):
            shutil.copyfile(self._project.root / file, stage / name)
            os.utime(stage / name, (long_ago + number / 100,) * 2)

    def _run_step(self, step: Step, file: Path, log: UnitTestResult) -> RunResult:
        """Run a step once in the sandbox, and publish its rows whatever its checks say."""
        own = _own_expectations(step)
        step = replace(step, expectations=tuple(e for e in step.expectations if e.expect in own))
        if not isinstance(step, LoadStep):
            # The table may have starting rows, to which a task with no strategy must still add.
            strategy = step.task.write_strategy
            strategy = strategy.model_copy(update={"type": strategy.type})
            step = replace(step, task=step.task.model_copy(update={"write_strategy": strategy}))
        request = EngineRequest(
            variables=lambda _: self._options,
            publish_anyway=True,
            may_lack_inputs=True,
            preview_rows=_ROWS_SHOWN,
        )
        env = {SANDBOX_VARIABLE: str(file)}
        outcome = InProcessRunner().run_step(
            step, request, self._planner, log, options=self._options, env=env
        )
        if outcome.status in ("blocked", "refused"):
            raise StarlakeError(outcome.message)
        return outcome.result

    def _judge_expectations(self, step: Step, run: RunResult, result: UnitTestResult) -> None:
        blocking = _own_expectations(step)
        for check in run.expectations:
            if not check.passed:
                kept = result.failed_expectations if blocking[check.expect] else result.warnings
                kept.append(f"The expectation {check.expect} failed. {check.detail}")

    def _compare(
        self, connection: duckdb.DuckDBPyConnection, step: Step, file: str, query_file: str | None
    ) -> RowDifference | None:
        root, table = self._project.root, qualified(*step.key[:2])
        expected, query, lists_columns = read_rows(root, file), f"FROM {table}", False
        if query_file:
            text = read_text(str(root / query_file), query_file)
            text = self._project.templates.render(text, query_file, self._options).rstrip("; \n")
            lists_columns = not _QUERY.match(text)
            query = f"SELECT {text}\nFROM {table}" if lists_columns else text
            query = with_table_name(query, table, "duckdb")
        with _blamed_on(query_file or file):
            return compare(connection, query, expected, may_have_more=lists_columns)


def _only_makes_tables(step: Step, files: FilesOfTest) -> bool:
    """Return whether a test surely leaves nothing but tables, in schemas that can be dropped."""
    source = step.table if isinstance(step, LoadStep) else step.task
    is_script = not isinstance(step, LoadStep) and (
        not step.task.parse_sql or ";" in step.task.sql.rstrip("; \n")
    )
    in_main = any(table[0] == "main" for table in (step.key, *files.starting_rows))
    has_queries = any(files.expected.values())
    return not (source.presql or source.postsql or is_script or in_main or has_queries)


def _own_expectations(step: Step) -> dict[str, bool]:
    """Return the calls that the step's file has, each with whether it blocks."""
    written = (step.table if isinstance(step, LoadStep) else step.task).expectations
    active = sorted((e for e in written if e in step.expectations), key=lambda e: e.fail_on_error)
    return {each.expect: each.fail_on_error for each in active}


def _missing_inputs(step: Step, files: FilesOfTest, test: UnitTest) -> str:
    absent = sorted(
        {dotted(key[:2]) for key in step.upstream if key[:2] not in files.starting_rows}
    )
    names = ", ".join(f"{name}.csv" for name in absent)
    return f"\n{test.folder}: does not give every table that is read. Add {names}." if names else ""


@contextmanager
def _blamed_on(file: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        reason = " ".join(str(error).split("\nLINE ")[0].split())
        raise ProjectError(Problem(file, f"cannot be used: {reason}")) from None
