"""A delivery is one file that was sent to a load. This is the record of what became of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from starlake_dagster.model.writing import StrategyName

# These words are stored.
# loaded: its rows count in the table.
# repeated: it has the name and the bytes of a loaded delivery, so it was not added again.
# replaced, withdrawn: it was loaded, and taken out again by a correction or on request.
# failed: it was not loaded, and it waits in the `ingesting` folder.
# removed: it failed, and has left that folder.
Fate = Literal["loaded", "repeated", "replaced", "withdrawn", "failed", "removed"]
# The fates of a delivery that counts, or that will again if its correction is withdrawn.
STANDING: tuple[Fate, ...] = ("loaded", "replaced")


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One file that a load has met. Times are in seconds since 1970."""

    # Counts the table's deliveries, from 1.
    number: int
    # Its place in the domain's archive folder.
    path: str
    fate: Fate = "loaded"
    # The SHA-256 of its bytes. It is not known for a file that the Starlake CLI loaded.
    content_hash: str | None = None
    size: int | None = None
    modified: float | None = None
    # When it was loaded, or first failed. Deliveries are applied in this order.
    loaded_at: float = 0.0
    # The same for the files that a grouped load wrote together.
    group: str | None = None
    # What the conditions under `writeStrategy.types` chose for it.
    strategy: StrategyName | None = None
    # Whether it took the place of all the earlier deliveries of its name.
    is_correction: bool = False
    accepted: int = 0
    rejected: int = 0
    # The rows that the write strategy left out, because the table had newer ones.
    ignored: int = 0
    failure: str | None = None
    # The blocking expectations that it would have broken, each with what it returned.
    failed_checks: Mapping[str, str] = field(default_factory=dict)
    # Stands for the metadata under which it was tried. It is None where more than that decides.
    rules_digest: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def label(self) -> str:
        """Its number and its name, for messages."""
        return f"{self.number} ({self.name})"
