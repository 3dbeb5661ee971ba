"""Small files that are checked together give what they give when each is read by itself."""

import json
import random

import pytest

from starlake_dagster.engine import small_files
from tests.engine.driving import Driver
from tests.projects import ProjectFolder

COLUMNS = {"id": "int", "name": "string", "price": "double", "day": "date"}
ODD_VALUES = {
    "id": ["", "x", "1.0"],
    "name": ["", "Total", " a", "e\u0301", "a,b", 'a"b', "a\nb", "a\\\\b", "name"],
    "price": ["", "1,5", "1.200", "NaN"],
    "day": ["", "04.03.2026", "2026-02-30"],
}
TABLES = {
    "append": ({}, {}),
    "json": ({"format": "JSON"}, {}),
    "upsert": ({"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}, {}),
    "script": ({}, {"source": {"script": "right(sl_input_file_name, 6)"}}),
}


def random_file(rng, as_json):
    rows = [
        {
            "id": str(rng.randrange(9)),
            "name": rng.choice("abé"),
            "price": "2.5",
            "day": "2026-01-02",
        }
        for _ in range(rng.randint(1, 3))
    ]
    if rng.random() < 0.4:
        column = rng.choice(list(COLUMNS))
        rng.choice(rows)[column] = rng.choice(ODD_VALUES[column])
    if rng.random() < 0.1:
        rows.append({"id": "", "name": "Total", "price": str(2.5 * len(rows)), "day": ""})
    if as_json:
        lines = list(map(json.dumps, rows))
    else:
        quoted = (['"' + v.replace('"', '""') + '"' for v in row.values()] for row in rows)
        lines = [",".join(COLUMNS), *map(",".join, quoted)]
    if rng.random() < 0.15:
        lines.insert(rng.randint(1, len(lines)), rng.choice(["", ",,,", "1,a", lines[0], "{}"]))
    return rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n", "\n\n"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("table", TABLES)
def test_joined_files_give_the_same_rows_reasons_and_warnings(
    table, seed, tmp_path, monkeypatch, capsys
):
    metadata, scripts = TABLES[table]
    rng, results, joined = random.Random(f"{table}{seed}"), [], []
    contents = [random_file(rng, table == "json") for _ in range(12)]
    check_joined = small_files.check_joined

    def noted(*arguments):
        joined.append(check_joined(*arguments))
        return joined[-1]

    monkeypatch.setattr(small_files, "check_joined", noted)
    for fewest in (3, 1000):
        monkeypatch.setattr(small_files, "FEWEST_JOINED", fewest)
        cli = Driver(ProjectFolder(tmp_path / str(fewest)), monkeypatch, capsys)
        cli.declare(COLUMNS | scripts, metadata)
        for number, content in enumerate(contents):
            cli.deliver(content, f"items-{number:02}", age=900 - number)
        call = cli("load")
        rejected = "rejected" in call.err and cli.project.rows(
            "SELECT file, row_number, reason, record FROM audit.dagster_rejected ORDER BY ALL"
        )
        rows = cli.items() if table == "upsert" else cli.texts()
        said = call.err.replace(str(cli.project.root), "")
        results.append((call.code, rows, rejected, said, cli.files("ingesting")))

    assert results[0] == results[1]
    assert any(check and any(check.rows) for check in joined)


def test_joined_files_are_known_by_their_content_and_can_be_rebuilt(cli):
    cli.declare()
    for number in range(5):
        cli.deliver(f"id,name,note\n{number},a,b\n", f"items-{number}.csv", age=900 - number)

    assert cli.ok("load").err.count("undeclared column note") == 1
    cli.load("id,name,note\n3,a,b\n", "items-3.csv")
    assert cli.texts() == [(str(number), "a") for number in range(5)]
    cli.refresh()
    assert cli.texts() == [(str(number), "a") for number in range(5)]
