"""Narrows a plan to part of its project."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from starlake_dagster.errors import StarlakeError, suggest
from starlake_dagster.model.plan import External, Key, LoadStep, Plan, Step, dotted
from starlake_dagster.planning.graph.walks import inputs_of, reachable, reverse, with_ancestors

_TERM = re.compile(r'(?:"[^"]*"|[^\s,])+')


def _labels(step: Step) -> list[str]:
    domains = [step.key[0], *([step.domain.name] if isinstance(step, LoadStep) else [])]
    labels = [f"domain:{domain}" for domain in domains] + [f"tag:{tag}" for tag in step.tags]
    return [label.lower() for label in (*labels, f"name:{step.name}", f"name:{dotted(step.key)}")]


def _matching(plan: Plan, terms: Sequence[str]) -> set[Key]:
    labels = {key: _labels(step) for key, step in plan.steps.items()}
    found: set[Key] = set()
    for term in [terms] if isinstance(terms, str) else terms:
        pattern = (term if ":" in term else f"name:{term}").lower()
        keys = {key for key, own in labels.items() if any(fnmatchcase(x, pattern) for x in own)}
        if not keys:
            known = {label for own in labels.values() for label in own}
            fix = suggest(pattern, known, "Use domain:NAME, tag:NAME or DOMAIN.TABLE, with *.")
            fix = fix.replace("mean name:", "mean ")
            raise StarlakeError(f'The selection "{term}" matches nothing. {fix}')
        found |= keys
    return found


def select_steps(plan: Plan, select: Sequence[str], exclude: Sequence[str]) -> Plan:
    """Keep what any term of `select` matches (all, with none) and no term of `exclude` does.

    What the kept steps read of the rest becomes external. Pipelines keep their names.
    """
    if not select and not exclude:
        return plan
    kept = (_matching(plan, select) if select else set(plan.steps)) - _matching(plan, exclude)
    steps = {key: step for key, step in plan.steps.items() if key in kept}
    awaited = {key for step in steps.values() for key in step.awaited} - kept
    read = sorted({*inputs_of(steps, kept), *awaited})
    externals = {
        key: plan.externals.get(key) or External(key, None, plan.steps[key]) for key in read
    }
    pipelines = []
    for pipeline in plan.pipelines:
        selection = tuple(key for key in pipeline.selection if key in kept)
        inputs = inputs_of(steps, selection)
        if own := tuple(key for key in pipeline.steps if key in kept):
            pipelines.append(replace(pipeline, steps=own, selection=selection, inputs=inputs))
    return replace(plan, steps=steps, externals=externals, pipelines=tuple(pipelines))


def assets_selected(plan: Plan, selection: str) -> dict[Key, bool]:
    """Return the steps that a selection means, parents first, and whether it names each exactly.

    Terms are parted by commas or spaces. A `+` before a term adds all that is upstream of it, and
    a `+` after it all that is downstream. The output of `changed` is such a selection.

    Example:
        assets_selected(plan, "sales.orders+,tag:core")
    """
    children = reverse({key: step.upstream for key, step in plan.steps.items()})
    by_path = {join.join(key): key for key in (*plan.steps, *plan.externals) for join in "./"}
    found: set[Key] = set()
    named: set[Key] = set()
    for term in _TERM.findall(selection):
        name = term.strip("+").removeprefix("key:").strip('"')
        exact = by_path.get(name.lower())
        if exact in plan.externals and not term.endswith("+"):
            raise StarlakeError(f"{name} is made elsewhere. To run what reads it, write {name}+.")
        keys = {exact} if exact else _matching(plan, [name.replace("/", ".")])
        if not re.search(r"[*?\[:]", name):
            named |= keys
        found |= reachable(keys, children.__getitem__) if term.endswith("+") else keys
        if term.startswith("+"):
            found |= with_ancestors(plan.steps, keys & plan.steps.keys())
    return {key: key in named for key in plan.steps if key in found}
