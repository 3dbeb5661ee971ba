"""Opens the project's databases on the built-in engine, for the commands that look into them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import click

from starlake_dagster.engine.job import Job, Session, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.errors import ProjectError, StarlakeError, suggest
from starlake_dagster.model.plan import LoadStep, Plan, Step
from starlake_dagster.planning.options.environment import command_env
from starlake_dagster.storage import Storage
from starlake_dagster.warehouse.interface import Warehouse


class Opened(NamedTuple):
    """The database of a step, with the step as the built-in engine sees it."""

    job: Job
    target: Target
    warehouse: Warehouse


class _Warnings:
    def info(self, msg: str, /) -> None:
        if msg.startswith("Waiting"):
            click.echo(msg, err=True)

    def warning(self, msg: str, /) -> None:
        click.echo(f"warning: {msg}", err=True)


def job_for(plan: Plan, step: Step, options: Mapping[str, str] | None = None) -> Job:
    """Return a job that reads the project as a run of the step would. It connects to nothing."""
    project = plan.project
    return Job(
        project.root,
        {**project.environ, **command_env(project, step.dag), "SL_ROOT": str(project.root)},
        _Warnings(),
        options=options,
        env=project.env,
        session=Session(keep=False),
        storage=Storage(),
        stands_in=step.dag.capabilities.stands_in,
    )


@contextmanager
def opened(plan: Plan, step: Step, options: Mapping[str, str] | None = None) -> Iterator[Opened]:
    """Connect to the database that a step writes. Secrets are masked in what the block raises."""
    if not can_open(step):
        raise StarlakeError(
            f"This command reads DuckDB and PostgreSQL, and {step.name} is in "
            f"{step.engine or 'no database'}. Use that warehouse's own client."
        )
    job = job_for(plan, step, options)
    if isinstance(step, LoadStep):
        target = job.load_target(step.domain, step.table)
    else:
        target = job.task_target(step.task)
    if not target.has_database:
        raise StarlakeError(
            f"{target.database_file} does not exist yet. Build it with `starlake-dagster run`."
        )
    try:
        with job.warehouse(target) as warehouse:
            ProjectSql(job, target, warehouse).set_up_session(settings_only=True)
            yield Opened(job, target, warehouse)
    except ProjectError as error:
        raise ProjectError(*job.secrets.mask_problems(error.problems)) from None
    except StarlakeError as error:
        raise StarlakeError(job.secrets.mask(str(error))) from None


def can_open(step: Step) -> bool:
    """Tell whether the step's table is in a database that the built-in engine knows."""
    return step.database_file is not None or step.engine == "postgres"


def database_of(plan: Plan, step: Step) -> object:
    """Return a value that is equal for all the steps that write one database."""
    connection = plan.project.application.connections.get(step.connection)
    return step.database_file or (connection and connection.options.get("url"))


def one_step_per_database(plan: Plan) -> list[Step]:
    """Return a step for each database that exists and could hold a data branch."""
    steps = (step for step in plan.steps.values() if can_open(step) and not step.problems)
    existing = (step for step in steps if not step.database_file or step.database_file.exists())
    return list({database_of(plan, step): step for step in existing}.values())


def step_on_connection(plan: Plan, connection: str | None) -> Step:
    """Return a step that writes to a connection, or to the one that most steps write to."""
    counts = Counter(step.connection for step in plan.steps.values())
    if not counts:
        raise StarlakeError("The project has no table yet. Add one with `starlake-dagster infer`.")
    if connection is None:
        connection = counts.most_common(1)[0][0]
    elif connection not in counts:
        fix = suggest(connection, counts, f"Use {', '.join(counts)}.")
        raise StarlakeError(f"No asset is written to the connection {connection}. {fix}")
    steps = (step for step in plan.steps.values() if step.connection == connection)
    return min(steps, key=lambda step: bool(step.problems))


def step_named(plan: Plan, name: str) -> Step:
    """Return the one step that a name means."""
    from starlake_dagster.planning.graph.selection import assets_selected

    keys = list(assets_selected(plan, name))
    if len(keys) != 1:
        raise StarlakeError(f'"{name}" means {len(keys)} assets. Name one, as domain.table.')
    return plan.steps[keys[0]]
