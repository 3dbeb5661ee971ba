"""What `run` selects, and what it refuses before anything has run."""

import pytest

from starlake_dagster.engine_cli import main_native
from starlake_dagster.model.plan import dotted
from starlake_dagster.planning.graph.selection import assets_selected
from starlake_dagster.planning.planner import load_plan
from tests.cli.running import run


@pytest.fixture
def shop(project, monkeypatch):
    project.table("shop.orders")
    project.task("kpi.a", "SELECT * FROM shop.orders, outside.rates", tags=["core"])
    project.task("kpi.été", "SELECT * FROM kpi.a")
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    return project


@pytest.mark.parametrize(
    ("selection", "named", "others"),
    [
        ("shop.orders+", ["shop.orders"], ["kpi.a", "kpi.été"]),
        ("+KPI.A", ["kpi.a"], ["shop.orders"]),
        ("kpi.* shop/orders", ["shop.orders"], ["kpi.a", "kpi.été"]),
        ('kpi/a,key:"kpi/été"\n', ["kpi.a", "kpi.été"], []),
        ("tag:core", [], ["kpi.a"]),
        ("outside.rates+", [], ["kpi.a", "kpi.été"]),
        ("", [], []),
    ],
)
def test_selection(shop, selection, named, others):
    found = assets_selected(load_plan(shop.root), selection)

    assert [dotted(key) for key, exact in found.items() if exact] == named
    assert [dotted(key) for key, exact in found.items() if not exact] == others


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop.order"], "Did you mean shop.orders?"),
        (["outside.rates"], "write outside.rates+"),
        (["--from", "June"], "is not a date"),
        (["--to", "2026-06-01"], "--to needs --from"),
        (["--from", "2026-06-02", "--to", "2026-06-01"], "is not before"),
        (["--from", "2026-06-02", "--full-refresh"], "builds all time"),
        ([""], "nothing was run"),
    ],
)
def test_nothing_runs(shop, arguments, message):
    result = run("run", *arguments)

    assert (message in result.output, result.exit_code) == (True, int(arguments != [""]))
    assert not (shop.root / "datasets/duckdb.db").exists()


def test_mistyped_environment_stops_every_command(shop, monkeypatch, capsys):
    shop.yaml("env.DEV", env={})
    waiting = shop.write("datasets/stage/shop/orders.csv", "id,name\n1,a\n")
    monkeypatch.setenv("SL_ENV", "dev")

    for command in ("run", "validate", "graph", "test", "export", "branches"):
        result = run(command)
        assert (result.exit_code, "Did you mean DEV?" in result.output) == (1, True), command
    assert (main_native(["load"]), waiting.exists()) == (1, True)
    assert "Did you mean DEV?" in capsys.readouterr().err


@pytest.mark.slow
def test_advice_on_a_failed_check_can_be_followed_with_a_flag(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    project.write("metadata/expectations/a.j2", "{% macro bad() %}SELECT 1{% endmacro %}")
    project.task("kpi.a", "SELECT 1 AS n", expectations=[{"expect": "bad()", "failOnError": True}])
    project.task("kpi.b", "FROM kpi.a")
    assert "1 failed, 1 not run" in run("run").stdout
    assert "bad warns" in run("run", "kpi.a", "--ignore-failed-checks").stdout

    assert "ignore_failed_checks is --ignore-failed-checks" in run("run", "kpi.b").stderr
    assert run("run", "kpi.b", "--ignore-failed-checks").exit_code == 0
    assert project.rows("FROM kpi.b") == [(1,)]

    said = run("run", "kpi.a").stderr
    assert "kpi.a was written, since it failed bad() before this run" in said
    assert "The table was written. It fails the check bad. The query returned 1." in said


@pytest.mark.slow
def test_history_is_redone_only_where_the_asset_is_named(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    by_day = {"type": "DELETE_THEN_INSERT", "key": ["day"]}
    snapshot = "SELECT DATE '{{sl_start_day}}' AS day, n FROM kpi.now"
    project.task("kpi.past", snapshot, schedule="daily", writeStrategy=by_day)
    day, first = (
        ("--from", "2026-06-01", "--to", "2026-06-01"),
        "SELECT n FROM kpi.past WHERE day = '2026-06-01'",
    )
    for n, arguments, kept in (
        (1, ("+kpi.past", *day), 1),
        (2, ("kpi.*", *day), 1),
        (3, ("kpi.now+", "--full-refresh"), 1),
        (4, ("+kpi.past", *day), 4),
    ):
        project.task("kpi.now", f"SELECT {n} AS n")
        assert run("run", *arguments).exit_code == 0
        assert project.rows(first) == [(kept,)], arguments
