"""`starlake-dagster infer` writes metadata that loads its sample, and nothing else."""

import gzip
import re
import subprocess
from datetime import date
from decimal import Decimal

import duckdb
import pytest
import yaml
from click.testing import CliRunner

from starlake_dagster import build_definitions
from starlake_dagster.cli import main
from starlake_dagster.engine.inference.names import file_family
from tests.projects import CASES, rows_of

RECORDING = yaml.safe_load((CASES / "commands/infer-schema.yml").read_text(encoding="utf-8"))


@pytest.fixture
def infer(project):
    def write_and_infer(content, name="items-1.csv", *options, succeeds=True):
        file = project.write(f"in/{name}", content)
        words = ["infer", str(file), "--domain", "shop", "--root", str(project.root), *options]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert (result.exit_code == 0) == succeeds, result.output
        return result.output

    return write_and_infer


def declared(project, table="items"):
    return yaml.safe_load((project.root / f"metadata/load/shop/{table}.sl.yml").read_text("utf-8"))[
        "table"
    ]


def types_of(attributes):
    """The recording has `int` where we write `long`, which later files cannot overflow."""
    return {
        each["name"]: (
            types_of(each["attributes"])
            if "attributes" in each
            else each["type"].replace("int", "long"),
            each.get("array", False),
        )
        for each in attributes
    }


def metadata_files(project):
    return {path: path.read_bytes() for path in project.root.glob("metadata/**/*.yml")}


@pytest.mark.parametrize(
    ("step", "table"),
    list(zip(RECORDING["steps"], ("orders", "people"), strict=True)),
    ids=["csv", "json"],
)
def test_recorded_samples_get_starlakes_types_and_none_of_their_values(infer, cli, step, table):
    path = step["args"][-1]
    infer(RECORDING["files"][path], path.removeprefix("in/"))
    recorded = yaml.safe_load(step["seen"]["written"][f"metadata/load/shop/{table}.sl.yml"])[
        "table"
    ]
    ours = declared(cli.project, table)

    assert types_of(ours["attributes"]) == types_of(recorded["attributes"])
    assert ours["metadata"].items() <= recorded["metadata"].items()
    assert not re.search("tea|Alba|Lyon|2026|75001", str(ours))
    assert (
        "Accepted: 2\nRejected: 0"
        in cli.load(RECORDING["files"][path], path.removeprefix("in/")).out
    )


@pytest.mark.parametrize(
    ("name", "table", "takes", "leaves"),
    [
        (
            "vans-2026-01-02.csv",
            "vans",
            ["vans-2027-11-30.csv", "vans.csv"],
            ["vans_sold-1.csv", "vans-1.json"],
        ),
        ("vans.csv", "vans", ["vans_20260102.csv", "vans (2).csv"], ["caravans.csv"]),
        ("vans20260102T1030.csv.gz", "vans", ["vans20260103T0000.csv.gz"], []),
        (
            "2026-01-02_Véhicules loués.json",
            "vehicules_loues",
            ["2026-02-03_Véhicules loués.json"],
            ["1_Vélos.json"],
        ),
        ("s3_logs+v2-7.parquet", "s3_logs_v2", ["s3_logs+v2-8.parquet"], ["s3_logsv2-8.parquet"]),
        ("20260102.csv", "", ["20260103.csv"], ["vans.csv"]),
    ],
)
def test_file_name_gives_the_table_and_a_pattern_for_other_days(name, table, takes, leaves):
    family = file_family(name)

    assert family.table == table
    assert [each for each in (name, *takes, *leaves) if re.fullmatch(family.pattern, each)] == [
        name,
        *takes,
    ]


def test_no_value_is_changed_by_its_type_however_late_it_comes(infer, cli):
    late = {
        "zip": ("75001", "01234", "string"),
        "phone": ("1", "+33123", "string"),
        "card": ("1", "1" * 20, "string"),
        "amount": ("1.5", "12345678901234567.89", "decimal"),
        "ratio": ("1", "0.30000000000000004", "double"),
        "flag": ("1", "0", "long"),
        "day": ("2026-01-02", "2026-02-30", "string"),
        "us_day": ("01/02/2026", "01/03/2026", "string"),
        "code": ("12", "12e3", "string"),
    }
    usual, last = (",".join(values[place] for values in late.values()) + "\n" for place in (0, 1))
    content = ",".join(late) + "\n" + usual * 21_000 + last
    infer(content)

    assert {each["name"]: each["type"] for each in declared(cli.project)["attributes"]} == {
        n: v[2] for n, v in late.items()
    }
    assert "Rejected: 0" in cli.load(content).out


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id;name\r\n1;Zoé\r\n2;b\r\n;\r\n".encode("utf-16"), ()),
        ("id\tname\n1\tZoé\n2\tb\n".encode("cp1252"), ("--encoding", "windows-1252")),
        (gzip.compress("id|name\n1|Zoé\n2|b".encode()), ()),
        ("Stock of March\n\nid;name\n1;Zoé\n2;b\n", ()),
        ("Stock,\n,\nid,name\n1,Zoé\n2,b\n", ()),
        ("id,name,\n1,Zoé,\n2,b,\n", ()),
        ("id, name\n1, Zoé\n2, b\n", ()),
        ("1,Zoé\n2,b\n", ()),
        ('[{"id": 1, "name": "Zoé"},\n{"id": 2, "name": "b"}]', ()),
        ('{\n"id": 1,\n"name": "Zoé"}\n{"ID": 2, "name": "b"}', ()),
    ],
    ids=[
        "utf-16",
        "encoding",
        "gzip",
        "title",
        "wide title",
        "separator at the end",
        "spaces",
        "no header",
        "array",
        "indented",
    ],
)
def test_sample_in_any_layout_loads_with_no_warning(infer, cli, content, options):
    infer(content, "items-1.csv", *options)

    assert cli.load(content, "items-2.csv").err == ""
    assert cli.items() == [(1, "Zoé"), (2, "b")]
    assert "Zoé" not in str(declared(cli.project))


def test_odd_column_names_stay_text_and_get_plain_names(infer, cli):
    content = "Unit Price (€),{{ 7 * 7 }},${HOME},no,2nd,unit_price\n1,2,3,4,5,6\n"
    infer(content)
    cli.load(content)

    query = 'SELECT unit_price_1, column_7_7, home, "no", column_2nd, unit_price FROM shop.items'
    assert cli.project.rows(query) == [(1, 2, 3, 4, 5, 6)]


def test_json_that_has_no_fixed_shape_is_a_variant_whose_keys_are_not_written(infer, cli):
    content = '{"by_day": {"2026-01-02": 1}, "any": 1, "grid": [[1]], "n": "7"}\n{"any": {"a": 1}}'
    infer(content, "items.json")
    cli.load(content, "items.json")

    assert [each["type"] for each in declared(cli.project)["attributes"]] == ["variant"] * 3 + [
        "string"
    ]
    assert cli.items()[0] == ('{"2026-01-02":1}', "1", ["[1]"], "7")


def test_parquet_keeps_its_types(infer, cli, tmp_path):
    duckdb.connect().sql(
        "SELECT 1 AS id, 2.50 AS price, DATE '2026-01-02' AS day, 'nan'::DOUBLE AS odd, "
        "[{'at': TIMESTAMP '2026-01-02 03:04:05.678', 'n': 1}] AS stops, TIME '10:00' AS opens"
    ).write_parquet(str(tmp_path / "file"))
    infer((tmp_path / "file").read_bytes(), "items.parquet")
    cli.load((tmp_path / "file").read_bytes(), "items.parquet")

    assert cli.project.rows(
        "SELECT id, price, day, isnan(odd), millisecond(stops[1].at_value), opens FROM shop.items"
    ) == [(1, Decimal("2.5"), date(2026, 1, 2), True, 5678, "10:00:00")]


def test_table_does_not_inherit_settings_that_would_misread_its_sample(infer, cli):
    cli.project.domain("shop", {"format": "JSON", "quote": "'", "options": {"skip": 1}})
    content = 'id,name\n1,"a,b"\n'
    said = infer(content)
    cli.load(content)

    assert cli.items() == [(1, "a,b")]
    assert said.count("wrote") == 1


@pytest.mark.parametrize(
    ("content", "name", "options", "cause"),
    [
        ("a\n1\n", "items-2.csv", (), "already declares items"),
        ("a\n1\n", "items-2.csv", ("--table", "other"), "already takes items-2.csv"),
        ("a\n1\n", "b.csv", ("--table", "../up"), "Use a letter"),
        ("a\n1\n", "2026.csv", (), "--table"),
        ("", "b.csv", (), "it is empty"),
        ("a,b\n1,2\n3\n4,5,6\n", "b.csv", (), "rows of another length"),
        ("a,b\n1,2\n3\n4,5\n", "b.csv", (), "row 2 would be rejected"),
        ("a,a\n1,2\n", "b.csv", (), "the column a twice"),
        ("a\né\n".encode("cp1252"), "b.csv", (), "--encoding"),
        ("<html>Sign in</html>", "b.csv", (), "error response"),
        ("<a><b/></a>", "b.xml", (), "it is XML"),
        ('{"a": 1}\n{"a": \n{"a": 1}\n', "b.json", (), "not valid JSON"),
    ],
)
def test_refusal_names_its_cause_and_changes_no_file(infer, project, content, name, options, cause):
    infer("id\n1\n")
    before = metadata_files(project)

    assert cause in infer(content, name, *options, succeeds=False)
    assert metadata_files(project) == before


def test_three_samples_and_a_query_make_an_empty_folder_a_green_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vans-2026-01-02.csv").write_text("van;depot\n1;01234\n2;75001\n")
    (tmp_path / "depots.json").write_text('{"depot": "01234", "place": {"town": "Bourg"}}\n')
    duckdb.connect().sql("SELECT 1 AS van, unnest([10, 5]) AS km").write_parquet("trips_1.parquet")
    for sample in ("vans-2026-01-02.csv", "depots.json", "trips_1.parquet"):
        said = CliRunner().invoke(main, ["infer", sample, "--domain", "fleet"]).output
        subprocess.run(re.search("mkdir .*", said)[0], shell=True, check=True)
    (tmp_path / "metadata/transform/kpi").mkdir(parents=True)
    (tmp_path / "metadata/transform/kpi/towns.sql").write_text(
        "SELECT place.town, sum(km) AS km FROM fleet.trips JOIN fleet.vans USING (van) "
        "JOIN fleet.depots USING (depot) GROUP BY 1"
    )
    definitions = build_definitions(tmp_path)
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process()

    assert len(result.get_asset_materialization_events()) == 4
    assert rows_of(tmp_path, "FROM kpi.towns") == [("Bourg", 15)]
    assert CliRunner().invoke(main, ["validate"]).exit_code == 0


@pytest.mark.parametrize(
    ("content", "flag", "rows"),
    [
        ("region,2025,2026\nnorth,1,2\nsouth,3,4\n", "--header", 2),
        ("region,1,2\nnorth,5,2\nsouth,3,4\n", "--header", 2),
        ("101,,\n102,7,5\n103,6,8\n", "--no-header", 3),
        ("Ann,,\nBob,x,y\nCy,z,w\n", "--no-header", 3),
    ],
)
def test_doubt_about_the_first_row_is_left_to_a_flag(infer, cli, content, flag, rows):
    assert "with --header or --no-header" in infer(content, succeeds=False)

    infer(content, "items-1.csv", flag)
    cli.load(content)
    assert len(cli.items()) == rows


def test_first_row_of_local_dates_and_numbers_is_data(infer, cli):
    content = "a;25.03.2026;1,5\nb;26.03.2026;2,5\n"
    infer(content)
    cli.load(content)

    assert cli.items() == [("a", date(2026, 3, 25), 1.5), ("b", date(2026, 3, 26), 2.5)]


def test_each_column_gets_the_only_type_that_reads_it(infer, cli):
    columns = {
        "a": ("2026/03/04", "2026/12/01", "2026-03-04"),
        "b": ("04.03.2026", "25.03.2026", "2026-03-04"),
        "c": ("4 March 2026", "25 May 2026", "2026-03-04"),
        "d": ("Mar 4, 2026", "Dec 25, 2026", "2026-03-04"),
        "e": ("2026-03-04 10:00:00.5+01", "2026-03-04 10:00:00+05:30", "2026-03-04 09:00:00.5+00"),
        "f": ("2026-03-04 10:00:00.123456", "2026-03-04 10:00:00", "2026-03-04 10:00:00.123456+00"),
        "g": ("3/4/2026 1:05 PM", "3/25/2026 11:00 AM", "2026-03-04 13:05:00+00"),
        "h": ("1.200,5", "-0,25", "1200.5"),
        "i": ("1.200", "950", "1200.0"),
        "j": ("04/03/2026", "05/03/2026", "04/03/2026"),
    }
    rows = [columns, *([values[row] for values in columns.values()] for row in (0, 1))]
    content = "".join(";".join(row) + "\n" for row in rows)
    cli.project.write("metadata/types/types.sl.yml", "version: 1\ntypes:\n- name: own # Kept.")
    said = infer(content)
    cli.load(content)

    assert cli.texts()[0] == tuple(values[2] for values in columns.values())
    assert re.findall(r"(\w+) is left as text", said) == ["j"]
    assert "own # Kept.\n- {" in (cli.project.root / "metadata/types/types.sl.yml").read_text()


@pytest.mark.parametrize(
    ("last", "kind"), [("12.500", "string"), ("12.5", "double"), ("0.500", "double")]
)
def test_points_that_may_separate_thousands_are_not_guessed_at(infer, project, last, kind):
    said = infer(f"id;price\n1;1.200\n2;950\n3;{last}\n")

    assert declared(project)["attributes"][1]["type"] == kind
    assert ('zone: "de_DE"' in said) == (kind == "string")


def test_names_that_a_database_would_refuse_are_renamed(infer, cli):
    long = "How satisfied were you with each of these parts of your last stay? "
    content = f",order,User,xmin,{long}Room,{long}Food\na,1,2,3,4,5\n"
    infer(content)
    cli.load(content)

    names = [each["rename"] for each in declared(cli.project)["attributes"]]
    assert names[:4] == ["column_1", "order_value", "user_value", "xmin_value"]
    assert [(len(name), name[-4:]) for name in names[4:]] == [(63, "room"), (63, "food")]
    assert cli.project.rows(f"SELECT {', '.join(names)} FROM shop.items") == [("a", 1, 2, 3, 4, 5)]


def test_json_keeps_twin_keys_and_every_digit_at_any_depth(infer, cli):
    content = '{"o": {"t": 1, "T": 2, "n": [0.1234567890123456789012]}, "x": 1234567890.123456789}'
    infer(content, "items.json")
    cli.load(content, "items.json")

    inner = {"t": 1, "t_2": 2, "n": [Decimal("0.1234567890123456789012")]}
    assert cli.items() == [(inner, Decimal("1234567890.123456789"))]


def test_totals_row_does_not_make_a_column_text(infer, cli):
    content = "id,qty\n1,30\n2,40\nTotal,70\n"

    assert "1 totals row" in infer(content)
    cli.load(content)
    assert cli.items() == [(1, 30), (2, 40)]
