"""Finds the totals rows of a report: those whose label and whose sums both say so."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, NamedTuple

from starlake_dagster.engine.readers.source import LocalDatabase
from starlake_dagster.sql.quoting import literal

TOTALS_ROW = "it is a totals row, which adds up other rows"
_STEMS = "total|totaal|totaux|sum|somme|gesamt|razem|celkem|合计|合計|итого|всего"
_WORD = rf"((grand|sub|sous|zwischen|gesamt)[ -]?)?({_STEMS})(s|e|a|me|t)?"
HAS_TOTAL_WORD = rf"(?i)(^|\PL){_WORD}(\PL|$)"
# `Total:` and `TOTAL (2 items)` are plain labels. `North Total` and `Total Recall` may be names.
_PLAIN_LABEL = rf"(?i)^\PL*{_WORD}( g[ée]n[ée]rale?)?\s*([^\pL\s].*)?$"
_NUMBERS = re.compile(r"(TINYINT|SMALLINT|INTEGER|BIGINT|DOUBLE|FLOAT|DECIMAL)[^[]*")
# A report that has totals anywhere has one in its first row, or among so many last ones.
ROWS_AT_THE_END = 20_000
_MOST_CASES = 50
# A subtotal's group starts after one of this many earlier totals rows.
_STARTS_TRIED = 50
# A report rounds each figure by itself, so its total may be a cent off.
_CENT = 0.0101


class _Sum(NamedTuple):
    """What some rows hold in one column: the sum and the count of its numbers, and any value."""

    total: float = 0
    numbers: int = 0
    is_filled: bool = False


class _Cell(NamedTuple):
    """A candidate's cell, with the number right above it and the sums of its column."""

    number: float | None
    is_filled: bool
    previous: float | None
    above: _Sum
    whole: _Sum


@dataclass(frozen=True)
class _Candidate:
    row: int
    label: str  # "plain", "name" or "none"
    is_last: bool
    is_below_rejects: bool
    cells: Sequence[_Cell]


def reject_totals(database: LocalDatabase, table: str, types: dict[str, str], record: str) -> None:
    """Reject the totals rows of a checked table.

    `types` are its fields' columns with their types, and `record` is the SQL that shows a row.
    """
    totals: list[_Candidate] = []
    # For the start of the file and of each group: the sums and counts of the data rows above it.
    starts = [[(0.0, 0)] * len(types)]
    left_out = [(0.0, 0)] * len(types)
    for candidate in _candidates(database, table, types):
        above = [
            (cell.above.total - total, cell.above.numbers - count)
            for cell, (total, count) in zip(candidate.cells, left_out, strict=True)
        ]
        groups = [
            [(a[0] - b[0], a[1] - b[1]) for a, b in zip(above, start, strict=True)]
            for start in (starts[0], *starts[-_STARTS_TRIED:])
        ]
        if candidate.row == 0:
            groups = [
                [(c.whole.total - (c.number or 0), c.whole.numbers - 1) for c in candidate.cells]
            ]
        if any(_adds_up(candidate, group) for group in groups):
            totals.append(candidate)
            starts.append(above)
            left_out = [
                (total + (cell.number or 0), count + (cell.number is not None))
                for cell, (total, count) in zip(candidate.cells, left_out, strict=True)
            ]
    if totals:
        database.execute(
            f"UPDATE {table} SET sl_reason = '{TOTALS_ROW}', "
            f"sl_record = coalesce(sl_record, CAST({record} AS VARCHAR)) "
            f"WHERE rowid IN (SELECT unnest({[each.row for each in totals]}))"
        )


def may_be_label(texts: Sequence[str], pattern: str = f"(?i){_STEMS}") -> str:
    """Return the SQL that tells whether one of a row's texts has a word such as Total.

    The default pattern also matches within words, and takes far less time to compile.
    """
    return f"regexp_matches(concat_ws(' ', {', '.join(texts)}), {literal(pattern)})"


def _adds_up(candidate: _Candidate, group: Sequence[tuple[float, int]]) -> bool:
    """Return whether a row is the total of a group, given each column's sum and count in it."""
    rows_added = others = 0
    for cell, (total, count) in zip(candidate.cells, group, strict=True):
        if cell.number is None:
            continue
        is_row_number = count > 1 and cell.number == count + 1 and cell.previous == count
        if count and total and _is_close(cell.number, total) and not is_row_number:
            rows_added = max(rows_added, count)
        elif not (is_row_number or (count and _is_close(cell.number, total / count))):
            others += 1
    has_blanks = any(cell.above.is_filled and not cell.is_filled for cell in candidate.cells)
    texts = sum(cell.is_filled and cell.number is None for cell in candidate.cells)
    if candidate.label == "none":
        return rows_added > 1 and not others and not texts
    if candidate.label == "name":
        return bool(rows_added) and has_blanks and texts <= 1
    if not rows_added:
        # The numbers of rejected rows may be unreadable, and are then missing from the sums.
        has_gaps = any(c.number and c.above.numbers < candidate.row for c in candidate.cells)
        return candidate.is_last and candidate.is_below_rejects and has_gaps and texts <= 1
    if has_blanks:
        return True
    return not others and (texts <= 1 or (candidate.is_last and rows_added > 1))


def _is_close(number: float, total: float) -> bool:
    return math.isclose(number, total, rel_tol=1e-9, abs_tol=_CENT if abs(total) > 1 else 0)


def _candidates(database: LocalDatabase, table: str, types: dict[str, str]) -> list[_Candidate]:
    """Return the rows with a word such as Total, and a last row whose first field is empty."""
    texts = [name for name, kind in types.items() if kind == "VARCHAR"]
    # A label in a column of numbers or dates is found in the reason for which it was rejected.
    texts.append("""regexp_extract(sl_reason, '"([^"]*)"', 1)""")
    first = next(iter(types))
    [(last, first_bad)] = database.run(
        "SELECT coalesce(max(rowid) FILTER (sl_reason IS NULL), -1), "
        f"coalesce(min(rowid) FILTER (sl_reason IS NOT NULL), count(*)) FROM {table}"
    )
    is_unlabelled_end = f"(rowid = {last} AND {first} IS NULL)"
    may_be = f"({may_be_label(texts)} OR {is_unlabelled_end})"
    ends = [f"rowid > {last - ROWS_AT_THE_END}", *(["rowid = 0"] * (last >= ROWS_AT_THE_END))]
    if not any(database.run(f"SELECT 1 FROM {table} WHERE {may_be} AND {e} LIMIT 1") for e in ends):
        return []
    numbers = [_as_number(name, kind) for name, kind in types.items()]
    filled = [f"{name} IS NOT NULL" for name in types]
    is_plain = f"[regexp_matches(t, {literal(_PLAIN_LABEL)}) FOR t IN [{', '.join(texts)}]]"
    has_text = " OR ".join(f"({f} AND {n} IS NULL)" for f, n in zip(filled, numbers, strict=True))
    label = (
        f"CASE WHEN list_bool_or({is_plain}) THEN 'plain' "
        f"WHEN {may_be_label(texts, HAS_TOTAL_WORD)} THEN 'name' "
        f"WHEN {is_unlabelled_end} AND NOT ({has_text}) THEN 'none' END"
    )
    found = f"SELECT rowid AS n, {_listed(numbers)}, {_listed(filled)} AS filled, {label} AS label"

    def rows_where(condition: str) -> list[tuple[Any, ...]]:
        marked = f"FROM ({found} FROM {table} WHERE {condition}) WHERE label IS NOT NULL"
        return database.run(f"{marked} ORDER BY n")

    # Summing a large file is slow, and a name such as Total Recall in a full row is no reason to.
    may_be = f"CASE WHEN {may_be} THEN CASE WHEN {label} = 'name' THEN NOT ({' AND '.join(filled)})"
    may_be += " ELSE true END END"
    if not any(rows_where(f"{end} AND {may_be}") for end in ends):
        return []
    marks = rows_where(may_be)
    places = [row for row, *_ in marks]
    *above, whole = _running_sums(database, table, numbers, filled, places)
    before = f"rowid + 1 IN (SELECT unnest({places}))"
    previous = dict(
        database.run(f"SELECT rowid + 1, {_listed(numbers)} FROM {table} WHERE {before}")
    )
    candidates = []
    for (row, own, is_filled, kind), sums in zip(marks, above, strict=True):
        columns = zip(
            own, is_filled, previous.get(row, [None] * len(own)), sums, whole, strict=True
        )
        cells = list(starmap(_Cell, columns))
        candidates.append(_Candidate(row, kind, row >= last, row > first_bad, cells))
    return candidates


def _running_sums(
    database: LocalDatabase, table: str, numbers: list[str], filled: list[str], places: list[int]
) -> list[list[_Sum]]:
    """Return what each column holds above each of some rows, and then in the whole table."""
    if len(places) <= _MOST_CASES:
        cases = " ".join(f"WHEN rowid < {place} THEN {place}" for place in places)
        rows = f"(SELECT *, CASE {cases} END AS mark FROM {table})"
    else:
        marks = f"(SELECT unnest({places}) AS mark)"
        rows = f"(SELECT *, rowid AS n FROM {table}) ASOF LEFT JOIN {marks} ON n < mark"
    sums = _listed([f"coalesce(fsum({number}), 0)" for number in numbers])
    counts = _listed([f"count({number})" for number in numbers])
    any_filled = _listed([f"bool_or({each})" for each in filled])
    query = f"SELECT mark, {sums}, {counts}, {any_filled} FROM {rows} GROUP BY mark"
    stretches = {mark: list(map(_Sum, *parts)) for mark, *parts in database.run(query)}
    running, found = [_Sum()] * len(numbers), []
    for place in (*places, None):
        if stretch := stretches.get(place):
            running = [
                _Sum(a.total + b.total, a.numbers + b.numbers, a.is_filled or b.is_filled)
                for a, b in zip(running, stretch, strict=True)
            ]
        found.append(running)
    return found


def _as_number(column: str, kind: str) -> str:
    if kind != "VARCHAR" and not _NUMBERS.fullmatch(kind):
        return "CAST(NULL AS DOUBLE)"
    number = f"TRY_CAST({column} AS DOUBLE)"
    return f"CASE WHEN isfinite({number}) THEN {number} END"


def _listed(expressions: Sequence[str]) -> str:
    return f"[{', '.join(expressions)}]"
