"""Decides whether a step runs, is skipped or is blocked, from the state of the tables.

A button, a schedule, a sensor, an automation condition and a command all get their answer here.
"""

from typing import NamedTuple

from starlake_dagster.errors import first_few
from starlake_dagster.model.plan import LoadStep, Step, TransformStep, dotted
from starlake_dagster.planning.outcomes import step_traits as traits
from starlake_dagster.planning.outcomes.debt import (
    Work,
    describe_span,
    describe_spans,
    owed_work,
    work_of_rebuild,
)
from starlake_dagster.planning.outcomes.increments import Redo
from starlake_dagster.planning.outcomes.requests import (
    FailedCheck,
    IntervalSource,
    StepRequest,
    TableCondition,
    TableFacts,
)
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval

HOW_TO_REFRESH = "with the run config full_refresh: true"
_UNCHANGED = "Skipped: its inputs and its SQL have not changed. Materialize this alone to run it."


class Run(NamedTuple):
    """Run the step, once for each piece of work and in that order."""

    work: tuple[Work, ...]
    # The table that is there must be discarded.
    remake: bool = False
    # Nothing remains of the step's earlier writes, so this work is all that it has built.
    from_scratch: bool = False
    # Why it is rebuilt unasked, and what a person should know of this run.
    reason: str = ""
    warning: str = ""


class Skip(NamedTuple):
    """Write nothing. The step's checks are still evaluated."""

    reason: str
    is_warning: bool = False


class Blocked(NamedTuple):
    """The step must not run. `checks` holds the failed checks, where those are the cause."""

    reason: str
    checks: tuple[FailedCheck, ...] = ()
    # The cause is an earlier append of the same time, whose outcome is not known.
    by_unconfirmed_append: bool = False


Decision = Run | Skip | Blocked


def decide(step: Step, facts: TableFacts, request: StepRequest) -> Decision:
    """Return what to do with a step, and why.

    Example:
        decide(step, TableFacts(), StepRequest(failed_checks=(check,)))  # Blocked(...)
    """
    if step.problems:
        return Blocked("\n".join(map(str, step.problems)))
    if request.failed_checks and not request.ignore_failed_checks:
        return Blocked(_held_message(step, request.failed_checks), request.failed_checks)
    if facts.missing_inputs:
        names = ", ".join(map(dotted, facts.missing_inputs))
        reason = f"{step.name} is waiting for tables that do not exist yet: {names}."
        may_wait = set(facts.missing_inputs) <= set(request.awaited_inputs)
        if may_wait and facts.condition is TableCondition.AS_RECORDED:
            return Skip(f"{reason} It runs once they have had data.", is_warning=True)
        return Blocked(
            f"{reason} Deliver their files, or materialize them first. A load whose "
            "table was dropped needs full_refresh: true."
        )
    if isinstance(step, LoadStep):
        return _decide_load(step, facts, request)
    decision = _decide_transform(step, facts, request)
    if isinstance(decision, Run) and not decision.from_scratch:
        return _unless_unconfirmed(step, facts, request, decision)
    return decision


def unconfirmed_append_advice(step: Step) -> str:
    """Say what to do about an append that was launched and never heard of again."""
    return (
        "Once its command has ended, look at the table. If the rows are not there, materialize "
        f"{step.name} alone. If they are, rebuild it {HOW_TO_REFRESH}."
    )


def _held_message(step: Step, checks: tuple[FailedCheck, ...]) -> str:
    return (
        f"{step.name} is held by the failed check {first_few(checks, 3)}. "
        f"Repair {dotted(checks[0].asset)}, then materialize it or run its checks. If a file was "
        "refused, the repair is to correct or remove that file in the `ingesting` folder. To run "
        "regardless, set the run config ignore_failed_checks: true."
    )


def _decide_load(step: LoadStep, facts: TableFacts, request: StepRequest) -> Decision:
    """Only the load itself can tell whether a file waits, so it is never skipped here."""
    run, condition = Run((Work(request.interval),)), facts.condition
    if condition is TableCondition.REMADE_BY_OTHER_WRITER:
        return run._replace(from_scratch=True)
    if request.full_refresh and not facts.earlier_writers:
        return _refusal_to_remake(step, facts) or run._replace(remake=True, from_scratch=True)
    if condition is TableCondition.AS_RECORDED:
        return run
    cause = "was loaded before, and no longer exists"
    if condition is TableCondition.ROLLED_BACK:
        cause = "differs from what its archive lists, so the database was replaced or restored"
    return Blocked(f"The table of {step.name} {cause}. {_how_to_recover(facts)}")


def _how_to_recover(facts: TableFacts) -> str:
    """Say how a load gets back the rows that its table has lost."""
    if facts.keeps_files:
        return f"Load it again from its archived files {HOW_TO_REFRESH}."
    if lost := facts.lost_deliveries:
        return (
            f"It lacks the deliveries {first_few([each.label for each in lost])}, whose files were "
            "not kept, because `archive` is off. Strike them from the list with the run config "
            f"withdraw: {[each.number for each in lost]}, and have them delivered again."
        )
    drop = "drop the table, " * (facts.condition is TableCondition.ROLLED_BACK)
    return (
        f"Its files were not kept, because `archive` is off. To start again, {drop}deliver all "
        f"its files and load them {HOW_TO_REFRESH}."
    )


def _decide_transform(step: TransformStep, facts: TableFacts, request: StepRequest) -> Decision:
    history, keeps_rows = facts.increments.history, not traits.replaces_rows(step)
    is_spared = history and facts.was_written and not request.names_the_asset
    if facts.condition is TableCondition.REMADE_BY_OTHER_WRITER:
        return Run(_work_from_nothing(step, facts, request, all_time=True), from_scratch=True)
    if request.full_refresh and not is_spared and not facts.earlier_writers:
        return _remake(step, facts, request, all_time=request.rebuilds_all_time)
    if facts.condition is TableCondition.MISSING:
        work = _work_from_nothing(step, facts, request, all_time=not facts.built)
        warning = f"The table of {step.name} no longer exists, so it is built anew."
        return Run(work, from_scratch=True, warning=warning)
    rebuilt = first_few([dotted(key) for key in facts.rebuilt_inputs])
    if rebuilt and keeps_rows and facts.was_written and not history:
        remake = _remake(step, facts, request, all_time=False)
        if isinstance(remake, Run) and not facts.earlier_writers:
            return remake._replace(reason=f"{rebuilt} was rebuilt, so {step.name} is too.")
    decision = _update(step, facts, request)
    if not (keeps_rows and facts.was_written and (rebuilt or (request.full_refresh and history))):
        return decision
    why = f"it may hold history, since {history}" if history else "it cannot be rebuilt by itself"
    first = dotted(facts.earlier_writers[0]) if facts.earlier_writers else step.name
    spared = (
        f"{step.name} keeps its rows{f' from before the rebuild of {rebuilt}' * bool(rebuilt)}: "
        f"{why}. To discard them, materialize {first} {HOW_TO_REFRESH}."
    )
    if isinstance(decision, Skip):
        return Skip(f"{decision.reason} {spared}", is_warning=True)
    return decision._replace(warning=spared) if isinstance(decision, Run) else decision


def _remake(
    step: TransformStep, facts: TableFacts, request: StepRequest, *, all_time: bool
) -> Run | Blocked:
    if refusal := _refusal_to_remake(step, facts):
        return refusal
    work = _work_from_nothing(step, facts, request, all_time=all_time)
    if step.dag.capabilities.in_process or traits.is_view(step):
        return Run(work, remake=step.dag.capabilities.in_process, from_scratch=True)
    calendar, is_incremental = request.calendar, facts.increments.reads_interval
    if is_incremental and calendar.cron and not (calendar.start or traits.replaces_rows(step)):
        return Blocked(
            f"{step.name} is rebuilt one interval at a time, and the {step.dag.runner} runner "
            f"cannot see when its data begins. Set the option start_date in {step.dag.file}."
        )
    warning = "The Starlake CLI empties the table but keeps its columns. To change them, drop it."
    return Run(work, remake=True, from_scratch=True, warning=warning)


def _refusal_to_remake(step: Step, facts: TableFacts) -> Blocked | None:
    if facts.unordered_writers:
        return Blocked(
            f"{step.name} cannot be rebuilt by full_refresh, because "
            f"{dotted(facts.unordered_writers[0])} writes the same table in no set order. Add the "
            f"comment `-- depends_on: {dotted(step.key[:2])}` to every writer but the first."
        )
    if step.dag.capabilities.in_process:
        return None
    if isinstance(step, LoadStep):
        return Blocked(
            f"full_refresh cannot rebuild the load {step.name} on the {step.dag.runner} runner, "
            "because the Starlake CLI does not read its archive. Use the duckdb or native runner. "
            "Or drop the table, wipe the asset's materializations, and deliver the archived files "
            "again."
        )
    if not step.task.parse_sql:
        return Blocked(
            f"full_refresh cannot rebuild {step.name} on the {step.dag.runner} runner, because its "
            "SQL runs as written (parseSQL: false). Drop its table, and materialize it."
        )
    is_emptied = traits.appends(step) or traits.replaces_rows(step)
    if not is_emptied and facts.condition is not TableCondition.MISSING:
        unseen = "" if step.database_file else " with the dag option warehouse_checks: true"
        return Blocked(
            f"full_refresh cannot rebuild {step.name} on the {step.dag.runner} runner, because "
            f"under {step.task.write_strategy.type} the Starlake CLI would keep the old rows. "
            f"Drop its table, and run this again{unseen}."
        )
    return None


def _work_from_nothing(
    step: TransformStep, facts: TableFacts, request: StepRequest, *, all_time: bool
) -> tuple[Work, ...]:
    increments = facts.increments
    if request.partitions and increments.reads_interval:
        keys = dict.fromkeys((*facts.built_partitions, *request.partitions))
        return tuple(Work(request.interval, partition=key) for key in keys)
    if increments.reads_interval and not (traits.replaces_rows(step) or increments.is_snapshot):
        return tuple(work_of_rebuild(facts, request, all_time=all_time))
    return (Work(_latest_interval(facts, request)),)


def _update(step: TransformStep, facts: TableFacts, request: StepRequest) -> Decision:
    """Decide for a transform whose table is as it was left."""
    increments, source = facts.increments, request.source
    is_incremental = increments.reads_interval and not traits.replaces_rows(step)
    repeated = source is IntervalSource.TRIGGERED or (
        source is IntervalSource.DEFAULT and request.is_reexecution
    )
    is_idle = not facts.outdated and (
        request.only_if_outdated or (repeated and traits.appends(step))
    )
    if is_idle and not (facts.changes and not increments.history):
        if not (is_incremental and request.calendar.cron):
            return Skip(_UNCHANGED)
    if is_incremental:
        return _pay(step, facts, request)
    is_done = facts.built and request.interval.end <= facts.built[-1].end
    if is_done and source is IntervalSource.CATCH_UP:
        if request.interval.end < facts.built[-1].end or not facts.outdated:
            return Skip("Skipped: a later run has already done this interval's work.")
    if is_done and source is IntervalSource.SCHEDULED and traits.appends(step):
        return Skip("Skipped: this tick has run, and running it again would double its rows.")
    if facts.was_written and traits.appends(step) and not traits.reads_clock(step):
        is_declared = "type" in step.task.write_strategy.model_fields_set
        if not (is_declared or traits.reads_interval(step)):
            return Blocked(
                f"{step.task.file} declares no write strategy, so a second run of {step.name} "
                "would add all its rows again. Set writeStrategy.type to OVERWRITE to replace "
                "them, or to APPEND to add them."
            )
    return Run((Work(_latest_interval(facts, request)),))


def _latest_interval(facts: TableFacts, request: StepRequest) -> Interval:
    """Return the one interval of a transform that is not built up interval by interval."""
    start, end = request.interval
    if request.source is IntervalSource.TRIGGERED and facts.built:
        last = facts.built[-1]
        return Interval(last.end, end) if last.end < end else last
    return Interval(start, end)


def _pay(step: TransformStep, facts: TableFacts, request: StepRequest) -> Decision:
    """Decide for an incremental transform: what it is asked for, and all that it owes."""
    increments, zone = facts.increments, request.calendar.zone
    is_chosen = request.source is IntervalSource.CHOSEN
    if increments.history:
        redo_asked = is_chosen and request.names_the_asset
    else:
        is_wanted = facts.outdated or request.is_alone_by_hand or not facts.increments.inputs
        redo_asked = is_chosen or (is_wanted and facts.redo is not Redo.IMPOSSIBLE)
    if request.partitions:
        built = facts.built_partitions
        work = [Work(request.interval, key in built, partition=key) for key in request.partitions]
    else:
        work = owed_work(facts, request, redo_asked=redo_asked)
    again = [each for each in work if each.again]
    if again and facts.redo is Redo.IMPOSSIBLE:
        return Blocked(_cannot_redo(step, again, zone))
    if facts.redo is Redo.WITH_LATER and not increments.history and not facts.earlier_writers:
        if lossy := next((each for each in facts.changes if not each.only_added), None):
            remake = _remake(step, facts, request, all_time=False)
            reason = (
                f"Rows of {lossy.table} in {describe_span(lossy.interval, zone)} have changed. "
                f"No column of its key tells which rows of {step.name} came from them, so it is "
                "rebuilt."
            )
            return remake._replace(reason=reason) if isinstance(remake, Run) else remake
    if work:
        return Run(tuple(work), warning=_earlier_rows_warning(step, facts, request, work[0]))
    if not facts.was_written:
        return Run((Work(request.interval),))
    is_triggered = request.source is IntervalSource.TRIGGERED
    span = describe_span(
        Interval(BEGINNING, request.interval.end) if is_triggered else request.interval, zone
    )
    if increments.history or not step.dag.capabilities.in_process:
        how = "with the run config interval_start and interval_end"
        how = HOW_TO_REFRESH if facts.redo is Redo.IMPOSSIBLE else how
        reason = f"Skipped: {span} is already built. To redo it, materialize {step.name} {how}."
        return Skip(reason, is_warning=not step.dag.capabilities.in_process)
    return Skip(f"Skipped: {span} is already built, and its input rows have not changed.")


def _earlier_rows_warning(
    step: TransformStep, facts: TableFacts, request: StepRequest, first: Work
) -> str:
    """Say that a first run leaves out older input rows, unless its interval was chosen."""
    if facts.built or not facts.oldest_row or request.source is IntervalSource.CHOSEN:
        return ""
    calendar = request.calendar
    start = max(calendar.floor(facts.oldest_row), calendar.start or BEGINNING)
    if start >= first.interval.start:
        return ""
    span = describe_span(Interval(start, first.interval.start), calendar.zone)
    return (
        f"{step.name} begins with this run, and its inputs have older rows. To build {span} too, "
        f"materialize {step.name} {HOW_TO_REFRESH}."
    )


def _cannot_redo(step: TransformStep, again: list[Work], zone: str) -> str:
    first = again[0]
    what = first.partition or describe_spans((each.interval for each in again), zone)
    cause = f"{step.name} appends, so building {what} again would double its rows"
    cause += f" ({first.reason})." if first.reason else "."
    if step.dag.capabilities.in_process:
        fix = f"Name the column of a row's time as sink.options.time_column in {step.task.file}"
    else:
        fix = (
            f"Give it the strategy DELETE_THEN_INSERT in {step.task.file}, with its day as the key"
        )
    return f"{cause} {fix}, or rebuild the table {HOW_TO_REFRESH}."


def _unless_unconfirmed(
    step: Step, facts: TableFacts, request: StepRequest, run: Run
) -> Run | Blocked:
    """Leave it to a person to append a time that a cut-off command may have appended already."""
    overlapping = (
        earlier
        for earlier in facts.unconfirmed_appends
        for start, end in (each.interval for each in run.work)
        if earlier == (start, end) or (earlier.start < end and start < earlier.end)
    )
    if (earlier := next(overlapping, None)) is None:
        return run
    doubt = (
        f"Another run began to append {describe_span(earlier, request.calendar.zone)} to "
        f"{step.name}, and whether its rows were written is not known."
    )
    if request.is_alone_by_hand:
        return run._replace(warning=f"{doubt} If they were, they are now there twice.")
    return Blocked(f"{doubt} {unconfirmed_append_advice(step)}", by_unconfirmed_append=True)
