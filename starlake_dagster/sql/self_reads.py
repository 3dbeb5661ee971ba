"""Finds the columns of a query that reads its own table, before that table exists."""

from collections.abc import Iterable

from sqlglot import exp

from starlake_dagster.sql.parsing import SqlError, parse_statements
from starlake_dagster.sql.reads import sources

_FILTERS = (exp.Where, exp.Having, exp.Qualify)


def needs_own_table(scripts: Iterable[str], table: tuple[str, str], dialect: str) -> bool:
    """Tell whether SQL uses a table, given by its schema and name, and does not create it first."""
    try:
        for statement in (each for sql in scripts for each in parse_statements(sql, dialect)):
            if isinstance(statement, exp.Create | exp.Drop):
                made = statement.find(exp.Table)
                if made and statement.args.get("kind") == "TABLE" and _is_named(made, table):
                    return False
            written = statement.this if isinstance(statement, exp.Delete | exp.Update) else None
            if _own_reads(statement, table, dialect) or (written and _is_named(written, table)):
                return True
    except SqlError:
        pass
    return False


def without_own_table(sql: str, table: tuple[str, str], dialect: str) -> str | None:
    """Return a query with the same columns that does not read the table, if one can be made.

    Its rows mean nothing: the filters, joins and subqueries that read the table are taken out.

    Example:
        `SELECT id FROM a WHERE id > (SELECT max(id) FROM own)` gives `SELECT id FROM a`.
    """
    try:
        (query,) = parse_statements(sql, dialect)
    except (SqlError, ValueError):
        return None
    # Under a parent, the query itself can be replaced too.
    root = exp.Paren(this=query)
    pending = _own_reads(query, table, dialect)
    while pending:
        node = pending.pop()
        if node.root() is root:
            further = _take_out(node)
            if further is None:
                return None
            pending += further
    return str(root.this.sql(dialect))


def _take_out(node: exp.Expr) -> list[exp.Expr] | None:
    """Remove the smallest part of a query that holds a node. Return what then has to go too."""
    while (parent := node.parent) is not None:
        if isinstance(node, _FILTERS):
            node.pop()
            return []
        if isinstance(node, exp.Join):
            _take_out_join(node, parent)
            return []
        if isinstance(node, exp.CTE):
            readers = [t for t in node.root().find_all(exp.Table) if _is_named(t, ("", node.alias))]
            node.pop()
            if not parent.expressions:
                parent.pop()
            return list(readers)
        if isinstance(parent, exp.SetOperation) and node.arg_key in ("this", "expression"):
            other = parent.expression if node is parent.this else parent.this
            for key in ("with", "with_"):
                if parent.args.get(key):
                    other.set(key, parent.args[key])
            parent.replace(other)
            return []
        is_value = isinstance(node, exp.Subquery | exp.Exists)
        if is_value and not isinstance(parent, exp.From | exp.Join | exp.SetOperation):
            node.replace(exp.false() if isinstance(node, exp.Exists) else exp.null())
            return []
        node = parent
    return None


def _take_out_join(join: exp.Expr, select: exp.Expr) -> None:
    alias = join.this.alias_or_name.lower()
    join.pop()
    for clause in [each for each in select.iter_expressions() if isinstance(each, _FILTERS)]:
        clause.pop()
    for column in list(select.find_all(exp.Column)):
        if alias and column.table.lower() == alias:
            is_selected = column.parent is select
            column.replace(exp.alias_(exp.null(), column.this) if is_selected else exp.null())


def _own_reads(statement: exp.Expr, table: tuple[str, str], dialect: str) -> list[exp.Expr]:
    return [node for node, _ in sources(statement, dialect) if _is_named(node, table)]


def _is_named(node: exp.Expr, table: tuple[str, str]) -> bool:
    schema, name = (part.lower() for part in table)
    is_table = isinstance(node, exp.Table)
    return is_table and node.name.lower() == name and node.text("db").lower() in ("", schema)
