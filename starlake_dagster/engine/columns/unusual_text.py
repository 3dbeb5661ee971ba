"""Warns of text that is stored as the file has it, but that a join would probably not match."""

from collections.abc import Iterator, Mapping

from starlake_dagster.engine.readers.source import LocalDatabase
from starlake_dagster.model.writing import Attribute

# Only the start of a large file is looked at, so that a load costs no more for it.
ROWS_EXAMINED = 20_000


def is_unusual(column: str, attribute: Attribute) -> str:
    """Return the SQL that tells whether `unusual_text` would warn of a column's value."""
    is_padded = "false" if "trim" in attribute.model_fields_set else _is_padded(column)
    return f"{is_padded} OR {_is_decomposed(column)}"


def _is_padded(text: str) -> str:
    return f"starts_with({text}, ' ') OR ends_with({text}, ' ')"


def _is_decomposed(text: str) -> str:
    return f"CASE WHEN strlen({text}) <> length({text}) THEN nfc_normalize({text}) <> {text} END"


def unusual_text(
    database: LocalDatabase, table: str, texts: Mapping[str, Attribute]
) -> Iterator[str]:
    """Yield warnings about the checked table. `texts` maps its text columns to their attributes."""
    examined = f"FROM {table} WHERE rowid < {ROWS_EXAMINED} AND sl_reason IS NULL"
    # One row for each cell: an aggregate for each column would plan slowly on a wide table.
    cells = (
        f"SELECT rowid + 1 AS n, unnest([{', '.join(texts)}]) AS v, "
        f"unnest(range({len(texts)})) AS place {examined}"
    )
    attributes = list(texts.values())
    for place, padded, decomposed in database.run(
        f"SELECT place, min(n) FILTER ({_is_padded('v')}), min(n) FILTER ({_is_decomposed('v')}) "
        f"FROM ({cells}) GROUP BY place ORDER BY place"
    ):
        attribute = attributes[place]
        if padded and "trim" not in attribute.model_fields_set:
            yield (
                f"in row {padded}, {attribute.name} has spaces round its value, which are kept. "
                "Set trim: BOTH on the attribute to remove them, or trim: NONE if they are meant."
            )
        if decomposed:
            yield (
                f"in row {decomposed}, {attribute.name} has an accent stored apart from its letter "
                "(Unicode NFD), so it will not equal the same word as usually typed. Save the "
                "file in the form NFC."
            )
