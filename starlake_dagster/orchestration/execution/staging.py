"""Finds the files that a run's load takes, by its pre-load strategy and its run config."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from starlake_dagster.engine.staging_moves import move_to_stage
from starlake_dagster.errors import RunError, first_few
from starlake_dagster.model.files import FileInfo, StoredFile
from starlake_dagster.model.plan import LoadStep
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.planning.commands import stage_args
from starlake_dagster.planning.preload.file_matching import (
    files_by_table,
    misplaced_delivery,
    unmatched_names,
)
from starlake_dagster.planning.preload.folders import folders_of

_FILES_NAMED = 20


@dataclass(frozen=True)
class Delivery:
    """Whole files that wait outside the stage area. With `partial`, others are being written."""

    folder: str
    files: Sequence[FileInfo]
    partial: bool


class Staging:
    """Finds and moves the files of one load."""

    def __init__(self, call: Invocation, step: LoadStep) -> None:
        self._call = call
        self._step = step
        self._default_ack = call.location.plan.project.application.ack
        self._strategy = step.dag.options.pre_load_strategy
        self.folders = folders_of(call.location.plan.project, step.dag, step.domain)
        # The files seen among the deliveries that no table's pattern matches.
        self.unmatched: set[str] = set()

    def files_in(self, folder: str) -> list[FileInfo]:
        """Return the table's files in a folder, oldest first."""
        domain, listing = self._step.domain, self._call.storage.list(folder)
        is_landing = folder == self.folders.landing and self._strategy in ("none", "imported")
        found = files_by_table(
            domain, listing, default_ack=self._default_ack, require_acks=is_landing
        )
        if folder in (self.folders.stage, *self.sources()):
            self.unmatched.update(unmatched_names(domain, listing, found, self._default_ack))
        return found.get(self._step.table.cli_name, [])

    def files_if_reachable(self, folder: str) -> list[FileInfo]:
        """Return the table's files in a folder, or none if the folder cannot be listed."""
        try:
            return self.files_in(folder)
        except RunError:
            return []

    def staged_files(self) -> list[FileInfo] | None:
        """Return the files that `load` is about to take, or None if they cannot be seen.

        The CLI cannot be told to leave a file, so one that is still being written stops the load.
        """
        try:
            files = self.files_in(self.folders.stage)
        except RunError:
            return None
        if growing := set(files) - set(self._whole(self.folders.stage, files)):
            raise RunError(
                f"{min(growing).name} in {self.folders.stage} is still being written, and the "
                "Starlake CLI would load a part of it. Load again once it is complete.",
                started=False,
            )
        return files

    def sources(self) -> list[str]:
        """Return the folders that this run takes files from, beside the stage area."""
        call, folders = self._call, self.folders
        if call.config.get("stage") is False or (self._strategy == "none" and not call.by_hand):
            return []
        return [folder for folder in folders.watched(self._strategy) if folder != folders.stage]

    def deliveries(self) -> list[Delivery]:
        """Return what waits in each source folder."""
        return [self._delivery(folder) for folder in self.sources()]

    def would_overwrite(self, deliveries: Sequence[Delivery]) -> bool:
        """Return whether a delivered file has the name of one that is already staged."""
        names = {file.name for delivery in deliveries for file in delivery.files}
        return bool(names) and any(f.name in names for f in self._visible_in(self.folders.stage))

    def stage(self, delivery: Delivery) -> None:
        """Call the CLI's `stage` where it would move just these files. It cannot look elsewhere."""
        call, step = self._call, self._step
        cli_looks_there = delivery.folder == self.folders.directory and not delivery.partial
        if cli_looks_there and self._strategy in ("none", "imported"):
            if delivery.files or not (step.dag.capabilities.local or call.by_hand):
                call.run(stage_args(step.domain, [step.table], step.dag.options))
        else:
            self.move(delivery)

    def move(self, delivery: Delivery) -> None:
        """Move delivered files to the stage area, and delete their acks."""
        call, step, stage = self._call, self._step, self.folders.stage
        files = [StoredFile(delivery.folder, *file) for file in delivery.files]
        move_to_stage(call.storage, call, step.domain, step.table, self._default_ack, files, stage)

    def landed_files(self, *, may_move: bool) -> list[StoredFile]:
        """Return the files that this run takes from outside the stage area. Use up their ack."""
        if may_move:
            self.consume_ack()
            self.copy_samples()
        found = [
            StoredFile(each.folder, *file) for each in self.deliveries() for file in each.files
        ]
        return found if may_move else found or self._samples()

    @cached_property
    def delivery_folder(self) -> str:
        """The folder from which both the sensor and a run by hand take files."""
        is_scheduled_as_is = self._strategy == "none" and not self._call.by_hand
        return self.folders.stage if is_scheduled_as_is else self.folders.watched(self._strategy)[0]

    def why_no_file(self) -> tuple[str, bool]:
        """Say where a load has looked in vain, and whether that deserves a warning."""
        places = " or ".join([*self.sources(), self.folders.stage])
        reason = f"No file matches {self._step.table.pattern} in {places}, so nothing was loaded."
        misplaced = self.misplaced_files()
        return f"{reason} {misplaced}".strip(), bool(misplaced)

    def details(self) -> dict[str, str]:
        """Return the metadata that names the files seen which no table takes."""
        shown = self._call.secrets.mask(first_few(sorted(self.unmatched), _FILES_NAMED))
        return {"files_matching_no_pattern": shown} if shown else {}

    def copy_samples(self) -> None:
        """Stage the sample files, in a run by hand of a table that has never had a file."""
        for file in self._samples():
            self._call.info(f"This table has had no file yet: using the sample {file.name}")
            self._call.storage.copy(file.path, f"{self.folders.stage}/{file.name}")

    def _samples(self) -> list[StoredFile]:
        folders = self.folders
        if not (folders.samples and self._call.by_hand and self.sources()):
            return []
        places = (folders.archive, folders.ingesting, folders.stage, *self.sources())
        if any(map(self.files_in, places)):
            return []
        return [StoredFile(folders.samples, *file) for file in self.files_in(folders.samples)]

    def consume_ack(self) -> None:
        """Delete the ack that the sensor saw, unless its files are where no load will look.

        Files that were put in the stage area after the ack are first moved out of the load's way.
        """
        self._set_aside_files_without_ack()
        call, path = self._call, self._call.config.get("ack_file")
        ack = call.storage.stat(path) if path else None
        if path and ack and ack.modified <= call.config.get("ack_modified", ack.modified):
            if not self.misplaced_files():
                call.storage.delete(path)
                call.info(f"Consumed {path}")

    def misplaced_files(self) -> str:
        """Say so if the domain's files are all in a folder that this strategy does not watch."""
        try:
            step, list_files = self._step, self._call.storage.list
            return misplaced_delivery(step.domain, self.folders, self._strategy, list_files)
        except RunError:
            return ""

    def _limit(self, name: str) -> float | None:
        """Return the time in the run config after which files are left for a later run."""
        run = self._call.context.run
        # A run that a person launches again takes what has been delivered since, as advised.
        is_by_hand = run.parent_run_id and "dagster/retry_number" not in run.tags
        return None if is_by_hand else self._call.config.get(name)

    def _set_aside_files_without_ack(self) -> None:
        call, stage, acked_at = self._call, self.folders.stage, self._limit("ack_modified")
        if acked_at is None or stage not in self.folders.waiting:
            return
        # In a bucket, what an earlier attempt staged has the time of that move.
        if "://" in stage and (call.context.retry_number or "ack_file" not in call.config):
            return
        aside = self.folders.waiting[-1]
        for file in (each for each in self._visible_in(stage) if each.modified > acked_at):
            if aside == stage or call.storage.stat(f"{aside}/{file.name}"):
                raise RunError(
                    f"{file.name} came to {stage} after the ack, and a load takes all that is "
                    "there. Send the ack again once that delivery is complete.",
                    retryable=False,
                    started=False,
                )
            call.storage.move_in_order(f"{stage}/{file.name}", f"{aside}/{file.name}")

    def _visible_in(self, folder: str) -> list[FileInfo]:
        """Return the table's files in a folder, or warn if only a cloud runner can see it."""
        try:
            return self.files_in(folder)
        except RunError as error:
            if self._step.dag.capabilities.local:
                raise
            self._call.warning(f"{error} Going on without looking there.")
            return []

    def _whole(self, folder: str, files: list[FileInfo]) -> list[FileInfo]:
        """Return the files that have stopped changing. A very new one is watched for a moment."""
        finished = self._call.storage.finished([StoredFile(folder, *file) for file in files])
        return [FileInfo(file.name, file.size, file.modified) for file in finished]

    def _delivery(self, folder: str) -> Delivery:
        files = self._visible_in(folder)
        acked_at = self._limit("ack_modified")
        if late := [f.name for f in files if acked_at is not None and f.modified > acked_at]:
            self._call.warning(
                f"Left in {folder} for the next ack, being newer than this one: {first_few(late)}."
            )
            files = [file for file in files if file.name not in late]
        until = self._limit("files_until")
        whole = self._whole(folder, [f for f in files if until is None or f.modified <= until])
        if left := len(files) - len(whole):
            self._call.info(f"Leaving {left} file(s) in {folder}: they may still be being written.")
        return Delivery(folder, whole, partial=bool(left))
