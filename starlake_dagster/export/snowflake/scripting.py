"""Snowflake Scripting, written so that no text of a project can end the block around it."""

import re
from collections.abc import Iterable, Sequence

from starlake_dagster.errors import StarlakeError
from starlake_dagster.sql import quoting

_AT_RUN_TIME = re.compile("\0([^\0]*)\0")


class CannotExport(StarlakeError):
    """A step or a graph asks for what the Snowflake export cannot do."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


def name(*parts: str | None) -> str:
    """Return a quoted name, such as `"SALES"."ORDERS"`."""
    return quoting.qualified(*parts, engine="snowflake")


def text(value: str) -> str:
    """Return a string literal of one line, with no two dollar signs in a row."""
    literal = quoting.literal(value, "snowflake").replace("$$", r"\x24\x24")
    return literal.replace("\n", r"\n").replace("\r", r"\r").replace("\0", r"\x00")


def at_run_time(expression: str) -> str:
    """Return a mark for a statement, where `run` pastes the value of this expression."""
    return f"\0{expression}\0"


def with_values(statement: str, value: str) -> str:
    """Return a statement with one value in place of all its marks, so that it can be parsed."""
    return _AT_RUN_TIME.sub(value, statement)


def run(*statements: str) -> list[str]:
    """Return the lines that run SQL. One with a mark or `$$` is built as a string first."""
    lines = []
    for statement in statements:
        pieces = _AT_RUN_TIME.split(statement)
        if len(pieces) == 1 and "$$" not in statement:
            # The semicolon must not land in a comment.
            lines.append(statement + "\n" * bool(re.search(r"(--|//).*\Z", statement)) + ";")
        else:
            joined = "\n      || ".join(p if n % 2 else _long_text(p) for n, p in enumerate(pieces))
            lines += [f"sl_statement := {joined};", "EXECUTE IMMEDIATE :sl_statement;"]
    return lines


def _long_text(value: str) -> str:
    return "'" + "\n".join(text(line)[1:-1] for line in value.split("\n")) + "'"


def nested(opening: str, lines: Iterable[str], closing: str) -> list[str]:
    """Indent statements under an opening. Only first lines move: others may be in a string."""
    return [opening, *(f"  {line}" for line in lines), *filter(None, [closing])]


def block(declarations: Sequence[str], lines: Iterable[str], *, rolls_back: bool = False) -> str:
    """Return a block between `$$`, so that no client cuts it at its semicolons."""
    handler = nested("EXCEPTION", nested("WHEN OTHER THEN", ["ROLLBACK;", "RAISE;"], ""), "")
    # A default of NULL changes nothing, but linters take no variable without one.
    declared = (each + (";" if "EXCEPTION" in each else " DEFAULT NULL;") for each in declarations)
    parts = [
        *nested("DECLARE", declared, ""),
        *nested("BEGIN", lines, ""),
        *(handler if rolls_back else ()),
    ]
    return "\n".join(["$$", *parts, "END;", "$$"])
