"""Commits a write only if the table's blocking checks hold with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from starlake_dagster.engine import inspection
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.model.command import ExpectationResult
from starlake_dagster.model.plan import Step
from starlake_dagster.planning.outcomes.step_traits import makes_table
from starlake_dagster.warehouse.interface import Warehouse

Written = TypeVar("Written")


class ChecksFailed(Exception):
    """A write was rolled back. `failures` has what each failed expectation returned."""

    def __init__(self, results: Sequence[ExpectationResult]) -> None:
        self.results = results
        self.failures = {each.expect: each.detail for each in results}

    def __str__(self) -> str:
        return describe_failures(self.failures)


def describe_failures(failures: Mapping[str, str]) -> str:
    """Name failed expectations, each with what it returned."""
    return " ".join(f"The expectation {call} failed. {detail}" for call, detail in failures.items())


class Publisher:
    """Runs the writes of one step, each in a transaction that ends with the blocking checks."""

    def __init__(
        self, step: Step, request: EngineRequest, job: Job, target: Target, warehouse: Warehouse
    ) -> None:
        self._step, self._request = step, request
        self._job, self._target, self._warehouse = job, target, warehouse
        self._blocking = [each.expect for each in step.expectations if each.fail_on_error]
        # The results that are true of the table as it is now.
        self._known: dict[str, ExpectationResult] = {}
        # The query of each check that has been evaluated within a write.
        self.queries: dict[str, str] = {}
        # The failed checks in spite of which something was committed.
        self.published_despite: dict[str, str] = {}

    def use(self, job: Job) -> None:
        """Render the expectations with this job's variables from now on."""
        self._job = job

    def publish(
        self,
        write: Callable[[], Written],
        record: Callable[[Written, Mapping[str, str]], None],
        *,
        is_checked: bool = True,
    ) -> None:
        """Write, check, record and commit, or roll back and raise ChecksFailed.

        A check that the table already fails stops nothing, so that it can be repaired in parts.
        `record` is given what `write` returned, and the failures that were let pass.
        """
        excused: dict[str, str] = {}
        while True:
            try:
                with self._warehouse.transaction():
                    written = write()
                    calls = [call for call in self._blocking if is_checked and call not in excused]
                    results = self._evaluate(calls)
                    if failed := [each for each in results if not each.passed]:
                        raise ChecksFailed(failed)
                    record(written, excused)
            except ChecksFailed as error:
                if new := [each for each in error.results if not self._is_excused(each.expect)]:
                    raise ChecksFailed(new) from None
                # DuckDB has no savepoints, so the write is made a second time.
                excused |= error.failures
                continue
            self._known = {each.expect: each for each in results}
            self.published_despite |= excused
            return

    def results(self, *, has_table: bool) -> tuple[ExpectationResult, ...]:
        """Return the results of all the step's expectations on the table as it is now."""
        calls = list(dict.fromkeys(each.expect for each in self._step.expectations))
        if not has_table and makes_table(self._step):
            return ()
        unknown = [call for call in calls if call not in self._known]
        found = inspection.evaluate(
            self._job, self._target, self._warehouse, unknown, self._request.preview_rows
        )
        self._known |= {each.expect: each for each in found}
        return tuple(self._known[call] for call in calls)

    def _evaluate(self, calls: Sequence[str]) -> list[ExpectationResult]:
        results = []
        for call in dict.fromkeys(calls):
            results.append(
                inspection.evaluate_in_transaction(
                    self._job, self._target, self._warehouse, call, self._request.preview_rows
                )
            )
            self.queries[call] = results[-1].query
            if results[-1].is_error:  # It may have left the transaction unusable.
                break
        return results

    def _is_excused(self, call: str) -> bool:
        if self._request.publish_anyway:
            return True
        if not self._warehouse.relation_kind(self._target.schema, self._target.table):
            return False
        if call not in self._known:
            (self._known[call],) = inspection.evaluate(
                self._job, self._target, self._warehouse, [call], self._request.preview_rows
            )
        return not (self._known[call].passed or self._known[call].is_error)
