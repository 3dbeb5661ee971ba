"""What is valid, yet probably not what its author means. Only `validate` looks for these."""

import os
from collections import defaultdict
from collections.abc import Iterator

from starlake_dagster.errors import Problem, StarlakeError, first_few, warning
from starlake_dagster.metadata.files import list_folder
from starlake_dagster.model.plan import LoadStep, Plan, Step, TransformStep
from starlake_dagster.planning.outcomes.blocking_checks import has_checks
from starlake_dagster.planning.preload.folders import folders_of
from starlake_dagster.sql.column_rules import UnsupportedRule
from starlake_dagster.sql.column_rules.date_formats import check_letter_case
from starlake_dagster.sql.column_types import value_type

_FOLDERS_READ = ("load", "transform", "external", "expectations", "tests")


def likely_mistakes(plan: Plan) -> Iterator[Problem]:
    """Warn of rows that would double, checks that would not run, and files that would not load."""
    sound = [step for step in plan.steps.values() if not step.problems]
    yield from _appends_by_default(sound)
    yield from _unenforced_expectations(plan, sound)
    yield from _files_in_unwatched_folders(plan, sound)
    yield from _misspelt_date_formats(plan, sound)


def notes_on(plan: Plan) -> Iterator[str]:
    """Say what may well be meant, and so does not fail `validate --strict`."""
    if loose := [step.name for step in plan.steps.values() if not step.dag.name]:
        yield f"In no pipeline, for want of a dagRef: {first_few(loose)}."
    used = {step.dag.name for step in plan.steps.values()}
    if unused := [dag.file for name, dag in plan.project.dags.items() if name not in used]:
        yield f"Named by no dagRef: {first_few(unused)}."
    yield from _stand_ins(plan)
    yield from _unused_folders(plan)


def _appends_by_default(steps: list[Step]) -> Iterator[Problem]:
    for step in steps:
        if isinstance(step, TransformStep) and (task := step.task).parse_sql:
            chosen = not task.write_strategy.model_fields_set.isdisjoint(("type", "types"))
            if not chosen and "VIEW" not in task.sink.materialized_view:
                cause = f"{step.name} has no write strategy, so each run appends its rows again"
                fix = (
                    f"In {task.name}.sl.yml, set task.writeStrategy.type to OVERWRITE to replace "
                    "them, or to APPEND if that is meant."
                )
                yield warning(task.file, cause, fix)


def _unenforced_expectations(plan: Plan, steps: list[Step]) -> Iterator[Problem]:
    by_dag: dict[tuple[str, str], list[str]] = defaultdict(list)
    for step in steps:
        dag = step.dag
        if step.expectations and not has_checks(step):
            by_dag[dag.file or plan.project.application_file, dag.runner].append(step.name)
    for (file, runner), names in by_dag.items():
        cause = (
            f"the expectations of {first_few(names)} will not be enforced, because Dagster does "
            f"not connect to the warehouse after a step of the {runner} runner"
        )
        fix = "Write to a warehouse that it can read, and leave warehouse_checks unset."
        yield warning(file, cause, fix)


def _misspelt_date_formats(plan: Plan, steps: list[Step]) -> Iterator[Problem]:
    types = plan.project.types
    dates = {n for n, each in types.items() if each.primitive_type.lower() in ("date", "timestamp")}
    for step in (each for each in steps if isinstance(each, LoadStep)):
        for name in sorted(dates.intersection(each.type for each in step.attributes)):
            try:
                check_letter_case(value_type(name, types))
            except UnsupportedRule as error:
                yield warning(step.table.file, error.cause, error.fix)


def _files_in_unwatched_folders(plan: Plan, steps: list[Step]) -> Iterator[Problem]:
    project, root = plan.project, plan.project.root
    loads = [s for s in steps if isinstance(s, LoadStep) and s.dag.capabilities.local]
    places = {
        step.domain.folder: (step.domain, folders_of(project, step.dag, step.domain))
        for step in {(step.domain.folder, id(step.dag)): step for step in loads}.values()
    }
    # Domains may share a folder, so one that any domain watches is not a forgotten one.
    watched = {
        f for _, each in places.values() for f in (each.landing, each.samples, *each.waiting)
    }
    for domain, folders in places.values():
        parents = (f"{root}/incoming", project.application.area_folder("incoming", "")[:-1])
        likely = (folders.directory, *(f"{each}/{domain.name}" for each in parents), *parents)
        for folder in dict.fromkeys(likely):
            if not folder or folder in watched or "://" in folder + folders.landing:
                continue
            try:
                waiting = [name for name in list_folder(folder)[1] if domain.table_for(name)]
            except StarlakeError:
                continue  # A load does not look there, so it will not meet this fault.
            if waiting:
                here, there = (os.path.relpath(each, root) for each in (folder, folders.landing))
                cause = f"{first_few(waiting)} in {here} will not be loaded: loads look in {there}"
                fix = f'set load.metadata.directory to "{{{{SL_ROOT}}}}/{here}"'
                if folders.landing not in (folders.directory, f"{parents[0]}/{domain.name}"):
                    fix = "change the dag option incoming_path"
                yield warning(domain.file, cause, f"Move the files to {there}, or {fix}.")


def _stand_ins(plan: Plan) -> Iterator[str]:
    connections = plan.project.application.connections
    replaced = {
        (step.connection, connection.engine, os.path.relpath(step.database_file, plan.project.root))
        for step in plan.steps.values()
        if step.dag.capabilities.stands_in and step.database_file
        if (connection := connections.get(step.connection)) and connection.engine != "duckdb"
    }
    for name, engine, file in sorted(replaced):
        runners = "SL_DAGSTER_RUNNER=native or " * (engine == "postgres") + "the Starlake CLI"
        yield (
            f"The duckdb runner stands in for the {engine} connection {name}: tables go to {file}, "
            f"and their files are used up, but nothing is written to the warehouse. "
            f"To write there, use {runners}."
        )


def _unused_folders(plan: Plan) -> Iterator[str]:
    project, application = plan.project, plan.project.application
    for name in list_folder(str(project.metadata_folder))[0]:
        folder = project.metadata_folder / name
        chosen = (application.dags, application.types, application.macros)
        if name not in _FOLDERS_READ and not any(f"{c}/".startswith(f"{folder}/") for c in chosen):
            yield f"Not used: the folder {os.path.relpath(folder, project.root)}."
