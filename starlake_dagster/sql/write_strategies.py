"""The statements that write rows to a table under each strategy, in any of our dialects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from starlake_dagster.errors import StarlakeError, suggest
from starlake_dagster.model.application import Application
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.quoting import Engine, identifier

UPSERTS = ("UPSERT_BY_KEY", "UPSERT_BY_KEY_AND_TIMESTAMP")
KEYED = (*UPSERTS, "DELETE_THEN_INSERT", "SCD2")
TIMED = ("UPSERT_BY_KEY_AND_TIMESTAMP", "SCD2")


class StrategyError(StarlakeError):
    """A write strategy lacks a setting, or names a column that is not written."""


def completed(
    strategy: WriteStrategy, primary_key: Sequence[str], application: Application
) -> WriteStrategy:
    """Fill in the key and the names of the SCD2 columns where the strategy leaves them out."""
    return strategy.model_copy(
        update={
            "key": strategy.key or tuple(primary_key),
            "start_ts": strategy.start_ts or application.scd2_start_timestamp,
            "end_ts": strategy.end_ts or application.scd2_end_timestamp,
        }
    )


def history_columns(strategy: WriteStrategy) -> tuple[str, ...]:
    """Return the TIMESTAMP columns that a target needs after its own: two for SCD2, else none."""
    if strategy.type != "SCD2":
        return ()
    return (strategy.start_ts or "sl_start_ts", strategy.end_ts or "sl_end_ts")


def check_strategy(
    strategy: WriteStrategy, columns: Sequence[str] | None, partition: Sequence[str]
) -> None:
    """Raise StrategyError if these columns cannot be written so. None stands for any columns."""
    needed: dict[str, Sequence[str]] = {}
    if strategy.type in KEYED:
        needed["writeStrategy.key"] = strategy.key
    if strategy.type in TIMED:
        needed["writeStrategy.timestamp"] = [strategy.timestamp] if strategy.timestamp else []
    if strategy.type == "OVERWRITE_BY_PARTITION":
        needed["sink.partition"] = partition
    known = {column.lower() for column in columns or ()}
    for setting, names in needed.items():
        if not names:
            raise StrategyError(f"{strategy.type} needs {setting}")
        for name in names:
            if known and name.lower() not in known:
                fix = suggest(name, columns or (), "Use a column's final name.")
                raise StrategyError(f"{setting} names {name}, which is not a column. {fix}")


@dataclass(frozen=True)
class Write:
    """Builds the SQL of one write, to run in one transaction.

    A NULL key matches nothing, a NULL timestamp is older than any other, and NULL is a partition
    like any other.

    Attributes:
        target: The quoted name of the table. It must exist, with its `history_columns`.
        source: The new rows. They are read more than once, so they must come from a table.
        columns: The source's columns, unquoted, which are written by name. With None they are
            written by position, and the target must have them in order, then `history_columns`.
        strategy: The completed strategy. An adaptive one must already be chosen.
        dialect: The database that runs the statements.
        partition: The columns of `sink.partition`.
        first_write: Whether the target was just created or emptied.
        arrival: A further column of the source, by which the last of two rows of a key wins.
        now: The SQL of the moment at which SCD2 opens and closes versions.
        stamps: Columns that say when or from where a row was written. Two rows with the same
            timestamp are the same row if they differ only in these.

    Example:
        Write('"t"', '"new_rows"', ["id"], WriteStrategy(), "snowflake").statements()
    """

    target: str
    source: str
    columns: Sequence[str] | None
    strategy: WriteStrategy
    dialect: Engine
    partition: Sequence[str] = ()
    first_write: bool = False
    arrival: str | None = None
    now: str = "CURRENT_TIMESTAMP"
    stamps: Collection[str] = ()

    def statements(self) -> list[str]:
        """Return statements that need no temporary table.

        Those of upserts and SCD2 are for Snowflake. The built-in engine uses `ComparedWrite`,
        which updates rows in place and counts what it does.
        """
        kind, key = self.strategy.type, self.strategy.key
        rows = self.newer_rows if kind in TIMED else self.rows
        if kind == "APPEND":
            return [self.insert(rows)]
        if kind == "OVERWRITE":
            return [f"DELETE FROM {self.target}", self.insert(rows)]
        if kind == "OVERWRITE_BY_PARTITION":
            return [*self._delete_partitions(), self.insert(rows)]
        if kind == "SCD2":
            return [self.close_versions(rows), self.insert(rows)]
        if kind in UPSERTS and self.dialect == "snowflake" and self.columns:
            return [self._merge(rows, self.columns)]
        return [self.delete(rows, key), self.insert(rows)]

    @property
    def keeps_one_row_for_each_key(self) -> bool:
        """Whether only one of the new rows of each key is written."""
        strategy = self.strategy
        asked = strategy.on == "SOURCE_AND_TARGET" and (self.first_write or strategy.type == "SCD2")
        # With nothing to rank them by, a Snowflake procedure has refused two rows of one key.
        can_choose = self.dialect != "snowflake" or bool(self.arrival or self.ranking_timestamp)
        return bool(strategy.key) and (asked or (strategy.type in UPSERTS and can_choose))

    @property
    def ranking_timestamp(self) -> str | None:
        """The column that says which of two new rows of a key wins, before their order does."""
        strategy = self.strategy
        counts = strategy.type in TIMED or strategy.on == "SOURCE_AND_TARGET"
        return strategy.timestamp if counts else None

    @property
    def rows(self) -> str:
        """The source, with one row for each key where the strategy asks for that."""
        return self.source_where(self.is_newest) if self.keeps_one_row_for_each_key else self.source

    def source_where(self, condition: str) -> str:
        """Return the rows of the source that meet a condition, which may use window functions."""
        if self.dialect != "postgres":
            return f"(SELECT * FROM {self.source} QUALIFY {condition})"
        marked = f"SELECT *, {condition} AS sl_kept FROM {self.source} AS sl_all"
        return f"(SELECT * FROM ({marked}) AS sl_marked WHERE sl_kept)"

    @property
    def is_newest(self) -> str:
        """The condition that no other new row of the same key is newer, or came later."""
        return self.is_last_among(self.names(self.strategy.key))

    def is_last_among(self, group: str) -> str:
        """Return the condition that a row is the newest of those that agree on `group`."""
        key = self.strategy.key
        ranks = [name for name in (self.ranking_timestamp, self.arrival) if name] or key
        order = ", ".join(f"{self.name(name)} DESC NULLS LAST" for name in ranks)
        rank = f"ROW_NUMBER() OVER (PARTITION BY {group} ORDER BY {order})"
        return f"{rank} = 1 OR {self.has_null(key)}"

    @property
    def newer_rows(self) -> str:
        """The rows whose key is new, or that are newer than all the target has for it.

        An upsert also takes a row that ties. SCD2 takes it only if it is a correction, or each
        run would add a version.
        """
        key = self.strategy.key
        keys, moment = self.names(key), self.name(self.strategy.timestamp or "")
        known = (
            f"SELECT {keys}, MAX({moment}) AS sl_latest, COUNT(*) AS sl_versions "
            f"FROM {self.target} GROUP BY {keys}"
        )
        newer = f"sl_new.{moment} >= sl_old.sl_latest OR sl_old.sl_latest IS NULL"
        if self.strategy.type == "SCD2":
            newer = (
                f"sl_old.sl_versions IS NULL OR sl_new.{moment} > sl_old.sl_latest "
                f"OR (sl_old.sl_latest IS NULL AND sl_new.{moment} IS NOT NULL)"
            )
        with_known = f"LEFT JOIN ({known}) AS sl_old ON {self.same(key, 'sl_new', 'sl_old')}"
        rows = f"SELECT sl_new.* FROM {self.rows} AS sl_new {with_known} WHERE {newer}"
        if self.strategy.type == "SCD2":
            rows += (
                f" UNION ALL SELECT sl_new.* FROM {self.source_where(self.is_newest)} AS sl_new "
                f"JOIN {self._changed_keys} AS sl_changed "
                f"ON {self.same(key, 'sl_new', 'sl_changed')} {with_known} "
                f"WHERE sl_old.sl_versions > 0 "
                f"AND sl_new.{moment} IS NOT DISTINCT FROM sl_old.sl_latest"
            )
        return f"({rows})"

    @property
    def _changed_keys(self) -> str:
        """The keys whose newest row is not equal to the latest version that SCD2 has of them."""
        strategy, history = self.strategy, history_columns(self.strategy)
        keys, moment = self.names(strategy.key), self.name(strategy.timestamp or "")
        new, old = "*", f"* EXCLUDE ({self.names(history)})"
        if self.columns:
            left_out = {*map(self.name, self.stamps)} - {*map(self.name, strategy.key), moment}
            new = old = ", ".join(n for n in map(self.name, self.columns) if n not in left_out)
        order = f"{moment} DESC NULLS LAST, {self.name(history[1])} DESC NULLS FIRST"
        is_latest = f"ROW_NUMBER() OVER (PARTITION BY {keys} ORDER BY {order}) = 1"
        return (
            f"(SELECT {keys} FROM (SELECT {new} FROM {self.source_where(self.is_newest)} AS sl_in "
            f"EXCEPT SELECT {old} FROM {self.target} QUALIFY {is_latest}) AS sl_different)"
        )

    def insert(self, rows: str) -> str:
        history = history_columns(self.strategy)
        period = ""
        if history:
            # Of several versions that come together, all but the newest are closed at once.
            period = f", {self.now}, CASE WHEN {self.is_newest} THEN NULL ELSE {self.now} END"
        if not self.columns:
            return f"INSERT INTO {self.target} SELECT sl_in.*{period} FROM {rows} AS sl_in"
        return (
            f"INSERT INTO {self.target} ({self.names([*self.columns, *history])}) "
            f"SELECT {self.names(self.columns)}{period} FROM {rows} AS sl_in"
        )

    def delete(self, rows: str, names: Sequence[str], equals: str = "{} = {}") -> str:
        return f"DELETE FROM {self.target} AS sl_out USING {self._matching(rows, names, equals)}"

    def close_versions(self, rows: str) -> str:
        end = self.name(history_columns(self.strategy)[1])
        return (
            f"UPDATE {self.target} AS sl_out SET {end} = {self.now} "
            f"FROM {self._matching(rows, self.strategy.key)} AND sl_out.{end} IS NULL"
        )

    def same(self, names: Sequence[str], left: str, right: str, equals: str = "{} = {}") -> str:
        """Return the condition that two relations agree on some columns."""
        quoted = map(self.name, names)
        return " AND ".join(equals.format(f"{left}.{n}", f"{right}.{n}") for n in quoted)

    def has_null(self, names: Sequence[str], prefix: str = "") -> str:
        return " OR ".join(f"{prefix}{self.name(name)} IS NULL" for name in names)

    def name(self, name: str) -> str:
        """Quote a name as `columns` spells it, since the case matters to PostgreSQL."""
        columns = self.columns or ()
        if name not in columns:
            name = next((column for column in columns if column.lower() == name.lower()), name)
        return identifier(name, self.dialect)

    def names(self, names: Sequence[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.name(name) for name in names)

    def _delete_partitions(self) -> list[str]:
        partition = self.partition
        if self.dialect != "postgres":
            return [self.delete(self.rows, partition, "{} IS NOT DISTINCT FROM {}")]
        # PostgreSQL compares every pair of rows for IS NOT DISTINCT FROM. It can hash arrays,
        # whose NULLs are equal, but only a plain `=` can use an index.
        with_null = f"(SELECT * FROM {self.rows} AS sl_all WHERE {self.has_null(partition)})"
        return [
            self.delete(self.rows, partition),
            f"{self.delete(with_null, partition, 'ARRAY[{}] = ARRAY[{}]')} "
            f"AND ({self.has_null(partition, 'sl_out.')}) AND EXISTS {with_null}",
        ]

    def _merge(self, rows: str, columns: Sequence[str]) -> str:
        names = [self.name(column) for column in columns]
        return (
            f"MERGE INTO {self.target} AS sl_out USING {rows} AS sl_in "
            f"ON {self.same(self.strategy.key, 'sl_out', 'sl_in')} "
            f"WHEN MATCHED THEN UPDATE SET {', '.join(f'{n} = sl_in.{n}' for n in names)} "
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) "
            f"VALUES ({', '.join(f'sl_in.{n}' for n in names)})"
        )

    def _matching(self, rows: str, names: Sequence[str], equals: str = "{} = {}") -> str:
        distinct = f"SELECT DISTINCT {self.names(names)} FROM {rows} AS sl_rows"
        return f"({distinct}) AS sl_in WHERE {self.same(names, 'sl_out', 'sl_in', equals)}"
