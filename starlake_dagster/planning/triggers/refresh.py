"""What a data-triggered pipeline should run next, given the state of the assets around it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from starlake_dagster.model.plan import Key, Pipeline, Plan, dotted
from starlake_dagster.planning.graph.walks import parents_of, reachable
from starlake_dagster.planning.outcomes.decision import (
    Blocked,
    Skip,
    decide,
)
from starlake_dagster.planning.outcomes.requests import FailedCheck, StepRequest, TableFacts
from starlake_dagster.planning.triggers.rule import (
    TriggerDecision,
    Update,
    decide_trigger,
    reason_to_defer,
)
from starlake_dagster.planning.triggers.waves import Triggers, Wave

# How long an upstream pipeline that is due has to start. After that, it is taken to be stopped.
GRACE = timedelta(minutes=2)
_REASONS_SHOWN = 3


class Event(NamedTuple):
    """A materialization. Ids rise with time, over all assets.

    `inputs_seen` is the highest id among its parents' events when its step began, if known.
    """

    id: int
    at: datetime
    logical_date: datetime | None = None
    inputs_seen: int | None = None


class Unfinished(NamedTuple):
    """A step that a failed or cancelled run did not get done."""

    # What happened, and what to do about it.
    message: str
    # Names the situation, so that it is retried once. None if another try cannot help.
    retry_key: str | None


@dataclass(frozen=True)
class PipelineFacts:
    """The state of a pipeline's assets, and of those upstream of it."""

    # Each asset's latest materialization.
    events: Mapping[Key, Event]
    # For an asset that a run is about to write or check: that run's id, and how it is doing.
    running: Mapping[Key, tuple[str, str]]
    failed_checks: Collection[FailedCheck] = ()
    # The tables that are known not to exist.
    missing: Collection[Key] = ()
    unfinished: Mapping[Key, Unfinished] = field(default_factory=dict)
    # The steps that have looked at their latest inputs, and found nothing to write.
    passed_over: Collection[Key] = ()


@dataclass(frozen=True)
class Progress:
    """What a pipeline has asked for so far."""

    # By wave, the highest event id that it has acted on.
    handled: Mapping[int, int] = field(default_factory=dict)
    last_run_at: datetime | None = None
    # The steps that were due and were left out of a run, because something blocked them.
    held: frozenset[Key] = frozenset()
    # The `retry_key` for which each unfinished step was last asked for again.
    retried: Mapping[Key, str] = field(default_factory=dict)


class Refresh(NamedTuple):
    """The steps to run now."""

    steps: tuple[Key, ...]
    logical_date: datetime
    # Each input that changed, with the id after which its events are new.
    changed: Mapping[Key, int]
    progress: Progress
    # Whether it makes up for steps that were held or unfinished, and why others are left out.
    catches_up: bool = False
    notes: str = ""


def watched(triggers: Triggers, pipeline: Pipeline) -> set[Key]:
    """Return the assets whose facts `next_refresh` needs."""
    keys = reachable(pipeline.steps, lambda key: parents_of(triggers.plan, key))
    for upstream in triggers.pipelines_of(keys):
        keys.update(upstream.steps, upstream.inputs)
    return keys


def newer_inputs(plan: Plan, key: Key, events: Mapping[Key, Event]) -> list[Key]:
    """Return the parents of a step that have been materialized since it last read them."""
    seen = _seen(events.get(key), None)
    return [p for p in parents_of(plan, key) if p in events and events[p].id > seen]


def next_refresh(
    triggers: Triggers, pipeline: Pipeline, facts: PipelineFacts, progress: Progress, now: datetime
) -> Refresh | Skip:
    """Return what to run, or the reason to wait. Updates that are not acted on stay new."""
    if busy := next((facts.running[key] for key in pipeline.steps if key in facts.running), None):
        return Skip(f"Waiting for run {busy[0][:8]} to end. {busy[1]}".strip())
    view = _View(triggers, pipeline, facts, progress, now)
    turns = [view.turn(wave) for wave in triggers.waves_of(pipeline.name)]
    notes = " ".join(dict.fromkeys(note for turn in turns for note in turn.notes))
    if not (ready := [turn for turn in turns if turn.steps]):
        return Skip(notes)
    chosen = {key for turn in ready for key in turn.steps}
    highest = max(event.id for event in facts.events.values())
    owed = {key: debt for turn in ready for key, debt in turn.owed.items()}

    def is_behind(key: Key) -> bool:
        return bool(newer_inputs(triggers.plan, key, facts.events))

    held = {*filter(is_behind, progress.held), *(key for turn in ready for key in turn.held)}
    retried = {key: name for key, name in progress.retried.items() if is_behind(key)}
    retried |= {key: debt.retry_key for key, debt in owed.items() if debt.retry_key}
    return Refresh(
        steps=tuple(key for key in pipeline.steps if key in chosen),
        logical_date=max(turn.logical_date for turn in ready),
        changed={key: since for turn in ready for key, since in turn.changed.items()},
        progress=Progress(
            handled={**progress.handled, **{t.wave.number: highest for t in ready if t.is_due}},
            last_run_at=now,
            held=frozenset(held - chosen),
            retried=retried,
        ),
        catches_up=bool(owed),
        notes=notes,
    )


class _Pending(NamedTuple):
    """The steps of a wave that are downstream of new updates, and what its strategy says."""

    wave: Wave
    changed: dict[Key, int]
    steps: set[Key]
    decision: TriggerDecision


class _Debt(NamedTuple):
    """The inputs that a step has missed, and a name under which it is asked for only once."""

    inputs: list[Key]
    retry_key: str | None


class _Turn(NamedTuple):
    """What one wave runs at this tick. `owed` are those of its steps that catch up."""

    wave: Wave
    notes: list[str]
    logical_date: datetime
    steps: Collection[Key] = ()
    owed: Mapping[Key, _Debt] = {}
    held: Collection[Key] = ()
    changed: Mapping[Key, int] = {}
    is_due: bool = False


class _View:
    """One pipeline's view of all waves. Of other pipelines it knows only what their events say."""

    def __init__(
        self,
        triggers: Triggers,
        own: Pipeline,
        facts: PipelineFacts,
        progress: Progress,
        now: datetime,
    ) -> None:
        self._triggers, self._own, self._facts = triggers, own, facts
        self._plan, self._progress, self._now = triggers.plan, progress, now

    def turn(self, wave: Wave) -> _Turn:
        """Decide for one of the pipeline's own waves."""
        events, pending = self._facts.events, self._pending(wave)
        due = set() if pending.decision.reason else pending.steps
        owed, stuck = self._owed(wave)
        deferral = (
            reason_to_defer(wave.rule, self._now, self._progress.last_run_at) if owed else None
        )
        wanted = due | self._with_descendants(wave, () if deferral else owed)
        held, reasons = self._blocked(wave, wanted)
        notes = [*reasons, *(self._facts.unfinished[key].message for key in stuck - due)]
        notes = notes[:_REASONS_SHOWN]
        if not (steps := wanted - held):
            waiting = deferral.reason if deferral else "" if held else pending.decision.reason
            return _Turn(wave, [*notes, *filter(None, [waiting])], self._now)
        if blocker := self._changing_ancestor(wave, steps):
            return _Turn(wave, [blocker, *notes], self._now)
        owed = {key: debt for key, debt in owed.items() if key in steps}
        changed = dict(pending.changed) if due else {}
        dates = [pending.decision.logical_date] if due else []
        for key, (inputs, _) in owed.items():
            seen = _seen(events.get(key), None)
            changed |= {parent: min(seen, changed.get(parent, seen)) for parent in inputs}
            dates += (events[parent].logical_date or events[parent].at for parent in inputs)
        return _Turn(wave, notes, max(filter(None, dates)), steps, owed, held, changed, bool(due))

    def _pending(self, wave: Wave) -> _Pending:
        events, members = self._facts.events, set(wave.steps)
        own = wave.pipeline.name == self._own.name
        handled = self._progress.handled.get(wave.number) if own else None
        changed: dict[Key, int] = {}
        stale = set()
        for key in wave.steps:
            seen = _seen(events.get(key), handled)
            for parent in parents_of(self._plan, key):
                if parent not in members and parent in events and events[parent].id > seen:
                    changed[parent] = min(seen, changed.get(parent, seen))
                    stale.add(key)
        updates = {
            dotted(key): Update(events[key].at, events[key].logical_date, key in changed)
            for key in wave.inputs
            if key in events
        }
        last_run_at = self._progress.last_run_at if own else None
        decision = decide_trigger(wave.rule, updates, self._now, last_run_at)
        return _Pending(wave, changed, self._with_descendants(wave, stale), decision)

    def _owed(self, wave: Wave) -> tuple[dict[Key, _Debt], set[Key]]:
        """Return the steps that are behind, and that no new update of the wave's inputs will run.

        They were held, or their run did not finish, or a parent in the wave was run by hand. The
        second value holds those for which another try cannot help. What is downstream of those is
        owed nothing.
        """
        facts, progress, members = self._facts, self._progress, set(wave.steps)
        handled = progress.handled.get(wave.number, 0)
        owed, stuck = {}, set()
        for key in members.difference(facts.passed_over):
            is_held, last_try = key in progress.held, facts.unfinished.get(key)
            missed = [
                parent
                for parent in newer_inputs(self._plan, key, facts.events)
                if parent in members
                or ((is_held or last_try) and facts.events[parent].id <= handled)
            ]
            if not missed:
                continue
            newest = max(facts.events[parent].id for parent in missed)
            retry_key = last_try.retry_key if last_try else f"after {newest}"
            if is_held or retry_key not in (None, progress.retried.get(key)):
                owed[key] = _Debt(missed, None if is_held else retry_key)
            elif last_try:
                stuck.add(key)
        below = self._with_descendants(wave, stuck)
        return {key: debt for key, debt in owed.items() if key not in below}, stuck

    def _blocked(self, wave: Wave, wanted: set[Key]) -> tuple[set[Key], list[str]]:
        """Return those of the wanted steps that must not run now, and why the first of them not."""
        facts, children = self._facts, self._triggers.children
        checks: dict[Key, list[FailedCheck]] = {}
        for check in sorted(facts.failed_checks) if wanted else ():
            for key in wanted & reachable([check.asset], lambda key: children.get(key, ())):
                if key[:2] != check.asset[:2]:
                    checks.setdefault(key, []).append(check)
        held, reasons = set[Key](), list[str]()
        for key in (key for key in wave.steps if key in wanted):
            step = self._plan.steps[key]
            if held.intersection(step.upstream):
                held.add(key)
                continue
            missing = tuple(p for p in step.upstream if p in facts.missing and p not in wanted)
            request = StepRequest(failed_checks=tuple(checks.get(key, ())))
            if isinstance(decision := decide(step, TableFacts(missing), request), Blocked):
                held.add(key)
                reasons.append(decision.reason)
        return held, reasons

    def _with_descendants(self, wave: Wave, keys: Iterable[Key]) -> set[Key]:
        members, children = set(wave.steps), self._triggers.children
        return reachable(keys, lambda key: members.intersection(children.get(key, ())))

    def _changing_ancestor(self, wave: Wave, steps: set[Key]) -> str:
        """Say which ancestor is about to change, since a run now would have to be repeated."""
        ancestors = reachable(steps, lambda key: parents_of(self._plan, key)) - steps
        if busy := sorted(ancestors & self._facts.running.keys()):
            run_id, health = self._facts.running[busy[0]]
            return f"Waiting for {dotted(busy[0])}, in run {run_id[:8]}. {health}".strip()
        waves = {self._triggers.wave_of(key) for key in ancestors} - {wave}
        for other in map(self._pending, filter(None, waves)):
            if (due := other.steps & ancestors) and self._will_run(other):
                return f"Waiting for {dotted(min(due))}, which is about to be refreshed."
        return ""

    def _will_run(self, pending: _Pending) -> bool:
        pipeline, events = pending.wave.pipeline, self._facts.events
        if pending.decision.logical_date is None:
            return False
        if pipeline.name == self._own.name:
            return self._blocked(pending.wave, pending.steps)[0] != pending.steps
        gap = timedelta(seconds=pending.wave.rule.min_gap_seconds)
        earliest = [events[key].at for key in pending.changed]
        earliest += [events[key].at + gap for key in pipeline.steps if key in events]
        return self._now < max(earliest) + GRACE


def _seen(event: Event | None, handled: int | None) -> int:
    """Return the highest id of an input's event that a step need not run for."""
    if event is None:
        return handled or 0
    if event.inputs_seen is not None:
        return max(event.inputs_seen, handled or 0)
    return event.id if handled is None else handled
