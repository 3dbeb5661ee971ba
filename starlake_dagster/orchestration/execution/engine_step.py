"""An asset's step on the built-in engine: a thin caller of `run_step`."""

from collections.abc import Sequence
from dataclasses import fields, replace

from starlake_dagster.engine.requests import EarlierRuns, EngineRequest, StepOutcome
from starlake_dagster.errors import first_few
from starlake_dagster.model.command import LoadSummary
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.plan import LoadStep, dotted
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.execution.asset_step import AssetStep
from starlake_dagster.orchestration.execution.reporting import load_details
from starlake_dagster.orchestration.execution.staging import Staging
from starlake_dagster.orchestration.execution.step_request import time_windows
from starlake_dagster.orchestration.history.events import (
    AttemptOutcome,
    WriteRecord,
    previous_write,
    read_history,
)
from starlake_dagster.orchestration.history.runs import is_going
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.requests import StepRequest
from starlake_dagster.planning.outcomes.step_traits import preview_rows
from starlake_dagster.planning.triggers.coverage import merge_intervals, uncovered_parts
from starlake_dagster.planning.triggers.intervals import Interval


class EngineStep(AssetStep):
    """Gives the engine a typed request. All that is decided and written happens there."""

    def run(self) -> StepOutcome:
        call, step = self.call, self.call.step
        self.with_failed_checks()
        self.warn_of_unset_variables()
        staging = Staging(call, step) if isinstance(step, LoadStep) else None
        try:
            outcome = self._run_step(self._engine_request(staging))
        finally:
            call.details |= staging.details() if staging else {}
        # The asset shows the command that would do the same.
        call.command(
            self.arguments(outcome.work[-1] if outcome.work else Work(self.request.interval))
        )
        despite = ", ".join(outcome.published_despite)
        if despite and call.config.get("ignore_failed_checks"):
            call.details["published_despite"] = despite
        elif despite:
            call.warning(f"{step.name} was written, since it failed {despite} before this run.")
        if outcome.status == "written":
            self.warn_of_other_writers_checks()
            self._report_other_partitions(outcome)
        elif outcome.status == "skipped":
            return self._after_skip(outcome, staging)
        elif staging:
            call.details |= load_details(call, outcome)
            if outcome.has_failed_file:
                call.outcome_if_failed = AttemptOutcome.FILE_KEPT
            if outcome.result.load and (paths := outcome.result.load.files):
                names = first_few([path.rpartition("/")[2] for path in paths], 20)
                outcome.message += f"\nThese files did load, and stay loaded: {names}."
        return outcome

    def look(self, *, for_findings: bool) -> StepOutcome:
        outcome = super().look(for_findings=for_findings)
        if for_findings:
            outcome.findings = self._run_step(
                replace(self._engine_request(None), dry_run=True)
            ).findings
        return outcome

    def record_of(self, outcome: StepOutcome) -> WriteRecord:
        write, before = outcome.last_write, self.last.write if self.last else None
        covered = merge_intervals(outcome.built)
        if write and write.interval_start and write.interval_end and not covered:
            covered = (Interval(write.interval_start, write.interval_end),)
        remade_at = before.remade_at if before else None
        if write and (write.rebuilt or outcome.from_scratch):
            remade_at = write.written_at
        return WriteRecord(
            covered=covered,
            first_asked=write.first_asked if write else None,
            remade_at=remade_at,
            write_id=write.id if write else None,
        )

    def _run_step(self, request: EngineRequest) -> StepOutcome:
        call, step = self.call, self.call.step
        options = self.variables(Work(request.interval)) if isinstance(step, LoadStep) else None
        return call.location.engine(step, call.context.resources).run_step(
            step,
            request,
            call.location.increments,
            call,
            options=options,
            job_id=call.context.run_id,
        )

    def _engine_request(self, staging: Staging | None) -> EngineRequest:
        call, latest = self.call, self.history.latest

        def landed_files(may_move: bool) -> Sequence[StoredFile]:
            return staging.landed_files(may_move=may_move) if staging else ()

        return EngineRequest(
            **{each.name: getattr(self.request, each.name) for each in fields(StepRequest)},
            run_id=call.context.run_id,
            publish_anyway=call.config.get("ignore_failed_checks") is True,
            preview_rows=preview_rows(call.step),
            has_interval=True,
            variables=self.variables,
            is_partitioned=call.location.specs[call.step.key].partitions_def is not None,
            varying_options=self.varying_options(),
            updates={
                dotted(k): latest[k].record.storage_id for k in call.step.upstream if k in latest
            },
            earlier_runs=self._earlier_runs,
            landed_files=landed_files,
            withdraw=tuple(call.config.get("withdraw", ())),
            delivery_folder=staging.delivery_folder if staging else None,
        )

    def _earlier_runs(self) -> EarlierRuns:
        """Tell what Dagster knows of a step that the journal does not, such as one of the CLI."""
        call, last = self.call, self.last
        previous = previous_write(call.context.instance, call.step, call.asset_key, last)
        version = call.location.specs[call.step.key].code_version
        starts = [previous.first_asked, *(each.start for each in previous.covered[:1])]
        return EarlierRuns(
            built=previous.covered,
            first_asked=next(filter(None, starts), None) or self.first_failed_tick(),
            outdated=self.inputs_seen > previous.inputs_seen or previous.code_version != version,
            made_table=last is not None and last.row_count is not None,
        )

    def _report_other_partitions(self, outcome: StepOutcome) -> None:
        """Record the partitions that were built beside those that the run is for."""
        if self.call.location.specs[self.call.step.key].partitions_def:
            start, end = self.request.interval
            others = [
                each
                for each in outcome.work
                if self.partition_of(each) and each.partition not in self.request.partitions
                if each.partition or not start <= each.interval.start < end
            ]
            self.report_work(others, self.record_of(outcome))

    def _after_skip(self, outcome: StepOutcome, staging: Staging | None) -> StepOutcome:
        """Show a write that Dagster has not heard of, as when its run was killed."""
        if self._is_unrecorded(outcome):
            self.call.info("The table holds a write that no run recorded, so it is recorded now.")
            self.call.details[tags.EARLIER_WRITE] = True
            return replace(
                outcome,
                status="written",
                result=replace(outcome.result, load=self._unrecorded_load(outcome)),
            )
        if staging and not outcome.message:
            outcome.message, outcome.is_warning = staging.why_no_file()
        return outcome

    def _is_unrecorded(self, outcome: StepOutcome) -> bool:
        call, write, instance = self.call, outcome.last_write, self.call.context.instance
        if write is None:
            return self.last is None and outcome.result.table is not None
        if time_windows(call) and outcome.built:
            if not uncovered_parts(self.request.interval, outcome.built):
                recorded = instance.get_materialized_partitions(call.asset_key)
                if not recorded.issuperset(call.context.partition_keys):
                    return True
        if self.last and self.last.write_id == write.id:
            return False
        if write.run_id != call.context.run_id and is_going(instance, write.run_id):
            return False
        # Its run may have ended since this step began.
        self.last = read_history(instance, call.location, [call.step.key]).latest.get(call.step.key)
        if (
            self.last
            and self.last.write_id
            and self.last.record.timestamp > write.written_at.timestamp()
        ):
            return write.id != self.last.write_id and write.run_id is not None
        return True

    def _unrecorded_load(self, outcome: StepOutcome) -> LoadSummary | None:
        """Count the deliveries since the last materialization, if Dagster has run this load."""
        write, instance = outcome.last_write, self.call.context.instance
        if not outcome.deliveries or not (
            self.last or (write and instance.has_run(write.run_id or ""))
        ):
            return outcome.result.load
        since = self.last.record.timestamp if self.last else 0.0
        new = [
            each for each in outcome.deliveries if each.fate == "loaded" and each.loaded_at > since
        ]
        accepted, rejected = sum(e.accepted for e in new), sum(e.rejected for e in new)
        return LoadSummary(
            tuple(each.name for each in new), accepted + rejected, accepted, rejected
        )
