"""A load's deliveries in memory, and their way back into the journal."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from starlake_dagster.engine.journal import Journal
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.planning.outcomes.redelivery import revived_deliveries

# A file's time comes to us as a float, which does not keep its last nanoseconds.
_TIME_TOLERANCE = 2e-6


class DeliveryBook:
    """The deliveries of one table, with the changes that the journal does not have yet."""

    def __init__(
        self, journal: Journal, saved: Sequence[Delivery], known: Sequence[Delivery]
    ) -> None:
        self._journal = journal
        self._saved = {each.number: each for each in saved}
        self._entries = {each.number: each for each in known}
        self._last_number = max(self._entries, default=0)
        self._last_moment = max((each.loaded_at for each in known), default=0.0)

    @property
    def all(self) -> list[Delivery]:
        """Every delivery, in the order in which they were loaded."""
        return sorted(self._entries.values(), key=lambda each: (each.loaded_at, each.number))

    @property
    def has_changes(self) -> bool:
        """Whether anything remains to be saved."""
        return self._entries != self._saved

    def with_fate(self, fate: str) -> list[Delivery]:
        """Return the deliveries of one fate, in the order in which they were loaded."""
        return [each for each in self.all if each.fate == fate]

    def loaded_without(self, withdrawn: Iterable[Delivery]) -> list[Delivery]:
        """Return the deliveries that count once these are withdrawn, in their order.

        What a withdrawn one had replaced counts again.
        """
        gone = {each.number for each in withdrawn}
        others = [each for each in self.all if each.number not in gone]
        revived = {each.number: each for each in revived_deliveries(others)}
        return [
            revived.get(e.number, e) for e in others if e.fate == "loaded" or e.number in revived
        ]

    def new(self, file: StoredFile, path: str, **fields: Any) -> Delivery:
        """Return the next delivery. It is not in the book until it is put there."""
        self._last_number += 1
        return Delivery(
            number=self._last_number,
            path=path,
            size=file.size,
            modified=file.modified,
            loaded_at=self.next_moment(),
            **fields,
        )

    def next_moment(self) -> float:
        """Return the present time, and later than that of any delivery so far."""
        self._last_moment = max(time.time(), self._last_moment + 1e-6)
        return self._last_moment

    def put(self, deliveries: Iterable[Delivery], **changes: Any) -> None:
        """Add deliveries, or replace those of the same numbers."""
        self._entries |= {each.number: replace(each, **changes) for each in deliveries}

    def discard(self, deliveries: Iterable[Delivery]) -> None:
        """Forget the failures of files that have loaded after all."""
        for each in deliveries:
            self._entries.pop(each.number, None)

    def save(self) -> None:
        """Write the changes to the journal, within the caller's transaction."""
        stale = [n for n, each in self._saved.items() if self._entries.get(n) != each]
        fresh = [each for n, each in self._entries.items() if self._saved.get(n) != each]
        self._journal.save_deliveries(fresh, stale)
        self._saved = dict(self._entries)

    def snapshot(self) -> tuple[dict[int, Delivery], dict[int, Delivery]]:
        """Return the book's state, to go back to if a transaction is rolled back."""
        return dict(self._saved), dict(self._entries)

    def restore(self, snapshot: tuple[dict[int, Delivery], dict[int, Delivery]]) -> None:
        """Go back to a snapshot."""
        self._saved, self._entries = snapshot


def is_same_file(delivery: Delivery, file: StoredFile) -> bool:
    """Tell whether a file has not been edited, touched or replaced since it was met."""
    is_as_old = abs((delivery.modified or 0) - file.modified) < _TIME_TOLERANCE
    return delivery.size == file.size and is_as_old
