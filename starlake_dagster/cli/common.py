"""What the commands that read a project share."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from starlake_dagster.errors import Problem
from starlake_dagster.model.branches import BRANCH_VARIABLE, branch_name, chosen_branch

if TYPE_CHECKING:
    from starlake_dagster.model.plan import Plan

Function = TypeVar("Function", bound=Callable[..., None])
Item = TypeVar("Item")


def project_options(command: Function) -> Function:
    """Give a command the options `--root` and `--env`."""
    root = click.option(
        "--root", envvar="SL_ROOT", default=".", metavar="DIR", help="The project. [SL_ROOT, or .]"
    )
    env = click.option("--env", metavar="NAME", help="The Starlake environment. [SL_ENV]")
    return root(env(command))


def branch_option(command: Function) -> Function:
    """Give a command the option `--branch`, and have all that it calls work in that branch."""

    def choose(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
        if name is not None:
            # An empty name, from a variable that is not set, must never mean production.
            context.with_resource(_variable_set(BRANCH_VARIABLE, branch_name(name)))
        return chosen_branch(os.environ)

    text = f"The data branch. [{BRANCH_VARIABLE}, or production]"
    return click.option("--branch", metavar="NAME", callback=choose, help=text)(command)


def interval_options(command: Function) -> Function:
    """Give a command the options `--from` and `--to`."""
    start = click.option("--from", "start", metavar="DATE", help="The first day, or a time.")
    end = click.option("--to", "end", metavar="DATE", help="The last day, or a time. [the latest]")
    return start(end(command))


@contextmanager
def _variable_set(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


def read_plan(root: str, env: str | None, runner: str | None = None) -> "Plan":
    """Read and plan a project, with a spinner on a terminal."""
    from starlake_dagster.planning.planner import load_plan

    with spinner(f"Reading {root}"):
        return load_plan(root, env=env, runner=runner)


def problem_line(problem: Problem) -> str:
    """Return a problem as one line, after its coloured severity."""
    colour = "red" if problem.severity == "error" else "yellow"
    return f"{click.style(problem.severity, fg=colour)}: {problem}"


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as `1 error` or `2 errors`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def spinner(label: str) -> AbstractContextManager[object]:
    """Show a spinner while a block runs, if standard error is a terminal."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.text import Text

    return Console(stderr=True).status(Text(label))


def with_progress(items: Iterable[Item], count: int, label: str) -> Iterable[Item]:
    """Show a progress bar while the items are gone through, if standard error is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, label, count, console=Console(stderr=True), transient=True)


def change_to(folder: str | Path) -> str:
    """Return the shell's `cd FOLDER && `, or nothing if that is the working directory."""
    return "" if Path(folder).resolve() == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
