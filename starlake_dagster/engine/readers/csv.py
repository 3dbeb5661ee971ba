"""DSV: text whose fields are set apart by a separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import duckdb

from starlake_dagster.engine.readers.csv_layout import find_layout, split_rows
from starlake_dagster.engine.readers.csv_quotes import (
    check_quotes,
    quote_fault,
    with_one_escape,
    with_space_before_quotes,
)
from starlake_dagster.engine.readers.names import NameMatch, match_or_fail, refuse_too_many
from starlake_dagster.engine.readers.source import (
    DECIMAL_COMMA,
    NO_TEXT,
    REORDERED_HEADER,
    ColumnDrift,
    FileFault,
    FileField,
    FileRows,
    FileToRead,
    file_arguments,
)
from starlake_dagster.engine.readers.text import (
    TextFile,
    first_lines,
    from_first_row,
    long_row_fault,
    plain_text,
    refuse_long_lines,
)
from starlake_dagster.model import limits
from starlake_dagster.sql.column_types import is_struct, value_type
from starlake_dagster.sql.quoting import literal

MOST_EXTRA_FIELDS = 1000
# No field is NULL to DuckDB, so that NULL can mean a field that a short row lacks.
NEVER_NULL = "nullstr = chr(2) || chr(3)"
_ROWS_SAMPLED = 20
# Spaces, tabs, the end-of-file mark of DOS, and the byte order mark of a file that was appended.
_PADDING = literal(" \t\x1a\ufeff")
_SPLIT_VALUE = "a separator that is not in quotes may be splitting a value"


@dataclass(frozen=True)
class _Scan:
    """Reads a file's rows as the text columns c0, c1 and so on. `header` may be empty."""

    settings: str
    header: Sequence[str]
    first_line: int

    def rows(self, columns: int, *, padded: bool = False) -> str:
        """Return the rows that are data. A short row is an error unless `padded`."""
        names = [f"c{place}" for place in range(columns)]
        types = ", ".join(f"'{name}': 'VARCHAR'" for name in names)
        padding = ", null_padding = true, parallel = false" if padded else ""
        # Each test starts with a comparison that is cheap, and that nearly every row fails.
        is_data = f"WHEN c0 < '!' THEN trim(concat({', '.join(names)}), {_PADDING}) <> ''"
        named = [
            (f"c{place}", name.strip()) for place, name in enumerate(self.header) if name.strip()
        ]
        if len(named) > 1:
            last, title = named[-1]
            same = (f"lower(trim({c}, {_PADDING} || '\"')) = lower({literal(n)})" for c, n in named)
            first, name = named[0]
            # In any case, and behind a space, a quote or a byte order mark, it sorts like this.
            may_be = f"({first} >= {literal(min(name.upper(), name.lower()))} OR {first} < '#')"
            is_header = f"{may_be} AND contains(lower({last}), lower({literal(title)}))"
            is_data = f"WHEN {is_header} AND {' AND '.join(same)} THEN false {is_data}"
        scan = f"read_csv({self.settings}, columns = {{{types}}}{padding})"
        return f"(FROM {scan} WHERE CASE {is_data} ELSE true END)"


def read_delimited(reading: FileToRead) -> Iterator[FileRows]:
    """Yield the quick way to read the file, then the way for rows that differ in length."""
    metadata = reading.metadata
    skip = int(metadata.options.get("skip", 0))
    text = from_first_row(TextFile(plain_text(reading)), skip, reading.scratch)
    if not (lines := first_lines(text.path)):
        return
    refuse_wide_header(lines, metadata.separator.replace("\\t", "\t"), metadata.quote)
    refuse_long_lines(text)
    separator, title_lines = find_layout(reading, lines)
    if title_lines:
        text = from_first_row(text, title_lines, reading.scratch)
        lines = lines[title_lines:]
    if metadata.with_header and _is_spaced(lines, separator, metadata.quote):
        text = text._replace(path=with_space_before_quotes(reading, text.path, separator))
        separator += " "
    file = with_one_escape(reading, text.path, separator)
    signs = separator, metadata.quote, file.escape
    sample = list(islice(split_rows(first_lines(file.path), *signs), _ROWS_SAMPLED)) or [[""]]
    header = sample[0] if metadata.with_header else []
    if any("\n" in name for name in header):
        _check_header_ends(first_lines(file.path), *signs)
    match = _match(reading, _with_unnamed_columns(header, sample[1:]))
    width = len(header or reading.attributes)
    check_quotes(reading, file, separator, width, text.first_line)
    scan = _Scan(
        f"{file_arguments(file.path)}, auto_detect = false, compression = 'none', {NEVER_NULL}, "
        f"header = {metadata.with_header}, delim = {literal(separator)}, "
        f"quote = {literal(metadata.quote)}, escape = {literal(file.escape)}, "
        f"max_line_size = {limits.ROW_BYTES + 2}",
        header,
        text.first_line,
    )
    rows = FileRows(
        scan.rows(width),
        [FileField(f"c{found[0]}") if found else FileField() for found in match.places],
        fault=f"coalesce({_reordered_header(header)}, {_unnamed_value(header, match)})",
        drifts=[ColumnDrift(match.missing, match.undeclared)],
        file_name=reading.file.name,
    )
    # Before version 2, DuckDB drops empty fields at the end of a long row without a word.
    if all(len(row) <= width for row in sample):
        yield rows
    yield _ragged(reading, scan, width, rows, separator)


def refuse_wide_header(lines: list[str], separator: str, quote: str) -> None:
    """Fail a file whose first rows have too many fields, before any work that grows with them."""
    for row in islice(split_rows(lines, separator, quote), 1):
        refuse_too_many(len(row), "column")


def _reordered_header(header: Sequence[str]) -> str:
    """Return the SQL that rejects a row which is the header again, in another order.

    A header that is repeated in the same order never gets here, since `_Scan` leaves it out.
    """
    names = [name.strip().lower() for name in header]
    if len(names) < 2 or not all(names):
        return NO_TEXT
    cells = ", ".join(f"lower(trim(c{place}, {_PADDING}))" for place in range(len(names)))
    listed = f"[{', '.join(map(literal, names))}]"
    # The first test is cheap, and a row of data nearly always fails it.
    may_be = f"list_position([{', '.join(map(literal, header))}], c{len(names) - 1}) > 0"
    is_header = f"list_sort([{cells}]) = list_sort({listed})"
    return f"CASE WHEN {may_be} THEN CASE WHEN {is_header} THEN '{REORDERED_HEADER}' END END"


def _is_spaced(lines: list[str], separator: str, quote: str) -> bool:
    """Return whether a space follows every separator, the header's included, as in `a, b`."""
    if separator + " " not in lines[0] or len(separator) > 1:
        return False
    # Some programs leave the space out before a quote.
    lines = [
        line.replace(separator + quote, f"{separator} {quote}") for line in lines if quote
    ] or lines
    plain, spaced = (
        list(map(len, islice(split_rows(lines, each, quote), _ROWS_SAMPLED)))
        for each in (separator, separator + " ")
    )
    return plain == spaced


def _check_header_ends(lines: list[str], separator: str, quote: str, escape: str) -> None:
    """DuckDB skips a header without judging it, and with it all that an open quote takes in."""
    try:
        next(split_rows(lines, separator, quote, escape, strict=True))
    except csv.Error:
        raise FileFault("a quote in its header is not closed. Close it.") from None


def _with_unnamed_columns(header: Sequence[str], rows: list[list[str]]) -> list[str]:
    """Return the header, with Spark's name for each column that has values and no name."""
    filled = {place for row in rows for place, value in enumerate(row) if value.strip()}
    return [
        f"_c{place}" if place in filled and not name.strip() else name
        for place, name in enumerate(header)
    ]


def _unnamed_value(header: Sequence[str], match: NameMatch) -> str:
    """Return the SQL that rejects a row with a value beyond the last column that has a name.

    The header then ends in a separator, which hides that the row has a field too many.
    """
    used = {place for found in match.places for place in found}
    last = max((p for p, name in enumerate(header) if name.strip() or p in used), default=0)
    cases = [
        f"WHEN trim(c{place}, {_PADDING}) <> '' THEN 'it has a value in column {place + 1}, which "
        f"has no name: {_SPLIT_VALUE}, or else declare the attribute _c{place}'"
        for place in range(last + 1, len(header))
    ]
    return f"CASE {' '.join(cases)} END" if cases else NO_TEXT


def _match(reading: FileToRead, header: Sequence[str]) -> NameMatch:
    if not header:
        return NameMatch([[place] for place in range(len(reading.attributes))])
    match = match_or_fail(reading, header, "column")
    for attribute, found in zip(reading.attributes, match.places, strict=True):
        if [header[place] for place in found[1:]].count(attribute.name) or (
            len(found) > 1 and header[found[0]] != attribute.name
        ):
            raise FileFault(f"its header has the column {attribute.name} twice. Rename one.")
    return match


def _ragged(
    reading: FileToRead, scan: _Scan, width: int, rows: FileRows, separator: str
) -> FileRows:
    """Read a file whose rows differ in length, rejecting those that cannot be placed."""
    columns = _most_fields(reading, scan, width)
    count = " ".join(f"WHEN c{place} IS NULL THEN {place}" for place in range(columns))
    surplus = ", ".join(f"c{place}" for place in range(width, columns))
    relation = (
        f"(SELECT *, CASE {count} ELSE {columns} END AS sl_fields, "
        f"trim(concat({surplus})) = '' AS sl_trailing FROM {scan.rows(columns, padded=True)})"
    )
    # A header that ends in separators does not oblige the rows to.
    fewest = max((n for n, name in enumerate(scan.header, 1) if name.strip()), default=width)
    fits = f"sl_fields BETWEEN {fewest} AND {width}"
    if _every_row_trails(reading, relation, width, rows, separator):
        reading.log.warning(
            f"Each row of {reading.file.name} ends with a trailing separator, which is ignored."
        )
        fits = "true"
    trailing = f": it ends with a trailing separator, or else {_SPLIT_VALUE}"
    cause = f"if(sl_trailing, '{trailing}', ': {_SPLIT_VALUE}')"
    if pairs := _split_numbers(reading, rows, separator):
        cause = f"concat({cause}, if({' OR '.join(pairs)}, ', as {DECIMAL_COMMA}', ''))"
    fault = (
        f"CASE WHEN NOT ({fits}) THEN concat('it has ', sl_fields, ' fields, not {width}', "
        f"CASE WHEN sl_fields > {width} THEN {cause} END) ELSE {rows.fault} END"
    )
    return replace(rows, relation=relation, fault=fault)


def _every_row_trails(
    reading: FileToRead, relation: str, width: int, rows: FileRows, separator: str
) -> bool:
    """Return whether every row has the same empty fields too many, and no other reason for it."""
    tests = [f"min(sl_fields) = max(sl_fields) AND bool_and(sl_trailing AND sl_fields > {width})"]
    # `2,5,` may as well be one number, followed by an empty last column.
    tests += [f"NOT bool_and({pair})" for pair in _split_numbers(reading, rows, separator)]
    return bool(reading.database.run(f"SELECT {' AND '.join(tests)} FROM {relation}")[0][0])


def _split_numbers(reading: FileToRead, rows: FileRows, separator: str) -> list[str]:
    """Return, for each column of fractions, the SQL that tells if a comma may have split it."""
    tests = []
    for attribute, field in zip(reading.attributes, rows.fields, strict=True):
        if separator == "," and field != FileField() and not is_struct(attribute):
            if value_type(attribute.type, reading.types).primitive in ("double", "decimal"):
                pair = f"concat({field.sql}, ',', c{int(field.sql[1:]) + 1})"
                tests.append(f"regexp_full_match({pair}, '-?[0-9]+([.][0-9]{{3}})*,[0-9]+')")
    return tests


def _most_fields(reading: FileToRead, scan: _Scan, width: int) -> int:
    """Return a number of columns that holds the longest row. Fail if rows cannot be told apart.

    DuckDB can list every malformed row, but keeps that list in memory, beyond its limit. So this
    tries ever more columns instead.
    """
    for extra in (4, 64, MOST_EXTRA_FIELDS):
        try:
            rows = scan.rows(width + extra, padded=True)
            reading.database.run(f"SELECT count(*) FROM {rows}")
            return width + extra
        except duckdb.InvalidInputException as error:
            message = str(error)
        found = re.search(r"Line: (\d+)", message)
        line = f"line {int(found[1]) + scan.first_line - 1}" if found else "some line"
        if re.search(r"(?m)^Maximum line size", message):
            raise long_row_fault(line)
        if not re.search(r"(?m)^Expected Number of Columns", message):
            raise quote_fault(line)
    raise FileFault(f"{line} has over {MOST_EXTRA_FIELDS:,} fields too many. Mend that line.")
