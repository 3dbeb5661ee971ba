import pytest

from tests.engine.driving import Driver
from tests.postgres.projects import PostgresProject
from tests.postgres.server import postgres, postgres_server  # noqa: F401


@pytest.fixture
def project(project, runner_name, request):
    if runner_name == "duckdb":
        return project
    return PostgresProject(project.root, request.getfixturevalue("postgres"))


@pytest.fixture
def cli(project, runner_name, monkeypatch, capsys):
    return Driver(project, monkeypatch, capsys, runner_name)
