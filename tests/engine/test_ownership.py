"""Only the database that owns a landing folder and an archive moves files there."""

import pytest

from tests.cli.running import run
from tests.projects import rows_of

DEV = {"SL_ENV": "DEV"}


@pytest.fixture
def shop(cli, project):
    """Production has loaded one file, and another has landed. DEV changes only the database."""
    url = "jdbc:duckdb:{{SL_ROOT}}/{{place}}/duckdb.db"
    project.application(
        connections={"db": {"type": "jdbc", "options": {"url": url}}}, datasets="{{data}}"
    )
    project.yaml("env", env={"place": "datasets", "data": "datasets", "landing": "incoming"})
    project.yaml("env.DEV", env={"place": "dev/datasets"})
    project.domain("shop", {"directory": "{{SL_ROOT}}/{{landing}}/shop"})
    cli.declare()
    cli.load("id,name\n1,a\n", "items-1.csv")
    project.write("incoming/shop/items-2.csv", "id,name\n2,b\n")
    return project


def take_in(cli, env=None):
    cli.ok("stage", env=env)
    cli.ok("load", env=env)


@pytest.mark.parametrize("is_noted", [True, False], ids=["noted", "from an earlier release"])
@pytest.mark.parametrize("own", [{}, {"data": "dev/datasets"}], ids=["shared", "own archive"])
def test_other_database_is_refused_until_it_has_folders_of_its_own(cli, shop, own, is_noted):
    shop.yaml("env.DEV", env={"place": "dev/datasets"} | own)
    if not is_noted:
        (shop.root / "datasets/archive/shop/.order/items.owner").unlink()
    for verb in ("stage", "load"):
        assert "may not take them" in cli.fails(verb, env=DEV)

    shop.yaml("env.DEV", env={"place": "dev/datasets", "data": "dev/datasets", "landing": "dev/in"})
    shop.write("dev/in/shop/items-test.csv", "id,name\n9,test\n")
    take_in(cli, DEV)
    take_in(cli)
    assert rows_of(shop.root / "dev", "FROM shop.items") == [(9, "test")]
    assert cli.items() == [(1, "a"), (2, "b")]


def test_database_that_has_moved_takes_its_files_over(cli, shop):
    (shop.root / "dev/datasets").mkdir(parents=True)
    (shop.root / "datasets/duckdb.db").rename(shop.root / "dev/datasets/duckdb.db")
    assert "deliveries shop.items --take-over" in cli.fails("stage", env=DEV)

    taken = run("deliveries", "shop.items", "--take-over", "--root", shop.root, "--env", "DEV")
    assert taken.exit_code == 0, taken.output
    take_in(cli, DEV)
    assert rows_of(shop.root / "dev", "FROM shop.items ORDER BY ALL") == [(1, "a"), (2, "b")]
    assert "may not take them" in cli.fails("load")


def test_project_folder_may_move(cli, shop):
    shop.root = shop.root.rename(shop.root.with_name("moved"))
    take_in(cli)

    assert cli.items() == [(1, "a"), (2, "b")]


def test_stand_in_for_a_warehouse_reads_files_where_they_lie(cli, project):
    project.application(connections={"db": {"type": "bigquery"}})
    cli.declare()
    places = ("datasets/archive", "datasets/stage", "incoming")
    files = [
        project.write(f"{place}/shop/items-{n}.csv", f"id,name\n{n},a\n", age=600 - n)
        for n, place in enumerate(places)
    ]
    for _ in range(2):
        take_in(cli)
        assert cli.items() == [(0, "a"), (1, "a"), (2, "a")]

    found = {path for place in places for path in (project.root / place).rglob("*.*")}
    assert found == set(files)
