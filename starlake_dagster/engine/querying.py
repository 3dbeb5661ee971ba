"""Runs a query, or a transform's SQL, so that it changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from starlake_dagster.engine.dialects.translation import parse_script
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.errors import refusal
from starlake_dagster.model.tasks import Task
from starlake_dagster.sql import writes
from starlake_dagster.sql.parsing import SqlError
from starlake_dagster.sql.quoting import literal
from starlake_dagster.sql.scripts import QUERY_KEYWORDS, ScriptStatement
from starlake_dagster.warehouse.interface import Row, Warehouse

_DUCKDB_READERS = ("DESCRIBE", "SUMMARIZE", "SHOW")


class Rows(NamedTuple):
    """The first rows of a query, and whether it has more."""

    columns: list[str]
    rows: list[Row]
    has_more: bool


def run_query(job: Job, target: Target, warehouse: Warehouse, sql: str, limit: int | None) -> Rows:
    """Return the rows of one query, whose names are resolved as a transform's are.

    `target` is any table of the database. It gives the dialect, and no domain for bare names.
    """
    nowhere = replace(target, domain="", table="", declared_in="The query")
    project_sql = ProjectSql(job, nowhere, warehouse)
    statements = project_sql.split(sql)
    keywords = QUERY_KEYWORDS + (_DUCKDB_READERS if warehouse.dialect == "duckdb" else ())
    if len(statements) != 1 or statements[0].keyword not in keywords:
        raise refusal("Give one query, such as a SELECT. This command cannot write.")
    return _read(project_sql, warehouse, None, [], statements[0], limit)


def preview_transform(
    job: Job, task: Task, target: Target, warehouse: Warehouse, limit: int | None
) -> Rows:
    """Return the rows of a transform's query.

    Of the statements before it, those are run that make settings or work on temporary tables.
    """
    files = [task.body_file or task.file, task.file]
    # With no table of its own, a branch gets no copy of one for the query to read.
    project_sql = ProjectSql(job, replace(target, table=""), warehouse, files)
    statements = [each for script in (*task.presql, task.sql) for each in project_sql.split(script)]
    if not statements or statements[-1].keyword not in QUERY_KEYWORDS:
        raise refusal(
            f"{task.identity} does not end with a query, so it has no rows to show. "
            "To try it, use `starlake-dagster run` with --branch."
        )
    harmless, temporary = [], set[str]()
    for statement in statements[:-1]:
        if _is_harmless(statement, warehouse.dialect, temporary):
            harmless.append(statement)
        else:
            job.warning(f"A {statement.keyword} before the query is not run, as it may write.")
    return _read(project_sql, warehouse, target.domain, harmless, statements[-1], limit)


def _is_harmless(statement: ScriptStatement, dialect: str, temporary: set[str]) -> bool:
    """Tell whether a statement writes only temporary tables. Those it makes join `temporary`."""
    if writes.is_session_setting(statement.sql):
        return True
    with suppress(SqlError, ValueError):
        (tree,) = parse_script(statement.sql, dialect)
        written = [".".join(p.name for p in node.parts) for node, _ in writes.tables_written(tree)]
        if not temporary.issuperset(name.lower() for name in written):
            return False
        if name := writes.temporary_created(tree):
            temporary.add(name.lower())
        return bool(name or written)
    return False


def _read(
    project_sql: ProjectSql,
    warehouse: Warehouse,
    domain: str | None,
    before: Sequence[ScriptStatement],
    query: ScriptStatement,
    limit: int | None,
) -> Rows:
    # PostgreSQL makes temporary tables only before a transaction is made read-only.
    is_duckdb = warehouse.dialect == "duckdb"
    with warehouse.trial():
        if domain and (not is_duckdb or _has_schema(warehouse, domain)):
            warehouse.use_schema(domain)
        for statement in before:
            project_sql.run_statement(statement)
        if not is_duckdb:
            warehouse.execute("SET TRANSACTION READ ONLY")
        _refuse_writes(query, warehouse.dialect)
        query = project_sql.resolved(query)
        with project_sql.locating_errors(query):
            columns, rows = warehouse.result(query.sql, None if limit is None else limit + 1)
    return Rows(columns, rows[:limit], limit is not None and len(rows) > limit)


def _has_schema(warehouse: Warehouse, schema: str) -> bool:
    found = f"lower(schema_name) = lower({literal(schema)}) AND database_name = current_database()"
    return warehouse.has_rows("duckdb_schemas()", found)


def _refuse_writes(query: ScriptStatement, dialect: str) -> None:
    """The database would refuse a WITH that writes too, but only after a branch made a copy."""
    with suppress(SqlError):
        if any(any(writes.tables_written(tree)) for tree in parse_script(query.sql, dialect)):
            raise refusal("The query changes a table, and this command cannot write.")
