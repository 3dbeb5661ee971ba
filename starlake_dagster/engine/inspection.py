"""Describes a table and evaluates its expectations, without changing anything."""

from collections.abc import Sequence

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.errors import ProjectError
from starlake_dagster.model.command import ExpectationResult, TableReport
from starlake_dagster.sql.expectations import expectation_query, verdict
from starlake_dagster.warehouse.duckdb.warehouse import DuckDBWarehouse
from starlake_dagster.warehouse.interface import QueryError, Row, WarehouseReader

_CELL_CHARACTERS = 200


def describe(
    job: Job, target: Target, warehouse: WarehouseReader, preview_rows: int
) -> TableReport | None:
    """Return a table's columns, its row count and a few rows, or None if it cannot be read.

    A missing table is no error here, since a task may write anything, or nothing.
    """
    name = (target.schema, target.table)
    try:
        columns = warehouse.columns(*name)
        rows = warehouse.preview(*name, preview_rows) if preview_rows else []
        count = len(rows) if len(rows) < preview_rows else warehouse.row_count(*name)
    except QueryError as error:
        # The write is committed, and a retry would repeat it.
        if error.kind == "machine" or warehouse.relation_kind(*name):
            job.warning(f"{target.label} cannot be read: {error}")
        return None
    preview = tuple(
        tuple(cell and job.secrets.mask(cell)[:_CELL_CHARACTERS] for cell in row) for row in rows
    )
    return TableReport(target.label, count, tuple(columns.items()), preview)


def evaluate(
    job: Job, target: Target, warehouse: WarehouseReader, calls: Sequence[str]
) -> tuple[ExpectationResult, ...]:
    """Run each expectation. One that cannot be run has failed."""
    results = []
    is_translated = isinstance(warehouse, DuckDBWarehouse) and target.dialect != "duckdb"
    for call in calls:
        name, query = warehouse.name(target.schema, target.table), ""
        if is_translated:
            from starlake_dagster.engine.dialects.translation import quoted_table_name

            name = quoted_table_name(target.schema, target.table, target.dialect)
        try:
            query = expectation_query(
                call, name, job.reader.renderer, target.declared_in, target.dialect
            )
            passed, detail = verdict(_first_rows(job, target, warehouse, query))
        except (ProjectError, QueryError) as error:
            passed, detail = False, str(error)
        results.append(ExpectationResult(call, passed, *map(job.secrets.mask, (detail, query))))
    return tuple(results)


def failed_for_no_table(target: Target, calls: Sequence[str]) -> tuple[ExpectationResult, ...]:
    return tuple(
        ExpectationResult(call, False, f"{target.label} does not exist.") for call in calls
    )


def _first_rows(job: Job, target: Target, warehouse: WarehouseReader, query: str) -> list[Row]:
    with warehouse.reading_in(target.schema):
        if isinstance(warehouse, DuckDBWarehouse) and target.dialect != "duckdb":
            query = ProjectSql(job, target, warehouse).run_up_to_query(query).sql
        return warehouse.query(query, limit=2)
