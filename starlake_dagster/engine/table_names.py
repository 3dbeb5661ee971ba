"""Decides which table each name means, in the project's SQL, hooks and expectations."""

import re
from collections.abc import Iterator

from sqlglot import exp

from starlake_dagster.engine.branches import claim_schema, copy_table
from starlake_dagster.engine.dialects.translation import parse_script
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.names import TableName, apply_refs
from starlake_dagster.model.postgres_names import stored_name
from starlake_dagster.planning.graph.catalog import AmbiguousName
from starlake_dagster.sql import hidden_reads, writes
from starlake_dagster.sql.parsing import SqlError
from starlake_dagster.sql.quoting import literal
from starlake_dagster.sql.reads import sources, tables_read
from starlake_dagster.sql.table_names import with_table_names
from starlake_dagster.warehouse.interface import Warehouse

_TEMPORARY_TABLES = {
    "duckdb": "SELECT table_name FROM duckdb_tables() WHERE temporary "
    "UNION ALL SELECT view_name FROM duckdb_views() WHERE temporary",
    "postgres": "SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()",
}
_DATABASES = "SELECT database_name FROM duckdb_databases()"
_TEMPORARY_SCHEMAS = ("temp", "pg_temp")
# The database's own functions that change something outside the tables that a statement names.
_WRITING_FUNCTION = re.compile(
    r"nextval|setval|set_config|dblink\w*|lo_(?!get)\w+|pg_notify|(?:postgres|mysql)_execute"
)
# Only a volatile function may write. Those written in C belong to the server or an extension.
_VOLATILE_FUNCTIONS = """
    SELECT proname FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
    WHERE provolatile = 'v' AND lanname NOT IN ('c', 'internal')
    AND pronamespace <> 'pg_catalog'::regnamespace AND lower(proname) IN ({names})"""

Rename = tuple[exp.Table, TableName]


class TableNames:
    """Rewrites the table names in the statements of one load or transform, and nothing else.

    Refs are applied, and a bare name gets its domain. A local DuckDB file drops the name of the
    warehouse's database. In a data branch, every write goes to the branch, and so does each read
    of a table that the branch has.

    Example:
        TableNames(job, target, warehouse).resolve("INSERT INTO kpi.log SELECT * FROM orders")
        # 'INSERT INTO "kpi__pr7".log SELECT * FROM "sales".orders'
    """

    def __init__(self, job: Job, target: Target, warehouse: Warehouse) -> None:
        self._job = job
        self._target = target
        self._warehouse = warehouse
        self._dialect = warehouse.dialect

    def resolve(self, sql: str) -> str:
        """Return one statement with the names that the database knows.

        In production, SQL that cannot be analysed is left to the database. In a data branch it
        raises SqlError, and a table that the statement changes is first copied into the branch.
        """
        try:
            trees = parse_script(sql, self._dialect)
            find = self._in_branch if self._job.branch else self._in_production
            renames = [rename for tree in trees for rename in find(tree, sql)]
        except SqlError:
            if self._job.branch:
                raise
            return sql
        changed = [(node, self._stored(name)) for node, name in renames if name != _written(node)]
        return with_table_names(sql, changed, self._dialect)

    def columns_of(self, written: TableName) -> dict[str, str]:
        """Return the names and types of a table's columns, or nothing if it does not exist yet."""
        name = self._read_from(written) if self._job.branch else self._meaning(written)
        *_, schema, table = self._target.schema, *name
        exists = self._warehouse.relation_kind(schema, table)
        return self._warehouse.columns(schema, table) if exists else {}

    def _in_production(self, tree: exp.Expr, sql: str) -> Iterator[Rename]:
        qualified = (
            node
            for node in tree.find_all(exp.Table)
            if node.db and isinstance(node.this, exp.Identifier)
        )
        for node in (*self._tables_read(tree), *qualified):
            yield node, self._meaning(_written(node))

    def _in_branch(self, tree: exp.Expr, sql: str) -> Iterator[Rename]:
        writes.check_redirectable(tree, sql, self._dialect)
        self._check_functions(sql)
        written = list(writes.tables_written(tree))
        for node, need in written:
            yield node, self._written_to(_written(node), need)
        plain_reads = self._tables_read(tree)
        reads = [
            (node, self._read_from(_written(node)))
            for node in plain_reads
            if not any(node is target for target, _ in written)
        ]
        self._check_hidden_reads(tree)
        if self._dialect == "postgres" and written and tree.args.get("kind") == "VIEW":
            if any(len(name) > 1 and not self._is_in_branch(name) for _, name in reads):
                raise SqlError("a view on production's tables would keep them from being altered")
        yield from reads

    def _tables_read(self, tree: exp.Expr) -> list[exp.Table]:
        return [
            node
            for node, name in sources(tree, self._dialect)
            if isinstance(node, exp.Table) and name == _written(node)
        ]

    def _meaning(self, written: TableName) -> TableName:
        """Return the name of the table in production. A table of the step's domain may be bare."""
        name = apply_refs(self._job.application.refs, written) or written
        if len(name) == 2 or self._is_temporary(name):
            return name
        if len(name) > 2 and (self._dialect == "postgres" or self._is_database(name[0])):
            return name
        try:
            key = self._job.catalog().resolve(written, self._target.domain)
        except AmbiguousName as error:
            fix = "Put the domain in front of it."
            raise ProjectError(Problem(self._target.declared_in, str(error), fix)) from None
        if len(name) == 1:
            return name if key[0] == self._target.domain.lower() else key
        return name[-2:] if len(key) == 2 else name

    def _read_from(self, written: TableName) -> TableName:
        name = self._meaning(written)
        place = None if self._is_temporary(name) else self._schema_and_table(name)
        if place is None:
            return name
        in_branch = self._branch_name(place)
        if self._is_own_table(place) or self._warehouse.relation_kind(*in_branch):
            return in_branch
        # A bare name that no schema of ours has is the database's own, such as `pg_class`.
        return place if len(name) == 1 and self._warehouse.relation_kind(*place) else name

    def _written_to(self, written: TableName, need: writes.Need) -> TableName:
        # What is created under a bare name goes to the step's schema, whatever other domains have.
        is_new = need == "nothing" and len(written) == 1
        name = (self._target.domain, *written) if is_new else self._meaning(written)
        if self._is_temporary(name):
            return name
        place = self._schema_and_table(name)
        if place is None:
            raise SqlError(f"it writes to the database {name[0]}")
        in_branch = self._branch_name(place)
        if not self._warehouse.relation_kind(*in_branch):
            claim_schema(self._warehouse, in_branch[0])
            if need != "nothing" and self._warehouse.relation_kind(*place):
                # A step builds its own table from nothing, so it never gets production's rows.
                with_rows = need == "rows" and not self._is_own_table(place)
                copy_table(self._warehouse, place, in_branch[0], with_rows=with_rows)
        return in_branch

    def _schema_and_table(self, name: TableName) -> tuple[str, str] | None:
        """Return where a table is in the step's database, or None for one of another database."""
        *before, table = name
        default = "main" if self._dialect == "duckdb" else "public"
        if not before:
            own, elsewhere = (self._target.domain, table), (default, table)
            places = [self._branch_name(own), own, self._branch_name(elsewhere), elsewhere]
            found = self._warehouse.which_exist(places)
            return elsewhere if any(found[2:]) and not any(found[:2]) else own
        if self._dialect == "duckdb":
            if before[0].lower() == self._warehouse.local_database().catalog.lower():
                return (before[1] if len(before) > 1 else default), table
            if len(before) > 1 or self._is_database(before[0]):
                return None
        return before[-1], table

    def _branch_name(self, place: tuple[str, str]) -> tuple[str, str]:
        return place if self._is_in_branch(place) else (self._job.schema_for(place[0]), place[1])

    def _is_in_branch(self, name: TableName) -> bool:
        return name[-2].lower().endswith(f"__{self._job.branch}")

    def _is_own_table(self, place: tuple[str, str]) -> bool:
        own = (self._target.domain.lower(), self._target.table.lower())
        return (place[0].lower(), place[1].lower()) == own

    def _is_temporary(self, name: TableName) -> bool:
        if len(name) > 1:
            return name[0].lower() == _TEMPORARY_SCHEMAS[self._dialect == "postgres"]
        # Only the project's own statements make temporary tables, and listing them takes time.
        if self._dialect == "duckdb" and not self._warehouse.local_database().customised:
            return False
        return self._is_listed(name[0], _TEMPORARY_TABLES[self._dialect])

    def _is_database(self, name: str) -> bool:
        return self._is_listed(name, _DATABASES)

    def _is_listed(self, name: str, query: str) -> bool:
        return name.lower() in {row[0].lower() for row in self._warehouse.query(query)}

    def _stored(self, name: TableName) -> TableName:
        return tuple(map(stored_name, name)) if self._dialect == "postgres" else name

    def _check_functions(self, sql: str) -> None:
        called = sorted(writes.functions_called(sql, self._dialect))
        if writing := [name for name in called if _WRITING_FUNCTION.fullmatch(name)]:
            raise SqlError(f"{writing[0]}() would change production")
        if called and self._dialect == "postgres":
            query = _VOLATILE_FUNCTIONS.format(names=", ".join(map(literal, called)))
            if found := self._warehouse.query(query):
                raise SqlError(f"{found[0][0]}() is not declared STABLE, so it may write")

    def _check_hidden_reads(self, tree: exp.Expr) -> None:
        """Refuse to read production where the branch has the table, under a name given as text."""
        calls = list(tree.find_all(exp.Anonymous, exp.TableFromRows))
        names = [name for _, name in hidden_reads.tables_passed(calls, self._dialect)]
        for _, query in hidden_reads.queries_passed(calls):
            names += tables_read([query], dialect=self._dialect)
        for name in names:
            if len(meant := self._read_from(name)) > 1 and self._is_in_branch(meant):
                if meant != name:
                    raise SqlError(f"it passes the name of {'.'.join(name)} to a function")


def _written(node: exp.Table) -> TableName:
    return tuple(part.name for part in node.parts)
