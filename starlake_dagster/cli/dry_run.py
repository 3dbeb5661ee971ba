"""`starlake-dagster run --dry-run`: says what each step would do, and writes nothing."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from typing import Literal

import click

from starlake_dagster.cli.databases import database_of, opened
from starlake_dagster.cli.output import print_json, print_table
from starlake_dagster.engine.journal.tables import AUDIT_SCHEMA, DELIVERIES
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.errors import StarlakeError, first_few
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.plan import Key, LoadStep, Plan, Step, dotted
from starlake_dagster.planning.branches import kept_from_production
from starlake_dagster.planning.outcomes.debt import describe_spans
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.requests import IntervalSource, calendar_of
from starlake_dagster.planning.preload.file_matching import files_by_table
from starlake_dagster.planning.preload.folders import folders_of
from starlake_dagster.planning.run_request import RunRequest, latest_interval, variables_of
from starlake_dagster.runners.in_process import InProcessRunner
from starlake_dagster.storage import Storage


@dataclass
class Forecast:
    """What a run would do with one asset. `intervals` are those that it would build."""

    table: str
    action: Literal["run", "skip", "blocked"]
    reason: str
    intervals: list[dict[str, str]] = field(default_factory=list)


class _Silent:
    def info(self, msg: str, /) -> None:
        """The outcome says all that matters."""

    warning = info


def print_forecasts(plan: Plan, request: RunRequest, *, as_json: bool) -> None:
    """Print what the request would run and why, as the tables and the folders are now."""
    plan = kept_from_production(plan)
    planner, forecasts = IncrementPlanner(plan), dict[Key, Forecast]()
    has_journal: dict[object, bool | None] = {}
    for key in request.assets:
        forecasts[key] = _forecast(planner, request, plan.steps[key], forecasts, has_journal)
    if as_json:
        print_json([asdict(each) for each in forecasts.values()])
    else:
        rows = ((each.table, each.action, each.reason) for each in forecasts.values())
        print_table(("table", "would", "why"), rows)
        click.echo("Nothing was run.")


def _forecast(
    planner: IncrementPlanner,
    request: RunRequest,
    step: Step,
    earlier: dict[Key, Forecast],
    has_journal: dict[object, bool | None],
) -> Forecast:
    name = dotted(step.key)
    parents = [earlier[key] for key in step.upstream if key in earlier]
    running = first_few([each.table for each in parents if each.action == "run"])
    if blocked := [each.table for each in parents if each.action == "blocked"]:
        return Forecast(name, "blocked", f"It reads {first_few(blocked)}.")
    if step.problems:
        return Forecast(name, "blocked", " ".join(map(str, step.problems)))
    if not step.dag.capabilities.in_process:
        return Forecast(name, "run", f"The {step.dag.runner} runner finds its work as it runs.")
    if request.branch:  # Asking the engine would create the branch's schemas.
        return Forecast(name, "run", f"It is built from nothing in the branch {request.branch}.")
    try:
        if database_of(planner.plan, step) not in has_journal:
            has_journal[database_of(planner.plan, step)] = _has_journal(planner.plan, step)
        if has_journal[database_of(planner.plan, step)] is False:
            return Forecast(name, "run", "Its database has no journal yet, to tell what it owes.")
        outcome = _ask_engine(planner, request, step, earlier)
    except StarlakeError as error:
        return Forecast(name, "blocked", str(error))
    follows = f"It follows {running}." if running and not isinstance(step, LoadStep) else ""
    if outcome.status == "skipped":
        reason = follows or outcome.message.removeprefix("Skipped: ")
        return Forecast(name, "run" if follows else "skip", reason)
    if outcome.status != "written":
        return Forecast(name, "blocked", outcome.message)
    work = outcome.work if planner.of(step).reads_interval else ()
    zone, reasons = step.dag.options.timezone, [follows, outcome.message]
    for why in dict.fromkeys(each.reason for each in work):
        spans = describe_spans((each.interval for each in work if each.reason == why), zone)
        reasons.append(f"It builds {spans}{': ' if why else ''}{why}.")
    intervals = [
        {"start": start.isoformat(), "end": end.isoformat(), "reason": each.reason}
        for each in work
        for start, end in [each.interval]
    ]
    return Forecast(name, "run", " ".join(filter(None, reasons)) or "It is asked for.", intervals)


def _has_journal(plan: Plan, step: Step) -> bool | None:
    """Look before the engine is asked, which would create it. None stands for no database yet."""
    if step.database_file and not step.database_file.exists():
        return None
    with opened(plan, step) as database:
        return database.warehouse.relation_kind(AUDIT_SCHEMA, DELIVERIES) is not None


def _ask_engine(
    planner: IncrementPlanner, request: RunRequest, step: Step, earlier: dict[Key, Forecast]
) -> StepOutcome:
    """Put the request that a run's op would, as far as it does not depend on Dagster's history."""
    chosen, is_partitioned = request.interval_for(step, planner), step.dag.options.partitioned
    is_alone, is_dated = len(request.assets) == 1, bool(chosen or is_partitioned)
    asked = EngineRequest(
        dry_run=True,
        has_interval=True,
        interval=chosen or latest_interval(step),
        source=IntervalSource.CHOSEN if is_dated else IntervalSource.DEFAULT,
        now=datetime.now(timezone.utc).replace(microsecond=0),
        calendar=calendar_of(step),
        is_partitioned=is_partitioned,
        variables=lambda work: variables_of(step, work.interval),
        full_refresh=request.full_refresh,
        names_the_asset=request.refreshes(step)
        or (not request.full_refresh and (is_alone or bool(chosen))),
        only_if_outdated=any(key in earlier for key in step.upstream) and not is_dated,
        is_alone_by_hand=is_alone,
        awaited_inputs=tuple(key for key in step.upstream if key in earlier),
    )
    if isinstance(step, LoadStep):
        asked = replace(asked, landed_files=lambda _: _landed_files(planner.plan, step))
    return InProcessRunner(step.dag.runner).run_step(step, asked, planner, _Silent())


def _landed_files(plan: Plan, step: LoadStep) -> list[StoredFile]:
    """Return the files that a run by hand would take from outside the stage area."""
    folders, storage = folders_of(plan.project, step.dag, step.domain), Storage()

    def files_in(folder: str) -> list[StoredFile]:
        ack, is_landing = plan.project.application.ack, folder == folders.landing
        found = files_by_table(
            step.domain, storage.list(folder), default_ack=ack, require_acks=is_landing
        )
        return [StoredFile(folder, *file) for file in found.get(step.table.cli_name, ())]

    watched = folders.watched(step.dag.options.pre_load_strategy)
    landed = [file for each in watched if each != folders.stage for file in files_in(each)]
    others = (folders.archive, folders.ingesting, folders.stage)
    is_new = not (landed or any(map(files_in, others)))
    return files_in(folders.samples) if folders.samples and is_new else landed
