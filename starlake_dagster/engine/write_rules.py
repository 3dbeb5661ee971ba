"""Applies a write strategy to the columns of actual rows, and checks a query's keys against it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from starlake_dagster.engine.column_fitting import IncomingRows
from starlake_dagster.engine.column_names import spelling_among
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.compared_writes import COMPARED, ComparedWrite
from starlake_dagster.sql.write_strategies import KEYED, StrategyError, Write, check_strategy
from starlake_dagster.warehouse.interface import Warehouse


@dataclass(frozen=True)
class WriteRules:
    """How rows join those of the table. `ComparedWrite` and `Write` explain the last two."""

    strategy: WriteStrategy
    partition: Sequence[str] = ()
    # The SQL of the moment at which SCD2 opens and closes versions.
    now: str = "CURRENT_TIMESTAMP"
    lacking: Collection[str] = ()
    stamps: Collection[str] = ()


def planned_write(
    warehouse: Warehouse, target: str, source: str, columns: Sequence[str], rules: WriteRules
) -> Write:
    """Return a write whose strategy names columns as `columns` does, or raise StrategyError."""

    def spelt(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(spelling_among(name, columns, warehouse) or name for name in names)

    strategy, partition = rules.strategy, spelt(rules.partition)
    timestamp = spelt([strategy.timestamp])[0] if strategy.timestamp else None
    strategy = strategy.model_copy(update={"key": spelt(strategy.key), "timestamp": timestamp})
    check_strategy(strategy, columns, partition)
    return Write(target, source, columns, strategy, warehouse.dialect, partition, now=rules.now)


def compared_write(warehouse: Warehouse, write: Write, rules: WriteRules) -> ComparedWrite:
    """Return the comparison for a planned write. Its key and its timestamp always count."""

    def spelt(names: Iterable[str]) -> set[str]:
        found = {spelling_among(name, write.columns or (), warehouse) for name in names}
        return {name for name in found - {*write.strategy.key, write.ranking_timestamp} if name}

    return ComparedWrite(replace(write, stamps=spelt(rules.stamps)), spelt(rules.lacking))


def check_keys(
    warehouse: Warehouse, rows: IncomingRows, rules: WriteRules, *, shows_values: bool
) -> None:
    """Raise StrategyError for a NULL key, or for two rows of which either could be the one.

    Args:
        warehouse: The connection.
        rows: The result of a query, whose rows have no order.
        rules: How they are to be written.
        shows_values: Whether the error may quote the key.
    """
    kind = rules.strategy.type
    if kind not in KEYED:
        return
    write = planned_write(warehouse, "", rows.relation, list(rows.columns), rules)
    key, names = write.strategy.key, ", ".join(write.strategy.key)
    if warehouse.has_rows(rows.relation, write.has_null(key)):
        raise StrategyError(
            f"its query gives a row with NULL in the key ({names}), which {kind} cannot match. "
            "Leave such rows out, or give them a key with coalesce."
        )
    if kind not in COMPARED:
        return
    for values in warehouse.query(compared_write(warehouse, write, rules).undecided_key_query()):
        pairs = ", ".join(f"{name} = {value}" for name, value in zip(key, values, strict=True))
        which = f"the key {pairs}" if shows_values else f"a key ({names})"
        if write.ranking_timestamp:
            raise StrategyError(
                f"its query gives {which} twice with the same {write.ranking_timestamp} and "
                "different values. Make it give one row for each key and timestamp."
            )
        raise StrategyError(
            f"its query gives {which} more than once, and {kind} keeps one row for each. Make it "
            "give one row for each key, or keep them all with DELETE_THEN_INSERT."
        )
