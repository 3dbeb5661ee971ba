"""How a transform builds its table up over time, as far as its SQL and its sources tell."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.names import RUN_VARIABLE, TableName
from starlake_dagster.model.plan import Key, LoadStep, Plan, Step, TransformStep, dotted
from starlake_dagster.planning.graph.catalog import Catalog
from starlake_dagster.planning.graph.walks import reachable, with_ancestors
from starlake_dagster.planning.outcomes import step_traits as traits

if TYPE_CHECKING:
    from starlake_dagster.planning.graph.column_lineage import ColumnLineage
    from starlake_dagster.sql.interval_filters import IntervalFilter, QueryShape, TimeColumn

_UPSERTS = ("UPSERT_BY_KEY", "UPSERT_BY_KEY_AND_TIMESTAMP")
_DELETION = re.compile(r"(?i)\b(delete|truncate)\b")
# A table, and one of its columns. With None, any of them.
_Source = tuple[Key, str | None]


class Redo(Enum):
    """How an interval that has been built can be built again."""

    # Its rows are found by the time column and deleted, and then its SQL runs.
    OWN_ROWS = auto()
    # Its SQL runs again, and thereby replaces what it wrote.
    IN_PLACE = auto()
    # Intervals write over one another's rows, so all the later ones must run again too.
    WITH_LATER = auto()
    # Its rows would be there twice.
    IMPOSSIBLE = auto()


@dataclass(frozen=True)
class FilteredInput:
    """A table whose rows a transform chooses by the interval."""

    table: Key
    filter: "IntervalFilter"
    # The project does not make it.
    is_outside: bool
    # The filter is on times that loads took from the clock.
    is_stamped: bool


@dataclass(frozen=True)
class Increments:
    """What decides how a transform is kept equal to a fresh build."""

    reads_interval: bool = False
    # Why the table may hold what its inputs no longer do. Empty if it cannot.
    history: str = ""
    inputs: tuple[FilteredInput, ...] = ()
    # Finds an interval's own rows. It is None where deleting those would not be right.
    time_column: "TimeColumn | None" = None
    # How an interval is redone where the time column is not used.
    redo: Redo = Redo.IN_PLACE
    # It stores the present state under the interval's name, so a past interval cannot be built.
    is_snapshot: bool = False
    # One query over two intervals gives what a query for each of them would.
    intervals_add_up: bool = False
    reads_own_table: bool = False
    # Changed rows always come again under a new time, so there is no need to look for them.
    misses_nothing: bool = False
    # The columns that its SQL mentions, or None where it may use all of them.
    columns_used: frozenset[str] | None = None


class IncrementPlanner:
    """Works out the `Increments` of a plan's transforms on demand, since that parses their SQL."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._known: dict[object, Increments] = {}

    def of(self, step: Step, varying: Collection[str] = ()) -> Increments:
        """Return a step's increments. `varying` names its options that depend on the interval."""
        if not isinstance(step, TransformStep):
            return Increments()
        if (key := (step.key, frozenset(varying))) not in self._known:
            self._known[key] = self._analyse(step, varying)
        return self._known[key]

    def writers_of(self, table: Key) -> list[Step]:
        """Return the steps that write a table. An outside table has none."""
        return self._writers.get(table, [])

    def writer_order(self, step: Step) -> tuple[tuple[Key, ...], tuple[Key, ...]]:
        """Return the table's other writers that run before a step, and those in no set order.

        A table can be rebuilt only if one of its writers runs before all the others.
        """
        steps = self.plan.steps
        writers = [each.key for each in self.writers_of(step.key[:2]) if each.key in steps]
        if not (others := tuple(key for key in writers if key != step.key)):
            return (), ()
        above = {key: with_ancestors(steps, [key]) for key in writers}
        has_first = any(all(first in above[key] for key in writers) for first in writers)
        return tuple(key for key in others if key in above[step.key]), () if has_first else others

    def tables_behind(self, keys: Collection[Key]) -> list[Key]:
        """Return the tables that these assets stand for: their own, and those under a view."""

        def shown(table: Key) -> Iterator[Key]:
            views = filter(traits.is_view, self.writers_of(table))
            return (self._table_of(key) for view in views for key in view.upstream)

        return sorted(reachable(map(self._table_of, keys), shown))

    def may_be_filtered(self, step: Step) -> bool:
        """Return whether a transform that reads a step's table also reads the interval."""
        return step.key in self._read_by_intervals

    def _analyse(self, step: TransformStep, varying: Collection[str]) -> Increments:
        by_interval = bool(varying) or traits.reads_interval(step)
        if traits.replaces_rows(step):
            return Increments(by_interval)
        table, strategy = step.key[:2], step.task.write_strategy
        reads_own_table, redoes_itself = self._use_of_own_table(step)
        shape = self._shape(step, varying) if by_interval else None
        inputs = tuple(self._filtered_inputs(step, shape)) if shape else ()
        is_snapshot = bool(shape and not shape.has_condition and not redoes_itself)
        key = strategy.key or step.task.primary_key
        if strategy.type == "OVERWRITE_BY_PARTITION":
            key = step.task.sink.partition
        key = () if traits.appends(step) else tuple(name.lower() for name in key)
        column = self._time_column(step, shape, key)
        origin = self._origin_of_key(step, shape, key)
        is_apart = bool(origin or (column and column.name in key))
        loses_no_key = bool(shape and shape.keeps_every_row and isinstance(origin, LoadStep))
        redo = Redo.IN_PLACE if loses_no_key or redoes_itself else Redo.WITH_LATER
        if traits.appends(step) and not redoes_itself:
            redo = Redo.IMPOSSIBLE
        elif not traits.makes_table(step) or (is_apart and not step.dag.capabilities.in_process):
            redo = Redo.IN_PLACE
        is_alone = len(self.writers_of(table)) == 1 and strategy.type != "SCD2"
        return Increments(
            reads_interval=by_interval,
            history=self._history(step, inputs, by_interval, reads_own_table),
            inputs=inputs,
            time_column=column if is_alone and (is_apart or traits.appends(step)) else None,
            redo=redo,
            is_snapshot=is_snapshot,
            intervals_add_up=bool(
                inputs and shape and not any(c.label for c in shape.time_columns)
            ),
            reads_own_table=reads_own_table,
            misses_nothing=loses_no_key and all(each.is_stamped for each in inputs),
            columns_used=shape.columns_used if shape else None,
        )

    def _history(
        self,
        step: TransformStep,
        inputs: Collection[FilteredInput],
        by_interval: bool,
        reads_own_table: bool,
    ) -> str:
        if step.task.write_strategy.type == "SCD2":
            return "its strategy is SCD2"
        if not traits.makes_table(step):
            return "its code runs as written"
        if traits.reads_clock(step):
            return "its SQL reads the clock"
        if by_interval and not inputs:
            return "its SQL filters no table by the interval"
        if not by_interval and traits.appends(step) and not reads_own_table:
            if "type" in step.task.write_strategy.model_fields_set:
                return "each run adds the rows that it finds"
        starts: list[_Source] = [(each.table, c) for each in inputs for c in each.filter.columns]
        starts = starts or [(self._table_of(key), None) for key in step.upstream]
        tables = {table for table, _ in reachable(starts, self._shown_by)} - {step.key[:2]}
        return next(filter(None, map(self._why_it_forgets, sorted(tables))), "")

    def _why_it_forgets(self, table: Key) -> str:
        if not (writers := self.writers_of(table)):
            return f"it reads the outside table {dotted(table)}"
        for step in writers:
            if isinstance(step, LoadStep):
                strategy, hooks = step.table.metadata.write_strategy, step.table.presql
                if "OVERWRITE" in (strategy.types or [strategy.type]):
                    return f"the load of {step.name} overwrites its table"
                if any(map(_DELETION.search, (*hooks, *step.table.postsql))):
                    return f"the load of {step.name} deletes rows"
            elif not traits.makes_table(step):
                return f"the code of {step.name} runs as written"
            elif traits.replaces_rows(step) and traits.reads_clock(step):
                return f"{step.name} reads the clock"
            elif traits.replaces_rows(step) and traits.reads_interval(step):
                return f"{step.name} holds one interval at a time"
        return ""

    def _shown_by(self, source: _Source) -> Iterator[_Source]:
        """Yield what a column of a view, or of a table that is overwritten, is computed from."""
        table, column = source
        for step in self.writers_of(table):
            if isinstance(step, TransformStep) and traits.replaces_rows(step):
                shape = self._shape(step, (), [column]) if column else None
                if found := shape and column and shape.sources.get(column):
                    yield from ((self._resolve(each.table, step), each.column) for each in found)
                else:
                    yield from ((self._table_of(key), None) for key in step.upstream)

    def _filtered_inputs(self, step: TransformStep, shape: "QueryShape") -> Iterator[FilteredInput]:
        for each in shape.filters:
            if (table := self._resolve(each.table, step)) != step.key[:2]:
                starts: list[_Source] = [(table, name) for name in each.columns]
                sources = reachable(starts, self._shown_by)
                ends = [source for source in sources if not any(self._shown_by(source))]
                is_stamped = all(map(self._is_stamped, ends))
                yield FilteredInput(table, each, not self.writers_of(table), is_stamped)

    def _is_stamped(self, source: _Source) -> bool:
        loads = (each for each in self.writers_of(source[0]) if isinstance(each, LoadStep))
        return any(source[1] in traits.clock_columns(load) for load in loads)

    def _time_column(
        self, step: TransformStep, shape: "QueryShape | None", key: Collection[str]
    ) -> "TimeColumn | None":
        from starlake_dagster.sql.interval_filters import TimeColumn

        proven = sorted(shape.time_columns if shape else (), key=lambda c: c.name not in key)
        declared = step.task.sink.options.get("time_column", "").lower()
        candidates = [each for each in proven if each.name == declared] if declared else proven
        return candidates[0] if candidates else TimeColumn(declared) if declared else None

    def _origin_of_key(
        self, step: TransformStep, shape: "QueryShape | None", key: Collection[str]
    ) -> Step | None:
        """Return the step that keeps one row for each value of the key that a transform copies."""
        copies = [shape.copies.get(name) for name in key] if shape else []
        if None in copies or len(tables := {each.table for each in copies if each}) != 1:
            return None
        writers = self.writers_of(self._resolve(tables.pop(), step))
        if len(writers) != 1:
            return None
        origin = writers[0]
        owner = origin.table if isinstance(origin, LoadStep) else origin.task
        strategy = (owner.metadata if isinstance(origin, LoadStep) else owner).write_strategy  # type: ignore[union-attr]
        own_key = {name.lower() for name in strategy.key or owner.primary_key}
        is_unique = strategy.type in _UPSERTS and not strategy.types
        return origin if is_unique and own_key <= {each.column for each in copies if each} else None

    def _use_of_own_table(self, step: TransformStep) -> tuple[bool, bool]:
        """Return whether its query reads its table, and whether `presql` clears the interval."""
        from starlake_dagster.sql.reads import tables_read
        from starlake_dagster.sql.time_reads import reads_interval

        clearing = [each for each in step.task.presql if _DELETION.search(each)]
        try:
            names = tables_read([step.task.sql], dialect=step.dialect)
            is_read = step.key[:2] in (self._resolve(name, step) for name in names)
        except StarlakeError:
            is_read = False
        clearing = [each for each in clearing if step.key[1] in each.lower()]
        return is_read, reads_interval(clearing, step.dialect)

    def _shape(
        self, step: TransformStep, varying: Collection[str], likely: Collection[str] = ()
    ) -> "QueryShape | None":
        from sqlglot import exp
        from sqlglot.errors import SqlglotError

        from starlake_dagster.sql.column_origins import Untraceable
        from starlake_dagster.sql.interval_filters import shape_of
        from starlake_dagster.sql.parsing import parse_statements
        from starlake_dagster.sql.time_reads import stand_ins_for, with_stand_ins

        def columns_of(name: TableName) -> list[str] | None:
            if (table := self._resolve(name, step)) in self.plan.steps:
                self._lineage.of(table)
            return [each.lower() for each in self._lineage.columns_of(table) or ()] or None

        task, stand_ins = step.task, stand_ins_for(varying)
        key = [each.lower() for each in (*task.write_strategy.key, *task.primary_key, *likely)]
        if not traits.makes_table(step):
            return None
        try:
            sql = with_stand_ins(task.sql, stand_ins)
            if (
                task.body_file
                and traits.may_read_interval(step)
                and "SL_POSTSQL" not in task.source
            ):
                # A template may compute with the interval, so it is rendered with the stand-ins.
                unknown = {name: f"${{{name}}}" for name in RUN_VARIABLE.findall(task.sql)}
                templates = self.plan.project.templates
                sql = templates.render(task.source, task.body_file, unknown | stand_ins)
            query = parse_statements(sql, step.dialect)[-1]
            is_query = isinstance(query, exp.Query)
            return shape_of(query, step.dialect, columns_of, key) if is_query else None
        except (StarlakeError, Untraceable, SqlglotError, IndexError):
            return None

    def _resolve(self, name: TableName, step: TransformStep) -> Key:
        return self.catalog.resolve(name, step.task.domain)

    def _table_of(self, key: Key) -> Key:
        return key[:2] if key in self._steps else key

    @cached_property
    def _steps(self) -> dict[Key, Step]:
        left_out = (each.left_out for each in self.plan.externals.values() if each.left_out)
        return {step.key: step for step in (*left_out, *self.plan.steps.values())}

    @cached_property
    def _writers(self) -> dict[Key, list[Step]]:
        writers = defaultdict(list)
        for key, step in self._steps.items():
            writers[key[:2]].append(step)
        return writers

    @cached_property
    def _read_by_intervals(self) -> set[Key]:
        readers = filter(traits.may_read_interval, self._steps.values())
        return {key for step in readers for key in step.upstream}

    @cached_property
    def catalog(self) -> Catalog:
        """The tables of the project, by every name that SQL may use."""
        return Catalog(self.plan.project)

    @cached_property
    def _lineage(self) -> "ColumnLineage":
        from starlake_dagster.planning.graph.column_lineage import ColumnLineage

        return ColumnLineage(self.plan)
