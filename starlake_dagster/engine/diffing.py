"""Compares a table of a data branch with production's. The database does the work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlake_dagster.sql.quoting import identifier
from starlake_dagster.warehouse.interface import Row, Warehouse

_NUMBER = re.compile(r"(?i)u?(tiny|small|big|huge)?int(eger)?|real|float|double( precision)?")
_DECIMAL = re.compile(r"(?i)(decimal|numeric)(\(.*\))?")
# The types of PostgreSQL that can be compared and grouped. Any other is compared as text.
_COMPARABLE = re.compile(r"(text|character|bool|date|time|interval|uuid|bytea|jsonb)[^\[]*")


@dataclass
class Example:
    """A row that differs. A changed one has its key in `row`, and the rest in `changes`."""

    change: str
    row: dict[str, str | None]
    changes: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)


@dataclass
class TableDiff:
    """How a branch's table differs from production's.

    Rows are compared on the columns that both have: by `key`, or as whole rows if that is empty.
    `columns_changed` counts the changed rows for each column.
    """

    table: str
    added: int = 0
    removed: int = 0
    changed: int = 0
    unchanged: int = 0
    key: list[str] = field(default_factory=list)
    columns_added: dict[str, str] = field(default_factory=dict)
    columns_removed: dict[str, str] = field(default_factory=dict)
    columns_retyped: dict[str, tuple[str, str]] = field(default_factory=dict)
    columns_changed: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        """Whether any row or column differs."""
        columns = self.columns_added or self.columns_removed or self.columns_retyped
        return bool(self.added or self.removed or self.changed or columns)


def diff_table(
    warehouse: Warehouse,
    production: tuple[str, str],
    branch: tuple[str, str],
    *,
    key: Sequence[str],
    examples: int,
    condition: str = "true",
) -> TableDiff:
    """Compare two tables, each given as its schema and name.

    Args:
        warehouse: The database that holds both.
        production: The old table, which need not exist.
        branch: The new table.
        key: The columns that tell rows apart. If they do not, whole rows are compared.
        examples: How many rows to show for each of added, removed and changed.
        condition: SQL that chooses the rows to compare, in both tables.

    Example:
        diff_table(warehouse, ("kpi", "daily"), ("kpi__pr7", "daily"), key=["day"], examples=3)
    """
    diff = TableDiff(".".join(production))
    new = warehouse.columns(*branch)
    new_rows = f"{warehouse.name(*branch)} WHERE {condition}"
    if warehouse.relation_kind(*production):
        old, old_rows = (
            warehouse.columns(*production),
            f"{warehouse.name(*production)} WHERE {condition}",
        )
    else:
        old, old_rows = new, f"{warehouse.name(*branch)} WHERE false"
        diff.notes.append("Production does not have this table.")
    old_names = {name.lower(): name for name in old}
    shared = {name: old_names[name.lower()] for name in new if name.lower() in old_names}
    diff.columns_added = {name: kind for name, kind in new.items() if name not in shared}
    diff.columns_removed = {name: kind for name, kind in old.items() if name not in shared.values()}
    diff.columns_retyped = {n: (old[o], new[n]) for n, o in shared.items() if old[o] != new[n]}
    if not shared:
        diff.removed, diff.added = (
            warehouse.query(f"SELECT count(*) FROM {rows}")[0][0] for rows in (old_rows, new_rows)
        )
        return diff
    as_text = {n for n, o in shared.items() if not _comparable(old[o], new[n], warehouse.dialect)}

    def side(names: Sequence[str], rows: str) -> str:
        values = (
            _text(identifier(own)) if name in as_text else identifier(own)
            for name, own in zip(shared, names, strict=True)
        )
        return f"(SELECT {', '.join(f'{v} AS c{n}' for n, v in enumerate(values))} FROM {rows})"

    comparison = _Comparison(
        warehouse, list(shared), side(list(shared.values()), old_rows), side(list(shared), new_rows)
    )
    spelt = {name.lower(): name for name in shared}
    key_columns = [spelt[name.lower()] for name in key if name.lower() in spelt]
    if key and len(key_columns) == len(key) and comparison.is_key(key_columns):
        diff.key = key_columns
        comparison.by_key(diff, examples)
        return diff
    if key:
        diff.notes.append(f"The key ({', '.join(key)}) does not tell all rows apart.")
    comparison.by_whole_rows(diff, examples)
    return diff


@dataclass
class _Comparison:
    """Two queries that give the same columns, as `c0`, `c1` and so on."""

    warehouse: Warehouse
    columns: list[str]
    old: str
    new: str

    def is_key(self, names: Sequence[str]) -> bool:
        key = [f"c{self.columns.index(name)}" for name in names]
        faulty = " OR ".join(["count(*) > 1", *(f"{column} IS NULL" for column in key)])
        return not any(
            self.warehouse.query(
                f"SELECT 1 FROM {rows} AS t GROUP BY {', '.join(key)} HAVING {faulty} LIMIT 1"
            )
            for rows in (self.old, self.new)
        )

    def by_key(self, diff: TableDiff, examples: int) -> None:
        every = range(len(self.columns))
        key = [self.columns.index(name) for name in diff.key]
        same_key = " AND ".join(f"o.c{i} = n.c{i}" for i in key)
        joined = f"{self.old} AS o FULL JOIN {self.new} AS n ON {same_key}"
        added, removed = f"o.c{key[0]} IS NULL", f"n.c{key[0]} IS NULL"
        in_both = f"o.c{key[0]} IS NOT NULL AND n.c{key[0]} IS NOT NULL"
        differs = [f"o.c{i} IS DISTINCT FROM n.c{i}" for i in every]
        changed = f"{in_both} AND ({' OR '.join(differs)})"
        counted = [added, removed, changed, in_both, *(f"{in_both} AND {each}" for each in differs)]
        counts = ", ".join(f"count(*) FILTER (WHERE {each})" for each in counted)
        diff.added, diff.removed, diff.changed, both, *by_column = self.warehouse.query(
            f"SELECT {counts} FROM {joined}"
        )[0]
        diff.unchanged = both - diff.changed
        diff.columns_changed = {
            name: n for name, n in zip(self.columns, by_column, strict=True) if n
        }

        def first(values: Sequence[str], condition: str, side: str, count: int) -> list[Row]:
            order = ", ".join(f"{side}.c{i}" for i in key)
            query = f"SELECT {', '.join(values)} FROM {joined} WHERE {condition} ORDER BY {order}"
            return self.warehouse.query(f"{query} LIMIT {examples}") if count and examples else []

        old, new = ([_text(f"{side}.c{i}") for i in every] for side in "on")
        diff.examples += self._examples("added", first(new, added, "n", diff.added))
        diff.examples += self._examples("removed", first(old, removed, "o", diff.removed))
        width = len(self.columns)
        for row in first([*old, *new, *differs], changed, "n", diff.changed):
            changes = {
                self.columns[i]: (row[i], row[width + i]) for i in every if row[2 * width + i]
            }
            diff.examples.append(
                Example("changed", {self.columns[i]: row[i] for i in key}, changes)
            )

    def by_whole_rows(self, diff: TableDiff, examples: int) -> None:
        columns = [f"c{i}" for i in range(len(self.columns))]
        listed = ", ".join(columns)
        both = f"SELECT *, 1 AS was, 0 AS now FROM {self.old} AS o UNION ALL "
        both += f"SELECT *, 0, 1 FROM {self.new} AS n"
        groups = f"SELECT {listed}, sum(was) AS was, sum(now) AS now FROM ({both}) AS t"
        groups = f"({groups} GROUP BY {listed}) AS g"
        totals = "sum(greatest(now - was, 0)), sum(greatest(was - now, 0)), sum(least(was, now))"
        counts = self.warehouse.query(f"SELECT {totals} FROM {groups}")[0]
        diff.added, diff.removed, diff.unchanged = (int(count or 0) for count in counts)
        order = ", ".join(f"g.{column}" for column in columns)
        for change, sign, count in (("added", ">", diff.added), ("removed", "<", diff.removed)):
            if count and examples:
                rows = self.warehouse.query(
                    f"SELECT {', '.join(map(_text, columns))} FROM {groups} "
                    f"WHERE now {sign} was ORDER BY {order} LIMIT {examples}"
                )
                diff.examples += self._examples(change, rows)

    def _examples(self, change: str, rows: Sequence[Row]) -> list[Example]:
        return [Example(change, dict(zip(self.columns, row, strict=True))) for row in rows]


def _comparable(old_type: str, new_type: str, dialect: str) -> bool:
    if all(_NUMBER.fullmatch(each) or _DECIMAL.fullmatch(each) for each in (old_type, new_type)):
        return True
    return old_type == new_type and bool(dialect == "duckdb" or _COMPARABLE.fullmatch(new_type))


def _text(value: str) -> str:
    return f"CAST({value} AS TEXT)"
