"""Files in local folders, in Google Cloud Storage and in S3, behind one set of verbs."""

import builtins
import filecmp
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlake_dagster.errors import RunError
from starlake_dagster.model.files import FileInfo, StoredFile
from starlake_dagster.storage.buckets import Buckets, GcsBuckets, S3Buckets
from starlake_dagster.storage.local import LocalFiles, is_open_for_writing

__all__ = ["Storage"]

_Store = LocalFiles | Buckets
# A local file counts as finished once it has stayed the same for this long.
_QUIET_SECONDS = 1.0
# S3 keeps the time of an object to the second.
_S3_CLOCK_SECONDS = 1.0
_LONGEST_FILE_NAME, _LONGEST_OBJECT_KEY = 255, 1024  # In bytes.


class Storage:
    """Works on local paths and on `file://`, `gs://`, `s3://` and `s3a://` URIs.

    `gcs` and `s3` return a client, and are called once, on first use. A place that cannot be
    reached, a missing bucket included, raises RunError: it never passes for an empty one.
    """

    def __init__(
        self, gcs: Callable[[], Any] | None = None, s3: Callable[[], Any] | None = None
    ) -> None:
        local, amazon = LocalFiles(), S3Buckets(s3)
        self._stores: dict[str, _Store] = {
            "file": local,
            "gs": GcsBuckets(gcs),
            "s3": amazon,
            "s3a": amazon,
        }
        # The name and time of the file that `move_in_order` last saw arrive in each folder.
        self._last_arrivals: dict[str, tuple[str, float]] = {}

    def list(self, folder: str) -> list[FileInfo]:
        """Return the files at a folder's top level, but for dot files. A missing one has none."""
        store, path = self._locate(folder)
        with _reporting(f"list {folder}"):
            return sorted(file for file in store.list(path) if file.name[:1] not in ("", "."))

    def stat(self, path: str) -> FileInfo | None:
        """Return a file as `list` gives it, or None if it is surely absent."""
        store, inner = self._locate(path)
        with _reporting(f"look for {path}"):
            return store.stat(inner)

    def delete(self, path: str) -> None:
        """Delete a file, if it is there."""
        store, inner = self._locate(path)
        with _reporting(f"delete {path}"):
            store.delete(inner)

    def touch(self, path: str) -> None:
        """Create an empty file and its folders. A file that is there keeps its content."""
        store, inner = self._locate(path)
        with _reporting(f"write {path}"):
            store.touch(inner)

    def copy(self, source: str, target: str) -> None:
        """Create or replace `target`, and its folders. It appears whole or not at all."""
        with _reporting(f"copy {source} to {target}"):
            _copy(*self._locate(source), *self._locate(target))

    def move(self, source: str, target: str) -> None:
        """Like `copy`, and the source goes last: a move that was cut short can be repeated.

        A newer file that takes the source's name meanwhile stays there.
        """
        (origin, old), (destination, new) = self._locate(source), self._locate(target)
        with _reporting(f"move {source} to {target}"):
            if isinstance(origin, LocalFiles) and origin is destination:
                origin.move(old, new)
            elif (origin, old) != (destination, new):
                origin.move_with(old, lambda version: _copy(origin, old, destination, new, version))

    def move_in_order(self, source: str, target: str) -> None:
        """Like `move`, and the file is loaded after those that are already in its new folder.

        Files are loaded by time and then by name, and on S3 a file's time is the second in which
        it was moved. So a file whose name would put it first waits for the next second.
        """
        folder, _, name = target.rpartition("/")
        if not isinstance(self._locate(target)[0], S3Buckets):
            self.move(source, target)
            return
        last_name, arrived = self._last_arrivals.get(folder, ("", 0.0))
        if time.time() - arrived > _S3_CLOCK_SECONDS:  # Another run may have moved files since.
            files = [(file.modified, file.name) for file in self.list(folder)]
            modified, last_name = max(files, default=(0.0, ""))
            arrived = min(modified + _S3_CLOCK_SECONDS, time.time())
        if name < last_name:
            time.sleep(max(arrived + _S3_CLOCK_SECONDS - time.time(), 0))
        self.move(source, target)
        self._last_arrivals[folder] = (name, time.time())

    def is_name_too_long(self, path: str) -> bool:
        """Tell whether no file can have this path. A bucket allows longer names than a disk."""
        if self._is_local(path):
            return len(os.fsencode(os.path.basename(path))) > _LONGEST_FILE_NAME
        return len(os.fsencode(self._locate(path)[1].partition("/")[2])) > _LONGEST_OBJECT_KEY

    def local_file(self, path: str, scratch: Path) -> Path:
        """Return a local file as it is, and download any other into the folder `scratch`."""
        store, inner = self._locate(path)
        if isinstance(store, LocalFiles):
            return Path(inner)
        # The end of a name says how the file is packed. Readers and clients add to the name.
        ending = inner.rpartition("/")[2].encode()[-_LONGEST_FILE_NAME + 55 :]
        copy = scratch / ending.decode(errors="ignore")
        with _reporting(f"download {path}"):
            scratch.mkdir(exist_ok=True)
            store.download(inner, copy)
        return copy

    def read_text(self, path: str) -> str | None:
        """Return the content of a small UTF-8 file, or None if it is absent."""
        if self.stat(path) is None:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return self.local_file(path, Path(scratch)).read_text("utf-8")

    def write_text(self, path: str, text: str) -> None:
        """Create or replace a small UTF-8 file. It appears whole or not at all."""
        store, inner = self._locate(path)
        with _reporting(f"write {path}"), tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "file").write_text(text, "utf-8")
            store.upload(Path(scratch, "file"), inner)

    def have_same_content(self, first: str, second: str) -> bool | None:
        """Compare two files byte for byte. Return None if either is absent."""
        other, one = self.stat(second), self.stat(first)
        if not (one and other):
            return None
        if one.size != other.size:
            return False
        with _reporting(f"compare {first} with {second}"), tempfile.TemporaryDirectory() as scratch:
            files = [
                self.local_file(first, Path(scratch, "1")),
                self.local_file(second, Path(scratch, "2")),
            ]
            try:
                return filecmp.cmp(files[0], files[1], shallow=False)
            except FileNotFoundError:
                return None

    def is_half_moved(self, source: str, target: str) -> bool:
        """Tell whether a move between disks or in a bucket was cut short after its copy."""
        old, new = self.stat(source), self.stat(target)
        if not (old and new) or int(old.modified) > int(new.modified):
            return False
        if self._is_local(source) and self._is_local(target):
            if len({os.stat(self._locate(path)[1]).st_dev for path in (source, target)}) == 1:
                return False
        return bool(self.have_same_content(source, target))

    def is_missing_folder(self, folder: str) -> bool:
        """Tell whether a local folder does not exist. In a bucket, every folder does."""
        return self._is_local(folder) and not os.path.exists(self._locate(folder)[1])

    def finished(self, files: Sequence[StoredFile]) -> builtins.list[StoredFile]:
        """Return those of the files that nothing is writing any more.

        This waits for up to a second if a local file is that fresh. An object in a bucket only
        appears once it is whole.
        """
        local = [file for file in files if self._is_local(file.folder)]
        ages = [age for file in local if abs(age := time.time() - file.modified) < _QUIET_SECONDS]
        if ages:
            time.sleep(_QUIET_SECONDS - max(min(ages), 0))
        changing = {file for file in local if not self.is_unchanged(file)}
        return [file for file in files if file not in changing]

    def is_unchanged(self, file: StoredFile) -> bool:
        """Tell whether a file still has its size and time, and no program has it open to write."""
        if self._is_local(file.folder) and is_open_for_writing(self._locate(file.path)[1]):
            return False
        return self.stat(file.path) == (file.name, file.size, file.modified)

    def _is_local(self, place: str) -> bool:
        return isinstance(self._locate(place)[0], LocalFiles)

    def _locate(self, place: str) -> tuple[_Store, str]:
        scheme, found, rest = os.fspath(place).partition("://")
        if not found:
            return self._stores["file"], scheme
        if scheme not in self._stores:
            message = f"Cannot reach {place}. Use a local path, gs:// or s3://."
            raise RunError(message, retryable=False)
        return self._stores[scheme], rest


def _copy(
    origin: _Store, old: str, destination: _Store, new: str, version: str | None = None
) -> None:
    if isinstance(origin, LocalFiles):
        destination.upload(Path(old), new)
    elif origin is destination:
        origin.copy(old, new, version)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            origin.download(old, Path(scratch, "file"))
            destination.upload(Path(scratch, "file"), new)


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except Exception as error:  # The clients' errors have no common root.
        raise RunError(f"Cannot {action}: {error}") from error
