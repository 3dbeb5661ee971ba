"""An asset's step on a runner that calls the Starlake CLI.

The CLI keeps no journal, so what the table holds is known only from Dagster's own events.
"""

import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import dagster as dg

from starlake_dagster.engine.requests import StepOutcome
from starlake_dagster.errors import OutcomeUnknown, RunError, StarlakeError, refusal
from starlake_dagster.model.command import RunResult
from starlake_dagster.model.plan import LoadStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.execution.asset_step import AssetStep
from starlake_dagster.orchestration.execution.cli.audit_watch import warehouse_inspector
from starlake_dagster.orchestration.execution.cli.loading import run_load
from starlake_dagster.orchestration.execution.cli.step_state import StepState, read_step_state
from starlake_dagster.orchestration.execution.reporting import launch_observation
from starlake_dagster.orchestration.history.events import (
    AttemptOutcome,
    WriteRecord,
    unanswered_launches,
)
from starlake_dagster.orchestration.history.runs import is_going
from starlake_dagster.planning.outcomes.blocking_checks import has_checks
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.decision import Blocked, Run, Skip, decide
from starlake_dagster.planning.outcomes.requests import IntervalSource
from starlake_dagster.planning.outcomes.step_traits import appends, clock_columns, replaces_rows
from starlake_dagster.planning.triggers.coverage import merge_intervals

_WRITES_READ = 10


class CliStep(AssetStep):
    """Decides from Dagster's events, launches a command for each interval, and then checks."""

    _state: StepState
    _record: WriteRecord

    def run(self) -> StepOutcome:
        call, step = self.call, self.call.step
        if call.config.get("withdraw"):
            raise refusal(
                f"The {step.dag.runner} runner cannot withdraw a delivery, because the Starlake "
                "CLI does not read its archive. Use the duckdb or native runner."
            )
        if self.expectations and (inspector := warehouse_inspector(call)):
            arguments = self.arguments(Work(self.request.interval))
            inspector.require_connection(call.command(arguments), call)
        self.with_failed_checks()
        self._state = read_step_state(self)
        self._record = self._state.previous.model_copy(update={"logical_date": None})
        decision = decide(step, self._state.facts, self.request)
        if isinstance(decision, Blocked):
            if decision.by_unconfirmed_append:
                call.outcome_if_failed = AttemptOutcome.UNCONFIRMED
            return StepOutcome("blocked", decision.reason, held_by=decision.checks)
        if isinstance(decision, Skip):
            outcome = StepOutcome("skipped", decision.reason, decision.is_warning)
            if self.expectations:
                outcome.result = self.inspect(RunResult(), Work(self.request.interval))
            return outcome
        self._announce(decision)
        outcome = self._load(step) if isinstance(step, LoadStep) else self._transform(decision)
        if outcome.status == "written":
            self.warn_of_other_writers_checks()
        return outcome

    def look(self, *, for_findings: bool) -> StepOutcome:
        return replace(super().look(for_findings=for_findings), findings=self._last_findings())

    def record_of(self, outcome: StepOutcome) -> WriteRecord:
        return self._record

    def _announce(self, decision: Run) -> None:
        call, step = self.call, self.call.step
        self.warn_of_unset_variables()
        if decision.reason:
            call.info(decision.reason)
        if decision.warning:
            call.warning(decision.warning)
        if step.expectations and not has_checks(step):
            call.warning(
                f"The expectations of {step.name} are not enforced, because Dagster does not "
                "connect to its warehouse. Write to one that it can read, and leave the dag "
                "option warehouse_checks unset."
            )

    def _load(self, step: LoadStep) -> StepOutcome:
        work = Work(self.request.interval)

        def run_command() -> RunResult:
            return self._inspect_after(self._launch(work, is_noted=True), work)

        result, skip = run_load(self.call, step, self._state, run_command)
        if skip:
            return StepOutcome(
                "skipped", skip.reason, skip.is_warning, result, findings=self._last_findings()
            )
        if clock_columns(step) and self.request.source is not IntervalSource.CHOSEN:
            self._date_after_its_rows()
        rejected = result.load.rejected if result.load else 0
        findings = _findings(rejected, self.call.details.get("unverified"))
        return StepOutcome("written", result=result, findings=findings)

    def _last_findings(self) -> tuple[str, ...]:
        """Return the doubts about the last load, which stand until another file is loaded."""
        materialization = self.last.record.asset_materialization if self.last else None
        shown = {n: e.value for n, e in materialization.metadata.items()} if materialization else {}
        return _findings(shown.get("rows_rejected"), shown.get("unverified"))

    def _transform(self, decision: Run) -> StepOutcome:
        call, step, facts = self.call, self.call.step, self._state.facts
        changes: dict[str, object] = {
            "first_asked": facts.first_asked or decision.work[0].interval.start
        }
        if decision.from_scratch or (facts.rebuilt_inputs and replaces_rows(step)):
            changes["remade_at"] = datetime.now(timezone.utc)
        if decision.from_scratch:
            changes |= {"covered": (), "first_asked": decision.work[0].interval.start}
        self._record = self._record.model_copy(update=changes)
        for index, work in enumerate(decision.work):
            if index:  # What is done so far stays on record, whatever becomes of the rest.
                self.report_work(decision.work[index - 1 : index], self._record)
            if work.reason or work.again:
                call.info(work.describe(self.request.calendar.zone))
            try:
                truncate = decision.remake and not index
                result = self._launch(work, is_noted=appends(step), truncate=truncate)
            except OutcomeUnknown:
                if appends(step):
                    call.outcome_if_failed = AttemptOutcome.UNCONFIRMED
                raise
            is_incremental = facts.increments.reads_interval and not replaces_rows(step)
            covered = merge_intervals([*self._record.covered, work.interval])
            latest = max([work.interval, *self._record.covered[-1:]], key=lambda each: each.end)
            self._record = self._record.model_copy(
                update={"covered": covered if is_incremental else (latest,)}
            )
        if (
            call.location.specs[step.key].partitions_def
            and work.interval.end > self.request.interval.end
        ):
            self.report_work([work], self._record)
        return StepOutcome(
            "written",
            result=self._inspect_after(result, work),
            from_scratch=decision.from_scratch,
            work=decision.work,
            built=self._record.covered if is_incremental else (),
        )

    def _launch(self, work: Work, *, is_noted: bool, truncate: bool = False) -> RunResult:
        """Run one command. With `is_noted`, first record that it was launched."""
        call, args = self.call, self.arguments(work, truncate=truncate)
        if is_noted:
            subject, partition = call.command(args).subject, self.partition_of(work)
            call.context.log_event(
                launch_observation(call, self.inputs_seen, subject, work.interval, partition)
            )
        if appends(call.step):
            self._refuse_beside_another_run()
        return call.run(args, self.expectations)

    def _refuse_beside_another_run(self) -> None:
        """Give way to a run that launched its append first, or has appended since we decided.

        Each run records its launch before it looks, so of two runs at least one sees the other.
        """
        call, seen = self.call, self.history.latest.get(self.call.step.key)
        instance, own_id = call.context.instance, call.context.run_id
        launches = unanswered_launches(instance, call.asset_key)
        own = max(each.id for each in launches if each.run_id == own_id)
        others = [e.run_id for e in launches if e.id < own and is_going(instance, e.run_id)]
        since = seen.record.storage_id if seen else None
        newer = dg.AssetRecordsFilter(call.asset_key, after_storage_id=since)
        records = instance.fetch_materializations(newer, _WRITES_READ).records
        others += (each.run_id for each in records if each.run_id not in (own_id, ""))
        if others:
            raise RunError(
                f"Run {others[0][:8]} is appending to {call.step.name}, or has just done so, and "
                "this run could add the same rows again. Once it has ended, run this again.",
                started=False,
            )

    def _inspect_after(self, result: RunResult, work: Work) -> RunResult:
        try:
            return self.inspect(result, work)
        except StarlakeError as error:
            # Raising would hide the write, and another attempt would repeat it. The checks fail.
            lost = "checked" if self.expectations else "described"
            self.call.warning(f"The table was written, but cannot be {lost}: {error}")
            return result

    def _date_after_its_rows(self) -> None:
        """Date a load after the times in its rows, so that the next interval holds them."""
        now = tags.now()
        # Intervals are in whole seconds, and a later load must not stamp rows inside this one.
        date = now.replace(microsecond=0) + timedelta(seconds=1)
        time.sleep((date - now).total_seconds())
        self._record = self._record.model_copy(update={"logical_date": date})


def _findings(rejected: object, is_unverified: object) -> tuple[str, ...]:
    """Say why a load's table may lack rows that it was sent."""
    if is_unverified:
        return ("The load is unverified: neither its summary nor its audit rows could be read.",)
    return (f"{rejected:,} row(s) were rejected.",) if rejected else ()
