"""The `starlake-dagster` command. Only `run` imports Dagster."""

from typing import Any

import click

from starlake_dagster.cli.branches import branches
from starlake_dagster.cli.changed import changed
from starlake_dagster.cli.deliveries import deliveries
from starlake_dagster.cli.diff import diff
from starlake_dagster.cli.export import export
from starlake_dagster.cli.graph import graph
from starlake_dagster.cli.infer import infer
from starlake_dagster.cli.init import init
from starlake_dagster.cli.query import preview, query
from starlake_dagster.cli.run import run
from starlake_dagster.cli.unit_tests import unit_tests
from starlake_dagster.cli.validate import validate
from starlake_dagster.errors import StarlakeError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StarlakeError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        init,
        infer,
        validate,
        run,
        query,
        preview,
        deliveries,
        diff,
        branches,
        unit_tests,
        changed,
        graph,
        export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dagster-starlake", prog_name="starlake-dagster")
def main() -> None:
    """Start, check, run, explore and export a Starlake project.

    For Dagster's UI: dagster dev -w workspace.yaml
    """
