"""JSON, XML, fixed-width text and Parquet."""

from datetime import date
from decimal import Decimal

import duckdb
import pytest

from tests.engine.driving import attributes

JSON = {"format": "JSON"}
XML = {"format": "XML", "options": {"rowTag": "item"}}
ROWS = [(1, "Zoé"), (2, None)]
ORDER = {
    "id": "int",
    "buyer": {"attributes": attributes(name={"rename": "who"}, since="date", pin={"ignore": True})},
    "lines": {
        "array": True,
        "attributes": attributes(count={"type": "int", "required": True}, tags={"array": True}),
    },
}


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 1, "name": "Zoé"}\n\n{"id": "2"}',
        '\ufeff{"ID": 1, "Name": "Zo\\u00e9"}\r\n{"id": 2, "name": null}\r\n',
        '[\n{"id": 1, "name": "Zoé"},\n{"id": 2, "name": ""}]',
        '{\n "id": 1,\n "name": "Zoé"\n}\n{\n "id": 2\n}\n',
    ],
    ids=["lines", "windows", "array", "indented"],
)
def test_json_in_any_layout_gives_the_same_table(cli, content):
    cli.declare(metadata=JSON)
    cli.load(content)

    assert cli.items() == ROWS


def test_broken_json_line_is_rejected_and_a_broken_array_fails(cli):
    cli.declare(metadata=JSON)
    cli.load('{"id": 1, "name": "Zoé"}\n{"id": \n[3]\n{"id": 2}\n')

    assert cli.items() == ROWS
    assert cli.rejected() == [(2, "it is not valid JSON"), (3, "it is not a JSON object")]
    assert "not valid JSON" in cli.refuse('[{"id": 1}, {"id"')
    assert "no key named like an attribute" in cli.refuse('{"data": [{"id": 1}]}')


def test_nested_values_follow_their_own_rules(cli):
    cli.declare(ORDER, JSON)
    cli.load(
        '{"id": 1, "buyer": {"Name": "Ana", "since": "2020-01-31", "pin": "7"},'
        ' "lines": [{"count": 2, "tags": ["a", "b"]}, {"count": 3}]}\n'
        '{"id": 2, "buyer": null}\n'
        '{"id": 3, "lines": [{"count": 1}, {"tags": []}]}\n'
        '{"id": 4, "buyer": {"since": "soon"}}\n'
        '{"id": 5, "lines": {"count": 1}}\n'
    )

    lines = [{"count": 2, "tags": ["a", "b"]}, {"count": 3, "tags": None}]
    assert cli.items() == [(1, {"who": "Ana", "since": date(2020, 1, 31)}, lines), (2, None, None)]
    assert cli.rejected() == [
        (3, "lines.count is required, and is empty"),
        (4, 'buyer.since "soon" is not a real date in the format yyyy-MM-dd'),
        (5, "lines is not a list"),
    ]


def test_json_decimals_keep_every_digit_and_variants_stay_json(cli):
    cli.declare({"note": "string", "amount": "decimal", "extra": "variant"}, JSON)
    cli.load('{"note": "5 \\" x 7", "amount": 12345678901234567.123456789, "extra": {"a": [1]}}')

    assert cli.items() == [('5 " x 7', Decimal("12345678901234567.123456789"), '{"a":[1]}')]


def test_decimal_and_variant_in_one_struct_both_keep_their_numbers(cli):
    pay = {"attributes": attributes(amount="decimal", extra="variant", code="string")}
    cli.declare({"pay": pay}, JSON)
    cli.load('{"pay": {"amount": 12345678901234567.89, "extra": {"a": [1, "2"]}, "code": 1.10}}')

    amount = Decimal("12345678901234567.89")
    assert cli.items() == [({"amount": amount, "extra": '{"a":[1,"2"]}', "code": "1.10"},)]


def test_json_text_that_would_not_match_its_usual_spelling_gets_a_warning(cli):
    cli.declare(metadata=JSON)

    assert "name has an accent stored apart" in cli.load('{"id": 1, "name": "Zoe\\u0301"}').err


def test_nested_keys_match_as_those_at_the_top_do(cli):
    size = {"attributes": attributes(full_width="int")}
    cli.declare({"lines": {"array": True, "attributes": attributes(size=size, n="int")}}, JSON)

    assert cli.load('{"lines": [{"N": 1}, {"Size": {"Full-Width": 2}}]}').err == ""
    assert cli.items() == [([{"size": None, "n": 1}, {"size": {"full_width": 2}, "n": None}],)]
    assert "It has lines.size.breadth" in cli.refuse('{"lines": [{"size": {"breadth": 2}}]}')


def test_keys_that_differ_only_in_case_each_need_an_attribute(cli):
    cli.declare({"t": "int"}, JSON)
    assert "Declare an attribute for each" in cli.refuse('{"t": 1, "T": 2}')

    cli.declare({"t": "int", "T": {"type": "int", "rename": "big"}}, JSON)
    cli.ok("load")
    assert cli.items() == [(1, 2)]


def test_json_number_that_is_stored_as_text_keeps_its_digits(cli):
    cli.declare(metadata=JSON)
    cli.load('{"id": 1, "name": 1.10}\n{"id": 2, "name": 0.12345678901234567890123}')

    assert cli.items() == [(1, "1.10"), (2, "0.12345678901234567890123")]


def test_variant_keeps_the_digits_of_a_long_number(cli):
    cli.declare({"extra": "variant", "amount": "decimal"}, JSON)
    cli.load('{"x": -Infinity, "extra": {"a": ["1", 0.12345678901234567890123]}, "amount": 2.5}')

    assert cli.items() == [('{"a":["1",0.12345678901234567890123]}', Decimal("2.5"))]


def test_parquet_keeps_special_doubles_and_binary_values(cli, tmp_path):
    columns = {"level": "double", "levels": {"type": "double", "array": True}}
    cli.declare(columns | {"digest": "string", "old_text": "string"}, {"format": "PARQUET"})
    duckdb.connect().sql(
        "SELECT '-inf'::DOUBLE AS level, ['nan'::DOUBLE] AS levels, unhex('00FF') AS digest, "
        "encode('Zoé') AS old_text"
    ).write_parquet(str(tmp_path / "file"))
    cli.load((tmp_path / "file").read_bytes())

    assert cli.texts() == [("-inf", "[nan]", "00FF", "Zoé")]


@pytest.mark.parametrize(
    "layout",
    ['{"id": 1, "name": "%s"}', '{"id": 1,\n"x": 2,\n"name": "%s"}', '[{"id": 1, "name": "%s"}]'],
)
@pytest.mark.slow
def test_json_object_of_forty_megabytes_loads(cli, layout):
    cli.declare(metadata=JSON)
    cli.load(layout % ("a" * 40_000_000))

    assert cli.project.rows("SELECT id, length(name) FROM shop.items") == [(1, 40_000_000)]


@pytest.mark.parametrize(
    ("metadata", "good", "pages"),
    [
        (
            JSON,
            '{"id": 1}',
            [
                '{"id": 7, "errorCode": 403}',
                '{"error": {"code": 5}}',
                "<html>No</html>",
                "Bad Gateway",
                "{}",
            ],
        ),
        (
            XML,
            "<a><item><id>1</id></item></a>",
            ['<Error code="403"/>', "<message>Expired</message>", "<html><p>No<br></html>"],
        ),
    ],
    ids=["json", "xml"],
)
def test_error_response_leaves_an_overwritten_table_as_it_was(cli, metadata, good, pages):
    cli.declare(metadata=metadata | {"writeStrategy": {"type": "OVERWRITE"}})
    cli.load(good)

    for page in pages:
        cli.refuse(page)
    assert cli.items() == [(1, None)]


def test_xml_keeps_text_that_holds_markup(cli):
    dose = {"attributes": attributes(_unit="string", _VALUE="string")}
    cli.declare({"note": "string", "bold": "string", "dose": dose}, XML)
    cli.load(
        "<a><item><note>Take <b>two <i>small</i></b> pills</note><bold><b>Daily</b></bold>"
        '<dose unit="mg"><b>5</b> or 6</dose></item></a>'
    )

    assert cli.items() == [("Take two small pills", "Daily", {"_unit": "mg", "_VALUE": "5 or 6"})]


def test_xml_gives_attributes_children_and_repeated_elements(cli):
    price = {"attributes": attributes(_unit="string", _VALUE="double")}
    cli.declare({"_id": "int", "tag": {"array": True}, "price": price}, XML)
    cli.load(
        '<?xml version="1.0" encoding="ISO-8859-1"?><all xmlns="urn:shop"><part>'
        '<item id="1"><tag> é </tag><price unit="kg">2.5</price></item></part>'
        '<item id="2"><tag>a</tag><tag>b</tag><price/></item></all>'.encode("latin-1")
    )

    assert cli.items() == [(1, ["é"], {"_unit": "kg", "_VALUE": 2.5}), (2, ["a", "b"], None)]


def test_faulty_xml_fails_with_the_cause(cli):
    cli.declare(metadata=XML)

    assert "rowTag to the element of a row, such as row" in cli.refuse("<a><row/></a>")
    assert "not well-formed" in cli.refuse("<a><item><id>1</id></item>")
    assert "entities" in cli.refuse('<!DOCTYPE a [<!ENTITY e "1">]><a><item>&e;</item></a>')
    assert "100 elements deep" in cli.refuse("<item>" * 5000 + "</item>" * 5000)
    assert "Input records: 0" in cli.load("<a/>").out


@pytest.mark.parametrize("header", ["", "id name\r\n"])
def test_fixed_width_counts_characters_and_skips_only_a_real_header(cli, header):
    columns = {
        "id": {"type": "int", "position": {"first": 0, "last": 2}},
        "name": {"position": {"first": 3, "last": 6}, "trim": "RIGHT"},
    }
    cli.declare(columns, {"format": "POSITION"})

    assert cli.load(header + "001Zoé \r\n\r\n002    \r\n").err == ""
    assert cli.items() == ROWS


STOCK = {
    "name": {"position": {"first": 0, "last": 5}, "trim": "RIGHT"},
    "count": {"type": "int", "position": {"first": 6, "last": 8}},
}


def test_fixed_width_lines_of_the_wrong_length_are_reported(cli):
    cli.declare(STOCK, {"format": "POSITION", "options": {"skip": 2}})
    said = cli.load("Stock\nMarch\nbolt  012\nnut   01\nwashers012\npin\n").err

    assert "3 line(s) of the wrong length" in said
    assert cli.items() == [("bolt", 12), ("pin", None)]
    assert cli.rejected() == [
        (2, "the line has 8 characters, not 9, which cuts count short"),
        (3, "the line has 10 characters, not 9"),
    ]


def test_fixed_width_filler_is_declared_as_an_ignored_attribute(cli):
    filler = {"filler": {"position": {"first": 9, "last": 10}, "ignore": True}}
    cli.declare(STOCK, {"format": "POSITION"})
    assert "ignore: true" in cli.load("bolt  012XX\n").err

    cli.declare(STOCK | filler, {"format": "POSITION"})
    assert cli.load("nut   003XX\n").err == ""
    assert cli.items() == [("bolt", 12), ("nut", 3)]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("UTF-8", ["bolt", "écrou", "été"]), ("UTF-8", ["écrou"]), ("Shift_JIS", ["ねじ", "釘"])],
)
def test_fixed_width_lines_may_be_padded_by_bytes(cli, encoding, names):
    cli.declare(STOCK, {"format": "POSITION", "encoding": encoding})
    said = cli.load(b"".join(name.encode(encoding).ljust(6) + b"123\n" for name in names)).err

    assert "padded by bytes" in said
    assert cli.items() == [(name, 123) for name in sorted(names)]


def test_parquet_values_keep_their_types_and_are_still_checked(cli, tmp_path):
    day_first = {"name": "day_first", "primitiveType": "date", "pattern": "dd/MM/yyyy"}
    cli.project.yaml("types/types", types=[day_first])
    columns = {"id": "int", "day": "day_first", "at": "timestamp", "sizes": {"array": True}}
    cli.declare(columns, {"format": "PARQUET"})
    duckdb.connect().sql(
        "SELECT unnest([1.0, 1.5])::DOUBLE AS ID, DATE '2026-02-03' AS day, "
        "TIMESTAMP '2026-02-03 04:05:06.789' AS at, ['s'] AS sizes"
    ).write_parquet(str(tmp_path / "file"))
    cli.load((tmp_path / "file").read_bytes())

    assert cli.texts() == [("1", "2026-02-03", "2026-02-03 04:05:06.789+00", "[s]")]
    assert [row for row, _ in cli.rejected()] == [2]
    assert "not a whole Parquet file" in cli.refuse("id,name\n1,not parquet at all\n")


def test_format_that_needs_spark_is_refused_by_name_and_its_file_stays_staged(cli):
    cli.declare(metadata={"format": "KAFKA"})

    assert "cannot load the format KAFKA" in cli.refuse("x")
    assert cli.files("stage") == ["items.csv"]


def test_rows_keep_their_numbers_when_a_file_is_read_in_parallel(cli, tmp_path):
    cli.declare({"id": {"type": "int", "required": True}, "paid": "boolean"}, {"format": "PARQUET"})
    duckdb.connect().sql(
        "SELECT if(range % 50000 > 0, range, NULL) AS id, true AS paid FROM range(1, 300001)"
    ).write_parquet(str(tmp_path / "file"), row_group_size=4096)
    cli.load((tmp_path / "file").read_bytes())

    assert [row for row, _ in cli.rejected()] == list(range(50_000, 300_001, 50_000))
