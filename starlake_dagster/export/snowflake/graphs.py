"""The statements that deploy one task graph. Running them again replaces it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from starlake_dagster.export.names import Namespace
from starlake_dagster.export.snowflake.objects import LONGEST_NAME, RUNS, create_marker, spelt
from starlake_dagster.export.snowflake.procedures import ProcedureBody
from starlake_dagster.export.snowflake.roots import THIS_RUN, RootTask
from starlake_dagster.export.snowflake.schedules import procedures
from starlake_dagster.export.snowflake.scripting import block, name
from starlake_dagster.export.snowflake.shape import with_relays
from starlake_dagster.model.plan import Key, LoadStep, Pipeline, Plan


class TaskGraph:
    """The tasks and procedures of one pipeline, under the root task named `root`."""

    def __init__(self, plan: Plan, root: str, pipeline: Pipeline) -> None:
        self._plan, self._name, self._pipeline = plan, root, pipeline
        self._root = RootTask(root, pipeline)
        self._start, self._end = f"{root}$START", f"{root}$END"
        own = set(pipeline.steps)
        names = Namespace(LONGEST_NAME)
        self._tasks = {
            key: f"{root}${names.claim(self._spelling(key, key in own), key).upper()}"
            for key in sorted(pipeline.selection)
        }

    def statements(self, bodies: Mapping[Key, ProcedureBody]) -> Iterator[str]:
        pipeline = self._pipeline
        parents = with_relays(self._parents(), f"{self._name}$RELAY_")
        # A graph can be changed only while its root is suspended.
        yield f"ALTER TASK IF EXISTS {name(self._name)} SUSPEND"
        yield from self._root.streams()
        for key in pipeline.selection:
            yield create_marker(key)
            yield _procedure(self._tasks[key], bodies[key])
        if pipeline.cron:
            steps = (key for key in pipeline.selection if not self._is_load(key))
            replayed = [name(self._tasks[key]) for key in steps]
            yield from procedures(self._name, pipeline.cron, replayed, pipeline.dag.options)
        # Replacing the root cuts off the tasks that have left the project, so they run no more.
        yield self._task(self._name, self._root.properties(), self._root.body())
        actions = {task: _calling(task) for task in self._tasks.values()} | {self._end: _CLOSING}
        children = [task for task in parents if task != self._name]
        for task in children:
            after = "AFTER " + ",\n    ".join(map(name, parents[task]))
            yield self._task(task, [after], actions.get(task))
        # A suspended child would count as one that has succeeded, so the root comes last.
        resumed = [*children, *[self._name] * self._root.starts_by_itself]
        yield ";\n".join(f"ALTER TASK {name(task)} RESUME" for task in resumed)

    def _is_load(self, key: Key) -> bool:
        return isinstance(self._plan.steps[key], LoadStep)

    def _spelling(self, key: Key, is_own: bool) -> str:
        label = spelt(self._plan.steps[key].name)
        if not self._is_load(key):
            return f"{label}_TASK"
        return f"LOAD_{label}" if is_own else f"{label}_TABLE"

    def _parents(self) -> dict[str, list[str]]:
        steps = {}
        for key, task in self._tasks.items():
            before = (*self._plan.steps[key].upstream, *self._plan.steps[key].awaited)
            steps[task] = [self._tasks[each] for each in before if each in self._tasks]
        followed = {parent for above in steps.values() for parent in above}
        return {
            self._name: [],
            self._start: [self._name],
            **{task: above or [self._start] for task, above in steps.items()},
            self._end: [task for task in steps if task not in followed],
        }

    def _task(self, task: str, properties: Iterable[str], body: str | None) -> str:
        warehouse = self._pipeline.dag.options.warehouse
        quoted = warehouse and re.fullmatch(r'"[^"]+"', warehouse)
        compute = [f"WAREHOUSE = {warehouse if quoted else name(warehouse)}"] if warehouse else []
        action = f"EXECUTE IMMEDIATE {body}" if body else "SELECT 1"
        heading = "\n  ".join([f"CREATE OR REPLACE TASK {name(task)}", *compute, *properties])
        return f"{heading}\nAS {action}"


_CLOSING = block(
    ["sl_run STRING"], [THIS_RUN, f"UPDATE {RUNS} SET succeeded = TRUE WHERE run_id = :sl_run;"]
)


def _procedure(task: str, body: ProcedureBody) -> str:
    # As the caller, since the procedure of an owner is not allowed every command on a stage.
    return (
        f"CREATE OR REPLACE PROCEDURE {name(task)}(sl_start_date STRING, sl_end_date STRING)\n"
        "RETURNS STRING LANGUAGE SQL EXECUTE AS CALLER\n"
        f"AS {block(body.declarations, body.lines, rolls_back=True)}"
    )


def _calling(procedure: str) -> str:
    bounds = (
        f"sl_{side} := (SELECT MAX(interval_{side}) FROM {RUNS} WHERE run_id = :sl_run);"
        for side in ("start", "end")
    )
    lines = [THIS_RUN, *bounds, f"CALL {name(procedure)}(:sl_start, :sl_end);"]
    return block(["sl_run STRING", "sl_start STRING", "sl_end STRING"], lines)
