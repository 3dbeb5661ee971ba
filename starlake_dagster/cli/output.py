"""Prints tables and JSON, in the same form on a terminal and into a pipe."""

import json
import re
from collections.abc import Iterable, Sequence

import click

_NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+| s)?|NULL|")
# A stored value must not be able to move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: object) -> None:
    """Print a value as indented JSON. What JSON has no type for becomes text."""
    click.echo(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print rows under a header, with the columns that hold numbers aligned on the right."""
    from rich.cells import cell_len

    lines = [[cell_text(cell) for cell in row] for row in (header, *rows)]
    columns = list(zip(*lines, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    numeric = [all(map(_NUMBER.fullmatch, column[1:])) for column in columns]
    for number, line in enumerate(lines):
        cells = []
        for text, width, on_the_right in zip(line, widths, numeric, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if on_the_right else text + padding)
        click.secho(indent + "  ".join(cells).rstrip(), bold=number == 0)


def cell_text(value: object) -> str:
    """Return a value as one line of text."""
    text = "NULL" if value is None else str(value)
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
