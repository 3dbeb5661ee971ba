"""The `jobs` mapping: options for each transform, which may depend on the run's interval."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any

from starlake_dagster.errors import RunError, StarlakeError, suggest
from starlake_dagster.model.names import RUN_VARIABLE
from starlake_dagster.model.plan import Plan, TransformStep
from starlake_dagster.planning.options.option_strings import parse_option_string
from starlake_dagster.planning.triggers.intervals import (
    Interval,
    day_options,
    interval_options,
    stamp,
)


def option_values(options: Any, interval: Interval) -> dict[str, str]:
    """Read `k=v,k2=v2` or a mapping. Either, or any value, may be a function of the interval."""
    options = options(interval) if callable(options) else options
    if not options:
        return {}
    if isinstance(options, str):
        return parse_option_string(options)
    if not isinstance(options, Mapping):
        raise RunError("Options must be text such as k=v,k2=v2, or a mapping.", retryable=False)
    values = {name: each(interval) if callable(each) else each for name, each in options.items()}
    return {str(name): _text(value) for name, value in values.items()}


def interval_variables(step: TransformStep, interval: Interval) -> dict[str, str]:
    """Return the variables that hold a run's interval: as moments, and as local days."""
    return interval_options(interval) | day_options(interval, step.dag.options.timezone)


def unset_variables(step: TransformStep, values: Mapping[str, str]) -> Iterator[str]:
    """Tell of each variable that the step's SQL names, and that nothing gives a value."""
    task, given = step.task, {*values, *step.dag.options.sl_env_var}
    named = RUN_VARIABLE.findall(" ".join((*task.presql, task.sql, *task.postsql)))
    # Starlake defines variables of its own, which all start alike.
    for name in sorted(n for n in set(named) - given if not n.lower().startswith("sl_")):
        near = get_close_matches(name, sorted(given.difference(named)), n=1, cutoff=0.7)
        fix = f"The option {near[0]} may be misspelt." if near else "Give it in run config or jobs."
        yield f"{step.files[0]} uses the variable {name}, which has no value here. {fix}"


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return stamp(value) if isinstance(value, datetime) else "" if value is None else str(value)


class JobOptions:
    """The `jobs` argument of `build_definitions`, checked against the project's transforms."""

    def __init__(self, plan: Plan, jobs: Mapping[str, Any]) -> None:
        known = {task.identity.lower() for task in plan.project.tasks} if jobs else set()
        for name, entry in jobs.items():
            if name.lower() not in known:
                fix = suggest(name, known, "Name a transform as domain.task.")
                raise StarlakeError(f"jobs names {name}, which is no transform. {fix}")
            if isinstance(entry, Mapping) and entry.keys() != {"options"}:
                raise StarlakeError(f'Write jobs["{name}"] as {{"options": ...}}.')
        self._jobs = {name.lower(): entry for name, entry in jobs.items()}

    def of(self, step: TransformStep, interval: Interval) -> dict[str, str]:
        entry = self._jobs.get(step.name.lower())
        entry = entry(interval) if callable(entry) else entry
        wrapped = isinstance(entry, Mapping) and "options" in entry
        return option_values(entry["options"] if entry and wrapped else entry, interval)
