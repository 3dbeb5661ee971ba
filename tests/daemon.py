"""Drives real Dagster definitions the way its daemon and its UI do, in this process."""

from contextlib import contextmanager, suppress
from functools import lru_cache
from unittest import mock

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from starlake_dagster import LoadSummary, RunError, RunResult, build_definitions
from starlake_dagster.runners.in_process import InProcessRunner

_OWN_CHECKS = ("all_rows_are_loaded", "late_rows_are_taken_in")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def key(name):
    return dg.AssetKey(name.split("."))


def names(keys):
    return sorted(".".join(each.path) for each in keys)


def materialized(result):
    return names(event.asset_key for event in result.get_asset_materialization_events())


def metadata_of(result, name):
    (event,) = (e for e in result.get_asset_materialization_events() if e.asset_key == key(name))
    return {label: entry.value for label, entry in event.materialization.metadata.items()}


def failure_of(result):
    """The text of every step's failure, causes included."""
    errors = (event.step_failure_data.error for event in result.get_step_failure_events())
    return "\n".join(error.to_string() for error in errors)


def checks_of(result):
    """Whether each expectation passed. `findings_of` has the checks that every table gets."""
    results = result.get_asset_check_evaluations()
    return {e.check_name: e.passed for e in results if e.check_name not in _OWN_CHECKS}


def findings_of(result):
    """The text of the checks that warn of rows which a table lacks."""
    results = (e for e in result.get_asset_check_evaluations() if e.check_name in _OWN_CHECKS)
    return "\n".join(e.description for e in results if not e.passed and e.severity.value == "WARN")


class Killed(BaseException):
    """Ends a run as a signal would: none of the step's own code can catch it."""


@contextmanager
def killed_after_commit(subject):
    """End any run inside the block just after it has written this table, before Dagster knows."""
    run = InProcessRunner.run_step

    def run_then_die(self, step, *arguments, **keywords):
        outcome = run(self, step, *arguments, **keywords)
        if step.name == subject:
            raise Killed
        return outcome

    with mock.patch.object(InProcessRunner, "run_step", run_then_die), suppress(Killed):
        yield


class Recorder:
    """A runner that keeps its commands and runs nothing. Subjects in `failing` fail."""

    def __init__(self, failing=()):
        self.commands = []
        self.failing = set(failing)

    def run(self, command, log):
        self.commands.append(command)
        if command.subject in self.failing:
            raise RunError("It was told to fail.")
        return RunResult(
            load=LoadSummary(("a.csv",), 1, 1, 0) if command.args[0] == "load" else None
        )

    @property
    def subjects(self):
        return [command.subject for command in self.commands if command.args[0] != "stage"]

    def options(self, index=-1):
        args = self.commands[index].args
        return dict(pair.split("=", 1) for pair in args[args.index("--options") + 1].split(","))


@lru_cache(maxsize=256)
def _job_in_process(repository, job_name, selection):
    job = repository.get_job(job_name)
    job = job.get_subset(asset_selection=selection) if selection else job
    return job.with_executor_def(dg.in_process_executor)


class Deployment:
    def __init__(self, root, instance=None, **arguments):
        self.reload(root, **arguments)
        self.instance = instance or dg.DagsterInstance.ephemeral()
        self.cursors = {}
        self.skip_reason = None
        self._run_keys = set()

    def reload(self, root, **arguments):
        """Load the code location again, as after a deployment. History and cursors stay."""
        self.defs = (
            root if isinstance(root, dg.Definitions) else build_definitions(root, **arguments)
        )
        self.repository = self.defs.get_repository_def()
        return self

    def log_of(self, run):
        """Every message of a run or of a result, failures included."""
        entries = self.instance.all_logs(run.run_id)
        failures = (
            e.dagster_event for e in entries if e.dagster_event and e.dagster_event.is_step_failure
        )
        errors = (event.step_failure_data.error.to_string() for event in failures)
        return "\n".join([*(entry.user_message for entry in entries), *errors])

    def launch(self, job_name, selection=None, run_config=None, **arguments):
        """Create a run and execute it, as a run launcher does. Return the finished run."""
        job = _job_in_process(self.repository, job_name, frozenset(selection or ()) or None)
        config = {"ops": (run_config or {}).get("ops", {}), **QUIET}
        run = self.instance.create_run_for_job(
            job, run_config=config, asset_selection=frozenset(selection or ()) or None, **arguments
        )
        return execute_run(InMemoryJob(job), run, self.instance).dagster_run

    def reexecute(self, run):
        """Press Re-execute, for all steps. As in the UI, the new run inherits the old one's tags."""
        parent = self.instance.get_run_by_id(run.run_id)
        child = self.launch(
            parent.job_name,
            parent.asset_selection,
            parent.run_config,
            tags=parent.tags,
            parent_run_id=parent.run_id,
            root_run_id=parent.root_run_id or parent.run_id,
        )
        return self.instance.get_run_by_id(child.run_id)

    def spec(self, name):
        return self.repository.assets_defs_by_key[key(name)].get_asset_spec(key(name))

    def edges(self):
        graph = self.repository.asset_graph
        return {names([node.key])[0]: names(node.parent_keys) for node in graph.asset_nodes}

    def job(self, name):
        return self.repository.get_job(name)

    def selection_of(self, job_name):
        return names(self.job(job_name).asset_layer.executable_asset_keys)

    def materialize(self, *selected, config=None, job="__ASSET_JOB", **arguments):
        """Press Materialize. `config` is by asset name."""
        ops = {name.replace(".", "__"): {"config": each} for name, each in (config or {}).items()}
        return self.job(job).execute_in_process(
            asset_selection=[key(name) for name in selected] or None,
            run_config={"ops": ops, **QUIET},
            instance=self.instance,
            raise_on_error=False,
            **arguments,
        )

    def report(self, name, logical_date=None):
        """Record that something else materialized an asset."""
        metadata = {"sl_scheduled_date": logical_date} if logical_date else {}
        self.instance.report_runless_asset_event(
            dg.AssetMaterialization(key(name), metadata=metadata)
        )

    def tick(self, sensor_name):
        """Return the requests of one tick, less those whose run key was used before."""
        sensor = self.repository.get_sensor_def(sensor_name)
        with dg.build_sensor_context(
            instance=self.instance,
            cursor=self.cursors.get(sensor_name),
            repository_def=self.repository,
            resources=self.defs.resources,
        ) as context:
            tick = sensor.evaluate_tick(context)
        self.cursors[sensor_name], self.skip_reason = tick.cursor, tick.skip_message
        requests = [r for r in tick.run_requests if (sensor_name, r.run_key) not in self._run_keys]
        self._run_keys.update((sensor_name, request.run_key) for request in requests)
        return [r.with_replaced_attrs(job_name=r.job_name or sensor.job_name) for r in requests]

    def schedule_tick(self, schedule_name, moment):
        schedule = self.repository.get_schedule_def(schedule_name)
        with dg.build_schedule_context(
            instance=None if self.instance.is_ephemeral else self.instance,
            scheduled_execution_time=moment,
            repository_def=self.repository,
        ) as context:
            tick = schedule.evaluate_tick(context)
        self.skip_reason = tick.skip_message
        return [r.with_replaced_attrs(job_name=schedule.job_name) for r in tick.run_requests]

    def execute(self, request):
        return self.job(request.job_name).execute_in_process(
            asset_selection=request.asset_selection,
            run_config={**request.run_config, **QUIET},
            tags=request.tags,
            partition_key=request.partition_key,
            instance=self.instance,
            raise_on_error=False,
        )

    def settle(self):
        """Tick every sensor and execute its runs, until all is quiet. Return the results."""
        results = []
        for _ in range(10):
            sensors = [each.name for each in self.defs.sensors]
            if not (requests := [request for name in sensors for request in self.tick(name)]):
                return results
            results += map(self.execute, requests)
        raise AssertionError("The sensors never stop asking for runs.")
