"""What the models of Starlake's YAML files share."""

import re
from typing import Annotated, Any, ClassVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    """A mapping in a project file. Keys that it does not know are kept in `model_extra`."""

    # Building lazily keeps the start of `starlake-duckdb` short.
    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        alias_generator=to_camel,
        populate_by_name=True,
        defer_build=True,
    )

    # Keys that Starlake accepts here and that we have no use for.
    unused_keys: ClassVar[frozenset[str]] = frozenset()
    # True where Starlake has too many keys to list, so that an unknown one is no mistake.
    accepts_any_key: ClassVar[bool] = False
    # Fields that are filled in when the project is read, and are not keys of a file.
    internal_fields: ClassVar[frozenset[str]] = frozenset()


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("Use a time zone name such as UTC or Europe/Paris") from None
    return name


def _named_offset(name: str) -> str:
    """Spell an offset such as `GMT+2`, which Java counts eastwards, as databases agree on it."""
    offset = re.fullmatch(r"(?i)(?:GMT|UTC|UT)?([+-])(\d\d?)(?::?(\d\d))?", name.strip())
    if offset is None:
        return name
    sign, hours, minutes = offset[1], int(offset[2]), int(offset[3] or 0)
    if minutes:
        return f"GMT{sign}{hours:02}:{minutes:02}"
    return f"Etc/GMT{'-' if sign == '+' else '+'}{hours}"


_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*([a-z]+)\s*", value.lower())
    if not match or match[2] not in _UNIT_SECONDS:
        raise ValueError("Use a number and a unit, such as 15 minutes, 6h or 1d")
    return int(match[1]) * _UNIT_SECONDS[match[2]]


AnyCase = BeforeValidator(_upper)
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Zone = Annotated[str, AfterValidator(_known_zone)]
ZoneOrOffset = Annotated[str, AfterValidator(_named_offset)]
Seconds = Annotated[int, BeforeValidator(_seconds)]
