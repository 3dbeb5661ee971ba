"""Runs `starlake-dagster`, in the test's own process or in another."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from starlake_dagster.cli import main

# Each database's test runs in one lane only.
slow_on_both_databases = pytest.mark.parametrize(
    "runner_name",
    [
        pytest.param("duckdb", marks=pytest.mark.slow),
        pytest.param("native", marks=pytest.mark.postgres, id="postgres"),
    ],
)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def command_line(*arguments):
    return [str(Path(sys.executable).with_name("starlake-dagster")), *map(str, arguments)]


def process(project, *arguments, code=0, **env):
    """Run the installed command in the project's folder, and check its exit code."""
    done = subprocess.run(
        command_line(*arguments),
        cwd=project.root,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done
