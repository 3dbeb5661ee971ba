"""Finds the totals rows of a report: those whose label and whose sums both say so."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlake_dagster.engine.readers.source import LocalDatabase
from starlake_dagster.sql.quoting import literal

TOTALS_ROW = "it is a totals row, which adds up other rows"
_STEMS = "total|totaal|totaux|sum|somme|gesamt|razem|celkem|合计|合計|итого|всего"
_WORD = rf"((grand|sub|sous|zwischen|gesamt)[ -]?)?({_STEMS})(s|e|a|me|t)?"
HAS_TOTAL_WORD = rf"(?i)(^|\PL){_WORD}(\PL|$)"
# `Total:` and `TOTAL (2 items)` are plain labels. `North Total` and `Total Recall` may be names.
_PLAIN_LABEL = rf"(?i)^\PL*{_WORD}( g[ée]n[ée]rale?)?\s*([^\pL\s].*)?$"
_NUMBERS = re.compile(r"(TINYINT|SMALLINT|INTEGER|BIGINT|DOUBLE|FLOAT|DECIMAL)[^[]*")
_ROWS_AT_THE_END = 100_000
# A subtotal's group starts after one of this many earlier totals rows.
_STARTS_TRIED = 50
# A report rounds each figure by itself, so its total may be a cent off.
_CENT = 0.0101


@dataclass(frozen=True)
class _Cell:
    """A candidate's cell, with the sum and the count of the numbers above it in its column."""

    number: float | None
    is_filled: bool
    is_filled_above: bool
    previous: float | None
    sum_above: float
    count_above: int
    sum_of_all: float
    count_of_all: int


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
            (cell.sum_above - total, cell.count_above - count)
            for cell, (total, count) in zip(candidate.cells, left_out, strict=True)
        ]
        groups = [
            [(a[0] - b[0], a[1] - b[1]) for a, b in zip(above, start, strict=True)]
            for start in (starts[0], *starts[-_STARTS_TRIED:])
        ]
        if candidate.row == 0:
            groups = [
                [(c.sum_of_all - (c.number or 0), c.count_of_all - 1) for c in candidate.cells]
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
    has_blanks = any(cell.is_filled_above and not cell.is_filled for cell in candidate.cells)
    texts = sum(cell.is_filled and cell.number is None for cell in candidate.cells)
    if candidate.label == "none":
        return rows_added > 1 and not others and not texts
    if candidate.label == "name":
        return bool(rows_added) and has_blanks and texts <= 1
    if not rows_added:
        # The numbers of rejected rows may be unreadable, and are then missing from the sums.
        return candidate.is_last and candidate.is_below_rejects and texts <= 1 and bool(others)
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
    # A report that has totals anywhere has some at its top, or near its end.
    ends = [f"rowid > {last - _ROWS_AT_THE_END}", *(["rowid = 0"] * (last >= _ROWS_AT_THE_END))]
    probe = f"SELECT 1 FROM {table} WHERE ({may_be_label(texts)} OR {is_unlabelled_end})"
    if not any(database.run(f"{probe} AND {end} LIMIT 1") for end in ends):
        return []
    has_word = may_be_label(texts, HAS_TOTAL_WORD)
    is_candidate = f"({has_word} OR {is_unlabelled_end})"
    labels = f"[regexp_matches(t, {literal(_PLAIN_LABEL)}) FOR t IN [{', '.join(texts)}]]"
    numbers = [
        f"TRY_CAST({name} AS DOUBLE)" if kind == "VARCHAR" or _NUMBERS.fullmatch(kind) else "NULL"
        for name, kind in types.items()
    ]
    finite = f"[if(isfinite(n), n, NULL) FOR n IN [{', '.join(numbers)}]::DOUBLE[]]"
    filled = f"[{', '.join(f'{name} IS NOT NULL' for name in types)}]"
    rows = (
        f"SELECT rowid AS n, coalesce({is_candidate}, false) AS is_candidate, "
        f"{finite} AS numbers, {filled} AS filled, "
        f"CASE WHEN is_candidate THEN CASE WHEN list_bool_or({labels}) THEN 'plain' "
        f"WHEN {has_word} THEN 'name' ELSE 'none' END END AS label FROM {table}"
    )
    marks = database.run(
        f"SELECT n, label, n >= {last}, n > {first_bad}, numbers, filled FROM ({rows}) "
        "WHERE is_candidate ORDER BY n"
    )
    return _with_sums(database, rows, marks, len(types)) if marks else []


def _with_sums(
    database: LocalDatabase, rows: str, marks: list[tuple[Any, ...]], width: int
) -> list[_Candidate]:
    """Add to each marked row what stands above it. Each stretch between two is summed once."""
    places = f"(SELECT unnest({[mark[0] for mark in marks]}) AS mark)"
    cells = (
        f"SELECT n, unnest(numbers) AS number, unnest(filled) AS is_filled, "
        f"unnest(range({width})) AS place, mark FROM ({rows}) ASOF LEFT JOIN {places} ON n < mark"
    )
    stretches = {
        (mark, place): rest
        for mark, place, *rest in database.run(
            "SELECT mark, place, coalesce(fsum(number), 0), count(number), "
            f"arg_max_null(number, n), bool_or(is_filled) FROM ({cells}) GROUP BY ALL"
        )
    }
    whole = [[0.0, 0] for _ in range(width)]
    for (_, place), (total, count, _, _) in stretches.items():
        whole[place] = [whole[place][0] + total, whole[place][1] + count]
    above: list[tuple[float, int, bool]] = [(0.0, 0, False)] * width
    candidates = []
    for row, label, is_last, is_below_rejects, numbers, filled in marks:
        found = []
        for place in range(width):
            total, count, previous, is_filled = stretches.get((row, place), (0, 0, None, False))
            before = above[place]
            above[place] = total, count, is_filled = (
                before[0] + total,
                before[1] + count,
                before[2] or is_filled,
            )
            everything, how_many = whole[place]
            found.append(
                _Cell(
                    numbers[place],
                    filled[place],
                    is_filled,
                    previous,
                    total,
                    count,
                    everything,
                    int(how_many),
                )
            )
        candidates.append(_Candidate(row, label, bool(is_last), bool(is_below_rejects), found))
    return candidates
