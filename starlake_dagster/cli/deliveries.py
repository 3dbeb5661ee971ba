"""`starlake-dagster deliveries`."""

from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import click

from starlake_dagster.cli.common import branch_option, project_options, read_plan
from starlake_dagster.cli.output import cell_text, print_json, print_table
from starlake_dagster.cli.run import carry_out
from starlake_dagster.errors import StarlakeError

if TYPE_CHECKING:
    from starlake_dagster.model.plan import LoadStep, Plan

_SHOWN = ("number", "file", "fate", "accepted", "rejected", "time")


@click.command()
@click.argument("table")
@project_options
@branch_option
@click.option(
    "--withdraw",
    multiple=True,
    metavar="DELIVERY",
    help="Take a delivery out for good, by its number or its file's name.",
)
@click.option(
    "--take-over",
    is_flag=True,
    help="Make this database the one that may move the table's files. TABLE may then hold *.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def deliveries(
    table: str,
    root: str,
    env: str | None,
    branch: str | None,
    withdraw: tuple[str, ...],
    take_over: bool,
    as_json: bool,
) -> None:
    """List the files that the load TABLE has met, with their numbers, row counts and fates."""
    from starlake_dagster.cli.databases import step_named
    from starlake_dagster.model.plan import LoadStep
    from starlake_dagster.planning.run_request import RunRequest

    plan = read_plan(root, env)
    if branch and (take_over or withdraw):
        raise StarlakeError("A data branch only reads production's files. Leave out the branch.")
    if take_over and withdraw:
        raise StarlakeError("Give --take-over first, and --withdraw in a second command.")
    if take_over:
        _take_over(plan, table, as_json)
        return
    step = step_named(plan, table)
    if not isinstance(step, LoadStep):
        raise StarlakeError(f"{step.name} is a transform, and only a load has deliveries.")
    if not step.dag.capabilities.in_process:
        raise StarlakeError(
            f"Only the built-in engine records deliveries, and {step.name} has the runner "
            f"{step.dag.runner}. If it was loaded with another, set SL_DAGSTER_RUNNER to that one."
        )
    if withdraw:
        chosen = [int(each) if each.isdecimal() else each for each in withdraw]
        request = RunRequest({step.key: True}, env, withdraw={step.key: chosen})
        carry_out(plan, request, verbose=False, as_json=as_json)
        if not as_json and any(step.key in each.upstream for each in plan.steps.values()):
            click.echo(f"What reads it follows at its next run: starlake-dagster run {table}+")
        return
    listed = _listed(plan, step)
    if as_json:
        print_json(listed)
    elif not listed:
        click.echo(f"{step.name} has had no delivery yet.")
    else:
        print_table(_SHOWN, ([each[name] for name in _SHOWN] for each in listed))
        for each in (each for each in listed if each["fate"] == "failed"):
            click.echo(f"\n{each['number']} failed: {cell_text(each['failure'])}")


def _listed(plan: "Plan", step: "LoadStep") -> list[dict[str, Any]]:
    from starlake_dagster.cli.databases import opened
    from starlake_dagster.engine.lookups import deliveries_of

    if step.database_file and not step.database_file.exists():
        return []
    with opened(plan, step) as database:
        found = deliveries_of(*database)
    zone = ZoneInfo(step.dag.options.timezone)
    return [
        {
            "number": each.number,
            "file": each.name,
            "fate": each.fate,
            "accepted": each.accepted,
            "rejected": each.rejected,
            "ignored": each.ignored,
            "time": datetime.fromtimestamp(int(each.loaded_at), zone).isoformat(" "),
            "failure": each.failure,
        }
        for each in sorted(found, key=lambda each: each.number)
    ]


def _take_over(plan: "Plan", selection: str, as_json: bool) -> None:
    from starlake_dagster.cli.databases import job_for
    from starlake_dagster.engine.ownership import FileOwner
    from starlake_dagster.model.plan import LoadStep
    from starlake_dagster.planning.graph.selection import assets_selected

    steps = (plan.steps[key] for key in assets_selected(plan, selection))
    loads = [step for step in steps if isinstance(step, LoadStep)]
    if not loads:
        raise StarlakeError(f'"{selection}" names no load.')
    owners = {}
    for step in loads:
        job = job_for(plan, step)
        if step.dag.capabilities.stands_in:
            if not job.owns_files(job.load_target(step.domain, step.table)):
                raise StarlakeError(
                    f"A DuckDB file that stands in for {step.engine} moves no file."
                )
        owner = FileOwner.of_step(job.storage, plan, step)
        owner.take_over()
        owners[step.name] = owner.database
    if as_json:
        print_json([{"table": name, "owner": owner} for name, owner in owners.items()])
    else:
        print_table(("table", "owner of its files"), owners.items())
