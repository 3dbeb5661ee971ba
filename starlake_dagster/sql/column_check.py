"""Finds the columns that SQL names and that do not exist or are ambiguous.

A false alarm is worse than a miss. So a name is blamed only when every table in sight has known
columns, and a construct that is not understood here makes its columns unknown.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlglot import ErrorLevel, exp

from starlake_dagster.errors import first_few, suggest
from starlake_dagster.model.names import TableName
from starlake_dagster.sql.column_scopes import (
    UNKNOWN_SHAPE,
    ColumnScope,
    KnownColumn,
    Missing,
    TableShape,
)
from starlake_dagster.sql.parsing import RUN_TIME, SqlError, parse_statements
from starlake_dagster.sql.search_path import SearchPath

# Names that databases provide, and that look like columns.
_BUILT_IN = re.compile(
    rf"_.*|.*\$.*|.*{RUN_TIME}.*|current_\w+|session_user|system_user|user|localtime(stamp)?"
    r"|sysdate|systimestamp|rowid|rownum|ctid|oid|tableoid|xmin|xmax|cmin|cmax|default|nextval"
    r"|currval|grouping__id|utc_(date|time|timestamp)"
)
# Words that some warehouses take, unquoted, as a function's argument.
_KEYWORD_ARGUMENT = re.compile(
    r"(iso|dayof|weekof|yearof|epoch_|nano|micro|milli)?(year|quarter|month|week|day|hour|minute"
    r"|second)(s|iso)?|date|time|datetime|timestamp|epoch|decade|century|millennium|\w{1,4}"
    r"|(mon|tues|wednes|thurs|fri|satur|sun|week)day"
)
_TAKES_KEYWORDS = re.compile("Anonymous|Date|Time|Day|Week|Trunc|Extract|Normalize|Convert")
# The clauses in which a name may be one of the query's own results.
_AFTER_SELECT = ("group", "having", "qualify", "order", "distinct", "windows")
# What may turn one item of a SELECT into several columns.
_EXPANDING = (exp.Columns, exp.Explode, exp.Unnest, exp.Inline)
_NAMES_LISTED = 12

# Each CTE in sight, by its name in lower case. A CTE is checked when it is first read.
_Ctes = Mapping[str, Callable[[], TableShape]]


class ColumnFault(NamedTuple):
    """A name that is wrong. `line` counts from the start of `script`."""

    name: str
    cause: str
    fix: str
    script: str
    line: int | None


class ColumnChecker:
    """Checks the scripts of one step, in the order in which they run, and keeps the `faults`."""

    def __init__(self, dialect: str, shape_of: Callable[[TableName], TableShape]) -> None:
        self._dialect = dialect
        self._shape_of = shape_of
        self._path = SearchPath()
        self._variables = ColumnScope()
        # The last part of the name of each table that the scripts have made or changed.
        self._changed: set[str] = set()
        self._script = ""
        self.faults: list[ColumnFault] = []

    def check(self, script: str) -> TableShape:
        """Check the queries of a script, and return the columns of its last statement."""
        self._script, shape = script, UNKNOWN_SHAPE
        try:
            for statement in parse_statements(script, self._dialect):
                shape = self._statement(statement)
                self._path = self._path.after(statement, self._dialect)
        except (SqlError, RecursionError, ValueError):
            # What the script has done is unknown, so later scripts are not judged either.
            self._shape_of = lambda _: UNKNOWN_SHAPE
            return UNKNOWN_SHAPE
        return shape

    def _statement(self, statement: exp.Expr) -> TableShape:
        if isinstance(statement, exp.Query) and not statement.args.get("into"):
            return self._query(statement, self._variables, {})
        if isinstance(statement, exp.Insert) or (
            isinstance(statement, exp.Create) and statement.kind in ("TABLE", "VIEW")
        ):
            if isinstance(statement.expression, exp.Query) and not statement.args.get("source"):
                ctes = self._with_ctes(statement, self._variables, {})
                self._query(statement.expression, self._variables, ctes)
        if isinstance(statement, exp.Create | exp.Cache):
            self._changed.update(t.name.lower() for t in statement.this.find_all(exp.Table))
        elif not isinstance(statement, exp.Insert | exp.Update | exp.Delete | exp.Merge):
            # It may declare a variable or alter a table, under any of the words in it.
            texts = (v for n in statement.walk() for v in n.args.values() if isinstance(v, str))
            words = re.findall(r"\w+", " ".join(texts).lower())
            self._variables.other_names.update(words)
            self._changed.update(() if isinstance(statement, exp.Use) else words)
        return UNKNOWN_SHAPE

    def _query(self, query: exp.Expr, outer: ColumnScope, ctes: _Ctes) -> TableShape:
        ctes = self._with_ctes(query, outer, ctes)
        if any(query.args.get(clause) for clause in ("pivots", "match", "connect")):
            return UNKNOWN_SHAPE
        if isinstance(query, exp.Subquery) and not query.args.get("joins"):
            return self._query(query.this, outer, ctes)
        if isinstance(query, exp.SetOperation):
            return self._set_operation(query, outer, ctes)
        return self._select(query, outer, ctes) if isinstance(query, exp.Select) else UNKNOWN_SHAPE

    def _with_ctes(self, query: exp.Expr, outer: ColumnScope, ctes: _Ctes) -> _Ctes:
        clause = query.args.get("with_")
        if not clause:
            return ctes
        shapes: dict[int, TableShape] = {}

        def shape_of(cte: exp.CTE, before: _Ctes) -> TableShape:
            if id(cte) not in shapes:
                shapes[id(cte)] = UNKNOWN_SHAPE  # What it sees of itself, if it recurses.
                may_recurse = isinstance(cte.this.unnest(), exp.SetOperation)
                own = {cte.alias.lower(): lambda: UNKNOWN_SHAPE} if may_recurse else {}
                visible = after if clause.args.get("recursive") else {**before, **own}
                # Snowflake lets a CTE use the names in its own list of columns.
                names = cte.alias_column_names
                inner = ColumnScope(outer, other_names={name.lower() for name in names})
                shape = _renamed(self._query(cte.this, inner, visible), names)
                shapes[id(cte)] = replace(shape, label=cte.alias)
            return shapes[id(cte)]

        after = dict(ctes)
        for cte in clause.expressions:
            after = {**after, cte.alias.lower(): partial(shape_of, cte, after)}
        return after

    def _set_operation(self, query: exp.Expr, outer: ColumnScope, ctes: _Ctes) -> TableShape:
        operations = [query]  # A long chain of UNION nests to the left.
        while isinstance(left := operations[-1].this, exp.SetOperation):
            if left.args.get("with_"):
                break
            operations.append(left)
        shape = self._query(left, outer, ctes)
        names = {name: KnownColumn(column.name) for name, column in shape.columns.items()}
        complete, width = shape.complete, _width(left, shape)
        for operation in reversed(operations):
            right = self._query(operation.expression, outer, ctes)
            if any(operation.args.get(word) for word in ("by_name", "side", "kind")):
                names |= {name: KnownColumn(column.name) for name, column in right.columns.items()}
                complete = complete and right.complete
            elif width and (other := _width(operation.expression, right)) not in (None, width):
                cause = (
                    f"one side of {operation.key.upper()} has {width} column(s), and one {other}"
                )
                place = operation.expression.find(exp.Identifier) or exp.to_identifier("SELECT")
                self._report(place, cause, "Select the same columns on each side.")
            if operation.args.get("by_name"):
                width = None
        return TableShape(names, complete)

    def _select(self, query: exp.Select, outer: ColumnScope, ctes: _Ctes) -> TableShape:
        aliases = [item.alias.lower() for item in query.expressions]
        scope = ColumnScope(outer, other_names=set(aliases))
        if source := query.args.get("from_"):
            self._add_source(source.this, scope, ctes)
        self._add_joins(query, scope, ctes, 0)
        columns: list[KnownColumn] = []
        complete = not query.args.get("kind")  # BigQuery's SELECT AS STRUCT or AS VALUE.
        for item, alias in zip(query.expressions, aliases, strict=True):
            # An item may use the alias of another, but not its own.
            scope.other_names.discard(alias if aliases.count(alias) == 1 else "")
            part = self._item(item, scope, ctes)
            scope.other_names.add(alias)
            columns += part.columns.values()
            complete = complete and part.complete
        self._expression(query.args.get("where"), scope, ctes)
        shape = TableShape.of(columns, complete=complete)
        if self._dialect in ("duckdb", "postgres"):
            self._check_grouping(query, scope)
        scope.other_names.update(shape.columns)
        for item in () if complete else query.expressions:
            if not isinstance(item, exp.Alias | exp.Column):
                # A result with no alias may be known by its text, or by the name of its function.
                text = self._text(item)
                scope.other_names.update((text, *re.findall(r"(\w+)\(", text), "count_star()"))
        for clause in _AFTER_SELECT:
            self._expression(query.args.get(clause), scope, ctes)
        return shape

    def _check_grouping(self, query: exp.Select, scope: ColumnScope) -> None:
        """Check the plain names of GROUP BY, which mean a source's column before a result."""
        group = query.args.get("group")
        for name in group.expressions if group else ():
            is_bare = isinstance(name, exp.Column) and not name.table
            if is_bare and isinstance(scope.look_up([name.name.lower()]), KnownColumn):
                self._column(name, scope, 0)

    def _add_source(self, node: exp.Expr, scope: ColumnScope, ctes: _Ctes) -> None:
        start, shape = len(scope.sources), UNKNOWN_SHAPE
        inner = node.this if isinstance(node, exp.Subquery | exp.Lateral) else None
        if node.args.get("pivots"):
            scope.sources.append(("", UNKNOWN_SHAPE))
        elif isinstance(node, exp.Subquery) and isinstance(inner, exp.Table) and not node.alias:
            self._add_source(inner, scope, ctes)  # Joins in brackets.
        else:
            if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
                shape = self._table(node, ctes)
            elif isinstance(inner, exp.Query):
                shape = replace(self._query(inner, scope, ctes), label=node.alias or "the subquery")
            elif isinstance(node, exp.Unnest):
                self._expression(node.expressions, ColumnScope(scope), ctes)
            elif isinstance(node, exp.Values) and isinstance(row := node.expressions[0], exp.Tuple):
                named = len(node.alias_column_names) == len(row.expressions)
                columns = [KnownColumn(name) for name in node.alias_column_names]
                shape = TableShape.of(columns, complete=named, label=node.alias)
            shape = _renamed(shape, node.alias_column_names)
            scope.sources.append((node.alias_or_name.lower(), shape))
        self._add_joins(node, scope, ctes, start)

    def _table(self, node: exp.Table, ctes: _Ctes) -> TableShape:
        name = tuple(part.name for part in node.parts)
        if len(name) == 1 and name[0].lower() in ctes:
            return ctes[name[0].lower()]()
        if name[-1].lower() in self._changed:
            return UNKNOWN_SHAPE
        return self._shape_of(self._path.complete(name))

    def _add_joins(self, node: exp.Expr, scope: ColumnScope, ctes: _Ctes, start: int) -> None:
        """Add the sources that are joined to those from position `start` on."""
        scope.sources += [("", UNKNOWN_SHAPE) for _ in node.args.get("laterals") or ()]
        for join in node.args.get("joins") or ():
            middle = len(scope.sources)
            self._add_source(join.this, scope, ctes)
            if join.args.get("pivots"):
                scope.sources.append(("", UNKNOWN_SHAPE))
            left = [shape for _, shape in scope.sources[:middle]]
            right = [shape for _, shape in scope.sources[middle:]]
            for name in join.args.get("using") or ():
                scope.merged.add(name.name.lower())
                for side in (left, right):
                    if all(shape.lacks(name.name) for shape in side):
                        self._report_missing(name, side)
            if join.method == "NATURAL":
                scope.merged.update(name for shape in right for name in shape.columns)
            if not any(join.args.get(word) for word in ("on", "using", "method", "side")):
                start = middle  # After a comma, a condition may not see the sources before it.
            self._expression(join.args.get("on"), scope, ctes, start)
            if join.kind in ("SEMI", "ANTI"):
                scope.filters.update(range(middle, len(scope.sources)))

    def _item(self, item: exp.Expr, scope: ColumnScope, ctes: _Ctes) -> TableShape:
        """Check one item of a SELECT, and return the columns that it gives."""
        if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
            return self._star(item, scope, ctes)
        self._expression(item, scope, ctes)
        value = item.unalias()
        name = item.alias or (value.name if isinstance(value, exp.Column) else "")
        if not name or RUN_TIME in name or (value is not item and value.find(*_EXPANDING)):
            return UNKNOWN_SHAPE
        column = KnownColumn(name)
        if isinstance(value, exp.Cast):
            column = KnownColumn(name, self._text(value.to))
        elif isinstance(value, exp.Column) and not value.is_star:
            found = scope.look_up([part.name.lower() for part in value.parts])
            column = found._replace(name=name) if isinstance(found, KnownColumn) else column
        return TableShape.of([column], complete=not value.is_star or isinstance(value, exp.Query))

    def _star(self, item: exp.Expr, scope: ColumnScope, ctes: _Ctes) -> TableShape:
        star, table = (
            item.this if isinstance(item, exp.Column) else item,
            item.text("table").lower(),
        )
        shapes = [shape for alias, shape in scope.selectable() if table in ("", alias)]
        if not shapes or star.args.get("ilike"):
            return UNKNOWN_SHAPE
        pairs = [pair for shape in shapes for pair in shape.columns.items()]
        columns, repeated = dict(pairs), len(pairs) - len(dict(pairs))
        complete = all(shape.complete for shape in shapes) and repeated <= len(scope.merged)
        for left_out in star.args.get("except_") or ():
            if not isinstance(left_out, exp.Column) or left_out.table:
                return UNKNOWN_SHAPE
            if all(shape.lacks(left_out.name) for shape in shapes):
                self._report_missing(left_out.this, shapes)
            columns.pop(left_out.name.lower(), None)
        for renamed in star.args.get("rename") or ():
            columns.pop(renamed.unalias().name.lower(), None)
        for changed in (*(star.args.get("replace") or ()), *(star.args.get("rename") or ())):
            self._expression(changed, ColumnScope(scope), ctes)
            columns[changed.alias.lower()] = KnownColumn(changed.alias)
        return TableShape(columns, complete)

    def _expression(
        self, top: exp.Expr | list[exp.Expr] | None, scope: ColumnScope, ctes: _Ctes, start: int = 0
    ) -> None:
        """Check each name in an expression. Sources before `start` make no name ambiguous."""
        waiting = list(top) if isinstance(top, list) else [top] if top else []
        while waiting:
            node = waiting.pop()
            if isinstance(node, exp.Column):
                self._column(node, scope, start)
            elif isinstance(node, exp.Query):
                self._query(node, scope, ctes)
            elif isinstance(node, exp.Lambda | exp.Comprehension):
                inner = ColumnScope(scope, other_names=set(_parameters(node)))
                self._expression(list(node.iter_expressions()), inner, ctes)
            elif isinstance(node, exp.PropertyEQ | exp.Kwarg):
                waiting.append(node.expression)  # Its left side names an argument or a field.
            elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
                waiting.append(node.expression)  # Its left side may be the function's schema.
            elif not isinstance(node, exp.Star | exp.Columns | exp.DataType | exp.Collate):
                waiting += node.iter_expressions()

    def _column(self, column: exp.Column, scope: ColumnScope, start: int) -> None:
        if not isinstance(column.this, exp.Identifier):
            return
        parts = [part.name.lower() for part in column.parts]
        found = scope.look_up(parts)
        if isinstance(found, Missing):
            if not any(map(_BUILT_IN.fullmatch, parts)) and not self._may_be_keyword(column):
                self._report_missing(column.parts[found.position], found.shapes)
        elif len(parts) == 1 and parts[0] not in scope.merged and parts[0] not in scope.other_names:
            owners = [
                alias for alias, shape in scope.selectable(start) if parts[0] in shape.columns
            ]
            if len(owners) > 1 and not self._may_be_keyword(column):
                cause = f"the column {column.name} is ambiguous: {' and '.join(owners)} have it"
                self._report(column.this, cause, f"Write {owners[0]}.{column.name}, say.")

    def _text(self, node: exp.Expr) -> str:
        return node.sql(self._dialect, comments=False, unsupported_level=ErrorLevel.IGNORE).lower()

    def _may_be_keyword(self, column: exp.Column) -> bool:
        return (
            self._dialect not in ("duckdb", "postgres")
            and not column.table
            and _TAKES_KEYWORDS.search(type(column.parent).__name__) is not None
            and _KEYWORD_ARGUMENT.fullmatch(column.name.lower()) is not None
        )

    def _report_missing(self, name: exp.Expr, shapes: Sequence[TableShape]) -> None:
        if RUN_TIME not in name.name:
            self._report(name, *describe_missing(name.name, shapes))

    def _report(self, name: exp.Expr, cause: str, fix: str) -> None:
        self.faults.append(ColumnFault(name.name, cause, fix, self._script, name.meta.get("line")))


def describe_missing(name: str, shapes: Sequence[TableShape]) -> tuple[str, str]:
    """Return the cause and the fix for a column that none of these tables has."""
    labels = " or ".join(dict.fromkeys(shape.label for shape in shapes if shape.label))
    known = list(dict.fromkeys(each.name for shape in shapes for each in shape.columns.values()))
    listed = first_few(known, _NAMES_LISTED)
    fix = suggest(name, known, f"The columns are {listed}." if known else "", cutoff=0.6)
    return f"the column {name} does not exist" + (f" in {labels}" if labels else ""), fix


def _width(query: exp.Expr, shape: TableShape) -> int | None:
    """Return how many columns a query gives, or None if that is not known."""
    query = query.unnest()
    if shape.complete:
        return len(shape.columns)
    if not isinstance(query, exp.Select) or query.args.get("kind"):
        return None
    for item in query.expressions:
        may_expand = item.find(*_EXPANDING, exp.Anonymous, exp.Aliases, exp.Tuple) or any(
            not isinstance(star.parent, exp.Count) for star in item.find_all(exp.Star)
        )
        if may_expand or RUN_TIME in item.name:
            return None
    return len(query.expressions)


def _renamed(shape: TableShape, names: Sequence[str]) -> TableShape:
    """Apply an alias such as `t(a, b)`, which renames columns by their position."""
    if not names:
        return shape
    complete = shape.complete and len(names) == len(shape.columns)
    return TableShape.of([KnownColumn(n) for n in names], complete=complete, label=shape.label)


def _parameters(node: exp.Expr) -> Iterator[str]:
    """Yield the names that a lambda or a list comprehension introduces."""
    declared = [*node.expressions, node.args.get("expression"), node.args.get("position")]
    for each in filter(None, declared):
        yield from (name.name.lower() for name in each.find_all(exp.Identifier))
