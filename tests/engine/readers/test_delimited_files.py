"""Files as people save them give the clean file's table, or a message that names the cause."""

import bz2
import gzip
import lzma
import subprocess
import sys

import pytest

CLEAN = 'id,full_name\n1,Zoé\n2,"a ""b"",\nc"\n'
ROWS = [(1, "Zoé"), (2, 'a "b",\nc')]
COLUMNS = {"id": "int", "full_name": "string"}
SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n\n" + CLEAN.replace("Zoé\n", "Zoé\n\n  \n") + "\n",
    "header case and spaces": CLEAN.replace("id,full_name", ' ID ,"Full Name"'),
    "another order": 'full_name,id\nZoé,1\n"a ""b"",\nc",2\n',
    "a space after each separator": 'id, full_name\n1, Zoé\n2, "a ""b"",\nc"\n',
    "a space, but not before quotes": 'id, full_name\n1, Zoé\n2,"a ""b"",\nc"\n',
    "a separator after each row": 'id,full_name,\n1,Zoé,\n2,"a ""b"",\nc",\n',
    "escaped quotes": CLEAN.replace('""', '\\"'),
    "both kinds of quotes": CLEAN.replace('""', '\\"', 1),
    "excel's sep line": "sep=,\n" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(("\ufeff" + CLEAN).encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "empty rows": CLEAN.replace("Zoé\n", 'Zoé\n,\n"", \n') + ",\n,,,\n",
    "two files joined": CLEAN.replace("Zoé\n", 'Zoé\n\ufeff"ID","Full_Name"\n'),
    "a separator after the header": CLEAN.replace("name", "name,"),
}
SEMICOLONS = 'id;full_name\n1;Zoé\n2;"a ""b"",\nc"\n'
# These load too, with a warning that holds the second text.
LAID_OUT_AS = {
    "semicolons": (SEMICOLONS, 'its separator is ";", and metadata.separator is ","'),
    "tabs": (SEMICOLONS.replace(";", "\t"), "its separator is a tab"),
    "bars, all quoted": ('"id"|"full_name"\n"1"|"Zoé"\n"2"|"a ""b"",\nc"', 'is "|"'),
    "title": ("Report\n\n" + CLEAN, "2 line(s), such as a title, above the header"),
    "title as wide as the table": ("Report,\n,\n" + CLEAN, "above the header"),
    "title that is a name": ("id\n" + CLEAN, "above the header"),
    "title with an open quote": ('"Report, by id\n' + SEMICOLONS, "above the header"),
    "a separator after each row but the header": (
        'id,full_name\n1,Zoé,\n2,"a ""b"",\nc",\n',
        "trailing separator",
    ),
}
CONTRADICTIONS = {
    "half a header": ("Report\nid;name\n1;a\n", "names few of the table's attributes"),
    "web page": ("<!DOCTYPE html>\n<html>id, please</html>", "error response"),
    "zstd": (b"\x28\xb5\x2f\xfdrest", "zstd data is damaged"),
    "cut bz2": (bz2.compress(CLEAN.encode())[:-9], "bz2 data is damaged"),
    "open quote in the header": ('id,"full_name\n1,"a"\n', "in its header is not closed"),
    "open quote after a short row": ('\nid,full_name\n0\n1,"a\n2,b', "at line 4 a quote"),
    "text after a quote": ('Title\nid,full_name\n1,"a"b\n', "at line 3 a quote"),
    "endless row": ("id,full_name\n1,a" + ",x" * 1001, "line 2 has over 1,000 fields"),
    "no header": ("1,a\n2,b\n", "metadata.withHeader"),
    "latin-1": (CLEAN.encode("latin-1"), "line 2 is not in the encoding UTF-8"),
    "utf-16 with no mark": ("id,full_name\n1,a\n".encode("utf-16-le"), "metadata.encoding"),
    "cut zip": (b"PK\x03\x04rest", "zip data is damaged"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "open quote": ('id,full_name\n1,"a\n2,b\n', "at line 2 a quote is not closed"),
    "a column twice": ("id,full_name,id\n1,a,2\n", "the column id twice"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_file_saved_another_way_gives_the_same_table(cli, way):
    cli.declare(COLUMNS)

    assert cli.load(SAVED_AS[way]).err == ""
    assert cli.items() == ROWS


@pytest.mark.parametrize("way", LAID_OUT_AS)
def test_header_that_names_the_columns_settles_the_layout(cli, way):
    content, warning = LAID_OUT_AS[way]
    cli.declare(COLUMNS)

    assert warning in cli.load(content).err
    assert cli.items() == ROWS


@pytest.mark.parametrize("way", CONTRADICTIONS)
def test_file_that_contradicts_the_metadata_fails_with_the_cause(cli, way):
    content, cause = CONTRADICTIONS[way]
    cli.declare(COLUMNS)

    assert cause in cli.refuse(content)
    assert cli.files("ingesting") == ["items.csv"]


def test_undecodable_file_names_its_line_and_loads_once_its_encoding_is_declared(cli):
    content = ("id,full_name\r\n" + "1,a\r\n" * 300_000 + "2,5 €\r\n").encode("cp1252")
    cli.declare(COLUMNS)
    error = cli.refuse(content)
    assert "line 300002 is not in the encoding UTF-8" in error
    assert "metadata.encoding" in error

    cli.declare(COLUMNS, {"encoding": "windows-1252"})
    cli.load(content)
    assert cli.project.rows("FROM shop.items WHERE id = 2") == [(2, "5 €")]


@pytest.mark.parametrize("saved_as", ["latin-1", "utf-8-sig", "utf-16", "utf-32"])
def test_byte_order_mark_comes_before_the_declared_encoding(cli, saved_as):
    cli.declare(COLUMNS, {"encoding": "ISO-8859-1"})
    cli.load(CLEAN.encode(saved_as))

    assert cli.items() == ROWS


def test_backslashes_that_escape_nothing_are_kept(cli):
    cli.declare()
    cli.load('id,name\n1,"C:\\dir"\n2,"C:\\dir\\"\n3,"a\\\\b \\"c\\""\n4,x\\\\y\n')

    assert cli.items() == [(1, "C:\\dir"), (2, "C:\\dir\\"), (3, 'a\\b "c"'), (4, "x\\\\y")]


@pytest.mark.parametrize("rows", ['"1","a"\n"2","b"\n', "1,a\n2,b\n"])
def test_quoted_header_may_end_in_a_backslash(cli, rows):
    cli.declare({"id": "int", "dir\\": "string"})
    cli.load('"id","dir\\"\n' + rows)

    assert cli.items() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize(
    ("advice", "rows"),
    [
        ({"quote": ""}, [(1, '"a'), (2, "b"), (3, 'c"')]),
        ({"multiline": True}, [(1, "a\n2|b\n3|c")]),
    ],
)
def test_stray_quotes_never_merge_rows_unless_the_table_says_so(cli, separator, advice, rows):
    content = 'id|name\n1|"a\n2|b\n3|c"\n'.replace("|", separator)
    cli.declare(metadata={"separator": separator})
    assert "quotes join lines 2 to 4" in cli.refuse(content)

    cli.declare(metadata={"separator": separator} | advice)
    cli.ok("load")
    assert cli.items() == [(id, name.replace("|", separator)) for id, name in rows]


def test_stray_quotes_are_told_from_an_address_of_two_lines(cli):
    cli.declare()

    assert "quotes join lines 2 to 3" in cli.refuse('id,name\n1,"a\n2,b"\n')
    assert "quotes join lines 2 to 6" in cli.refuse('id,name\n1,"a\n\n2\n3,c\n4,d"\n')
    cli.load('id,name\n1,"12 High St\nLeeds, UK"\n')
    assert cli.items() == [(1, "12 High St\nLeeds, UK")]


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("bolt,3\n nut,4\n", "in row 2, name has spaces round its value"),
        ("e\u0301crou,3\n", "in row 1, name has an accent stored apart"),
    ],
)
def test_text_that_a_join_would_not_match_is_named(cli, rows, warning):
    cli.declare({"name": "string", "qty": "int"})

    assert warning in cli.load("name,qty\n" + rows).err


def test_trim_mends_the_row_that_was_named(cli):
    cli.declare({"name": {"trim": "BOTH"}, "qty": "int"})

    assert cli.load("name,qty\n bolt,3\n").err == ""
    assert cli.items() == [("bolt", 3)]


def test_value_under_a_separator_that_ends_the_header_is_not_dropped(cli):
    cli.declare({"id": "int", "price": "double"})
    cli.load("id,price,\n1,2,5\n2,3,\n")
    assert cli.items() == [(2, 3.0)]
    assert "declare the attribute _c2" in cli.rejected()[0][1]

    cli.declare({"id": "int", "price": "double", "_c2": {"ignore": True}})
    cli.refresh()
    assert cli.items() == [(1, 2.0), (2, 3.0)]


def test_rejected_row_gives_all_its_reasons(cli):
    cli.declare({"id": {"type": "int", "required": True}, "day": "date", "paid": "boolean"})
    cli.load("id,day,paid\n,soon,maybe\n1,2026-01-02,true\n")

    [(_, reasons)] = cli.rejected()
    assert [reason.split()[0] for reason in reasons.split("; ")] == ["id", "day", "paid"]


def test_trailing_separator_that_may_be_a_decimal_comma_is_not_guessed_at(cli):
    cli.declare({"price": "double", "note": "string"})

    assert "trailing separator, or else" in cli.refuse("price,note\n2,5,\n3,25,\n")


def test_error_page_does_not_replace_a_table_that_has_no_header(cli):
    cli.declare({"word": "string"}, {"withHeader": False, "writeStrategy": {"type": "OVERWRITE"}})
    cli.load("forbidden\nfruit\n")

    for page in ("403 Forbidden\n", "<html><body>Sign in</body></html>", '{"error": "expired"}'):
        assert "error response" in cli.refuse(page)
    assert cli.items() == [("forbidden",), ("fruit",)]


@pytest.mark.slow
def test_file_with_many_long_rows_loads_within_the_memory_limit(cli):
    cli.declare()
    cli.deliver("id,name\n" + "1,some words\n2,some,words\n" * 1_000_000)
    child = (
        "import re; from starlake_dagster.engine_cli import main; main(['load']);"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    env = {"SL_DAGSTER_DUCKDB_MEMORY_LIMIT": "200MB"}
    said = subprocess.check_output(
        [sys.executable, "-c", child], cwd=cli.project.root, env=env, text=True
    )

    assert "Accepted: 1000000\nRejected: 1000000" in said
    assert int(said.split()[-1]) < 400 * 1024


def test_ragged_rows_are_rejected_under_their_own_numbers(cli):
    cli.declare()
    call = cli.load('id,name\n1,"a\nb"\n\n2\n3,c,x,y\nfour,d\n5,\n')

    assert "Input records: 5\nAccepted: 2\nRejected: 3" in call.out
    assert cli.items() == [(1, "a\nb"), (5, None)]
    assert [(row, reason[:22]) for row, reason in cli.rejected()] == [
        (2, "it has 1 fields, not 2"),
        (3, "it has 4 fields, not 2"),
        (4, 'id "four" is not a who'),
    ]


@pytest.mark.parametrize("row", ['1,"2,5"', "1,2,5"])
def test_decimal_commas_are_named(cli, row):
    cli.declare({"id": "int", "price": "double"})

    assert "decimal comma" in cli.refuse(f"id,price\n{row}\n")


def test_extra_and_missing_columns_load_with_a_warning(cli):
    cli.declare()
    warnings = cli.load("id,colour\n1,red\n").err

    assert cli.items() == [(1, None)]
    assert "has no column name" in warnings
    assert "undeclared column colour" in warnings


def test_file_with_no_header_is_read_by_position(cli):
    cli.declare({"a": "string", "b": "string"}, {"withHeader": False, "separator": "||"})

    assert "first row is a header" in cli.refuse("a||b\nx||y\n")
    assert 'its separator is ";"' in cli.refuse("x;y\n")
    cli.load("x||y\n")
    assert cli.items() == [("x", "y")]


def test_title_can_be_skipped(cli):
    cli.declare(COLUMNS, {"options": {"skip": 2, "comment": "#"}})

    assert "does not use the option comment" in cli.load("Report\nMarch\n" + CLEAN).err
    assert cli.items() == ROWS


def test_header_alone_empties_an_overwritten_table_and_an_empty_file_does_not(cli):
    cli.declare(COLUMNS, {"writeStrategy": {"type": "OVERWRITE"}})
    cli.load(CLEAN)

    assert "is empty, and changes nothing" in cli.load("").err
    assert cli.items() == ROWS
    cli.load("id,full_name\n")
    assert cli.items() == []


def test_odd_names_stay_text(cli):
    cli.declare({"it's": "int", 'a "b"; --': "string"}, rename='we"ird')
    cli.deliver('it\'s,"a ""b""; --"\n1,x\n', "items[1]*'.csv")
    cli.deliver('it\'s,"a ""b""; --"\n2,y\n', "items1'.csv.gz")
    cli.ok("load")

    assert cli.project.rows('FROM shop."we""ird" ORDER BY 1') == [(1, "x"), (2, "y")]


@pytest.mark.slow
def test_table_of_over_a_thousand_columns_loads_within_a_cap_on_work(cli):
    names = [f"c{place}" for place in range(1200)]
    cli.declare(dict.fromkeys(names, "string"))
    cli.deliver(",".join(names) + "\n" + "a," * 1199 + "a\nshort\n")
    child = (
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (40, 40));"
        "from starlake_dagster.engine_cli import main; main(['load'])"
    )
    subprocess.run([sys.executable, "-c", child], cwd=cli.project.root, check=True)

    assert cli.items() == [("a",) * 1200]


@pytest.mark.parametrize("ragged", ["", "Grace\n"])
def test_second_header_in_another_order_fails_the_file(cli, ragged):
    cli.declare({"first": "string", "last": "string"})
    joined = f"first,last\nAda,Lovelace\n{ragged}last,first\nHopper,Grace\n"

    assert "a second header, with the columns in another order" in cli.refuse(joined)

    (cli.project.root / "datasets/ingesting/shop/items.csv").unlink()
    cli.load("first,last\nAda,Lovelace\nfirst,first\n", "items-1.csv")
    cli.load("last,first\nHopper,Grace\n", "items-2.csv")
    assert cli.items() == [("Ada", "Lovelace"), ("Grace", "Hopper"), ("first", "first")]


@pytest.mark.parametrize(
    ("metadata", "written", "stored"),
    [
        ({}, r"\\srv, x", r"\\srv, x"),
        ({}, "C:\\\\dir\\\\", "C:\\\\dir\\\\"),
        ({}, r'{""a"":""\\ \""""}', r'{"a":"\\ \""}'),
        ({}, r"\\srv \"x\"", r'\srv "x"'),
        ({"escape": '"'}, r"\\srv, x", r"\\srv, x"),
        ({"escape": "\\"}, r"\\srv, x", r"\srv, x"),
    ],
)
def test_backslash_escapes_only_where_it_is_declared_or_needed(cli, metadata, written, stored):
    cli.declare(metadata=metadata)

    assert cli.load(f'id,name\n1,"{written}"\n').err == ""
    assert cli.items() == [(1, stored)]
