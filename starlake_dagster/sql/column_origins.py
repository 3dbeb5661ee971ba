"""Rewrites an expression of a query in terms of the columns of the tables that it reads."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice, product

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, build_scope

from starlake_dagster.model.names import TableName

# Gives the lower-case names of a table's columns, or None where they are not known.
ColumnsOf = Callable[[TableName], Collection[str] | None]
_MOST_BRANCHES = 16
_DEEPEST = 30


class Untraceable(Exception):
    """It cannot be told which table a column comes from."""


class ColumnOrigins:
    """Follows the columns of one query through its subqueries, CTEs and unions.

    In what `trace` returns, each column is qualified by the number of its table in `tables`.

    Example:
        origins = ColumnOrigins(parse_one("SELECT d FROM (SELECT ts::date AS d FROM s.t)"), ...)
        origins.outputs()["d"]  # [CAST("0".ts AS DATE)], and origins.tables == [("s", "t")]
    """

    def __init__(self, query: exp.Expr, columns_of: ColumnsOf) -> None:
        if (root := build_scope(query)) is None:
            raise Untraceable
        self.root = root
        self.tables: list[TableName] = []
        # The numbers of the tables that were reached through the optional side of an outer join.
        self.optional: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._scopes = {id(scope.expression.unnest()): scope for scope in root.traverse()}
        self._columns_of = columns_of

    def outputs(self, likely: Collection[str] = ()) -> dict[str, list[exp.Expr]]:
        """Return the query's output columns that can be traced, by their lower-case names.

        `likely` are names to try where a `*` hides some of the columns.
        """
        found = {}
        for name in self._names_of(self.root) or [*self._named(self.root), *likely]:
            try:
                found[name] = self._output(self.root, name, 0)
            except Untraceable:
                continue
        return found

    def trace(self, expression: exp.Expr, scope: Scope, depth: int = 0) -> list[exp.Expr]:
        """Return an expression of a scope over table columns: one for each branch of a union."""
        if depth > _DEEPEST:
            raise Untraceable
        choices = [self._leaf(leaf, scope, depth) for leaf in _leaves(expression)]
        traced = []
        for choice in islice(product(*choices), _MOST_BRANCHES):
            holder = exp.Paren(this=expression.copy())
            for leaf, origin in zip(list(_leaves(holder)), choice, strict=True):
                leaf.replace(exp.paren(origin) if isinstance(origin, exp.Binary) else origin.copy())
            traced.append(holder.this)
        return traced

    def _leaf(self, leaf: exp.Expr, scope: Scope, depth: int) -> list[exp.Expr]:
        if isinstance(leaf, exp.Column):
            return self._column(leaf, scope, depth)
        inner = self._scopes.get(id(leaf.unnest()))
        if inner is None or len(names := self._named(inner)) != 1:
            raise Untraceable
        return self._output(inner, names[0], depth + 1)

    def _column(self, column: exp.Column, scope: Scope, depth: int) -> list[exp.Expr]:
        name, sources = column.name.lower(), _sources(scope)
        if column.table:
            aliases = [column.table.lower()] if column.table.lower() in sources else []
        else:
            known = {alias: self._names_of(source) for alias, source in sources.items()}
            aliases = [alias for alias, names in known.items() if names and name in names][:1]
            aliases = aliases or [alias for alias, names in known.items() if names is None]
            aliases = aliases or list(sources)
        if len(aliases) != 1:
            raise Untraceable
        source = sources[aliases[0]]
        if isinstance(source, Scope):
            traced = self._output(source, name, depth + 1)
        else:
            number = self._numbers.setdefault(id(source), len(self.tables))
            self.tables += [_name_of(source)] if number == len(self.tables) else []
            traced = [exp.Column(this=column.this.copy(), table=exp.to_identifier(str(number)))]
        if _is_optional(aliases[0], scope):
            self.optional.update(int(c.table) for t in traced for c in t.find_all(exp.Column))
        return traced

    def _output(self, scope: Scope, name: str, depth: int) -> list[exp.Expr]:
        if depth > _DEEPEST or scope.outer_columns:
            raise Untraceable
        if branches := self._branches(scope):
            return [
                traced
                for branch in branches
                for traced in self._output(branch, self._name_in(branch, scope, name), depth + 1)
            ]
        if not isinstance(query := scope.expression, exp.Select):
            raise Untraceable
        for selected in query.selects:
            if not selected.is_star and _label(selected) == name:
                return self.trace(selected.unalias(), scope, depth)
        stars = [each for each in query.selects if each.is_star]
        if not stars or any(star.args.get("replace") for star in query.find_all(exp.Star)):
            raise Untraceable
        table = stars[0].text("table") if len(stars) == 1 else ""
        return self._column(exp.column(name, table or None), scope, depth)

    def _name_in(self, branch: Scope, union: Scope, name: str) -> str:
        """Return what a branch of a union calls the column, which it gives by position."""
        first, own = self._names_of(union), self._names_of(branch)
        if first and own and name in first and len(first) == len(own):
            return own[first.index(name)]
        return name

    def _branches(self, scope: Scope) -> list[Scope]:
        """Return the two sides of a union, or nothing for another query."""
        query = scope.expression.unnest()
        sides = (query.left, query.right) if isinstance(query, exp.SetOperation) else ()
        return [self._scopes[id(side.unnest())] for side in sides]

    def _named(self, scope: Scope) -> list[str]:
        selects = getattr(scope.expression, "selects", ())
        return [_label(each) for each in selects if not each.is_star]

    def _names_of(self, source: Scope | exp.Table) -> list[str] | None:
        """Return the names of all the columns of a table or a query, if they are known."""
        if not isinstance(source, Scope):
            known = self._columns_of(_name_of(source))
            return list(known) if known else None
        if branches := self._branches(source):
            return self._names_of(branches[0])
        names: list[str] = []
        for selected in getattr(source.expression, "selects", ()):
            names += [] if selected.is_star else [_label(selected)]
            for alias, inner in _sources(source).items() if selected.is_star else ():
                if selected.text("table").lower() in ("", alias):
                    if (more := self._names_of(inner)) is None:
                        return None
                    names += more
        return names or None


def _leaves(expression: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the columns and the subqueries of an expression, without entering the subqueries."""
    for node in expression.walk(prune=lambda each: isinstance(each, exp.Query)):
        if isinstance(node, exp.Column | exp.Query) and not node.is_star:
            yield node


def _sources(scope: Scope) -> dict[str, Scope | exp.Table]:
    return {alias.lower(): source for alias, (_, source) in scope.selected_sources.items()}


def _is_optional(alias: str, scope: Scope) -> bool:
    return any(
        join.side in ("RIGHT", "FULL") or (join.side and join.alias_or_name.lower() == alias)
        for join in scope.expression.args.get("joins") or ()
    )


def _label(selected: exp.Expr) -> str:
    return (selected.alias_or_name or selected.sql()).lower()


def _name_of(table: exp.Table) -> TableName:
    return tuple(part.name for part in table.parts)
