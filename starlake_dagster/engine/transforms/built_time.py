"""Chooses the rows of the time that a data branch has built, so that `diff` compares only those."""

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.job import Job
from starlake_dagster.engine.journal.tables import INTERVALS
from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.engine.transforms.intervals import IntervalRecord
from starlake_dagster.model.plan import TransformStep
from starlake_dagster.planning.outcomes.debt import Work, describe_spans, joined
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.requests import calendar_of
from starlake_dagster.planning.run_request import variables_of
from starlake_dagster.warehouse.interface import Warehouse


def rows_of_built_time(
    step: TransformStep, job: Job, warehouse: Warehouse, planner: IncrementPlanner
) -> tuple[str, str | None]:
    """Return a SQL condition for the branch's table and production's, and a sentence about it.

    For a table that is not built interval by interval, these are `true` and None.
    """
    target, increments = job.task_target(step.task), planner.of(step)
    request = EngineRequest(
        calendar=calendar_of(step), variables=lambda work: variables_of(step, work.interval)
    )
    held = HeldTable(step, request, job, planner, target, warehouse)
    if not (increments.reads_interval and warehouse.relation_kind(held.journal.schema, INTERVALS)):
        return "true", None
    record = IntervalRecord(step, request, held, planner, increments)
    built = [each.interval for each in record.saved]
    if not built or not warehouse.relation_kind(target.domain, target.table):
        return "true", None
    time, column = describe_spans(built, request.calendar.zone), increments.time_column
    in_production = map(str.lower, warehouse.columns(target.domain, target.table))
    if column and record.own_rows and column.name in in_production:
        # A label names one interval, whereas other conditions can span many.
        spans = built if column.label else joined(built)
        conditions = [record.own_rows.condition(Work(span)) for span in spans]
        if all(conditions):
            return _any_of(
                list(map(str, conditions))
            ), f"Only the time that was built is compared: {time}."
    return "true", (
        f"The branch has built {time}, but all rows are compared, since no column tells their "
        "time. Name one as sink.options.time_column."
    )


def _any_of(conditions: list[str]) -> str:
    """Join with OR by halves, since a database limits how deep an expression may be."""
    if len(conditions) == 1:
        return f"({conditions[0]})"
    half = len(conditions) // 2
    return f"({_any_of(conditions[:half])} OR {_any_of(conditions[half:])})"
