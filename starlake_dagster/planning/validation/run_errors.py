"""Mistakes that would otherwise show only in a run. `validate` seeks them, and a load does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from starlake_dagster.errors import Problem, ProjectError, suggest, warning
from starlake_dagster.metadata.known_keys import UNKNOWN_KEY
from starlake_dagster.model.plan import Key, LoadStep, Plan, Step, dotted
from starlake_dagster.model.project import Project
from starlake_dagster.model.writing import Attribute
from starlake_dagster.planning.graph.refusals import database_problems, runs_starlake
from starlake_dagster.planning.options.databases import database_file
from starlake_dagster.sql.column_types import UnknownType, is_struct, value_type
from starlake_dagster.sql.expectations import expectation_query
from starlake_dagster.sql.write_strategies import StrategyError, check_strategy, completed


def run_errors(plan: Plan) -> Iterator[Problem]:
    """Yield unusable connections, unknown macros, types and keys, and misspelt tables.

    The CLI may run with other files, so a finding is an error only on the built-in engine.
    """
    for step in plan.steps.values():
        for problem in () if step.problems else _in_step(plan.project, step):
            in_process = step.dag.capabilities.in_process
            yield problem if in_process else replace(problem, severity="warning")
    yield from _databases_out_of_reach(plan)
    yield from _misspelt_tables(plan)


def with_refused_keys(plan: Plan) -> tuple[Problem, ...]:
    """Return the plan's problems. Where the Starlake CLI runs, an unknown key is an error."""
    dags = {id(step.dag): step.dag for step in plan.steps.values()}
    if not any(runs_starlake(plan.project, dag) for dag in dags.values()):
        return plan.problems
    return tuple(
        replace(each, cause=f"{each.cause}, so its CLI refuses this file", severity="error")
        if each.cause.endswith(UNKNOWN_KEY) and each.severity == "warning"
        else each
        for each in plan.problems
    )


def _databases_out_of_reach(plan: Plan) -> Iterator[Problem]:
    """Report a cloud runner whose steps would write a DuckDB file on a disk that it loses."""
    application = plan.project.application
    remote = [step for step in plan.steps.values() if not step.dag.capabilities.local]
    for dag, name in {(s.dag.name, s.connection): (s.dag, s.connection) for s in remote}.values():
        connection = application.connections.get(name)
        if database_file(application, connection, plan.project.root, embedded=False):
            cause = f"the connection {name} is a DuckDB file, which {dag.runner} cannot reach"
            fix = "Connect to a warehouse, or use the duckdb or the shell runner."
            yield Problem(dag.file or plan.project.application_file, cause, fix)


def _in_step(project: Project, step: Step) -> Iterator[Problem]:
    file = step.files[-1]
    if step.dag.capabilities.in_process and not step.database_file and step.engine != "postgres":
        found = (
            f"the connection {step.connection} is {step.engine}" if step.engine else "it has none"
        )
        cause = f"the native runner needs a DuckDB file or PostgreSQL, and {found}"
        fix = "Run it with the Starlake CLI, or on a local file with SL_DAGSTER_RUNNER=duckdb."
        yield Problem(file, cause, fix)
    source = step.table if isinstance(step, LoadStep) else step.task
    yield from database_problems(project, source, step.dag, step.engine)
    for expectation in step.expectations:
        try:
            expectation_query(expectation.expect, "", project.templates, file)
        except ProjectError as error:
            yield from error.problems
    if not isinstance(step, LoadStep):
        return
    yield from _unknown_types(project, step.table.attributes, file)
    metadata, columns = step.table.metadata, [each.final_name for each in step.attributes]
    strategy = completed(metadata.write_strategy, step.table.primary_key, project.application)
    try:
        if not strategy.types:
            check_strategy(strategy, columns, metadata.sink.partition)
    except StrategyError as error:
        yield Problem(file, str(error))


def _unknown_types(
    project: Project, attributes: Sequence[Attribute], file: str
) -> Iterator[Problem]:
    for attribute in attributes:
        if is_struct(attribute):
            yield from _unknown_types(project, attribute.attributes, file)
            continue
        try:
            value_type(attribute.type, project.types)
        except UnknownType as error:
            yield Problem(file, f"for {attribute.name}, {error}")


def _misspelt_tables(plan: Plan) -> Iterator[Problem]:
    """Warn of a table named nearly like one of ours, which passes for one made elsewhere."""
    tables = defaultdict(list)
    for key in plan.steps:
        tables[key[0]].append(key[1])
    undeclared = (key for key, each in plan.externals.items() if not each.table and len(key) == 2)
    hints: dict[Key, str] = {key: suggest(key[1], tables[key[0]]) for key in undeclared}
    for step in plan.steps.values():
        for parent in (key for key in step.upstream if hints.get(key)):
            cause = f"reads {dotted(parent)}, which nothing here makes"
            fix = f"{hints[parent]} If it is made elsewhere, declare it under metadata/external."
            yield warning(step.files[0], cause, fix)
