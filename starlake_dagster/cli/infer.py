"""`starlake-dagster infer`."""

import os
import shlex
from pathlib import Path

import click

from starlake_dagster.cli.common import change_to, counted, project_options, spinner


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--domain", required=True, metavar="NAME", help="The domain, new or not.")
@click.option("--table", metavar="NAME", help="The table. [from the file's name]")
@click.option("--encoding", metavar="NAME", help="The file's encoding. [the domain's, or UTF-8]")
@click.option(
    "--header/--no-header", default=None, help="Whether a CSV file has a header. [inferred]"
)
@click.option("--sheet", metavar="NAME", help="A workbook's sheet. [the only one with data]")
@click.option("--entry", metavar="GLOB", help="The file in a zip archive. [its only one]")
@project_options
def infer(
    file: Path,
    domain: str,
    table: str | None,
    encoding: str | None,
    header: bool | None,
    sheet: str | None,
    entry: str | None,
    root: str,
    env: str | None,
) -> None:
    """Write a table's YAML from a sample FILE in CSV, xlsx, JSON or Parquet, packed or not.

    The domain's YAML is written too if it is new, and in an empty folder so is a project that
    runs on DuckDB with no Java. A type that the table needs is added to types.sl.yml. Nothing is
    overwritten, and no value of the sample is copied.
    """
    from starlake_dagster.engine.inference.project_files import add_table
    from starlake_dagster.scaffolding import empty_project_files

    with spinner(f"Reading {file}"):
        added = add_table(
            file,
            root=Path(root),
            env=env,
            domain_name=domain,
            table_name=table,
            encoding=encoding,
            with_header=header,
            new_project=empty_project_files("duckdb"),
            options={
                key: value for key, value in {"sheet": sheet, "entry": entry}.items() if value
            },
        )
    keys = added.table.keys
    for warning in added.table.warnings:
        click.echo(f"{click.style('warning', fg='yellow')}: {warning}", err=True)
    for path in added.written:
        click.echo(f"wrote  {_shown(path)}")
    click.echo(
        f"\n{added.domain}.{keys['name']} has {counted(len(keys['attributes']), 'column')}, which "
        f"fit the sample's {counted(added.table.rows, 'row')}. It appends each file whose name "
        f"matches {keys['pattern']}"
    )
    if "://" in added.landing:
        click.echo(f"\nNext, deliver its files to {added.landing}")
    elif file.resolve().parent != Path(added.landing).resolve():
        landing, sample = (shlex.quote(_shown(place)) for place in (added.landing, file))
        click.echo(f"\nNext, deliver the sample:\n  mkdir -p {landing} && cp -p {sample} {landing}")
    click.echo(f"\nTo load it:\n  {change_to(_shown(root))}starlake-dagster run")


def _shown(path: str | Path) -> str:
    """Return a path from the working directory if it lies under that, and else in full."""
    full = Path(os.path.abspath(path))
    shown = str(full.relative_to(Path.cwd()) if full.is_relative_to(Path.cwd()) else full)
    return f"./{shown}" if shown.startswith("-") else shown
