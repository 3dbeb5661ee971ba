"""Upserts and SCD2: repeated keys, ties on the timestamp, and columns that a file lacks."""

from itertools import count

import pytest

from starlake_dagster.errors import ProjectError

ON_BOTH_DATABASES = True
TIMED = ["UPSERT_BY_KEY_AND_TIMESTAMP", "SCD2"]
COLUMNS = {"id": "int", "at": "int", "v": "string"}
_numbers = count()


def keyed(kind, **keys):
    return {"writeStrategy": {"type": kind, "key": ["id"], "timestamp": "at", **keys}}


def load(cli, *rows, header="id,at,v"):
    return cli.load("\n".join([header, *rows, ""]), f"items-{next(_numbers)}.csv")


def transform(cli, rows, kind, extra="", **keys):
    sql = f'SELECT *{extra} FROM (VALUES {rows}) AS r (id, "at", v)'
    cli.project.task("shop.items", sql, **keyed(kind, **keys))
    return cli("transform", "--name", "shop.items")


def current(cli, kind, columns="v"):
    where = "WHERE sl_end_ts IS NULL" if kind == "SCD2" else ""
    return cli.project.rows(f"SELECT id, {columns} FROM shop.items {where} ORDER BY id")


def test_last_row_of_a_file_wins_also_over_rows_that_an_append_had_doubled(cli):
    cli.declare(COLUMNS)
    load(cli, "1,1,a", "1,1,b", "2,1,c")
    cli.declare(COLUMNS, keyed("UPSERT_BY_KEY"))
    load(cli, "1,9,first", "3,2,first", "1,0,last", "3,1,last")

    assert cli.items() == [(1, 0, "last"), (2, 1, "c"), (3, 1, "last")]


@pytest.mark.parametrize("kind", TIMED)
def test_later_delivery_wins_a_tie_and_a_repetition_changes_nothing(cli, kind):
    stamps = {"source": {"script": "sl_input_file_name"}, "seen": {"script": "now()::VARCHAR"}}
    cli.declare(COLUMNS | stamps, keyed(kind))
    load(cli, "1,5,made", "2,5,made", "2,5,deleted", "3,5,made", "3,5,made")
    load(cli, "1,5,corrected", "3,4,older")
    before = cli.items()
    load(cli, "3,5,made", "1,5,corrected", "2,5,made", "2,5,deleted")

    assert current(cli, kind) == [(1, "corrected"), (2, "deleted"), (3, "made")]
    assert (cli.items(), len(before)) == (before, 5 if kind == "SCD2" else 3)


@pytest.mark.parametrize("kind", TIMED)
def test_transform_corrects_a_tie_and_its_clock_is_no_correction(cli, kind):
    stamps = ", now() AS built, DATE '2026-01-0{}' AS as_of"
    transform(cli, "(1, 5, 'a'), (2, 5, 'b')", kind, stamps.format(1))
    transform(cli, "(1, 5, 'a'), (2, 5, 'B'), (2, 5, 'B')", kind, stamps.format(2))

    days = current(cli, kind, "v, CAST(as_of AS TEXT)")
    assert days == [(1, "a", "2026-01-01"), (2, "B", "2026-01-02")]


def test_stamp_of_a_loaded_table_makes_no_version_downstream(cli, project):
    stamp = {"seen": {"script": "now()::VARCHAR"}}
    cli.declare(COLUMNS | stamp, {"writeStrategy": {"type": "OVERWRITE"}})
    project.task("mart.history", "SELECT * FROM shop.items", **keyed("SCD2"))
    for other in ("2,1,b", "2,2,B"):
        load(cli, "1,1,a", other)
        cli.ok("transform", "--name", "mart.history")

    assert project.rows('SELECT v FROM mart.history ORDER BY id, "at"') == [("a",), ("b",), ("B",)]


def test_transform_that_repeats_a_key_fails_and_names_it(cli):
    transform(cli, "(1, 1, 'a')", "UPSERT_BY_KEY")
    twice = "(1, 1, 'b'), (7, 1, 'c'), (7, 2, 'd')"

    assert "gives the key id = 7 more than once" in transform(cli, twice, "UPSERT_BY_KEY").err
    assert cli.items() == [(1, 1, "a")]
    with pytest.raises(ProjectError, match=r"a key \(id\) more than once"):
        cli.step(preview_rows=0)
    transform(cli, twice, "DELETE_THEN_INSERT")
    assert cli.items() == [(1, 1, "b"), (7, 1, "c"), (7, 2, "d")]
    transform(cli, twice, "UPSERT_BY_KEY", on="SOURCE_AND_TARGET")
    assert cli.items() == [(1, 1, "b"), (7, 2, "d")]


@pytest.mark.parametrize("kind", TIMED)
def test_transform_with_two_rows_that_could_each_be_the_newest_fails(cli, kind):
    message = transform(cli, "(7, 2, 'c'), (7, 2, 'd')", kind).err
    assert "id = 7 twice with the same at" in message

    transform(cli, "(7, 1, 'c'), (7, 2, 'd')", kind)
    assert current(cli, kind) == [(7, "d")]


@pytest.mark.parametrize("kind", ["UPSERT_BY_KEY", "DELETE_THEN_INSERT", "SCD2"])
def test_transform_with_a_null_key_fails(cli, kind):
    assert "NULL in the key (id)" in transform(cli, "(1, 1, 'a'), (NULL, 1, 'b')", kind).err

    transform(cli, "(1, 1, 'a'), (coalesce(NULL, 0), 1, 'b')", kind)
    assert current(cli, kind) == [(0, "b"), (1, "a")]


@pytest.mark.parametrize("kind", ["UPSERT_BY_KEY", *TIMED])
def test_file_that_lacks_a_column_leaves_its_stored_values(cli, kind):
    cli.declare(COLUMNS | {"w": "string", "loud": {"script": "upper(w)"}}, keyed(kind))
    load(cli, "1,1,a,kept", header="id,at,v,w")
    load(cli, "1,2,b", "2,2,c")

    assert current(cli, kind, "v, w, loud") == [(1, "b", "kept", "KEPT"), (2, "c", None, None)]


def test_grouped_file_that_lacks_a_column_leaves_it_although_another_has_it(cli):
    cli.project.application(grouped=True)
    cli.declare(COLUMNS, keyed("UPSERT_BY_KEY"))
    load(cli, "1,1,a")
    cli.deliver("id,at,v\n2,1,b\n", "items-whole.csv", age=700)
    load(cli, "1,2", "2,2", header="id,at")
    assert cli.items() == [(1, 2, "a"), (2, 2, "b")]

    cli.refresh()
    assert cli.items() == [(1, 2, "a"), (2, 2, "b")]


@pytest.mark.parametrize("kind", TIMED)
def test_rows_that_are_older_than_the_tables_are_counted(cli, kind):
    cli.declare(COLUMNS, keyed(kind))
    load(cli, "1,5,a", "2,5,b")
    cli.deliver("id,at,v\n1,4,old\n1,,undated\n2,5,b\n3,1,first\n3,2,second\n", "items-last.csv")

    assert cli.step().deliveries[-1].ignored == 2
    assert current(cli, kind) == [(1, "a"), (2, "b"), (3, "second")]


def test_upsert_leaves_the_columns_that_the_owner_added(cli):
    cli.declare(COLUMNS, keyed("UPSERT_BY_KEY"))
    load(cli, "1,1,a")
    cli.execute("ALTER TABLE shop.items ADD note TEXT")
    cli.execute("UPDATE shop.items SET note = 'mine'")
    load(cli, "1,2,b", "2,2,c")

    assert cli.items() == [(1, 2, "b", "mine"), (2, 2, "c", None)]


def test_history_columns_follow_a_rename_or_say_how_to(cli):
    cli.declare(COLUMNS, keyed("SCD2"))
    load(cli, "1,1,a"), load(cli, "1,2,b")
    cli.declare(COLUMNS, keyed("SCD2", startTs="since", endTs="until"))
    load(cli, "2,1,c")
    cli.declare(COLUMNS, keyed("SCD2", startTs="since", endTs="closed"))
    advice = cli.refuse("id,at,v\n3,1,d\n", "items-last.csv").split("`")[1]
    cli.execute(advice)
    cli.ok("load")

    rows = cli.project.rows("SELECT v FROM shop.items WHERE closed IS NULL ORDER BY id")
    assert rows == [("b",), ("c",), ("d",)]


def test_appended_table_with_a_repeated_key_needs_a_refresh_to_become_a_history(cli):
    cli.declare(COLUMNS)
    load(cli, "1,1,a", "1,2,b")
    cli.declare(COLUMNS, keyed("SCD2"))

    assert "would all be current" in cli.refuse("id,at,v\n2,1,c\n", "items-last.csv")
    cli.refresh()
    assert current(cli, "SCD2") == [(1, "b"), (2, "c")]
