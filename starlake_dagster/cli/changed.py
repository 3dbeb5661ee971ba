"""`starlake-dagster changed`."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from starlake_dagster.cli.common import problem_line, project_options, read_plan, spinner
from starlake_dagster.errors import errors_in

if TYPE_CHECKING:
    from starlake_dagster.model.plan import Key, Plan
    from starlake_dagster.planning.changes import Change


@click.command()
@project_options
@click.option("--since", required=True, metavar="REF", help="The git revision to compare with.")
@click.option("--json", "as_json", is_flag=True, help="Add the reasons and the changed columns.")
def changed(root: str, env: str | None, since: str, as_json: bool) -> None:
    """Print the assets that a change affects, with everything downstream.

    It compares the files as they are now, committed or not, with a git revision. The output is
    one line for `starlake-dagster run`, which is empty if nothing has changed.
    """
    from starlake_dagster.planning.changes import changed_assets

    plan = read_plan(root, env)
    for problem in errors_in(plan.problems):
        click.echo(problem_line(problem), err=True)
    with earlier_plan(plan, since, env) as before:
        changes = changed_assets(before, plan)
        selection = ",".join(_selector(change.key) for change in changes)
        if as_json:
            report = {"selection": selection, **_details(before, plan, changes)}
            click.echo(json.dumps(report, indent=2, ensure_ascii=False))
        else:
            click.echo(selection)


@contextmanager
def earlier_plan(plan: "Plan", revision: str, env: str | None) -> Iterator["Plan"]:
    """Lend the project's plan at a git revision, and say so if there is none to compare with."""
    from starlake_dagster.planning.changes import plan_at

    with ExitStack() as stack:
        with spinner(f"Reading {revision}"):
            before = stack.enter_context(plan_at(plan, revision, env))
        if errors_in(before.problems) and not before.steps:
            click.echo(f"No project can be loaded at {revision}, so every asset is new.", err=True)
        yield before


def _selector(key: "Key") -> str:
    """Write an asset key as Dagster's selection syntax wants it."""
    path = "/".join(key)
    return path if re.fullmatch(r"[A-Za-z0-9_/]+", path) else f'key:"{path}"'


def _details(before: "Plan", after: "Plan", changes: list["Change"]) -> dict[str, Any]:
    from starlake_dagster.planning.changes import column_changes

    columns = column_changes(before, after, [change.key for change in changes])
    assets = [
        {
            "key": "/".join(key),
            "reasons": reasons,
            "removed_columns": columns[key].removed,
            "retyped_columns": [column._asdict() for column in columns[key].retyped],
        }
        for key, reasons in changes
    ]
    removed = ["/".join(key) for key in before.steps if key not in after.steps]
    return {"assets": assets, "removed_assets": removed}
