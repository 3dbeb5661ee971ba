"""Turns a query that counts rows into one that gives those rows."""

from sqlglot import exp

from starlake_dagster.sql.parsing import SqlError, parse_statements


def counted_rows_query(sql: str, dialect: str) -> str | None:
    """Return the rows behind `count(*)`, or behind a count less a count of values, if it is one.

    Example:
        counted_rows_query("SELECT count(*) FROM t WHERE a < 0", "duckdb")
        # "SELECT * FROM t WHERE a < 0"
    """
    try:
        (query,) = parse_statements(sql, dialect)
    except (SqlError, ValueError):
        return None
    if not isinstance(query, exp.Select) or len(query.selects) != 1 or query.args.get("group"):
        return None
    counted = query.selects[0].unalias()
    if isinstance(counted, exp.Filter) and isinstance(counted.this, exp.Count):
        return query.select("*", append=False).where(counted.expression.this).sql(dialect)
    if isinstance(counted, exp.Count) and isinstance(counted.this, exp.Star | exp.Literal):
        return query.select("*", append=False).sql(dialect)
    sides = (counted.left, counted.right) if isinstance(counted, exp.Sub) else ()
    if not sides or not all(isinstance(side, exp.Count) for side in sides):
        return None
    values = sides[1].this
    if not isinstance(values, exp.Distinct):
        return query.select("*", append=False).where(values.is_(exp.null())).sql(dialect)
    repeated = query.select(*values.expressions, "count(*) AS times", append=False)
    return repeated.group_by(*values.expressions).having("count(*) > 1").sql(dialect)
