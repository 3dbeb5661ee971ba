"""A table's archived files, and the copy of the order of its deliveries that is kept beside them.

As with the Starlake CLI, a file goes to `<archive>/<domain>/<name>`. A later delivery of a name
that is taken goes to `redelivered/<id>/<name>`, and a failed file that gave way to another to
`refused/<id>/<name>`. The file `.order/<table>.json` lists the deliveries, even where `archive` is
off and no file is kept. The folders and that file are a stored format.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from starlake_dagster.engine.job import Job
from starlake_dagster.errors import refusal
from starlake_dagster.model.deliveries import STANDING, Delivery
from starlake_dagster.model.files import FileInfo, StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.planning.outcomes.redelivery import revived_deliveries
from starlake_dagster.planning.preload.file_matching import files_by_table

_LISTED = (
    *("number", "path", "fate", "content_hash", "loaded_at"),
    *("group", "strategy", "is_correction"),
)


class Comparison(NamedTuple):
    """All of a table's deliveries, by the journal and the archive together."""

    deliveries: list[Delivery]
    # The archive lists something that was done to the table and that the journal lacks.
    is_ahead: bool


class Archive:
    """The archive of one table."""

    def __init__(self, job: Job, domain: Domain, table: Table) -> None:
        self.folder = job.area("archive", domain)
        self._storage = job.storage
        self._domain = domain
        self._table = table
        self._order_file = f"{self.folder}/.order/{table.cli_name}.json"

    def compare(self, journaled: Sequence[Delivery]) -> Comparison:
        """Add to the journal's deliveries those that only the archive knows of.

        A file that nothing lists was loaded by the Starlake CLI, and its time gives its place.
        """
        known = {each.path: each for each in journaled if is_archived(each)}
        numbers = {each.number for each in known.values()}
        unlisted = []
        for entry in self._listed:
            own = known.get(entry.path)
            if own is None:
                keeps_number = entry.number and entry.number not in numbers
                unlisted += [] if keeps_number else [replace(entry, number=0)]
                known |= {entry.path: entry} if keeps_number else {}
            elif own.fate in STANDING and entry.fate != "loaded":
                known[entry.path] = replace(own, fate=entry.fate)
        listed = {each.path for each in unlisted}
        unlisted += (
            Delivery(number=0, path=n) for n in self._files if n not in known and n not in listed
        )
        numbers = {each.number for each in known.values()}
        others = [each for each in journaled if not is_archived(each)]
        unlisted += (replace(each, number=0) for each in others if each.number in numbers)
        found = [*known.values(), *(each for each in others if each.number not in numbers)]
        first = max((each.number for each in found), default=0) + 1
        found += (self._timed(replace(e, number=n)) for n, e in enumerate(unlisted, first))
        # The list lags behind the journal after a kill, so it may call a revived one replaced.
        revived = {each.number: each for each in revived_deliveries(found)}
        found = [revived.get(each.number, each) for each in found]
        held = {each.path for each in journaled if each.fate == "loaded"}
        ours = held | {each.path for each in self._listed if each.number or each.loaded_at}
        is_ahead = held != {each.path for each in found if each.fate == "loaded"} & ours
        return Comparison(sorted(found, key=lambda each: (each.loaded_at, each.number)), is_ahead)

    def free_path(self, name: str, taken: set[str]) -> str:
        """Return a path for a new delivery that no other delivery has, or had."""
        return f"redelivered/{uuid.uuid4().hex[:12]}/{name}" if name in taken else name

    def keep_refused(self, file: StoredFile) -> str:
        """Move a failed file to a place that no rebuild reads, and return its path there."""
        path = f"{self.folder}/refused/{uuid.uuid4().hex[:12]}/{file.name}"
        self._storage.move(file.path, path)
        return path

    def write_order(self, deliveries: Sequence[Delivery]) -> None:
        """List the deliveries in the order file, unless it has them already."""
        entries = [_entry(each) for each in deliveries if is_archived(each)]
        if entries != [_entry(each) for each in self._listed]:
            lines = ",\n".join(map(json.dumps, entries))
            self._storage.write_text(self._order_file, f"[\n{lines}\n]\n")
            self._listed = [each for each in deliveries if is_archived(each)]

    def file_of(self, delivery: Delivery) -> StoredFile | None:
        """Return a delivery's archived file, if it is there."""
        path = f"{self.folder}/{delivery.path}"
        found = self._files.get(delivery.path) or self._storage.stat(path)
        return StoredFile(path.rpartition("/")[0], *found) if found else None

    def _timed(self, delivery: Delivery) -> Delivery:
        """Give a delivery whose moment is unknown the time of its file, within its listed place."""
        if delivery.loaded_at:
            return delivery
        file = self.file_of(delivery)
        low, high = self._bounds.get(delivery.path, (0.0, float("inf")))
        return replace(delivery, loaded_at=min(max(file.modified if file else low, low), high))

    @cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        """For each listed delivery, the moments between which it must have been loaded."""
        lows, low = [], 0.0
        for each in self._listed:
            file = None if each.loaded_at else self.file_of(each)
            lows.append(low := max(low, each.loaded_at, file.modified if file else 0))
        bounds, high = {}, float("inf")
        for each, low in zip(reversed(self._listed), reversed(lows), strict=True):
            high = (each.loaded_at or high) - 1e-3
            bounds[each.path] = (low, high)
        return bounds

    @cached_property
    def _files(self) -> dict[str, FileInfo]:
        """The table's files at the top of the folder, oldest first."""
        listing = self._storage.list(self.folder)
        found = files_by_table(self._domain, listing, default_ack="", require_acks=False)
        return {file.name: file for file in found.get(self._table.cli_name, ())}

    @cached_property
    def _listed(self) -> list[Delivery]:
        try:
            entries = json.loads(self._storage.read_text(self._order_file) or "[]")
            given = ({k: v for k, v in entry.items() if v is not None} for entry in entries)
            return [Delivery(number=fields.pop("number", 0), **fields) for fields in given]
        except (ValueError, TypeError, AttributeError):
            raise refusal(
                f"{self._order_file} is damaged. Restore it, or delete it to let the database "
                "and the files' times tell the order of the deliveries."
            ) from None


def is_archived(delivery: Delivery) -> bool:
    """Tell whether a delivery's file belongs in the archive."""
    return delivery.fate not in ("failed", "removed")


def _entry(delivery: Delivery) -> dict[str, Any]:
    return {name: value for name in _LISTED if (value := getattr(delivery, name))}
