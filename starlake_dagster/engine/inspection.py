"""Describes a table and evaluates its expectations, without changing anything."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.command import ExpectationResult, TableReport
from starlake_dagster.sql.expectations import expectation_query, may_read_other_tables, verdict
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse, WarehouseReader

_CELL_CHARACTERS = 200
_ROWS_SHOWN = 5
_QUERY_WORDS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "(")


def describe(
    job: Job, target: Target, warehouse: WarehouseReader, preview_rows: int
) -> TableReport | None:
    """Return a table's columns, its row count and a few rows, or None if it cannot be read.

    A missing table is no error here, since a task may write anything, or nothing.
    """
    name = (target.schema, target.table)
    if not (kind := warehouse.relation_kind(*name)):
        return None
    # A view may fail when it is read, which must not end the transaction of the step.
    is_guarded = kind == "view" or not isinstance(warehouse, Warehouse)
    try:
        with warehouse.reading_in(target.schema) if kind == "view" else nullcontext():
            columns = warehouse.columns(*name)
            rows = warehouse.preview(*name, preview_rows) if preview_rows else []
            count = len(rows) if len(rows) < preview_rows else warehouse.row_count(*name)
    except QueryError as error:
        if not is_guarded:
            raise
        job.warning(f"{target.label} cannot be read: {error}")
        return None
    preview = tuple(
        tuple(cell and job.secrets.mask(cell)[:_CELL_CHARACTERS] for cell in row) for row in rows
    )
    return TableReport(target.label, count, tuple(columns.items()), preview)


def evaluate(
    job: Job,
    target: Target,
    warehouse: WarehouseReader,
    calls: Sequence[str],
    preview_rows: int = 0,
) -> tuple[ExpectationResult, ...]:
    """Run each expectation. One that cannot be run has failed.

    With `preview_rows`, one that counts rows also shows some of them when it fails.
    """
    return tuple(
        _evaluate(job, target, warehouse, call, preview_rows, warehouse.reading_in(target.schema))
        for call in calls
    )


def evaluate_in_transaction(
    job: Job, target: Target, warehouse: Warehouse, call: str, preview_rows: int
) -> ExpectationResult:
    """Run an expectation on rows that are not committed yet. An error may end the transaction."""
    is_nested = warehouse.dialect != "duckdb"
    scope = warehouse.reading_in(target.schema) if is_nested else nullcontext()
    return _evaluate(job, target, warehouse, call, preview_rows, scope)


def failed_for_no_table(target: Target, calls: Sequence[str]) -> tuple[ExpectationResult, ...]:
    """Return a failure for each expectation on a table that does not exist."""
    return tuple(
        ExpectationResult(call, False, f"{target.label} does not exist.") for call in calls
    )


def with_refusals(
    results: Sequence[ExpectationResult], refusals: Sequence[ExpectationResult]
) -> tuple[ExpectationResult, ...]:
    """Fail the expectations that rows which are still unpublished would break."""
    found = {each.expect: each for each in results}
    for each in refusals:
        found[each.expect] = replace(each, query=found.get(each.expect, each).query)
    return tuple(found.values())


def _evaluate(
    job: Job,
    target: Target,
    warehouse: WarehouseReader,
    call: str,
    preview_rows: int,
    scope: AbstractContextManager[None],
) -> ExpectationResult:
    name, query, is_error = warehouse.name(target.schema, target.table), "", False
    if isinstance(warehouse, Warehouse) and target.dialect != warehouse.dialect:
        from starlake_dagster.engine.dialects.translation import quoted_table_name

        name = quoted_table_name(target.schema, target.table, target.dialect)
    try:
        templates = job.reader.renderer
        query = expectation_query(call, name, templates, target.declared_in, target.dialect)
        with scope:
            sql = _for_database(job, target, warehouse, call, query)
            passed, detail = verdict(warehouse.query(sql, limit=2))
            detail += "" if passed else _counted_rows(warehouse, sql, preview_rows)
    except (ProjectError, QueryError) as error:
        if isinstance(error, QueryError) and error.kind == "machine":
            if isinstance(warehouse, Warehouse) and warehouse.is_lost():
                raise
        passed, is_error = False, True
        detail = job.shown(error) if isinstance(error, QueryError) else str(error)
    mask = job.secrets.mask
    return ExpectationResult(call, passed, mask(detail), mask(query), is_error)


def _for_database(
    job: Job, target: Target, warehouse: WarehouseReader, call: str, query: str
) -> str:
    """Return an expectation's query in the dialect, and with the names, of the database."""
    if not isinstance(warehouse, Warehouse):
        return query
    is_plain = query[:6].upper() == "SELECT" and ";" not in query
    if is_plain and target.dialect == warehouse.dialect:
        if not may_read_other_tables(call, job.reader.renderer):
            return query
    sql = ProjectSql(job, target, warehouse)
    statements = sql.split(query)
    if len(statements) != 1 or statements[0].keyword not in _QUERY_WORDS:
        cause = f"the expectation {call} is not one query"
        raise ProjectError(Problem(target.declared_in, cause, "It may only read."))
    return sql.resolved(statements[0]).sql


def _counted_rows(warehouse: WarehouseReader, sql: str, preview_rows: int) -> str:
    """Show the first rows that a failed expectation has counted, or say how to see them."""
    from starlake_dagster.sql.counted_rows import counted_rows_query

    if not (query := counted_rows_query(sql, warehouse.dialect)):
        return ""
    if preview_rows:
        with suppress(QueryError):
            as_text = "CAST(sl_rows AS VARCHAR)"
            as_text = "row_to_json(sl_rows)::text" if warehouse.dialect == "postgres" else as_text
            rows = warehouse.query(
                f"SELECT {as_text} FROM ({query}) AS sl_rows LIMIT {min(preview_rows, _ROWS_SHOWN)}"
            )
            shown = "; ".join(text[:_CELL_CHARACTERS] for (text,) in rows)
            return f" Among those rows: {shown}." if rows else ""
    return " To see some of those rows, set `preview_rows: 5` under `options` in the dag file."
