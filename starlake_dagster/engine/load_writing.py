"""Writes the rows that a load has read and checked to its table."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from starlake_dagster.engine.access import apply_access
from starlake_dagster.engine.column_fitting import IncomingRows
from starlake_dagster.engine.column_names import missing_from
from starlake_dagster.engine.columns.rows import ARRIVAL
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.engine.tables import WritableTable, history_types, uses_own_table
from starlake_dagster.engine.write_rules import WriteRules
from starlake_dagster.errors import ProjectError
from starlake_dagster.model.loads import Table
from starlake_dagster.model.postgres_names import column_name_problems
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.stamp_columns import load_stamps, scripts_reading
from starlake_dagster.warehouse.interface import Warehouse


class Written(NamedTuple):
    """`copied` is None if the rows went through a strategy, or a change of a column's type.

    `ignored` counts the rows for whose key the table has a newer row.
    """

    copied: int | None
    ignored: int


def write_loaded_rows(
    job: Job,
    table: Table,
    target: Target,
    warehouse: Warehouse,
    rows: str,
    columns: Mapping[str, str],
    *,
    strategy: WriteStrategy,
    moment: datetime,
    anew: bool = False,
    lacking: Collection[str] = (),
) -> Written:
    """Write rows between the table's `presql` and `postsql`, within the caller's transaction.

    The table is created, or its columns are adapted, as needed. One transaction may hold many
    writes.

    Args:
        job: The log and the project.
        table: The declaration of the table.
        target: Where the table is.
        warehouse: The connection to that database.
        rows: A relation of `warehouse.local_database()`, with `columns` and the column ARRIVAL.
        columns: The names and the local types of the columns to write.
        strategy: The write strategy, completed, with an adaptive one already chosen.
        moment: When the rows were first loaded, with a time zone. SCD2 stamps versions with it.
        anew: Start from the empty table that a first load would create.
        lacking: The columns that the file does not have. An upsert keeps their stored values.

    Returns:
        The counts of the rows that were copied straight in, and of those that were ignored.
    """
    if warehouse.dialect == "postgres":
        if problems := list(column_name_problems(table.file, columns)):
            raise ProjectError(*problems)
    stored = dict(map(warehouse.stored_column, columns, columns.values()))
    first_columns = stored | missing_from(history_types(warehouse, strategy), stored)
    scripts = (*table.presql, *table.postsql)
    writable = WritableTable(warehouse, target, job)
    writable.enter_schema()
    # A `presql` finds a new table empty, as it does in a full refresh.
    is_needed = not writable.kind and uses_own_table(table.presql, target)
    if is_needed or (anew and writable.kind):
        writable.start_empty(first_columns, hooks=scripts)
    hooks = ProjectSql(job, target, warehouse, [table.file])
    if table.presql:
        hooks.run(table.presql)
        writable = WritableTable(warehouse, target, job)
        writable.is_empty = (
            (anew or is_needed) and bool(writable.columns) and not warehouse.has_rows(writable.name)
        )
    if strategy.type == "OVERWRITE" or not writable.columns:
        writable.start_empty(first_columns, hooks=scripts)
    writable.add_columns(stored)
    is_plain = strategy.type in ("APPEND", "OVERWRITE") and strategy.on == "TARGET"
    copied, ignored = None, 0
    if is_plain and writable.takes_unchanged(stored):
        writable.warn_of_unwritten_columns(stored)
        names = [writable.stored_name(column) or column for column in stored]
        copied = warehouse.copy_in(rows, columns, writable.name, names)
    else:
        relation = warehouse.receive(rows, {**columns, ARRIVAL: "BIGINT"})
        rules = WriteRules(
            strategy,
            table.metadata.sink.partition,
            now=f"TIMESTAMPTZ '{moment}'",
            lacking=[*lacking, *scripts_reading(table.attributes, lacking)],
            stamps=load_stamps(table.attributes),
        )
        ignored = writable.write(IncomingRows(relation, stored, ARRIVAL, declared=True), rules)
    hooks.run(table.postsql)
    apply_access(job, table, target, warehouse)
    return Written(copied, ignored)
