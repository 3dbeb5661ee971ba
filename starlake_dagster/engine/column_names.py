"""Matches the names of columns, whose case matters to PostgreSQL and not to DuckDB."""

from collections.abc import Collection, Mapping

from starlake_dagster.warehouse.interface import Warehouse


def missing_from(columns: Mapping[str, str], others: Collection[str]) -> dict[str, str]:
    """Return the columns that are not among the others, whatever their case."""
    matched = matching_names(columns, others)
    return {name: kind for name, kind in columns.items() if name not in matched}


def matching_names(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    """Pair names with others of the same spelling, or failing that, of another case."""
    unclaimed = {other.lower(): other for other in others if other not in names}
    pairs = {name: name if name in others else unclaimed.pop(name.lower(), None) for name in names}
    return {name: other for name, other in pairs.items() if other is not None}


def spelling_among(name: str, columns: Collection[str], warehouse: Warehouse) -> str | None:
    """Return the one of some columns that a name in the project means."""
    if name in columns:
        return name
    stored = warehouse.stored_name(name)
    return matching_names([stored], columns).get(stored)
