"""What is particular to PostgreSQL: types, names, views, locks, and a server that goes away."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pytest

from starlake_dagster.errors import RunError
from tests.daemon import Deployment
from tests.engine.driving import FULL_REFRESH, attributes

pytestmark = pytest.mark.postgres

TEXTS = ["", "\\.", 'a "b", \\N\r\n\\.\nc', "NULL", "é{,}\\", None]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(postgres, words):
    return postgres.rows(
        f"SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT {words}%' AND state = 'active'"
    )


@contextmanager
def gate(postgres):
    """Yield a statement that blocks until the block ends."""
    with postgres.connect() as keeper:
        keeper.execute("SELECT 1, pg_advisory_lock(42)")
        yield "SELECT pg_advisory_xact_lock_shared(42)"


def test_any_text_and_nested_values_arrive_as_they_are(cli, project):
    box = {"type": "struct", "attributes": attributes(w="int", note="string")}
    columns = {
        "id": "int",
        "v": "string",
        "tags": {"array": True},
        "days": {"type": "timestamp", "array": True},
        "box": box,
        "any": "variant",
    }
    cli.project.application(timezone="Asia/Kolkata")
    cli.declare(columns, {"format": "JSON", "emptyIsNull": False})
    rows = [
        {
            "id": n,
            "v": text,
            "tags": TEXTS[:n],
            "days": ["2026-01-02 10:00:00"],
            "box": {"w": n, "note": text},
            "any": {"k": [text]},
        }
        for n, text in enumerate([*TEXTS, "x"])
    ]
    cli.load("\n".join(map(json.dumps, [*rows, {"id": 9}])))

    stored = project.rows(
        'SELECT id, v, tags, days[1]::text, box, "any" FROM shop.items ORDER BY id'
    )
    expected = [
        (r["id"], r["v"], r["tags"], "2026-01-02 04:30:00+00", r["box"], r["any"]) for r in rows
    ]
    assert stored == [*expected, (9, None, None, None, None, None)]


def test_lone_column_may_hold_the_marker_that_ends_a_copy(cli):
    cli.declare({"v": "string"}, {"format": "JSON"})
    cli.load("\n".join(json.dumps({"v": text}) for text in ("\\.", None, "z")))

    assert cli.items() == [("\\.",), ("z",), (None,)]


@pytest.mark.parametrize("kind", ["POSITION", "XML", "PARQUET"])
def test_every_format_loads(cli, project, kind):
    columns = {
        "id": {"type": "int", "position": {"first": 0, "last": 0}},
        "name": {"position": {"first": 1, "last": 1}},
    }
    cli.declare(columns, {"format": kind, "withHeader": False, "options": {"rowTag": "row"}})
    duckdb.sql("SELECT 1 AS id, 'a' AS name").write_parquet(str(project.root / "rows"))
    content = {
        "POSITION": "1a\n",
        "XML": "<all><row><id>1</id><name>a</name></row></all>",
        "PARQUET": (project.root / "rows").read_bytes(),
    }
    cli.load(content[kind])

    assert cli.items() == [(1, "a")]


def test_names_in_any_case_mean_what_they_would_unquoted_and_sql_is_not_translated(cli, project):
    long = "c" * 70
    strategy = {"type": "SCD2", "key": ["ID"], "timestamp": "Seen At", "startTs": "Since"}
    cli.declare(
        {"Id": "int", "Seen At": "int", long: "int"}, {"writeStrategy": strategy}, rename="Items"
    )
    cli.load(f"Id,Seen At,{long}\n1,1,7\n")
    cli.load(f"Id,Seen At,{long}\n1,2,9\n")
    project.task(
        "mart.t",
        f"SELECT Id, {long} / 2 AS half, '100%' ~ '%$' AS ok FROM shop.Items WHERE sl_end_ts IS NULL AND Since <= now()",
    )
    cli.ok("transform", "--name", "mart.t")

    assert project.rows("FROM mart.t") == [(1, 4, True)]


def test_value_that_postgres_refuses_fails_its_file_alone(cli):
    cli.declare(metadata={"format": "JSON"})
    cli.deliver('{"id": 2, "name": "b"}\n', "items-2.json", age=10)

    assert "items-1.json was not loaded" in cli.refuse(
        '{"id": 1, "name": "a\\u0000"}\n{"id": "\\u0000"}\n', "items-1.json"
    )
    assert cli.items() == [(2, "b")]


def test_rebuilt_table_keeps_its_grants_and_the_views_that_still_fit(cli, project, postgres):
    cli.declare()
    cli.load("id,name\n1,a\n")
    postgres.rows(
        "CREATE VIEW names AS SELECT name FROM shop.items; CREATE VIEW again AS TABLE names; GRANT SELECT ON shop.items, again TO PUBLIC"
    )
    cli.declare({"id": "string", "name": "string"})
    cli.refresh()
    assert project.rows("FROM again") == [("a",)]
    assert (
        len(
            project.rows(
                "FROM information_schema.table_privileges WHERE grantee = 'PUBLIC' AND table_schema IN ('shop', 'public')"
            )
        )
        == 2
    )

    cli.declare({"id": "string"})
    assert "the view public.names does not fit" in cli.fails("load", env=FULL_REFRESH)
    assert cli.items() == [("1", "a")]
    postgres.rows("DROP VIEW names CASCADE")
    cli.refresh()
    assert cli.items() == [("1",)]


def test_expectation_cannot_write(cli, project):
    project.write(
        "metadata/expectations/c.j2",
        "{% macro wipe() %}SELECT 0; DELETE FROM sl_this{% endmacro %}",
    )
    cli.declare(expectations=[{"expect": "wipe()", "failOnError": False}])
    cli.deliver("id,name\n1,a\n")

    assert not cli.step().result.expectations[0].passed
    assert cli.items() == [(1, "a")]


def test_second_run_of_a_table_waits_while_other_tables_go_ahead(cli, project, postgres):
    project.table("shop.others")
    cli.deliver("id,name\n1,a\n")
    cli.deliver("id,name\n2,b\n", "others.csv")
    with ThreadPoolExecutor() as pool:
        with gate(postgres) as blocking:
            cli.declare(postsql=[blocking])
            first = pool.submit(cli.step, "shop.items")
            wait_until(lambda: is_running(postgres, "pg_advisory_xact"))
            second = pool.submit(cli.step, "shop.items")
            wait_until(lambda: is_running(postgres, "pg_advisory_xact_lock("))
            assert cli.step("shop.others").result.load.accepted == 1

        assert sum(run.result().status == "written" for run in (first, second)) == 1
    assert cli.items() == [(1, "a")]


def test_incremental_transform_waits_for_rows_that_are_stamped_and_not_committed(
    cli, project, postgres
):
    columns = {"id": "int", "loaded_at": {"type": "timestamp", "script": "current_timestamp"}}
    since, until = "loaded_at >= {{sl_data_interval_start}}", "loaded_at < {{sl_data_interval_end}}"
    sql = f"SELECT id FROM shop.items WHERE {since} AND {until}"
    project.task("mart.log", sql, writeStrategy={"type": "APPEND"})
    cli.declare(columns)
    cli.load("id\n1\n", "items-1.csv"), cli.deliver("id\n2\n", "items-2.csv")

    def transform():
        return Deployment(project.root, runner="native").materialize("mart.log").success

    with ThreadPoolExecutor() as pool, gate(postgres) as blocking:
        cli.declare(columns, postsql=[blocking])
        pool.submit(cli.step, "shop.items")
        wait_until(lambda: is_running(postgres, "pg_advisory_xact"))
        time.sleep(1)  # An interval ends on a whole second.
        reader = pool.submit(transform)
        wait_until(
            lambda: is_running(postgres, "pg_advisory_xact_lock_shared(_____") or reader.done()
        )

    assert (reader.result(), project.rows("FROM mart.log ORDER BY ALL")) == (True, [(1,), (2,)])


def test_first_runs_in_an_empty_database_do_not_collide(cli, project):
    start = threading.Barrier(6)

    def run(number):
        start.wait()
        return cli.step(f"mart.t{number}").result.table.preview

    for number in range(6):
        project.task(f"mart.t{number}", f"SELECT {number} AS n")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, range(6))) == [((str(number),),) for number in range(6)]


def test_load_cut_off_by_a_restart_loses_and_doubles_nothing(cli, postgres):
    cli.declare()
    cli.load("id,name\n1,a\n", "items-1.csv")
    cli.deliver("id,name\n2,b\nx,bad\n", "items-2.csv", age=20)
    cli.deliver("id,name\n3,c\n", "items-3.csv", age=10)
    with ThreadPoolExecutor() as pool, gate(postgres) as blocking:
        cli.declare(postsql=[blocking])
        running = pool.submit(cli.step, "shop.items")
        wait_until(lambda: is_running(postgres, "pg_advisory_xact"))
        postgres.server.stop()
        postgres.server.start()
        assert running.result().status == "written"

    assert (cli.items(), len(cli.rejected())) == ([(1, "a"), (2, "b"), (3, "c")], 1)


@pytest.mark.parametrize("fault", ["password", "password in the url", "port", "url"])
def test_connection_that_fails_says_why_without_the_password_and_moves_no_file(
    cli, project, postgres, fault
):
    url = postgres.options["url"]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options, words = {
            "password": ({}, "password authentication failed"),
            "password in the url": (
                {"url": f"{url}?password=pw%261"},
                "password authentication failed",
            ),
            "port": (
                {"url": f"jdbc:postgresql://127.0.0.1:{unused.getsockname()[1]}/x"},
                "up and reachable",
            ),
            "url": ({"url": url.replace("//", "//me:pw&1@")}, "not of the form"),
        }[fault]
        project.application(
            connections={
                "db": {"type": "jdbc", "options": postgres.options | {"password": "pw&1"} | options}
            }
        )
        cli.declare()
        cli.deliver("id,name\n1,a\n")
        with pytest.raises(RunError, match=words) as caught:
            cli.step("shop.items")

    assert "pw" not in str(caught.value)
    assert (caught.value.retryable, cli.files("stage")) == (fault == "port", ["items.csv"])
