"""Finds the tables that a statement changes, so that a data branch can redirect them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from sqlglot import TokenType, exp, tokenize

from starlake_dagster.sql.parsing import SqlError
from starlake_dagster.sql.search_path import SearchPath

# What a statement needs of the table that it writes: nothing, its columns, or its rows too.
Need = Literal["nothing", "columns", "rows"]

_ROW_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_READERS = (exp.Query, exp.Values, exp.Pivot, exp.Describe, exp.Summarize, exp.Show)
_KINDS: dict[type[exp.Expr], tuple[str, ...]] = {
    exp.Create: ("TABLE", "VIEW", "INDEX", "MACRO"),
    exp.Drop: ("TABLE", "VIEW", "INDEX", "MACRO"),
    exp.Alter: ("TABLE", "VIEW"),
}
# These tie a table to another, whose writers would then wait for it or see its rows.
_TIES = (exp.Reference, exp.InheritsProperty, exp.PartitionedOfProperty, exp.Lock)
_SESSION_SETTING = re.compile(r"(?:RE)?SET\s+(?!GLOBAL\b)|LOAD\s+\S+$", re.IGNORECASE)


def is_session_setting(sql: str) -> bool:
    """Tell whether a statement only sets up its own connection, as SET and DuckDB's LOAD do."""
    return bool(_SESSION_SETTING.match(sql))


def check_redirectable(statement: exp.Expr, sql: str, dialect: str) -> None:
    """Raise SqlError unless a statement changes nothing but the tables that it names."""
    if SearchPath().after(statement, dialect) != SearchPath():
        raise SqlError("it switches to another schema")
    if statement.find(*_TIES):
        raise SqlError("it locks another table, or ties a table to another")
    if isinstance(statement, (*_READERS, *_ROW_CHANGES, exp.TruncateTable)):
        return
    if statement.args.get("kind") in _KINDS.get(type(statement), ()) or is_session_setting(sql):
        return
    raise SqlError(f"what its {sql.split()[0].upper()} statement changes cannot be redirected")


def tables_written(statement: exp.Expr) -> Iterator[tuple[exp.Table, Need]]:
    """Yield each node that names something to create, change or drop, but temporary tables."""
    for node in statement.find_all(exp.Table):
        named: exp.Expr = node.parent if isinstance(node.parent, exp.Schema) else node
        holder = named.parent
        if isinstance(holder, exp.UserDefinedFunction):
            named, holder = holder, holder.parent
        if isinstance(holder, exp.Create | exp.Into) and named.arg_key == "this":
            if not temporary_created(statement):
                yield node, "rows" if holder.args.get("exists") else "nothing"
        elif isinstance(holder, exp.Drop):
            yield node, "columns" if holder.args.get("kind") in ("TABLE", "VIEW") else "nothing"
        elif isinstance(holder, exp.TruncateTable):
            yield node, "columns"
        elif isinstance(holder, exp.Index) or (
            isinstance(holder, (*_ROW_CHANGES, exp.Alter)) and named.arg_key == "this"
        ):
            yield node, "rows"


def temporary_created(statement: exp.Expr) -> str | None:
    """Return the name of the temporary table, view or macro that a statement creates, if any."""
    holder = statement if isinstance(statement, exp.Create) else statement.find(exp.Into)
    if holder and (holder.args.get("temporary") or holder.find(exp.TemporaryProperty)):
        table = holder.this.find(exp.Table)
        return str(table.name) if table else None
    return None


def functions_called(sql: str, dialect: str) -> set[str]:
    """Return every word that stands before a bracket, in lower case."""
    tokens = pairwise(tokenize(sql, dialect))
    return {word.text.lower() for word, after in tokens if after.token_type == TokenType.L_PAREN}
