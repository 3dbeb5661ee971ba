"""Recognises secret values, and keeps them out of text that is shown or stored."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from urllib.parse import quote, quote_plus, unquote

from starlake_dagster.errors import Problem

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?i:passw|passphrase|secret|token|credential|private|(api|access|account|json)_?key|_key$"
    r"|web_?hook|(^|[_.-])salt$"
    # `pass` is an ordinary word too: `passenger`, `bypass` and `pass_rate` are no secrets.
    r"|(?<!old)pwd|(^|[_.-])(pass|pw)\d*$|(db|pg|sql|user|admin|root|ftp|smtp)[_.-]?pass(?![a-z]))"
    r"|[a-z]Pass$"
)
# `user:password@` in a URL, where a number and a slash are a port, or Oracle's `user/password@`.
_LOGIN = re.compile(r"(?:://[^/:@\s]*:(?!\d+[/?])|:thin:\w+/)([^\s]{1,256})@")
# `password=...` in a URL's query or in a connection string.
_SETTING = re.compile(
    r"(?i)(?:password|passwd|\bpass|pwd|token|secret|(?:api|account|access)_?key|\bsig)\s?=\s?"
    r"(?:'([^']+)'|\{([^{}]+)\}|([^&;\s]+))"
)
# The ways in which SQL, JSON, Python, a shell and a URL write a value between their quotes.
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: text.replace("'", "''"),
    lambda text: text.replace('"', '""'),
    lambda text: text.replace("\\", "\\\\"),
    lambda text: text.replace("'", "\\'"),
    lambda text: text.replace("'", "'\"'\"'"),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(text, safe="", errors="replace"),
    lambda text: quote_plus(text, errors="replace"),
)
# Keys of tables, which hold dates and column names.
_DATA_KEY = re.compile(
    r"(?i)(^|_)(partition|primary|foreign|unique|sort|merge|join|business|surrogate|date|asset)_key$"
)
_PASSWORD_OPTION = re.compile(r"(?i)(password|passphrase|pwd)$")
_WITHOUT_QUOTING = str.maketrans("", "", "\\'\"")
# Masking shorter values would garble ordinary words and numbers, so it is done only for the
# password of a connection, and only where it stands as a word.
_SHORTEST = 6


def is_secret_name(name: str) -> bool:
    """Return whether a variable or an option of this name is likely to hold a secret."""
    return _SECRET_NAME.search(_DATA_KEY.sub("", name)) is not None


def passwords_in(text: str) -> Iterator[str]:
    """Yield the passwords and tokens inside a URL or a connection string.

    A password that is too short to mask on its own is given with the text round it.
    """
    for match in (*_LOGIN.finditer(text), *_SETTING.finditer(text)):
        password = match[match.lastindex or 0]
        if not password.startswith(("{{", "${")):
            yield from (password, unquote(password))
            if len(password) < _SHORTEST:
                yield match[0].removeprefix("://")


class Secrets:
    """A set of values to mask. Each is also recognised in its quoted and escaped forms."""

    def __init__(self, values: Iterable[str] = (), passwords: Iterable[str] = ()) -> None:
        # Logs are masked line by line, so each line of a key file counts on its own.
        lines = {line.strip() for value in values for line in value.splitlines()}
        self._values = {line for line in lines if len(line) >= _SHORTEST}
        self._short_passwords = {each for each in passwords if 0 < len(each.strip()) < _SHORTEST}

    def including(self, variables: Mapping[str, str]) -> "Secrets":
        """Return these secrets, the variables with secret names and the passwords in the others."""
        found = list(self._values)
        for name, value in variables.items():
            is_working_folder = name == "PWD" and os.path.isabs(value)
            if is_secret_name(name) and not is_working_folder:
                found.append(value)
            if "@" in value or "=" in value:
                found += passwords_in(value)
        return Secrets(found, self._short_passwords)

    def including_connection(self, options: Mapping[str, str]) -> "Secrets":
        """Like `including`, and the connection's password is masked however short it is."""
        passwords = [value for name, value in options.items() if _PASSWORD_OPTION.search(name)]
        passwords += (each for value in options.values() for each in passwords_in(value))
        return Secrets(self.including(options)._values, (*self._short_passwords, *passwords))

    def mask(self, text: str) -> str:
        """Return the text with `***` in place of each secret."""
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return self._short_words.sub(MASK, text) if self._short_passwords else text

    def mask_problems(self, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        """Return the problems with their texts masked."""
        return tuple(
            replace(each, cause=self.mask(each.cause), fix=self.mask(each.fix)) for each in problems
        )

    def found_in(self, text: str) -> bool:
        """Return whether the text holds a secret, however many times it has been quoted."""
        if text in self._short_passwords or any(each in text for each in self._spellings):
            return True
        bare_text = text.translate(_WITHOUT_QUOTING)
        bare_values = (value.translate(_WITHOUT_QUOTING) for value in self._spellings)
        return any(len(value) >= _SHORTEST - 1 and value in bare_text for value in bare_values)

    @cached_property
    def _short_words(self) -> re.Pattern[str]:
        passwords = self._short_passwords
        spellings = passwords | {escape(each) for each in passwords for escape in _ESCAPES}
        choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return re.compile(rf"(?<!\w)(?:{choices})(?!\w)")

    @cached_property
    def _spellings(self) -> list[str]:
        """Each value as it is, and escaped once or twice. The longest come first."""
        found = set(self._values)
        for _ in range(2):
            found |= {escape(text) for text in found if not _is_plain(text) for escape in _ESCAPES}
        return sorted(found, key=lambda text: (-len(text), text))


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isalnum()
