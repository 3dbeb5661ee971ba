"""Asks the databases and Dagster about the present state of tables, for steps and sensors alike."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import dagster as dg

from starlake_dagster.model.command import Command, Log, RunResult
from starlake_dagster.model.plan import Key, LoadStep, Step
from starlake_dagster.model.table_state import DatabaseBusy, TableInspector, TableQuery, TableState
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.checks import check_results
from starlake_dagster.orchestration.compat import recorded_checks, report_check
from starlake_dagster.orchestration.history.events import (
    AttemptOutcome,
    History,
    attempts_since,
    read_history,
)
from starlake_dagster.orchestration.location import Location
from starlake_dagster.planning.commands import load_args, transform_args
from starlake_dagster.planning.options.run_options import interval_variables
from starlake_dagster.planning.outcomes.blocking_checks import (
    blocking_check_names,
    checks_of,
    is_checked_in_warehouse,
)
from starlake_dagster.planning.outcomes.requests import FailedCheck
from starlake_dagster.planning.outcomes.step_traits import makes_table, written_table
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval

_WROTE_NOTHING = (AttemptOutcome.NOTHING_TO_DO, AttemptOutcome.HELD, AttemptOutcome.UNCONFIRMED)


# For the run that this process executes: the write at which each table's checks last passed.
_passed_here: dict[str, dict[Key, str]] = {}


def remember_passed_checks(run_id: str, step: Step, write_id: str) -> None:
    """Spare later steps in this process from asking Dagster about checks that have just passed."""
    if run_id not in _passed_here:
        _passed_here.clear()
    _passed_here.setdefault(run_id, {})[step.key] = write_id


def _blocking_names(step: Step, history: History) -> tuple[str, ...]:
    """Return a step's blocking checks, or those that it last had if its files have an error."""
    if not step.problems:
        return blocking_check_names(step)
    last = history.latest.get(step.key)
    return last.write.blocking_checks if last and last.write else ()


def _database_of(step: Step) -> object:
    """Return a value that steps share if their tables are reached in the same way."""
    if step.database_file:
        return step.database_file, step.dag.runner
    return step.dag.runner, step.dag.name, step.connection, is_checked_in_warehouse(step)


class CheckStatus(NamedTuple):
    """What Dagster has recorded of one step's blocking checks."""

    failed: tuple[FailedCheck, ...]
    # Whether each has a result that is no older than the last write that Dagster knows of.
    is_current: bool
    # The table's latest write when they were evaluated.
    write_id: str | None


class TableLookup:
    """Looks at tables. Without `wait`, a database that is in use raises DatabaseBusy."""

    def __init__(
        self,
        location: Location,
        instance: dg.DagsterInstance,
        resources: Any,
        log: Log,
        *,
        wait: bool = True,
    ) -> None:
        self._location = location
        self._instance = instance
        self._resources = resources
        self._log = log
        self._wait = wait
        self._inspectors: dict[object, TableInspector | None] = {}

    def inspector(self, step: Step) -> TableInspector | None:
        """Return what can read the step's table. Steps that share a database share one."""
        if (database := _database_of(step)) not in self._inspectors:
            self._inspectors[database] = self._location.inspector(step, self._resources)
        return self._inspectors[database]

    def states(self, asked: Sequence[Step]) -> list[TableState | None]:
        """Return the state of each step's table, or None if it cannot be looked at from here."""
        by_database: dict[object, list[int]] = defaultdict(list)
        for index, step in enumerate(asked):
            # A CLI may keep its file elsewhere, as in a container, so its absence proves nothing.
            file = step.database_file
            unseen = file and not step.dag.capabilities.in_process and not file.exists()
            if not (step.problems or unseen):
                by_database[_database_of(step)].append(index)
        found: list[TableState | None] = [None] * len(asked)
        for indexes in by_database.values():
            first = asked[indexes[0]]
            if inspector := self.inspector(first):
                queries = [TableQuery(*written_table(asked[i])) for i in indexes]
                states = inspector.states(self._command(first), queries, self._log, wait=self._wait)
                for index, state in zip(indexes, states, strict=True):
                    found[index] = state
        return found

    def missing(self, keys: Iterable[Key]) -> list[Key]:
        """Return those of the assets whose tables the project makes, and which do not exist."""
        steps = self._location.plan.steps
        asked = [steps[key] for key in keys if key in steps and makes_table(steps[key])]
        pairs = zip(asked, self.states(asked), strict=True)
        return [step.key for step, state in pairs if state and not state.exists]

    def recorded_status(self, steps: Sequence[Step]) -> dict[Key, CheckStatus]:
        """Return what Dagster has recorded of each step's blocking checks.

        Removing a refused file leaves no event, so a check that failed for one is evaluated anew.
        """
        if not steps:
            return {}
        location = self._location
        writers = {step.key: [step.key, *location.other_writers(step)] for step in steps}
        history = read_history(self._instance, location, {k for w in writers.values() for k in w})
        keys = {
            step.key: [
                dg.AssetCheckKey(location.specs[step.key].key, name)
                for name in _blocking_names(step, history)
            ]
            for step in steps
        }
        recorded = recorded_checks(self._instance, [k for each in keys.values() for k in each])
        statuses = {}
        for step in steps:
            results = {key.name: recorded[key] for key in keys[step.key] if key in recorded}
            changed_at = max(self._changed_at(key, history) for key in writers[step.key])
            oldest = min(results.values(), key=lambda result: result.at, default=None)
            is_complete = len(results) == len(keys[step.key])
            statuses[step.key] = CheckStatus(
                failed=tuple(
                    FailedCheck(step.key, name)
                    for name, result in results.items()
                    if not result.passed and result.at >= changed_at
                ),
                is_current=is_complete and (oldest is None or oldest.at >= changed_at),
                write_id=oldest.metadata.get(tags.WRITE_ID) if oldest else None,
            )
            refused = (each.metadata.get(tags.REFUSED_FILES, "") for each in results.values())
            if statuses[step.key].failed and self._are_gone(step, "\n".join(refused).split("\n")):
                with suppress(DatabaseBusy):
                    failed = self.evaluate_checks(step, known=statuses[step.key].failed)
                    statuses[step.key] = statuses[step.key]._replace(failed=failed)
        return statuses

    def failed_checks(self, steps: Sequence[Step], run_id: str) -> tuple[FailedCheck, ...]:
        """Return the blocking checks of these steps that fail now.

        A recorded pass is trusted while nothing has written the table since. Every other check is
        evaluated again.
        """
        passed = _passed_here.get(run_id, {})
        statuses = {s.key: CheckStatus((), True, passed[s.key]) for s in steps if s.key in passed}
        statuses |= self.recorded_status([step for step in steps if step.key not in passed])
        failed: list[FailedCheck] = []
        for step, state in zip(steps, self.states(steps), strict=True):
            status = statuses[step.key]
            if state is None:
                failed += status.failed
            elif state.exists or state.write_id or not makes_table(step):
                is_current = status.is_current and state.write_id in (None, status.write_id)
                if status.failed or not is_current:
                    failed += self.evaluate_checks(
                        step, known=status.failed if is_current else None
                    )
        return tuple(failed)

    def evaluate_checks(
        self, step: Step, *, known: tuple[FailedCheck, ...] | None = None
    ) -> tuple[FailedCheck, ...]:
        """Evaluate the checks of a step that is not being run, and return the blocking failures.

        The results are recorded, unless the failures are the ones that are already `known`.
        """
        location, checks = self._location, checks_of(step)
        inspector = self.inspector(step)
        last = read_history(self._instance, location, [step.key]).latest.get(step.key)
        calls = tuple(each.expect for each in checks.values())
        command = self._command(step, calls, last.interval if last else None)
        found = inspector.inspect(command, self._log) if inspector else RunResult()
        secrets = location.plan.secrets_of(step.dag)
        results = check_results(step, checks, found, secrets)
        names = sorted(str(each.check_name) for each in results if not each.passed)
        failed = tuple(FailedCheck(step.key, name) for name in names if checks[name].fail_on_error)
        for result in results if known is None or set(failed) != set(known) else ():
            report_check(self._instance, location.specs[step.key].key, result)
        return failed

    def _are_gone(self, step: Step, paths: Sequence[str]) -> bool:
        """Return whether there were refused files, and all have been removed since."""
        if step.problems or not any(paths):
            return False
        return not any(map(self._location.storage(self._resources).stat, filter(None, paths)))

    def _changed_at(self, key: Key, history: History) -> float:
        """Return when a step last wrote, or may have, as far as Dagster's events tell."""
        location, last = self._location, history.latest.get(key)
        times = [last.record.timestamp if last else 0.0]
        step = location.plan.steps.get(key)
        if step and not step.dag.capabilities.in_process:  # The engine's writes are all on record.
            attempts = attempts_since(self._instance, location.specs[key].key, last)
            times += (each.at for each in attempts if each.outcome not in _WROTE_NOTHING)
        return max(times)

    def _command(
        self, step: Step, expectations: tuple[str, ...] = (), interval: Interval | None = None
    ) -> Command:
        """Return the step's own command, which tells an inspector the project and the table."""
        if isinstance(step, LoadStep):
            return self._location.command(step, load_args(step, None), expectations=expectations)
        values = {}
        if expectations:
            interval = interval or Interval(BEGINNING, tags.now())
            values = interval_variables(step, interval) | self._location.job_options.of(
                step, interval
            )
        args = transform_args(step, None, values)
        return self._location.command(step, args, expectations=expectations)
