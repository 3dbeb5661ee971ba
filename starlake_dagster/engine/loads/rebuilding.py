"""Reads a load's deliveries from its archive again, to make the table anew."""

from collections.abc import Sequence
from itertools import groupby

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.loads.archive import Archive
from starlake_dagster.engine.loads.batches import Batch, BatchFault, BatchWriter
from starlake_dagster.errors import first_few, refusal
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Table


class Replay:
    """The archived batches of one table. Each is read once, however often it is written."""

    def __init__(
        self,
        job: Job,
        table: Table,
        target: Target,
        archive: Archive,
        writer: BatchWriter,
        ingesting: str,
    ) -> None:
        self._job, self._table, self._target = job, table, target
        self._archive, self._writer, self._ingesting = archive, writer, ingesting
        self._read: dict[tuple[int, ...], Batch] = {}
        # The files of deliveries that are committed, and that have not reached the archive yet.
        self.unarchived: dict[int, StoredFile] = {}

    def batches(self, loaded: Sequence[Delivery], then: Sequence[Batch]) -> list[Batch]:
        """Return the batches that make up the table before the new ones in `then`, oldest first."""
        groups = [list(group) for _, group in groupby(loaded, lambda d: d.group or d.number)]
        batches: list[Batch] = []
        if any(map(self._leaves_nothing, then)):
            return batches
        if not self._overwrites:
            files = self._files_of(loaded)
            read = {number for numbers in self._read for number in numbers}
            pairs = zip(files, loaded, strict=True)
            with self._writer.expecting([file for file, each in pairs if each.number not in read]):
                return [self._batch(group) for group in groups]
        for group in reversed(groups):
            batches.append(self._batch(group))
            if self._leaves_nothing(batches[-1]):
                break
        return batches[::-1]

    def has_any_file(self, loaded: Sequence[Delivery]) -> bool:
        """Tell whether the archive has the file of any of these deliveries."""
        return self._job.application.archive and any(map(self._file_of, loaded))

    @property
    def _overwrites(self) -> bool:
        strategy = self._table.metadata.write_strategy
        has_hooks = self._table.presql or self._table.postsql
        return "OVERWRITE" in (strategy.types or [strategy.type]) and not has_hooks

    def _leaves_nothing(self, batch: Batch) -> bool:
        return self._overwrites and self._writer.strategy_of(batch) == "OVERWRITE"

    def _batch(self, group: list[Delivery]) -> Batch:
        if (key := tuple(each.number for each in group)) not in self._read:
            files = self._files_of(group)
            # An archived file may have been corrected since it was loaded. Reading hashes it anew.
            batch = Batch(files, list(group))
            try:
                self._writer.read(batch, archived_from=self._ingesting)
            except BatchFault as fault:
                file = fault.file or files[0]
                number = group[files.index(file)].number
                raise refusal(
                    f"{self._target.label} is left as it was, because {file.path} "
                    f"cannot be loaded again: {fault.cause} Correct that file or the metadata, or "
                    f"leave it out with the run config withdraw: [{number}]."
                ) from None
            self._read[key] = batch
        return self._read[key]

    def _file_of(self, delivery: Delivery) -> StoredFile | None:
        return self.unarchived.get(delivery.number) or self._archive.file_of(delivery)

    def _files_of(self, deliveries: Sequence[Delivery]) -> list[StoredFile]:
        label = self._target.label
        if deliveries and not self._job.application.archive:
            raise refusal(
                f"{label} cannot be made anew, because `archive` is off, so its files were not "
                "kept. To start again, drop the table, deliver all its files and use full_refresh."
            )
        files = [self._file_of(each) for each in deliveries]
        if missing := [each for each, file in zip(deliveries, files, strict=True) if not file]:
            paths = first_few([f"{self._archive.folder}/{each.path}" for each in missing])
            raise refusal(
                f"Making {label} anew would lose rows, because the archive lacks {paths}. Put "
                "back what is missing, or leave it out on purpose with the run config withdraw: "
                f"[{', '.join(str(each.number) for each in missing[:100])}]."
            )
        return list(filter(None, files))
