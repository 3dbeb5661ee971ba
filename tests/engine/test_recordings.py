"""What the Starlake CLI did, replayed. Each deliberate difference is spelt out."""

import hashlib
import json
import re
from datetime import datetime, timezone

import duckdb
import pytest
import yaml

from tests.projects import CASES

LISTED = [
    *(f"call-{name}" for name in ("arguments", "folders", "load", "load-native", "transform")),
    *("call-preload-imported", "call-preload-pending-ack", "table-changes", "table-transforms"),
    *(f"table-{kind}-spark" for kind in ("columns", "formats", "strategies")),
    *(f"table-{kind}-native" for kind in ("columns", "formats", "strategies")),
    "table-strategies-transform",
]
OUR_EXIT = {
    "unknown table": 1,
    "unknown domain": 1,
    "only bad rows": 1,
    "the retry of that failed load": 1,
    "misspelt strategy reads as ready": 1,
    "sentinel that cannot be written": 1,
    "pending without --tables reads as ready": 1,
    "failing expectation": 1,
    "failing expectation with SL_EXPECTATIONS_FAIL_ON_ERROR": 1,
    "a new column under OVERWRITE": 0,
    "a macro in a SQL file": 0,
}
OUR_ROWS = {
    "port.wrong_separator": [["1", "Alba"]],
    "port.header_case": [["1", "Alba"]],
    "port.line_break": [["1", "two\nlines"]],
    "port.doubled_quote": [["1", 'say "hi", twice']],
    "port.ragged": [["1", "Alba"]],
    "port.bad_values": [["1", "1", "2026-02-28"]],
    "port.overflow": [["1"]],
    "port.private": [["1", hashlib.md5(b"Alba").hexdigest(), "", "xCora"]],
}
OUR_PLACES = {
    "datasets/ingesting/port/overflow.csv": "datasets/archive/port/overflow.csv",
}
NOT_RECORDED = re.compile(r"^metadata/|duckdb\.db|/\.order/|/redelivered/")
COUNTS = re.compile(r"^(?:Input records|Accepted|Rejected): .*", re.MULTILINE)


def put(project, files):
    """Write files so that each is newer than the one before it."""
    for position, (path, content) in enumerate(files.items()):
        project.write(path, content, age=600 - position)


def tables_of(project):
    """Each table outside `audit`, in the form of the recordings. Today's moments read `NOW`."""
    file, found = project.root / "datasets/duckdb.db", {}
    if not file.exists():
        return found
    today = f"{datetime.now(timezone.utc).date()} "
    with duckdb.connect(file, read_only=True) as database:
        database.execute("SET TimeZone = 'UTC'")
        listing = "SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_schema != 'audit'"
        for schema, table, kind in database.execute(listing).fetchall():
            name = f'"{schema}"."{table}"'
            rows = database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {name}").fetchall()
            rows = [
                ["NOW" if cell and cell.startswith(today) else cell for cell in row] for row in rows
            ]
            columns = {row[0]: row[1] for row in database.execute(f"DESCRIBE {name}").fetchall()}
            found[f"{schema}.{table}"] = {
                "view": kind == "VIEW",
                "columns": columns,
                "rows": sorted(rows, key=json.dumps),
            }
    return found


def read_case(name):
    text = (CASES / f"cli/{name}.yml").read_text(encoding="utf-8")
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def expected_steps(name):
    """Under the native loader we follow the Spark loader's rules too, so its record is ours."""
    steps = read_case(name)["steps"]
    if name.startswith("table-") and name.endswith("-native"):
        for step, twin in zip(
            steps, read_case(name.replace("native", "spark"))["steps"], strict=True
        ):
            seen = twin["seen"]
            seen["files"] = [f for f in seen["files"] if not f.endswith((".xml", ".parquet"))]
            for table in ("port.markup", "port.columnar"):
                seen["tables"].pop(table, None)
            step["seen"] = seen
    return steps


def our_tables(tables, about):
    tables.pop("calc.checked", None)  # Rows that fail their expectation are not published.
    for name, table in tables.items():
        rows = table["rows"] = OUR_ROWS.get(name, table["rows"])
        if name == "port.built_in":
            rows.remove([None] * 7)  # A row of bare separators is not data.
        if name.startswith(("port.upsert", "port.history")):
            rows[:] = [row for row in rows if row[0] is not None]  # A NULL key is rejected.
        if name == "port.nested":
            rows[1][1] = None
        if ".history" in name:
            # Of the two versions x and y that come together, only the newer stays current.
            table["rows"] = [[*row[:3], "NOW", "NOW" if row[1] == "x" else row[4]] for row in rows]
        if ".history" in name and any(row[1] == "A" for row in rows):
            # B came with A. It ties with b, and wins as the later delivery.
            closed = [[*row[:4], "NOW"] if row[1] == "b" else row for row in table["rows"]]
            table["rows"] = sorted([*closed, ["2", "B", "2026-03-05", "NOW", None]], key=json.dumps)
        if name == "port.upsert":
            table["rows"] = [row for row in rows if row[1] != "x"]  # The last row of a key wins.
        if ".upsert_newer" in name:
            beaten = ("b", "x", "y") if any(row[1] == "B" for row in rows) else ()
            kept = [row for row in rows if row[1] not in beaten]
            newest = [["1", "y", "2026-03-08"]] if any(row[1] == "x" for row in rows) else []
            table["rows"] = newest + kept
    if about == "one column added and one removed":
        tables["port.grows"]["columns"] = {"id": "INTEGER", "name": "VARCHAR", "flag": "VARCHAR"}
        tables["port.grows"]["rows"] = [
            ["1", "Alba", None],
            ["2", "Brisa", None],
            ["3", None, "PT"],
        ]
    if about in ("a new column under OVERWRITE", "a macro in a SQL file"):
        tables["calc.seed"] |= {"columns": {"n": "INTEGER", "m": "INTEGER"}, "rows": [["1", "2"]]}
    if about == "a macro in a SQL file":
        tables["calc.macro"] = {"view": False, "columns": {"n": "INTEGER"}, "rows": [["42"]]}
    return tables


def our_files(name, files):
    places = dict(OUR_PLACES)
    if name == "call-load":
        places["datasets/archive/port/ships4.csv"] = "datasets/ingesting/port/ships4.csv"
    return sorted(places.get(file, file) for file in files)


@pytest.mark.parametrize("name", LISTED)
@pytest.mark.slow
def test_recorded_steps_come_out_the_same_but_for_the_listed_differences(name, cli):
    root = cli.project.root
    put(cli.project, read_case(name)["files"])
    if name == "call-arguments":  # The CLI goes on in an environment that has no file.
        cli.project.yaml("env.DEV", env={})
    steps = expected_steps(name)
    # The CLI fails the file with an integer that is too large, of which we reject one row.
    our_exit = OUR_EXIT | ({"load them all": 0} if "columns" in name else {})
    # From there on, the native loader has failed a file of which we reject one row.
    for step in steps[:2] if name == "call-load-native" else steps:
        about, seen = step["about"], step["seen"]
        put(cli.project, step.get("put", {}))
        if about == "a name that is already archived":  # We refuse to guess that it is new rows.
            assert "redelivery: add" in cli.fails(*step["args"])
            file = root / "metadata/load/port/ships.sl.yml"
            document = yaml.safe_load(file.read_text())
            document["table"].setdefault("metadata", {})["sink"] = {
                "options": {"redelivery": "add"}
            }
            file.write_text(yaml.safe_dump(document))
            # The edit gives the failed file another try, under the setting that failed it.
            step["env"] = {"SL_REJECT_ALL_ON_ERROR": "true"}
        env = {key: value.replace("$ROOT", str(root)) for key, value in step.get("env", {}).items()}
        call = cli(*(word.replace("$ROOT", str(root)) for word in step["args"]), env=env)

        as_recorded = step["args"][0] == "preload" and about.startswith("unknown")
        assert call.code == (seen["exit"] if as_recorded else our_exit.get(about, seen["exit"])), (
            f"{about}: {call.err}"
        )
        paths = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
        files = sorted(path for path in paths if not NOT_RECORDED.search(path))
        assert files == our_files(name, seen["files"]), about
        assert tables_of(cli.project) == our_tables(seen["tables"], about), about
        if about not in our_exit and name != "table-formats-native":
            recorded = COUNTS.findall(seen["stdout"])
            known = ["Rejected: 0" if "Rejected: -" in line else line for line in recorded]
            if about == "a repeated key and a NULL key":
                known[1:] = ["Accepted: 22", "Rejected: 5"]
            assert COUNTS.findall(call.out) == known, about
