"""Writes the text of each Airflow file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from starlake_dagster.errors import Problem, ProjectError, RunError, warning
from starlake_dagster.export.airflow.areas import domains_of, marker_folder, stage_area
from starlake_dagster.export.airflow.ids import AirflowIds
from starlake_dagster.export.airflow.pipelines import describe
from starlake_dagster.export.airflow.secrets import secret_reminder, without_secrets
from starlake_dagster.export.airflow.settings import on_worker, settings_of
from starlake_dagster.export.airflow.source import DagSource
from starlake_dagster.export.airflow.variables import variable_places
from starlake_dagster.export.refusals import unused_option
from starlake_dagster.export.selection import ExportFile, ExportPlan, has_own_template
from starlake_dagster.planning.commands import stage_command
from starlake_dagster.planning.triggers.waves import Triggers

if TYPE_CHECKING:
    from starlake_dagster.export.airflow.templates import CustomTemplates

_BUILT_IN = re.compile(
    r"(.*/)?(airflow__?)?(scheduled_(table|task)_|(load|transform)_\w+_domain|sensor_table_"
    r"|single_scheduled_|airflow_+(?=shell|bash|cloud_?run|dataproc|fargate))\w*\.py\.j2"
)


class AirflowFiles:
    """The `FileRenderer` for Airflow."""

    def __init__(self, choice: ExportPlan) -> None:
        self._plan = choice.plan
        self._ids = AirflowIds(choice)
        self._triggers = Triggers(choice.plan)
        self.problems = self._ids.problems

    @staticmethod
    def steps_in(text: str) -> list[str]:
        return [found[1] for found in re.findall(r"""'sl_sink': (['"])(.*?)\1,""", text)]

    def retirements(self, earlier: str, *, with_new: bool) -> str:
        return ""  # A DAG stops when it leaves its file.

    def render(self, unit: ExportFile) -> str:
        custom = self._is_custom(unit)
        dag, secret_variables = without_secrets(self._plan.project, unit.dag, custom=custom)
        self.problems += (secret_reminder(dag, name) for name in secret_variables)
        unit = replace(unit, dag=dag)
        try:
            source = self._source(unit)
        except RunError as error:
            raise ProjectError(Problem(unit.dag.file, str(error))) from error
        self.problems += _advice(unit)
        source.settings["secret_variables"] = secret_variables
        if not custom:
            return source.whole()
        source.settings["variables"] = variable_places(source.runner)
        source.settings["dotted_uris"] = unit.dag.options.dataset_uri_style == "dotted"
        source.settings["stage_command"] = stage_command(dag.options)
        return self._templates.render(unit, source)

    @cached_property
    def _templates(self) -> "CustomTemplates":
        from starlake_dagster.export.airflow.templates import CustomTemplates

        return CustomTemplates(self._plan)

    def _is_custom(self, unit: ExportFile) -> bool:
        dag, own = unit.dag, has_own_template(self._plan, unit.dag)
        if own and dag.target not in ("airflow", None):
            cause = f"the template {dag.template} is not for Airflow, so the built-in one is used"
            self.problems.append(warning(dag.file, cause))
            return False
        if not own and dag.target == "airflow" and not _BUILT_IN.fullmatch(dag.template):
            cause = f"the template {dag.template} is neither built in nor in dags/templates"
            raise ProjectError(Problem(dag.file, cause, "Add it, or name a built-in one."))
        return own

    def _source(self, unit: ExportFile) -> DagSource:
        project, dag = self._plan.project, on_worker(unit.dag)
        checks = any(pipeline.trigger == "files" for pipeline in unit.pipelines)
        if checks and not marker_folder(project, dag):
            cause = "a pre-load check that crashes will look like files that are not ready"
            self.problems.append(warning(dag.file, cause, "Set pre_load_not_ready_sentinel_path."))
        domains = domains_of(self._plan, unit)
        area = stage_area(project, dag, domains)
        if dag.options.pending_path and not area:
            self.problems.append(unused_option(unit, "pending_path", "End it with /{domain}."))
        if checks and dag.options.pre_load_strategy == "imported":
            cause, fix = "has no directory, so Starlake cannot stage", "Add metadata.directory."
            self.problems += (
                warning(d.file, cause, fix) for d in domains if not d.metadata.directory
            )
        return DagSource(
            runner=dag.runner,
            settings=settings_of(project, unit, area),
            pipelines=[describe(self._plan, self._ids, self._triggers, p) for p in unit.pipelines],
        )


def _advice(unit: ExportFile) -> Iterator[Problem]:
    options, triggers = unit.dag.options, {pipeline.trigger for pipeline in unit.pipelines}
    if options.catchup and not options.start_date:
        yield unused_option(unit, "catchup", "Add start_date.")
    if "data" in triggers and "max_active_runs" in options.model_fields_set:
        if options.max_active_runs > 1:
            yield unused_option(unit, "max_active_runs", "A triggered DAG has one run at a time.")
