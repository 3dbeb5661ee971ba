"""The step of a transform: finds what it owes, and writes all of that in one transaction."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from starlake_dagster.engine.held_table import HeldTable, outcome_of
from starlake_dagster.engine.job import Job
from starlake_dagster.engine.journal import Write
from starlake_dagster.engine.publishing import ChecksFailed
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.engine.transforming import TransformWriter, check_runnable
from starlake_dagster.model.command import ExpectationResult
from starlake_dagster.model.plan import TransformStep, dotted
from starlake_dagster.planning.code_versions import code_version
from starlake_dagster.planning.outcomes.debt import Work, describe_spans, owed_after
from starlake_dagster.planning.outcomes.decision import HOW_TO_REFRESH, Blocked, Run, Skip, decide
from starlake_dagster.planning.outcomes.increments import IncrementPlanner, Redo
from starlake_dagster.planning.outcomes.requests import IntervalSource, TableCondition, TableFacts
from starlake_dagster.planning.outcomes.step_traits import makes_table, replaces_rows
from starlake_dagster.planning.triggers.intervals import Interval

if TYPE_CHECKING:
    from starlake_dagster.engine.transforms.intervals import IntervalRecord


class TransformRun:
    """One attempt at a transform."""

    _held: HeldTable

    def __init__(
        self, step: TransformStep, request: EngineRequest, job: Job, planner: IncrementPlanner
    ) -> None:
        self._step, self._planner = step, planner
        self._increments = planner.of(step, request.varying_options)
        if not request.has_interval:
            self._increments = replace(self._increments, reads_interval=False, inputs=())
        if job.branch:  # A branch keeps nothing from an earlier run, which read other inputs.
            is_chosen = request.source is IntervalSource.CHOSEN and request.has_interval
            request = replace(
                request, full_refresh=True, names_the_asset=True, rebuilds_all_time=not is_chosen
            )
        if request.truncate and request.has_interval:  # The table keeps only this interval.
            self._increments = replace(self._increments, is_snapshot=True)
        self._request = request
        self._job = job.with_options(request.variables(Work(request.interval)))
        self._task = self._job.task(step.task.identity)
        check_runnable(self._job, self._task)
        self.target = self._job.task_target(self._task)
        self._version = code_version(planner.plan.project, step)
        self._is_incremental = self._increments.reads_interval and not replaces_rows(step)

    def without_database(self) -> StepOutcome | None:
        """Return the outcome if it is clear with no DuckDB file yet, so that none is created."""
        parents = (self._planner.plan.steps.get(key) for key in self._step.upstream)
        made = (p for p in parents if p and p.database_file == self._step.database_file)
        is_strict = not (self._request.dry_run or self._request.may_lack_inputs)
        missing = tuple(each.key for each in made if is_strict and makes_table(each))
        facts = TableFacts(missing_inputs=missing, increments=self._increments)
        if missing and self._request.earlier_runs().made_table:
            facts = replace(facts, condition=TableCondition.MISSING)
        decision = decide(self._step, facts, self._request)
        if not isinstance(decision, Run):
            return outcome_of(decision)
        return _planned(decision) if self._request.dry_run else None

    def carry_out(self, held: HeldTable) -> StepOutcome:
        """Decide under the table's lock, and do what was decided."""
        self._held, held.job = held, self._job
        held.publisher.use(self._job)
        filtered = [each.table for each in self._increments.inputs]
        with held.hold(steady=self._planner.tables_behind(filtered)):
            facts, decision = self._decide()
            if isinstance(decision, Blocked):
                return outcome_of(decision)
            if self._request.dry_run:
                outcome = _planned(decision) if isinstance(decision, Run) else outcome_of(decision)
                self._add_intervals(outcome, facts)
                return outcome
            if isinstance(decision, Run):
                outcome = self._write(facts, decision)
            else:
                outcome = outcome_of(decision)
                self._note_look(facts)
                held.keep_access(self._task)
            self._add_intervals(outcome, facts)
            if outcome.older_sql and self._last and self._last.code_version != self._version:
                self._job.warning(f"Its SQL was edited. {outcome.older_sql}")
            return held.finish(outcome, refusals_of(held.writes.latest(writer=self.target.writer)))

    def _decide(self) -> tuple[TableFacts, Run | Skip | Blocked]:
        held, request = self._held, self._request
        facts, last, seen = held.facts(), self._last, self._last.inputs if self._last else {}
        facts = replace(facts, was_written=facts.was_written and not request.truncate)
        latest = held.writes.latest(writer=self.target.writer)
        first_asked, built = latest.first_asked if latest else None, _interval_of(last)
        outdated = not last or last is not latest or last.code_version != self._version
        outdated = outdated or any(seen.get(name) != now for name, now in self._inputs.items())
        if last is None:
            earlier = request.earlier_runs()
            first_asked = first_asked or earlier.first_asked
            if earlier.made_table and not held.exists and not self._job.branch:
                facts = replace(facts, condition=TableCondition.MISSING, was_written=True)
            if facts.was_written:
                built, outdated = earlier.built, earlier.outdated
        rebuilt = (
            key
            for key, writes in held.input_writes.items()
            if writes.number(rebuilt=True) > seen.get(dotted(key), 0)
            and (dotted(key) in seen or (last is None and facts.was_written))
        )
        facts = replace(
            facts,
            outdated=outdated or (makes_table(self._step) and not held.exists),
            increments=self._increments,
            redo=self._increments.redo,
            built=built,
            first_asked=None if self._job.branch else first_asked,
            rebuilt_inputs=tuple(rebuilt),
        )
        if self._is_incremental:
            facts = self._record.review(facts, seen, adopt=built if last is None else ())
        if held.has_run_already():
            return facts, Skip("An earlier attempt of this run has already written it.")
        decision = decide(self._step, facts, request)
        if isinstance(decision, Run) and facts.redo is Redo.OWN_ROWS:
            if not self._record.can_find_rows_of(decision):
                facts = replace(facts, redo=self._increments.redo)
                decision = decide(self._step, facts, request)
        return facts, decision

    def _write(self, facts: TableFacts, decision: Run) -> StepOutcome:
        held, job, zone = self._held, self._job, self._request.calendar.zone
        if decision.reason:
            job.info(decision.reason)
        if decision.warning:
            job.warning(decision.warning)
        for work in decision.work:
            if work.reason or work.again:
                job.info(work.describe(zone))
        if facts.newest_stamp:
            # Intervals are in whole seconds, and the next load must not stamp rows inside this one.
            time.sleep(min(max(facts.newest_stamp.timestamp() // 1 + 1 - time.time(), 0), 1))
        built = self._record.after(decision, self._version) if self._is_incremental else []

        def record(created: bool, excused: Mapping[str, str]) -> None:
            if self._is_incremental:
                self._record.save(built)
            is_remade = decision.from_scratch and facts.was_written
            values = self._entry(facts, decision.work, from_scratch=decision.from_scratch)
            held.writes = held.journal.add_write(
                held.writes,
                created=created,
                rebuilt=is_remade or bool(facts.rebuilt_inputs and replaces_rows(self._step)),
                failed_checks=excused,
                **values,
            )

        try:
            held.publisher.publish(lambda: self._run_sql(facts, decision), record)
        except ChecksFailed as error:
            first = {"first_asked": self._entry(facts, decision.work)["first_asked"]}
            with held.warehouse.transaction():
                held.writes = held.journal.add_write(
                    held.writes, outcome="refused", failed_checks=error.failures, **first
                )
            return StepOutcome(
                "refused",
                f"Nothing was published, and {self.target.label} stays as it was. {error} Correct "
                f"its inputs or its SQL, and run {self._step.name} again.",
                owed=tuple(each.interval for each in decision.work if self._is_incremental),
            )
        return _planned(decision)

    def _run_sql(self, facts: TableFacts, decision: Run) -> bool:
        """Run the SQL for each piece of work. Return whether the table starts from nothing."""
        created, request = False, self._request
        if facts.redo is Redo.OWN_ROWS and self._increments.reads_own_table:
            self._record.delete_rows_of([each for each in decision.work if each.again])
        for index, work in enumerate(decision.work):
            job, task = self._job, self._task
            if (options := request.variables(work)) != job.options:
                job = job.with_options(options)
                task = job.task(task.identity)
            writer = TransformWriter(job, task, self.target, self._held.warehouse)
            anew, truncate = (flag and not index for flag in (decision.remake, request.truncate))
            if facts.redo is Redo.OWN_ROWS:
                is_new_table = anew or not (self._held.exists or index)
                created |= self._record.write(writer, work, anew=anew, is_new_table=is_new_table)
            else:
                created |= writer.write(
                    anew=anew, truncate=truncate, shows_values=request.preview_rows > 0
                )
        return created

    def _note_look(self, facts: TableFacts) -> None:
        """Record that the inputs were looked at, so that the next run need not look again."""
        held, last = self._held, self._last
        is_refused = last is not held.writes.latest(writer=self.target.writer)
        is_news = not last or is_refused or last.inputs != self._inputs
        is_news = is_news or (self._is_incremental and self._record.has_news)
        if facts.was_written and is_news and not (facts.missing_inputs or facts.changes):
            with held.warehouse.transaction():
                if self._is_incremental:
                    self._record.save(self._record.reviewed)
                values = self._entry(facts, ())
                held.writes = held.journal.add_write(held.writes, outcome="looked", **values)

    def _entry(
        self, facts: TableFacts, work: Sequence[Work], *, from_scratch: bool = False
    ) -> dict[str, Any]:
        """Return the fields of a journal entry that carry the transform's state forward."""
        request, last = self._request, self._last
        spans = [*facts.built[-1:], *(each.interval for each in work if request.has_interval)]
        latest = max(reversed(spans), key=lambda each: each.end, default=None)
        starts = [facts.first_asked, *(each.start for each in facts.built[:1])]
        starts += [each.interval.start for each in work[:1] if request.has_interval]
        first_asked = next(filter(None, starts[::-1] if from_scratch else starts), None)
        keeps_rows = last and not (from_scratch or replaces_rows(self._step))
        return {
            "run_id": request.run_id,
            "code_version": self._version,
            "first_code_version": last.first_code_version if last and keeps_rows else self._version,
            "inputs": self._inputs,
            "interval_start": latest.start if latest else None,
            "interval_end": latest.end if latest else None,
            "first_asked": first_asked,
        }

    def _add_intervals(self, outcome: StepOutcome, facts: TableFacts) -> None:
        """Say what the table has built and owes, and which of its rows came from older SQL."""
        name, zone = self._step.name, self._request.calendar.zone
        how = f"materialize {name} {HOW_TO_REFRESH}"
        if not self._is_incremental:
            last = self._held.writes.latest("written", "looked", writer=self.target.writer)
            if last and last.first_code_version not in (None, self._version):
                outcome.older_sql = f"Some rows were written by older SQL. To redo them, {how}."
            return
        built = self._record.saved
        outcome.built = tuple(each.interval for each in built if not each.partition_key)
        outcome.owed += tuple(owed_after(replace(facts, built=outcome.built), self._request))
        if facts.redo is not Redo.IMPOSSIBLE:
            how = f"materialize {name} with the run config interval_start and interval_end"
            how += "" if self._increments.history else ", or with full_refresh: true"
        if older := [e.interval for e in built if e.code_version not in (None, self._version)]:
            spans = describe_spans(older, zone)
            outcome.older_sql = f"Built by older SQL: {spans}. To redo that time, {how}."
        if missed := [each for each in built if each.missed_rows]:
            outcome.findings = (
                f"{name} lacks at least {sum(each.missed_rows for each in missed):,} late row(s) "
                f"of {describe_spans((each.interval for each in missed), zone)}. It may hold "
                f"history, since {self._increments.history}, so that time is not redone unasked. "
                f"If its inputs still have all the rows of that time, {how}.",
            )

    @cached_property
    def _last(self) -> Write | None:
        """The transform's latest entry before this attempt that was not refused."""
        return self._held.writes.latest("written", "looked", writer=self.target.writer)

    @cached_property
    def _inputs(self) -> dict[str, int]:
        """For each input, a number that changes whenever it is written."""
        found = {dotted(key): each.number() for key, each in self._held.input_writes.items()}
        for key in self._step.upstream:
            step = self._planner.plan.steps.get(key)
            is_journaled = step and step.dag.capabilities.in_process and dotted(key[:2]) in found
            if not is_journaled and (update := self._request.updates.get(dotted(key))):
                found[f"update of {dotted(key)}"] = update
        return found

    @cached_property
    def _record(self) -> "IntervalRecord":
        from starlake_dagster.engine.transforms.intervals import IntervalRecord

        return IntervalRecord(
            self._step, self._request, self._held, self._planner, self._increments
        )


def refusals_of(latest: Write | None) -> list[ExpectationResult]:
    """Return a failure for each check that refused a transform's latest run."""
    failed = latest.failed_checks if latest and latest.outcome == "refused" else {}
    lead = "The rows of its latest run were not published."
    return [ExpectationResult(call, False, f"{lead} {detail}") for call, detail in failed.items()]


def _planned(decision: Run) -> StepOutcome:
    message = " ".join(filter(None, (decision.reason, decision.warning)))
    return StepOutcome("written", message, work=decision.work, from_scratch=decision.from_scratch)


def _interval_of(entry: Write | None) -> tuple[Interval, ...]:
    if entry and entry.interval_start and entry.interval_end:
        return (Interval(entry.interval_start, entry.interval_end),)
    return ()
