"""Starlake's command line. What its parser refuses is refused here too."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from starlake_dagster.errors import refusal, suggest
from starlake_dagster.planning.options.option_strings import parse_option_string

FLAGS = {
    "stage": ("domains", "tables"),
    "preload": ("domain", "tables", "strategy", "globalAckFilePath", "notReadySentinel"),
    "load": ("domains", "tables", "files", "inPlace", "scheduledDate"),
    "transform": ("name", "truncate", "scheduledDate"),
}
COMMON_FLAGS = ("options", "reportFormat")
SWITCHES = ("inPlace",)
_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")
_REQUIRED = {"preload": "domain", "transform": "name"}
_MERGE_OPTIONS = ("stage", "transform")
_FLAG = re.compile(r"--([\w-]+)(?:[=:](.*))?", re.DOTALL)


@dataclass(frozen=True)
class Arguments:
    """A parsed command. `flags` has names without dashes, and `options` what `--options` gave."""

    verb: str
    flags: Mapping[str, str]
    options: Mapping[str, str]

    def listed(self, flag: str) -> list[str]:
        """Return the items of a comma-separated flag, each once."""
        items = (item.strip() for item in self.flags[flag].split(",")) if flag in self.flags else ()
        return list(dict.fromkeys(items))


def parse_arguments(args: Sequence[str]) -> Arguments:
    """Parse a verb and its flags. An unknown, repeated or missing flag is a RunError."""
    verb, *rest = args or [""]
    if verb not in FLAGS:
        raise refusal(f'Unknown command "{verb}". Use one of {", ".join(FLAGS)}.')
    flags: dict[str, str] = {}
    options: dict[str, str] = {}
    while rest:
        name, value = _take_flag(verb, rest)
        if name in flags and not (name == "options" and verb in _MERGE_OPTIONS):
            raise refusal(f"{verb} takes --{name} only once.")
        flags[name] = value
        if name == "options":
            options |= parse_option_string(value)
    if verb in _REQUIRED and _REQUIRED[verb] not in flags:
        raise refusal(f"{verb} needs --{_REQUIRED[verb]}.")
    if "inPlace" in flags and "files" not in flags:
        raise refusal("--inPlace needs --files.")
    if (truncate := flags.pop("truncate", "false").lower()) in _TRUE:
        flags["truncate"] = "true"
    elif truncate not in _FALSE:
        raise refusal("--truncate needs the value true or false.")
    return Arguments(verb, flags, options)


def _take_flag(verb: str, words: list[str]) -> tuple[str, str]:
    known = (*FLAGS[verb], *COMMON_FLAGS)
    match = _FLAG.fullmatch(words.pop(0))
    if match is None:
        # The word is not shown: it may be a piece of a secret option.
        raise refusal(f"{verb} was given a value with no flag. Quote values that hold spaces.")
    name, value = match.groups()
    if name not in known:
        choices = [f"--{flag}" for flag in known]
        fix = suggest(f"--{name}", choices, f"It takes {', '.join(choices)}.")
        raise refusal(f"Unknown option --{name} for {verb}. {fix}")
    if name in SWITCHES:
        if value is not None:
            raise refusal(f"--{name} takes no value.")
        return name, ""
    if value is None and not words:
        raise refusal(f"--{name} needs a value.")
    return name, words.pop(0) if value is None else value
