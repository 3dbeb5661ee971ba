"""The way of files through a load, and what a failed one leaves."""

import os

import pytest

ON_BOTH_DATABASES = True
OVERWRITE = {"writeStrategy": {"type": "OVERWRITE"}}


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [(2, "a")]),
        ({"loadStrategyClass": "ai.starlake.job.load.IngestionNameStrategy"}, [(1, "b")]),
        ({"grouped": True}, [(1, "b"), (2, "a")]),
    ],
)
def test_order_and_grouping_decide_what_an_overwrite_keeps(cli, settings, kept):
    cli.project.application(**settings)
    cli.declare(metadata=OVERWRITE)
    cli.deliver("id,name\n1,b\n", "items-b.csv", age=20)
    cli.deliver("id,name\n2,a\n", "items-a.csv", age=10)
    cli.ok("load")

    assert cli.items() == kept


def test_group_is_written_whole_or_not_at_all(cli):
    cli.declare(metadata=OVERWRITE)
    cli.load("id,name\n1,a\n")
    cli.deliver("id,name\n2,b\n", "items-1.csv")
    cli.deliver("id,name\nx,c\n", "items-2.csv", age=1)

    assert "grouped with items-2.csv" in cli.fails("load", env={"SL_GROUPED": "true"})
    assert cli.items() == [(1, "a")]


def test_failed_file_blocks_no_other_and_never_lets_an_empty_load_succeed(cli):
    cli.declare()
    cli.deliver("id,name\n1,a\n", "items-good.csv", age=1)

    assert "no good row" in cli.refuse("id,name\nx,b\n", "items-bad.csv")
    assert cli.items() == [(1, "a")]
    retry = cli.fails("load")
    assert "items-bad.csv failed in an earlier load: it has no good row" in retry
    assert "remove it, or deliver it again" in retry
    assert "items-bad.csv" in cli.load("id,name\n3,c\n").err
    assert len(cli.rejected()) == 1

    cli.load("id,name\n2,b\n", "items-bad.csv")
    assert cli.items() == [(1, "a"), (2, "b"), (3, "c")]
    assert "Input records: 0" in cli.ok("load").out


def test_removing_a_failed_file_is_a_way_out(cli):
    cli.declare()
    cli.refuse("no;such\n")
    (cli.project.root / "datasets/ingesting/shop/items.csv").unlink()

    assert "Input records: 0" in cli.ok("load").out


def test_one_bad_row_fails_the_file_when_the_project_says_so(cli):
    cli.project.application(rejectAllOnError=True, archive=False)
    cli.declare()
    cli.load("id,name\n1,a\n", "items-1.csv")

    assert "rejectAllOnError" in cli.refuse("id,name\n2,b\nx,c\n")
    assert cli.items() == [(1, "a")]
    assert cli.files("archive") == []


def test_presql_finds_a_new_table_empty(cli):
    cli.declare(presql=["DELETE FROM items WHERE name = 'draft'"])
    cli.load("id,name\n1,a\n2,draft\n", "items-1.csv")
    cli.load("id,name\n3,c\n", "items-2.csv")

    assert cli.items() == [(1, "a"), (3, "c")]


def test_failing_postsql_undoes_the_presql_and_the_write(cli):
    cli.declare()
    cli.load("id,name\n1,a\n")
    cli.declare(presql=["DELETE FROM items"], postsql=["SELECT * FROM shop.nowhere"])

    assert "nowhere" in cli.refuse("id,name\n2,b\n")
    assert cli.items() == [(1, "a")]


def test_new_column_is_added_and_an_undeclared_one_is_kept(cli):
    cli.declare()
    cli.load("id,name\n1,a\n")
    cli.declare({"colour": "string", "ID": "int"})

    assert "no longer declared: name" in cli.load("id,colour\n2,red\n").err
    assert cli.items() == [(1, "a", None), (2, None, "red")]


def test_last_row_of_a_key_wins_and_the_primary_key_stands_in_for_a_missing_key(cli):
    strategy = {"type": "UPSERT_BY_KEY", "on": "SOURCE_AND_TARGET"}
    cli.declare(metadata={"writeStrategy": strategy}, primaryKey=["id"])
    cli.load("id,name\n1,z\n1,m\n2,b\n")
    cli.load("id,name\n2,a\n2,c\n")

    assert cli.items() == [(1, "m"), (2, "c")]


def test_history_keeps_each_versions_own_period(cli):
    strategy = {"type": "SCD2", "key": ["id"], "timestamp": "v", "startTs": "since"}
    cli.declare({"id": "int", "v": "int"}, {"writeStrategy": strategy})
    for version in (1, 2, 3):
        cli.load(f"id,v\n1,{version}\n")

    periods = cli.project.rows("SELECT since, sl_end_ts FROM shop.items ORDER BY v")
    starts = [start for start, _ in periods]
    assert starts == sorted(set(starts))
    assert [end for _, end in periods] == [*starts[1:], None]


def test_adaptive_conditions_choose_a_strategy_for_each_file(cli):
    types = {
        "OVERWRITE": 'group("mode") == "a&&b" || fileSizeKo > 2 * 1024',
        "APPEND": '!(group(1) != "more") && dayOfWeek >= 1',
    }
    cli.declare(metadata={"writeStrategy": {"types": types}}, pattern="items-(?<mode>.*)")
    cli.load("id,name\n1,a\n", "items-more")
    cli.load("id,name\n2,b\n", "items-a&&b")
    cli.load("id,name\n3,c\n", "items-more")

    assert cli.items() == [(2, "b"), (3, "c")]
    assert "none does" in cli.refuse("id,name\n4,d\n", "items-other")
    cli.declare(metadata={"writeStrategy": {"types": {"APPEND": "len(1)"}}})
    assert "cannot be evaluated" in cli.refuse("id,name\n4,d\n")


def test_unmatched_files_are_reported_and_kept(cli):
    cli.declare()
    cli.deliver("x", "notes.txt")

    assert "notes.txt" in cli.ok("load", "--domains", "shop", "--tables", "items").err
    assert cli.files("stage") == ["notes.txt"]
    assert "notes.txt" in cli.ok("load").err
    assert cli.files("unresolved") == ["notes.txt"]


def test_file_whose_name_is_not_text_fails_alone(cli):
    cli.declare()
    cli.deliver("id,name\n1,a\n")
    try:
        cli.deliver("id,name\n2,b\n", os.fsdecode(b"items\xe9.csv"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")

    assert "Rename the file" in cli.fails("load")
    assert cli.items() == [(1, "a")]
