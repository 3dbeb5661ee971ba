"""Tables made anew: loads from their archive, and transforms from their query."""

import os
import shutil

import pytest

from tests.engine.driving import FULL_REFRESH, duckdb_only

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
UPSERT = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}
OVERWRITE = {"writeStrategy": {"type": "OVERWRITE"}}
APPEND = {"type": "APPEND"}


def forget_everything(cli):
    cli.execute("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")


def archived(cli, name):
    return cli.project.root / "datasets/archive/shop" / name


@pytest.mark.parametrize("database_lost", [False, True])
def test_deliveries_come_back_in_their_order_even_two_of_one_name(cli, database_lost):
    cli.declare(metadata=UPSERT)
    for name, age, rows in [
        ("z", 10, "1,a\n2,a\n3,a\nx,bad"),
        ("z", 10, "2,b\n3,b"),
        ("late", 900, "3,c\n4,c"),
    ]:
        cli.deliver(f"id,name\n{rows}\n", f"items-{name}.csv", age)
        cli.ok("load")
    if database_lost:
        forget_everything(cli)
    cli.deliver("id,name\n4,d\n", "items-waiting.csv", age=2000)
    cli.refresh()
    cli.refresh()

    assert cli.items() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
    assert len(cli.rejected()) == 1
    assert cli.writes("rebuilt")[-2:] == [(True,), (True,)]


def test_plain_archive_is_the_clis_and_the_journal_orders_it_when_times_are_lost(cli):
    cli.declare(metadata=UPSERT)
    cli.load("id,name\n1,old\n", "items-2.csv")
    cli.load("id,name\n1,new\n", "items-1.csv")
    assert cli.files("archive") == ["items-1.csv", "items-2.csv"]
    os.utime(archived(cli, "items-1.csv"), (1, 1))
    cli.declare({"id": "string", "name": "string"}, UPSERT)
    cli.refresh()

    assert cli.items() == [("1", "new")]


def test_groups_and_adaptive_choices_are_replayed_as_they_were(cli):
    types = {"OVERWRITE": "fileSize > 0", "APPEND": "fileSize < 0"}
    cli.project.application(grouped=True)
    cli.declare(metadata={"writeStrategy": {"types": types}})
    cli.load("id,name\n1,a\n", "items-1.csv")
    cli.deliver("id,name\n2,b\n", "items-2.csv")
    cli.load("id,name\n3,c\n", "items-3.csv")
    forget_everything(cli)
    cli.declare(metadata={"writeStrategy": {"types": {"APPEND": "fileSize > 0"}}})
    cli.refresh()

    assert cli.items() == [(2, "b"), (3, "c")]


def test_history_keeps_its_periods(cli, project):
    cli.declare(
        {"id": "int", "v": "int"},
        {"writeStrategy": {"type": "SCD2", "key": ["id"], "timestamp": "v"}},
    )
    cli.load("id,v\n1,1\n")
    cli.load("id,v\n1,3\n1,2\n")
    before = cli.items()
    cli.refresh()

    assert cli.items() == before
    assert project.rows("SELECT v FROM shop.items WHERE sl_end_ts IS NULL") == [(3,)]


def test_old_table_stays_if_a_file_no_longer_loads_and_withdrawing_that_file_leaves_it_out(cli):
    cli.declare()
    cli.load("id,name\n1,a\n", "items-1.csv")
    cli.load("id,name\n2,5\n", "items-2.csv")
    cli.declare({"id": "int", "name": "int"})

    message = cli.fails("load", env=FULL_REFRESH)
    assert "items-1.csv cannot be loaded again" in message
    assert "withdraw: [1]" in message
    cli.declare(postsql=["SELECT nothing"])
    assert "is left as it was" in cli.fails("load", env=FULL_REFRESH)
    assert cli.items() == [(1, "a"), (2, "5")]
    cli.declare({"id": "int", "name": "int"})
    assert cli.step(withdraw=(1,)).status == "written"
    assert cli.items() == [(2, 5)]


def test_missing_delivery_is_refused_until_it_is_put_back(cli):
    cli.declare()
    cli.load("id,name\n1,a\n")
    archived(cli, "items.csv").unlink()
    cli.load("id,name\n2,b\n")

    assert f"lacks {archived(cli, 'items.csv')}." in cli.fails("load", env=FULL_REFRESH)
    archived(cli, "items.csv").write_text("id,name\n1,a\n")
    cli.refresh()
    assert cli.items() == [(1, "a"), (2, "b")]


def test_table_without_an_archive_is_refused_until_it_is_dropped_and_delivered_again(cli):
    cli.project.application(archive=False)
    cli.declare()
    cli.load("id,name\n1,a\n", "items-1.csv")
    cli.deliver("id,name\n1,a\n", "items-1.csv")
    cli.deliver("id,name\n2,b\n", "items-2.csv")

    assert "`archive` is off" in cli.fails("load", env=FULL_REFRESH)
    assert cli.items() == [(1, "a")]
    cli.execute("DROP TABLE shop.items")
    cli.refresh()
    assert cli.items() == [(1, "a"), (2, "b")]
    assert cli.writes("rebuilt")[-1] == (True,)


def test_overwritten_table_needs_only_its_last_delivery_that_held_anything(cli):
    cli.declare(metadata=OVERWRITE)
    for number, content in enumerate(["id,name\n1,a\n", "id,name\n2,b\n", "\n"]):
        cli.load(content, f"items-{number}.csv")
    archived(cli, "items-0.csv").unlink()
    cli.declare({"id": "int"}, OVERWRITE)
    cli.refresh()
    assert cli.items() == [(2,)]

    shutil.rmtree(archived(cli, ""))
    assert "would lose" in cli.fails("load", env=FULL_REFRESH)
    cli.deliver("id\n3\n")
    cli.refresh()
    assert cli.items() == [(3,)]


def test_transform_starts_from_nothing_with_its_present_columns(cli, project):
    transform = ("transform", "--name", "mart.t")
    project.task("mart.t", "SELECT 7 AS n", writeStrategy=APPEND)
    project.task("mart.v", "SELECT n FROM mart.t", sink={"materializedView": "VIEW"})
    cli.ok(*transform)
    cli.ok("transform", "--name", "mart.v")
    sql = "SELECT coalesce(max(n), 0) + 0.5 AS n, 'x' AS tag FROM mart.t"
    project.task("mart.t", sql, writeStrategy=APPEND, postsql=["SELECT nothing"])
    assert "full_refresh" in cli.fails(*transform)
    cli.fails(*transform, env=FULL_REFRESH)
    assert project.rows("FROM mart.t") == [(7,)]

    project.task("mart.t", sql, writeStrategy=APPEND)
    cli.ok(*transform, env=FULL_REFRESH)
    assert project.rows("FROM mart.t") == [(0.5, "x")]
    assert project.rows("FROM mart.v") == [(0.5,)]


def test_script_must_create_its_table_again(cli, project):
    transform = ("transform", "--name", "mart.t")
    project.task(
        "mart.t",
        "CREATE TABLE IF NOT EXISTS t (n INTEGER); INSERT INTO t VALUES (1)",
        parseSQL=False,
    )
    cli.ok(*transform)
    cli.ok(*transform, env=FULL_REFRESH)
    project.task("mart.t", "SELECT 1", parseSQL=False)

    assert "does not create mart.t" in cli.fails(*transform, env=FULL_REFRESH)
    assert project.rows("FROM mart.t") == [(1,)]


@duckdb_only
def test_second_writer_of_a_table_neither_wipes_the_first_nor_doubles_itself(cli, project):
    transform = ("transform", "--name", "shop.extra")
    cli.declare()
    project.task("shop.extra", "SELECT 2 AS id, 'b' AS name", table="items", writeStrategy=APPEND)
    cli.load("id,name\n1,a\n")
    cli.ok(*transform)

    assert "-- depends_on: shop.items" in cli.fails(*transform, env=FULL_REFRESH)
    sql = "-- depends_on: shop.items\nSELECT 2 AS id, 'b' AS name"
    project.task("shop.extra", sql, table="items", writeStrategy=APPEND)
    cli.refresh()
    cli.ok(*transform, env=FULL_REFRESH)
    assert cli.items() == [(1, "a"), (2, "b")]


def test_table_older_than_the_journal_does_not_shrink_until_it_is_dropped(cli, project):
    cli.declare()
    cli.execute(
        "CREATE SCHEMA shop; CREATE TABLE shop.items AS SELECT 1 AS id, 'a' AS name UNION SELECT 2, 'b'"
    )
    project.write("datasets/archive/shop/items.csv", "id,name\n2,b\n")
    cli.load("id,name\n3,c\n")

    assert "from 3 rows to 2" in cli.fails("load", env=FULL_REFRESH)
    assert len(cli.items()) == 3
    cli.execute("DROP TABLE shop.items")
    cli.refresh()
    assert cli.items() == [(2, "b"), (3, "c")]


def test_corrected_archived_file_keeps_its_place_when_the_database_is_lost_later(cli):
    cli.declare(metadata=UPSERT)
    for name, age, rows in [("1", 900, "1,old\n2,typo"), ("2", 800, "1,new")]:
        cli.deliver(f"id,name\n{rows}\n", f"items-{name}.csv", age)
        cli.ok("load")
    archived(cli, "items-1.csv").write_text("id,name\n1,old\n2,mended\n")
    cli.refresh(), forget_everything(cli), cli.refresh()
    assert cli.project.rows("FROM shop.items ORDER BY ALL") == [(1, "new"), (2, "mended")]


@pytest.mark.parametrize("loader", ["spark", "native"])
def test_scripts_see_the_time_of_the_first_load_again(cli, loader):
    scripts = {
        "stamp": {"type": "timestamp", "script": "current_timestamp"},
        "called": {"type": "timestamp", "script": "NOW ()"},
        "words": {"script": "'now() or current_date'"},
        "today": {"type": "boolean", "script": "current_date = CAST(now() AS DATE)"},
    }
    cli.declare({"id": "int", **scripts}, {"loader": loader})
    cli.load("id\n1\n", "items-1.csv"), cli.load("id\n2\n", "items-2.csv")
    query = "SELECT stamp::TEXT, stamp = called, words, today FROM shop.items ORDER BY id"
    first, second = cli.project.rows(query)
    assert (first[0] < second[0], first[1:]) == (True, (True, "now() or current_date", True))

    cli.refresh()

    assert cli.project.rows(query) == [first, second]
