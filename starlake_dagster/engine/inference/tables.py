"""Infers a table from a sample, and proves on a scratch database that the table loads it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from starlake_dagster.engine.columns.rows import CHECKED, TableRules
from starlake_dagster.engine.columns.totals import TOTALS_ROW
from starlake_dagster.engine.inference.names import Keys
from starlake_dagster.engine.inference.samples import describe
from starlake_dagster.engine.inference.value_types import TypeChooser
from starlake_dagster.engine.readers import reader_for
from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.engine.small_files import Warnings
from starlake_dagster.model.loads import Metadata, Table
from starlake_dagster.model.writing import Type
from starlake_dagster.sql.quoting import literal

# Left out where the table would inherit the same value.
_USUALLY_INHERITED = ("quote", "escape", "options", "multiline", "array")


class InferredTable(NamedTuple):
    """What goes under `table:`, how many rows the sample has, and what a load of it warns of.

    `new_types` are those that the table uses, and that the project has yet to declare.
    """

    keys: Keys
    rows: int
    warnings: list[str]
    new_types: list[Type]


class _ScratchDatabase:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def execute(self, sql: str) -> None:
        self._connection.execute(sql)

    def columns(self, relation: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.run(f"DESCRIBE {relation}")}


def infer_table(
    file: Path,
    *,
    name: str,
    pattern: str,
    inherited: Metadata,
    types: Mapping[str, Type],
    encoding: str | None,
    with_header: bool | None,
    options: Mapping[str, str],
) -> InferredTable:
    """Return a table that loads the file with no bad row, or raise FileFault.

    `inherited` is the domain's metadata, and `types` are the project's own. `options` choose a
    workbook's sheet or an archive's entry.
    """
    encoding = encoding or inherited.encoding
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={"temp_directory": f"{folder}/spill"}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        database, log = _ScratchDatabase(connection), Warnings()
        chooser = TypeChooser(database, types, log)
        sample = FileToRead(
            file,
            Metadata(encoding=encoding, options=dict(options)),
            (),
            chooser.types,
            database,
            Path(folder),
            log,
            native=False,
            private=False,
        )
        metadata, attributes = describe(sample, chooser, with_header=with_header)
        for key in _USUALLY_INHERITED:
            if metadata.get(key) == getattr(inherited, key):
                del metadata[key]
        metadata |= {"encoding": encoding} if metadata["format"] != "PARQUET" else {}
        metadata |= {"writeStrategy": {"type": "APPEND"}}
        keys = {"name": name, "pattern": pattern, "metadata": metadata, "attributes": attributes}
        while rejected := _first_rejected_row(sample, keys, inherited):
            row, reason = rejected
            # A type that does not take all its values gives way to text.
            blamed = (each for path, each in _typed(attributes) if reason.startswith(f"{path} "))
            if (attribute := next(blamed, None)) is None:
                raise FileFault(f"its row {row} would be rejected, as {reason}. Mend that row.")
            attribute["type"] = "string"
        [(rows, totals)] = database.run(f"SELECT count(*), count(sl_reason) FROM {CHECKED}")
        if totals:
            log.warning(f"The sample has {totals} totals row(s), which a load leaves out.")
        used = {attribute["type"] for _, attribute in _typed(attributes)}
        new_types = [kind for kind in chooser.added if kind.name in used]
        return InferredTable(keys, rows - totals, list(dict.fromkeys(log)), new_types)


def _first_rejected_row(
    sample: FileToRead, keys: Keys, inherited: Metadata
) -> tuple[int, str] | None:
    """Check the sample as a load would, and return the number and the fault of a bad row."""
    metadata = inherited.model_dump(by_alias=True, exclude_unset=True) | keys["metadata"]
    table = Table.model_validate(keys | {"metadata": metadata, "file": keys["name"]})
    read, settings = reader_for(table, sample.log)
    rules = TableRules(
        table,
        settings,
        types=sample.types,
        timezone="UTC",
        native=False,
        dialect="duckdb",
        log=sample.log,
    )
    for rows in read(replace(sample, metadata=settings, attributes=rules.fields)):
        with suppress(duckdb.InvalidInputException):
            rules.check(sample.database, rows)
            bad = f"FROM {CHECKED} WHERE sl_reason <> {literal(TOTALS_ROW)}"
            query = f"SELECT rowid + 1, sl_reason {bad} LIMIT 1"
            return next(((row, reason) for row, reason in sample.database.run(query)), None)
    raise FileFault("DuckDB cannot read its values. Choose another sample.")


def _typed(attributes: list[Keys], prefix: str = "") -> Iterator[tuple[str, Keys]]:
    """Yield the path and the keys of each attribute that is neither text nor a struct."""
    for attribute in attributes:
        path = prefix + attribute["name"]
        if attribute["type"] not in ("string", "struct"):
            yield path, attribute
        yield from _typed(attribute.get("attributes", []), f"{path}.")
