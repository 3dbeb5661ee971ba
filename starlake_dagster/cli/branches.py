"""`starlake-dagster branches`."""

from collections import defaultdict

import click

from starlake_dagster.cli.common import counted, project_options, read_plan
from starlake_dagster.cli.output import print_json, print_table
from starlake_dagster.errors import StarlakeError, first_few, suggest
from starlake_dagster.model.branches import branch_name


@click.command()
@project_options
@click.option("--drop", metavar="NAME", help="Remove this branch, with all its tables.")
@click.option("--json", "as_json", is_flag=True, help="Print the branches as JSON.")
def branches(root: str, env: str | None, drop: str | None, as_json: bool) -> None:
    """List the data branches, or remove one."""
    from starlake_dagster.cli.databases import one_step_per_database, opened
    from starlake_dagster.engine.branches import drop_branch, list_branches, without_records

    drop = None if drop is None else branch_name(drop)
    plan = read_plan(root, env)
    found: dict[str, list[str]] = defaultdict(list)
    for step in one_step_per_database(plan):
        with opened(plan, step) as database:
            for name, tables in list_branches(database.warehouse).items():
                found[name] += map(".".join, without_records(tables))
                if name == drop:
                    drop_branch(database.warehouse, name)
    if drop and drop not in found:
        fix = suggest(drop, found, "`starlake-dagster branches` lists them.")
        raise StarlakeError(f"There is no data branch {drop}. {fix}")
    if as_json:
        print_json(
            [{"branch": name, "tables": found[name]} for name in ([drop] if drop else found)]
        )
    elif drop:
        click.echo(f"Dropped the branch {drop}, with {counted(len(found[drop]), 'table')}.")
    elif found:
        print_table(("branch", "tables"), ((name, first_few(each)) for name, each in found.items()))
    else:
        click.echo("There is no data branch. `starlake-dagster run --branch NAME` makes one.")
