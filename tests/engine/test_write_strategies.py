"""The SQL of each write strategy, against a model in plain Python."""

from typing import get_args

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from starlake_dagster.model.writing import StrategyName, WriteStrategy
from starlake_dagster.sql.compared_writes import COMPARED, ComparedWrite
from starlake_dagster.sql.write_strategies import (
    StrategyError,
    Write,
    check_strategy,
    history_columns,
)

COLUMNS = ["k", "k 2", "ts", "arrival"]
small = st.one_of(st.integers(1, 3), st.none())
deliveries = st.lists(
    st.lists(st.tuples(small, st.sampled_from([1, 1, 2, None]), small), max_size=6),
    min_size=2,
    max_size=3,
)


# A row is (k, k 2, ts, arrival, current). The key is the first two, the partition is (k, ts), and
# only SCD2 ever makes a row other than current. Each function below is one line of the manual's
# table of strategies, told one incoming row or one key at a time.


def same_key(one, other):
    """A NULL key matches nothing."""
    return None not in one[:2] and one[:2] == other[:2]


def age(row):
    """A NULL timestamp is the oldest."""
    return row[2] or 0


def newest_of_each_key(rows):
    """Of the rows of one key, the newest, and then the last in the file."""
    return [
        row
        for row in rows
        if not any(
            same_key(row, other) and (age(other), other[3]) > (age(row), row[3]) for other in rows
        )
    ]


def replace_keys(table, rows):
    return [old for old in table if not any(same_key(old, row) for row in rows)] + rows


def replace_partitions(table, rows):
    return [
        old for old in table if (old[0], old[2]) not in [(row[0], row[2]) for row in rows]
    ] + rows


def last_of_each_key(rows):
    return [row for row in rows if not any(same_key(row, o) and o[3] > row[3] for o in rows)]


def keep_last(table, rows):
    return replace_keys(table, last_of_each_key(rows))


def keep_newest(table, rows):
    """One row a key, the newest. On a tie the later row wins."""
    for row in rows:
        if all(age(row) >= age(old) for old in table if same_key(old, row)):
            table = replace_keys(table, [row])
    return table


def add_versions(table, rows):
    """Each row that is newer than all its key had closes the current version, and opens one.

    So does a row that ties with the current version, if it is the newest of its delivery.
    """
    before = table
    for row in sorted(rows, key=age):
        margin = 1 if row in newest_of_each_key(rows) else 0
        if all(age(row) + margin > age(old) for old in before if same_key(old, row)):
            table = [(*old[:4], False) if same_key(old, row) else old for old in table] + [row]
    return table


MEANINGS = {
    "APPEND": lambda table, rows: table + rows,
    "OVERWRITE": lambda table, rows: rows,
    "UPSERT_BY_KEY": keep_last,
    "DELETE_THEN_INSERT": replace_keys,
    "UPSERT_BY_KEY_AND_TIMESTAMP": keep_newest,
    "OVERWRITE_BY_PARTITION": replace_partitions,
    "SCD2": add_versions,
}
# The strategies under which `on: SOURCE_AND_TARGET` thins every delivery, and not just the first.
ALWAYS_THINNED = {"UPSERT_BY_KEY", "SCD2"}


@pytest.fixture(
    scope="module", params=["duckdb", pytest.param("postgres", marks=pytest.mark.postgres)]
)
def database(request):
    """A connection, with the dialects whose statements it can run."""
    if request.param == "duckdb":
        with duckdb.connect(config={"threads": 1}) as connection:
            yield connection, ["duckdb", "snowflake"]
    else:
        with request.getfixturevalue("postgres_server").new_database().connect() as connection:
            yield connection, ["postgres"]


def carry_out(connection, write):
    statements = write.statements()
    if write.dialect != "snowflake" and write.strategy.type in COMPARED:
        compared = ComparedWrite(write)
        connection.execute(f"DROP TABLE IF EXISTS c; CREATE TABLE c AS {compared.changes_query()}")
        fates = [fate for (fate,) in connection.execute("SELECT sl_change FROM c").fetchall()]
        first = [compared.first_statement()]
        statements = first if write.first_write else compared.statements("c", fates)
    for statement in statements:
        connection.execute(statement)


@pytest.mark.parametrize("name", get_args(StrategyName))
@settings(max_examples=25)
@given(deliveries=deliveries, on=st.sampled_from(["TARGET", "SOURCE_AND_TARGET"]), data=st.data())
def test_strategy_means_what_the_manual_says(database, name, deliveries, on, data):
    connection, dialects = database
    dialect = data.draw(st.sampled_from(dialects))
    # Only Snowflake's tables are ever written by position.
    columns = data.draw(st.sampled_from([COLUMNS, None])) if dialect == "snowflake" else COLUMNS
    strategy = WriteStrategy(type=name, key=("k", "k 2"), timestamp="ts", on=on)
    shape = ", ".join(f'"{column}" INTEGER' for column in COLUMNS)
    history = "".join(f", {column} TIMESTAMP" for column in history_columns(strategy))
    connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({shape}{history})")
    current = "sl_end_ts IS NULL AND sl_start_ts IS NOT NULL" if history else "true"
    expected = []
    for number, delivery in enumerate(deliveries):
        rows = [(*row, 10 * number + place) for place, row in enumerate(delivery)]
        inserts = "".join(f"INSERT INTO s VALUES {row};" for row in rows).replace("None", "NULL")
        connection.execute(f"DROP TABLE IF EXISTS s; CREATE TABLE s ({shape}); {inserts}")
        write = Write("t", "s", columns, strategy, dialect, ["k", "ts"], not number, "arrival")
        carry_out(connection, write)
        if on == "SOURCE_AND_TARGET" and (number == 0 or name in ALWAYS_THINNED):
            rows = newest_of_each_key(rows)
        expected = MEANINGS[name](expected, [(*row, True) for row in rows])

        stored = connection.execute(f'SELECT k, "k 2", ts, arrival, {current} FROM t ORDER BY 4')
        assert stored.fetchall() == sorted(expected, key=lambda row: row[3])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "UPSERT_BY_KEY"}, "needs writeStrategy.key"),
        ({"type": "SCD2", "key": "k"}, "needs writeStrategy.timestamp"),
        ({"type": "OVERWRITE_BY_PARTITION"}, "needs sink.partition"),
        ({"type": "DELETE_THEN_INSERT", "key": "other"}, "names other, which is not a column"),
    ],
)
def test_incomplete_strategy_says_what_it_lacks(keys, message):
    with pytest.raises(StrategyError, match=message):
        check_strategy(WriteStrategy(**keys), COLUMNS, ())
