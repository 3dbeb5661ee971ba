"""Opens a project's connection for reading, with any options that Dagster has for it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from starlake_dagster.errors import refusal
from starlake_dagster.model.application import Connection
from starlake_dagster.warehouse.bigquery.reader import ReadOnlyBigQuery
from starlake_dagster.warehouse.postgres.read_only import ReadOnlyPostgres, ReadOnlyRedshift
from starlake_dagster.warehouse.read_only import DatabaseOf, ReadOnlyWarehouse
from starlake_dagster.warehouse.snowflake.reader import ReadOnlySnowflake

READABLE_ENGINES = ("postgres", "redshift", "snowflake", "bigquery")
_REDSHIFT_NAMES = {"user": "uid", "password": "pwd"}


def with_overrides(options: Mapping[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Return a connection's options, with `overrides` last. An override beats the URL too."""
    names = {name.lower() for name in overrides}
    names |= {_REDSHIFT_NAMES[name] for name in names & _REDSHIFT_NAMES.keys()}
    kept = {name: value for name, value in options.items() if name.lower() not in names}
    if "url" in kept:
        for name in names:
            kept["url"] = re.sub(rf"(?i)(?<=[?&;]){re.escape(name)}=[^&;]*[&;]?", "", kept["url"])
    return kept | dict(overrides)


@contextmanager
def open_read_only(
    connection: Connection, overrides: Mapping[str, str], root: Path, database_of: DatabaseOf
) -> Iterator[ReadOnlyWarehouse]:
    """Connect to the warehouse. Each driver is imported only when its warehouse is opened."""
    options, engine = with_overrides(connection.options, overrides), connection.engine
    warehouse: ReadOnlyWarehouse
    if engine == "postgres":
        warehouse = ReadOnlyPostgres(options, root)
    elif engine == "redshift":
        warehouse = ReadOnlyRedshift(options, root)
    elif engine == "snowflake":
        warehouse = ReadOnlySnowflake(options, root, database_of)
    elif engine == "bigquery":
        warehouse = ReadOnlyBigQuery(options, root, database_of)
    else:
        raise refusal(
            f"Dagster can check tables in PostgreSQL, Redshift, Snowflake and BigQuery, and this "
            f"connection is {engine}."
        )
    with closing(warehouse):
        warehouse.apply_session_settings(options.get("preActions", ""))
        yield warehouse
