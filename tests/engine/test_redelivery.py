"""Files that come again, to tables that group their files or choose a strategy for each."""

import os
import random

import pytest

from tests.engine.driving import FULL_REFRESH

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
REPLACE = {"sink": {"options": {"redelivery": "replace"}}}
FULL_OR_DELTA = {"types": {"OVERWRITE": 'group(1) == "full"', "APPEND": 'group(1) == "delta"'}}
NO_NAME_Z = "{% macro no_z() %}SELECT count(*) FROM sl_this WHERE name = 'z'{% endmacro %}"
LOADED = "SELECT number FROM audit.dagster_deliveries WHERE fate = 'loaded' ORDER BY 1"


def declare_with_check(cli, metadata=None, **keys):
    cli.project.write("metadata/expectations/a.j2", NO_NAME_Z)
    cli.declare(metadata=metadata, expectations=[{"expect": "no_z()"}], **keys)


def load_together(cli, **files):
    for age, (name, rows) in enumerate(reversed(files.items()), 10):
        cli.deliver(f"id,name\n{rows}\n", f"items-{name}.csv", age=age)
    return cli("load")


@pytest.mark.parametrize("kind", ["APPEND", "OVERWRITE", "DELETE_THEN_INSERT"])
def test_group_that_is_sent_again_with_one_correction_keeps_its_other_files(cli, kind):
    cli.project.application(grouped=True)
    cli.declare(metadata={"writeStrategy": {"type": kind, "key": ["id"]}} | REPLACE)
    load_together(cli, a="1,a", b="1,b")
    assert load_together(cli, a="1,a", b="1,c").code == 0
    assert cli.items() == [(1, "a"), (1, "c")]
    cli.refresh()
    assert cli.items() == [(1, "a"), (1, "c")]


@pytest.mark.parametrize("repair", ["correct", "edit in place", "remove"])
def test_good_files_of_a_group_load_once_its_bad_file_is_repaired(cli, repair):
    cli.project.application(grouped=True)
    cli.declare(metadata={"writeStrategy": {"type": "OVERWRITE"}})
    assert "until that is corrected or removed" in load_together(cli, a="1,a", b="x,b").err
    assert cli("load").code == 1

    bad = cli.project.root / "datasets/ingesting/shop/items-b.csv"
    if repair == "correct":
        cli.deliver("id,name\n2,b\n", bad.name)
    elif repair == "edit in place":
        bad.write_text("id,name\n2,b\n")
    else:
        bad.unlink()
    cli.ok("load")
    assert cli.items() == [(1, "a"), *[(2, "b")] * (repair != "remove")]
    assert cli.files("ingesting") == []


def test_delta_from_before_a_full_file_is_still_known(cli):
    cli.declare(metadata={"writeStrategy": FULL_OR_DELTA} | REPLACE, pattern=r"items-([a-z]+).*")
    load_together(cli, full1="1,a"), load_together(cli, delta="2,b")
    load_together(cli, full2="1,a\n2,b"), load_together(cli, delta="2,b")
    assert cli.items() == [(1, "a"), (2, "b")]

    load_together(cli, delta="3,c")
    cli.step(withdraw=("items-full2.csv",))
    assert cli.items() == [(1, "a"), (3, "c")]


def test_correction_that_comes_with_another_file_doubles_nothing(cli):
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a", b="2,b")
    assert load_together(cli, a="1,A", c="3,c").code == 0
    assert cli.items() == [(1, "A"), (2, "b"), (3, "c")]


def test_correction_never_drops_the_rows_of_another_writer(cli):
    def other_writer(comment):
        sql = f"{comment}\nSELECT 9 AS id, 'z' AS name"
        cli.project.task("shop.extra", sql, table="items", writeStrategy={"type": "APPEND"})
        cli.ok("transform", "--name", "shop.extra")

    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a"), other_writer("")
    assert "writes the same table" in load_together(cli, a="1,A").err
    assert cli.items() == [(1, "a"), (9, "z")]

    other_writer("-- depends_on: shop.items"), cli.ok("load")
    cli.ok("transform", "--name", "shop.extra")
    assert cli.items() == [(1, "A"), (9, "z")]


def test_second_load_of_a_table_withdraws_once_the_first_has_made_it_anew(cli):
    cli.declare()
    follows = ["-- depends_on: shop.items\nSELECT 1"]
    cli.project.table("shop.more", rename="items", presql=follows)
    cli.deliver("id,name\n2,b\n", "more-1.csv"), cli.deliver("id,name\n3,c\n", "more-2.csv")
    load_together(cli, a="1,a")
    second = "shop.items.shop_more"
    assert "Give it a full refresh" in cli.step(second, withdraw=(2,)).message

    cli.step(full_refresh=True), cli.step(second, withdraw=(2,))
    assert cli.items() == [(1, "a"), (2, "b")]


def test_correction_with_no_archive_fails_alone(cli):
    cli.project.application(archive=False)
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a")
    assert "set `redelivery: add`" in load_together(cli, a="1,A", b="2,b").err
    assert cli.items() == [(1, "a"), (2, "b")]

    cli.declare(metadata={"sink": {"options": {"redelivery": "add"}}})
    cli.ok("load")
    assert cli.items() == [(1, "A"), (1, "a"), (2, "b")]


def test_empty_file_corrects_nothing(cli):
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a", b="2,b")
    assert "changes nothing" in cli.load("", "items-a.csv").err
    assert cli.items() == [(1, "a"), (2, "b")]

    load_together(cli, a="1,A")
    assert cli.items() == [(1, "A"), (2, "b")]
    cli.step(withdraw=(4,)), cli.refresh()
    assert cli.items() == [(1, "a"), (2, "b")]


def test_correction_with_more_bad_rows_than_good_ones_replaces_nothing(cli):
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a\n2,b\n3,c")
    assert "2 of its 3 rows are bad" in load_together(cli, a="1,A\nx,B\ny,C").err
    assert cli.items() == [(1, "a"), (2, "b"), (3, "c")]

    load_together(cli, a="1,A\n2,B\n3,C")
    assert cli.items() == [(1, "A"), (2, "B"), (3, "C")]


def test_withdrawn_correction_brings_back_all_that_it_replaced(cli):
    cli.declare()
    load_together(cli, a="1,a"), load_together(cli, a="2,b"), load_together(cli, b="9,x")
    assert "takes the place of all of those" in load_together(cli, a="3,c").err
    cli.declare(metadata=REPLACE), cli.ok("load")
    assert cli.items() == [(3, "c"), (9, "x")]
    load_together(cli, a="4,d")
    cli.declare(metadata={"sink": {"options": {"redelivery": "add"}}})
    load_together(cli, a="5,e")

    cli.step(withdraw=cli.project.rows(LOADED)[-2])
    assert cli.items() == [(3, "c"), (5, "e"), (9, "x")]
    cli.step(withdraw=cli.project.rows(LOADED)[-2])
    assert cli.items() == [(1, "a"), (2, "b"), (5, "e"), (9, "x")]


def test_archive_alone_knows_which_delivery_was_a_correction(cli):
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a"), load_together(cli, a="2,b")
    cli.execute("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE"), cli.refresh()
    assert cli.items() == [(2, "b")]


@pytest.mark.parametrize("archive", [True, False])
def test_failed_file_is_kept_when_the_next_one_has_its_name(cli, archive):
    cli.project.application(archive=archive)
    declare_with_check(cli)
    load_together(cli, a="1,a"), load_together(cli, a="2,b\n3,z")
    told = load_together(cli, a="4,d").err
    assert cli.items() == [(1, "a"), (4, "d")]
    kept = list(cli.project.root.glob("datasets/archive/shop/refused/*/items-a.csv"))
    assert len(kept) == archive
    if archive:
        assert str(kept[0]) in told
        cli.load(kept[0].read_text().replace("z", "c"), "items-a.csv"), cli.refresh()
        assert cli.items() == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]


def test_correction_of_an_overtaken_file_leaves_out_what_was_replaced(cli):
    declare_with_check(cli, {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}})
    assert "leave out of it the rows" in load_together(cli, a="1,old\n2,z", b="1,new").err
    assert load_together(cli, a="2,b").code == 0
    assert cli.items() == [(1, "new"), (2, "b")]


@pytest.mark.parametrize(
    ("repair", "rows"),
    [({"withdraw": (4, 3)}, [(1, "a")]), ({"withdraw": (4,), "publish_anyway": True}, [(2, "z")])],
)
def test_withdrawal_that_would_break_a_check_names_the_deliveries_that_remain(cli, repair, rows):
    declare_with_check(cli, {"writeStrategy": {"type": "OVERWRITE"}})
    load_together(cli, a="1,a"), load_together(cli, b="2,z"), load_together(cli, c="3,c")
    assert "remain are 3 (items-b.csv), 1 (items-a.csv)." in cli.step(withdraw=(4,)).message
    assert cli.items() == [(3, "c")]

    cli.step(**repair)
    assert cli.items() == rows


def test_withdrawal_passes_its_check_once_what_is_missing_is_delivered(cli):
    has_a = "{% macro has_a() %}SELECT 1 - sign(count(*)) FROM sl_this WHERE name = 'a'"
    cli.project.write("metadata/expectations/a.j2", has_a + "{% endmacro %}")
    cli.declare(expectations=[{"expect": "has_a()"}])
    load_together(cli, a="1,a", b="2,b")
    assert "deliver what is missing" in cli.step(withdraw=(1,)).message

    cli.deliver("id,name\n3,a\n", "items-c.csv")
    cli.step(withdraw=(1,))
    assert cli.items() == [(2, "b"), (3, "a")]


@pytest.mark.parametrize("is_dropped_first", [False, True])
def test_dropped_table_whose_deliveries_are_all_withdrawn_is_made_empty(cli, is_dropped_first):
    cli.declare()
    load_together(cli, a="1,a")
    if is_dropped_first:
        cli.execute("DROP TABLE shop.items"), cli.step(withdraw=(1,))
    else:
        cli.step(withdraw=(1,)), cli.execute("DROP TABLE shop.items"), cli.refresh()
    assert cli.items() == []

    load_together(cli, b="2,b")
    assert cli.items() == [(2, "b")]


STRATEGIES = [
    {"type": "APPEND"},
    {"type": "OVERWRITE"},
    {"type": "UPSERT_BY_KEY", "key": ["id"]},
    {"type": "DELETE_THEN_INSERT", "key": ["id"]},
    {"type": "SCD2", "key": ["id"], "timestamp": "name"},
    FULL_OR_DELTA,
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 6))))
def test_random_deliveries_leave_what_the_archive_alone_would_build(cli, seed):
    chance = random.Random(seed)
    cli.project.application(grouped=chance.random() < 0.6)
    options = {"redelivery": chance.choice(["replace", "replace", "add", ""])}
    metadata = {"writeStrategy": STRATEGIES[seed % 6], "sink": {"options": options}}
    declare_with_check(cli, metadata, pattern=r"items-([a-z]+).*")
    load_together(cli, full1="1,a")
    failed = cli.project.root / "datasets/ingesting/shop"
    for _ in range(7):
        names = chance.sample(["full1", "full2", "delta1", "delta2"], chance.randint(1, 3))
        load_together(
            cli, **{n: f"{chance.choice('11122x')},{chance.choice('aaabbz')}" for n in names}
        )
        loaded = cli.project.rows(LOADED)
        if len(loaded) > 1 and chance.random() < 0.4:
            cli.step(withdraw=chance.choice(loaded))
        rows = cli.items()
        assert "z" not in [row[1] for row in rows]
        cli("load", env=FULL_REFRESH)
        assert cli.items() == rows
    for file in list(failed.iterdir()):
        file.unlink()
    cli.ok("load")
    rows = cli.items()

    cli.execute("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    cli.refresh()
    assert cli.items() == rows
