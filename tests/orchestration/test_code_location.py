"""`starlake_dagster.definitions` as Dagster loads it, in processes of its own."""

import os
import subprocess
import sys

import pytest

from tests.projects import EXAMPLE, rows_of


def dagster(*arguments, cwd, **env):
    argv = [sys.executable, "-m", "dagster", *arguments, "-m", "starlake_dagster.definitions"]
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_working_directory_names_the_project_from_anywhere(tmp_path):
    assert "kpi/overview" in dagster("asset", "list", "-d", str(EXAMPLE), cwd=tmp_path)


@pytest.mark.parametrize(
    ("runner", "executor"), [("duckdb", "in process"), ("shell", "multiprocess")]
)
@pytest.mark.slow
def test_only_duckdb_runs_stay_in_one_process_and_none_writes_to_the_project(
    project, tmp_path, starlake_path, runner, executor
):
    url = "jdbc:duckdb:{{SL_DATASETS}}/duckdb.db"
    project.application(connections={"db": {"type": "jdbc", "options": {"url": url}}})
    project.task("kpi.x", "SELECT 1 AS n")
    before = sorted(project.root.rglob("*"))
    env = {
        "SL_ROOT": str(project.root),
        "SL_DATASETS": str(tmp_path / "datasets"),
        "SL_STARLAKE_PATH": starlake_path,
    }
    log = dagster(
        "asset", "materialize", "--select", "*", cwd=tmp_path, SL_DAGSTER_RUNNER=runner, **env
    )
    assert f"Executing steps {'using ' * (runner == 'shell')}{executor}" in log
    assert (rows_of(tmp_path, "FROM kpi.x"), sorted(project.root.rglob("*"))) == ([(1,)], before)
