"""Changes the names of tables in a statement, and leaves the rest of its text as it was written."""

from collections.abc import Iterable, Iterator

from sqlglot import exp

from starlake_dagster.model.names import TableName
from starlake_dagster.sql.quoting import Engine, identifier, qualified


def with_table_names(
    sql: str, renames: Iterable[tuple[exp.Table, TableName]], engine: Engine
) -> str:
    """Return `sql` with a new name in the place of each of the given nodes of its syntax tree.

    A table whose own name stays keeps its spelling, quoted or not. One whose name changes gets
    the old name as its alias, so that columns written as `old.column` still resolve.
    """
    edits = {}
    for node, name in renames:
        if not all("start" in part.meta for part in node.parts):
            continue
        first, last = node.parts[0].meta, node.parts[-1].meta
        written = sql[last["start"] : last["end"] + 1]
        if name[-1].lower() == node.name.lower():
            table = written
        else:
            takes_alias = not node.alias and isinstance(node.parent, exp.From | exp.Join)
            table = identifier(name[-1], engine) + (f" AS {written}" if takes_alias else "")
        parts = (qualified(*name[:-1], engine=engine), table)
        edits[first["start"], last["end"] + 1] = ".".join(filter(None, parts))
        edits.update(dict.fromkeys(_schemas_before_columns(node), parts[0]))
    for (start, end), text in sorted(edits.items(), reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def _schemas_before_columns(table: exp.Table) -> Iterator[tuple[int, int]]:
    """Yield the place of the schema in each column that is written `schema.table.column`."""
    if not table.db or table.alias:
        return
    for column in table.root().find_all(exp.Column):
        if (column.db.lower(), column.table.lower()) == (table.db.lower(), table.name.lower()):
            yield column.parts[0].meta["start"], column.args["db"].meta["end"] + 1
