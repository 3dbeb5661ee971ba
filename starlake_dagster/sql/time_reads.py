"""Asks parsed SQL whether it reads the run's interval or the clock. Comments never count."""

import re
from collections.abc import Iterable, Iterator, Mapping

from sqlglot import exp

from starlake_dagster.model.names import RUN_VARIABLE
from starlake_dagster.sql.parsing import SqlError, parse_statements

# SQL is analysed with these values in place of the interval. No real run is dated so far ahead.
STAND_INS = {
    "sl_data_interval_start": "'2811-01-11T00:00:00+0000'",
    "sl_data_interval_end": "'2812-01-12T00:00:00+0000'",
    "sl_start_date": "2811-01-11T00:00:00+0000",
    "sl_end_date": "2812-01-12T00:00:00+0000",
    "sl_start_day": "2813-01-13",
    "sl_end_day": "2814-01-14",
    "sl_partition_key": "2815-01-15",
}
_STAND_IN = re.compile(r"28(1\d)\D{0,3}0?1\D{0,3}\1")
_CLOCK_VARIABLE = "sl_run_time__now"
_CLOCK_NODES = (exp.CurrentTimestamp, exp.CurrentDate, exp.CurrentTime, exp.CurrentDatetime)
_CLOCK_NAMES = re.compile(
    r"now|today|getdate|getutcdate|sysdate|systimestamp|timeofday|localtime(stamp)?"
    r"|(get_)?current_?(local)?(date|time|timestamp|datetime)"
    r"|(transaction|statement|clock)_timestamp",
    re.IGNORECASE,
)


def stand_ins_for(options: Iterable[str]) -> dict[str, str]:
    """Return the stand-ins, with one for each of the first options that vary with the interval."""
    days = zip(sorted(options), range(16, 20), strict=False)
    return STAND_INS | {name: f"28{day}-01-{day}" for name, day in days}


def with_stand_ins(sql: str, stand_ins: Mapping[str, str]) -> str:
    """Replace the variables that hold the interval, which are written `${name}`."""
    return RUN_VARIABLE.sub(lambda found: stand_ins.get(found[1], found[0]), sql)


def with_values(sql: str, stand_ins: Mapping[str, str], values: Mapping[str, str]) -> str | None:
    """Put an interval's values in place of the stand-ins, or return None if some cannot be.

    A template may have cut a value down to its day, or to its day and time.
    """
    pairs = [(old.strip("'"), values.get(name, "").strip("'")) for name, old in stand_ins.items()]
    for length in (None, 19, 10):
        for old, new in pairs:
            sql = sql.replace(old[:length], new[:length].replace("'", "''")) if new else sql
    return None if _STAND_IN.search(sql) else sql


def holds_stand_in(node: exp.Expr) -> bool:
    """Return whether parsed SQL holds a stand-in for the interval."""
    return _STAND_IN.search(node.sql(comments=False)) is not None


def reads_interval(scripts: Iterable[str], dialect: str) -> bool:
    """Return whether SQL reads the run's interval. SQL that does not parse is taken at its word."""
    marked = [text for script in scripts if (text := with_stand_ins(script, STAND_INS)) != script]
    try:
        return any(holds_stand_in(each) for each in _statements(marked, dialect))
    except SqlError:
        return True


def reads_clock(scripts: Iterable[str], dialect: str) -> bool:
    """Return whether SQL asks the database for the present date or time."""
    marked = (RUN_VARIABLE.sub(_as_clock, script) for script in scripts)
    suspects = [with_stand_ins(each, STAND_INS) for each in marked if _CLOCK_NAMES.search(each)]
    try:
        return any(
            _CLOCK_VARIABLE in statement.sql(comments=False) or any(map(is_clock, statement.walk()))
            for statement in _statements(suspects, dialect)
        )
    except SqlError:
        return True


def is_clock(node: exp.Expr) -> bool:
    """Return whether one node of parsed SQL gives the present date or time."""
    if isinstance(node, exp.Anonymous):
        name = node.name
    elif isinstance(node, exp.Func):
        name = node.sql_name()
    elif isinstance(node, exp.Command):
        return _CLOCK_NAMES.search(node.text("expression")) is not None
    else:
        name = node.name if isinstance(node, exp.Column) and node.name.lower() == "sysdate" else ""
    return isinstance(node, _CLOCK_NODES) or _CLOCK_NAMES.fullmatch(name) is not None


def _as_clock(variable: re.Match[str]) -> str:
    """Give one name to the variables, such as `sl_date`, that Starlake fills from the clock."""
    is_clock = re.fullmatch(
        "sl_(date|datetime|year|month|day|hour|minute|second|milli|epoch_\\w+)", variable[1]
    )
    return _CLOCK_VARIABLE if is_clock else variable[0]


def _statements(scripts: Iterable[str], dialect: str) -> Iterator[exp.Expr]:
    for script in scripts:
        yield from parse_statements(script, dialect)
