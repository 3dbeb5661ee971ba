"""Finds where a query filters its inputs by the interval, and which output column tells its time.

The SQL that this module returns is in the query's own dialect. It holds the stand-ins of
`time_reads` for the interval, and `COLUMN` where a column's name is still to be put.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from starlake_dagster.model.names import TableName
from starlake_dagster.sql.column_origins import ColumnOrigins, ColumnsOf, Untraceable
from starlake_dagster.sql.parsing import RUN_TIME
from starlake_dagster.sql.time_reads import holds_stand_in, is_clock

COLUMN = "sl_time_column"
_LOWER, _UPPER = (exp.GT, exp.GTE), (exp.LT, exp.LTE)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Interval, exp.DateAdd, exp.DateSub, exp.Anonymous)
_TRUNCATIONS = (exp.DateTrunc, exp.TimestampTrunc, exp.DatetimeTrunc)
_CONVERSIONS = (exp.Cast, exp.Date, exp.TsOrDsToDate, exp.Paren)


class TableColumn(NamedTuple):
    """A column of a table that a query reads. `column` is in lower case."""

    table: TableName
    column: str


@dataclass(frozen=True)
class IntervalFilter:
    """How a query chooses the rows of one table by the interval."""

    table: TableName
    columns: tuple[str, ...]
    # The condition on that table alone. It is None where the filter also involves others.
    condition: str | None
    # Whether the rows of an interval may be much older, or much newer, than the interval.
    reaches_back: bool
    reaches_forward: bool
    # Whether it has a start and no end, so that it also takes the rows of all later intervals.
    is_open_ended: bool = False
    # Whether a row may also change the result of later intervals that do not choose it.
    spreads: bool = False


@dataclass(frozen=True)
class TimeColumn:
    """An output column by which the rows that one interval wrote can be found again."""

    name: str
    # The condition that picks those rows.
    condition: str = ""
    # For a column that is computed from the interval alone, its value.
    label: str | None = None
    # For one that rounds the filtered column: that column, the rounding, and the filter's bounds,
    # each with its comparison. The condition is then made from those.
    rounds: TableColumn | None = None
    # The type that the filter gives that column first, if it does.
    cast_to: str = ""
    rounding: str = ""
    bounds: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class QueryShape:
    """What a query does with the interval, and where its columns come from."""

    filters: tuple[IntervalFilter, ...]
    time_columns: tuple[TimeColumn, ...]
    # Whether the interval occurs in a condition at all, even in one that could not be followed.
    has_condition: bool
    # For each output column, the table columns that it is computed from.
    sources: Mapping[str, frozenset[TableColumn]]
    # The output columns that are a table's column as it is.
    copies: Mapping[str, TableColumn]
    # Whether nothing but the interval leaves a row out: no other condition, and no inner join.
    keeps_every_row: bool
    # The names of the columns that it mentions, or None if it selects `*`.
    columns_used: frozenset[str] | None


def shape_of(
    query: exp.Expr, dialect: str, columns_of: ColumnsOf, likely: Collection[str] = ()
) -> QueryShape:
    """Analyse a query in which stand-ins take the place of the interval. Raises Untraceable.

    `likely` are output columns to look for where a `*` hides them.
    """
    origins = ColumnOrigins(query, columns_of)
    conditions: dict[int, list[exp.Expr]] = defaultdict(list)
    joined: set[int] = set()
    windowed: set[int] = set()
    has_condition, keeps_every_row = False, True
    for scope in origins.root.traverse():
        joins = scope.expression.args.get("joins") or ()
        keeps_every_row &= all(join.side == "LEFT" for join in joins) and not scope.is_subquery
        keeps_every_row &= not any(scope.expression.args.get(k) for k in ("limit", "qualify"))
        keeps_every_row &= not isinstance(scope.expression, exp.Except | exp.Intersect)
        for condition, is_join in _conditions(scope):
            traced = _traced(origins, condition, scope)
            is_filter = bool(traced) or holds_stand_in(condition)
            has_condition |= is_filter
            keeps_every_row &= is_filter or is_join
            for each in traced:
                for number in _table_numbers(each):
                    conditions[number].append(each)
                    joined.update([number] if is_join else ())
                    windowed.update([number] if _has_window_below(scope) else ())
    filters = {n: _filter(origins.tables[n], n, each, dialect) for n, each in conditions.items()}
    filters |= {number: replace(filters[number], spreads=True) for number in windowed}
    outputs = origins.outputs([*likely, *(c for each in filters.values() for c in each.columns)])
    usable = {n: conditions[n] for n, f in filters.items() if f.condition and n not in joined}
    usable = {n: each for n, each in usable.items() if n not in origins.optional}
    candidates = (_time_column(n, each, usable, origins, dialect) for n, each in outputs.items())
    sources = {name: _columns_in(each, origins) for name, each in outputs.items()}
    has_star = any(not isinstance(s.parent, exp.Count) for s in query.find_all(exp.Star))
    named = frozenset(each.name.lower() for each in query.find_all(exp.Identifier))
    return QueryShape(
        filters=tuple(dict.fromkeys(filters.values())),
        time_columns=tuple(sorted(filter(None, candidates), key=lambda c: c.label is None)),
        has_condition=has_condition,
        sources=sources,
        copies={
            name: next(iter(sources[name]))
            for name, each in outputs.items()
            if len(each) == 1 and isinstance(each[0], exp.Column)
        },
        keeps_every_row=keeps_every_row,
        columns_used=None if has_star or query.find(exp.Columns) else named,
    )


def _conditions(scope: Scope) -> Iterator[tuple[exp.Expr, bool]]:
    """Yield the parts of a scope's conditions that AND joins, and whether each is of a join."""
    query = scope.expression
    clauses = [(clause.this, False) for k in ("where", "having") if (clause := query.args.get(k))]
    clauses += [(on, True) for join in query.args.get("joins") or () if (on := join.args.get("on"))]
    while clauses:
        node, is_join = clauses.pop(0)
        if isinstance(node := node.unnest(), exp.And):
            clauses += [(node.left, is_join), (node.right, is_join)]
        else:
            yield node, is_join


def _has_window_below(scope: Scope) -> bool:
    """Return whether a window function sees the rows before a scope's conditions choose them."""
    inner = [each for _, each in scope.selected_sources.values() if isinstance(each, Scope)]
    return any(each.expression.find(exp.Window) or _has_window_below(each) for each in inner)


def _traced(origins: ColumnOrigins, condition: exp.Expr, scope: Scope) -> list[exp.Expr]:
    """Return a condition over table columns if it involves the interval, and else nothing."""
    try:
        return [each for each in origins.trace(condition, scope) if holds_stand_in(each)]
    except Untraceable:
        return []


def _filter(
    table: TableName, number: int, conditions: list[exp.Expr], dialect: str
) -> IntervalFilter:
    found = (c for each in conditions for c in each.find_all(exp.Column) if c.table == str(number))
    columns = tuple(dict.fromkeys(column.name.lower() for column in found))
    whole = exp.and_(*conditions)
    is_exact = _table_numbers(whole) == {number} and not whole.find(exp.AggFunc, exp.Window)
    if not is_exact or RUN_TIME in whole.sql() or any(map(is_clock, whole.walk())):
        return IntervalFilter(table, columns, None, False, False, spreads=True)
    bounds = [bound for condition in conditions for bound in _bounds(condition)]
    near = {side for side, column, value in bounds if _is_near(column) and _is_near(value)}
    return IntervalFilter(
        table,
        columns,
        _text(whole, dialect),
        reaches_back="start" not in near,
        reaches_forward="end" not in near,
        is_open_ended={side for side, _, _ in bounds} == {"start"},
    )


def _bounds(condition: exp.Expr) -> Iterator[tuple[str, exp.Expr, exp.Expr]]:
    """Yield `start` or `end`, what is compared, and with what, for a plain comparison."""
    if isinstance(condition, exp.Between):
        yield "start", condition.this, condition.args["low"]
        yield "end", condition.this, condition.args["high"]
    elif isinstance(condition, (*_LOWER, *_UPPER, exp.EQ)):
        compared, value, flipped = condition.left, condition.right, False
        if holds_stand_in(compared):
            compared, value, flipped = value, compared, True
        if not value.find(exp.Column):
            is_start = isinstance(condition, _UPPER if flipped else _LOWER)
            sides = ("start", "end") if isinstance(condition, exp.EQ) else ()
            for side in sides or ("start" if is_start else "end",):
                yield side, compared, value


def _is_near(node: exp.Expr) -> bool:
    """Return whether an expression stays within a day of the time that it is computed from."""
    units = {each.text("unit").upper() for each in node.find_all(*_TRUNCATIONS)}
    kinds = (*_CONVERSIONS, *_TRUNCATIONS, exp.Substring, exp.Left, exp.AtTimeZone)
    is_plain = all(isinstance(each, kinds) for each in node.find_all(exp.Func))
    return is_plain and not node.find(*_ARITHMETIC) and units <= {"DAY", "HOUR", "MINUTE"}


def _time_column(
    name: str,
    branches: list[exp.Expr],
    conditions: Mapping[int, list[exp.Expr]],
    origins: ColumnOrigins,
    dialect: str,
) -> TimeColumn | None:
    """Return how an output column tells the interval of its rows, if it does in every branch."""
    found = {_time_column_of(name, each, conditions, origins, dialect) for each in branches}
    return found.pop() if len(found) == 1 else None


def _time_column_of(
    name: str,
    value: exp.Expr,
    conditions: Mapping[int, list[exp.Expr]],
    origins: ColumnOrigins,
    dialect: str,
) -> TimeColumn | None:
    if value.find(exp.AggFunc, exp.Window, exp.Rand) or any(map(is_clock, value.walk())):
        return None
    columns = list(value.find_all(exp.Column))
    if not columns:
        label = _text(value, dialect)
        is_label = holds_stand_in(value) and RUN_TIME not in label
        return TimeColumn(name, f"{COLUMN} = ({label})", label) if is_label else None
    if len(columns) > 1 or (number := int(columns[0].table)) not in conditions:
        return None
    whole = exp.and_(*conditions[number])
    if not (on_value := _replaced(whole, value)).find(exp.Column):
        return TimeColumn(name, _text(on_value, dialect))
    inner, compared = value, conditions[number][0].this
    while inner != compared and isinstance(inner, (*_CONVERSIONS, *_TRUNCATIONS)):
        inner = inner.this
    bounds = [bound for condition in conditions[number] for bound in _bounds(condition)]
    is_half_open = all(
        isinstance(each, exp.GTE | exp.LT) and each.left == inner for each in conditions[number]
    )
    if not (is_half_open and isinstance(inner, exp.Column | exp.Cast)):
        return None
    if len(bounds) != len(conditions[number]):
        return None
    return TimeColumn(
        name,
        rounds=TableColumn(origins.tables[number], columns[0].name.lower()),
        cast_to=inner.to.sql(dialect or None) if isinstance(inner, exp.Cast) else "",
        rounding=_text(_replaced(value, inner), dialect),
        bounds=tuple(
            (">=" if side == "start" else "<", _text(b, dialect)) for side, _, b in bounds
        ),
    )


def _replaced(node: exp.Expr, part: exp.Expr) -> exp.Expr:
    return node.transform(lambda each: exp.var(COLUMN) if each == part else each)


def _text(node: exp.Expr, dialect: str) -> str:
    bare = node.transform(lambda n: exp.Column(this=n.this) if isinstance(n, exp.Column) else n)
    return bare.sql(dialect or None, comments=False)


def _table_numbers(node: exp.Expr) -> set[int]:
    return {int(column.table) for column in node.find_all(exp.Column)}


def _columns_in(nodes: list[exp.Expr], origins: ColumnOrigins) -> frozenset[TableColumn]:
    return frozenset(
        TableColumn(origins.tables[int(column.table)], column.name.lower())
        for node in nodes
        for column in node.find_all(exp.Column)
    )
