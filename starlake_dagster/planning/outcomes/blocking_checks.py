"""Which expectations are asset checks, and which steps a failing one holds back."""

from collections.abc import Callable, Iterable

from starlake_dagster.model.plan import Key, Plan, Step
from starlake_dagster.model.writing import Expectation
from starlake_dagster.planning.graph.walks import reachable
from starlake_dagster.planning.naming import readable_identifiers
from starlake_dagster.planning.outcomes.step_traits import is_view


def is_checked_in_warehouse(step: Step) -> bool:
    """Return whether Dagster connects to the warehouse that a step of a CLI runner writes.

    By default it does for a step with expectations. It never can to a runner's own DuckDB file.
    """
    if (chosen := step.dag.options.warehouse_checks) is not None:
        return chosen
    return bool(step.expectations) and step.engine not in ("", "duckdb")


def has_checks(step: Step) -> bool:
    """Return whether the step has expectations, and Dagster is to evaluate them on its table."""
    is_seen = step.dag.capabilities.in_process or step.database_file
    return bool(
        step.expectations and (is_seen or is_checked_in_warehouse(step)) and not step.problems
    )


def checks_of(step: Step) -> dict[str, Expectation]:
    """Return the step's checks, named after their calls. Of two equal calls, the stricter stays."""
    if not has_checks(step):
        return {}
    by_call = {e.expect: e for e in sorted(step.expectations, key=lambda e: e.fail_on_error)}
    return dict(zip(readable_identifiers(list(by_call)), by_call.values(), strict=True))


def blocking_check_names(step: Step) -> tuple[str, ...]:
    """Return the names of the checks that hold the step's readers while they fail."""
    return tuple(name for name, each in checks_of(step).items() if each.fail_on_error)


def _has_blocking_check(step: Step) -> bool:
    """Return whether any check blocks. This is asked of every step at load, so it names none."""
    return has_checks(step) and any(each.fail_on_error for each in step.expectations)


class BlockingChecks:
    """The steps of a plan that have blocking checks, and what lies downstream of them.

    A failing check holds everything downstream of its table, except the steps that write that
    same table, since they may repair it. A step whose files have an error counts as checked,
    because a check that was failing before that slip still is.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        left_out = (each.left_out for each in plan.externals.values() if each.left_out)
        self.checked_steps = {
            step.key: step
            for step in (*left_out, *plan.steps.values())
            if step.problems or _has_blocking_check(step)
        }
        # The steps that have a blocking check, or lie downstream of one.
        self.affected = set(self.checked_steps)
        for key, step in plan.steps.items() if self.checked_steps else ():
            if not self.affected.isdisjoint(step.upstream):
                self.affected.add(key)

    def upstream_of(
        self, step: Step, *, vouched_for: Callable[[Key], bool] = lambda key: False
    ) -> list[Step]:
        """Return the steps whose blocking checks can hold this one.

        What lies above a table that is `vouched_for` is left out, because it was looked at when
        that table was built. A view vouches for nothing, since it shows its inputs as they are.
        """

        def parents(key: Key) -> Iterable[Key]:
            parent = self._plan.steps.get(key)
            if parent is None or (key != step.key and vouched_for(key) and not is_view(parent)):
                return ()
            return self.affected.intersection(parent.upstream)

        above = reachable([step.key], parents) & self.checked_steps.keys()
        return [self.checked_steps[key] for key in sorted(above) if key[:2] != step.key[:2]]
