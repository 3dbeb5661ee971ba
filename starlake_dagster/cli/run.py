"""`starlake-dagster run`."""

import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from starlake_dagster.cli.common import (
    branch_option,
    counted,
    interval_options,
    problem_line,
    project_options,
    read_plan,
)
from starlake_dagster.cli.output import print_json, print_table
from starlake_dagster.errors import StarlakeError, errors_in
from starlake_dagster.garbage_collection import full_collections_deferred

if TYPE_CHECKING:
    from starlake_dagster.model.plan import Plan
    from starlake_dagster.orchestration.terminal_run import Listener, TableResult
    from starlake_dagster.planning.run_request import RunRequest

# Messages give their advice as run config, which suits Dagster's UI.
_FLAGS = {
    "full_refresh": "--full-refresh",
    "ignore_failed_checks": "--ignore-failed-checks",
    "interval_start": "--from",
    "interval_end": "--to",
    "withdraw": "`deliveries TABLE --withdraw`",
}


@click.command()
@click.argument("selection", nargs=-1)
@project_options
@branch_option
@interval_options
@click.option("--full-refresh", is_flag=True, help="Build the tables again from nothing.")
@click.option(
    "--ignore-failed-checks",
    is_flag=True,
    help="Run and publish the assets that are named exactly, even if a blocking check fails.",
)
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and run nothing.")
@click.option("--verbose", "-v", is_flag=True, help="Print the log of each step.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def run(
    selection: tuple[str, ...],
    root: str,
    env: str | None,
    branch: str | None,
    start: str | None,
    end: str | None,
    full_refresh: bool,
    ignore_failed_checks: bool,
    dry_run: bool,
    verbose: bool,
    as_json: bool,
) -> None:
    """Materialize the SELECTION, or every asset. Exits with 1 if one fails.

    A selection is a list such as `sales.orders+` (with all that is downstream), `+kpi.revenue`
    (with all that is upstream), `sales.*` or `tag:core`, or the output of `changed`.
    """
    from starlake_dagster.planning.graph.selection import assets_selected
    from starlake_dagster.planning.run_request import RunRequest, interval_between

    if full_refresh and start:
        raise StarlakeError("--full-refresh builds all time. Leave out either it or --from.")
    plan = read_plan(root, env)
    assets = dict.fromkeys(plan.steps, False)
    if selection:
        assets = assets_selected(plan, " ".join(selection))
    if branch:  # A table that several steps write needs them all to be built from nothing.
        tables = {key[:2] for key in assets}
        assets = {key: assets.get(key, False) for key in plan.steps if key[:2] in tables}
    for key in assets:
        interval_between(start, end, plan.steps[key])  # A bad date stops all before it begins.
    request = RunRequest(assets, env, branch, start, end, full_refresh, ignore_failed_checks)
    if ignore_failed_checks and not any(assets.values()):
        raise StarlakeError("--ignore-failed-checks needs the name of an asset, as domain.table.")
    if dry_run:
        from starlake_dagster.cli.dry_run import print_forecasts

        print_forecasts(plan, request, as_json=as_json)
    else:
        carry_out(plan, request, verbose=verbose, as_json=as_json)


def carry_out(plan: "Plan", request: "RunRequest", *, verbose: bool, as_json: bool) -> None:
    """Run what is requested, print a line for each table, and exit with 1 if one has failed."""
    of_steps = {problem for step in plan.steps.values() for problem in step.problems}
    for problem in errors_in(each for each in plan.problems if each not in of_steps):
        click.echo(problem_line(problem), err=True)
    results: list[TableResult] = []
    if request.assets:
        # The project's problems are printed above, or with the steps that they stop.
        logging.getLogger("dagster.starlake").disabled = True
        # Nearly all that Dagster builds lives as long as the process, so walking it is wasted.
        atexit.register(gc.freeze)
        with _progress(len(request.assets), verbose) as listener, full_collections_deferred():
            from starlake_dagster.orchestration.terminal_run import run_assets

            results = run_assets(plan, request, listener)
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        _print_results(results, request.branch)
    if any(each.status in ("failed", "not run") or each.checks_failed for each in results):
        raise SystemExit(1)


@contextmanager
def _progress(count: int, verbose: bool) -> Iterator["Listener"]:
    """Lend a listener that prints warnings and, on a terminal, shows which step is running."""
    from rich.console import Console
    from rich.text import Text

    with ExitStack() as stack:
        status, started = None, set[str]()
        if sys.stderr.isatty():
            # Dagster may redirect standard error into a run's log, where a spinner does not belong.
            terminal = os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding)
            console = Console(file=stack.enter_context(terminal))
            status = stack.enter_context(console.status("Starting Dagster"))

        def listen(table: str, level: int, message: str | None) -> None:
            if message is None:
                started.add(table)
                if status:
                    status.update(Text(f"{table} ({len(started)} of {count})"))
            elif level >= (logging.INFO if verbose else logging.WARNING):
                line = f"{'warning: ' if level >= logging.WARNING else ''}{_about(table, message)}"
                line = f"{line} {_flags_for(message)}".rstrip()
                if status:
                    status.console.print(Text(line), soft_wrap=True)
                else:
                    click.echo(line, err=True)

        yield listen


def _print_results(results: "list[TableResult]", branch: str | None) -> None:
    if not results:
        click.echo("Nothing is selected, so nothing was run.")
        return
    for result in results:
        if result.status == "failed":
            click.echo(
                f"{click.style('error', fg='red')}: {_about(result.table, result.message)}\n",
                err=True,
            )
    said = " ".join(result.message for result in results if result.status == "failed")
    if flags := _flags_for(said):
        click.echo(f"{flags}\n", err=True)
    print_table(("table", "result", "total rows", "time", "checks"), map(_row, results))
    statuses = [result.status for result in results]
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
    place = f" in the branch {branch}" if branch else ""
    click.echo(f"{counted(len(results), 'table')}{place}: {counts}.")


def _flags_for(message: str) -> str:
    """Name the flags that stand for the run config in a message, if it names any."""
    flags = [
        f"{name} is {flag}" for name, flag in _FLAGS.items() if re.search(rf"\b{name}\b", message)
    ]
    return f"On the command line, the run config {' and '.join(flags)}." if flags else ""


def _about(table: str, message: str) -> str:
    return message if message.startswith(table) else f"{table}: {message}"


def _row(result: "TableResult") -> tuple[str, ...]:
    checks = [f"{len(result.checks_passed)} passed"] if result.checks_passed else []
    checks += [f"{name} failed" for name in result.checks_failed]
    checks += [f"{name} warns" for name in result.checks_warning]
    rows = "" if result.rows is None else f"{result.rows:,}"
    seconds = "" if result.seconds is None else f"{result.seconds:.1f} s"
    return result.table, result.status, rows, seconds, ", ".join(checks)
