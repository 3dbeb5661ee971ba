"""Upserts and SCD2 on the built-in engine: compare new rows with stored ones, then write in place.

A stored row is updated and never replaced, so it keeps its identity, the columns that others have
added, and the rows of other tables that refer to it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from starlake_dagster.sql.write_strategies import TIMED, UPSERTS, Write, history_columns

COMPARED = (*UPSERTS, "SCD2")


@dataclass(frozen=True)
class ComparedWrite:
    """Builds the SQL of a write that first finds what each new row would change.

    Attributes:
        write: The table, the rows and one of the strategies in `COMPARED`.
        lacking: Columns for which a key that is already stored keeps its stored values.

    Example:
        compared = ComparedWrite(write)
        execute(f"CREATE TEMP TABLE changes AS {compared.changes_query()}")
        for statement in compared.statements("changes", ["new", "changed"]):
            execute(statement)
    """

    write: Write
    lacking: Collection[str] = ()

    def changes_query(self) -> str:
        """Return a query for the new rows that matter, each with its fate in `sl_change`.

        The fate is `new`, `changed`, `older` than the stored row, or `repeated` where the table
        holds the key of an upsert more than once.
        """
        write, key = self.write, self.write.strategy.key
        values = [self._value(column) for column in self._columns]
        if write.arrival and write.arrival not in self._columns:
            values.append(f"sl_new.{write.name(write.arrival)}")
        marks = f"{write.is_newest} AS sl_newest"
        if not write.keeps_one_row_for_each_key:
            marks += f", {self._is_last_copy} AS sl_last_copy"
        judged = (
            f"SELECT {', '.join(values)}, {self._fate} AS sl_change "
            f"FROM (SELECT *, {marks} FROM {write.source} AS sl_all) AS sl_new "
            f"LEFT JOIN ({self._latest_stored}) AS sl_old ON {write.same(key, 'sl_new', 'sl_old')}"
        )
        return f"SELECT * FROM ({judged}) AS sl_judged WHERE sl_change IS NOT NULL"

    def statements(self, changes: str, fates: Collection[str]) -> list[str]:
        """Return the statements that apply the stored result of `changes_query`.

        Args:
            changes: The table that holds that result.
            fates: The values of `sl_change` that occur in it.
        """
        write, key = self.write, self.write.strategy.key

        def rows(*wanted: str) -> str:
            listed = ", ".join(f"'{fate}'" for fate in wanted)
            return f"(SELECT * FROM {changes} WHERE sl_change IN ({listed}))"

        is_history = write.strategy.type == "SCD2"
        statements = [write.delete(rows("repeated"), key)] if "repeated" in fates else []
        if "changed" in fates:
            change = write.close_versions if is_history else self._update
            statements.append(change(rows("changed")))
        added = ("new", "changed" if is_history else "repeated")
        if any(fate in fates for fate in added):
            statements.append(write.insert(rows(*added)))
        return statements

    def first_statement(self) -> str:
        """Return the one statement that is enough when the table is empty."""
        write = self.write
        if write.keeps_one_row_for_each_key:
            return write.insert(write.rows)
        return write.insert(write.source_where(self._is_last_copy))

    def undecided_key_query(self) -> str:
        """Return a query for a key that has two rows, of which nothing says which is the later."""
        write = self.write
        keys, moment = write.names(write.strategy.key), write.ranking_timestamp
        rows, group = write.source, keys
        if moment:
            rows, group = write.source_where(self._is_last_copy), f"{keys}, {write.name(moment)}"
        if moment and write.keeps_one_row_for_each_key:
            rank = (
                f"RANK() OVER (PARTITION BY {keys} ORDER BY {write.name(moment)} DESC NULLS LAST)"
            )
            ranked = f"SELECT *, {rank} AS sl_rank FROM {rows} AS sl_distinct"
            rows = f"(SELECT * FROM ({ranked}) AS sl_ranked WHERE sl_rank = 1)"
        texts = ", ".join(f"CAST({write.name(name)} AS TEXT)" for name in write.strategy.key)
        return (
            f"SELECT {texts} FROM {rows} AS sl_rows GROUP BY {group} HAVING COUNT(*) > 1 "
            f"ORDER BY {write.names(write.strategy.key, 'sl_rows.')} LIMIT 1"
        )

    @property
    def _columns(self) -> Sequence[str]:
        return self.write.columns or ()

    @property
    def _updated(self) -> list[str]:
        left_alone = {self.write.name(name) for name in (*self.write.strategy.key, *self.lacking)}
        return [name for name in self._columns if self.write.name(name) not in left_alone]

    @property
    def _compared(self) -> list[str]:
        stamps = self.write.stamps if self.write.strategy.type in TIMED else ()
        return [name for name in self._updated if name not in stamps]

    @property
    def _is_last_copy(self) -> str:
        """The condition that no later new row has the same key and the same values."""
        write = self.write
        values = self._comparable(self._compared, "")
        return write.is_last_among(", ".join([write.names(write.strategy.key), *values]))

    @property
    def _latest_stored(self) -> str:
        """A query for the table's newest row of each key that the new rows have."""
        write, strategy = self.write, self.write.strategy
        keys, order = write.names(strategy.key), [write.names(strategy.key)]
        if strategy.type in TIMED:
            order.append(f"{write.name(strategy.timestamp or '')} DESC NULLS LAST")
        order += [f"{write.name(end)} DESC NULLS FIRST" for end in history_columns(strategy)[1:]]
        wanted = write.same(strategy.key, "sl_all", "sl_out")
        return (
            f"SELECT DISTINCT ON ({keys}) {write.names(self._columns)}, "
            f"COUNT(*) OVER (PARTITION BY {keys}) AS sl_versions FROM {write.target} AS sl_out "
            f"WHERE EXISTS (SELECT 1 FROM {write.source} AS sl_all WHERE {wanted}) "
            f"ORDER BY {', '.join(order)}"
        )

    @property
    def _fate(self) -> str:
        write, strategy = self.write, self.write.strategy
        older = newer = "false"
        if strategy.type in TIMED:
            new, old = (write.names([strategy.timestamp or ""], f"sl_{x}.") for x in ("new", "old"))
            older = f"{new} < {old} OR ({new} IS NULL AND {old} IS NOT NULL)"
            newer = f"{new} > {old} OR ({old} IS NULL AND {new} IS NOT NULL)"
        sides = (self._comparable(self._compared, side) for side in ("sl_new.", "sl_old."))
        differences = [f"{one} IS DISTINCT FROM {other}" for one, other in zip(*sides, strict=True)]
        differs = " OR ".join(differences) or "false"
        kept = "sl_newest" if write.keeps_one_row_for_each_key else "sl_last_copy"
        repeated = "false" if strategy.type == "SCD2" else "sl_versions > 1"
        return (
            f"CASE WHEN {older} THEN 'older' WHEN NOT {kept} THEN NULL "
            f"WHEN sl_versions IS NULL THEN 'new' WHEN {repeated} THEN 'repeated' "
            f"WHEN {newer} OR (sl_newest AND ({differs})) THEN 'changed' END"
        )

    def _comparable(self, columns: Sequence[str], prefix: str) -> list[str]:
        """Return expressions that are equal just when the values of the columns are."""
        if self.write.dialect == "postgres" and columns:
            # Some of its types, such as json, have no `=`.
            return [f"CAST(ROW({self.write.names(columns, prefix)}) AS TEXT)"]
        return [prefix + self.write.name(column) for column in columns]

    def _value(self, column: str) -> str:
        name = self.write.name(column)
        if column not in self.lacking:
            return f"sl_new.{name}"
        return f"CASE WHEN sl_versions IS NULL THEN sl_new.{name} ELSE sl_old.{name} END AS {name}"

    def _update(self, rows: str) -> str:
        write = self.write
        settings = ", ".join(f"{name} = sl_in.{name}" for name in map(write.name, self._updated))
        return (
            f"UPDATE {write.target} AS sl_out SET {settings} FROM {rows} AS sl_in "
            f"WHERE {write.same(write.strategy.key, 'sl_out', 'sl_in')}"
        )
