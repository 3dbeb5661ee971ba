"""From a project's folder to Dagster definitions."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dagster as dg

from starlake_dagster.errors import Problem, ProjectError, StarlakeError, suggest
from starlake_dagster.garbage_collection import full_collections_deferred
from starlake_dagster.model.branches import BRANCH_ENV_VARIABLE, is_branch_deployment
from starlake_dagster.model.capabilities import CUSTOM_RUNNER, RunnerCapabilities
from starlake_dagster.model.command import Runner
from starlake_dagster.model.plan import Key, Pipeline, Plan
from starlake_dagster.orchestration.assets.automation_conditions import (
    not_honoured,
    with_conditions,
)
from starlake_dagster.orchestration.assets.ops import build_asset
from starlake_dagster.orchestration.assets.translator import Translator, edges_cut, translated_specs
from starlake_dagster.orchestration.compat import AssetJob, allow_chain_of, without_preview_warnings
from starlake_dagster.orchestration.execution.executor import starlake_executor
from starlake_dagster.orchestration.jobs import build_job, sensor_status
from starlake_dagster.orchestration.location import STORES, WAREHOUSE, Location
from starlake_dagster.orchestration.schedules import (
    build_catch_up_sensor,
    build_schedule,
    can_be_held,
)
from starlake_dagster.orchestration.sensors.data_sensor import build_data_sensor
from starlake_dagster.orchestration.sensors.preload.sensor import build_preload_sensor
from starlake_dagster.planning.branches import kept_from_production
from starlake_dagster.planning.graph.selection import select_steps
from starlake_dagster.planning.naming import identifier
from starlake_dagster.planning.options.run_options import JobOptions
from starlake_dagster.planning.planner import load_plan
from starlake_dagster.planning.preload.waiting import fails_on_timeout

_CLOUDS = ("cloud_run", "dataproc", "fargate")
_PROBLEMS_LOGGED = 20


@full_collections_deferred()
def build_definitions(
    root: str | os.PathLike[str],
    *,
    env: str | None = None,
    runner: str | Runner | None = None,
    jobs: Mapping[str, Any] | None = None,
    resources: Mapping[str, Any] | None = None,
    translator: Translator | None = None,
    key_prefix: str | Sequence[str] = (),
    name: str | None = None,
    select: Sequence[str] = (),
    exclude: Sequence[str] = (),
    declare_externals: bool | None = None,
    start_running: bool | None = None,
    automation_conditions: bool | None = None,
    executor: dg.ExecutorDefinition | None = starlake_executor,
) -> dg.Definitions:
    """Read a Starlake project and return its assets, checks, jobs, schedules and sensors.

    Args:
        root: The project's folder, which holds `metadata/`.
        env: The Starlake environment. Default: what Starlake would choose. In a Dagster+ branch
            deployment, `SL_DAGSTER_BRANCH_ENV` comes first.
        runner: A runner's name or your own `Runner`, for every asset. Default:
            `SL_DAGSTER_RUNNER`, else each dag file's choice.
        jobs: `{"domain.task": {"options": ...}}`. Options are `"k=v,k2=v2"` or a mapping; they,
            or any value, may be a function of the run's `Interval`.
        resources: Resources for `cloud_run`, `dataproc`, `fargate`, `gcs`, `s3` and
            `warehouse`.
        translator: Takes an `AssetSpec` and a `StarlakeAsset`, and returns the spec to use.
        key_prefix: Goes before the key of every table that the project makes.
        name: Goes before the names of jobs, schedules and sensors. Default: the key prefix.
        select: Terms such as `domain:sales`, `tag:core` or `kpi.daily_*`. Default: everything.
        exclude: Terms for what to leave out.
        declare_externals: Whether tables made elsewhere get specs, or stay bare dependencies
            that your own assets can define. Default: specs for those that the project describes.
        start_running: Start schedules and sensors on. Default: `SL_DAGSTER_START_RUNNING`.
        automation_conditions: Trigger by automation conditions, and not by our sensors.
            Default: `SL_DAGSTER_AUTOMATION_CONDITIONS`.
        executor: The default applies only if an asset runs on the built-in engine.
            None sets no executor.

    Raises:
        StarlakeError: The settings cannot be read, there is a cycle, or an argument is wrong.
    """
    if not (runner is None or isinstance(runner, str | Runner)):
        raise StarlakeError("runner= takes a runner's name, or an object with run(command, log).")
    planned = (
        getattr(runner, "capabilities", RunnerCapabilities())
        if isinstance(runner, Runner)
        else runner
    )
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix)
    cut = partial(edges_cut, key_prefix=prefix, translator=translator) if translator else None
    with without_preview_warnings():
        plan = load_plan(root, env=_branch_env() or env, runner=planned, cut_edges=cut)
    plan = kept_from_production(select_steps(plan, select, exclude))
    name = "_".join(prefix) if name is None else name
    by_conditions = _switch(automation_conditions, "SL_DAGSTER_AUTOMATION_CONDITIONS")
    allow_chain_of(_longest_chain(plan))
    with without_preview_warnings():
        specs = translated_specs(plan, prefix, translator)
        location = Location(
            plan=plan,
            specs=with_conditions(plan, specs) if by_conditions else specs,
            prefix=f"{identifier(name)}_" if name else "",
            resources=_resources(plan, resources or {}, runner),
            job_options=JobOptions(plan, jobs or {}),
            start_running=_switch(start_running, "SL_DAGSTER_START_RUNNING"),
        )
        automation = _Automation(location, by_conditions)
        for pipeline in plan.pipelines:
            automation.add(pipeline)
        _log([*plan.problems, *automation.problems])
        embedded = any(step.dag.capabilities.in_process for step in plan.steps.values())
        return dg.Definitions(
            assets=[
                *(build_asset(location, step) for step in plan.steps.values()),
                *_external_specs(location, declare_externals),
            ],
            jobs=automation.jobs,
            schedules=automation.schedules,
            sensors=automation.sensors,
            resources={location.resource_key(n): each for n, each in location.resources.items()},
            executor=executor if embedded or executor is not starlake_executor else None,
        )


@dataclass
class _Automation:
    """Collects the jobs, schedules and sensors of the pipelines."""

    location: Location
    by_conditions: bool
    jobs: list[AssetJob] = field(default_factory=list)
    schedules: list[dg.ScheduleDefinition] = field(default_factory=list)
    sensors: list[dg.SensorDefinition] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def add(self, pipeline: Pipeline) -> None:
        location, options = self.location, pipeline.dag.options
        try:
            jobs = [build_job(location, pipeline)]
        except ProjectError as error:
            self.problems += error.problems
            return
        if pipeline.trigger == "cron":
            self.schedules.append(build_schedule(location, pipeline, jobs[0]))
            if can_be_held(location, pipeline):
                self.sensors.append(build_catch_up_sensor(location, pipeline, jobs[0]))
        elif pipeline.trigger == "files":
            if options.pre_load_not_ready_sentinel_path or (
                pipeline.cron and fails_on_timeout(options)
            ):
                from starlake_dagster.orchestration.sensors.preload.check_job import build_check_job

                jobs.append(build_check_job(location, pipeline))
            self.sensors.append(build_preload_sensor(location, pipeline, jobs))
        elif pipeline.trigger == "data":
            self._add_trigger(pipeline, jobs[0])
        self.jobs += jobs

    def _add_trigger(self, pipeline: Pipeline, job: AssetJob) -> None:
        location = self.location
        if not self.by_conditions:
            # An asset that a translator gave a condition is left to that condition.
            if not all(location.specs[key].automation_condition for key in pipeline.steps):
                self.sensors.append(build_data_sensor(location, pipeline, job))
            return
        self.problems += not_honoured(pipeline)
        target = dg.AssetSelection.assets(*(location.specs[key].key for key in pipeline.steps))
        self.sensors.append(
            dg.AutomationConditionSensorDefinition(
                f"{job.name}_conditions", target=target, default_status=sensor_status(location)
            )
        )


def _longest_chain(plan: Plan) -> int:
    """Return the number of steps on the longest path through the graph."""
    depths: dict[Key, int] = {}
    for key, step in plan.steps.items():
        depths[key] = 1 + max((depths.get(parent, 0) for parent in step.upstream), default=0)
    return max(depths.values(), default=0)


def _branch_env() -> str | None:
    return os.environ.get(BRANCH_ENV_VARIABLE) if is_branch_deployment(os.environ) else None


def _switch(given: bool | None, variable: str) -> bool:
    value = os.environ.get(variable, "").lower() if given is None else str(given).lower()
    if value not in ("", "true", "false", "1", "0"):
        raise StarlakeError(f'{variable} is "{value}". Use true or false.')
    return value in ("true", "1")


def _resources(plan: Plan, given: Mapping[str, Any], runner: str | Runner | None) -> dict[str, Any]:
    known = (*_CLOUDS, *STORES, WAREHOUSE)
    for name in given.keys() - known:
        fix = suggest(name, known, f"Use {', '.join(known)}.")
        raise StarlakeError(f"resources has {name}, which is not used. {fix}")
    if runner is not None and not isinstance(runner, str):
        return {**given, CUSTOM_RUNNER: runner}
    needed = {step.dag.runner for step in plan.steps.values()}.intersection(_CLOUDS) - given.keys()
    return {**{name: _default_cloud(name) for name in sorted(needed)}, **given}


def _default_cloud(name: str) -> Any:
    from starlake_dagster.orchestration import resources

    kinds = (resources.CloudRunResource, resources.DataprocResource, resources.FargateResource)
    return kinds[_CLOUDS.index(name)]()


def _external_specs(location: Location, declare: bool | None) -> list[dg.AssetSpec]:
    chosen = (
        location.specs[key]
        for key, each in location.plan.externals.items()
        if declare or (declare is None and (each.table or each.left_out))
    )
    return list({spec.key: spec for spec in chosen}.values())


def _log(problems: list[Problem]) -> None:
    logger = logging.getLogger("dagster.starlake")
    for problem in sorted(problems, key=lambda each: each.severity)[:_PROBLEMS_LOGGED]:
        logger.log(logging.ERROR if problem.severity == "error" else logging.WARNING, "%s", problem)
    if more := problems[_PROBLEMS_LOGGED:]:
        logger.warning("%d more problems: run `starlake-dagster validate`.", len(more))
