"""Creates a target table, keeps its columns up to date and writes rows to it."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from starlake_dagster.engine.column_fitting import ColumnFitter, IncomingRows
from starlake_dagster.engine.column_names import matching_names, missing_from, spelling_among
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.write_rules import WriteRules, compared_write, planned_write
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.postgres_names import table_name_problems
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.compared_writes import COMPARED
from starlake_dagster.sql.quoting import identifier, literal
from starlake_dagster.sql.type_changes import NULL_TYPE, is_refinement
from starlake_dagster.sql.write_strategies import Write, history_columns
from starlake_dagster.warehouse.interface import Warehouse, column_list

_DEFAULT_HISTORY = history_columns(WriteStrategy(type="SCD2"))


class WritableTable:
    """A table within a transaction. `columns` is empty unless it exists, as a table.

    Example:
        table = WritableTable(warehouse, target, job)
        table.start_empty(rows.columns)
        table.write(rows, WriteRules(strategy))
    """

    def __init__(self, warehouse: Warehouse, target: Target, job: Job) -> None:
        self.name = warehouse.name(target.schema, target.table)
        self.kind, self.columns = warehouse.describe_table(target.schema, target.table)
        # Whether this object has made the table, or has emptied it.
        self.is_empty = False
        self._warehouse = warehouse
        self._target = target
        self._job = job
        self.editor = warehouse.editor(target.schema, target.table, job, job.is_project_view)

    def enter_schema(self) -> None:
        """Make bare names mean the tables of its schema, which is created if need be.

        A name that PostgreSQL would cut to that of another table of the project is refused.
        """
        target, warehouse = self._target, self._warehouse
        if warehouse.dialect == "postgres":
            place = (target.schema, target.table)
            if problems := list(table_name_problems(target.declared_in, place, self._outputs())):
                raise ProjectError(*problems)
        if not self.kind:
            warehouse.create_missing(target.schema, {})
        warehouse.use_schema(target.schema)

    def start_empty(
        self,
        columns: Mapping[str, str],
        *,
        keeps_type: Callable[[str, str], bool] = lambda name, kind: True,
        hooks: Sequence[str] = (),
    ) -> None:
        """Leave the table with no rows, and with the columns that a new table would have.

        Its owner's work stays: the columns that the database fills, and narrower types.

        Args:
            columns: The names and the types that it is to have, in order.
            keeps_type: Given a column and its narrower type, tells whether that may stay.
            hooks: The step's `presql` and `postsql`. A column that they add if it is missing stays.
        """
        wanted = storable(columns)
        if self.kind != "table":
            self._create(f"({column_list(wanted)})")
            self.columns = wanted
            return
        self.delete_rows()
        if list(wanted.items()) == list(self.columns.items()):
            return
        for name, stored in matching_names(wanted, self.columns).items():
            old = self.columns[stored]
            if is_refinement(old, wanted[name]) and keeps_type(stored, old):
                wanted[name] = old
        others = missing_from(self.columns, wanted)
        filled = self.editor.owners_columns().filled if others else ()
        added_by_hooks = " ".join(" ".join(hooks).replace('"', "").lower().split())
        kept = [n for n in others if n in filled or f"if not exists {n.lower()} " in added_by_hooks]
        if list(wanted.items()) != [each for each in self.columns.items() if each[0] not in kept]:
            self.editor.reshape(wanted, kept)
            self.columns = self._warehouse.columns_of(self.name)
            self._job.info(f"{self._target.label} now has the columns {', '.join(self.columns)}.")

    def create_as(self, query: str) -> None:
        """Create the table, whose name is free, from the rows of a query."""
        self._create(f"AS {query}")
        self.columns = self._warehouse.columns_of(self.name)

    def add_columns(self, columns: Mapping[str, str]) -> None:
        """Add those of the columns that the table lacks."""
        if missing := missing_from(columns, self.columns):
            self.editor.add_columns(missing)
            self.columns |= missing

    def drop_columns(self, names: Sequence[str]) -> None:
        if names:
            self.editor.drop_columns(names)
            self.columns = {name: kind for name, kind in self.columns.items() if name not in names}

    def stored_name(self, column: str) -> str | None:
        """Return the table's own spelling of a column, if it has that column."""
        return spelling_among(column, self.columns, self._warehouse)

    def count_rows(self, *, at_most: int | None) -> int:
        if not self.columns:
            return 0
        rows = f"SELECT 1 FROM {self.name}" + ("" if at_most is None else f" LIMIT {at_most}")
        return int(self._warehouse.query(f"SELECT count(*) FROM ({rows}) AS sl_rows")[0][0])

    def has_values(self, column: str, member: str | None = None) -> bool:
        """Tell whether a column has a value in some row, or a member of its structs does."""
        if not (name := self.stored_name(column)):
            return False
        is_filled = f"{identifier(name)} IS NOT NULL"
        if member:
            # Both databases can write a struct as JSON, but they have no function on it in common.
            key = json.dumps(member, ensure_ascii=False) + ":"
            text = f"replace(CAST(to_json({identifier(name)}) AS text), ': null', ':null')"
            is_filled = f"strpos(replace({text}, {literal(key + 'null')}, ''), {literal(key)}) > 0"
        return self._warehouse.has_rows(self.name, is_filled)

    def takes_unchanged(self, columns: Mapping[str, str]) -> bool:
        """Tell whether the table has each of these columns, with that very type."""
        stored = matching_names(columns, self.columns)
        return all(self.columns.get(stored.get(n, "")) == kind for n, kind in columns.items())

    def delete_rows(self, condition: str | None = None) -> None:
        """Delete the rows that meet a SQL condition, or all of them."""
        if not self.is_empty:
            with self.editor.changing_rows():
                where = f" WHERE {condition}" if condition else ""
                self._warehouse.execute(f"DELETE FROM {self.name}{where}")
        self.is_empty |= not condition

    def warn_of_unwritten_columns(self, written: Collection[str]) -> None:
        unwritten = missing_from(self.columns, written)
        filled = self.editor.owners_columns().filled if unwritten else ()
        if names := ", ".join(name for name in unwritten if name not in filled):
            self._job.warning(
                f"{self._target.label} has columns that are no longer declared: {names}. "
                "They are kept, and are empty in new rows."
            )

    def write(self, rows: IncomingRows, rules: WriteRules) -> int:
        """Write rows, and return how many were ignored as older than the table's row of their key.

        A column whose type would cut a value is widened first. Under OVERWRITE, the caller has
        emptied the table.
        """
        strategy = self._with_history_columns(rules.strategy, rows)
        history = history_columns(strategy)
        self.warn_of_unwritten_columns([*rows.columns, *history])
        fitter = ColumnFitter(self._warehouse, self._target, self._job, self.editor, self.columns)
        names = matching_names(missing_from(rows.columns, history), self.columns)
        selected = [
            f"{fitter.value_for(stored, rows, name)} AS {identifier(stored)}"
            for name, stored in names.items()
        ]
        selected += [identifier(rows.arrival)] if rows.arrival else []
        source = f"(SELECT {', '.join(selected)} FROM {rows.relation} AS sl_source)"
        write = planned_write(
            self._warehouse,
            self.name,
            source,
            list(names.values()),
            replace(rules, strategy=strategy),
        )
        write = replace(write, first_write=self.is_empty, arrival=rows.arrival)
        self.is_empty = False
        if strategy.type in COMPARED:
            return self._write_compared(write, rules, rows.relation)
        if write.first_write or strategy.type in ("APPEND", "OVERWRITE"):
            self._warehouse.execute(write.insert(write.rows))
        else:
            is_by_partition = strategy.type == "OVERWRITE_BY_PARTITION"
            joined = write.partition if is_by_partition else write.strategy.key
            with self.editor.changing_rows(rows.relation, joined):
                self._warehouse.execute(";".join(write.statements()))
        return 0

    def _write_compared(self, write: Write, rules: WriteRules, incoming: str) -> int:
        warehouse, compared = self._warehouse, compared_write(self._warehouse, write, rules)
        if write.first_write:
            warehouse.execute(compared.first_statement())
            return 0
        with self.editor.changing_rows(incoming, write.strategy.key):
            changes = warehouse.store_result("sl_changes", compared.changes_query())
            counts = warehouse.query(f"SELECT sl_change, count(*) FROM {changes} GROUP BY 1")
            fates = {str(fate): int(count) for fate, count in counts}
            for statement in compared.statements(changes, fates):
                warehouse.execute(statement)
        return fates.get("older", 0)

    def _with_history_columns(self, strategy: WriteStrategy, rows: IncomingRows) -> WriteStrategy:
        """Give the table the two columns of SCD2, and return the strategy with their spellings."""
        history = history_types(self._warehouse, strategy)
        if not history:
            return strategy
        unwritten = missing_from(self.columns, [*rows.columns, *history])
        for name, default in zip(history, _DEFAULT_HISTORY, strict=True):
            if not self.stored_name(name) and default in unwritten:
                self.editor.rename_column(default, name)
                self.columns[name] = self.columns.pop(default)
                del unwritten[default]
        if missing := missing_from(history, self.columns):
            self._refuse_lost_periods(strategy, missing, unwritten)
            self.add_columns(missing)
        start, end = map(self.stored_name, history)
        return strategy.model_copy(update={"start_ts": start, "end_ts": end})

    def _refuse_lost_periods(
        self, strategy: WriteStrategy, missing: Collection[str], unwritten: Mapping[str, str]
    ) -> None:
        """Refuse to add empty SCD2 columns where that would make old versions current."""
        label, new = self._target.label, " and ".join(missing)
        former = [name for name, kind in unwritten.items() if kind.upper().startswith("TIMESTAMP")]
        keys = ", ".join(identifier(self.stored_name(name) or name) for name in strategy.key)
        repeated = f"(SELECT 1 AS n FROM {self.name} GROUP BY {keys} HAVING count(*) > 1)"
        if former and self._warehouse.has_rows(self.name):
            cause = (
                f"{label} lacks {new}, and may have the periods of its versions under other names"
            )
            renaming = f"ALTER TABLE {label} RENAME {former[0]} TO {next(iter(missing))}"
            fix = f"If they were renamed, rename each in the table too, as in `{renaming}`."
        elif self._warehouse.has_rows(repeated):
            cause = f"{label} lacks {new}, so several rows of one key would all be current"
            fix = "Delete all but one row of each key."
        else:
            return
        fix += " Or rebuild it with full_refresh."
        raise ProjectError(Problem(self._target.declared_in, cause, fix))

    def _create(self, definition: str) -> None:
        def create() -> None:
            self._warehouse.execute(f"CREATE TABLE {self.name} {definition}")

        if self.kind:
            self.editor.replace(create)
        else:
            create()
        self.kind, self.is_empty = "table", True

    def _outputs(self) -> Iterable[tuple[str, str]]:
        for writers in self._job.catalog().writers.values():
            yield self._job.schema_for(writers[0].output[0]), writers[0].output[1]


def uses_own_table(scripts: Sequence[str], target: Target) -> bool:
    """Tell whether a step's SQL needs the step's table to exist before it runs."""
    if not any(target.table.lower() in script.lower() for script in scripts):
        return False
    # Importing sqlglot is slow, and most loads can do without it.
    from starlake_dagster.sql.self_reads import needs_own_table

    return needs_own_table(scripts, (target.domain, target.table), target.dialect)


def storable(columns: Mapping[str, str]) -> dict[str, str]:
    """Give a bare NULL the type that it has in Starlake's own DuckDB."""
    return {name: kind.replace(NULL_TYPE, "INTEGER") for name, kind in columns.items()}


def history_types(warehouse: Warehouse, strategy: WriteStrategy) -> dict[str, str]:
    """Return the names and types of the columns that a strategy adds to a table."""
    kind = "timestamp without time zone" if warehouse.dialect == "postgres" else "TIMESTAMP"
    return {warehouse.stored_name(name): kind for name in history_columns(strategy)}
