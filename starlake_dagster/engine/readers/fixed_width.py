"""POSITION: text whose fields have fixed places in each line."""

from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse, islice
from pathlib import Path

from starlake_dagster.engine.readers.csv import NEVER_NULL
from starlake_dagster.engine.readers.error_pages import refuse_error_page
from starlake_dagster.engine.readers.source import (
    NO_TEXT,
    FileField,
    FileRows,
    FileToRead,
    file_arguments,
)
from starlake_dagster.engine.readers.text import (
    TextFile,
    codec_of,
    first_lines,
    from_first_row,
    plain_text,
    refuse_long_lines,
)
from starlake_dagster.sql.column_types import is_struct, value_type
from starlake_dagster.sql.quoting import literal

_NO_SEPARATOR = "chr(1) || chr(4)"
# Stands for each byte of a character after its first. Unicode reserves it for such internal use.
_FILLER = "\uffff"


def read_fixed_width(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the file's lines, cut at the attributes' positions."""
    skip = int(reading.metadata.options.get("skip", 0))
    text = from_first_row(TextFile(plain_text(reading)), skip, reading.scratch)
    refuse_long_lines(text)
    path = text.path
    if not (lines := first_lines(path)):
        return
    refuse_error_page("".join(lines))
    places = [(each, each.position) for each in reading.attributes if each.position]
    width = max(place.last for _, place in places) + 1
    titles = [(each, lines[0][place.first : place.last + 1].strip()) for each, place in places]
    # Spark never skips a line, so projects leave `withHeader` on for files that have none.
    named = all(title and each.name.lower().startswith(title.lower()) for each, title in titles)
    header = reading.metadata.with_header and (reading.native or named)
    by_bytes = _aligned_by_bytes(reading, path, width, header)
    fields, cuts = [], []
    for attribute, place in places:
        field = f"substr(line, {place.first + 1}, {place.last - place.first + 1})"
        field = f"replace({field}, '{_FILLER}', '')" if by_bytes else field
        is_text = (
            is_struct(attribute) or value_type(attribute.type, reading.types).primitive == "string"
        )
        fields.append(FileField(f"trim({field})" if reading.native and not is_text else field))
        if not is_text:
            cuts.append(
                f"WHEN length(line) BETWEEN {place.first + 1} AND {place.last} "
                f"AND trim({field}) <> '' THEN {literal(f', which cuts {attribute.name} short')}"
            )
    scan = (
        f"(FROM read_csv({file_arguments(by_bytes or path)}, auto_detect = false, "
        f"compression = 'none', header = {header}, delim = {_NO_SEPARATOR}, quote = '', "
        f"escape = '', {NEVER_NULL}, columns = {{'line': 'VARCHAR'}}) "
        "WHERE trim(line, ' ' || chr(26)) <> '')"
    )
    yield FileRows(scan, fields, _length_fault(reading, scan, width, cuts))


def _length_fault(reading: FileToRead, scan: str, width: int, cuts: list[str]) -> str:
    """Warn of lines of another length, and return the SQL that rejects the misleading ones.

    A line is rejected if it ends inside a number or a date, or if it alone is too long, since its
    values may then have moved. `cuts` has a WHEN clause for each field that must be whole.
    """
    too_long = f"length(rtrim(line)) > {width}"
    [(exact, wrong, length)] = reading.database.run(
        f"SELECT count(*) FILTER (length(line) = {width}), count(*) FILTER (is_wrong), "
        f"min(length(line)) FILTER (is_wrong) "
        f"FROM (SELECT line, length(line) < {width} OR {too_long} AS is_wrong FROM {scan})"
    )
    if not wrong:
        return NO_TEXT
    reading.log.warning(
        f"{reading.file.name} has {wrong} line(s) of the wrong length, such as {length} "
        f"characters, where the attributes' positions cover {width}. Check the file and the "
        "positions. Declare a filler at the end of each line as an attribute with ignore: true."
    )
    causes = " ".join([*cuts, f"WHEN {bool(exact)} AND {too_long} THEN ''"])
    return f"'the line has ' || length(line) || ' characters, not {width}' || CASE {causes} END"


def _aligned_by_bytes(reading: FileToRead, path: Path, width: int, header: bool) -> Path | None:
    """If the lines are padded by bytes, return a copy in which a character fills its bytes' places.

    They are when all have the same length in bytes but not the length in characters that the
    positions or the other lines call for.
    """
    codec = codec_of(reading.file, reading.metadata.encoding).removesuffix("-sig")
    if codec.startswith(("utf-16", "utf-32")):
        return None
    with path.open(encoding="utf-8") as stream:
        accented = (
            line.rstrip("\n") for line in filterfalse(str.isascii, islice(stream, header, None))
        )
        sizes = Counter((len(line), len(line.encode(codec, "replace"))) for line in accented)
        in_bytes = {size for _, size in sizes}
        if len(in_bytes) != 1 or all(characters == size for characters, size in sizes):
            return None
        stream.seek(0)
        rows = filter(str.strip, filter(str.isascii, islice(stream, header, None)))
        if in_bytes != (
            {len(line.rstrip("\n")) for line in rows} or (in_bytes if len(sizes) > 1 else {width})
        ):
            return None
        reading.log.warning(
            f"{reading.file.name} is padded by bytes, not characters, so positions count bytes."
        )
        stream.seek(0)
        with (copy := reading.scratch / "aligned").open(
            "w", encoding="utf-8", newline=""
        ) as output:
            for line in stream:
                filled = (c.ljust(len(c.encode(codec, "replace")), _FILLER) for c in line)
                output.write(line if line.isascii() else "".join(filled))
    return copy
