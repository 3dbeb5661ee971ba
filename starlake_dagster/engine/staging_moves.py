"""Moves delivered files to the stage area. Every runner's files get there through this module."""

from collections.abc import Sequence

from starlake_dagster.errors import RunError
from starlake_dagster.model.command import Log
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.planning.preload.file_matching import ack_name
from starlake_dagster.storage import Storage


def move_to_stage(
    storage: Storage,
    log: Log,
    domain: Domain,
    table: Table,
    default_ack: str,
    files: Sequence[StoredFile],
    stage: str,
) -> list[StoredFile]:
    """Move a table's files to the stage area in their order, and delete their acks.

    Returns:
        The files that stay, because another file of their name is staged, and those after them.
    """
    staying: list[StoredFile] = []
    acks: set[tuple[str, str]] = set()
    for file in files:
        staged = f"{stage}/{file.name}"
        if storage.is_name_too_long(staged):
            log.warning(f"The name of {file.path} is too long for {stage}. Rename it.")
        elif staying or storage.have_same_content(file.path, staged) is False:
            staying.append(file)
        else:
            if move_if_there(storage, file.path, staged):
                log.info(f"Moving {file.name}")
            if ack := ack_name(table, default_ack, file.name):
                acks.add((file.folder, ack))
    for folder in {folder for folder, _ in acks}:
        # Several files may share an ack, so none goes before all have moved.
        others = ((domain.table_for(each.name), each.name) for each in storage.list(folder))
        needed = {
            ack for t, name in others if t and (ack := ack_name(t, default_ack, name)) != name
        }
        for ack in (ack for place, ack in acks if place == folder and ack not in needed):
            storage.delete(f"{folder}/{ack}")
    return staying


def move_if_there(storage: Storage, source: str, target: str) -> bool:
    """Move a file, and return false if another run has just taken it."""
    try:
        storage.move_in_order(source, target)
    except RunError:
        if storage.stat(source):
            raise
        return False
    return True
