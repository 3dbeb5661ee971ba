"""Locks on a DuckDB file, which only one process at a time may have open for writing."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Log
from starlake_dagster.model.table_state import DatabaseBusy
from starlake_dagster.warehouse.patience import wait_seconds

# Set to the database file for a child process whose parent holds the lock on its behalf.
HELD_LOCK = "SL_DAGSTER_HELD_LOCK"
WAIT_SETTING = "SL_DAGSTER_DUCKDB_WAIT_SECONDS"
_REMINDER_SECONDS = 60
_POLL_SECONDS = 0.05
_HELD = 3
# Closing a file drops all of a process's locks on it, DuckDB's included, so a child looks.
_PROBE = f"""
import fcntl, sys
try:
    fcntl.lockf(open(sys.argv[1], "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit({_HELD})
"""


@contextmanager
def database_lock(file: Path, log: Log) -> Iterator[None]:
    """Take the write lock, then wait until no other program has the file open either."""
    with write_lock(file, log):
        for _ in attempts(file, log):
            if not _is_open_elsewhere(file):
                break
        yield


@contextmanager
def write_lock(file: Path, log: Log, *, wait: bool = True) -> Iterator[None]:
    """Block until none of our other steps is using the DuckDB file. There is no timeout.

    Without `wait`, raise DatabaseBusy instead of blocking.
    """
    held = os.environ.get(HELD_LOCK)
    if held and Path(held).resolve() == file.resolve():
        yield
        return
    path = Path(f"{file.resolve()}.lock")
    lock, queue = FileLock(path, thread_local=False), _queue(file)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _acquire(queue, file, log, wait)
        try:
            _acquire(lock, file, log, wait)
        finally:
            queue.release()
    except OSError as error:
        raise RunError(
            f"Cannot lock {file}: {error.strerror}. Its folder must be writable.",
            retryable=False,
            started=False,
        ) from error
    try:
        yield
    finally:
        lock.release()


def is_awaited(file: Path) -> bool:
    """Tell the holder of the write lock whether another of our steps waits for it."""
    try:
        with _queue(file).acquire(blocking=False):
            return False
    except OSError:  # A Timeout is one. Any other is reported when the lock is next taken.
        return True


def attempts(file: Path, log: Log, *, wait: bool = True) -> Iterator[None]:
    """Yield for each try at a file that another program may hold; raise when time is up."""
    seconds = wait_seconds(WAIT_SETTING)
    deadline = time.monotonic() + seconds
    yield
    if not wait:
        raise DatabaseBusy(f"Another program has {file} open.")
    log.warning(f"Another program has {file} open. Waiting up to {seconds:g} s for it to close.")
    while time.monotonic() < deadline:
        time.sleep(4 * _POLL_SECONDS)
        yield
    raise RunError(
        f"Another program still has {file} open after {seconds:g} s, and DuckDB cannot write a "
        f"file that is open elsewhere. Close that program, or raise {WAIT_SETTING}.",
        started=False,
    )


def _queue(file: Path) -> FileLock:
    """Whoever waits holds this lock, so that a busy process cannot take turn after turn."""
    return FileLock(f"{file.resolve()}.queue")


def _acquire(lock: FileLock, file: Path, log: Log, wait: bool) -> None:
    patience = 2 if wait else 0
    while True:
        try:
            lock.acquire(timeout=patience, poll_interval=_POLL_SECONDS)
            return
        except Timeout:
            if not wait:
                raise DatabaseBusy(f"Another step is using {file}.") from None
            log.info(f"Waiting for another step to finish with {file}.")
            patience = _REMINDER_SECONDS


def _is_open_elsewhere(file: Path) -> bool:
    if not file.is_file():
        return False
    probe = (sys.executable, "-I", "-S", "-c", _PROBE, str(file))
    return subprocess.run(probe, capture_output=True, check=False).returncode == _HELD
