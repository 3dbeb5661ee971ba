"""Estimates whether a run ends sooner in one process, or with a process for each step."""

from collections.abc import Collection, Hashable, Mapping
from graphlib import TopologicalSorter
from typing import TypeVar

from starlake_dagster.model.plan import LoadStep, Plan, Step

Node = TypeVar("Node", bound=Hashable)
# What it costs to start a step's process from a fork server, and to load the definitions there.
_START_SECONDS, _START_SECONDS_AN_ASSET = 1.0, 0.003
# What a step that has never run is taken to need, if nothing bounds its work.
UNBOUNDED_SECONDS = 30.0


def has_unbounded_work(plan: Plan, step: Step) -> bool:
    """Return whether a step reads outside tables or runs statements of its own."""
    source = step.table if isinstance(step, LoadStep) else step.task
    is_script = not isinstance(step, LoadStep) and not step.task.parse_sql
    reads_outside = any(key not in plan.steps for key in step.upstream)
    return bool(source.presql or source.postsql or is_script or reads_outside)


def gains_from_processes(
    seconds: Mapping[Node, float], parents: Mapping[Node, Collection[Node]], cores: int
) -> bool:
    """Return whether running steps side by side saves more time than their processes cost.

    Example:
        gains_from_processes({"a": 60, "b": 60}, {"a": [], "b": []}, cores=2)  # True
    """
    start = _START_SECONDS + _START_SECONDS_AN_ASSET * len(seconds)
    ends: dict[Node, float] = {}
    for step in TopologicalSorter({key: parents[key] for key in seconds}).static_order():
        if step in seconds:
            ends[step] = (
                max((ends.get(p, 0) for p in parents[step]), default=0) + start + seconds[step]
            )
    one_by_one = sum(seconds.values())
    side_by_side = max([*ends.values(), (one_by_one + start * len(seconds)) / cores])
    return side_by_side < one_by_one
