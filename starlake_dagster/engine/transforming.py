"""`transform`: runs one task's SQL in one transaction."""

import json

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import Journal, refuse_if_written_meanwhile
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.engine.tables import IncomingRows, WritableTable, missing_from
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.table_state import AWAITED_TABLES_VARIABLE
from starlake_dagster.model.tasks import Task
from starlake_dagster.sql.column_types import UnknownType, column_type
from starlake_dagster.sql.scripts import ScriptStatement
from starlake_dagster.sql.write_strategies import StrategyError, completed, history_columns
from starlake_dagster.warehouse.interface import Warehouse

_QUERY_WORDS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "(")
_RESULT = "sl_result"


def check_runnable(job: Job, task: Task) -> None:
    """Refuse what needs Spark, and warn of what works here but not in the Starlake CLI."""
    if task.python:
        cause = f"{task.identity} is a PySpark task, which this runner cannot run"
        raise ProjectError(Problem(task.python, cause, "Run it with the Starlake CLI."))
    if task.uses_macros:
        job.warning(f"{task.body_file} calls a macro. The Starlake CLI would fail on that.")
    if task.sink.path or task.sink.format:
        job.warning(f"{task.file}: this runner writes a table, not the files of its sink.")


def transform(job: Job, task: Task, target: Target, warehouse: Warehouse) -> None:
    """Run a task with its hooks, and record the write in the journal: all of it, or nothing."""
    for schema, table in json.loads(job.reader.environ.get(AWAITED_TABLES_VARIABLE, "[]")):
        warehouse.wait_for_table(schema, table, job)
    warehouse.lock_table(target.schema, target.table, job)
    refuse_if_written_meanwhile(job, target, warehouse)
    ProjectSql(
        job, target, warehouse, [task.body_file or task.file, task.file]
    ).prepare_connection()
    journal = Journal(job, target, warehouse)
    with warehouse.transaction():
        exists = warehouse.relation_kind(target.schema, target.table)
        anew = job.full_refresh and (not exists or journal.may_rebuild())
        writer = TransformWriter(job, task, target, warehouse)
        created = writer.write(anew=anew, truncate="truncate" in job.arguments.flags)
        journal.record(created=created, rebuilt=job.full_refresh)


class TransformWriter:
    """Runs a transform's SQL and stores the result, within the caller's transaction.

    One transaction may hold many writes, such as one for each interval.

    Example:
        with warehouse.transaction():
            created = TransformWriter(job, task, target, warehouse).write(anew=False)
    """

    def __init__(self, job: Job, task: Task, target: Target, warehouse: Warehouse) -> None:
        self._job = job
        self._task = task
        self._target = target
        self._warehouse = warehouse
        self._sql = ProjectSql(job, target, warehouse, [task.body_file or task.file, task.file])
        self._strategy = completed(task.write_strategy, task.primary_key, job.application)

    def write(self, *, anew: bool, truncate: bool = False, replacing: str | None = None) -> bool:
        """Run `presql`, the query and `postsql`. Return whether the table starts from nothing.

        Args:
            anew: Give the table what it would hold if it had never been written.
            truncate: Delete the stored rows once the query has run, whatever the strategy.
            replacing: A SQL condition on the table. Its rows are deleted before any SQL runs.
        """
        self._warehouse.create_missing(self._target.schema, {})
        self._warehouse.use_schema(self._target.schema)
        if replacing and not anew and (table := self._table()).columns:
            self._warehouse.execute(f"DELETE FROM {table.name} WHERE {replacing}")
        try:
            if self._task.parse_sql:
                created = self._run_query(anew, truncate)
            else:
                created = self._run_script(anew)
        except (StrategyError, UnknownType) as error:
            raise ProjectError(Problem(self._task.file, str(error))) from None
        self._sql.run(self._task.postsql)
        return created

    def _run_script(self, anew: bool) -> bool:
        """Run a task that has `parseSQL: false`. Return whether it made its table anew."""
        scripts, target = [*self._task.presql, self._task.sql], self._target
        if not (anew and self._table().kind):
            self._sql.run(scripts)
            return False
        with self._warehouse.restructuring(target.schema, target.table):
            self._table().drop()
            self._job.info(f"The full refresh drops {target.label}, for the script to create it.")
            self._sql.run(scripts)
            if not self._table().kind:
                cause = f"its script does not create {target.label}, so full_refresh would lose it"
                raise self._problem(cause, "Run it without full_refresh.")
        return True

    def _run_query(self, anew: bool, truncate: bool) -> bool:
        """Store the result of the task's query. Return whether the table was created."""
        if anew and (old := self._table()).columns:
            # A query that reads its own table, to find where it left off, must find no row.
            old.delete_rows()
        self._sql.run(self._task.presql)
        query = self._sql.run_up_to_query(self._task.sql)
        if query.keyword not in _QUERY_WORDS:
            fix = "End it with one, or set `parseSQL: false` to run it as written."
            raise self._problem("its SQL does not end with a query", fix)
        table = self._table()
        plain = self._strategy.type in ("APPEND", "OVERWRITE") and self._strategy.on == "TARGET"
        if self._task.sink.materialized_view in ("VIEW", "MATERIALIZED_VIEW"):
            if table.columns and not anew:
                cause = f"{self._target.label} is a table, and the task makes a view"
                raise self._problem(cause, "If its rows are no longer needed, use full_refresh.")
            with self._sql.locating_errors(query):
                table.create_view(query.sql)
        elif plain and not table.kind:
            with self._sql.locating_errors(query):
                table.create_as(query.sql)
        else:
            self._write(table, query, anew, truncate)
        return table.created

    def _write(
        self, table: WritableTable, query: ScriptStatement, anew: bool, truncate: bool
    ) -> None:
        # The query may read the very table that it writes.
        result = self._warehouse.temporary_name(_RESULT)
        with self._sql.locating_errors(query):
            self._warehouse.execute(f"CREATE TEMP TABLE {_RESULT} AS {query.sql}")
        columns = self._warehouse.columns_of(result)
        if anew or not table.columns or not self._fit_columns(table, columns):
            table.create(columns)
        table.write(
            IncomingRows(result, columns),
            self._strategy,
            self._task.sink.partition,
            truncate=truncate,
        )
        self._warehouse.execute(f"DROP TABLE {result}")

    def _fit_columns(self, table: WritableTable, columns: dict[str, str]) -> bool:
        """Change the table's columns as the task allows. Return false if it must be made anew."""
        declared, label = self._apply_sync_strategy(table), self._target.label
        new = missing_from(columns, table.columns)
        gone = {} if declared else missing_from(table.columns, columns)
        if self._strategy.type == "OVERWRITE" and (new or gone):
            self._job.warning(
                f"The columns of {label} have changed ({', '.join([*new, *gone])}), so the "
                "table is made anew. The Starlake CLI would fail on that."
            )
            return False
        if new:
            cause = f"the query has columns that {label} lacks: {', '.join(new)}"
            fix = "List them with their types under `attributes`, or use full_refresh."
            raise self._problem(cause, fix)
        return True

    def _apply_sync_strategy(self, table: WritableTable) -> bool:
        """Add and drop columns as `syncStrategy` says. Return whether the task declares any."""
        task, types = self._task, self._job.reader.types
        typed = [attribute for attribute in task.attributes if "type" in attribute.model_fields_set]
        if not typed or task.sync_strategy == "NONE":
            return False
        table.add_columns(
            dict(
                self._warehouse.stored_column(each.final_name, column_type(each, types, "duckdb"))
                for each in typed
            )
        )
        if task.sync_strategy == "ALL":
            kept = [each.final_name for each in task.attributes]
            kept += history_columns(self._strategy)
            table.drop_columns(list(missing_from(table.columns, kept)))
        return True

    def _table(self) -> WritableTable:
        return WritableTable(self._warehouse, self._target, self._job)

    def _problem(self, cause: str, fix: str) -> ProjectError:
        return ProjectError(Problem(self._task.file, cause, fix))
