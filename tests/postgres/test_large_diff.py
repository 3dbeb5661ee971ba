"""`diff` leaves the work to the database, whatever the size of the tables."""

import json
import subprocess
import sys

import pytest

from tests.cli.running import command_line

pytestmark = pytest.mark.postgres
ROWS = 10_000_000


def test_diff_of_ten_million_rows_needs_little_memory(cli, project):
    project.task("mart.t", "SELECT 0 AS id, 0 AS n WHERE false", primaryKey=["id"])
    cli.ok("transform", "--name", "mart.t")
    cli.ok("transform", "--name", "mart.t", env={"SL_DATA_BRANCH": "pr7"})
    project.rows(
        f"ALTER DATABASE {project.database.name} SET work_mem = '128MB';"
        "ALTER TABLE mart.t SET UNLOGGED; ALTER TABLE mart__pr7.t SET UNLOGGED;"
        f"INSERT INTO mart.t SELECT generate_series(1, {ROWS}), 0;"
        "INSERT INTO mart__pr7.t SELECT id, id % 2 FROM mart.t; ANALYZE"
    )
    command = command_line("diff", "--branch", "pr7", "--json", "--root", project.root)
    # A child of this process would be charged with the memory that pytest has at the fork.
    measuring = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", measuring, *command], capture_output=True, check=True
    )

    (diff,) = json.loads(done.stdout)
    assert (diff["changed"], diff["unchanged"], len(diff["examples"])) == (ROWS / 2, ROWS / 2, 3)
    megabytes = int(done.stderr) / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{megabytes:.0f} MB")
    assert megabytes < 500
