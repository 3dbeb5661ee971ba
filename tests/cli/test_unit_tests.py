"""`starlake-dagster test`."""

from xml.etree import ElementTree

import pytest
import yaml

from tests.cli.running import run
from tests.projects import CASES, DUCKDB, EXAMPLE

CASE = "metadata/tests/transform/kpi/x/case"
ORDERS = "id,name\n1,tea\n2,null\n"


def verdicts(result):
    lines = [line.split() for line in result.stdout.splitlines()[:-1] if line[0] != " "]
    return {name: verdict for verdict, name in lines}


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def run_case(project, sql, files, *arguments, **keys):
    project.table("shop.orders")
    project.task("kpi.x", sql, **keys)
    for name, text in ({"shop.orders.csv": ORDERS} | files).items():
        if text is not None:
            project.write(f"{CASE}/{name}", text)
    return run("test", "--root", project.root, *arguments)


@pytest.fixture
def recorded(project):
    recording = yaml.safe_load((CASES / "commands/unit-tests.yml").read_text())
    for name, text in recording["files"].items():
        project.write(name, text)
    return [line.split()[1:] for line in recording["steps"][0]["seen"]["verdicts"]]


def test_recorded_tests_get_starlakes_verdicts_but_a_doubled_row_fails(project, recorded, tmp_path):
    before = contents(project.root)
    result = run("test", "--root", project.root, "--junit", tmp_path / "reports/unit.xml")
    starlakes = {name: word.replace("succeeded", "passed") for name, word in recorded}
    assert verdicts(result) == starlakes | {"kpi.totals.doubled": "failed"}
    assert (result.exit_code, contents(project.root)) == (1, before)
    table = [line.strip() for line in result.stdout.splitlines()[1:6]]
    assert table == [
        "metadata/tests/load/shop/sales/bad/_expected.csv: 1 missing, 1 unexpected.",
        "| id | name | amount",
        "------------|----|------|--------",
        "missing    | 3  | ham  | 5",
        "unexpected | 3  | jam  | 5",
    ]
    suite = ElementTree.parse(tmp_path / "reports/unit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["5", "3", "0"]
    assert "jam" in suite.find("testcase[@name='kpi.totals.doubled']/failure").text


def test_tests_are_selected_by_name(project, recorded):
    def chosen(*names):
        return list(verdicts(run("test", "--root", project.root, *names)))

    assert chosen("good") == ["shop.sales.good", "kpi.totals.good"]
    assert chosen("shop.sales", "*.doub*") == [
        "shop.sales.bad",
        "shop.sales.good",
        "kpi.totals.doubled",
    ]
    result = run("test", "--root", project.root, "kpi.total.good")
    assert (result.exit_code, "Did you mean kpi.totals.good?" in result.output) == (1, True)


def test_example_passes_its_tests():
    result = run("test", "--root", EXAMPLE)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "3 tests: 3 passed, 0 failed.")


@pytest.mark.parametrize("hooks", [[], ["CREATE MACRO main.one() AS 1"]])
def test_no_test_sees_what_another_has_left(project, monkeypatch, hooks):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    project.table("shop.orders", postsql=hooks)
    for name in "ab":
        project.write(
            f"metadata/tests/load/shop/orders/{name}/_incoming.orders.csv", "id,name\n1,a"
        )
        project.write(f"metadata/tests/load/shop/orders/{name}/_expected.csv", "id,name\n1,a")
    assert list(verdicts(run("test", "--root", project.root)).values()) == ["passed", "passed"]


def test_project_with_no_tests_passes(project):
    assert run("test", "--root", project.root).exit_code == 0


def test_the_projects_own_places_are_not_touched_whatever_its_settings(project, recorded):
    root = str(project.root)
    attaching = DUCKDB | {"options": DUCKDB["options"] | {"preActions": f"ATTACH '{root}/b.db'"}}
    project.application(
        connections={"db": attaching},
        datasets=f"{root}/data",
        duckdbMode=True,
        duckdbPath=f"{root}/real.db",
        area={"stage": f"{root}/waiting", "archive": f"{root}/kept"},
    )
    project.write("waiting/shop/sales-9.csv", "id,name,amount\n9,real,9\n")
    before = contents(project.root)
    assert run("test", "--root", root, "good").exit_code == 0
    assert contents(project.root) == before


@pytest.mark.parametrize(
    ("sql", "files"),
    [
        ("FROM shop.orders", {"_expected.csv": "NAME,id\nnull,2\ntea,1\n"}),
        (
            "FROM shop.orders",
            {"_expected.csv": "id;name\r\n1;tea\r\n2;null\r\n\r\n".encode("utf-16")},
        ),
        ("FROM shop.orders", {"_expected.json": '[{"id": 1, "name": "tea"}, {"id": 2}]'}),
        ("FROM shop.orders WHERE false", {"_expected.csv": "id,name\n"}),
        ("FROM shop.orders", {"_expected_ids.sql": "id", "_expected_ids.csv": "id\n1\n2"}),
        (
            "FROM shop.orders",
            {
                "_expected_n.sql": "SELECT count(*) AS n FROM sl_this;",
                "_expected_n.json": '{"n": 2}',
            },
        ),
        (
            "SELECT name || '!' AS n FROM shop.orders",
            {"shop.orders.csv": "name\n12", "_expected.csv": "n\n12!"},
        ),
        ("SELECT 0.1::DOUBLE + 0.2 AS n, 1.50 AS d", {"_expected.csv": "n,d\n0.3,1.5"}),
        (
            "SELECT zip, n + 1 AS n, year(d) AS y FROM ext.t",
            {"ext.t.csv": "zip,n,d\n01,1,2026-01-02", "_expected.csv": "zip,n,y\n01,2,2026"},
        ),
        (
            "SELECT p.xs[1] AS x, p FROM ext.t",
            {"ext.t.json": '{"p": {"xs": [4]}}', "_expected.json": '{"x": 4, "p": {"xs": [4]}}'},
        ),
        ("SELECT '{{sl_start_date}}'[:4] AS y", {"_expected.csv": "y\n1970"}),
    ],
)
def test_right_result_passes_however_its_rows_are_written(project, sql, files):
    result = run_case(project, sql, files)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 7 AS n", "n\n7.4"),
        ("SELECT 7.4 AS n", "n\n7.44"),
        ("SELECT NULL::INT AS n", "n\nseven"),
        ("SELECT DATE '2026-01-02' AS n", "n\n2026-01-02 10:00"),
        ("SELECT '01' AS n", "n\n1"),
        ("SELECT 1 AS n FROM shop.orders", "n\n1"),
    ],
)
def test_nearly_right_result_fails(project, sql, expected):
    assert verdicts(run_case(project, sql, {"_expected.csv": expected})) == {"kpi.x.case": "failed"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"_expected.csv": None}, ": has no expected rows"),
        ({"_expected.csv": ""}, "/_expected.csv: is not valid CSV"),
        ({"_expected.csv": "id,name\n1,a,b"}, "/_expected.csv:2: is not valid CSV: this row has 3"),
        (
            {"_expected.csv": "id,nam\n"},
            "/_expected.csv: has the column nam, which its table lacks",
        ),
        ({"_expected.csv": "id\n"}, "/_expected.csv:1: lacks the column name"),
        ({"_expected.json": '{"id": 1}\n{"id"'}, "/_expected.json:2: is not valid JSON"),
        ({"_expected_a.sql": "id"}, "/_expected_a.sql: has no rows to go with it"),
        ({"_expected.sql": "nope"}, "/_expected.sql: cannot be used"),
        ({"orders.csv": ORDERS}, "/orders.csv: does not name a table"),
        ({"shop.orders.csv": "id\n1.5"}, '/shop.orders.csv: has "1.5" in the column id'),
        ({"shop.orders.csv": "idd\n1"}, "/shop.orders.csv: has the column idd"),
        (
            {"shop.orders.csv": None},
            ": does not give every table that is read. Add shop.orders.csv",
        ),
        ({"_incoming.orders.csv": ORDERS}, "/_incoming.orders.csv: is a file to load"),
    ],
)
def test_malformed_test_is_an_error_that_names_its_file(project, files, message):
    result = run_case(project, "FROM shop.orders", {"_expected.csv": ORDERS} | files)
    assert (result.exit_code, verdicts(result)) == (1, {"kpi.x.case": "error"})
    assert CASE + message in result.stdout


def test_misplaced_tests_are_errors(project):
    project.table("shop.orders")
    for folder in ("load/shop/order/a", "load/shop/orders", "load/shop/orders/b"):
        project.write(f"metadata/tests/{folder}/_expected.csv", ORDERS)
    project.write("metadata/tests/load/shop/orders/b/_incoming.other.csv", ORDERS)
    output = run("test", "--root", project.root).stdout
    assert "shop.order, which does not exist. Did you mean shop.orders?" in output
    assert "load/shop/orders: holds the files of a test, but is at the wrong place" in output
    assert "b/_incoming.other.csv: would arrive as other.csv" in output


@pytest.mark.parametrize(("blocking", "verdict"), [(True, "failed"), (False, "passed")])
def test_only_a_blocking_expectation_fails_a_test(project, blocking, verdict):
    project.write("metadata/expectations/all.j2", "{% macro never() %}SELECT 1{% endmacro %}")
    checks = [{"expect": "never()", "failOnError": blocking}]
    result = run_case(project, "FROM shop.orders", {"_expected.csv": ORDERS}, expectations=checks)
    assert verdicts(result) == {"kpi.x.case": verdict}
    assert "The expectation never() failed" in result.stdout


def test_incremental_transform_starts_from_its_given_rows_and_takes_options(project):
    files = {"kpi.x.csv": "id,name\n1,old\n9,kept", "_expected.csv": "id,name\n1,tea\n9,kept"}
    strategy = {"type": "UPSERT_BY_KEY", "key": ["id"]}
    sql = "FROM shop.orders WHERE id <= {{last}}"
    result = run_case(project, sql, files, "--options", "last=1", writeStrategy=strategy)
    assert result.exit_code == 0, result.output


def test_each_macro_of_the_examples_library_passes_and_fails(project):
    library = (EXAMPLE / "metadata/expectations/checks.j2").read_text()
    project.write("metadata/expectations/checks.j2", library)
    passing = [
        "is_unique('id')",
        "is_not_null('id')",
        "is_positive('id')",
        """is_one_of('name', ["it's", 'tea'])""",
        "is_one_of('id', [1, 2])",
        "is_between('id', 1, 2)",
        "refers_to('name', 'shop.orders', 'name')",
        "has_row_count_between(2, 2)",
    ]
    failing = [
        "is_unique('one')",
        "is_not_null('name')",
        "is_positive('id - 1')",
        "is_one_of('name', ['jam'])",
        "is_between('id', 2, 9)",
        "refers_to('one', 'ext.other', 'id')",
        "has_row_count_between(0, 1)",
    ]
    files = {"ext.other.csv": "id\n2", "_expected.csv": "id,name,one\n1,tea,1\n2,null,1"}
    checks = [{"expect": call} for call in passing + failing]
    result = run_case(project, "SELECT *, 1 AS one FROM shop.orders", files, expectations=checks)
    assert [line.split(" Among")[0].strip() for line in result.stdout.splitlines()[1:-1]] == [
        f"The expectation {call} failed. The query returned {2 if 'refers' in call else 1}."
        for call in failing
    ]


@pytest.mark.parametrize(
    ("value", "expected", "verdict"),
    [
        ("{'a': 1}", '{"A": 1}', "passed"),
        ("{'a': 1}", '{"a": 1, "b": 2}', "failed"),
        ("{'a': 1}", '{"a": 1.4}', "failed"),
        ("{'a': NULL::INT}", '{"a": "seven"}', "failed"),
        ("[{'a': [7]}]", '[{"a": [7.4]}]', "failed"),
        ("[DATE '2026-01-02']", '["2026-01-02 10:00"]', "failed"),
        ("NULL::INT[]", "5", "failed"),
        ("['a, b']", '["a", "b"]', "failed"),
        ("[0.1::DOUBLE + 0.2]", "[0.3]", "passed"),
        ("MAP {'b': 1, 'a': 2}", '{"a": 2, "b": 1}', "passed"),
        ("""'{"b":1.0,"a":[2]}'::JSON""", '{"a": [2], "b": 1}', "passed"),
        ("""'{"a":"1"}'::JSON""", '{"a": 1}', "failed"),
        ("""'"text"'::JSON""", '"text"', "passed"),
        ("[12345678901.123456789]", "[12345678901.123456789]", "passed"),
        ("12345678901.123456789", "12345678901.123456788", "failed"),
    ],
)
def test_nested_values_are_compared_like_columns(project, value, expected, verdict):
    result = run_case(project, f"SELECT {value} AS v", {"_expected.json": f'{{"v": {expected}}}'})
    assert verdicts(result) == {"kpi.x.case": verdict}, result.output


@pytest.mark.parametrize(
    "upstream",
    [
        "SELECT sum(id * 1.0) AS total, count(*) AS n FROM shop.orders",
        "SELECT x::numeric(10, 2) AS total, n FROM elsewhere.undeclared",
    ],
)
def test_input_has_the_types_that_its_transform_gives_it(project, upstream):
    postgres = {"type": "jdbc", "options": {"url": "jdbc:postgresql://127.0.0.1:9/shop"}}
    project.application(connections={"db": postgres})
    project.task("kpi.sums", upstream)
    files = {"kpi.sums.csv": "total,n\n10,4", "_expected.csv": "share\n2.5"}
    result = run_case(project, "SELECT total / n AS share FROM kpi.sums", files)
    assert result.exit_code == 0, result.output
