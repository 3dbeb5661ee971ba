"""From a project's folder to its plan."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

from starlake_dagster.errors import Problem, ProjectError, StarlakeError
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.model.capabilities import RunnerCapabilities
from starlake_dagster.model.options import RunnerName, runner_spelling
from starlake_dagster.model.plan import Dag, External, Key, Plan, Step
from starlake_dagster.model.project import Project
from starlake_dagster.planning.graph.catalog import Catalog
from starlake_dagster.planning.graph.checks import CheckPlanner
from starlake_dagster.planning.graph.ordering import Edge, in_order, without_edges_in_cycles
from starlake_dagster.planning.graph.pipelines import plan_pipelines
from starlake_dagster.planning.graph.steps import StepBuilder
from starlake_dagster.planning.options.dag_files import DagRenderer
from starlake_dagster.planning.validation.plan_warnings import plan_warnings

WAREHOUSE_CHECKS_VARIABLE = "SL_DAGSTER_WAREHOUSE_CHECKS"
# Takes a plan that has a cycle and no pipelines, and returns the edges that its user has removed.
EdgeCutter = Callable[[Plan], Collection[Edge]]


def load_plan(
    root: str | os.PathLike[str],
    *,
    env: str | None = None,
    runner: str | RunnerCapabilities | None = None,
    environ: Mapping[str, str] | None = None,
    cut_edges: EdgeCutter | None = None,
) -> Plan:
    """Read a project and plan it. `runner`, else `SL_DAGSTER_RUNNER`, overrides every dag file.

    Raises ProjectError for what stops the load: unreadable settings, or a cycle that remains
    once `cut_edges` has been asked.
    """
    environ = os.environ if environ is None else environ
    override = (
        runner
        if isinstance(runner, RunnerCapabilities)
        else _runner_named(runner or environ.get("SL_DAGSTER_RUNNER"))
    )
    cache = Cache.for_project(Path(os.path.abspath(root)), env, environ)
    project = ProjectReader(root, env=env, environ=environ, cache=cache).read()
    try:
        return plan_project(project, runner=override, cache=cache, cut_edges=cut_edges)
    finally:
        cache.save()


def plan_project(
    project: Project,
    *,
    runner: RunnerName | RunnerCapabilities | None = None,
    cache: Cache | None = None,
    cut_edges: EdgeCutter | None = None,
) -> Plan:
    """Plan a project that has been read. See `load_plan`."""
    cache, mask = cache or Cache(), project.secrets.mask_problems
    catalog, dags = Catalog(project), DagRenderer(project, runner)
    steps = StepBuilder(project, catalog, dags, cache).build()
    for key, step in steps.items():
        if step.problems:
            steps[key] = replace(step, problems=mask(step.problems))
    if (is_on := _warehouse_checks_everywhere(project.environ)) is not None:
        steps = _with_warehouse_checks(steps, is_on)
    try:
        steps = _ordered(project, catalog, steps, cut_edges)
    except ProjectError as error:
        problems = (*error.problems, *project.problems, *dags.problems)
        raise ProjectError(*dict.fromkeys(mask(problems))) from None
    checks = CheckPlanner(project, catalog, cache)
    steps = checks.complete(steps)
    if any(step.awaited for step in steps.values()):
        steps = in_order(steps)
    dags.check_unused()
    plan = Plan(project, steps, _externals(catalog, steps), plan_pipelines(steps), ())
    found = dict.fromkeys(mask((*_problems(plan), *dags.problems, *checks.problems)))
    return replace(plan, problems=tuple(sorted(found, key=lambda p: (p.file, p.line or 0))))


def _ordered(
    project: Project, catalog: Catalog, steps: dict[Key, Step], cut_edges: EdgeCutter | None
) -> dict[Key, Step]:
    try:
        return in_order(steps)
    except ProjectError:
        if cut_edges is None:
            raise
    edges = cut_edges(Plan(project, steps, _externals(catalog, steps), (), ()))
    return in_order(without_edges_in_cycles(steps, edges))


def _externals(catalog: Catalog, steps: Mapping[Key, Step]) -> dict[Key, External]:
    read = {parent for step in steps.values() for parent in (*step.upstream, *step.awaited)}
    unmade = (read | catalog.declared_externals.keys()) - steps.keys()
    return {key: External(key, catalog.declared_externals.get(key[-2:])) for key in sorted(unmade)}


def _warehouse_checks_everywhere(environ: Mapping[str, str]) -> bool | None:
    value = environ.get(WAREHOUSE_CHECKS_VARIABLE, "").strip().lower()
    if value not in ("", "true", "false", "1", "0"):
        raise StarlakeError(f'{WAREHOUSE_CHECKS_VARIABLE} is "{value}". Use true or false.')
    return value in ("true", "1") if value else None


def _with_warehouse_checks(steps: Mapping[Key, Step], is_on: bool) -> dict[Key, Step]:
    def switched(dag: Dag) -> Dag:
        options = dag.options.model_copy(update={"warehouse_checks": is_on})
        origins = {**dag.origins, "warehouse_checks": WAREHOUSE_CHECKS_VARIABLE}
        return replace(dag, options=options, origins=origins)

    # Steps that shared a dag file go on sharing one object.
    shared = {id(step.dag): step.dag for step in steps.values()}
    dags = {identity: switched(dag) for identity, dag in shared.items()}
    return {key: replace(step, dag=dags[id(step.dag)]) for key, step in steps.items()}


def _problems(plan: Plan) -> Iterator[Problem]:
    yield from plan.project.problems
    for step in plan.steps.values():
        yield from step.problems
    for pipeline in plan.pipelines:
        yield from pipeline.problems
    yield from plan_warnings(plan)


def _runner_named(name: str | None) -> RunnerName | None:
    if name and runner_spelling(name) not in get_args(RunnerName):
        raise StarlakeError(
            f'The runner "{name}" does not exist. '
            f"Set SL_DAGSTER_RUNNER or runner= to one of {', '.join(get_args(RunnerName))}."
        )
    return cast("RunnerName", runner_spelling(name)) if name else None
