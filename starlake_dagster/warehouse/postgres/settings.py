"""The settings with which each transaction on PostgreSQL begins. They end with it."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from starlake_dagster.sql.quoting import literal
from starlake_dagster.warehouse.postgres.connection import jdbc_properties

if TYPE_CHECKING:
    import psycopg

_OFFSET = re.compile(r"GMT([+-])(\d\d):(\d\d)")
_WATCHES_CLIENTS_FROM = 140000


def transaction_settings(
    connection: "psycopg.Connection[Any]", options: Mapping[str, str], timezone: str
) -> list[str]:
    """Return the statements that set up a transaction of the built-in engine.

    Args:
        connection: The open connection.
        options: The options of the project's connection.
        timezone: The zone of the SQL session, as the project writes it.
    """
    settings = {"standard_conforming_strings": "on", "TimeZone": _zone(timezone)}
    if schemas := jdbc_properties(options).get("currentschema"):
        settings["search_path"] = schemas
    calls = [f"set_config('{name}', {literal(value)}, true)" for name, value in settings.items()]
    if connection.info.server_version >= _WATCHES_CLIENTS_FROM:
        # The server then stops the query of a killed client, and frees its locks.
        calls.append(
            "CASE WHEN version() ~ 'linux|darwin' "
            "THEN set_config('client_connection_check_interval', '1000', true) END"
        )
    # Under a stricter level, the step would not see the writes that it has waited for.
    return ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", f"SELECT {', '.join(calls)}"]


def _zone(name: str) -> str:
    """Return PostgreSQL's name for a zone. It counts an offset westwards, and Java eastwards."""
    offset = _OFFSET.fullmatch(name)
    if offset is None:
        return name
    sign, hours, minutes = offset.groups()
    return f"<{sign}{hours}{minutes}>{'-' if sign == '+' else '+'}{hours}:{minutes}"
