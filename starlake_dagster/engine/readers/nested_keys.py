"""Matches the keys inside a file's objects to the attributes of structs, as at the top level."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from starlake_dagster.engine.readers.names import match_or_fail
from starlake_dagster.engine.readers.source import (
    ColumnDrift,
    FileFault,
    FileRows,
    FileToRead,
    as_json,
    json_member,
)
from starlake_dagster.model import limits
from starlake_dagster.model.writing import Attribute


def with_nested_keys(reading: FileToRead, rows: FileRows) -> FileRows:
    """Return the rows with the keys that mean each nested attribute, and with those left over."""
    matcher = _Matcher(reading)
    for attribute, column in zip(reading.attributes, rows.fields, strict=True):
        if attribute.attributes:
            document = column.sql if column.is_json else as_json(column.sql)
            values = f"(SELECT {document} AS part FROM {rows.relation})"
            matcher.match((attribute,), values)
    return replace(rows, nested_keys=matcher.keys, drifts=(*rows.drifts, *matcher.drifts))


def refuse_twin_keys(reading: FileToRead, keys: Sequence[str], objects: str) -> None:
    """Fail if an object has two values under keys that mean one attribute, such as `t` and `T`.

    `objects` is a relation with the JSON column `part`.
    """
    if len(keys) < 2:
        return
    values = ", ".join(f"json_extract_string({json_member('part', [key])}, '$')" for key in keys)
    if reading.database.run(f"SELECT 1 FROM {objects} WHERE list_unique([{values}]) > 1 LIMIT 1"):
        raise FileFault(
            f"an object has the keys {' and '.join(keys)}, which differ only in case or spacing, "
            "with different values. Declare an attribute for each, and give one a `rename`."
        )


@dataclass
class _Matcher:
    reading: FileToRead
    keys: dict[str, list[str]] = field(default_factory=dict)
    drifts: list[ColumnDrift] = field(default_factory=list)

    def match(self, parents: tuple[Attribute, ...], values: str) -> None:
        """Match the keys of the last of `parents`, whose JSON is the column `part` of `values`."""
        struct, path = parents[-1], ".".join(parent.name for parent in parents)
        if struct.array:
            values = f"(SELECT unnest(json_extract(part, '$[*]')) AS part FROM {values})"
        query = f"SELECT DISTINCT unnest(json_keys(part)) FROM {values} ORDER BY 1"
        keys = [key for (key,) in self.reading.database.run(f"{query} LIMIT {limits.COLUMNS + 1}")]
        if not keys:
            return
        inside = replace(self.reading, attributes=struct.attributes)
        match = match_or_fail(inside, keys, "key", within=path)
        self.drifts.append(ColumnDrift(match.missing, match.undeclared, parents))
        for child, places in zip(struct.attributes, match.places, strict=True):
            found = self.keys[f"{path}.{child.name}"] = [keys[place] for place in places]
            refuse_twin_keys(self.reading, found, values)
            if child.attributes and found:
                inner = f"(SELECT {json_member('part', found)} AS part FROM {values})"
                self.match((*parents, child), inner)
