"""`run_step`: one load or transform on the built-in engine, as one transaction.

The step takes its table's lock, reads the journal, decides, writes, evaluates the blocking checks,
adds to the journal, and commits or rolls back. Dagster, `starlake-native` and the unit tests all
call it.
"""

import time
import uuid
from dataclasses import replace

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.job import Job, Target, reported_errors
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.errors import ProjectError, RunError
from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.warehouse.interface import Warehouse

# The seconds to wait before each new attempt, once a connection has been lost: five minutes in all.
RETRY_DELAYS = (0.5, 1, 2, 4, 8, 15, 30, 30, 30, 60, 60, 60)


class _ConnectionLost(RunError):
    """The database went away in the middle of a step."""


def run_step(
    step: Step, request: EngineRequest, job: Job, planner: IncrementPlanner
) -> StepOutcome:
    """Run one step, and return whether it was written, skipped, blocked or refused.

    A fault of the project raises ProjectError, and any other fault RunError. The table is then
    as it was before, or as the last whole delivery left it.

    Args:
        step: The load or the transform, from the plan.
        request: What is asked of it.
        job: The project's files, its databases and the log.
        planner: Knows the plan, and what each transform does with its interval.

    Example:
        outcome = run_step(plan.steps["sales", "orders"], EngineRequest(), job, planner)
    """
    request = replace(request, run_id=request.run_id or uuid.uuid4().hex)
    job.shows_values = request.preview_rows > 0
    delays, was_connected = iter(RETRY_DELAYS), False
    while True:
        try:
            with reported_errors(job, step.name):
                return _attempt(step, request, job, planner)
        except RunError as error:
            # A first connection that fails is more likely a wrong setting than a restart.
            was_connected |= isinstance(error, _ConnectionLost)
            is_outage = isinstance(error, _ConnectionLost) or (was_connected and not error.started)
            if not is_outage or (delay := next(delays, None)) is None:
                raise
            job.warning(f"{error} Trying again in {delay:g} s.")
            time.sleep(delay)


def _attempt(
    step: Step, request: EngineRequest, job: Job, planner: IncrementPlanner
) -> StepOutcome:
    if step.problems:
        raise ProjectError(*step.problems)
    if isinstance(step, LoadStep):
        from starlake_dagster.engine.loads.step import LoadRun

        run = LoadRun(step, request, job, planner)
    else:
        from starlake_dagster.engine.transforms.step import TransformRun

        run = TransformRun(step, request, job, planner)  # type: ignore[assignment]
    if not run.target.has_database and (outcome := run.without_database()):
        return outcome
    with job.warehouse(run.target) as warehouse:
        try:
            outcome = run.carry_out(HeldTable(step, request, job, planner, run.target, warehouse))
        except RunError as error:
            _raise_if_lost(error, step, warehouse)
            raise
    return _with_stand_in_notice(outcome, job, run.target)


def _raise_if_lost(error: RunError, step: Step, warehouse: Warehouse) -> None:
    if warehouse.is_lost():
        cause = str(error).rstrip(".")
        raise _ConnectionLost(f"The connection was lost during {step.name}: {cause}.") from None


def _with_stand_in_notice(outcome: StepOutcome, job: Job, target: Target) -> StepOutcome:
    if kind := target.stands_in_for:
        notice = f"{target.database_file} stands in for {kind}, which is not written"
        job.info(f"{target.label}: the DuckDB file {notice}.")
        outcome.result = replace(outcome.result, metadata={"stand_in": job.secrets.mask(notice)})
    return outcome
