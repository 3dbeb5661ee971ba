"""Random selections run in a branch, hooks included, and production stays as it was."""

import random

from tests.cli.running import run, slow_on_both_databases

ASSETS = ["shop.orders", "mart.big", "mart.seen", "kpi.total", "kpi.script"]


def write_transforms(project, limit):
    log = "INSERT INTO ops.log SELECT count(*) FROM {}"
    project.task(
        "mart.big",
        f"SELECT * FROM orders WHERE id > {limit}",
        presql=["DELETE FROM ops.log WHERE n > 100"],
        postsql=[log.format("big")],
        expectations=[{"expect": "all_in('shop.orders')", "failOnError": True}],
    )
    project.task("mart.seen", "SELECT * FROM mart.big", sink={"materializedView": "VIEW"})
    project.task("kpi.total", "SELECT CAST(count(*) AS INT) AS n FROM mart.seen")
    script = "DROP TABLE IF EXISTS kpi.script; CREATE TABLE kpi.script AS SELECT * FROM kpi.total"
    project.task("kpi.script", f"{script}; UPDATE ops.log SET n = n + 1", parseSQL=False)


def production(project):
    """Every row of every table outside the branches, the journal's too, and every file."""
    names = project.rows(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables "
        "WHERE table_schema NOT IN ('pg_catalog', 'information_schema') "
        "AND strpos(table_schema, '__') = 0"
    )
    tables = {name: sorted(map(repr, project.rows(f"FROM {name}"))) for (name,) in names}
    paths = (path for part in ("incoming", "datasets") for path in (project.root / part).rglob("*"))
    kept = (path for path in paths if not path.name.startswith("duckdb.db"))
    return tables, {
        path: path.is_dir() or (path.read_bytes(), path.stat().st_mtime) for path in kept
    }


@slow_on_both_databases
def test_random_selections_in_a_branch_change_nothing_in_production(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "native")
    project.write(
        "metadata/expectations/checks.j2",
        "{% macro all_in(other) %}SELECT count(*) FROM sl_this "
        "WHERE id NOT IN (SELECT id FROM {{ other }}){% endmacro %}",
    )
    hooks = ["CREATE SCHEMA IF NOT EXISTS ops", "CREATE TABLE IF NOT EXISTS ops.log (n INT)"]
    project.table("shop.orders", presql=hooks, postsql=["INSERT INTO ops.log VALUES (500)"])
    project.write("incoming/shop/orders-1.csv", "id,name\n1,a\n2,b\n")
    write_transforms(project, 0)
    assert run("run", *ASSETS).exit_code == 0
    project.write("datasets/stage/shop/orders-2.csv", "id,name\n3,c\n", age=400)
    project.write("incoming/shop/orders-3.csv", "id,name\n4,d\n", age=200)
    before, choices = production(project), random.Random(32)
    assert {"ops.log", "kpi.script"} < before[0].keys()

    for _ in range(10):
        write_transforms(project, choices.randrange(3))
        terms = [choices.choice(["{}", "{}+", "+{}"]).format(name) for name in ASSETS]
        flags = choices.choice([[], ["--full-refresh"]])
        selection = choices.sample(terms, choices.randint(1, 2))
        result = run("run", *selection, "--branch", choices.choice(["one", "two"]), *flags)
        assert result.exit_code == 0, result.output
        assert production(project) == before, selection

    write_transforms(project, 1)
    assert run("run", "shop.orders+", "--branch", "one").exit_code == 0
    assert project.rows("FROM kpi__one.script") == [(3,)]
    for name in ("one", "two"):
        assert run("branches", "--drop", name).exit_code == 0
    assert production(project) == before
