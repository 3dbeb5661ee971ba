"""What the step of the built-in engine and the step of the CLI runners have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import dagster as dg

from starlake_dagster.engine.requests import StepOutcome
from starlake_dagster.model.command import RunResult
from starlake_dagster.model.plan import Key, LoadStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import partition_key_at
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.execution.reporting import materialization_metadata
from starlake_dagster.orchestration.execution.step_request import read_step_request, time_windows
from starlake_dagster.orchestration.history.events import Materialized, WriteRecord, read_history
from starlake_dagster.orchestration.history.runs import first_failed_tick
from starlake_dagster.orchestration.jobs import job_name
from starlake_dagster.planning.commands import load_args, transform_args
from starlake_dagster.planning.options.run_options import (
    interval_variables,
    option_values,
    unset_variables,
)
from starlake_dagster.planning.outcomes.blocking_checks import blocking_check_names, has_checks
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.step_traits import may_read_interval
from starlake_dagster.planning.triggers.intervals import Interval, stamp


class AssetStep(ABC):
    """One attempt at an asset's step.

    Args:
        call: The op's context and the step.
        expectations: The calls of the checks that the run has selected.
        ignoring: The steps of the run that are told to ignore failed checks.
    """

    def __init__(self, call: Invocation, expectations: tuple[str, ...], ignoring: set[Key]) -> None:
        self.call, self.expectations, self.ignoring = call, expectations, ignoring
        step, location = call.step, call.location
        keys = [step.key, *step.upstream, *location.other_writers(step)]
        self.history = read_history(call.context.instance, location, keys)
        # The highest event id among its inputs.
        self.inputs_seen = self.history.newest_id(step.upstream)
        self.request = read_step_request(call, self.history, ignoring)
        self.last = self._last_here(self.history.latest.get(step.key))

    @abstractmethod
    def run(self) -> StepOutcome:
        """Decide, and write if that is the decision."""

    @abstractmethod
    def record_of(self, outcome: StepOutcome) -> WriteRecord:
        """Return what the materialization keeps of a write, beside what every step keeps."""

    def look(self, *, for_findings: bool) -> StepOutcome:
        """Evaluate the checks on the table as it is."""
        return StepOutcome("skipped", result=self.inspect(RunResult(), Work(self.request.interval)))

    def metadata(self, outcome: StepOutcome, seconds: float) -> dict[str, Any]:
        """Return the metadata of the step's materialization."""
        asked = self.request.interval
        new = [each.interval for each in outcome.work if not each.again and not each.reason]
        interval = (
            asked if time_windows(self.call) or not new else Interval(new[0].start, new[-1].end)
        )
        record = self.completed(self.record_of(outcome))
        if not record.logical_date and interval.end != asked.end:
            record = record.model_copy(update={"logical_date": asked.end})
        return materialization_metadata(self.call, self.history, outcome, record, interval, seconds)

    def completed(self, record: WriteRecord) -> WriteRecord:
        """Add to a record what every step keeps."""
        call = self.call
        return record.model_copy(
            update={
                "run_id": call.context.run_id,
                "inputs_seen": self.inputs_seen,
                "code_version": call.location.specs[call.step.key].code_version,
                "destination": self._destination,
                "blocking_checks": blocking_check_names(call.step),
            }
        )

    def report_work(self, work: Iterable[Work], record: WriteRecord) -> None:
        """Record a materialization for each piece of work, beside that of the step's own output."""
        call, stored = self.call, self.completed(record)
        for each in work:
            metadata: dict[str, Any] = {
                **tags.interval_tags(each.interval),
                **({"reason": each.reason} if each.reason else {}),
                tags.INPUTS_SEEN: self.inputs_seen,
                tags.WRITE_RECORD: stored.text(),
            }
            partition = self.partition_of(each) or None
            call.context.log_event(
                dg.AssetMaterialization(call.asset_key, metadata=metadata, partition=partition)
            )

    def with_failed_checks(self) -> None:
        """Put in the request the blocking checks upstream that fail now.

        The checks above a step of this run were looked at by that step, unless it may have been
        told to ignore them.
        """
        call = self.call
        checked = call.location.blocking_checks.upstream_of(
            call.step, vouched_for=lambda key: not self.ignoring and call.is_in_run(key)
        )
        failed = call.tables.failed_checks(checked, call.context.run_id)
        self.request = replace(self.request, failed_checks=failed)
        if failed and self.request.ignore_failed_checks:
            ignored = ", ".join(map(str, failed))
            call.warning(f"ignore_failed_checks is set, so this runs despite {ignored}.")
            call.details["ignored_failed_checks"] = ignored

    def warn_of_other_writers_checks(self) -> None:
        """Evaluate the checks that other steps declare on the table that this one has written."""
        call = self.call
        for key in call.location.other_writers(call.step):
            if has_checks(other := call.location.plan.steps[key]):
                for check in call.tables.evaluate_checks(other):
                    call.warning(f"The check {check} fails on this table, and holds its readers.")

    def inspect(self, result: RunResult, work: Work) -> RunResult:
        """Add what the database says of the table, and the results of the selected checks."""
        call = self.call
        if (inspector := call.tables.inspector(call.step)) is None:
            return result
        found = inspector.inspect(call.command(self.arguments(work), self.expectations), call)
        return replace(
            result, table=found.table, expectations=found.expectations, write_id=found.write_id
        )

    def variables(self, work: Work) -> dict[str, str]:
        """Return the variables of the step's SQL and YAML, for a piece of work."""
        call, step = self.call, self.call.step
        configured = option_values(call.config.get("options"), work.interval)
        if isinstance(step, LoadStep):
            return call.hide(configured)
        values = interval_variables(step, work.interval)
        if partition := self.partition_of(work):
            values["sl_partition_key"] = partition
        return call.hide(values | call.location.job_options.of(step, work.interval) | configured)

    def arguments(self, work: Work, *, truncate: bool = False) -> tuple[str, ...]:
        """Return the arguments of the Starlake command that does a piece of work."""
        step, date, values = self.call.step, stamp(work.interval.end), self.variables(work)
        if isinstance(step, LoadStep):
            return load_args(step, date, values)
        return transform_args(step, date, values, truncate=truncate)

    def warn_of_unset_variables(self) -> None:
        """Warn of each variable that the transform's SQL names, and that nothing gives a value."""
        if not isinstance(step := self.call.step, LoadStep):
            for message in unset_variables(step, self.variables(Work(self.request.interval))):
                self.call.warning(message)

    def partition_of(self, work: Work) -> str:
        """Return the key of the partition that a piece of work builds, or nothing."""
        if windows := time_windows(self.call):
            moment = work.interval.start + timedelta(seconds=1)
            return partition_key_at(windows, moment) if moment >= windows.start else ""
        return work.partition or "".join(self.request.partitions[-1:])

    def varying_options(self) -> tuple[str, ...]:
        """Return the options that the step's entry in `jobs` computes from the interval."""
        step, options, now = self.call.step, self.call.location.job_options, tags.now()
        if isinstance(step, LoadStep):
            return ()
        ends = (now, now - timedelta(days=400, hours=1, minutes=1))
        first, second = (options.of(step, Interval(end - timedelta(days=1), end)) for end in ends)
        return tuple(sorted(name for name in first if first[name] != second.get(name)))

    def first_failed_tick(self) -> datetime | None:
        """Return the start of the first scheduled interval for which the step ran in vain."""
        call, key = self.call, self.call.step.key
        if not (
            self.request.calendar.cron and (may_read_interval(call.step) or self.varying_options())
        ):
            return None
        pipelines = (each for each in call.location.plan.pipelines if key in each.selection)
        jobs = [job_name(call.location, each) for each in pipelines if each.cron]
        return first_failed_tick(call.context.instance, jobs, call.asset_key)

    @property
    def _destination(self) -> str:
        """A name for the step's database, which differs between environments and engines."""
        step = self.call.step
        return f"{self.call.location.plan.project.env or ''}/{step.connection}/{step.engine}"

    def _last_here(self, last: Materialized | None) -> Materialized | None:
        """Return the step's last materialization, if it was in the database that it writes now."""
        return None if last and last.write and last.write.destination != self._destination else last
