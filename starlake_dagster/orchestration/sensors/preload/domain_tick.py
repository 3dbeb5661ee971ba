"""Decides, at one tick of a pre-load sensor, what to launch for one domain."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import dagster as dg

from starlake_dagster.model.plan import Key, LoadStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.history.events import AttemptOutcome
from starlake_dagster.orchestration.history.runs import describe_silence
from starlake_dagster.orchestration.jobs import job_name, partition_keys, requests_for
from starlake_dagster.orchestration.sensors.cursors import DomainState
from starlake_dagster.orchestration.sensors.preload.folder_scan import (
    ACKED_AT,
    FolderScan,
    scan_folders,
)
from starlake_dagster.orchestration.sensors.tick import SensorTick, UnfinishedStep
from starlake_dagster.planning.outcomes.decision import Skip
from starlake_dagster.planning.preload.folders import folders_of
from starlake_dagster.planning.preload.waiting import deadline_of, fails_on_timeout, wait_status
from starlake_dagster.planning.triggers.crons import next_tick
from starlake_dagster.planning.triggers.intervals import Interval, cron_interval
from starlake_dagster.planning.triggers.moments import parse_moment

Launch = list[dg.RunRequest]
_CHECKS_REMEMBERED = 10
_BEFORE_START = "It passed before this sensor was started."
_LAUNCHED = "Its run was launched."


def _shown(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M UTC")


class DomainTick:
    """One domain's part of a tick. It changes `state`, and adds to `notes` what went wrong."""

    def __init__(self, tick: SensorTick, steps: Sequence[LoadStep], state: DomainState) -> None:
        self.notes: list[str] = []
        self._tick, self._state = tick, state
        self._options, self._cron = tick.pipeline.dag.options, tick.pipeline.cron
        self._job = job_name(tick.location, tick.pipeline)
        self._domain = steps[0].domain
        self._history = tick.history(step.key for step in steps)
        self._running = tick.running(self._history)
        held = {step.key: tick.why_blocked(step) for step in steps if step.upstream}
        self.notes += filter(None, held.values())
        self._steps = [step for step in steps if not held.get(step.key)]

    def decide(self) -> Launch | Skip:
        """Return the runs to launch, or the reason to wait."""
        if not self._steps:
            return Skip("")
        options, cron = self._options, self._cron
        interval = cron_interval(cron, options.timezone, self._tick.now) if cron else None
        uses_sentinel = options.pre_load_not_ready_sentinel_path
        if uses_sentinel or (cron and fails_on_timeout(options)):
            if check := self._check_that_found_files():
                return self._loads_after(check)
        if retry := self._retry_unfinished():
            return retry
        if uses_sentinel:
            return self._through_check(interval)
        return self._on_schedule(interval) if interval else self._on_arrival()

    def _on_arrival(self) -> Launch | Skip:
        """Decide for a pipeline with no schedule, which loads each delivery as it comes."""
        state, scan = self._state, self._scan(self._tick.now)
        ready = scan.ready_fingerprints
        names = {step.key: step.table.cli_name for step in self._steps if step.key in ready}
        # Once a table's files are gone they are forgotten, so the same name can come again.
        state.launched = {n: state.launched[n] for n in names.values() if n in state.launched}
        new = [key for key, name in names.items() if state.launched.get(name) != ready[key]]
        running = {key: run for key, run in self._running.items() if key in ready}
        if running and (self._options.pre_load_strategy == "ack" or set(new) <= running.keys()):
            run_id, health = next(iter(running.values()))
            return Skip(f"Waiting for run {run_id[:8]} to end. {health}")
        if new := [key for key in new if key not in running]:
            state.launched |= {names[key]: ready[key] for key in new}
            return self._loads({key: scan.run_config[key] for key in new}, None, ready[new[0]])
        if state.launched and not scan.being_written:
            return Skip(
                f"A run was already launched for what waits for {', '.join(state.launched)}. "
                "If it failed, re-execute it or materialize the table."
            )
        return Skip(scan.waiting_message())

    def _on_schedule(self, interval: Interval) -> Launch | Skip:
        """Decide for a pipeline with a schedule, which waits for files after each of its ticks."""
        state, options, tick = self._state, self._options, interval.end
        if state.tick == tick and state.outcome is not None:
            return self._until_next_tick()
        status = wait_status(options, tick, state.tick, self._tick.now)
        deadline = deadline_of(options, tick)
        state.tick, state.outcome = tick, None
        if status == "missed":
            return self._close(_BEFORE_START)
        scan = self._scan(tick)
        in_time = status == "open" or (
            status == "last scan" and scan.arrived_at <= deadline.timestamp() + 60
        )
        if scan.run_config and in_time and not (scan.being_written and status == "open"):
            self._close(_LAUNCHED)
            return self._loads(scan.run_config, interval, tick.isoformat())
        if status == "open":
            return Skip(f"{scan.waiting_message()} The wait ends at {_shown(deadline)}.")
        hints = filter(None, scan.hints)
        message = " ".join(
            [f"Nothing came by {_shown(deadline)}: waited for {scan.awaited}.", *hints]
        )
        skip = self._close(message)
        return (
            self._launch_check(interval, timed_out=message) if fails_on_timeout(options) else skip
        )

    def _through_check(self, interval: Interval | None) -> Launch | Skip:
        """Decide for a sentinel, where a run of its own asks the CLI whether files are ready."""
        state, options, now = self._state, self._options, self._tick.now
        run = self._latest_check()
        if run and run.run_id in self._tick.active:
            health = describe_silence(self._tick.instance, run)
            return Skip(f"The check run {run.run_id[:8]} is still going. {health}")
        answer = f"{_answer_of(run)} " if run else ""
        if interval is None:
            pause = timedelta(seconds=options.pre_load_poke_interval)
            if state.checked_at and now < state.checked_at + pause:
                return Skip(f"{answer}The next check is at {_shown(state.checked_at + pause)}.")
        elif state.tick == interval.end:
            return Skip(answer + self._until_next_tick().reason)
        else:
            status = wait_status(options, interval.end, state.tick, now)
            state.tick, state.outcome = interval.end, None
            if status == "missed":
                return self._close(_BEFORE_START)
        return self._launch_check(interval)

    def _retry_unfinished(self) -> Launch | None:
        """Launch again the loads that a run left unfinished, once, or note why that cannot help."""
        state, steps = self._state, {step.key: step for step in self._steps}
        unfinished = self._tick.unfinished(steps, self._history)
        names = {key: steps[key].table.cli_name for key in unfinished}
        state.retried = {n: state.retried[n] for n in names.values() if n in state.retried}
        again: dict[Key, str] = {}
        for key, each in unfinished.items():
            summary = each.summary()
            situation = summary.retry_key or self._situation_if_cleared(steps[key], each)
            if situation not in (None, state.retried.get(names[key])) and self._may_repeat(
                each.run
            ):
                again[key] = str(situation)
            else:
                self.notes.append(summary.message)
        if not again:
            return None
        run = unfinished[next(iter(again))].run
        again = {
            key: name for key, name in again.items() if unfinished[key].run.run_id == run.run_id
        }
        state.retried |= {names[key]: situation for key, situation in again.items()}
        config = self._config_now(again, run)
        subject = f"again {run.run_id[:8]} {next(iter(again.values()))}"
        launch = self._loads(config, self._interval_of(run), subject)
        return None if isinstance(launch, Skip) else launch

    def _may_repeat(self, run: dg.DagsterRun) -> bool:
        """Return whether a run's loads may be launched again without their ack or schedule."""
        waits = self._cron or self._options.pre_load_strategy == "ack"
        return not waits or run.tags.get(tags.LAUNCHED_BY) == "files"

    def _situation_if_cleared(self, step: LoadStep, unfinished: UnfinishedStep) -> str | None:
        """Return a reason to run a failed load again, once its file has left `ingesting`."""
        attempt, tick = unfinished.attempt, self._tick
        if not attempt or attempt.outcome not in (
            AttemptOutcome.FILE_KEPT,
            AttemptOutcome.ROWS_WRITTEN,
        ):
            return None
        folder = folders_of(tick.location.plan.project, step.dag, step.domain).ingesting
        listing = tick.location.storage(tick.context.resources).list(folder)
        is_there = any(step.domain.table_for(file.name) is step.table for file in listing)
        return None if is_there else unfinished.situation

    def _config_now(self, keys: Mapping[Key, Any], run: dg.DagsterRun) -> dict[Key, dict[str, Any]]:
        """Return the run config under which these loads take only files that are whole by now."""
        under_ack = self._options.pre_load_strategy == "ack"
        if self._options.pre_load_not_ready_sentinel_path:
            return {key: self._ack_of(run, key) if under_ack else {} for key in keys}
        interval = self._interval_of(run)
        scan = self._scan(interval.end if interval else self._tick.now)
        for step in self._steps:
            if step.key in keys and step.key in scan.ready_fingerprints and not self._cron:
                self._state.launched[step.table.cli_name] = scan.ready_fingerprints[step.key]
        return {
            key: scan.run_config.get(key)
            or (self._ack_of(run, key) if under_ack else {"files_until": 0.0})
            for key in keys
        }

    def _ack_of(self, run: dg.DagsterRun, key: Key) -> dict[str, Any]:
        """Return the run config that limits a load to the files which a run's ack covered."""
        ops: Any = run.run_config.get("ops", {})
        config = ops.get(self._tick.location.op_name(key), {}).get("config", {})
        acked_at = config.get("ack_modified") or run.tags.get(ACKED_AT)
        return {"ack_modified": float(acked_at)} if acked_at else {"files_until": 0.0}

    def _check_runs(self, run_tags: dict[str, str], **filters: Any) -> list[dg.DagsterRun]:
        wanted = dg.RunsFilter(job_name=f"{self._job}_check", tags=run_tags, **filters)
        records = self._tick.instance.get_run_records(wanted, _CHECKS_REMEMBERED)
        return [record.dagster_run for record in records]

    def _latest_check(self) -> dg.DagsterRun | None:
        runs = self._check_runs({tags.CHECK: self._state.check}) if self._state.check else []
        return runs[0] if runs else None

    def _check_that_found_files(self) -> dg.DagsterRun | None:
        """Return a check whose loads are yet to be launched. It may be an old one, re-executed."""
        state, latest = self._state, self._latest_check()
        ready = self._check_runs(
            {tags.DOMAIN: self._domain.folder, tags.NOT_READY: "false"},
            statuses=[dg.DagsterRunStatus.SUCCESS],
        )
        if not state.count:  # The sensor is new, or its cursor was reset.
            state.served_checks = [run.run_id for run in ready]
        if latest and latest.is_success and tags.NOT_READY not in latest.tags:
            ready.insert(0, latest)  # Checks of format version 1 carry no tag when they succeed.
        return next((run for run in reversed(ready) if run.run_id not in state.served_checks), None)

    def _loads_after(self, check: dg.DagsterRun) -> Launch | Skip:
        state, interval = self._state, self._interval_of(check)
        state.served_checks = [*state.served_checks, check.run_id][-2 * _CHECKS_REMEMBERED :]
        if check.tags.get(tags.CHECK) == state.check:
            state.check = None
        if interval and interval.end == state.tick:
            state.outcome = _LAUNCHED
        config = self._config_now({step.key: None for step in self._steps}, check)
        # The check has seen the files, so each load may take whatever has stopped changing.
        config = {key: {} if "files_until" in each else each for key, each in config.items()}
        return self._loads(config, interval, f"check {check.run_id}")

    def _interval_of(self, run: dg.DagsterRun) -> Interval | None:
        if not self._cron:
            return None
        date = run.tags.get(tags.INTERVAL_END)
        moment = parse_moment(date, "UTC") if date else self._tick.now
        return cron_interval(self._cron, self._options.timezone, moment)

    def _scan(self, date: datetime) -> FolderScan:
        tick, location = self._tick, self._tick.location
        storage, previous = location.storage(tick.context.resources), self._state.listed
        scan = scan_folders(
            location.plan.project, self._steps, storage, previous, date=date, now=tick.now
        )
        self._state.listed = scan.listing_fingerprints
        return scan

    def _close(self, outcome: str) -> Skip:
        """End the wait for the schedule's current tick."""
        self._state.outcome = outcome
        return self._until_next_tick()

    def _until_next_tick(self) -> Skip:
        tick, outcome = self._state.tick, self._state.outcome or "Its check was launched."
        assert self._cron
        assert tick
        following = next_tick(self._cron, self._options.timezone, self._tick.now)
        return Skip(f"Tick of {_shown(tick)}: {outcome} The next is at {_shown(following)}.")

    def _run_key(self, subject: str) -> str:
        self._state.count += 1
        return f"{self._domain.folder} {subject}" + ("" if self._cron else f" {self._state.count}")

    def _tags(self, interval: Interval | None) -> dict[str, str]:
        now = self._tick.now.isoformat()
        dates = tags.interval_tags(interval) if interval else {tags.INTERVAL_END: now}
        return dates | {tags.LAUNCHED_BY: "files", tags.DOMAIN: self._domain.folder}

    def _loads(
        self, config: Mapping[Key, dict[str, Any]], interval: Interval | None, subject: str
    ) -> Launch | Skip:
        location, date = self._tick.location, interval.end if interval else self._tick.now
        requests = requests_for(
            partition_keys(location, list(config), date, self._tick.instance),
            self._run_key(subject),
            self._tags(interval),
            job_name=self._job,
            asset_selection=[location.specs[key].key for key in config],
            run_config={"ops": {location.op_name(k): {"config": v} for k, v in config.items()}},
        )
        return requests or Skip("No partition has ended yet.")

    def _launch_check(self, interval: Interval | None, timed_out: str | None = None) -> Launch:
        state, now = self._state, self._tick.now
        run_key = self._run_key(f"check {(interval.end if interval else now).isoformat()}")
        state.check, state.checked_at = f"{self._job} {run_key}", now
        config = {"domain": self._domain.folder} | ({"timed_out": timed_out} if timed_out else {})
        request = dg.RunRequest(
            run_key=run_key,
            job_name=f"{self._job}_check",
            tags=self._tags(interval) | {tags.CHECK: state.check},
            run_config={"ops": {f"{self._job}_check_files": {"config": config}}},
        )
        return [request]


def _answer_of(check: dg.DagsterRun) -> str:
    """Say what came of a check run that launched no load."""
    run = check.run_id[:8]
    if check.tags.get(tags.NOT_READY) == "true":
        return f"Not ready: the check run {run} found nothing to load."
    if check.status is dg.DagsterRunStatus.CANCELED:
        return f"The check run {run} was cancelled."
    return (
        f"The check run {run} crashed, so it is not known whether files wait. Open it to see why."
    )
