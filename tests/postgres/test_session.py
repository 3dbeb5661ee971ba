"""Commands share a connection, and nothing else."""

from contextlib import closing
from pathlib import Path

import pytest

from starlake_dagster.warehouse.postgres.session import PostgresSession
from starlake_dagster.warehouse.postgres.warehouse import PostgresWarehouse
from tests.engine.driving import Log

pytestmark = pytest.mark.postgres
ROOT = Path()


@pytest.fixture
def session():
    with closing(PostgresSession(keep=True)) as session:
        yield session


def value(connection, expression):
    return connection.execute(f"SELECT {expression}").fetchone()[0]


def test_next_command_gets_the_connection_with_no_lock_table_or_setting(session, postgres):
    with session.connection(postgres.options, ROOT) as first:
        warehouse = PostgresWarehouse(first, postgres.options, "Asia/Tokyo", None)
        with warehouse.writing("shop", "items", Log()):
            for sql in (
                "SELECT pg_advisory_lock(7)",
                "CREATE TEMP TABLE t ()",
                "SET work_mem = '77MB'",
            ):
                warehouse.execute_project_sql(sql)
    assert postgres.rows("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
    with session.connection(postgres.options, ROOT) as second:
        assert second is first
        assert value(second, "to_regclass('t')") is None
        assert value(second, "current_setting('work_mem')") != "77MB"
        assert value(second, "current_setting('TimeZone')") == "UTC"
    session.close()
    assert first.closed


def test_connection_that_the_server_has_closed_is_replaced(session, postgres):
    with session.connection(postgres.options, ROOT) as first:
        process = value(first, "pg_backend_pid()")
    postgres.rows(f"SELECT pg_terminate_backend({process}, 30000)")
    with session.connection(postgres.options, ROOT) as second:
        assert value(second, "pg_backend_pid()") != process


def test_connection_is_not_kept_after_an_error_or_inside_a_transaction(session, postgres):
    with pytest.raises(KeyboardInterrupt), session.connection(postgres.options, ROOT) as failed:
        raise KeyboardInterrupt
    with session.connection(postgres.options, ROOT) as unfinished:
        unfinished.execute("BEGIN")
    assert (failed.closed, unfinished.closed) == (True, True)


def test_commands_at_the_same_time_have_a_connection_each(session, postgres):
    options = postgres.options
    with session.connection(options, ROOT) as outer, session.connection(options, ROOT) as inner:
        assert outer is not inner
    assert (outer.closed, inner.closed) == (True, False)


def test_transaction_of_many_writes_does_not_fill_the_servers_table_of_locks(postgres):
    held = []
    with postgres.connect() as connection:
        warehouse = PostgresWarehouse(connection, postgres.options, "UTC", None)
        with warehouse.writing("shop", "items", Log()):
            for number in range(130):
                result = warehouse.store_result("rows", f"SELECT {number} AS n -- the end")
                assert warehouse.query(f"TABLE {result}") == [(number,)]
                held += warehouse.query(
                    "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()"
                )
            result = warehouse.store_result("rows", "SELECT 0.5::float AS n")
            assert warehouse.query(f"TABLE {result}") == [(0.5,)]

    assert held[-1] == held[-20]
