"""`starlake-dagster test`."""

from pathlib import Path
from textwrap import indent

import click

from starlake_dagster.cli.changed import earlier_plan
from starlake_dagster.cli.common import counted, project_options, read_plan, with_progress
from starlake_dagster.errors import StarlakeError


@click.command("test")
@project_options
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--since", metavar="REF", help="Run only the tests of what changed since a revision.")
@click.option(
    "--options", metavar="K=V,K2=V2", help="Variables for the SQL, as Starlake takes them."
)
@click.option(
    "--junit",
    "--junit-xml",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a JUnit XML report to this file.",
)
def unit_tests(
    root: str,
    env: str | None,
    names: tuple[str, ...],
    since: str | None,
    options: str | None,
    junit: Path | None,
) -> None:
    """Run the unit tests in metadata/tests. Exits with 1 if any does not pass.

    Each test runs in a throwaway DuckDB database, whatever the project's warehouse. A NAME is a
    domain, domain.table, domain.table.test or a test's own name, and may hold *.
    """
    from starlake_dagster.planning.options.option_strings import parse_option_string
    from starlake_dagster.unit_testing.cases import find_tests, select_tests
    from starlake_dagster.unit_testing.reports import explanation, junit_xml
    from starlake_dagster.unit_testing.running import UnitTestRunner

    plan = read_plan(root, env)
    tests = select_tests(find_tests(plan), names)
    if since is not None:
        from starlake_dagster.planning.changes import changed_assets, is_folder_edited

        with earlier_plan(plan, since, env) as before:
            keys = {change.key for change in changed_assets(before, plan)}
            # A test whose step is gone is kept, since the change may be what broke it.
            tests = [
                test
                for test in tests
                if test.step is None
                or test.step.key in keys
                or is_folder_edited(before, plan, test.folder)
            ]
    runner = UnitTestRunner(plan, parse_option_string(options) if options else {})
    results = list(with_progress(runner.run_all(tests), len(tests), "Running tests"))
    explanations = [plan.project.secrets.mask(explanation(result)) for result in results]
    for result, text in zip(results, explanations, strict=True):
        word = "passed" if result.passed else "error" if result.error else "failed"
        colour = "green" if result.passed else "red"
        click.echo(f"{click.style(word.ljust(6), fg=colour)}  {result.test.name}")
        if text:
            click.echo(indent(text, " " * 8))
    failed = sum(not result.passed for result in results)
    click.echo(f"{counted(len(results), 'test')}: {len(results) - failed} passed, {failed} failed.")
    if junit:
        _write(junit, junit_xml(results, explanations))
    raise SystemExit(1 if failed else 0)


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise StarlakeError(f"{file} cannot be written: {error.strerror}.") from None
