"""A step's hold on its table, and what loads and transforms alike find out under it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from starlake_dagster.engine import inspection
from starlake_dagster.engine.access import apply_access
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import Journal, LatestWrites, latest_writes
from starlake_dagster.engine.journal.tables import DELIVERIES
from starlake_dagster.engine.publishing import Publisher
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.model.command import ExpectationResult, RunResult
from starlake_dagster.model.loads import Table
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.model.tasks import Task
from starlake_dagster.planning.outcomes.decision import Blocked, Skip
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.requests import TableCondition, TableFacts
from starlake_dagster.planning.outcomes.step_traits import makes_table, written_table
from starlake_dagster.warehouse.interface import Warehouse


class HeldTable:
    """One step's table in its database. Within `hold`, no other step can write it."""

    def __init__(
        self,
        step: Step,
        request: EngineRequest,
        job: Job,
        planner: IncrementPlanner,
        target: Target,
        warehouse: Warehouse,
    ) -> None:
        self.job, self.target, self.warehouse = job, target, warehouse
        self.journal = Journal(job, target, warehouse)
        self.publisher = Publisher(step, request, job, target, warehouse)
        self._step, self._request, self._planner = step, request, planner
        self._is_prepared = False
        # These are read each time that the table is taken hold of.
        self.exists = False
        self.writes = LatestWrites()
        # The journal of each table that the step reads, also through views.
        self.input_writes: dict[Key, LatestWrites] = {}
        self._missing_inputs: tuple[Key, ...] = ()

    @contextmanager
    def hold(self, *, steady: Sequence[Key] = ()) -> Iterator[None]:
        """Take the table's lock and read the journal. The tables in `steady` stay as they are."""
        job, target, warehouse = self.job, self.target, self.warehouse
        writers = (self._planner.writers_of(key) for key in steady if not job.branch)
        after = [written_table(each[0]) for each in writers if each]
        while True:
            with warehouse.writing(target.schema, target.table, job, after=after):
                if not self._is_prepared:
                    ProjectSql(job, target, warehouse).prepare_connection()
                    self._is_prepared = True
                if self._read():
                    yield
                    return
            from starlake_dagster.engine.journal.migration import prepare_journal

            prepare_journal(job, warehouse, self._planner)

    def facts(self) -> TableFacts:
        """Return what the decision needs to know of any step."""
        earlier, unordered = self._planner.writer_order(self._step)
        own = self.writes.number(writer=self.target.writer)
        condition = TableCondition.AS_RECORDED
        if own and not self.exists and makes_table(self._step):
            condition = TableCondition.MISSING
        elif earlier and 0 < own < self.writes.number(created=True):
            condition = TableCondition.REMADE_BY_OTHER_WRITER
        return TableFacts(
            missing_inputs=() if self._request.may_lack_inputs else self._missing_inputs,
            condition=condition,
            was_written=bool(own) or (self.exists and not (earlier or unordered)),
            earlier_writers=earlier,
            unordered_writers=unordered,
        )

    def has_run_already(self) -> bool:
        """Tell whether an earlier attempt of this very run has committed."""
        last = self.writes.latest("written", writer=self.target.writer)
        return last is not None and last.run_id == self._request.run_id

    def finish(self, outcome: StepOutcome, refusals: Sequence[ExpectationResult]) -> StepOutcome:
        """Add the table as it is now, and the results of its checks, to an outcome.

        `refusals` are the checks that fail for the sake of rows which were not published.
        """
        table = inspection.describe(
            self.job, self.target, self.warehouse, self._request.preview_rows
        )
        has_written = self.writes.latest("written", writer=self.target.writer)
        results = (
            self.publisher.results(has_table=table is not None) if table or has_written else ()
        )
        refusals = [replace(e, query=self.publisher.queries.get(e.expect, "")) for e in refusals]
        outcome.result = replace(
            outcome.result,
            table=table,
            expectations=inspection.with_refusals(results, refusals),
            write_id=self.writes.state_id,
        )
        outcome.last_write = has_written
        outcome.published_despite = tuple(self.publisher.published_despite)
        return outcome

    def keep_access(self, declared: Table | Task) -> None:
        """Apply the table's `acl` and `rls` in a step that writes nothing, as a write would."""
        if self.exists and self.warehouse.dialect == "postgres":
            apply_access(self.job, declared, self.target, self.warehouse)

    def _read(self) -> bool:
        """Read the catalog and the journal, or return False if there is no journal to read yet."""
        step, target, planner = self._step, self.target, self._planner
        parents = (planner.plan.steps.get(key) for key in step.upstream)
        made = [each for each in parents if each and makes_table(each) and _is_beside(each, step)]
        names = [written_table(each) for each in made]
        names += [(self.job.schema_for(domain), name) for domain, name in names if self.job.branch]
        has_journal, self.exists, *found = self.warehouse.which_exist(
            [(self.journal.schema, DELIVERIES), (target.schema, target.table), *names]
        )
        if not has_journal:
            return False
        missing = (each for index, each in enumerate(made) if not any(found[index :: len(made)]))
        self._missing_inputs = tuple(each.key for each in missing)
        tables = [(key[0], key[1]) for key in planner.tables_behind(step.upstream) if len(key) == 2]
        writes = latest_writes(self.warehouse, self.journal.schema, {self.journal.table, *tables})
        self.writes = writes.pop(self.journal.table)
        self.input_writes = {key: each for key, each in writes.items() if each.number()}
        return True


def outcome_of(decision: Skip | Blocked) -> StepOutcome:
    """Return the outcome of a step that does not run."""
    if isinstance(decision, Blocked):
        return StepOutcome("blocked", decision.reason, held_by=decision.checks)
    return StepOutcome("skipped", decision.reason, decision.is_warning, RunResult())


def _is_beside(other: Step, step: Step) -> bool:
    """Tell whether two steps surely write to one database."""
    if step.database_file or other.database_file:
        return other.database_file == step.database_file
    return other.connection == step.connection
