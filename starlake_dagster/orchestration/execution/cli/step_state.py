"""Gathers from Dagster's events, and a look at the tables, the facts that `decide` needs."""

from dataclasses import dataclass

from starlake_dagster.model.plan import Key
from starlake_dagster.model.table_state import TableState
from starlake_dagster.orchestration.execution.asset_step import AssetStep
from starlake_dagster.orchestration.history.events import (
    History,
    Materialized,
    WriteRecord,
    previous_write,
    unanswered_launches,
)
from starlake_dagster.planning.outcomes.requests import TableCondition, TableFacts
from starlake_dagster.planning.outcomes.step_traits import appends, makes_table
from starlake_dagster.planning.triggers.coverage import uncovered_parts
from starlake_dagster.planning.triggers.intervals import Interval


@dataclass(frozen=True)
class StepState:
    """A step's tables, and Dagster's record of them, just before the step runs."""

    facts: TableFacts
    history: History
    # The step's last materialization in the database that it writes now.
    last: Materialized | None
    # None where its table cannot be looked at.
    table: TableState | None
    # The record of its latest write. It has only defaults if the step has never written.
    previous: WriteRecord


def read_step_state(attempt: AssetStep) -> StepState:
    """Look at the step's own table and at its inputs."""
    call, history, last = attempt.call, attempt.history, attempt.last
    step, location = call.step, call.location
    (table,) = call.tables.states([step])
    previous = previous_write(call.context.instance, step, call.asset_key, last)
    earlier, unordered = location.increments.writer_order(step)
    increments = location.increments.of(step, attempt.varying_options())
    starts = [previous.first_asked, *(each.start for each in previous.covered[:1])]
    facts = TableFacts(
        missing_inputs=_missing_inputs(attempt, table),
        condition=_condition(attempt, table, [history.latest.get(key) for key in earlier]),
        was_written=last is not None,
        outdated=attempt.inputs_seen > previous.inputs_seen
        or previous.code_version != location.specs[step.key].code_version
        or bool(table and not table.exists and makes_table(step)),
        increments=increments,
        redo=increments.redo,
        built=previous.covered,
        first_asked=next(filter(None, starts), None) or attempt.first_failed_tick(),
        built_partitions=tuple(call.context.instance.get_materialized_partitions(call.asset_key))
        if attempt.request.partitions
        else (),
        rebuilt_inputs=tuple(
            key for key in step.upstream if _remade_since(history.latest.get(key), last)
        ),
        unconfirmed_appends=_unconfirmed_appends(attempt, previous),
        earlier_writers=earlier,
        unordered_writers=unordered,
    )
    return StepState(facts, history, last, table, previous)


def _unconfirmed_appends(attempt: AssetStep, previous: WriteRecord) -> tuple[Interval, ...]:
    """Return the intervals that the CLI set out to append, and of which nothing more was heard."""
    call, others = attempt.call, attempt.request.partitions
    if not appends(call.step):
        return ()
    last_id = attempt.last.record.storage_id if attempt.last else 0
    rebuilt_at = previous.remade_at.timestamp() if previous.remade_at else 0.0
    return tuple(
        each.interval
        for each in unanswered_launches(call.context.instance, call.asset_key)
        if each.interval and (not others or each.partition in others) and each.at > rebuilt_at
        # A later run that covered the same time has settled the matter.
        if each.id > last_id or uncovered_parts(each.interval, previous.covered)
    )


def _missing_inputs(attempt: AssetStep, table: TableState | None) -> tuple[Key, ...]:
    call, latest = attempt.call, attempt.history.latest
    parents = call.step.upstream
    just_built = {key for key, each in latest.items() if each.run_id == call.context.run_id}
    if table is not None:
        return tuple(call.tables.missing(key for key in parents if key not in just_built))
    # With no sight of the database, all that is known is that a parent has just found no data.
    if just_built.intersection(parents):
        return ()
    return tuple(key for key in parents if key not in latest and call.is_in_run(key))


def _condition(
    attempt: AssetStep, table: TableState | None, earlier_writers: list[Materialized | None]
) -> TableCondition:
    last = attempt.last
    if table and not table.exists and makes_table(attempt.call.step):
        if attempt.request.full_refresh or (last and last.row_count is not None):
            return TableCondition.MISSING
    if any(_remade_since(each, last) for each in earlier_writers):
        return TableCondition.REMADE_BY_OTHER_WRITER
    return TableCondition.AS_RECORDED


def _remade_since(other: Materialized | None, last: Materialized | None) -> bool:
    """Return whether another step has made its table anew since this step's last write."""
    remade_at = other.write.remade_at if other and other.write else None
    return bool(last and remade_at and remade_at > last.event.at)
