"""`starlake-dagster query` and `starlake-dagster preview`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from starlake_dagster.cli.common import (
    Function,
    branch_option,
    counted,
    interval_options,
    project_options,
    read_plan,
    spinner,
)
from starlake_dagster.cli.output import print_json, print_table
from starlake_dagster.errors import ProjectError, StarlakeError

if TYPE_CHECKING:
    from starlake_dagster.engine.querying import Rows


def _row_options(command: Function) -> Function:
    limit = click.option(
        "--limit",
        type=click.IntRange(0),
        default=50,
        show_default=True,
        metavar="N",
        help="The most rows to show, or 0 for all.",
    )
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
    return limit(as_json(command))


@click.command()
@click.argument("sql")
@project_options
@branch_option
@click.option("--connection", metavar="NAME", help="[the one that most assets are written to]")
@_row_options
def query(
    sql: str,
    root: str,
    env: str | None,
    branch: str | None,
    connection: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show the rows of a query on the project's database. It cannot write.

    With `-` for SQL, the query is read from standard input.
    """
    from starlake_dagster.cli.databases import opened, step_on_connection
    from starlake_dagster.engine.querying import run_query

    sql = sys.stdin.read() if sql == "-" else sql
    plan = read_plan(root, env)
    with spinner("Querying"), opened(plan, step_on_connection(plan, connection)) as database:
        rows = run_query(*database, sql, limit or None)
    _print_rows(rows, as_json)


@click.command()
@click.argument("asset")
@project_options
@branch_option
@interval_options
@click.option("--sql", "as_sql", is_flag=True, help="Print the rendered SQL, and run nothing.")
@_row_options
def preview(
    asset: str,
    root: str,
    env: str | None,
    branch: str | None,
    start: str | None,
    end: str | None,
    as_sql: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Run the present SQL of the transform ASSET and show its first rows. It writes nothing."""
    from starlake_dagster.cli.databases import job_for, opened, step_named
    from starlake_dagster.engine.querying import preview_transform
    from starlake_dagster.model.plan import TransformStep
    from starlake_dagster.planning.run_request import (
        interval_between,
        latest_interval,
        variables_of,
    )

    plan = read_plan(root, env)
    step = step_named(plan, asset)
    if not isinstance(step, TransformStep) or step.task.python:
        raise StarlakeError(
            f"{step.name} is not a SQL transform. "
            f'For its rows, use: starlake-dagster query "SELECT * FROM {step.name}"'
        )
    variables = variables_of(step, interval_between(start, end, step) or latest_interval(step))
    job = job_for(plan, step, variables)
    task = job.reader.find_task(step.task.identity) or step.task
    if task.problems:
        raise ProjectError(*job.secrets.mask_problems(task.problems))
    if as_sql:
        scripts = (script.strip().rstrip(";") for script in (*task.presql, task.sql, *task.postsql))
        text = job.secrets.mask("\n;\n".join(scripts))
        click.echo(json.dumps({"sql": text}, ensure_ascii=False) if as_json else text)
        return
    with spinner(f"Running {step.name}"), opened(plan, step, variables) as database:
        rows = preview_transform(
            database.job, task, database.target, database.warehouse, limit or None
        )
    _print_rows(rows, as_json)


def _print_rows(result: "Rows", as_json: bool) -> None:
    from starlake_dagster.warehouse.read_only import as_text

    if not as_json:
        print_table(result.columns, map(as_text, result.rows))
    elif len(set(result.columns)) < len(result.columns):
        raise StarlakeError("Two columns have the same name, which JSON cannot show. Rename one.")
    else:
        print_json([dict(zip(result.columns, row, strict=True)) for row in result.rows])
    if result.has_more:
        first = counted(len(result.rows), "row")
        click.echo(f"Only the first {first}. For all of them, add --limit 0.", err=True)
    elif not (result.rows or as_json):
        click.echo("No rows.", err=True)
