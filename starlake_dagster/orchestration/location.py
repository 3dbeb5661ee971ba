"""What the assets, jobs and sensors of one project share."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dagster as dg

from starlake_dagster.model.command import Command, Runner
from starlake_dagster.model.plan import Key, Plan, Step
from starlake_dagster.model.table_state import TableInspector
from starlake_dagster.planning.naming import unique_identifier
from starlake_dagster.planning.options.environment import command_env, metastore_lock
from starlake_dagster.planning.options.run_options import JobOptions
from starlake_dagster.planning.outcomes.blocking_checks import (
    BlockingChecks,
    has_checks,
    is_checked_in_warehouse,
)
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.step_traits import preview_rows
from starlake_dagster.planning.triggers.waves import Triggers

if TYPE_CHECKING:
    from starlake_dagster.planning.graph.column_lineage import ColumnLineage
    from starlake_dagster.runners.in_process import InProcessRunner
    from starlake_dagster.storage import Storage

# The resources through which files in buckets are reached.
STORES = ("gcs", "s3")
# The resource that overrides the project's connections for checks in the warehouse.
WAREHOUSE = "warehouse"


@dataclass(frozen=True)
class Location:
    """A planned project, with the arguments that `build_definitions` was given."""

    plan: Plan
    # The final spec of every step and external.
    specs: Mapping[Key, dg.AssetSpec]
    # Put before the names of jobs, schedules, sensors and resources.
    prefix: str
    # By their short names: `cloud_run`, `gcs`, and `custom` for the user's own runner.
    resources: Mapping[str, Any]
    job_options: JobOptions
    start_running: bool

    def op_name(self, key: Key) -> str:
        return unique_identifier(*self.specs[key].key.path)

    def resource_key(self, name: str) -> str:
        return f"{self.prefix}starlake_{name}"

    def resource_keys(self, *names: str) -> set[str]:
        """Return the keys of those of the named resources that this location has."""
        return {self.resource_key(name) for name in names if name in self.resources}

    def runner(self, step: Step, resources: Any) -> Runner:
        """Return the step's runner. `resources` is that of an op's context."""
        name = step.dag.runner
        if name in self.resources:
            runner: Runner = getattr(resources, self.resource_key(name))
            return runner
        if step.dag.capabilities.in_process:
            return self.engine(step, resources)
        from starlake_dagster.orchestration.execution.dagster_shell import shell_runner

        return shell_runner()

    def engine(self, step: Step, resources: Any) -> "InProcessRunner":
        """Return the built-in engine for a step. For one of the CLI, it opens its DuckDB file."""
        from starlake_dagster.runners.in_process import InProcessRunner

        name = step.dag.runner if step.dag.capabilities.in_process else "duckdb"
        return InProcessRunner(name, self.storage(resources))

    def inspector(self, step: Step, resources: Any) -> TableInspector | None:
        """Return what can read the step's table from here, if anything can."""
        if step.dag.capabilities.in_process or step.database_file:
            return self.engine(step, resources)
        if is_checked_in_warehouse(step):
            from starlake_dagster.runners.warehouse_inspector import WarehouseInspector

            resource = getattr(resources, self.resource_key(WAREHOUSE), None)
            overrides = resource.connections if resource else {}
            return WarehouseInspector(self.plan.project, step.connection, overrides)
        return None

    def storage(self, resources: Any) -> "Storage":
        """Return storage that reaches buckets through the `gcs` and `s3` resources."""
        from starlake_dagster.orchestration.resources import storage_with

        given = {name: getattr(resources, self.resource_key(name), None) for name in STORES}
        return storage_with(**given)

    def command(
        self,
        step: Step,
        args: tuple[str, ...],
        *,
        expectations: tuple[str, ...] = (),
        job_id: str = "",
    ) -> Command:
        """Return a command for the step's runner."""
        writes = args[0] in ("load", "transform")
        variables = {"SL_JOB_ID": job_id, **command_env(self.plan.project, step.dag)}
        if writes and has_checks(step):
            variables["SL_DAGSTER_CHECKS"] = "1"
        return Command(
            args=args,
            env=variables,
            options=step.dag.options.model_copy(update={"preview_rows": preview_rows(step)}),
            subject=step.name,
            root=self.plan.project.root,
            database_file=step.database_file if writes else None,
            expectations=expectations,
            metastore_lock=metastore_lock(self.plan.project, step) if writes else None,
        )

    def other_writers(self, step: Step) -> list[Key]:
        """Return the other steps that write the same table."""
        return [key for key in self._writers[step.key[:2]] if key != step.key]

    @cached_property
    def _writers(self) -> Mapping[Key, list[Key]]:
        writers = defaultdict(list)
        for key in self.plan.steps:
            writers[key[:2]].append(key)
        return writers

    @cached_property
    def blocking_checks(self) -> BlockingChecks:
        return BlockingChecks(self.plan)

    @cached_property
    def increments(self) -> IncrementPlanner:
        return IncrementPlanner(self.plan)

    @cached_property
    def triggers(self) -> Triggers:
        return Triggers(self.plan)

    @cached_property
    def lineage(self) -> "ColumnLineage":
        from starlake_dagster.planning.graph.column_lineage import ColumnLineage

        return ColumnLineage(self.plan)
