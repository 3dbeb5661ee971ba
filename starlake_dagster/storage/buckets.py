"""Objects in Google Cloud Storage and S3. A path here is `bucket/key`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from starlake_dagster.extras import require
from starlake_dagster.model.deadlines import within
from starlake_dagster.model.files import FileInfo

# How long a page of a listing may take. A sensor's whole tick is given 60 seconds.
_LISTING_SECONDS = 20


class _Object(NamedTuple):
    """An entry of a listing. `version` is its generation on GCS, and its ETag on S3."""

    key: str
    size: int
    modified: float
    version: str


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    return bucket, key


class Buckets(ABC):
    """The operations of `Storage` on one cloud. `connect` returns its client, on first use."""

    def __init__(self, connect: Callable[[], Any] | None) -> None:
        self._connect = connect or self._default_client

    @cached_property
    def _client(self) -> Any:
        return self._connect()

    def list(self, folder: str) -> Iterator[FileInfo]:
        bucket, key = _split(folder)
        prefix = key.rstrip("/") + "/" if key.strip("/") else ""
        for name, size, modified, _ in self._objects(bucket, prefix, limit=None):
            yield FileInfo(name[len(prefix) :], size, modified)

    def stat(self, path: str) -> FileInfo | None:
        found = self._find(path)
        return found and FileInfo(found.key.rpartition("/")[2], found.size, found.modified)

    def move_with(self, path: str, copy: Callable[[str], None]) -> None:
        """Call `copy` with an object's version, then delete that version and never a newer one."""
        if (copied := self._find(path)) is None:
            raise FileNotFoundError("it does not exist")
        copy(copied.version)
        # Some servers that speak these protocols ignore the condition of a delete.
        if self._find(path) == copied:
            self.delete(path, copied.version)

    def _find(self, path: str) -> _Object | None:
        # Asking for one object gives the same 404 for a missing bucket, and on S3 a coarser time.
        # In a listing, a key comes before all those that it starts.
        bucket, key = _split(path)
        return next((each for each in self._objects(bucket, key, limit=1) if each.key == key), None)

    def touch(self, path: str) -> None:
        if self.stat(path) is None:
            self._create_empty(*_split(path))

    @abstractmethod
    def delete(self, path: str, version: str | None = None) -> None:
        """Delete an object, unless it is absent or has another version than the one given."""

    @abstractmethod
    def copy(self, source: str, target: str, version: str | None = None) -> None:
        """Copy an object. Raise if it has another version than the one given."""

    @abstractmethod
    def upload(self, source: Path, path: str) -> None: ...

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    @abstractmethod
    def _default_client(self) -> Any: ...

    @abstractmethod
    def _create_empty(self, bucket: str, key: str) -> None: ...

    @abstractmethod
    def _objects(self, bucket: str, prefix: str, limit: int | None) -> Iterator[_Object]:
        """Yield each object with no slash after the prefix."""


class GcsBuckets(Buckets):
    def delete(self, path: str, version: str | None = None) -> None:
        exceptions = require("google.api_core.exceptions", extra="gcp")
        try:
            with suppress(exceptions.PreconditionFailed):
                self._blob(path).delete(if_generation_match=version)
        except exceptions.NotFound:
            self.stat(path)  # Raises if it is the bucket that is missing.

    def copy(self, source: str, target: str, version: str | None = None) -> None:
        old, new = self._blob(source), self._blob(target)
        token, _, _ = new.rewrite(old, if_source_generation_match=version)
        while token:  # A large object takes several calls.
            token, _, _ = new.rewrite(old, token=token, if_source_generation_match=version)

    def upload(self, source: Path, path: str) -> None:
        self._blob(path).upload_from_filename(str(source))

    def download(self, path: str, target: Path) -> None:
        # Without `raw_download`, an object stored compressed would be unpacked on the way.
        self._blob(path).download_to_filename(str(target), raw_download=True)

    def _blob(self, path: str) -> Any:
        bucket, key = _split(path)
        return self._client.bucket(bucket).blob(key)

    def _default_client(self) -> Any:
        return require("google.cloud.storage", extra="gcp").Client()

    def _create_empty(self, bucket: str, key: str) -> None:
        self._client.bucket(bucket).blob(key).upload_from_string(b"")

    def _objects(self, bucket: str, prefix: str, limit: int | None) -> Iterator[_Object]:
        retry = require("google.cloud.storage.retry", extra="gcp").DEFAULT_RETRY
        for blob in self._client.list_blobs(
            bucket,
            prefix=prefix,
            delimiter=None if limit else "/",
            max_results=limit,
            fields="items(name,size,updated,generation),nextPageToken",
            timeout=_LISTING_SECONDS,
            retry=retry.with_timeout(_LISTING_SECONDS),
        ):
            yield _Object(blob.name, blob.size, blob.updated.timestamp(), str(blob.generation))


class S3Buckets(Buckets):
    def delete(self, path: str, version: str | None = None) -> None:
        bucket, key = _split(path)
        condition = {"IfMatch": version} if version else {}
        try:
            self._client.delete_object(Bucket=bucket, Key=key, **condition)
        except self._client.exceptions.ClientError as error:
            code = error.response["Error"]["Code"]
            if code == "NotImplemented" and version:
                self.delete(path)
            elif code not in ("PreconditionFailed", "NoSuchKey"):
                raise

    def copy(self, source: str, target: str, version: str | None = None) -> None:
        bucket, key = _split(source)
        condition = {"CopySourceIfMatch": version} if version else {}
        self._client.copy({"Bucket": bucket, "Key": key}, *_split(target), ExtraArgs=condition)

    def upload(self, source: Path, path: str) -> None:
        self._client.upload_file(str(source), *_split(path))

    def download(self, path: str, target: Path) -> None:
        self._client.download_file(*_split(path), str(target))
        if file := self.stat(path):
            os.utime(target, (file.modified, file.modified))

    def _default_client(self) -> Any:
        return require("boto3", extra="aws").client("s3")

    def _create_empty(self, bucket: str, key: str) -> None:
        self._client.put_object(Bucket=bucket, Key=key, Body=b"")

    def _objects(self, bucket: str, prefix: str, limit: int | None) -> Iterator[_Object]:
        paging = {"MaxItems": limit, "PageSize": limit} if limit else {}
        pages = iter(
            self._client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=prefix, Delimiter="/", PaginationConfig=paging
            )
        )
        # A client's timeouts are fixed when it is made, and Dagster's waits for five minutes.
        while page := within(_LISTING_SECONDS, "S3", lambda: next(pages, None)):
            for item in page.get("Contents", ()):
                modified = item["LastModified"].timestamp()
                yield _Object(item["Key"], item["Size"], modified, item["ETag"])
