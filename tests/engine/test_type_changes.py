"""Columns whose type changes: widened where no value is lost, and never cut."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest

from tests.engine.driving import FULL_REFRESH, attributes

ON_BOTH_DATABASES = True
TRANSFORM = ("transform", "--name", "mart.t")


def write(cli, value, strategy, **keys):
    cli.project.task("mart.t", f"SELECT 1 AS id, {value} AS v", writeStrategy={"type": strategy})
    return cli(*TRANSFORM, **keys)


@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        ("100.5::DECIMAL(4,1)", "0.25", [Decimal("100.5"), Decimal("0.25")]),
        ("1", "3000000000", [1, 3_000_000_000]),
        ("1", "0.1::FLOAT8", [1, 0.1]),
        ("75001", "'01230'", ["75001", "01230"]),
        ("NULL", "5.5", [None, "5.5"]),
        (
            "DATE '2026-01-01'",
            "TIMESTAMP '2026-01-02 10:00:00'",
            [datetime(2026, 1, 1), datetime(2026, 1, 2, 10)],
        ),
        ("DATE '2026-01-01'", "'2026-01-02'", [date(2026, 1, 1), date(2026, 1, 2)]),
    ],
)
def test_appended_values_all_keep_their_meaning(cli, old, new, values):
    first, second = (write(cli, value, "APPEND").err for value in (old, new))
    assert (first, second.count("\n"), "Its SQL was edited" in second) == ("", 1, True)

    stored = [value for (value,) in cli.project.rows("SELECT v FROM mart.t")]
    assert ([value and str(value) for value in stored] if old == "NULL" else stored) == values


def test_overwritten_table_takes_the_type_of_its_query(cli):
    for value, stored in [
        ("0.5", Decimal("0.5")),
        ("0.25", Decimal("0.25")),
        ("'a'", "a"),
        ("7", 7),
    ]:
        write(cli, value, "OVERWRITE")
        assert cli.project.rows("SELECT v FROM mart.t") == [(stored,)]


def test_change_that_would_cut_a_value_fails_until_a_full_refresh(cli):
    write(cli, "9007199254740993", "APPEND")
    message = write(cli, "0.5::FLOAT8", "APPEND").err

    assert "the column v of mart.t" in message
    assert "full_refresh" in message
    assert cli.project.rows("SELECT v FROM mart.t") == [(9007199254740993,)]
    write(cli, "0.5::FLOAT8", "APPEND", env=FULL_REFRESH)
    assert cli.project.rows("SELECT v FROM mart.t") == [(0.5,)]


def test_load_follows_its_declared_types_also_after_a_hook_has_changed_rows(cli):
    def box(*fields):
        return {"type": "struct", "attributes": attributes(**dict.fromkeys(fields, "int"))}

    cli.declare({"id": "int", "box": box("w")}, {"format": "JSON"})
    cli.load('{"id": 7, "box": {"w": 4}}\n{"id": 8}\n')
    hooks = ["DELETE FROM items WHERE box IS NULL"]
    if duckdb.__version__.startswith("1."):
        # It cannot alter a table whose rows the same transaction has changed.
        cli.execute(hooks.pop().replace("items", "shop.items"))
    cli.declare({"id": "string", "box": box("w", "d")}, {"format": "JSON"}, presql=hooks)
    cli.load('{"id": "01", "box": {"w": 5, "d": 9}}\n')

    new, old = cli.project.rows("FROM shop.items ORDER BY id")
    assert (new, old[0], old[1]["w"]) == (("01", {"w": 5, "d": 9}), "7", 4)


def test_file_that_fits_no_common_type_waits_for_the_full_refresh(cli):
    cli.declare({"v": "long"})
    cli.load("v\n9007199254740993\n")
    cli.declare({"v": "double"})

    assert "full_refresh" in cli.refuse("v\n0.5\n")
    cli.refresh()
    assert cli.items() == [(0.5,), (9007199254740992.0,)]
