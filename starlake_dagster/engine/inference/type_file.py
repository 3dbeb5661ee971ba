"""Adds types to a project's `types.sl.yml`, and keeps what the file already says."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from starlake_dagster.engine.columns.type_guesses import as_yaml
from starlake_dagster.errors import StarlakeError
from starlake_dagster.model.writing import Type


def with_types(path: Path, added: Sequence[Type]) -> str:
    """Return the text of a file of types, new or not, with more types at the end of its list."""
    items = [as_yaml(kind) for kind in added]
    with suppress(UnicodeError, yaml.YAMLError):
        text = path.read_bytes().decode() if path.exists() else "version: 1\ntypes:\n"
        first_item = re.search(r"(?m)^( *)- ", text)
        indent, end = first_item[1] if first_item else "  ", "\r\n" if "\r\n" in text else "\n"
        longer = text + end * (not text.endswith("\n"))
        longer += "".join(f"{indent}- {item}{end}" for item in items)
        before = yaml.safe_load(text) or {}
        wanted = [*(before.get("types") or []), *map(yaml.safe_load, items)]
        if yaml.safe_load(longer) == before | {"types": wanted}:
            return longer
    raise StarlakeError(
        f"{path} does not end with its list of types, so nothing can be added to it. Add "
        f"{' and '.join(items)} to that list, and run this again."
    )
