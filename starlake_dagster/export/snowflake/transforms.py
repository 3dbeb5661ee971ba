"""The procedure of a transform."""

from starlake_dagster.export.snowflake.procedures import ProcedureBody
from starlake_dagster.export.snowflake.scripting import CannotExport, nested, run
from starlake_dagster.export.snowflake.tables import NEW_ROWS, TargetTable
from starlake_dagster.export.snowflake.user_sql import Statement, UserSql
from starlake_dagster.model.plan import TransformStep
from starlake_dagster.model.project import Project
from starlake_dagster.planning.outcomes.step_traits import reads_interval
from starlake_dagster.sql.column_types import column_type
from starlake_dagster.sql.write_strategies import completed

_VIEWS = {"VIEW": "VIEW", "MATERIALIZED_VIEW": "MATERIALIZED VIEW"}


def transform_body(project: Project, step: TransformStep, sql: UserSql) -> ProcedureBody:
    """Return the procedure that runs a transform, writes its rows and checks them."""
    task = step.task
    if task.python:
        raise CannotExport("it is a PySpark task", "Run it with the Starlake CLI, from Airflow.")
    if task.sink.path or task.sink.materialized_view == "HYBRID":
        raise CannotExport("its sink is a file or a hybrid table", "Write a table or a view.")
    database = task.database or project.application.database
    target = TargetTable(project, step, sql, (database, task.domain, task.table))
    lines = target.hooks(task.presql)
    if not task.parse_sql:
        lines += target.hooks([task.sql, *task.postsql])
    else:
        statements = sql.statements(task.sql, step.dialect)
        if not statements:
            raise CannotExport("its SQL is empty", "Write a query.")
        lines += run(*(each.sql for each in statements[:-1]))
        lines += _stored(project, step, sql, target, statements[-1])
    lines += [*target.checks.at_the_end(), target.announce()]
    if reads_interval(step):  # Late data gives an empty interval, for which there is nothing to do.
        lines = nested("IF (sl_start_date <> sl_end_date) THEN", lines, "END IF;")
    target.body.lines += lines
    return target.body


def _stored(
    project: Project, step: TransformStep, sql: UserSql, target: TargetTable, query: Statement
) -> list[str]:
    task = step.task
    if kind := _VIEWS.get(task.sink.materialized_view):
        view = f"CREATE OR REPLACE {kind} {target.name} COPY GRANTS AS\n{query.sql}"
        return run(view) + target.hooks(task.postsql)
    typed = {
        each.final_name: column_type(each, project.types, "snowflake")
        for each in task.attributes
        if "type" in each.model_fields_set and task.sync_strategy != "NONE"
    }
    strategy = completed(task.write_strategy, task.primary_key, project.application)
    stamps = sql.stamps(query, step.upstream) if strategy.type == "SCD2" else set()
    if stamps and not query.columns:
        cause = f"SCD2 must not compare {min(stamps)}, which only says when a row was written"
        raise CannotExport(cause, "Name each of the query's columns, in place of *.")
    postsql = target.hooks(task.postsql)
    return [
        # The query is run once, and may read the very table that it writes.
        *run(
            f"CREATE OR REPLACE TEMPORARY TABLE {NEW_ROWS} AS\n{query.sql}",
            f"CREATE TABLE IF NOT EXISTS {target.name} AS SELECT * FROM {NEW_ROWS} LIMIT 0",
        ),
        *target.add_columns(typed),
        *target.write(query.columns, strategy, task.sink.partition, stamps=stamps, after=postsql),
    ]
