"""Readers, backups and other roles that use the database while a step writes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.driving import FULL_REFRESH, LOAD
from tests.postgres.guests import (
    UPSERT,
    VIEW,
    build,
    connect_through,
    load,
    new_role,
    read_as,
    transform,
)
from tests.postgres.server import PASSWORD, USER
from tests.postgres.test_native_runner import gate, is_running, wait_until

pytestmark = pytest.mark.postgres


def is_waiting(postgres, program):
    return postgres.rows(
        "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) "
        f"WHERE NOT granted AND locktype = 'relation' AND application_name = '{program}'"
    )


@pytest.mark.parametrize(
    ("sql", "keys"),
    [("SELECT 2 AS a, 3 AS b", {}), ("SELECT 2 AS a", {"postsql": ["ALTER TABLE t ADD b INT"]})],
    ids=["our change", "a hook's"],
)
def test_change_behind_an_idle_reader_names_it_and_holds_no_other_reader_up(
    cli, postgres, monkeypatch, sql, keys
):
    build(cli, "mart.t", "SELECT 1 AS a")
    with ThreadPoolExecutor() as pool, postgres.connect() as idle, idle.transaction():
        idle.execute("TABLE mart.t")
        with monkeypatch.context() as patch:
            patch.setenv("SL_DAGSTER_POSTGRES_WAIT_SECONDS", "0")
            message = transform(cli, "mart.t", sql, **keys).err
        assert f"process {idle.info.backend_pid}, user {USER}, idle in transaction" in message

        patient = pool.submit(cli.step, "mart.t")
        wait_until(lambda: is_waiting(postgres, "dagster-starlake"))
        assert postgres.rows("TABLE mart.t") == [(1,)]

    assert patient.result().result.table.preview[0][0] == "2"


def test_views_that_read_each_other_can_change_at_the_same_time(cli, project, postgres):
    build(cli, "mart.low", "SELECT 0 AS n", **VIEW)
    build(cli, "mart.high", "SELECT n FROM mart.low", **VIEW)
    for number, kind in enumerate(["bigint", "int"] * 2, 1):
        project.task("mart.low", f"SELECT {number}::{kind} AS n", **VIEW)
        project.task("mart.high", f"SELECT n + {number} AS n FROM mart.low", **VIEW)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: cli.step(name), ["mart.low", "mart.high"]))

        assert postgres.rows("TABLE mart.high") == [(2 * number,)]


@pytest.mark.parametrize("kind", ["int", "string"], ids=["same columns", "new type"])
def test_backup_that_starts_during_a_full_refresh_holds_the_rows(cli, postgres, kind):
    cli.declare()
    load(cli, "id,name\n1,kept\n")
    with ThreadPoolExecutor() as pool:
        with gate(postgres) as blocking:
            cli.declare({"id": kind, "name": "string"}, postsql=[blocking])
            refresh = pool.submit(cli, *LOAD, env=FULL_REFRESH)
            wait_until(lambda: is_running(postgres, "pg_advisory_xact"))
            dump = postgres.dump("--table=shop.items")
            wait_until(lambda: dump.poll() is not None or is_waiting(postgres, "pg_dump"))
        assert "1\tkept" in dump.communicate()[0]

    assert ("backup (pg_dump" in refresh.result().err) == (kind == "string")
    cli.refresh()
    assert cli.items() == [(1 if kind == "int" else "1", "kept")]


def test_role_of_the_pre_actions_does_everything_in_each_run(cli, project, postgres):
    owner = new_role(postgres)
    login = new_role(postgres, f"LOGIN NOINHERIT PASSWORD '{PASSWORD}' IN ROLE {owner}")
    postgres.rows(f"GRANT CREATE ON DATABASE {postgres.name} TO {owner}")
    connect_through(project, postgres, user=login, preActions=f"SET ROLE {owner}")
    cli.declare(metadata=UPSERT)
    for name in "ab":
        assert load(cli, f"id,name\n1,{name}\n").err == ""
        build(cli, "mart.t", "SELECT name FROM shop.items")

    assert postgres.rows("TABLE mart.t") == [("b",)]
    owners = (
        "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname IN ('shop', 'mart', 'audit')"
    )
    assert postgres.rows(owners) == [(owner,)]


def test_ordinary_user_leaves_the_view_of_another_alone(cli, project, postgres, analyst):
    login = new_role(postgres, f"LOGIN PASSWORD '{PASSWORD}'")
    postgres.rows(f"GRANT CREATE ON DATABASE {postgres.name} TO {login}")
    connect_through(project, postgres, user=login)
    acl = [{"role": "viewer", "grants": [analyst]}]
    build(cli, "mart.t", "SELECT 1 AS a, 2 AS b", acl=acl)
    build(cli, "mart.ours", "SELECT a FROM mart.t", **VIEW)
    postgres.rows("CREATE VIEW theirs AS SELECT b FROM mart.t")
    build(cli, "mart.t", "SELECT 3 AS b, 4::bigint AS a", acl=acl)
    assert postgres.rows("SELECT * FROM mart.ours, theirs") == [(4, 3)]

    retyping = "SELECT 'x' AS b, 4::bigint AS a"
    assert "view public.theirs reads what must change" in transform(cli, "mart.t", retyping).err
    postgres.rows("DROP VIEW theirs")
    build(cli, "mart.t", retyping, acl=acl)
    assert read_as(postgres, analyst, "TABLE mart.t") == [("x", 4)]
