import pytest

from tests.engine.driving import Driver
from tests.postgres.guests import new_role
from tests.postgres.projects import PostgresProject
from tests.postgres.server import postgres, postgres_server  # noqa: F401


@pytest.fixture
def project(tmp_path, postgres):  # noqa: F811
    return PostgresProject(tmp_path.resolve() / "project", postgres)


@pytest.fixture
def cli(project, monkeypatch, capsys):
    return Driver(project, monkeypatch, capsys, "native")


@pytest.fixture
def analyst(postgres):  # noqa: F811
    return new_role(postgres)
