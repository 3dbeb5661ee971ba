"""Moves one table's files from the stage area through `ingesting` to the archive."""

import os
from collections.abc import Sequence

from starlake_dagster.engine.job import Job
from starlake_dagster.engine.loads.archive import Archive, is_archived
from starlake_dagster.engine.loads.book import DeliveryBook, is_same_file
from starlake_dagster.engine.staging import finished_files
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.planning.preload.file_matching import ack_name, files_by_table


class LoadFolders:
    """The folders of one table. A delivery is committed before its file leaves `ingesting`.

    So a file there that the journal does not know was never written, and one that it knows as
    loaded only remains to be archived.
    """

    def __init__(self, job: Job, domain: Domain, table: Table) -> None:
        self._job, self._domain, self._table = job, domain, table
        self.stage = job.area("stage", domain)
        self.ingesting = job.area("ingesting", domain)

    def files_in(self, folder: str) -> list[StoredFile]:
        """Return the table's files in a folder, in the order in which they are loaded."""
        listing = self._job.storage.list(folder)
        found = files_by_table(self._domain, listing, default_ack="", require_acks=False)
        files = [StoredFile(folder, *file) for file in found.get(self._table.cli_name, ())]
        by_name = self._job.application.load_strategy_class.endswith("IngestionNameStrategy")
        return sorted(files) if by_name else files

    def settle(
        self, book: DeliveryBook, archive: Archive
    ) -> list[tuple[StoredFile, Delivery | None]]:
        """Archive the files whose rows are committed, and return the others in `ingesting`.

        Each comes with its delivery if it has failed, and has not been touched since.
        """
        job, committed = self._job, []
        left: list[tuple[StoredFile, Delivery | None]] = []
        latest = {each.name: each for each in sorted(book.all, key=lambda each: each.number)}
        failed = {each.name: each for each in book.with_fate("failed")}
        for file in self.files_in(self.ingesting):
            known = failed.get(file.name) or latest.get(file.name)
            known = known if known and is_same_file(known, file) else None
            if known and is_archived(known):
                committed.append((file, known))
            elif known and known.fate == "failed":
                left.append((file, failed.pop(file.name)))
            elif not job.storage.is_half_moved(f"{self.stage}/{file.name}", file.path):
                left.append((file, None))
        book.put(failed.values(), fate="removed")
        archive.write_order(book.all)
        for file, delivery in committed:
            if job.application.archive:
                job.storage.move(file.path, f"{archive.folder}/{delivery.path}")
            else:
                job.storage.delete(file.path)
        return left

    def loadable(self, files: Sequence[StoredFile], failures: list[str]) -> list[StoredFile]:
        """Return the files that are whole, and whose names are text that DuckDB can take."""
        found = []
        for file in finished_files(self._job, files):
            shown = os.fsencode(file.path).decode(errors="backslashreplace")
            if shown == file.path:
                found.append(file)
            else:
                failures.append(f"The name of {shown} is not UTF-8. Rename the file.")
        return found

    def moved(self, file: StoredFile, folder: str) -> StoredFile:
        """Move a file to one of the table's folders, and return it as it is there."""
        if file.folder == folder:
            return file
        storage, path = self._job.storage, f"{folder}/{file.name}"
        storage.move(file.path, path)
        moved = storage.stat(path)
        return StoredFile(folder, *moved) if moved else file._replace(folder=folder)

    def advice_for(self, name: str, delivery_folder: str | None) -> str:
        """Say what to do about a failed file that waits in `ingesting`."""
        job, directory = self._job, self._domain.metadata.directory
        ack = ack_name(self._table, job.application.ack, name)
        with_ack = f" with its ack {ack}" if ack else ""
        if delivery_folder:
            where = delivery_folder + (with_ack if job.place(delivery_folder) != self.stage else "")
        else:
            where = self.stage
            if directory:
                where += f", or to {job.place(directory)}{with_ack} if `stage` runs first"
        return (
            "The file stays there: remove it, or deliver it again, corrected and under the same "
            f"name (move it to {where})."
        )
