"""Kills, interrupts, and other processes that want the same file."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from starlake_dagster.errors import RunError
from starlake_dagster.runners.in_process import InProcessRunner
from starlake_dagster.warehouse.duckdb import session
from starlake_dagster.warehouse.duckdb.locks import HELD_LOCK, WAIT_SETTING, database_lock
from tests.engine.driving import Log, command, duckdb_only

ON_BOTH_DATABASES = True
EXECUTABLE = Path(sys.executable).with_name("starlake-duckdb")
# The process kills itself just after a function's nth call.
KILLED_LOAD = """
import os, signal, sys
from starlake_dagster.engine_cli import main, main_native
from starlake_dagster.storage import Storage
from starlake_dagster.engine.journal import Journal
from starlake_dagster.engine.loads.archive import Archive
from starlake_dagster.engine.loads.batches import BatchWriter

owner, name, calls = globals()[sys.argv[1]], sys.argv[2], [None] * int(sys.argv[3])
original = getattr(owner, name)

def fatal(*args, **keys):
    result = original(*args, **keys)
    calls.pop()
    if not calls:
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, fatal)
{"duckdb": main, "native": main_native}[sys.argv[4]](["load"])
"""
STAGES = {
    "staged": "Storage move 1",
    "read": "BatchWriter read 1",
    "written": "Journal add_write 1",
    "committed": "Archive write_order 2",
    "archived": "Storage move 3",
}
HOLDER = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"


def kill_load(cli, stage):
    argv = [sys.executable, "-c", KILLED_LOAD, *STAGES[stage].split(), cli.runner_name]
    assert subprocess.run(argv, cwd=cli.project.root, check=False).returncode == -signal.SIGKILL


@contextmanager
def held_by_another_program(file):
    argv = [sys.executable, "-c", HOLDER, file]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        try:
            yield holder
        finally:
            holder.kill()


@pytest.mark.parametrize("stage", STAGES)
def test_rerun_after_a_kill_loses_no_row_and_doubles_none(cli, stage):
    cli.declare()
    cli.deliver("id,name\r\n1,a\r\nx,bad\r\n", "items-1.csv", age=20)
    cli.deliver("id,name\n2,b\n", "items-2.csv", age=10)
    kill_load(cli, stage)

    assert f"Accepted: {0 if stage in ('committed', 'archived') else 2}" in cli.ok("load").out
    assert cli.items() == [(1, "a"), (2, "b")]
    assert len(cli.rejected()) == 1
    assert cli.files("archive") == ["items-1.csv", "items-2.csv"]
    assert cli.files("ingesting") == cli.files("stage") == []
    assert cli.fates() == [("items-1.csv", "loaded"), ("items-2.csv", "loaded")]


def test_same_file_delivered_again_is_not_taken_for_the_one_already_written(cli):
    cli.declare()
    cli.deliver("id,name\n1,a\n")
    kill_load(cli, "committed")
    cli.deliver("id,name\n2,b\n")
    kill_load(cli, "read")
    cli.ok("load")

    assert cli.items() == [(1, "a"), (2, "b")]


def test_two_loads_at_once_both_succeed(cli, project):
    cli.declare()
    for number in range(6):
        cli.deliver(f"id,name\n{number},a\n", f"items-{number}.csv")
    executable = EXECUTABLE.with_name(f"starlake-{cli.runner_name}")
    loads = [subprocess.Popen([executable, "load"], cwd=project.root) for _ in range(2)]

    assert [load.wait(60) for load in loads] == [0, 0]
    assert cli.items() == [(number, "a") for number in range(6)]


@duckdb_only
@pytest.mark.slow
def test_database_held_by_another_program_gives_a_bounded_wait(cli, project, monkeypatch):
    cli.declare()
    cli.load("id,name\n1,a\n")
    cli.deliver("id,name\n2,b\n")
    file = project.root / "datasets/duckdb.db"
    monkeypatch.setenv(WAIT_SETTING, "0.1")
    with held_by_another_program(file) as holder:
        assert "Another program still has" in cli.fails("load")
        with pytest.raises(RunError, match=WAIT_SETTING), database_lock(file, Log()):
            pass
        assert cli.files("stage") == ["items.csv"]

        threading.Timer(0.3, holder.kill).start()
        cli.ok("load", env={WAIT_SETTING: "60"})
    assert cli.items() == [(1, "a"), (2, "b")]


@duckdb_only
def test_child_runs_under_its_parents_lock(cli, project):
    project.task("mart.a", "SELECT 1")
    file = project.root / "datasets/duckdb.db"
    with database_lock(file, Log()):
        cli.ok("transform", "--name", "mart.a", env={HELD_LOCK: str(file)})

    assert project.rows("FROM mart.a") == [(1,)]


@pytest.mark.parametrize("busy", [True, False], ids=["busy", "idle"])
@duckdb_only
@pytest.mark.slow
def test_session_lets_another_process_take_a_turn(project, busy):
    project.task("mart.ours", "SELECT 1")
    project.task("mart.theirs", "SELECT 2")
    runner, step = InProcessRunner(), command(project, "transform", "--name", "mart.ours")
    with runner.session():
        runner.run(step, Log())
        argv = [EXECUTABLE, "transform", "--name", "mart.theirs"]
        other, deadline = subprocess.Popen(argv, cwd=project.root), time.monotonic() + 60
        while busy and other.poll() is None and time.monotonic() < deadline:
            runner.run(step, Log())
        assert other.wait(0 if busy else 60) == 0


@duckdb_only
def test_busy_session_keeps_the_file_open_while_nobody_waits(project, monkeypatch):
    opened, connect = [], session.connect
    monkeypatch.setattr(
        session, "connect", lambda *args, **keys: opened.append(1) or connect(*args, **keys)
    )
    monkeypatch.setattr(session, "_TURN_SECONDS", 0)
    monkeypatch.setattr(session, "_IDLE_SECONDS", 60)
    project.task("mart.ours", "SELECT 1")
    runner, step = InProcessRunner(), command(project, "transform", "--name", "mart.ours")
    with runner.session():
        for _ in range(3):
            runner.run(step, Log())

    assert len(opened) == 1


class Cancelled(BaseException):
    pass


def test_interrupt_stops_the_query_rolls_back_and_is_raised_as_itself(cli, project, runner_name):
    def cancel(*_):
        raise Cancelled

    runner, step = InProcessRunner(runner_name), command(project, "transform", "--name", "mart.t")
    project.task("mart.t", "SELECT 1 AS n")
    runner.run(step, Log())
    endless = "SELECT sum(hash(range)) AS n FROM range(1000000000000)"
    endless = endless if runner_name == "duckdb" else "SELECT 2 AS n FROM pg_sleep(600)"
    project.task("mart.t", endless, presql=["DELETE FROM t"])
    previous = signal.signal(signal.SIGALRM, cancel)
    signal.setitimer(signal.ITIMER_REAL, 0.7)
    try:
        with pytest.raises(Cancelled), runner.session():
            runner.run(step, Log())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)

    assert project.rows("FROM mart.t") == [(1,)]
    project.task("mart.t", "SELECT 3 AS n")
    assert cli.step("mart.t").result.table.preview == (("3",),)
