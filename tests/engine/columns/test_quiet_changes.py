"""Rules that would change a value without anyone having meant it."""

import re
from datetime import date
from decimal import Decimal

import pytest
import yaml

from tests.cli.running import run
from tests.engine.driving import attributes

ON_BOTH_DATABASES = True


def declare(cli, **kind):
    cli.project.yaml("types/types", types=[{"name": "own", **kind}])
    cli.declare({"id": "int", "v": "own"})


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("dd/mm/yyyy", "mm is the minute"),
        ("yyyy-mm-dd HH:mm", "mm is the minute"),
        ("DD/MM/YYYY", "DD is the day of the year"),
        ("yyyy-MM-dd HH:MM:ss", "MM is the month"),
        ("yyyy-MM-dd HH:mm:SS", "SS is a fraction"),
    ],
)
def test_date_format_in_the_wrong_case_is_refused(cli, pattern, cause):
    declare(cli, primitiveType="date", pattern=pattern)

    assert cause in run("validate", "--root", cli.project.root).stdout
    assert cause in cli.refuse("id,v\n1,03/02/2026 10:20:30\n")

    declare(cli, primitiveType="date", pattern="dd/MM/yyyy HH:mm:ss")
    cli.ok("load")
    assert cli.items() == [(1, date(2026, 2, 3))]


@pytest.mark.parametrize("text", ["0.1234567890123", "0.0000000001", "1e-10"])
def test_decimal_is_rounded_only_to_a_size_that_was_declared(cli, text):
    cli.declare({"id": "int", "v": "decimal"})
    cli.load(f"id,v\n1,0.123456789000\n2,0.30000000000000004\n3,{text}\n")

    assert cli.items() == [(1, Decimal("0.123456789")), (2, Decimal("0.3"))]
    assert 'zone: "38,18"' in cli.rejected()[0][1]

    declare(cli, primitiveType="decimal", zone="38,18")
    assert cli.refresh().err == ""
    assert cli.items()[-1] == (3, Decimal(text))


def test_decimal_of_a_declared_size_says_when_it_rounds(cli):
    declare(cli, primitiveType="decimal", zone="38,2")

    assert "is rounded in 1 row(s), from row 2" in cli.load("id,v\n1,0.5\n2,0.126\n").err
    assert cli.items() == [(1, Decimal("0.5")), (2, Decimal("0.13"))]


def paste_advised_type(cli, said):
    [kind, *_] = map(yaml.safe_load, re.findall(r"`- (\{.*?\})`", said))
    cli.project.yaml("types/types", types=[kind])
    cli.declare({"id": "int", "v": kind["name"]}, {"separator": ";"})


@pytest.mark.parametrize(
    ("kind", "texts", "values"),
    [
        ("double", ["1.200", "5,5", "7"], [1200, 5.5, 7]),
        ("double", ["1,200.5", "12,000.25"], [1200.5, 12000.25]),
        ("date", ["04.03.2026", "25.03.2026"], [date(2026, 3, 4), date(2026, 3, 25)]),
        ("date", ["4 March 2026"], [date(2026, 3, 4)]),
    ],
)
def test_refusal_gives_the_type_that_reads_the_file(cli, kind, texts, values):
    cli.declare({"id": "int", "v": kind}, {"separator": ";"})
    said = cli.refuse("id;v\n" + "".join(f"{n};{text}\n" for n, text in enumerate(texts)))

    paste_advised_type(cli, said)
    cli.ok("load")
    assert cli.items() == list(enumerate(values))


def test_only_a_split_number_casts_doubt_on_the_points_of_a_file(cli):
    cli.declare({"v": "double", "note": "string"})

    assert "may mean 1200 or 1.2" in cli.refuse("v,note\n1.200,a\n5,5,b\n")
    assert "decimal comma" not in cli.load("v,note\n1.200,a\n5,b,c\n").err
    assert cli.items() == [(1.2, "a")]


def test_renamed_key_in_a_struct_fails_the_file_until_the_table_says_so(cli):
    home = {"attributes": attributes(town="string", zip="string")}
    cli.declare({"id": "int", "home": home}, {"format": "JSON"})
    for number in (1, 2):
        cli.load(f'{{"id": {number}, "home": {{"town": "Pau", "floor": 1}}}}', f"items-{number}")
    cli.load('{"id": 3, "home": {"town": "Lyon", "zip": "69001"}}', "items-3")

    said = cli.refuse('{"id": 4, "home": {"town": "Nice", "postcode": "06000"}}', "items-4")
    assert "it lacks home.zip" in said
    assert "`name: postcode` and `rename: zip`" in said

    home = {"attributes": attributes(town="string", postcode={"rename": "zip"})}
    cli.declare({"id": "int", "home": home}, {"format": "JSON"})
    cli.ok("load")
    assert [home["zip"] for _, home in cli.items()] == [None, None, "69001", "06000"]


def test_value_that_postgresql_cannot_store_costs_only_its_row(cli):
    columns = {"id": "int", "text": "string", "extra": "variant", "tags": {"array": True}}
    cli.declare(columns, {"format": "JSON"})
    odd = ['"text": "\\u0000"', '"extra": [NaN]', '"extra": ["\\u0000"]', '"tags": ["\\u0000"]']
    sound = '"text": "NaN", "extra": {"Infinity": "\\\\u0000"}, "tags": ["inf"]'
    cli.load("".join(f'{{"id": {n}, {part}}}\n' for n, part in enumerate([sound, *odd])))

    stored = [row[0] for row in cli.project.rows("SELECT id FROM shop.items ORDER BY 1")]
    assert stored == ([0] if cli.runner_name == "native" else [0, 1, 2, 3, 4])


def test_text_column_that_cannot_take_its_new_type_says_how_to_rebuild(cli):
    cli.declare({"id": "int", "v": "string"})
    cli.load("id,v\n1,03/02/2026\n", "items-1.csv")
    declare(cli, primitiveType="date", pattern="dd/MM/yyyy")

    assert "Use full_refresh" in cli.refuse("id,v\n2,03/02/2026\n", "items-2.csv")

    cli.refresh()
    assert cli.items() == [(1, date(2026, 2, 3)), (2, date(2026, 2, 3))]
