"""Carries out one of Starlake's commands, for `starlake-duckdb` and `starlake-native`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone

from starlake_dagster.engine import staging
from starlake_dagster.engine.command_job import CommandJob
from starlake_dagster.engine.publishing import describe_failures
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.engine.step import run_step
from starlake_dagster.errors import Problem, ProjectError, RunError, refusal
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.plan import Step, TransformStep
from starlake_dagster.planning.options.run_options import interval_variables
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.requests import NO_TIME, calendar_of
from starlake_dagster.planning.outcomes.step_traits import preview_rows, reads_interval, writer_name
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.planning.triggers.moments import parse_moment

# With the value 1, the command leaves the expectations to its caller.
CHECKS_SETTING = "SL_DAGSTER_CHECKS"
# With the value 1, the command makes its tables anew.
FULL_REFRESH_SETTING = "SL_DAGSTER_FULL_REFRESH"
_ROWS_SHOWN = 5


def run_command(job: CommandJob) -> str:
    """Run a command, and return what the Starlake CLI would print at its end."""
    verb = job.arguments.verb
    if verb == "load":
        return _load(job)
    if verb == "transform":
        _transform(job)
    else:
        (staging.stage if verb == "stage" else staging.preload)(job)
    return ""


def _transform(job: CommandJob) -> None:
    identity, planner = job.chosen_task().identity, IncrementPlanner(job.plan())
    step = _steps(planner)[f"transform:{identity}"]
    assert isinstance(step, TransformStep)
    given, asked = job.arguments.options, _interval(job.arguments.options)

    def variables(work: Work) -> Mapping[str, str]:
        if asked is None:
            return given
        standard = interval_variables(step, work.interval)
        return {**standard, **given} if work.interval == asked else {**given, **standard}

    request = replace(
        _request(job),
        interval=asked or NO_TIME,
        has_interval=asked is not None,
        # The caller has a schedule of its own, and decides which ticks to make up for.
        calendar=replace(calendar_of(step), fills_holes=False),
        variables=variables,
        truncate="truncate" in job.arguments.flags,
    )
    if not any(name.startswith("sl_") for name in given) and reads_interval(step):
        job.warning(
            f"{step.name} reads the run's interval, and this command has none. Give one, as in "
            "--options sl_start_date=2026-06-01,sl_end_date=2026-06-02."
        )
    outcome = _run(job, step, request, planner)
    if outcome.status in ("blocked", "refused"):
        raise refusal(outcome.message)


def _load(job: CommandJob) -> str:
    """Load every chosen table, and then fail if any file or table did."""
    chosen, planner = job.chosen_tables(), IncrementPlanner(job.plan())
    given, steps, in_place = (
        _given_files(job, chosen),
        _steps(planner),
        "inPlace" in job.arguments.flags,
    )
    outcomes, problems, errors = list[StepOutcome](), list[Problem](), list[str]()
    tables = {f"load:{d.folder}.{t.cli_name}": (d, t) for d, listed in chosen for t in listed}
    for domain, _ in chosen:
        staging.set_aside_unmatched(job, domain)
    # The plan puts a table after those that its checks read.
    for name in (each for each in steps if each in tables):
        domain, table = tables[name]
        own = tuple(file for file in given if domain.table_for(file.name) is table)
        request = replace(_request(job), files_in_place=own if in_place else None)
        try:
            staging.require_readable([table])
            if not (in_place or job.owns_files(job.load_target(domain, table))):
                request = _with_files(request, [*staging.landed_files(job, domain, table), *own])
            elif own and not in_place:
                staging.claim_files(job, domain, table)
                staging.copy_to_stage(job, domain, own)
            outcomes.append(_run(job, steps[name], request, planner))
        except ProjectError as error:
            problems += error.problems
        except RunError as error:
            errors.append(str(error))
    errors += (each.message for each in outcomes if each.status in ("blocked", "refused"))
    if problems and not errors:
        raise ProjectError(*dict.fromkeys(problems))
    if errors:
        raise RunError("\n".join([*map(str, dict.fromkeys(problems)), *errors]))
    return _summary(outcomes, in_place)


def _run(
    job: CommandJob, step: Step, request: EngineRequest, planner: IncrementPlanner
) -> StepOutcome:
    """Run a step with no regard for its dag file, and report its checks."""
    is_checked = job.reader.environ.get(CHECKS_SETTING) != "1"
    step = replace(step, problems=(), expectations=step.expectations if is_checked else ())
    if job.reader.environ.get("SL_JOB_ID"):  # What is printed goes to an orchestrator's log.
        request = replace(request, preview_rows=preview_rows(step))
    outcome = run_step(step, request, job, planner)
    if outcome.status == "skipped" and outcome.message:
        job.info(outcome.message)
    if outcome.status not in ("written", "skipped"):
        return outcome
    blocking = {each.expect for each in step.expectations if each.fail_on_error}
    failed = {each.expect: each.detail for each in outcome.result.expectations if not each.passed}
    for finding in outcome.findings if isinstance(step, TransformStep) else ():
        job.warning(finding)
    if mild := {call: detail for call, detail in failed.items() if call not in blocking}:
        job.warning(f"On {step.name}: {describe_failures(mild)}")
    if grave := {call: detail for call, detail in failed.items() if call in blocking}:
        lead = (
            "was written, since it failed this check before"
            if outcome.published_despite
            else "fails a check"
        )
        return replace(
            outcome, status="refused", message=f"{step.name} {lead}. {describe_failures(grave)}"
        )
    return outcome


def _request(job: CommandJob) -> EngineRequest:
    return EngineRequest(
        now=datetime.now(timezone.utc).replace(microsecond=0),
        full_refresh=job.reader.environ.get(FULL_REFRESH_SETTING) == "1",
        names_the_asset=True,
        may_lack_inputs=True,
        preview_rows=_ROWS_SHOWN,
    )


def _with_files(request: EngineRequest, files: Sequence[StoredFile]) -> EngineRequest:
    return replace(request, landed_files=lambda may_move: list(dict.fromkeys(files)))


def _steps(planner: IncrementPlanner) -> dict[str, Step]:
    return {writer_name(step): step for step in planner.plan.steps.values()}


def _interval(options: Mapping[str, str]) -> Interval | None:
    """Return the interval that a command's options give, if they give both its ends as times."""
    for names in (
        ("sl_start_date", "sl_end_date"),
        ("sl_data_interval_start", "sl_data_interval_end"),
    ):
        try:
            start, end = (parse_moment(options[name].strip("'"), "UTC") for name in names)
        except (KeyError, ValueError):
            continue
        return Interval(start, end) if start < end else None
    return None


def _given_files(
    job: CommandJob, chosen: Sequence[tuple[Domain, Sequence[Table]]]
) -> list[StoredFile]:
    files = []
    for path in map(job.place, job.arguments.listed("files")):
        if not (found := job.storage.stat(path)):
            raise refusal(f"--files names {path}, which is not a file.")
        if not any(domain.table_for(found.name) in tables for domain, tables in chosen):
            raise refusal(f"--files names {path}, which no chosen table's pattern matches.")
        files.append(StoredFile(path.rpartition("/")[0], *found))
    if len({file.name for file in files}) < len(files) and "inPlace" not in job.arguments.flags:
        raise refusal("--files lists two files of one name. Load them one after the other.")
    return files


def _summary(outcomes: Sequence[StepOutcome], in_place: bool) -> str:
    """Return the counts and the files in the form that readers of Starlake's output expect."""
    loads = [each.result.load for each in outcomes if each.result.load]
    accepted, rejected = (sum(getattr(e, n) or 0 for e in loads) for n in ("accepted", "rejected"))
    paths = (path for each in loads for path in each.files)
    listed = "\n\t".join(path if in_place or "://" in path else f"file:{path}" for path in paths)
    return (
        f"Load summary:\nInput records: {accepted + rejected}\nAccepted: {accepted}\n"
        f"Rejected: {rejected}\nData successfully loaded from {listed}\n\n"
    )
