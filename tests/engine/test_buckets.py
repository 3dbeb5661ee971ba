"""Loads whose landing, stage and archive folders are in a bucket, on a loopback server."""

import pytest

from starlake_dagster.errors import RunError
from starlake_dagster.runners.in_process import InProcessRunner
from starlake_dagster.storage import Storage
from starlake_dagster.storage.buckets import GcsBuckets, S3Buckets
from tests.engine.driving import FULL_REFRESH, LOAD, Log, command

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
UPSERT = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}


@pytest.fixture(params=["s3", "gs"])
def bucket(request, cli, project):
    bucket = request.getfixturevalue(request.param)
    project.application(
        area={name: f"{bucket.uri}/{name}" for name in ("stage", "ingesting", "archive")}
    )
    project.domain("shop", {"directory": f"{bucket.uri}/landing", "ack": "ok"})
    return bucket


@pytest.fixture
def run(bucket, cli):
    runner = InProcessRunner(
        cli.runner_name, Storage(gcs=lambda: bucket.client, s3=lambda: bucket.client)
    )
    return lambda *args, **fields: runner.run(command(cli.project, *args, **fields), Log())


def deliver(bucket, run, name, rows):
    bucket.put(f"{bucket.uri}/landing/{name}.csv", f"id,name\n{rows}\n".encode())
    bucket.put(f"{bucket.uri}/landing/{name}.ok", b"")
    run("stage")


def test_files_go_through_the_bucket_and_come_back_for_a_full_refresh(cli, bucket, run):
    cli.declare({"id": "int", "name": "string", "origin": {"script": "sl_input_file_name"}}, UPSERT)
    for name, rows in [("items-z", "1,a\n2,a\n3,a"), ("items-a", "2,b\n3,b"), ("items-a", "3,c")]:
        deliver(bucket, run, name, rows)
        assert f"from {bucket.uri}/ingesting/shop/{name}.csv" in run(*LOAD).output
    deliver(bucket, run, "items-bad", "x,d")
    with pytest.raises(RunError, match="no good row"):
        run(*LOAD)
    with pytest.raises(RunError, match="failed in an earlier load"):
        run(*LOAD)
    deliver(bucket, run, "items-bad", "4,d")
    run(*LOAD)
    before = cli.items()
    cli.execute("DROP SCHEMA shop CASCADE; DROP SCHEMA audit CASCADE")
    run(*LOAD, env=FULL_REFRESH)

    assert [row[:2] for row in before] == [(1, "a"), (2, "b"), (3, "c"), (4, "d")]
    assert before[0][2] == f"{bucket.uri}/ingesting/shop/items-z.csv"
    assert cli.items() == before
    assert all(key.startswith("archive/shop/") for key in bucket.contents())


@pytest.mark.parametrize("area", ["stage", "ingesting"])
def test_move_that_is_cut_short_after_its_copy_doubles_nothing(cli, bucket, run, monkeypatch, area):
    cli.declare()
    deliver(bucket, run, "items", "1,a")
    kind = S3Buckets if bucket.uri.startswith("s3") else GcsBuckets
    delete = kind.delete

    def failing_delete(self, path, version=None):
        if f"/{area}/" in path:
            raise ConnectionError("the network is down")
        delete(self, path, version)

    with monkeypatch.context() as patch:
        patch.setattr(kind, "delete", failing_delete)
        with pytest.raises(RunError, match="network is down"):
            run(*LOAD)
    run(*LOAD)
    run(*LOAD, env=FULL_REFRESH)

    assert cli.items() == [(1, "a")]
    assert [key for key in bucket.contents() if ".order" not in key] == ["archive/shop/items.csv"]


def test_object_with_a_name_too_long_for_a_disk_is_loaded(cli, bucket, run):
    cli.declare()
    deliver(bucket, run, "items-" + "é" * 200, "1,a")
    deliver(bucket, run, "items-2", "2,b")
    run(*LOAD)
    assert cli.items() == [(1, "a"), (2, "b")]


def test_files_staged_within_a_second_keep_their_order(cli, bucket, run):
    cli.declare(None, UPSERT)
    for name in "cba":
        deliver(bucket, run, f"items-{name}", f"1,{name}")
    run(*LOAD)
    assert cli.items() == [(1, "a")]
