"""The `export` command. What it needs is imported only when it runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from starlake_dagster.cli.common import problem_line, project_options, read_plan

if TYPE_CHECKING:
    from starlake_dagster.export.report import ExportReport

DEFAULT_FOLDER = "metadata/dags/generated"


@click.command()
@project_options
@click.option(
    "--target",
    type=click.Choice(["airflow", "snowflake"]),
    help="Export the whole project to this target, whatever its templates name.",
)
@click.option(
    "--outputDir",
    "output_dir",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Where to write. Default: {DEFAULT_FOLDER} in the project.",
)
@click.option("--clean", is_flag=True, help="Remove generated files that this export leaves out.")
@click.option("--domains", is_flag=True, help="Export the loads. Default: loads and transforms.")
@click.option("--tasks", is_flag=True, help="Export the transforms. Default: loads and transforms.")
@click.option(
    "--tags", multiple=True, metavar="A,B", help="Keep the steps that have one of these tags."
)
@click.option("--check", is_flag=True, help="Write nothing, and exit with 1 if a file is stale.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
def export(
    *,
    root: str,
    env: str | None,
    target: Literal["airflow", "snowflake"] | None,
    output_dir: Path | None,
    clean: bool,
    domains: bool,
    tasks: bool,
    tags: tuple[str, ...],
    check: bool,
    as_json: bool,
) -> None:
    """Write Airflow DAGs and Snowflake task graphs.

    Each dag file's template names its target. Those for Dagster need no export. What has a
    problem is left out and reported, and the exit code is 1. The rest is written, except
    that a file from an earlier export is kept if it would lose a step.

    \b
    Examples:
      starlake-dagster export --clean
      starlake-dagster export --target airflow --outputDir dags
      starlake-dagster export --tasks --tags finance --check
    """
    from starlake_dagster.export.exporter import export_project
    from starlake_dagster.export.selection import ExportFilter

    wanted = frozenset(filter(None, map(str.strip, ",".join(tags).split(","))))
    if tags and not wanted:
        raise click.BadParameter("Name a tag, or leave the flag out.", param_hint="--tags")
    # No runner takes part on Snowflake, so what one cannot do must not count.
    plan = read_plan(root, env, "duckdb" if target == "snowflake" else None)
    selection = ExportFilter(
        target=target,
        loads=domains or not tasks,
        transforms=tasks or not domains,
        tags=wanted,
    )
    folder = output_dir or plan.project.root / DEFAULT_FOLDER
    outcome = export_project(plan, selection, folder, clean=clean, check=check)
    if as_json:
        click.echo(json.dumps(outcome.as_json(), indent=2))
    else:
        _print(outcome)
    if not outcome.ok:
        raise SystemExit(1)


def _print(outcome: "ExportReport") -> None:
    for problem in outcome.problems:
        click.echo(problem_line(problem), err=True)
    for line in outcome.lines():
        click.echo(line)
