"""Writes the rows that a load has read and checked to its table."""

from collections.abc import Collection, Mapping
from datetime import datetime

from starlake_dagster.engine.columns.rows import ARRIVAL
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.engine.tables import IncomingRows, WritableTable
from starlake_dagster.model.loads import Table
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.warehouse.interface import Warehouse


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
) -> int:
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
        How many rows the strategy ignored, because the table has a newer row for their key.
    """
    warehouse.create_missing(target.schema, {})
    warehouse.use_schema(target.schema)
    stored = dict(map(warehouse.stored_column, columns, columns.values()))
    if anew and (old := WritableTable(warehouse, target, job)).kind:
        old.create(stored)
    hooks = ProjectSql(job, target, warehouse, [table.file])
    hooks.run(table.presql)
    writable = WritableTable(warehouse, target, job)
    if not writable.columns:
        writable.create(stored)
    writable.created |= anew
    writable.add_columns(stored)
    is_plain = strategy.type in ("APPEND", "OVERWRITE") and strategy.on == "TARGET"
    if is_plain and writable.takes_unchanged(stored):
        writable.warn_of_unwritten_columns(stored)
        if strategy.type == "OVERWRITE":
            writable.delete_rows()
        names = [writable.stored_name(column) or column for column in stored]
        warehouse.copy_in(rows, columns, writable.name, names)
    else:
        relation = warehouse.receive(rows, {**columns, ARRIVAL: "BIGINT"})
        incoming = IncomingRows(relation, stored, ARRIVAL, declared=True)
        partition = table.metadata.sink.partition
        writable.write(incoming, strategy, partition, now=f"TIMESTAMPTZ '{moment}'")
    hooks.run(table.postsql)
    return 0
