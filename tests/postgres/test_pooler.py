"""Steps behind PgBouncer in transaction mode, which lends a connection to each transaction."""

import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.postgres.guests import UPSERT, connect_through
from tests.postgres.server import PASSWORD, USER, stop_for_lack_of
from tests.postgres.test_native_runner import wait_until

pytestmark = pytest.mark.postgres


@contextmanager
def pgbouncer(postgres, connections):
    """Yield the port of a pooler in transaction mode, with so many server connections."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        stop_for_lack_of("pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"{USER}" "{PASSWORD}"')
        Path(folder, "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\npool_mode = transaction\n"
            f"default_pool_size = {connections}\nserver_round_robin = 1\n"
        )
        account = ["--user=nobody"] if os.geteuid() == 0 else []
        process = subprocess.Popen([program, "--quiet", *account, f"{folder}/pool.ini"])
        try:
            wait_until(lambda: _is_listening(port))
            yield port
        finally:
            process.kill()
            process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("connections", [1, 3])
def test_steps_work_through_a_pooler_and_leave_nothing_to_its_other_clients(
    cli, project, postgres, connections
):
    import psycopg

    postgres.rows("CREATE SCHEMA lib; CREATE FUNCTION lib.loud(text) RETURNS text RETURN upper($1)")
    hooks = ["CREATE TEMP TABLE scratch AS SELECT 1", "SET statement_timeout = '77s'"]
    with pgbouncer(postgres, connections) as port:
        url = f"jdbc:postgresql://127.0.0.1:{port}/{postgres.name}?currentSchema=lib"
        connect_through(project, postgres, url=url, preActions="SET work_mem = '77MB'")
        cli.declare(metadata=UPSERT)
        project.task("mart.t", "SELECT loud(name) FROM shop.items", presql=hooks)
        for number, name in enumerate("abc"):
            cli.deliver(f"id,name\n1,{name}\nx,bad\n1,{name}\n", f"items-{number}.csv")
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda _: cli.step("shop.items"), range(3)))
            cli.ok("transform", "--name", "mart.t")

        assert postgres.rows("TABLE mart.t") == [("C",)]
        assert postgres.rows("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
        assert postgres.rows("SELECT 1 FROM pg_class WHERE relpersistence = 't'") == []
        place = {"host": "127.0.0.1", "port": port, "dbname": postgres.name}
        with psycopg.connect(user=USER, password=PASSWORD, autocommit=True, **place) as other:
            changed = (
                "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
            )
            assert [other.execute(changed).fetchall() for _ in range(3)] == [[]] * 3
