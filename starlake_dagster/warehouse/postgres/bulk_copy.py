"""Takes rows from the local DuckDB to PostgreSQL: their types there, and their bytes for COPY."""

import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from starlake_dagster.sql.quoting import identifier
from starlake_dagster.warehouse.duckdb.database import Database, query_errors
from starlake_dagster.warehouse.errors import QueryError

_MOMENT = "TIMESTAMP WITH TIME ZONE"
# DuckDB's types, with those that Starlake's Spark loader creates. Its `int` is a bigint there.
_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT"), "smallint"),
    **dict.fromkeys(("INTEGER", "BIGINT"), "bigint"),
    **{name: name.lower() for name in ("BOOLEAN", "DATE", "UUID", "INTERVAL", _MOMENT)},
    "HUGEINT": "numeric",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "TIME": "time without time zone",
    "TIMESTAMP": "timestamp without time zone",
}
_NESTED = re.compile(r"JSON|STRUCT|MAP|.*\]\[")
_CHUNK_BYTES = 1 << 17
# For each type that is sent in binary form, the type of DuckDB's that has the same bytes.
_BINARY_TYPES = {
    "smallint": "SMALLINT",
    "bigint": "BIGINT",
    "boolean": "BOOLEAN",
    "real": "FLOAT",
    "double precision": "DOUBLE",
    "text": "VARCHAR",
    "date": "DATE",
    "timestamp without time zone": "TIMESTAMP",
}
# With fewer rows, importing pyarrow costs more than the server's parsing of text.
BINARY_FROM_ROWS = 50_000
_READ_AHEAD = "64MB"
_BATCH_BYTES = 4 << 20


def postgres_type(local_type: str) -> str:
    """Return the type that stores one of DuckDB's. Structs and variants become jsonb."""
    if _NESTED.match(local_type):
        return "jsonb"
    if local_type.endswith("[]"):
        return f"{postgres_type(local_type[:-2])}[]"
    if local_type.startswith("DECIMAL"):
        return local_type.replace("DECIMAL", "numeric")
    return _TYPES.get(local_type, "text")


def suits_binary(database: Database, rows: str, columns: Mapping[str, str]) -> bool:
    """Return whether a relation has enough rows for `stream_as_binary`, and only types it takes."""
    if not all(map(_as_binary, columns, columns.values())):
        return False
    with query_errors():
        return bool(database.run(f"SELECT 1 FROM {rows} OFFSET {BINARY_FROM_ROWS - 1} LIMIT 1"))


def stream_as_binary(
    database: Database, rows: str, columns: Mapping[str, str], write: Callable[[bytes], None]
) -> None:
    """Pass the rows of a relation to `write` in COPY's binary format, which needs no parsing.

    Each batch is encoded while the one before it is being sent.
    """
    from pgpq import ArrowToPostgresBinaryEncoder

    values = (
        f"{_as_binary(n, kind)} AS c{place}" for place, (n, kind) in enumerate(columns.items())
    )
    query = f"SELECT {', '.join(values)} FROM {rows}"
    with query_errors():
        width = "strlen(concat(*COLUMNS(*)))"
        [(row_bytes,)] = database.run(f"SELECT max({width}) FROM ({query} LIMIT 1000)")
        # DuckDB works ahead only as far as this buffer allows.
        database.execute(f"SET streaming_buffer_size = '{_READ_AHEAD}'")
        batches = database.arrow_batches(query, max(1, _BATCH_BYTES // (row_bytes + 16)))
    encoder = ArrowToPostgresBinaryEncoder(batches.schema)

    def encode_next() -> bytes | None:
        try:
            batch = next(batches, None)
        except (OSError, ValueError) as error:
            # Only the text of DuckDB's error comes through pyarrow.
            is_data = re.search("(Invalid Input|Conversion) Error", str(error))
            raise QueryError(
                str(error).partition("\n")[0], "data" if is_data else "machine"
            ) from None
        return None if batch is None else encoder.write_batch(batch)

    with closing(batches), ThreadPoolExecutor(1, "encode") as pool, query_errors():
        encoded: bytes | None = encoder.write_header()
        while encoded is not None:
            encoding = pool.submit(encode_next)
            for start in range(0, len(encoded), _CHUNK_BYTES):
                write(encoded[start : start + _CHUNK_BYTES])
            encoded = encoding.result()
    write(encoder.finish())


def _as_binary(name: str, local_type: str) -> str | None:
    """Return the SQL of a column as the encoder takes it, or None if it must be sent as text."""
    value, stored = identifier(name), postgres_type(local_type)
    if stored == "jsonb":
        return f"chr(1) || to_json({value})"  # The first byte is the version of the format.
    if local_type == _MOMENT:
        return f"make_timestamp(epoch_us({value}))"
    if local_type.startswith("DECIMAL") and not local_type.endswith("]"):
        return value
    return f"CAST({value} AS {_BINARY_TYPES[stored]})" if stored in _BINARY_TYPES else None


def stream_as_csv(
    database: Database, rows: str, columns: Mapping[str, str], write: Callable[[bytes], None]
) -> None:
    """Pass the rows of a relation to `write` as CSV, while DuckDB is still producing them."""
    values = ", ".join(_as_text(identifier(name), kind) for name, kind in columns.items())
    # On a line of its own and without quotes, `\.` would end the data.
    quoting = ", FORCE_QUOTE *" if len(columns) == 1 else ""
    reading_end, writing_end = os.pipe()

    def export() -> None:
        try:
            # One thread outruns COPY, and more would only hold their rows in memory.
            database.execute("SET threads = 1")
            database.execute(
                f"COPY (SELECT {values} FROM {rows}) TO '/dev/fd/{writing_end}' "
                f"(FORMAT csv, HEADER false, USE_TMP_FILE false{quoting})"
            )
            database.execute("RESET threads")
        finally:
            os.close(writing_end)

    with ThreadPoolExecutor(1, "export") as pool:
        # If `write` raises, closing the pipe makes the export fail at its next write.
        with open(reading_end, "rb") as pipe:
            exporting = pool.submit(export)
            while chunk := pipe.read(_CHUNK_BYTES):
                write(chunk)
        with query_errors():
            exporting.result()


def _as_text(value: str, local_type: str) -> str:
    if _NESTED.match(local_type):
        return f"to_json({value})"
    if local_type.endswith("[]"):
        item = _as_text("item", local_type[:-2])
        escaped = rf"""replace(replace(CAST({item} AS VARCHAR), '\', '\\'), '"', '\"')"""
        items = (
            f"""list_transform({value}, lambda item: coalesce('"' || {escaped} || '"', 'NULL'))"""
        )
        return f"'{{' || array_to_string({items}, ',') || '}}'"
    if local_type == _MOMENT:
        # DuckDB's own text for a moment goes through the calendar of a zone, which is slow.
        utc = f"make_timestamp(epoch_us({value}))"
        return _with_era(utc, "+00")
    return _with_era(value) if local_type in ("DATE", "TIMESTAMP") else value


def _with_era(value: str, offset: str = "") -> str:
    """Return the SQL of a date's text, with BC at its end, where PostgreSQL expects it.

    The placeholder 0001-01-01 00:00 is before Christ in UTC, if it is local to a zone in the east.
    """
    text = f"CAST({value} AS VARCHAR) || '{offset}'"
    ancient = f"replace({text}, ' (BC)', '') || ' BC'"
    return f"CASE WHEN contains({text}, '(') THEN {ancient} ELSE {text} END"
