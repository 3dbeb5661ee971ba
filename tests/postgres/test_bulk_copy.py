"""Rows reach PostgreSQL unchanged, whether they are sent as text or in binary form."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from starlake_dagster.warehouse.postgres import bulk_copy

pytestmark = pytest.mark.postgres

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufdd0"), min_size=1, max_size=9)
VALUES = {
    "short": st.integers(-(2**15), 2**15 - 1),
    "int": st.integers(-(2**31), 2**31 - 1),
    "long": st.integers(-(2**63), 2**63 - 1),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "decimal": st.integers(1 - 10**38, 10**38 - 1).map(lambda n: Decimal(f"{n}e-9")),
    "boolean": st.booleans(),
    "string": TEXT | st.just("\\."),
    "date": st.dates(),
    "timestamp": st.datetimes().map(lambda moment: moment.replace(microsecond=0)),
    "variant": st.lists(TEXT | st.integers(-9, 9), max_size=2),
}
ROWS = st.lists(st.fixed_dictionaries({k: st.none() | v for k, v in VALUES.items()}), min_size=20)


def as_written(value):
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


@pytest.mark.parametrize("binary_from_rows", [1, 10**9], ids=["binary", "text"])
@settings(max_examples=6, phases=[Phase.generate])
@given(rows=ROWS)
def test_every_value_arrives(cli, monkeypatch, binary_from_rows, rows):
    monkeypatch.setattr(bulk_copy, "BINARY_FROM_ROWS", binary_from_rows)
    columns = {"n": "int"} | {f"a_{kind}": kind for kind in VALUES}
    cli.declare(columns, {"format": "JSON", "writeStrategy": {"type": "OVERWRITE"}})
    expected = [(n, *map(row.get, VALUES)) for n, row in enumerate(rows)]
    objects = (dict(zip(columns, row, strict=True)) for row in expected)
    lines = "\n".join(json.dumps(each, default=as_written) for each in objects)
    cli.load(lines, f"items-{len(cli.files('archive'))}.json")

    names = ", ".join(columns).replace("a_timestamp", "a_timestamp AT TIME ZONE 'UTC'")
    assert cli.project.rows(f"SELECT {names} FROM shop.items ORDER BY n") == expected


@pytest.mark.parametrize("binary_from_rows", [1, 10**9], ids=["binary", "text"])
def test_first_day_of_the_calendar_loads_east_of_greenwich(cli, monkeypatch, binary_from_rows):
    monkeypatch.setattr(bulk_copy, "BINARY_FROM_ROWS", binary_from_rows)
    cli.project.application(timezone="Europe/Paris")
    cli.declare({"ended": "timestamp", "day": "date"})
    cli.load("ended,day\n0001-01-01 00:00:00,0001-01-01\n")

    stored = cli.project.rows("SELECT ended AT TIME ZONE 'Europe/Paris', day FROM shop.items")
    assert stored == [(datetime.fromisoformat("0001-01-01"), date.min)]
