"""Runs a transform's SQL, and writes its result to its table."""

from collections.abc import Collection, Mapping

from starlake_dagster.engine.access import apply_access
from starlake_dagster.engine.column_fitting import IncomingRows
from starlake_dagster.engine.column_names import matching_names, missing_from
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.engine.tables import WritableTable, history_types, storable, uses_own_table
from starlake_dagster.engine.write_rules import WriteRules, check_keys
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.column_types import UnknownType, column_type
from starlake_dagster.sql.scripts import QUERY_KEYWORDS, ScriptStatement
from starlake_dagster.sql.stamp_columns import load_stamps, query_stamps
from starlake_dagster.sql.type_changes import is_text
from starlake_dagster.sql.write_strategies import (
    TIMED,
    StrategyError,
    completed,
)
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse


def check_runnable(job: Job, task: Task) -> None:
    """Refuse what needs Spark, and warn of what works here but not in the Starlake CLI."""
    if task.python:
        cause = f"{task.identity} is a PySpark task, which this runner cannot run"
        raise ProjectError(Problem(task.python, cause, "Run it with the Starlake CLI."))
    if task.uses_macros:
        job.warning(f"{task.body_file} calls a macro. The Starlake CLI would fail on that.")
    if task.sink.path or task.sink.format:
        job.warning(f"{task.file}: this runner writes a table, not the files of its sink.")


class TransformWriter:
    """Runs a transform's SQL and stores the result, within the caller's transaction.

    One transaction may hold many writes, such as one for each interval.

    Example:
        with warehouse.transaction():
            created = TransformWriter(job, task, target, warehouse).write(anew=False)
    """

    def __init__(self, job: Job, task: Task, target: Target, warehouse: Warehouse) -> None:
        if job.branch and task.makes_view:
            # A view would keep production's tables from being altered, and change along with them.
            sink = task.sink.model_copy(update={"materialized_view": "TABLE"})
            strategy = WriteStrategy(type="OVERWRITE")
            task = task.model_copy(update={"sink": sink, "write_strategy": strategy})
        self._job = job
        self._task = task
        self._target = target
        self._warehouse = warehouse
        self._sql = ProjectSql(job, target, warehouse, [task.body_file or task.file, task.file])
        self._strategy = completed(task.write_strategy, task.primary_key, job.application)
        # Why the columns of a query that reads its own table could not be found.
        self._obstacle = ""

    def write(
        self,
        *,
        anew: bool,
        truncate: bool = False,
        replacing: str | None = None,
        shows_values: bool = True,
    ) -> bool:
        """Run `presql`, the query and `postsql`. Return whether the table starts from nothing.

        Args:
            anew: Give the table what it would hold if it had never been written.
            truncate: Delete the stored rows once the query has run, whatever the strategy.
            replacing: A SQL condition on the table. Its rows are deleted before any SQL runs.
            shows_values: Whether an error may quote the key that the query gives twice.
        """
        table = self._table()
        table.enter_schema()
        if replacing and not anew and table.columns:
            table.delete_rows(replacing)
        try:
            if not self._task.parse_sql:
                created = self._run_script(table, anew)
            elif self._task.makes_view:
                created = self._define_view(table, anew)
            else:
                created = self._run_query(table, anew, truncate, shows_values)
        except (StrategyError, UnknownType) as error:
            raise ProjectError(Problem(self._task.file, str(error))) from None
        self._sql.run(self._task.postsql)
        apply_access(self._job, self._task, self._target, self._warehouse)
        return created

    def _run_script(self, table: WritableTable, anew: bool) -> bool:
        """Run a task that has `parseSQL: false`. Return whether it made its table anew."""
        scripts, label = [*self._task.presql, self._task.sql], self._target.label
        if not (anew and table.kind):
            self._sql.run(scripts)
            return False

        def create() -> None:
            self._sql.run(scripts)
            if not self._table().kind:
                cause = f"its script does not create {label}, so full_refresh would lose it"
                raise self._problem(cause, "Run it without full_refresh.")

        self._job.info(f"The full refresh drops {label}, for the script to create it.")
        table.editor.replace(create)
        return True

    def _define_view(self, table: WritableTable, anew: bool) -> bool:
        query = self._run_up_to_query()
        if table.columns and not anew:
            cause = f"{self._target.label} is a table, and the task makes a view"
            raise self._problem(cause, "If its rows are no longer needed, use full_refresh.")
        is_stored = self._task.sink.materialized_view == "MATERIALIZED_VIEW"
        with self._sql.locating_errors(query):
            table.editor.define_view(query.sql, materialized=is_stored)
        return True

    def _run_query(
        self, table: WritableTable, anew: bool, truncate: bool, shows_values: bool
    ) -> bool:
        """Store the result of the task's query. Return whether the table starts from nothing."""
        # A query that reads its own table, to find where it left off, must find it empty.
        if anew and table.columns:
            table.delete_rows()
        is_first = anew or not table.columns
        needs_table = is_first and self._uses_own_table() and not self._stand_up(table)
        query = self._run_up_to_query()
        if self._task.presql or ";" in self._task.sql:
            table = self._table()
            # Its `presql` may have created the table, with the columns that it wants.
            is_first = anew or not table.columns or (is_first and self._uses_own_table())
        if needs_table and not self._stand_up(table):
            cause = f"it reads {self._target.label} before that exists, and its columns are unknown"
            cause += self._obstacle
            raise self._problem(cause, "List them with their types under `attributes`.")
        strategy = self._strategy
        if not table.kind and strategy.type in ("APPEND", "OVERWRITE") and strategy.on == "TARGET":
            with self._sql.locating_errors(query):
                table.create_as(query.sql)
            table.add_columns(self._declared_columns())
            return True
        with self._sql.locating_errors(query):
            result = self._warehouse.store_result("sl_result", query.sql)
        typed = {name.lower() for name in self._declared_columns()}
        rows = IncomingRows(result, self._warehouse.columns_of(result), typed=typed)
        rules = WriteRules(strategy, self._task.sink.partition, stamps=self._stamps(query))
        check_keys(self._warehouse, rows, rules, shows_values=shows_values)
        if is_first or strategy.type == "OVERWRITE":
            self._start_empty(table, rows)
        else:
            self._sync_columns(table, rows.columns)
            if truncate:
                table.delete_rows()
        if ignored := table.write(rows, rules):
            self._job.info(f"{self._target.label} has newer rows for {ignored} of the query's.")
        return is_first

    def _run_up_to_query(self) -> ScriptStatement:
        self._sql.run(self._task.presql)
        query = self._sql.run_up_to_query(self._task.sql)
        if query.keyword not in QUERY_KEYWORDS:
            fix = "End it with one, or set `parseSQL: false` to run it as written."
            raise self._problem("its SQL does not end with a query", fix)
        return query

    def _uses_own_table(self) -> bool:
        return uses_own_table([*self._task.presql, self._task.sql], self._target)

    def _stand_up(self, table: WritableTable) -> bool:
        """Give a query that reads its own table an empty one. Return whether there now is one."""
        from starlake_dagster.sql.self_reads import without_own_table

        warehouse, target, columns = self._warehouse, self._target, {}
        for last in self._sql.split(self._task.sql)[-1:]:
            query = self._sql.resolved(last).sql
            if rest := without_own_table(query, (target.schema, target.table), warehouse.dialect):
                try:
                    columns = warehouse.columns_of_query(rest)
                except QueryError as error:
                    # It may read what `presql` has yet to make, or be faulty in another way.
                    if error.kind == "machine":
                        raise
                    self._obstacle = f" ({error})"
        declared = self._declared_columns()
        if columns := missing_from(columns, declared) | declared:
            columns = self._with_history(columns)
            if table.columns:
                table.add_columns(storable(columns))
            else:
                table.start_empty(columns)
        return bool(table.columns)

    def _start_empty(self, table: WritableTable, rows: IncomingRows) -> None:
        def keeps_type(column: str, kind: str) -> bool:
            source = matching_names([column], rows.columns)[column]
            return (
                is_text(rows.columns[source])
                and not is_text(kind)
                and column in table.editor.owners_columns().relied_on
                and self._warehouse.values_survive(
                    rows.relation, source, rows.columns[source], kind
                )
            )

        columns = {**rows.columns, **missing_from(self._declared_columns(), rows.columns)}
        hooks = (*self._task.presql, *self._task.postsql)
        table.start_empty(self._with_history(columns), keeps_type=keeps_type, hooks=hooks)

    def _sync_columns(self, table: WritableTable, columns: Mapping[str, str]) -> None:
        """Add and drop the columns of a table that keeps its rows, as `syncStrategy` says."""
        task, declared = self._task, self._declared_columns()
        table.add_columns(declared)
        if declared and task.sync_strategy == "ALL":
            kept = [self._warehouse.stored_name(each.final_name) for each in task.attributes]
            kept += history_types(self._warehouse, self._strategy)
            table.drop_columns(list(missing_from(table.columns, kept)))
        if new := missing_from(columns, table.columns):
            cause = f"the query has columns that {self._target.label} lacks: {', '.join(new)}"
            fix = "List them with their types under `attributes`, or use full_refresh."
            raise self._problem(cause, fix)

    def _declared_columns(self) -> dict[str, str]:
        """Return the columns to which `attributes` gives a type, unless `syncStrategy` is NONE."""
        task = self._task
        return dict(
            self._warehouse.stored_column(
                each.final_name, column_type(each, self._job.reader.types, "duckdb")
            )
            for each in task.attributes
            if "type" in each.model_fields_set and task.sync_strategy != "NONE"
        )

    def _with_history(self, columns: Mapping[str, str]) -> dict[str, str]:
        return {**columns, **missing_from(history_types(self._warehouse, self._strategy), columns)}

    def _stamps(self, query: ScriptStatement) -> Collection[str]:
        if self._strategy.type not in TIMED:
            return ()
        sources = (each.source for found in self._job.catalog().writers.values() for each in found)
        loads = (source[1] for source in sources if not isinstance(source, Task))
        inherited = (name for load in loads for name in load_stamps(load.attributes))
        return query_stamps(query.sql, self._warehouse.dialect, inherited)

    def _table(self) -> WritableTable:
        return WritableTable(self._warehouse, self._target, self._job)

    def _problem(self, cause: str, fix: str) -> ProjectError:
        return ProjectError(Problem(self._task.file, cause, fix))
