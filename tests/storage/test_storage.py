import errno
import os
import socket
import time

import pytest

from starlake_dagster.errors import RunError
from starlake_dagster.orchestration.resources import storage_with
from starlake_dagster.storage import Storage, buckets
from tests.runners.support import need

KINDS = ("local", "gs", "s3")


@pytest.fixture(params=KINDS)
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=KINDS[1:])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def storage(request):
    return Storage(
        gcs=lambda: request.getfixturevalue("gs").client,
        s3=lambda: request.getfixturevalue("s3").client,
    )


def fill(place, *names):
    for name in names:
        place.put(f"{place.uri}/{name}", name.encode())


def test_listing_has_the_top_level_files_only(storage, place):
    fill(place, "in/b.csv", "in/a é #1.csv", "in/.hidden", "in/sub/c.csv", "inbox/d.csv", "e.csv")
    files = storage.list(f"{place.uri}/in")
    assert [(file.name, file.size) for file in files] == [("a é #1.csv", 14), ("b.csv", 8)]
    assert all(abs(file.modified - time.time()) < 600 for file in files)
    assert storage.list(f"{place.uri}/in/") == files
    assert [storage.stat(f"{place.uri}/in/{file.name}") for file in files] == files
    assert [file.name for file in storage.list(place.uri)] == ["e.csv"]


def test_what_is_absent_is_no_error(storage, place):
    fill(place, "in/day.ack.old", "in/folder/file")
    assert storage.list(f"{place.uri}/absent") == []
    assert storage.stat(f"{place.uri}/in/day.ack") is None
    assert storage.stat(f"{place.uri}/in/folder") is None
    storage.delete(f"{place.uri}/in/day.ack")
    assert len(place.contents()) == 2


def test_file_is_found_among_longer_names(storage, place):
    fill(place, "day.ack.old", "day.ack", "day.ack-2")
    assert storage.stat(f"{place.uri}/day.ack").size == 7


def test_touch_creates_folders_and_empties_nothing(storage, place):
    fill(place, "kept")
    storage.touch(f"{place.uri}/new/deep/marker")
    storage.touch(f"{place.uri}/kept")
    assert place.contents() == {"new/deep/marker": b"", "kept": b"kept"}
    storage.delete(f"{place.uri}/new/deep/marker")
    assert place.contents() == {"kept": b"kept"}


@pytest.mark.parametrize("kind", KINDS)
def test_copy_and_move_work_between_any_two_kinds(request, storage, place, kind):
    other = request.getfixturevalue(kind)
    fill(place, "in/a b.csv")
    storage.copy(f"{place.uri}/in/a b.csv", f"{other.uri}/copies/a.csv")
    storage.move(f"{place.uri}/in/a b.csv", f"{other.uri}/stage/shop/a b.csv")
    expected = {"copies/a.csv": b"in/a b.csv", "stage/shop/a b.csv": b"in/a b.csv"}
    assert other.contents() == expected
    assert place is other or place.contents() == {}


def test_moving_a_file_onto_itself_keeps_it(storage, place):
    fill(place, "a.csv")
    same = place.uri.replace("s3:", "s3a:") if "://" in place.uri else f"file://{place.uri}"
    storage.move(f"{place.uri}/a.csv", f"{same}/a.csv")
    assert place.contents() == {"a.csv": b"a.csv"}


def test_moving_what_is_absent_fails_and_keeps_the_target(storage, place):
    fill(place, "target")
    with pytest.raises(RunError, match="Cannot move"):
        storage.move(f"{place.uri}/absent", f"{place.uri}/target")
    assert place.contents() == {"target": b"target"}


@pytest.mark.parametrize("verb", ["list", "stat", "delete", "touch"])
def test_missing_bucket_is_an_error(storage, bucket, verb):
    with pytest.raises(RunError, match=f"Cannot .*{bucket.uri}-absent/in"):
        getattr(storage, verb)(f"{bucket.uri}-absent/in")


def test_move_to_a_missing_bucket_keeps_the_source(storage, local, bucket):
    fill(local, "a.csv")
    with pytest.raises(RunError):
        storage.move(f"{local.uri}/a.csv", f"{bucket.uri}-absent/a.csv")
    assert local.contents() == {"a.csv": b"a.csv"}


def test_folder_placeholder_is_not_a_file(storage, s3):
    fill(s3, "in/", "in/a.csv")
    assert [file.name for file in storage.list(f"{s3.uri}/in")] == ["a.csv"]


def test_listing_goes_past_the_first_page(storage, s3, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    fill(s3, *(f"in/{number}.csv" for number in range(5)))
    assert s3.client.list_objects_v2(Bucket=s3.uri[5:])["IsTruncated"]
    assert len(storage.list(f"{s3.uri}/in")) == 5


def test_denied_bucket_is_an_error(storage, s3):
    with need("botocore.stub").Stubber(s3.client) as stub:
        stub.add_client_error("list_objects_v2", "AccessDenied", http_status_code=403)
        with pytest.raises(RunError, match="AccessDenied"):
            storage.stat(f"{s3.uri}/marker")


def test_file_in_the_place_of_a_folder_is_an_error(storage, local):
    fill(local, "in")
    for call in (
        lambda: storage.list(f"{local.uri}/in"),
        lambda: storage.stat(f"{local.uri}/in/a"),
    ):
        with pytest.raises(RunError, match="Not a directory"):
            call()


def test_move_across_disks_that_is_cut_short_loses_nothing(storage, local, monkeypatch):
    fill(local, "in/a.csv")
    source, target = f"{local.uri}/in/a.csv", f"{local.uri}/stage/a.csv"
    os.utime(source, (1000, 1000))
    rename = os.replace

    def within_one_disk(old, new):
        if str(old) == source:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(old, new)

    def interrupt(descriptor):
        assert storage.list(f"{local.uri}/stage") == []
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", within_one_disk)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            storage.move(source, target)
    assert local.contents() == {"in/a.csv": b"in/a.csv"}
    storage.move(source, target)
    assert local.contents() == {"stage/a.csv": b"in/a.csv"}
    assert storage.stat(target).modified == 1000


def test_unknown_scheme_is_refused(storage):
    with pytest.raises(RunError, match="Use a local path, gs:// or s3://"):
        storage.list("hdfs://name/in")


def test_dagsters_s3_resource_is_used_given_or_by_default(s3, monkeypatch):
    fill(s3, "a.csv")
    given = need("dagster_aws.s3").S3Resource(endpoint_url=s3.endpoint)
    assert storage_with(s3=given).stat(f"{s3.uri}/a.csv").size == 5
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    assert storage_with().stat(f"{s3.uri}/a.csv").size == 5


def test_dagsters_gcs_resource_is_used(gs):
    class Emulated(need("dagster_gcp").GCSResource):
        def get_client(self):
            return gs.client

    fill(gs, "a.csv")
    assert storage_with(gcs=Emulated()).stat(f"{gs.uri}/a.csv").size == 5


@pytest.mark.parametrize("within_bucket", [True, False])
def test_upload_during_a_move_stays(storage, bucket, local, monkeypatch, within_bucket):
    source, other = f"{bucket.uri}/in/a.csv", bucket if within_bucket else local
    kind = buckets.S3Buckets if source.startswith("s3") else buckets.GcsBuckets
    verb = "copy" if within_bucket else "download"
    copy = getattr(kind, verb)
    monkeypatch.setattr(kind, verb, lambda *args: (copy(*args), bucket.put(source, b"newer")))
    bucket.put(source, b"older")
    storage.move(source, f"{other.uri}/stage/a.csv")
    assert (bucket.contents()["in/a.csv"], other.contents()["stage/a.csv"]) == (b"newer", b"older")


def test_upload_just_before_the_delete_of_a_move_stays(storage, s3):
    def upload(**_):
        s3.put(f"{s3.uri}/a.csv", b"newer")

    fill(s3, "a.csv")
    s3.client.meta.events.register("before-call.s3.DeleteObject", upload)
    try:
        storage.move(f"{s3.uri}/a.csv", f"{s3.uri}/b.csv")
    finally:
        s3.client.meta.events.unregister("before-call.s3.DeleteObject", upload)
    assert s3.contents() == {"a.csv": b"newer", "b.csv": b"a.csv"}


def test_s3_server_that_never_answers_is_given_up(s3, monkeypatch):
    monkeypatch.setattr(buckets, "_LISTING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        resource = need("dagster_aws.s3").S3Resource(endpoint_url=endpoint, max_attempts=0)
        with pytest.raises(RunError, match="did not answer"):
            storage_with(s3=resource).list(s3.uri)
