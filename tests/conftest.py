"""Keeps every test away from the user's settings, from telemetry and from real clouds."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.projects import ProjectFolder

pytest.register_assert_rewrite("tests.orchestration.sales")
pytest_plugins = ["tests.storage.servers", "tests.postgres.server"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--real-starlake", action="store_true", help="use the CLI that SL_STARLAKE_PATH names"
    )


@pytest.fixture(scope="session", autouse=True)
def starlake_path(request, tmp_path_factory):
    """Isolate the session, and return the executable that end-to-end tests call."""
    executable = str(Path(sys.executable).with_name("starlake-duckdb"))
    if request.config.getoption("--real-starlake"):
        executable = shutil.which(os.environ.get("SL_STARLAKE_PATH", ""))
        if not executable:
            pytest.exit("Set SL_STARLAKE_PATH to the Starlake CLI's executable.", returncode=2)
    scratch = tmp_path_factory.mktemp("isolation")
    (scratch / "empty").touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SL_", "AWS_", "GCP_", "GOOGLE_", "DAGSTER_")):
                patch.delenv(name)
        for name, value in {
            "TZ": "UTC",
            "SL_DAGSTER_CACHE_DIR": str(scratch / "cache"),
            "DAGSTER_DISABLE_TELEMETRY": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy-access-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_CONFIG_FILE": str(scratch / "empty"),
            "AWS_SHARED_CREDENTIALS_FILE": str(scratch / "empty"),
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            # A Google client that looks for default credentials fails here, before any lookup.
            "GOOGLE_APPLICATION_CREDENTIALS": str(scratch / "absent.json"),
        }.items():
            patch.setenv(name, value)
        yield os.path.abspath(executable)


@pytest.fixture
def project(tmp_path):
    return ProjectFolder(tmp_path.resolve() / "project")


def pytest_generate_tests(metafunc):
    """Run the tests of a module with `ON_BOTH_DATABASES` on PostgreSQL too, in its own lane."""
    if (
        getattr(metafunc.module, "ON_BOTH_DATABASES", False)
        and "runner_name" in metafunc.fixturenames
    ):
        if not getattr(metafunc.function, "duckdb_only", False):
            native = pytest.param("native", marks=pytest.mark.postgres, id="postgres")
            metafunc.parametrize("runner_name", ["duckdb", native])


@pytest.fixture
def runner_name():
    return "duckdb"
