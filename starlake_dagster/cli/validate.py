"""`starlake-dagster validate`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from starlake_dagster.cli.common import (
    counted,
    problem_line,
    project_options,
    read_plan,
    with_progress,
)
from starlake_dagster.errors import Problem, ProjectError, errors_in

if TYPE_CHECKING:
    from starlake_dagster.model.plan import Plan


@click.command()
@project_options
@click.option("--json", "as_json", is_flag=True, help="Print problems and pipelines as JSON.")
@click.option("--quiet", "-q", is_flag=True, help="Print the problems only.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
def validate(root: str, env: str | None, as_json: bool, quiet: bool, strict: bool) -> None:
    """List every problem, and explain each pipeline. Exits with 1 on errors.

    It also follows the declared columns through every transform, and warns of a column that does
    not exist or is ambiguous. It opens no database.
    """
    from starlake_dagster.planning.validation.likely_mistakes import notes_on
    from starlake_dagster.planning.validation.pipeline_summary import summary_of
    from starlake_dagster.planning.validation.run_errors import with_refused_keys

    try:
        plan = read_plan(root, env)
    except ProjectError as error:
        problems, totals = error.problems, "The project cannot be loaded"
        pipelines, notes = [], []
    else:
        problems = with_refused_keys(plan) + _further_problems(plan)
        pipelines = [summary_of(plan, each) for each in plan.pipelines]
        notes = [plan.project.secrets.mask(note) for note in notes_on(plan)]
        totals = f"{counted(len(plan.steps), 'asset')}, {len(plan.externals)} external"
        totals += f", {counted(len(pipelines), 'pipeline')}"
    errors = len(errors_in(problems))
    failed = bool(problems if strict else errors)
    if as_json:
        report = {"valid": not failed, "problems": list(map(asdict, problems))}
        click.echo(json.dumps(report | {"pipelines": pipelines, "notes": notes}, indent=2))
    else:
        for text in () if quiet else (*map(_described, pipelines), *notes):
            click.echo(text)
        for problem in problems:
            click.echo(problem_line(problem))
        warnings = counted(len(problems) - errors, "warning")
        click.echo(f"{totals}: {counted(errors, 'error')}, {warnings}.")
    raise SystemExit(1 if failed else 0)


def _further_problems(plan: "Plan") -> tuple[Problem, ...]:
    """Look for the problems that would take too long to find each time a project is loaded."""
    from starlake_dagster.planning.validation.addresses import malformed_addresses
    from starlake_dagster.planning.validation.columns import ProjectColumns
    from starlake_dagster.planning.validation.likely_mistakes import likely_mistakes
    from starlake_dagster.planning.validation.run_errors import run_errors

    problems = [*run_errors(plan), *malformed_addresses(plan), *likely_mistakes(plan)]
    columns = ProjectColumns(plan)
    for step in with_progress(plan.steps.values(), len(plan.steps), "Checking columns"):
        problems += columns.check(step)
    return plan.project.secrets.mask_problems(problems)


def _described(pipeline: dict[str, Any]) -> str:
    title = click.style(pipeline["name"], bold=True)
    lines = [
        f"{title}: {counted(len(pipeline['assets']), 'asset')}, from {pipeline['dag_file']}",
        f"  runner   {pipeline['runner']}, from {pipeline['runner_from']}",
        f"  trigger  {pipeline['trigger']}",
    ]
    for name, option in pipeline["options"].items():
        origin = "" if option["from"] == pipeline["dag_file"] else f", from {option['from']}"
        unused = "" if "dagster" in option["honoured_by"] else " (not used by Dagster)"
        if not unused and option["runner"] not in (None, pipeline["runner"]):
            unused = f" (for the {option['runner']} runner)"
        lines.append(f"  option   {name} = {option['value']}{origin}{unused}")
    return "\n".join(lines) + "\n"
