"""Faults of the machine, files that are still being written, and the advice for failed files."""

import errno
import itertools
import resource
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from starlake_dagster.engine.columns.rows import TableRules
from starlake_dagster.engine.job import MEMORY_SETTING
from starlake_dagster.engine.journal import Journal
from starlake_dagster.engine.loads.attempts import Attempts
from starlake_dagster.engine.loads.batches import BatchWriter
from starlake_dagster.errors import RunError
from starlake_dagster.storage import Storage
from tests.engine.driving import duckdb_only

ON_BOTH_DATABASES = True
OVERWRITE = {"writeStrategy": {"type": "OVERWRITE"}}
UPSERT = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}


def while_reading(monkeypatch, action):
    """Call `action` once, when the rows of the first file have been read."""
    pending, finished = [action], TableRules.finished

    def finished_after_action(self, file, position):
        if "items" in str(file) and pending:
            pending.pop()()
        return finished(self, file, position)

    monkeypatch.setattr(TableRules, "finished", finished_after_action)


@pytest.mark.slow
def test_file_that_ran_out_of_memory_is_loaded_next_time_ahead_of_newer_ones(cli):
    cli.declare(metadata=UPSERT)
    cli.deliver("id,name\n" + f"2,{'x' * 200}\n" * 50_000 + "1,old\n", "items-1.csv", age=20)
    cli.deliver("id,name\n1,new\n2,new\n", "items-2.csv", age=10)
    with pytest.raises(
        RunError, match=r"stopped at items-1\.csv, items-2\.csv: Out of Memory"
    ) as caught:
        cli.step(env={MEMORY_SETTING: "6MB"})

    assert (caught.value.retryable, cli.has_table()) == (True, False)
    cli.ok("load")
    assert cli.items() == [(1, "new"), (2, "new")]


def test_full_disk_marks_no_file_as_failed(cli, monkeypatch):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    cli.declare()
    while_reading(monkeypatch, fill)
    assert "No space left" in cli.refuse("id,name\n1,a\nx,b\n")
    cli.ok("load")

    assert (cli.items(), len(cli.rejected())) == ([(1, "a")], 1)


def test_failed_file_is_tried_again_first_once_the_metadata_changes(cli):
    cli.declare(metadata=UPSERT)
    cli.refuse("id,name\nA,old\nB,old\n", "items-1.csv")
    cli.declare({"id": "long", "name": "string"}, UPSERT)
    assert "of the type long" in cli.fails("load")
    assert len(cli.rejected()) == 2
    cli.declare({"id": "string", "name": "string"}, UPSERT)
    cli.load("id,name\nB,new\n", "items-2.csv")

    assert (cli.items(), cli.rejected()) == ([("A", "old"), ("B", "new")], [])


def test_old_failed_file_does_not_replace_newer_rows_by_itself(cli):
    cli.declare(metadata=OVERWRITE)
    cli.refuse("id,name\nA,old\n", "items-1.csv")
    cli.load("id,name\n1,new\n", "items-2.csv")
    cli.declare({"id": "string", "name": "string"}, OVERWRITE)

    assert "could replace newer rows" in cli.ok("load").err
    assert cli.items() == [(1, "new")]


def test_file_that_grows_while_it_is_read_is_loaded_whole_by_the_next_run(
    cli, project, monkeypatch
):
    cli.declare()
    while_reading(
        monkeypatch,
        lambda: project.write("datasets/ingesting/shop/items.csv", "id,name\n1,a\n2,b\n", 5),
    )

    assert "changed while it was being read" in cli.refuse("id,name\n1,a\n")
    assert (cli.has_table(), cli.files("stage")) == (False, ["items.csv"])
    cli.ok("load")
    assert cli.items() == [(1, "a"), (2, "b")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file has a writer")
@pytest.mark.parametrize("folder", ["incoming/shop", "datasets/stage/shop"])
@pytest.mark.slow
def test_file_that_a_slow_writer_holds_open_is_left_until_it_is_closed(cli, project, folder):
    cli.declare()
    file = project.write(f"{folder}/items.csv", "id,name\n1,a\n")
    with file.open("a") as writer:
        assert "still being written" in cli.ok("stage").err + cli.ok("load").err
        assert (file.exists(), cli.has_table()) == (True, False)
        writer.write("2,b\n")
    cli.ok("stage")
    cli.ok("load")

    assert cli.items() == [(1, "a"), (2, "b")]


def test_advice_names_the_folder_where_a_delivery_is_noticed(cli, project):
    cli.declare()
    landing = project.root / "incoming/shop"
    assert f"or to {landing} if `stage` runs first" in cli.refuse("id,name\nx,a\n")
    assert f"(move it to {landing})" in cli.step(delivery_folder=str(landing)).message

    project.write("incoming/shop/items.csv", "id,name\n1,a\n")
    cli.ok("stage")
    cli.ok("load")
    assert (cli.items(), cli.files("ingesting")) == ([(1, "a")], [])


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ({"id": "int", "label": {"rename": "name"}}, [(1, "b")]),
        ({"id": "int", "name": "string", "label": "string"}, [(1, "a", "b")]),
        ({"id": "int", "name": "string", "label": {"ignore": True}}, [(1, "a")]),
    ],
    ids=["renamed", "new", "ignored"],
)
def test_probable_rename_fails_until_its_meaning_is_declared(cli, columns, rows):
    cli.declare(metadata=UPSERT)
    cli.load("id,name\n1,a\n", "items-1.csv")
    message = cli.refuse("id,label\n1,b\n", "items-2.csv")

    assert "`name: label` and `rename: name`" in message
    assert "declare it as an attribute, with `ignore: true`" in message
    assert cli.items() == [(1, "a")]
    cli.declare(columns, UPSERT)
    cli.ok("load")
    assert cli.items() == rows


def test_column_that_was_never_filled_is_no_sign_of_a_rename(cli):
    cli.declare()
    cli.load("id,name\n1,\n")
    cli.load("id,label\n2,b\n")

    assert cli.items() == [(1, None), (2, None)]


def test_delivery_that_empties_the_table_is_a_warning(cli):
    cli.declare(metadata=OVERWRITE)

    assert cli.load("id,name\n1,a\n").err == ""
    assert "shop.items is emptied by items.csv" in cli.load("id,name\n").err


def test_load_into_a_dropped_table_is_refused_and_a_full_refresh_brings_all_back(cli):
    cli.declare()
    cli.load("id,name\n1,a\n")
    cli.execute("DROP TABLE shop.items")

    assert "full_refresh: true" in cli.refuse("id,name\n2,b\n")
    cli.refresh()
    assert cli.items() == [(1, "a"), (2, "b")]


def test_damaged_file_is_no_fault_of_the_machine_and_holds_up_no_other(cli, project):
    cli.declare(metadata={"format": "PARQUET"})
    duckdb.sql("SELECT range AS id, 'a' || range AS name FROM range(999)").write_parquet(
        str(project.root / "good")
    )
    good = (project.root / "good").read_bytes()
    for number, damaged in enumerate(
        [good[:900], good[:50] + good[-400:], good[:30] + bytes(900) + good[930:]]
    ):
        cli.deliver(damaged, f"items-{number}")

    assert cli.refuse(good, "items-good").count("was not loaded") == 3
    assert len(cli.items()) == 999


@duckdb_only
@pytest.mark.slow
def test_database_that_cannot_grow_marks_no_file_as_failed(cli, project):
    cli.declare()
    cli.load("id,name\n0,a\n")
    cli.deliver(
        "id,name\n" + "".join(f"{n},{hash(str(n))}{hash(str(-n))}\n" for n in range(1, 80_000))
    )
    size = (project.root / "datasets/duckdb.db").stat().st_size
    full = subprocess.run(
        [Path(sys.executable).with_name("starlake-duckdb"), "load"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (min(size, 500_000),) * 2),
        cwd=project.root,
        capture_output=True,
        text=True,
        check=False,
    )

    assert "stopped at items.csv" in full.stderr
    cli.ok("load")
    assert project.rows("SELECT count(*) FROM shop.items") == [(80_000,)]


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_load_killed_after_any_step_loses_and_doubles_nothing(cli, monkeypatch):
    steps = [
        (Storage, "move"),
        (Storage, "write_text"),
        (BatchWriter, "read"),
        (BatchWriter, "write"),
        (BatchWriter, "keep_rejected_rows"),
        (Journal, "save_deliveries"),
        (Journal, "add_write"),
        (Attempts, "run"),
    ]
    left = [0]

    def killing(function):
        def call(*args, **keys):
            result = function(*args, **keys)
            left[0] -= 1
            if left[0] == 0:
                raise Killed
            return result

        return call

    for owner, name in steps:
        monkeypatch.setattr(owner, name, killing(getattr(owner, name)))
    cli.declare()
    for number in itertools.count(1):
        cli.deliver(f"id,name\n{number},a\nx,bad\n")
        left[0] = number
        try:
            cli.step()
            break
        except Killed:
            cli.ok("load")
    left[0] = 0
    expected = [(each, "a") for each in range(1, number + 1)]

    assert number > 8
    assert (cli.items(), len(cli.rejected()), len(cli.writes("id"))) == (expected, number, number)
    cli.execute("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    cli.refresh()
    assert cli.project.rows("FROM shop.items") == expected
