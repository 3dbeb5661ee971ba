"""A PostgreSQL server of the tests' own, on loopback, with a fresh database for each test."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

USER = "starlake"
PASSWORD = "dummy-pg-password"


def find_programs():
    """Return the folder of `initdb` and `pg_ctl`. Debian keeps them off the PATH."""
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3])
    )
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


class PostgresServer:
    def __init__(self, folder, settings):
        self._folder = folder
        # PostgreSQL refuses to run as root.
        self._account = (
            {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if self._account:
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        self._run(
            "initdb",
            "-U",
            USER,
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        )
        own = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "timezone": "UTC",
        }
        with (folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in (own | settings).items())

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        """Stop as in a crash: connections are cut, and the next start recovers."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex[:12]}"
        PostgresDatabase(self, "postgres").rows(f"CREATE DATABASE {name}")
        return PostgresDatabase(self, name)

    def _run(self, program, *args):
        argv = [find_programs() / program, *args, "--pgdata=data"]
        done = subprocess.run(
            argv, cwd=self._folder, capture_output=True, text=True, check=False, **self._account
        )
        assert done.returncode == 0, done.stdout + done.stderr


class PostgresDatabase:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        url = f"jdbc:postgresql://127.0.0.1:{server.port}/{name}"
        self.options = {
            "url": url,
            "driver": "org.postgresql.Driver",
            "user": USER,
            "password": PASSWORD,
        }
        # As `connections` in application.sl.yml takes it.
        self.connection = {"type": "jdbc", "options": self.options}

    def connect(self):
        import psycopg

        place = {"host": "127.0.0.1", "port": self.server.port, "dbname": self.name}
        return psycopg.connect(user=USER, password=PASSWORD, autocommit=True, **place)

    def rows(self, sql):
        with self.connect() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def dump(self, *flags):
        """Start `pg_dump`, and return its process."""
        place = ["--host=127.0.0.1", f"--port={self.server.port}", f"--username={USER}"]
        return subprocess.Popen(
            [find_programs() / "pg_dump", *place, *flags, self.name],
            env={"PGPASSWORD": PASSWORD},
            stdout=subprocess.PIPE,
            text=True,
        )

    def drop(self):
        PostgresDatabase(self.server, "postgres").rows(f"DROP DATABASE {self.name} WITH (FORCE)")


@contextmanager
def running_server(**settings):
    # Not under pytest's own folder, which no other account may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = PostgresServer(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()


def stop_for_lack_of(package):
    """Skip a test on a developer's machine, and fail it where the lane was asked for."""
    is_needed = os.environ.get("CI") or os.environ.get("CI_LANE_POSTGRES")
    (pytest.fail if is_needed else pytest.skip)(
        f"{package} is not installed. On Debian: apt-get install {package}"
    )


@pytest.fixture(scope="session")
def postgres_server():
    if find_programs() is None:
        stop_for_lack_of("postgresql")
    with running_server(fsync="off") as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    database = postgres_server.new_database()
    yield database
    database.drop()
