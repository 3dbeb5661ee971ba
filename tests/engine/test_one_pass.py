"""A file that goes straight to its table gives what it gives when it is read first."""

import random

import pytest

from starlake_dagster.engine import one_pass
from starlake_dagster.engine.columns import totals, unusual_text
from starlake_dagster.engine.loads.batches import BatchWriter
from starlake_dagster.warehouse.postgres import bulk_copy

ON_BOTH_DATABASES = True

COLUMNS = {
    "id": {"type": "long", "required": True},
    "name": "string",
    "price": "double",
    "rate": "decimal",
    "seen": "timestamp",
    "paid": {"type": "boolean", "default": "no"},
    "secret": {"privacy": "MD5"},
}
ROW = ["7", "Zoé", "2.5", "0.125", "2026-01-02 10:00:00", "true", "s"]
# For each column, values that are sound but unusual, then values that are bad.
ODD_VALUES = [
    ["+3", "12.0", "", "1.5", "0x10", "1_0", "9" * 20],
    ["", '"a,b"', '"a\nb"', " a", "Total", "a\0"],
    ["", ".5", "1e3", "1.200", '"1,5"', "NaN", "1e999"],
    ["", "0.30000000000000004", "1e-10"],
    ["", "0001-01-01 00:00:00", "2026-01-02", "2026-02-30 10:00:00"],
    ["", "Y", "maybe"],
]
ODD_LINES = ["", ",,,,,,", "1,a", ",".join([*ROW, "x"]), ",".join(COLUMNS), '1,"open']


def random_file(rng):
    rows = [[str(number), *ROW[1:]] for number in range(12)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        column = rng.randrange(len(ODD_VALUES))
        rng.choice(rows)[column] = rng.choice(ODD_VALUES[column])
    lines = [",".join(COLUMNS), *map(",".join, rows)]
    if rng.random() < 0.25:
        lines.insert(rng.randint(1, len(lines)), rng.choice([*ODD_LINES, ",Total,30,,,,"]))
    return rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])


@pytest.fixture
def files_read(monkeypatch):
    """Make a file of twelve rows count as large, and list those that are read before a write."""
    for module in (one_pass, totals):
        monkeypatch.setattr(module, "ROWS_AT_THE_END", 2)
    for module in (one_pass, unusual_text):
        monkeypatch.setattr(module, "ROWS_EXAMINED", 2)
    monkeypatch.setattr(bulk_copy, "BINARY_FROM_ROWS", 1)
    monkeypatch.setattr(one_pass, "ONE_PASS_FROM_BYTES", 0)
    names, read = [], BatchWriter.read

    def noted(writer, batch, **options):
        names.append(batch.files[0].name)
        read(writer, batch, **options)

    monkeypatch.setattr(BatchWriter, "read", noted)
    return names


@pytest.mark.slow
def test_both_ways_give_the_same_rows_reasons_and_warnings(cli, monkeypatch, files_read):
    cli.declare(COLUMNS, {"writeStrategy": {"type": "OVERWRITE"}})
    rng, count = random.Random(0), 30
    for number in range(count):
        content, results = random_file(rng), []
        for way, from_bytes in (("a", 0), ("b", 10**9)):
            monkeypatch.setattr(one_pass, "ONE_PASS_FROM_BYTES", from_bytes)
            cli.deliver(content, name := f"items-{number}-{way}.csv")
            call = cli("load")
            (cli.project.root / "datasets/ingesting/shop" / name).unlink(missing_ok=True)
            rejected = "See audit" in call.err and cli.project.rows(
                "SELECT row_number, reason, record FROM audit.dagster_rejected "
                f"WHERE file = '{name}' ORDER BY 1"
            )
            rows = call.code or cli.project.rows(
                "SELECT CAST(items AS text) FROM shop.items ORDER BY 1"
            )
            counts = [line for line in call.out.splitlines() if line.startswith(("Acc", "Rej"))]
            results.append((call.code, rows, rejected, counts, call.err.replace(name, "")))
        assert results[0] == results[1], content

    assert 5 < sum(name.endswith("a.csv") for name in files_read) < count - 5


def test_bad_row_in_the_middle_is_explained_and_nothing_is_doubled(cli, files_read):
    cli.declare()
    rows = [f"{number},a" for number in range(12)]
    cli.load("\n".join(["id,name", *rows]), "items-1.csv")
    cli.load("\n".join(["id,name", *rows]), "items-1.csv")
    assert (files_read, len(cli.items())) == ([], 12)

    cli.load("\n".join(["id,name", *rows[:6], "x,b", *rows[6:]]), "items-2.csv")
    assert (files_read, len(cli.items())) == (["items-2.csv"], 24)
    assert [row for row, _ in cli.rejected()] == [7]
