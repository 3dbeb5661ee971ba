"""Finds the keys of a YAML file that Starlake does not know where they stand.

The Starlake CLI refuses a file that has one, and to us most are harmless. But when `type:` loses
its indent, or `writeStrategy` is misspelt, the table falls back to another strategy and may lose
its rows. So a key that belongs at another level, or that nearly spells a key which governs
writing, is marked as a slip.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_args

from starlake_dagster.errors import suggest
from starlake_dagster.model.base import Section
from starlake_dagster.model.loads import Table
from starlake_dagster.model.tasks import Task

# The way from the top of a file to a value: keys, and positions in lists.
Place = Sequence[str | int]
KeyPath = tuple[str, ...]

# The keys that decide which table is written, which of its rows are kept, and what is checked.
_WRITING_KEYS = {
    *("metadata", "writeStrategy", "sink", "partition", "materializedView", "connectionRef"),
    *("primaryKey", "filter", "presql", "postsql", "parseSQL", "syncStrategy"),
    *("database", "domain", "table", "expectations"),
}
# What other tools call these keys.
_OTHER_NAMES = {
    **dict.fromkeys(("writemode", "writetype", "writedisposition", "strategy"), "writeStrategy"),
    **dict.fromkeys(("mergekey", "uniquekey", "upsertkey"), "key"),
    "partitionby": "partition",
}
# The keys that `writeStrategy` replaced when files got a `version`.
_OLD_KEYS = ("write", "merge")
_OLD_KEY_FIX = "Use writeStrategy, or remove `version: 1` to keep the old keys."
_MOVED_OLD_KEY_FIX = "Put `write` under a table's metadata, and `merge` directly under the table."
# Where any key is accepted, one that is this like a known key still gets a warning.
_VERY_ALIKE = 0.9


@dataclass(frozen=True, eq=False)
class Level:
    """The keys that one mapping of a file may have, and the levels that lie below it."""

    keys: frozenset[str]
    below: Mapping[str, "Level"] = field(default_factory=dict)
    accepts_any_key: bool = False


class UnknownKey(NamedTuple):
    """A key that is not known at `place`. With `is_slip`, ignoring it may harm a table."""

    place: Place
    cause: str
    fix: str
    is_slip: bool


@cache
def level_of(model: type[Section]) -> Level:
    """Return the keys of a model and of the sections inside it."""
    keys, below = set(model.unused_keys), dict[str, Level]()
    nested = []
    for name, info in model.model_fields.items():
        if name not in model.internal_fields:
            keys.add(key := info.alias or name)
            nested += [(key, kind) for kind in _sections_in(info.annotation, model)]
    level = Level(frozenset(keys), below, model.accepts_any_key)
    below.update({key: level if kind is model else level_of(kind) for key, kind in nested})
    return level


def _sections_in(annotation: Any, model: type[Section]) -> list[type[Section]]:
    """Return the section that a field holds alone or in a list. A mapping's are left out."""
    first = next(iter(get_args(annotation)), annotation)
    # A section that holds its own kind names it in quotes until the model is built.
    if getattr(first, "__forward_arg__", first) == model.__name__:
        return [model]
    return [first] if isinstance(first, type) and issubclass(first, Section) else []


@cache
def transform_folder_level() -> Level:
    """Return the keys under `transform:` in a folder's `_config.sl.yml`."""
    return Level(frozenset(("name", "comment", "default", "tasks")), {"default": level_of(Task)})


@cache
def file_level(root_key: str, level: Level) -> Level:
    """Return the top of a file whose content, of the given level, is under `root_key`."""
    return Level(frozenset(("version", root_key)), {root_key: level})


def unknown_keys(data: Any, level: Level, place: Place, *, versioned: bool) -> Iterator[UnknownKey]:
    """Yield the unknown keys of `data`, which stands at `place`, and of all that is inside it."""
    waiting: list[tuple[Any, Level, Place, KeyPath]] = [(data, level, place, ())]
    for value, here, where, path in waiting:  # Grows as sections are found.
        if isinstance(value, list):
            # Most items are columns with nothing to report, and a project has thousands.
            plain = here.keys - here.below.keys()
            waiting += (
                (item, here, (*where, n), path)
                for n, item in enumerate(value)
                if not (isinstance(item, dict) and plain.issuperset(item))
            )
        elif isinstance(value, dict):
            for key in sorted(value.keys() - here.keys):
                if key in _OLD_KEYS:
                    fix = _OLD_KEY_FIX if versioned else _MOVED_OLD_KEY_FIX
                    advice: _Advice | None = _Advice(UNKNOWN_KEY, fix, is_slip=True)
                else:
                    advice = _advice(key, level, path, _dotted(place))
                if advice:
                    yield UnknownKey(
                        (*where, key), f"{_dotted((*where, key))} {advice.cause}", *advice[1:]
                    )
            for key in here.below:
                if key in value:
                    waiting.append((value[key], here.below[key], (*where, key), (*path, key)))


class _Advice(NamedTuple):
    cause: str
    fix: str
    is_slip: bool


UNKNOWN_KEY = "is not a key that Starlake knows"
_MISPLACED = "is at the wrong level"


@lru_cache(maxsize=1024)
def _advice(key: str, top: Level, path: KeyPath, top_name: str) -> _Advice | None:
    """Judge a key that is found at `path` below `top`. Return None if it is accepted there."""
    here, homes = top, _homes(top)
    for part in path:
        here = here.below[part]
    describes_tables = "writeStrategy" in homes

    def nearest_home(known: str) -> str:
        home = min(homes[known], key=lambda to: (not _governs_writing(known, to), _steps(path, to)))
        return _dotted((top_name, *home))

    if key == "ignore" and path[-1:] == ("metadata",):
        return _Advice(UNKNOWN_KEY, "Say which rows to keep in table.filter.", is_slip=True)
    if key == "description" and "comment" in here.keys and not here.accepts_any_key:
        return _Advice(UNKNOWN_KEY, "Did you mean comment?", is_slip=False)  # Only rls has one.
    if key in homes and (describes_tables or not here.accepts_any_key):
        return _Advice(_MISPLACED, f"Move it directly under {nearest_home(key)}.", is_slip=True)
    if key == "metadata" and describes_tables:
        fix = (
            f"A task has no metadata: move its keys directly under {nearest_home('writeStrategy')}."
        )
        return _Advice(_MISPLACED, fix, is_slip=True)
    for root_key, model in (("table", Table), ("task", Task)) if describes_tables else ():
        if others := _homes(level_of(model)).get(key):
            fix = f"It belongs under {_dotted((root_key, *others[0]))}, in another kind of file."
            return _Advice(_MISPLACED, f"{fix} Move it there, or remove it.", is_slip=True)
    if describes_tables and (meant := _misspelling_of(key, here.keys)):
        return _Advice(UNKNOWN_KEY, f"Did you mean {meant}?", _governs_writing(meant, path))
    writing = [
        known for known, paths in homes.items() if any(_governs_writing(known, p) for p in paths)
    ]
    if describes_tables and (meant := _misspelling_of(key, writing)):
        fix = f"Did you mean {meant}? It belongs directly under {nearest_home(meant)}."
        return _Advice(UNKNOWN_KEY, fix, is_slip=True)
    if here.accepts_any_key:
        fix = suggest(key, here.keys, cutoff=_VERY_ALIKE)
        return _Advice(UNKNOWN_KEY, fix, is_slip=False) if fix else None
    return _Advice(UNKNOWN_KEY, suggest(key, here.keys, "Remove it."), is_slip=False)


@cache
def _homes(top: Level) -> dict[str, list[KeyPath]]:
    """Return, for each key, the paths below `top` at which it is known, shortest first."""
    homes: dict[str, list[KeyPath]] = {}
    waiting: list[tuple[Level, KeyPath]] = [(top, ())]
    for level, path in waiting:
        for key in sorted(level.keys):
            homes.setdefault(key, []).append(path)
        waiting += ((inner, (*path, k)) for k, inner in level.below.items() if inner is not level)
    return homes


def _governs_writing(key: str, path: KeyPath) -> bool:
    if "attributes" in path:
        return False
    # A folder's `default` and `tasks` hold strategies, and `rename` chooses the table.
    return key in (*_WRITING_KEYS, "default", "tasks", "rename") or path[-1:] == ("writeStrategy",)


def _misspelling_of(key: str, known: Sequence[str] | frozenset[str]) -> str | None:
    """Return the known key that this one differs from by case, punctuation or a letter or two."""
    written = "".join(filter(str.isalnum, key.lower()))
    if _OTHER_NAMES.get(written, "") in known:
        return _OTHER_NAMES[written]

    def likeness(candidate: str) -> float:
        wanted = candidate.lower()
        if abs(len(wanted) - len(written)) > len(wanted) // 2:
            return 0
        if wanted[0] != written[:1]:  # `link` is a word of its own, and no misspelt `sink`.
            return 0.9 * SequenceMatcher(None, written, wanted).ratio()
        swapped = 0.8 if sorted(wanted) == sorted(written) else 0
        return max(swapped, SequenceMatcher(None, written, wanted).ratio())

    score, nearest = max(((likeness(each), each) for each in known), default=(0, None))
    return nearest if score >= 0.75 else None


def _steps(start: KeyPath, end: KeyPath) -> int:
    """Count the levels to go up and down between two paths."""
    shared = max(length for length in range(len(start) + 1) if start[:length] == end[:length])
    return len(start) + len(end) - 2 * shared


def _dotted(place: Place) -> str:
    return ".".join(str(part) for part in place if part != "")
