"""`starlake-dagster init`."""

import json
from pathlib import Path

import click

from starlake_dagster.cli.common import change_to
from starlake_dagster.errors import StarlakeError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--empty", is_flag=True, help="Start a project with no table, and not the example.")
@click.option(
    "--database",
    type=click.Choice(["duckdb", "postgres"]),
    help="The database of an empty project. It implies --empty. [duckdb]",
)
@click.option("--json", "as_json", is_flag=True, help="List the files as JSON.")
def init(folder: Path, empty: bool, database: str | None, as_json: bool) -> None:
    """Make DIR a project that Dagster can run.

    A Starlake project only gets the Dagster files. Any other folder also gets an example with
    sample data, or with --empty a project of your own. Nothing is overwritten.
    """
    from starlake_dagster.scaffolding import copy_example, write_dagster_files, write_empty_project

    is_project, empty = (folder / "metadata").exists(), empty or database is not None
    if is_project and empty:
        raise StarlakeError(f"{folder} is a project already. Leave out --empty and --database.")
    example = {} if is_project or empty else copy_example(folder)
    files = write_empty_project(folder, database or "duckdb") if empty else {}
    files |= write_dagster_files(folder, on_postgres=database == "postgres")
    if as_json:
        both = (example | files).items()
        written = [str(path) for path, new in both if new]
        kept = [str(path) for path, new in both if not new]
        click.echo(json.dumps({"written": written, "kept": kept}, indent=2))
        return
    if example:
        click.echo(f"wrote  {folder / 'metadata'} and {folder / 'sample-data'}, an example")
    for path, new in files.items():
        click.echo(f"{'wrote' if new else 'kept '}  {path}")
    if database == "postgres":
        click.echo("\nSet PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD to name the database.")
    command = "infer FILE --domain NAME" if empty else "run" if example else "validate"
    click.echo(f"\nNext: {change_to(folder)}starlake-dagster {command}")
    click.echo("For Dagster's UI: dagster dev -w workspace.yaml")
