"""Files on this machine."""

import errno
import os
import shutil
import signal
import stat
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from starlake_dagster.model.files import FileInfo


def is_open_for_writing(path: str) -> bool:
    """Tell whether a program on this machine has a file open for writing. Only Linux can say."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with open(path, "rb") as file:
            # The kernel grants a read lease only while the file has no writer. If one comes
            # before it is closed, we are sent a signal, which must be one that is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        # A network file system refuses most leases, whether or not there is a writer.
        return _is_on_local_disk(path) or _has_visible_writer(path)
    except OSError:  # Only a file's owner may take a lease.
        return _has_visible_writer(path)
    return False


def _is_on_local_disk(path: str) -> bool:
    """Tell whether a file is on a disk of this machine, and not on NFS or SMB."""
    import psutil

    real = os.path.realpath(path)
    mounts = [
        m for m in psutil.disk_partitions(all=True) if Path(real).is_relative_to(m.mountpoint)
    ]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return not (nearest and nearest.fstype.startswith(("nfs", "cifs", "smb")))


def _has_visible_writer(path: str) -> bool:
    """Look through the open files of the processes that this user may inspect."""
    import psutil

    real = os.path.realpath(path)
    return any(
        file.path == real and file.mode != "r"
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
    )


class LocalFiles:
    """The operations of `Storage` on local paths."""

    def list(self, folder: str) -> Iterator[FileInfo]:
        try:
            names = os.listdir(folder)
        except FileNotFoundError:
            return
        for name in names:
            if not name.startswith(".") and (file := self.stat(os.path.join(folder, name))):
                yield file

    def stat(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                return None
            raise
        if not stat.S_ISREG(found.st_mode):
            return None
        return FileInfo(os.path.basename(path), found.st_size, found.st_mtime)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def touch(self, path: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).open("ab").close()

    def upload(self, source: Path, path: str) -> None:
        """Write under a dot name, which no load takes, and rename when the bytes are on disk."""
        before = source.stat()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        partial = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with source.open("rb") as old, partial.open("wb") as new:
                shutil.copyfileobj(old, new)
                new.flush()
                os.fsync(new.fileno())
            # Starlake loads files in the order of these times.
            os.utime(partial, ns=(before.st_atime_ns, before.st_mtime_ns))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def copy(self, source: str, target: str) -> None:
        self.upload(Path(source), target)

    def move(self, source: str, target: str) -> None:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.move_with(source, lambda _: self.copy(source, target))

    def move_with(self, path: str, copy: Callable[[str], None]) -> None:
        """Call `copy`, then delete a file, unless a newer one has taken its place."""
        copied = self.stat(path)
        copy("")
        if self.stat(path) == copied:
            self.delete(path)
