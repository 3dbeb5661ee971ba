"""Gives a reader a delivered file as a local one, and hashes it from that same copy."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from starlake_dagster.engine.columns.rows import TableRules
from starlake_dagster.engine.job import Job
from starlake_dagster.engine.readers.source import CHUNK, FileToRead
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Metadata
from starlake_dagster.warehouse.duckdb.database import Database


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a local file's bytes."""
    digest = hashlib.sha256()
    with path.open("rb") as content:
        while block := content.read(CHUNK):
            digest.update(block)
    return digest.hexdigest()


class FileOpener:
    """Opens the files of one table, one at a time."""

    def __init__(self, job: Job, metadata: Metadata, rules: TableRules, database: Database) -> None:
        self._job, self._metadata, self._rules, self._database = job, metadata, rules, database
        self._hashes: dict[str, Future[str]] = {}

    @contextmanager
    def opened(self, file: StoredFile) -> Iterator[FileToRead]:
        """Lend a file to be read. A thread hashes it in the meantime."""
        with self.new_file(file.name) as reading, ThreadPoolExecutor(1, "hash") as pool:
            local = self._job.storage.local_file(file.path, reading.scratch / "download")
            self._hashes[file.path] = pool.submit(file_hash, local)
            yield replace(reading, file=local)

    @contextmanager
    def new_file(self, name: str) -> Iterator[FileToRead]:
        """Lend a place for a file that the caller writes, and then reads."""
        with self._database.scratch_folder() as scratch:
            yield FileToRead(
                file=scratch / name,
                metadata=self._metadata,
                attributes=self._rules.fields,
                types=self._job.reader.types,
                database=self._database,
                scratch=scratch,
                log=self._job,
                native=self._rules.native,
                private=self._rules.private,
            )

    def content_hash(self, file: StoredFile) -> str | None:
        """Return the SHA-256 that a file had when it was last opened, if it was."""
        hashing = self._hashes.get(file.path)
        return hashing.result() if hashing else None
