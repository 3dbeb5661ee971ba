"""What every sensor finds out at a tick: running and unfinished steps, and failed checks."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import dagster as dg

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.plan import Key, LoadStep, Pipeline, Step
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.checks import failed_metadata_check
from starlake_dagster.orchestration.compat import report_check
from starlake_dagster.orchestration.history.events import (
    Attempt,
    AttemptOutcome,
    History,
    attempts_since,
    read_history,
)
from starlake_dagster.orchestration.history.runs import active_runs, describe_silence, runs_by_id
from starlake_dagster.orchestration.location import Location
from starlake_dagster.orchestration.sensors.cursors import Cursor
from starlake_dagster.orchestration.table_lookup import TableLookup
from starlake_dagster.planning.outcomes.decision import (
    Blocked,
    decide,
    unconfirmed_append_advice,
)
from starlake_dagster.planning.outcomes.requests import StepRequest, TableFacts
from starlake_dagster.planning.triggers.refresh import Unfinished

_PROBLEMS_SHOWN = 3
_DETAIL_CHARACTERS = 1000


def fingerprint_of(value: Any) -> str:
    """Return a short text that changes when the value does."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


class SensorTick:
    """One evaluation of a pipeline's sensor."""

    def __init__(
        self, location: Location, pipeline: Pipeline, context: dg.SensorEvaluationContext
    ) -> None:
        self.location = location
        self.pipeline = pipeline
        self.context = context
        self.instance = context.instance
        self.now = tags.now()
        self.mask = location.plan.secrets_of(pipeline.dag).mask
        self.tables = TableLookup(location, self.instance, context.resources, self, wait=False)
        # Runs first: one that ends before the history is read is then waited for, and not missed.
        self.active = active_runs(self.instance)

    def info(self, msg: str, /) -> None:
        self.context.log.info(self.mask(msg))

    def warning(self, msg: str, /) -> None:
        self.context.log.warning(self.mask(msg))

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turn our errors into a failed tick whose message holds no secret."""
        try:
            yield
        except StarlakeError as error:
            raise dg.Failure(self.mask(str(error))) from None

    def history(self, keys: Iterable[Key]) -> History:
        """Return the latest materializations and runs of these assets."""
        return read_history(self.instance, self.location, keys)

    def running(
        self, history: History, unchecked: Iterable[Key] = ()
    ) -> dict[Key, tuple[str, str]]:
        """Return the assets that a run has yet to write, with that run's id and how it is doing.

        An asset among the `unchecked` also counts once it is written, since its checks follow.
        """
        awaited, latest = set(unchecked), history.latest
        run_ids = {
            key: run_id
            for key, run_id in history.last_run_ids.items()
            if run_id in self.active
            and (key in awaited or key not in latest or latest[key].run_id != run_id)
        }
        health = {
            each: describe_silence(self.instance, self.active[each])
            for each in set(run_ids.values())
        }
        return {key: (run_id, health[run_id]) for key, run_id in run_ids.items()}

    def unfinished(self, keys: Iterable[Key], history: History) -> dict[Key, "UnfinishedStep"]:
        """Return those of the steps whose last run ended badly before they were done."""
        latest, run_ids = history.latest, history.last_run_ids
        undone = {
            key: run_ids[key]
            for key in keys
            if key in run_ids and not (key in latest and latest[key].run_id == run_ids[key])
        }
        runs, found = runs_by_id(self.instance, set(undone.values()) - self.active.keys()), {}
        for key, run_id in undone.items():
            if (run := runs.get(run_id)) and run.is_finished and not run.is_success:
                attempts = attempts_since(
                    self.instance, self.location.specs[key].key, latest.get(key)
                )
                step = self.location.plan.steps[key]
                each = UnfinishedStep(self.location, step, history, run, attempts)
                if not (each.attempt and each.attempt.outcome is AttemptOutcome.NOTHING_TO_DO):
                    found[key] = each
        return found

    def has_passed_over_inputs(self, key: Key, history: History) -> bool:
        """Return whether a step has run since its inputs last changed, and had nothing to write."""
        name, last = self.location.specs[key].key, history.latest.get(key)
        newest = history.newest_id(self.location.plan.steps[key].upstream)
        return any(
            each.outcome is AttemptOutcome.NOTHING_TO_DO and (each.inputs_seen or 0) >= newest
            for each in attempts_since(self.instance, name, last, limit=1)
        )

    def why_blocked(self, step: Step) -> str | None:
        """Return why a step must not be launched, going by the recorded results of checks."""
        statuses = self.tables.recorded_status(self.location.blocking_checks.upstream_of(step))
        failed = tuple(check for status in statuses.values() for check in status.failed)
        decision = decide(step, TableFacts(), StepRequest(failed_checks=failed))
        return decision.reason if isinstance(decision, Blocked) else None

    def show_problems(self, cursor: Cursor) -> list[str]:
        """Return a note for each step that cannot run, and fail its check on the graph once."""
        steps = self.location.plan.steps
        faulty = [steps[key] for key in self.pipeline.steps if steps[key].problems]
        shown = fingerprint_of([step.problems for step in faulty]) if faulty else ""
        for step in faulty if shown != cursor.problems_shown else ():
            key = self.location.specs[step.key].key
            report_check(self.instance, key, failed_metadata_check(step))
        cursor.problems_shown = shown
        notes = [f"{step.name} cannot run: {step.problems[0]}" for step in faulty[:_PROBLEMS_SHOWN]]
        more = len(faulty) - len(notes)
        return notes + [f"Nor can {more} more: run `starlake-dagster validate`."] * bool(more)

    def result(
        self, requests: Sequence[dg.RunRequest], notes: Sequence[str], cursor: Cursor | None
    ) -> dg.SensorResult:
        """Return the tick's result. Its notes are the skip reason, or else are logged."""
        text, state = self.mask(" ".join(filter(None, notes))), cursor.text() if cursor else None
        if not requests:
            return dg.SensorResult(skip_reason=text or "There is nothing to do.", cursor=state)
        if text:
            self.info(text)
        return dg.SensorResult(list(requests), cursor=state)


class UnfinishedStep:
    """A step that a failed or cancelled run did not get done. `attempt` is its outcome there.

    `attempts` are those of all runs since its last materialization, newest first.
    """

    def __init__(
        self,
        location: Location,
        step: Step,
        history: History,
        run: dg.DagsterRun,
        attempts: Sequence[Attempt],
    ) -> None:
        self.run = run
        self.attempt = next((each for each in attempts if each.run_id == run.run_id), None)
        self._ended = [each for each in attempts if each.outcome is not AttemptOutcome.STARTED]
        self._step = step
        self._code_version = location.specs[step.key].code_version
        self._inputs_seen = history.newest_id(step.upstream)
        self._last_id = history.newest_id([step.key])

    @cached_property
    def situation(self) -> str:
        """A name for the present state of things, which changes when another try might help.

        Runs that are cut off one after another share a name, so they are not repeated for ever.
        An attempt that came to an end between them, however badly, gives the next a new name.
        """
        attempt_id = -self._ended[0].id if self._ended else 0
        if self.attempt and self.attempt in self._ended:
            attempt_id = self.attempt.id
        return fingerprint_of((self._code_version, self._inputs_seen, self._last_id, attempt_id))

    def summary(self) -> Unfinished:
        """Say what happened, and whether launching the step again could help."""
        name, run, attempt = self._step.name, self.run.run_id[:8], self.attempt
        is_load = isinstance(self._step, LoadStep)
        advice = "Re-execute that run, or materialize it."
        if attempt is None or (attempt.outcome is AttemptOutcome.STARTED and is_load):
            # A run that failed before any of our steps began would fail in the same way again.
            began = tags.HOST in self.run.tags or self.run.status is dg.DagsterRunStatus.CANCELED
            message = f"Run {run} ended before {name} was done. {advice}"
            return Unfinished(message, self.situation if began else None)
        if attempt.outcome is AttemptOutcome.STARTED:
            return Unfinished(
                f"Run {run} ended while {name} was appending, and whether its rows were written is "
                f"not known. {unconfirmed_append_advice(self._step)}",
                None,
            )
        if attempt.outcome is AttemptOutcome.HELD:
            return Unfinished(f"A failed check held {name} in run {run}. {advice}", self.situation)
        has_changed = attempt.code_version not in (None, self._code_version) or (
            attempt.inputs_seen is not None and attempt.inputs_seen < self._inputs_seen
        )
        message = f"{name} failed in run {run}: {attempt.detail[:_DETAIL_CHARACTERS]}"
        return Unfinished(message, self.situation if has_changed else None)
