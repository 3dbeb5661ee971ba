"""The names of what a script creates, all in the schema where it is deployed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from starlake_dagster.export.snowflake.scripting import CannotExport, name, text
from starlake_dagster.model.plan import Key
from starlake_dagster.planning.naming import identifier, sanitized, unique_identifier

RUNS = "starlake_runs"
VERDICTS = "starlake_expectations"
# The loads that have committed a file, and have not yet told the graphs downstream.
UNANNOUNCED = "starlake_unannounced"
SHARED_TABLES = (
    f"CREATE TABLE IF NOT EXISTS {RUNS} (\n  graph_name STRING, run_id STRING, "
    "interval_start STRING, interval_end STRING, succeeded BOOLEAN\n)",
    f"CREATE TABLE IF NOT EXISTS {VERDICTS} (\n  step STRING, expectation STRING, "
    "logical_date STRING, passed BOOLEAN\n)",
    f"CREATE TABLE IF NOT EXISTS {UNANNOUNCED} (step STRING)",
)
# A name has 255 characters at most, and that of a child holds its root's.
LONGEST_NAME = 120
# A stream that is not read goes stale: by default after 14 days, and at the latest after these.
LONGEST_UNREAD_DAYS = 90

_NAME = r'(?:[A-Za-z_][\w$]*|"[^"/]+"|\$\{\w+\})+'
_STAGE = re.compile(rf"@?({_NAME}(?:\.{_NAME}){{0,2}})(?:/(.*))?", re.ASCII)


def spelt(wanted: str) -> str:
    """Return a part of a task's name, in the upper case that Snowflake gives Starlake's."""
    return identifier(sanitized(wanted)).upper()


def table_label(key: Key) -> str:
    """Return a table's part in the names of its marker table and its streams."""
    whole = unique_identifier(*key).upper()
    return whole if len(whole) < LONGEST_NAME else unique_identifier("-", *key)[-100:].upper()


def marker_table(key: Key) -> str:
    """Return the table that gets a row whenever a step has written."""
    return name(f"STARLAKE_UPDATES${table_label(key)}")


def create_marker(key: Key) -> str:
    """Return the statement that creates a table's marker table."""
    return f"CREATE TABLE IF NOT EXISTS {marker_table(key)} (logical_date STRING)"


def create_schemas(schemas: Iterable[str]) -> str:
    """A new schema becomes the session's current one, so the script goes back to its own."""
    home = (
        """SET sl_home = (SELECT '"' || CURRENT_DATABASE() || '"."' || CURRENT_SCHEMA() || '"')"""
    )
    creations = (f"CREATE SCHEMA IF NOT EXISTS {schema}" for schema in sorted(schemas))
    return ";\n".join([home, *creations, "USE SCHEMA IDENTIFIER($sl_home)"])


class StageFolder(NamedTuple):
    """A folder of a Snowflake stage, which is where Snowflake keeps files."""

    name: str
    folders: tuple[str, ...]

    @classmethod
    def of(cls, option: str, written: str) -> "StageFolder":
        if not (found := _STAGE.fullmatch(written.strip())):
            raise CannotExport(f'{option} is "{written}"', "Write it as @stage or @stage/folder.")
        return cls(found[1], tuple(filter(None, (found[2] or "").split("/"))))

    @property
    def creation(self) -> str:
        return f"CREATE STAGE IF NOT EXISTS {self.name}"

    def path(self, *below: str) -> str:
        return "/".join([f"@{self.name}", *self.folders, *below])

    def place(self, *below: str) -> str:
        """Return a location as a statement takes it. End with "" to mean a folder."""
        path = self.path(*below)
        return (
            path if re.fullmatch(r"@[\w./-]+", path, re.ASCII) and "--" not in path else text(path)
        )

    def beside(self, folder: str) -> "StageFolder":
        return StageFolder(self.name, (*self.folders[:-1], folder))
