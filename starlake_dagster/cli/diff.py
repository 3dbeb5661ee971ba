"""`starlake-dagster diff`."""

import html
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from starlake_dagster.cli.common import branch_option, counted, project_options, read_plan, spinner
from starlake_dagster.cli.output import cell_text, print_json, print_table
from starlake_dagster.errors import StarlakeError

if TYPE_CHECKING:
    from starlake_dagster.engine.diffing import Example, TableDiff
    from starlake_dagster.model.plan import Plan, Step

_HEADER = ("table", "added", "removed", "changed", "unchanged", "compared by")
_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_LONGEST_VALUE = 80


@click.command()
@project_options
@branch_option
@click.option(
    "--examples",
    type=click.IntRange(0, 100),
    default=3,
    show_default=True,
    metavar="N",
    help="The rows to show of each kind of change.",
)
@click.option("--markdown", is_flag=True, help="Print a comment for a pull request.")
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
def diff(
    root: str, env: str | None, branch: str | None, examples: int, markdown: bool, as_json: bool
) -> None:
    """Compare each table of a data branch with production: its columns, and its rows by key."""
    if branch is None:
        raise StarlakeError("Name a data branch with --branch. `branches` lists them.")
    plan = read_plan(root, env)
    diffs = sorted(_compare(plan, branch, examples), key=lambda each: each.table)
    if as_json:
        print_json([asdict(each) for each in diffs])
    elif not diffs:
        click.echo(f"The branch {branch} has no table. `starlake-dagster branches` lists them all.")
    elif markdown:
        click.echo("\n".join(_as_markdown(branch, diffs)))
    else:
        print_table(_HEADER, map(_counts, diffs))
        for each in diffs:
            if lines := list(_details(each)):
                click.secho(f"\n{each.table}", bold=True)
                click.echo("\n".join(f"  {line}" for line in lines))


def _compare(plan: "Plan", branch: str, examples: int) -> "Iterator[TableDiff]":
    from starlake_dagster.cli.databases import one_step_per_database, opened
    from starlake_dagster.engine.branches import list_branches, without_records
    from starlake_dagster.engine.diffing import diff_table
    from starlake_dagster.engine.transforms.built_time import rows_of_built_time
    from starlake_dagster.model.plan import TransformStep
    from starlake_dagster.planning.outcomes.increments import IncrementPlanner

    planner = IncrementPlanner(plan)
    for step in one_step_per_database(plan):
        with opened(plan, step) as (job, _, warehouse):
            for domain, table in without_records(list_branches(warehouse).get(branch, {})):
                writer = plan.steps.get((domain.lower(), table.lower()))
                condition, note = "true", None
                if isinstance(writer, TransformStep) and not writer.problems:
                    condition, note = rows_of_built_time(writer, job, warehouse, planner)
                with spinner(f"Comparing {domain}.{table}"):
                    compared = diff_table(
                        warehouse,
                        (domain, table),
                        (job.schema_for(domain), table),
                        key=_key_of(writer) if writer else (),
                        examples=examples,
                        condition=condition,
                    )
                compared.notes += [note] if note else []
                yield compared


def _key_of(step: "Step") -> tuple[str, ...]:
    from starlake_dagster.model.plan import LoadStep

    if isinstance(step, LoadStep):
        key = step.table.primary_key or step.table.metadata.write_strategy.key
        renamed = {each.name.lower(): each.final_name for each in step.attributes}
        return tuple(renamed.get(name.lower(), name) for name in key)
    return step.task.primary_key or step.task.write_strategy.key


def _counts(diff: "TableDiff") -> tuple[str, ...]:
    numbers = (diff.added, diff.removed, diff.changed, diff.unchanged)
    return diff.table, *(f"{n:,}" for n in numbers), ", ".join(diff.key) or "whole rows"


def _details(diff: "TableDiff") -> Iterator[str]:
    lines = [
        *diff.notes,
        *(f"+ column {name} {kind}" for name, kind in diff.columns_added.items()),
        *(f"- column {name} {kind}" for name, kind in diff.columns_removed.items()),
        *(f"~ column {name} {old} -> {new}" for name, (old, new) in diff.columns_retyped.items()),
        *(f"{name} differs in {counted(n, 'row')}" for name, n in diff.columns_changed.items()),
        *map(_example_line, diff.examples),
    ]
    return map(cell_text, lines)


def _example_line(example: "Example") -> str:
    row = ", ".join(f"{name}={_value(value)}" for name, value in example.row.items())
    changes = (
        f"{name} {_value(old)} -> {_value(new)}" for name, (old, new) in example.changes.items()
    )
    return f"{_SIGNS[example.change]} {row}{': ' if example.changes else ''}{', '.join(changes)}"


def _value(text: str | None) -> str:
    if text is None:
        return "NULL"
    shown = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
    return f"'{shown}'" if text in ("", "NULL") or text != text.strip() else shown


def _as_markdown(branch: str, diffs: "list[TableDiff]") -> Iterator[str]:
    differing = sum(each.differs for each in diffs)
    yield f"### The data branch `{branch}` changes {differing} of {counted(len(diffs), 'table')}\n"
    yield f"| {' | '.join(_HEADER)} |\n|---|--:|--:|--:|--:|---|"
    for each in diffs:
        cells = (re.sub(r"([\\|`*\[<@])", r"\\\1", cell_text(cell)) for cell in _counts(each))
        yield f"| {' | '.join(cells)} |"
    for each in diffs:
        if text := "\n".join(_details(each)):
            # No value can close a fence that is longer than any run of backticks in it.
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            yield f"\n<details><summary>{html.escape(each.table)}</summary>\n"
            yield f"{fence}diff\n{text}\n{fence}\n\n</details>"
