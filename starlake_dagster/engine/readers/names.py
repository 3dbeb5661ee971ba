"""Matches the names in a file to a table's attributes."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.errors import first_few
from starlake_dagster.model import limits
from starlake_dagster.model.writing import Attribute

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class NameMatch:
    """`places` has, for each attribute, the positions of the file's names that mean it."""

    places: list[list[int]]
    missing: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()


@lru_cache(maxsize=limits.COLUMNS)
def loose_spelling(name: str) -> str:
    """Return a name without what people vary: case, spaces, dashes and the form of accents."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def match_names(names: Sequence[str], attributes: Sequence[Attribute]) -> list[list[int]]:
    """Return, for each attribute, the places of the names that mean it.

    A name means the attribute spelt like it; else one that differs only by case, spaces and
    dashes; else one that is renamed to it and has no other column.
    """
    places: list[list[int]] = [[] for _ in attributes]
    # Spark's name for a column with an empty header.
    free = {place: name if name.strip() else f"_c{place}" for place, name in enumerate(names)}
    rounds: list[tuple[Callable[[str], str], bool]]
    rounds = [(str, False), (loose_spelling, False), (loose_spelling, True)]
    for spell, renamed in rounds:
        wanted = {
            spell(attribute.final_name if renamed else attribute.name): found
            for attribute, found in zip(attributes, places, strict=True)
            if not (renamed and found)
        }
        for place in [place for place, name in free.items() if spell(name) in wanted]:
            wanted[spell(free.pop(place))].append(place)
    return places


def count_matches(names: Sequence[str], attributes: Sequence[Attribute]) -> int:
    """Return how many of the attributes have a name that means them."""
    return sum(map(bool, match_names(names, attributes)))


def refuse_too_many(count: int, word: str) -> None:
    """Fail a file that has more columns, keys or elements than any table may have."""
    if count > limits.COLUMNS:
        raise FileFault(
            f"it has over {limits.COLUMNS:,} different {word}s. If they are data, such as dates or "
            "ids, deliver them as rows."
        )


def match_or_fail(
    reading: FileToRead, names: Sequence[str], word: str, *, within: str = ""
) -> NameMatch:
    """Match a file's names, and warn of those left over on either side.

    Raises FileFault if none matches, or if a required attribute is missing. `word` is what
    messages call a name: a column, a key or an element. `within` is the path of the struct whose
    keys they are.
    """
    refuse_too_many(len(names), word)
    attributes, file = reading.attributes, reading.file.name
    places = match_names(names, attributes)
    missing = [each for each, found in zip(attributes, places, strict=True) if not found]
    used = {place for found in places for place in found}
    extra = [name for place, name in enumerate(names) if place not in used and name.strip()]

    def paths(names: Sequence[str]) -> str:
        return listed([f"{within}.{name}" if within else name for name in names])

    # What was taken for names may well be data, as are the keys of a map.
    is_secret = reading.private and bool(within or not used)
    is_secret |= not (used or reading.shows_values)
    undeclared = "(not shown)" if is_secret else paths(extra)
    others = f" It has {undeclared}, which the table lacks." if extra else ""
    # In a struct, a required attribute is needed only in the rows that have the struct.
    needed = [each.name for each in missing if each.required and each.default is None]
    if not used or (needed and (extra or not within)):
        lacking = needed if used else [attribute.name for attribute in attributes]
        if extra and not is_secret and (used or within):
            others += (
                f" If {lacking[0]} was renamed, give its attribute `name: {extra[0]}` and "
                f"`rename: {lacking[0]}`."
            )
        if used:
            raise FileFault(f"it has no {word} {paths(needed)}, which is required.{others}")
        raise FileFault(f"it has no {word} named like an attribute ({paths(lacking)}).{others}")
    if missing:
        absent = paths([attribute.name for attribute in missing])
        reading.log.warning(f"{file} has no {word} {absent}: new rows get the default or NULL.")
    if extra:
        reading.log.warning(f"{file} has the undeclared {word} {undeclared}: it is not loaded.")
    return NameMatch(places, tuple(each.name for each in missing), tuple(extra))


def listed(names: Sequence[str]) -> str:
    """Return the first few names, for a message."""
    return first_few([name[:60] for name in names], _NAMES_SHOWN)
