"""Looks at storage for one domain of a pipeline, and changes nothing there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from starlake_dagster.errors import first_few
from starlake_dagster.model.files import FileInfo, StoredFile
from starlake_dagster.model.plan import Key, LoadStep
from starlake_dagster.model.project import Project
from starlake_dagster.planning.preload.file_matching import (
    files_by_table,
    misplaced_delivery,
    unmatched_names,
)
from starlake_dagster.planning.preload.folders import Folders, folders_of
from starlake_dagster.planning.preload.waiting import fingerprint, settled_files
from starlake_dagster.storage import Storage

_FILES_PROBED = 100
# The tag of a check run that says when its ack came, in seconds since 1970.
ACKED_AT = "starlake/acked_at"


@dataclass
class FolderScan:
    """What could be loaded now, and what is awaited."""

    awaited: str
    # For each load that could run: its run config, and a fingerprint of its files.
    run_config: dict[Key, dict[str, Any]] = field(default_factory=dict)
    ready_fingerprints: dict[Key, str] = field(default_factory=dict)
    # A fingerprint of all of each table's files, to compare with at the next tick.
    listing_fingerprints: dict[str, str] = field(default_factory=dict)
    # A file that may still be uploading.
    being_written: str | None = None
    # When the ack arrived, in seconds since 1970.
    arrived_at: float = 0.0
    # What else was seen that may explain the wait.
    hints: list[str] = field(default_factory=list)

    def waiting_message(self) -> str:
        """Say why nothing can be loaded yet."""
        if self.being_written:
            return f"{self.being_written} is new: it is taken once it has stopped changing."
        return " ".join([f"Waiting for {self.awaited}.", *filter(None, self.hints)])


def scan_folders(
    project: Project,
    steps: Sequence[LoadStep],
    storage: Storage,
    previous: Mapping[str, str],
    *,
    date: datetime,
    now: datetime,
) -> FolderScan:
    """Scan for the loads of one domain. `previous` holds the last scan's listing fingerprints."""
    domain, dag, default_ack = steps[0].domain, steps[0].dag, project.application.ack
    folders, strategy = folders_of(project, dag, domain), dag.options.pre_load_strategy
    places = folders.watched(strategy)
    if strategy == "ack":
        scan = _scan_for_ack(steps, storage, folders, date)
    else:
        folder_of = {file: place for place in places for file in storage.list(place)}
        listing = list(folder_of)
        imported = strategy == "imported"
        found = files_by_table(domain, listing, default_ack=default_ack, require_acks=imported)
        patterns = _patterns(project, steps)
        scan = FolderScan(f"a file in {' or '.join(places)} that matches {patterns}")
        for step in steps:
            if files := found.get(step.table.cli_name):
                whole = settled_files(files, previous.get(step.table.cli_name), now.timestamp())
                # A writer that pauses leaves its file unchanged, but still has it open.
                newest = [StoredFile(folder_of[file], *file) for file in whole[-_FILES_PROBED:]]
                still_open = {file.name for file in set(newest) - set(storage.finished(newest))}
                whole = [file for file in whole if file.name not in still_open]
                _add_files(scan, step, files, whole, can_leave_files=imported)
        if names := unmatched_names(domain, listing, found, default_ack):
            scan.hints.append(f"No pattern matches {first_few(names, 3)}.")
        if not found:
            scan.hints.append(misplaced_delivery(domain, folders, strategy, storage.list))
    if not (dag.capabilities.local or "://" in places[0] or "SL_ROOT" in dag.options.sl_env_var):
        scan.hints.append(
            "That folder is on the code server's disk, which the runner cannot see. Set SL_ROOT in "
            "sl_env_var to the project's bucket."
        )
    return scan


def _scan_for_ack(
    steps: Sequence[LoadStep], storage: Storage, folders: Folders, date: datetime
) -> FolderScan:
    zone = steps[0].dag.options.timezone
    path = folders.ack_file(date, zone)
    ack = storage.stat(path)
    if ack is None:
        return FolderScan(
            f"the ack file {path}", hints=[other_days_ack(folders, storage, date, zone)]
        )
    if misplaced := misplaced_delivery(steps[0].domain, folders, "ack", storage.list):
        return FolderScan(f"the files that {path} announces", hints=["The ack is kept.", misplaced])
    scan = FolderScan(f"the ack file {path}", arrived_at=ack.modified)
    for step in steps:
        scan.run_config[step.key] = {"ack_file": path, "ack_modified": ack.modified}
        scan.ready_fingerprints[step.key] = fingerprint([ack])
    return scan


def other_days_ack(folders: Folders, storage: Storage, date: datetime, zone: str) -> str:
    """Mention an ack that is there with another day's date, or return an empty text."""
    folder, _, name = folders.ack_pattern.rpartition("/")
    if "{date}" in folder:
        nearby = (folders.ack_file(date + timedelta(days=days), zone) for days in (-1, 1))
        found = [path for path in nearby if storage.stat(path)]
    elif "{date}" in name:
        pattern = re.compile(r"\d{4}-?\d\d-?\d\d".join(map(re.escape, name.split("{date}"))))
        found = sorted(file.name for file in storage.list(folder) if pattern.fullmatch(file.name))
    else:
        return ""
    expected = folders.ack_file(date, zone)
    return (
        f"{found[-1]} is there, but has another date. To load now, rename it to {expected}."
        if found
        else ""
    )


def _add_files(
    scan: FolderScan,
    step: LoadStep,
    files: list[FileInfo],
    whole: list[FileInfo],
    *,
    can_leave_files: bool,
) -> None:
    scan.listing_fingerprints[step.table.cli_name] = fingerprint(files)
    if len(whole) < len(files):
        scan.being_written = files[-1].name
        # `load` takes all that is in the stage area, so there every file must be whole.
        if not can_leave_files:
            return
    if whole:
        scan.run_config[step.key] = {"files_until": whole[-1].modified}
        scan.ready_fingerprints[step.key] = fingerprint(whole)


def _patterns(project: Project, steps: Sequence[LoadStep]) -> str:
    def described(step: LoadStep) -> str:
        own = step.table.metadata.ack
        ack = project.application.ack if own is None else own
        needs_ack = ack and step.dag.options.pre_load_strategy == "imported"
        return step.table.pattern + (f" (with its .{ack} file)" if needs_ack else "")

    return " or ".join(map(described, steps[:5])) + (" or another table" if steps[5:] else "")
