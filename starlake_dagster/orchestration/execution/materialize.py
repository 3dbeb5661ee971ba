"""What an asset's op does: run its step on the right runner, and turn the outcome into events."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from starlake_dagster.engine.requests import StepOutcome
from starlake_dagster.errors import ProjectError, refusal
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.model.writing import Expectation
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.checks import (
    check_results,
    completeness_check,
    completeness_result,
    failed_metadata_check,
)
from starlake_dagster.orchestration.compat import (
    detach_from_run,
    output_without_materialization,
    tag_run,
)
from starlake_dagster.orchestration.execution.asset_step import AssetStep
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.execution.reporting import observation
from starlake_dagster.orchestration.execution.step_request import steps_told_to_ignore_checks
from starlake_dagster.orchestration.history.events import AttemptOutcome
from starlake_dagster.orchestration.location import Location
from starlake_dagster.orchestration.table_lookup import remember_passed_checks
from starlake_dagster.planning.graph.walks import with_ancestors
from starlake_dagster.planning.outcomes.blocking_checks import checks_of
from starlake_dagster.planning.outcomes.step_traits import makes_table


def materialize(location: Location, step: Step, context: dg.AssetExecutionContext) -> Iterator[Any]:
    """Yield the events of one attempt at a step, or of its checks alone."""
    call = Invocation(location, step, context.op_execution_context)
    selected = {key.name for key in context.selected_asset_check_keys}
    if step.problems:
        yield from [failed_metadata_check(step)] if selected else ()
        with call.failing_clearly():
            raise ProjectError(*step.problems)
    checks = {name: each for name, each in checks_of(step).items() if name in selected}
    ignoring = steps_told_to_ignore_checks(call)
    with call.failing_clearly():
        asset_step = _step_for(call, checks, ignoring)
    events = _Events(call, asset_step, checks, completeness_check(step) in selected)
    if context.selected_asset_keys:
        yield from events.of_attempt(stop_the_run=not _decides_downstream(call, ignoring))
    else:
        yield from events.of_checks_alone()


def _step_for(call: Invocation, checks: Mapping[str, Expectation], ignoring: set[Key]) -> AssetStep:
    calls = tuple(each.expect for each in checks.values())
    if call.step.dag.capabilities.in_process:
        from starlake_dagster.orchestration.execution.engine_step import EngineStep

        return EngineStep(call, calls, ignoring)
    from starlake_dagster.orchestration.execution.cli.step import CliStep

    return CliStep(call, calls, ignoring)


def _decides_downstream(call: Invocation, ignoring: set[Key]) -> bool:
    """Return whether a step downstream in this run must start even if this step's checks fail."""
    key, steps = call.step.key, call.location.plan.steps
    repairers = filter(call.is_in_run, call.location.other_writers(call.step))
    return bool(ignoring and ignoring & with_ancestors(steps, [key])) or any(
        key in with_ancestors(steps, [other]) for other in (*ignoring, *repairers)
    )


class _Events:
    """Makes Dagster's events from the outcome of a step."""

    def __init__(
        self,
        call: Invocation,
        step: AssetStep,
        checks: Mapping[str, Expectation],
        reports_completeness: bool,
    ) -> None:
        self._call, self._step, self._checks = call, step, checks
        self._reports_completeness = reports_completeness

    def of_checks_alone(self) -> Iterator[Any]:
        """Yield the results of the checks, and write nothing."""
        call = self._call
        with call.failing_clearly():
            outcome = self._step.look(for_findings=self._reports_completeness)
        yield from self._completeness(outcome)
        yield from check_results(call.step, self._checks, outcome.result, call.secrets)

    def of_attempt(self, *, stop_the_run: bool) -> Iterator[Any]:
        """Yield the step's output and the results of its checks. Raise if it fails."""
        call, started = self._call, time.monotonic()
        try:
            with call.failing_clearly():
                outcome = self._step.run()
                if outcome.status == "blocked":
                    self._note_hold(outcome)
                    raise refusal(outcome.message)
        except Exception as error:
            detail = error.description if isinstance(error, dg.Failure) else type(error).__name__
            self._observe(call.outcome_if_failed, detail or "")
            raise
        if outcome.status == "refused":
            yield from self._of_refusal(outcome)
        elif outcome.status == "skipped":
            (call.warning if outcome.is_warning else call.info)(outcome.message)
            inputs_seen = self._step.inputs_seen
            yield observation(call, inputs_seen, AttemptOutcome.NOTHING_TO_DO, outcome.message)
            yield output_without_materialization("result")
        else:
            yield dg.Output(None, metadata=self._step.metadata(outcome, time.monotonic() - started))
        # A table that has never had data has nothing to check.
        no_table_yet = outcome.status == "skipped" and not outcome.result.table
        checks = {} if no_table_yet and makes_table(call.step) else self._checks
        results = check_results(
            call.step, checks, outcome.result, call.secrets, stop_the_run=stop_the_run
        )
        failed = any(not r.passed and checks[str(r.check_name)].fail_on_error for r in results)
        if failed and stop_the_run:
            self._tag_as_held()
        yield from self._completeness(outcome)
        yield from results
        write_id = outcome.result.write_id
        if not failed and write_id and len(checks) == len(checks_of(call.step)):
            remember_passed_checks(call.context.run_id, call.step, write_id)
        if outcome.status == "skipped" and not failed:
            self._keep_colour()

    def _of_refusal(self, outcome: StepOutcome) -> Iterator[Any]:
        """Report the checks that were evaluated, and then fail with the step's own message."""
        call = self._call
        evaluated = {each.expect for each in outcome.result.expectations}
        checks = {name: each for name, each in self._checks.items() if each.expect in evaluated}
        results = check_results(call.step, checks, outcome.result, call.secrets)
        if any(not r.passed and checks[str(r.check_name)].fail_on_error for r in results):
            self._tag_as_held()
        self._observe(call.outcome_if_failed, outcome.message)
        yield from self._completeness(outcome)
        yield from results
        with call.failing_clearly():
            raise refusal(outcome.message)

    def _completeness(self, outcome: StepOutcome) -> Iterator[dg.AssetCheckResult]:
        if self._reports_completeness:
            yield completeness_result(self._call.step, outcome.findings, self._call.secrets)

    def _note_hold(self, outcome: StepOutcome) -> None:
        if outcome.held_by:
            self._call.outcome_if_failed = AttemptOutcome.HELD
            self._tag_as_held()

    def _observe(self, outcome: AttemptOutcome, detail: str) -> None:
        call = self._call
        call.context.log_event(observation(call, self._step.inputs_seen, outcome, detail))

    def _tag_as_held(self) -> None:
        context = self._call.context
        if context.run.tags.get(tags.LAUNCHED_BY) == "schedule":
            tag_run(context.instance, context.run_id, {tags.HELD: "true"})

    def _keep_colour(self) -> None:
        """Keep an asset that had nothing to write from turning red if another step fails."""
        call = self._call
        is_latest_run = self._step.history.last_run_ids.get(call.step.key) == call.context.run_id
        if is_latest_run and not call.location.specs[call.step.key].partitions_def:
            try:
                detach_from_run(call.context.instance, call.asset_key)
            except Exception as error:  # Only its colour is at stake.
                call.context.log.debug(f"The asset stays tied to this run: {error}")
