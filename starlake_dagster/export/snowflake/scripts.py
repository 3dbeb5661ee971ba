"""Writes the text of each Snowflake script."""

import re
from collections.abc import Iterator

from starlake_dagster.errors import Problem, ProjectError, StarlakeError, warning
from starlake_dagster.export.names import Namespace
from starlake_dagster.export.selection import (
    ExportFile,
    ExportPlan,
    has_own_template,
    without_broken,
)
from starlake_dagster.export.snowflake import roots
from starlake_dagster.export.snowflake.graphs import TaskGraph
from starlake_dagster.export.snowflake.loads import load_body
from starlake_dagster.export.snowflake.nested_fields import struct_columns
from starlake_dagster.export.snowflake.objects import (
    LONGEST_NAME,
    LONGEST_UNREAD_DAYS,
    SHARED_TABLES,
    StageFolder,
    create_schemas,
    spelt,
)
from starlake_dagster.export.snowflake.procedures import ProcedureBody
from starlake_dagster.export.snowflake.scripting import CannotExport
from starlake_dagster.export.snowflake.shape import check_size
from starlake_dagster.export.snowflake.transforms import transform_body
from starlake_dagster.export.snowflake.user_sql import UserSql
from starlake_dagster.model.access import columns_with_access_policy
from starlake_dagster.model.plan import Dag, Key, LoadStep, Pipeline, Step
from starlake_dagster.planning.graph.catalog import Catalog
from starlake_dagster.planning.triggers.crons import period_seconds

_DEFAULT_STAGE = StageFolder("starlake_incoming", ())
_RETIRED = "-- This graph has left the project."
_ADVICE = "-- Run it in the schema that is to hold the tasks. All scripts of a project share one.\n"


class SnowflakeScripts:
    """The `FileRenderer` for Snowflake."""

    def __init__(self, choice: ExportPlan) -> None:
        self._plan, self._project = choice.plan, choice.plan.project
        self._catalog = Catalog(self._project)
        self._structs = struct_columns(self._project)
        self.problems: list[Problem] = []
        names = Namespace(LONGEST_NAME)
        self._roots = {
            each.name: names.claim(_root_name(unit, each), (unit.path, each.suffix)).upper()
            for unit in choice.everything
            if unit.target == "snowflake"
            for each in unit.pipelines
        }
        self._stages: dict[str, None] = {}
        self._schemas: set[str] = set()

    @staticmethod
    def steps_in(text: str) -> list[str]:
        return re.findall(r'(?m)^CREATE OR REPLACE PROCEDURE "[^$]*\$(.*)"\(sl_start_date', text)

    def retirements(self, earlier: str, *, with_new: bool) -> str:
        suspended = re.findall(rf'(?m)^ALTER TASK IF EXISTS "(.*)" SUSPEND;( {_RETIRED})?', earlier)
        live = set(self._roots.values())
        gone = sorted({root for root, known in suspended if known or with_new} - live)
        return "".join(f'\nALTER TASK IF EXISTS "{root}" SUSPEND; {_RETIRED}\n' for root in gone)

    def render(self, unit: ExportFile) -> str:
        self.problems += self._advice(unit)
        self._stages.clear()
        self._schemas.clear()
        statements: list[str] = []
        for pipeline in unit.pipelines:
            try:
                statements += self._graph(pipeline)
            except CannotExport as error:
                cause = f"{pipeline.name} is not exported: {error.cause}"
                self.problems.append(Problem(unit.dag.file, cause, error.fix))
        if not statements:
            raise ProjectError  # The reasons are in `problems` by now.
        whole = [create_schemas(self._schemas), *SHARED_TABLES, *self._stages, *statements]
        return _ADVICE + "".join(f"\n{statement};\n" for statement in whole)

    def _graph(self, pipeline: Pipeline) -> list[str]:
        check_size(len(pipeline.selection) + 3)
        bodies: dict[Key, ProcedureBody] = {}
        broken: dict[Key, tuple[Problem, ...]] = {}
        for key in pipeline.selection:
            step = self._plan.steps[key]
            try:
                bodies[key] = self._body(step, pipeline.dag)
            except ProjectError as error:
                broken[key] = error.problems
            except StarlakeError as error:
                cause = f"{step.name} cannot run on Snowflake: {error}"
                broken[key] = (Problem(step.files[0], cause),)
        pipeline, problems = without_broken(self._plan, pipeline, broken)
        self.problems += problems
        self._schemas.update(bodies[key].schema for key in pipeline.selection)
        graph = TaskGraph(self._plan, self._roots[pipeline.name], pipeline)
        return list(graph.statements(bodies)) if pipeline.steps else []

    def _body(self, step: Step, dag: Dag) -> ProcedureBody:
        source = step.table if isinstance(step, LoadStep) else step.task
        if source.rls or any(columns_with_access_policy(source.attributes)):
            cause = "it has rls or an accessPolicy, which the script would not apply"
            raise CannotExport(cause, "Create the policies in Snowflake, and remove those keys.")
        if source.acl:
            cause = "the Snowflake export grants nothing for acl"
            self.problems.append(warning(step.files[-1], cause, "GRANT in postsql."))
        if isinstance(step, LoadStep):
            sql = UserSql(self._project, self._catalog, self._structs, dag, step.domain.final_name)
            body = load_body(self._project, step, sql, self._stage(step, dag))
        else:
            sql = UserSql(
                self._project, self._catalog, self._structs, dag, step.task.domain, step.task.source
            )
            body = transform_body(self._project, step, sql)
        for doubt in sql.doubts:
            self.problems.append(warning(step.files[0], "Snowflake may give another result", doubt))
        return body

    def _stage(self, step: LoadStep, dag: Dag) -> StageFolder:
        """An inlined load looks where its own dag file says, if that says."""
        written = step.dag.options.sl_incoming_file_stage or dag.options.sl_incoming_file_stage
        stage = StageFolder.of("sl_incoming_file_stage", written) if written else _DEFAULT_STAGE
        if not written:
            cause, fix = "dag.options.sl_incoming_file_stage is missing", "Name the files' stage."
            if dag.target == "snowflake" and step.dag is dag:
                raise ProjectError(Problem(dag.file, cause, fix))
            self.problems.append(warning(dag.file, f"{cause}, so loads read {stage.path()}", fix))
        self._stages[stage.creation] = None
        return stage

    def _advice(self, unit: ExportFile) -> Iterator[Problem]:
        dag, options = unit.dag, unit.dag.options
        if has_own_template(self._plan, dag):
            cause = f"the template {dag.template} is not applied, since the export is SQL"
            yield warning(dag.file, cause)
        if options.retries > roots.MOST_RETRIES:
            yield warning(dag.file, f"retries is cut to {roots.MOST_RETRIES}, Snowflake's limit")
        if options.min_timedelta_between_runs > roots.LONGEST_GAP_SECONDS:
            yield warning(
                dag.file, "min_timedelta_between_runs is cut to a week, Snowflake's limit"
            )
        awaited = (key for each in unit.pipelines if each.trigger == "data" for key in each.inputs)
        for step in (self._plan.steps[key] for key in awaited if key in self._plan.steps):
            is_rare = step.cron and period_seconds(step.cron) > LONGEST_UNREAD_DAYS * 86400
            if is_rare and options.dataset_triggering_strategy.strip().lower() != "any":
                cause = (
                    f"waiting for {step.name} may take over {LONGEST_UNREAD_DAYS} days, after "
                    "which the streams of the other inputs go stale"
                )
                yield warning(dag.file, cause, "Give its transforms a schedule instead.")
        for name in sorted(options.sl_env_var):
            if name.startswith("SL_") and name not in ("SL_ROOT", "SL_ENV", "SL_TIMEZONE"):
                cause = f"no Starlake runs on Snowflake, so {name} in sl_env_var sets nothing"
                yield warning(dag.file, cause, "Set it in application.sl.yml.")


def _root_name(unit: ExportFile, pipeline: Pipeline) -> str:
    return spelt("_".join(filter(None, (unit.stem, pipeline.suffix))))
