"""Starlake's rendering of a text: Jinja, then `${x}`, then outer white space removed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model import limits

if TYPE_CHECKING:
    from starlake_dagster.metadata.jinja_engine import JinjaEngine

_VARIABLE = re.compile(r"\$\{\s*([\w.-]+)\s*\}|\{\{\s*([\w.-]+)\s*\}\}")
_OPENING = re.compile(r"\{(?=[{%#])|\r")
_PLAIN = re.compile(r"\{\{\s*(?!(?i:true|false|none|self|not)\b)([A-Za-z_]\w*)\s*\}\}")
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\$\{[^{}]*\}", re.DOTALL)
_INCLUDED = re.compile(r"""\{%[-+]?\s*(?:include|import|from|extends)\s+["']([^"'/][^"']*)""")


def substitute(text: str, look_up: Callable[[str], object], file: str) -> str:
    """Replace `${x}` and `{{x}}`. Where `look_up` gives None, the name stays as written."""
    return _replace(_VARIABLE, text, look_up, file) if "{" in text else text


def _replace(
    pattern: re.Pattern[str], text: str, look_up: Callable[[str], object], file: str
) -> str:
    size = len(text)

    def value_of(match: re.Match[str]) -> str:
        nonlocal size
        value = look_up(match[match.lastindex or 0])
        replacement = match[0] if value is None else str(value)
        size += len(replacement)
        if size > limits.TEMPLATE_CHARACTERS:
            cause = f"cannot be rendered: it grows past {limits.TEMPLATE_CHARACTERS:,} characters"
            raise ProjectError(Problem(file, cause, "Use shorter variables."))
        return replacement

    return pattern.sub(value_of, text)


class Renderer:
    """Renders text with one set of variables.

    Includes are sought in `folder`, then through `built_ins`. With `mark_unknowns`, an undefined
    `{{x}}` comes out as `${x}` and not as nothing, for text that is run later.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        folder: Path,
        *,
        macro_files: Sequence[tuple[str, str]] = (),
        built_ins: Callable[[str], str | None] | None = None,
        mark_unknowns: bool = False,
    ) -> None:
        self.variables = variables
        # Every name that was asked for, defined or not.
        self.looked_up: set[str] = set()
        self._folder = folder
        self._macro_files = macro_files
        self._built_ins = built_ins
        self._mark_unknowns = mark_unknowns

    def render(self, text: str, file: str, extra: Mapping[str, object] | None = None) -> str:
        """Return what Starlake makes of the text. A fault is a ProjectError that names `file`."""
        if "{" not in text:
            return text.strip()
        extra = extra or {}

        def look_up(name: str) -> object:
            self.looked_up.add(name)
            return extra[name] if name in extra else self.variables.get(name)

        def plain_value(name: str) -> object:
            unknown = f"${{{name}}}" if self._mark_unknowns else ""
            return unknown if (value := look_up(name)) is None else value

        # Most texts only name variables, which needs no Jinja.
        if len(_OPENING.findall(text)) != len(_PLAIN.findall(text)):
            marking = self._mark_unknowns
            text = self._engine.render(text, file, self.variables, extra, mark_unknowns=marking)
        else:
            text = _replace(_PLAIN, text, plain_value, file)
        return substitute(text, look_up, file).strip()

    def calls_macros(self, text: str) -> bool:
        """Tell whether a text that has been rendered calls one of the project's macros."""
        if "_engine" not in vars(self) or ("{{" not in text and "{%" not in text):
            return False
        return not self._engine.macro_names.isdisjoint(re.findall(r"\b(\w+)\s*\(", text))

    def macro_source(self, name: str) -> str | None:
        """Return the text of the project's macro of this name, or None if there is none."""
        return self._engine.macro_sources.get(name) if self._macro_files else None

    def template_code(self, text: str) -> str:
        """Return a text that has Jinja logic, with the macros, files and variables that it names.

        A run may take other branches than those rendered now, so only this shows every edit. For
        a text that merely names variables, the result is empty.
        """
        text = _COMMENT.sub("", text)
        if "{%" not in text and text.count("{{") == len(_PLAIN.findall(text)):
            return ""
        templates, seen, values = [text], set[str](), list[str]()
        for template in templates:  # Grows as macros and files are found.
            words = set(re.findall(r"\w+", " ".join(_TAG.findall(template)))) - seen
            files = set(_INCLUDED.findall(template)) - seen
            seen |= words | files
            values += (f"{w}={self.variables[w]}" for w in sorted(words) if w in self.variables)
            templates += filter(None, map(self.macro_source, sorted(words)))
            for path in (self._folder / name for name in sorted(files) if ".." not in name):
                with suppress(OSError):
                    templates.append(path.read_text("utf-8", errors="replace"))
        return "\n".join((*templates, *values))

    def macro_problems(self) -> list[Problem]:
        """Return the faults of the macro files."""
        return self._engine.problems if self._macro_files else []

    @cached_property
    def _engine(self) -> "JinjaEngine":
        from starlake_dagster.metadata.jinja_engine import JinjaEngine

        return JinjaEngine(self._folder, self._macro_files, self._built_ins, self.looked_up)
