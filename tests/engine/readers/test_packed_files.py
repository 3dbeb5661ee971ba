"""Archives and workbooks, through a load and through `infer`."""

import gzip
import io
import random
import zipfile
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pytest

from starlake_dagster.engine.readers.packing import is_workbook, unpacked, zstd
from starlake_dagster.engine.readers.source import FileFault, FileToRead
from starlake_dagster.engine.readers.workbook import sheet_as_csv
from starlake_dagster.model.loads import Metadata
from tests.cli.running import run

CSV = "id,name\n1,Zoé\n2,b\n".encode()
ROWS = [(1, "Zoé"), (2, "b")]
SHEET = [("id", "name"), *ROWS]


def zipped(files):
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()


def workbook(formats=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    book.save(output := io.BytesIO())
    return output.getvalue()


def infer(cli, content, *flags):
    sample = cli.project.write("in/items-1.bin", content)
    return run("infer", sample, "--domain", "shop", "--root", cli.project.root, *flags)


PACKED = {
    "zip": lambda: zipped({"out/a.csv": CSV, "__MACOSX/out/._a.csv": b"\0", "out/": b""}),
    "zstd": lambda: zstd.compress(CSV[:9]) + zstd.compress(CSV[9:]),
    "json in gzip in zip": lambda: zipped(
        {"a": gzip.compress('{"id": 1, "name": "Zoé"}\n{"id": 2, "name": "b"}'.encode())}
    ),
    "workbook": lambda: workbook(Data=SHEET),
    "workbook with a title and gaps": lambda: workbook(Data=[("Stock",), (), *SHEET, ()]),
    "workbook in zip": lambda: zipped({"a.xlsx": workbook(Data=SHEET)}),
}


@pytest.mark.parametrize("kind", PACKED)
def test_packed_sample_is_inferred_and_loaded(cli, kind):
    infer(cli, PACKED[kind]())

    assert cli.load(PACKED[kind](), "items-2.bin").err == ""
    assert cli.items() == ROWS


@pytest.mark.parametrize(
    ("make", "option", "choice"),
    [
        (lambda: zipped({"README": b"Read me", "a-1.csv": CSV}), "entry", "a-*.csv"),
        (lambda: workbook(Notes=[("Read me",)], Data=SHEET), "sheet", "Data"),
    ],
)
def test_one_of_several_parts_must_be_named(cli, make, option, choice):
    assert f"--{option}" in infer(cli, make()).stderr
    assert infer(cli, make(), f"--{option}", choice).exit_code == 0
    cli.load(make(), "items-1.bin")

    cli.declare()
    assert f"set metadata.options.{option}" in cli.refuse(make(), "items-2.bin")
    cli.declare(metadata={"options": {option: "other"}})
    assert f"set metadata.options.{option}" in cli.fails("load")
    cli.declare(metadata={"options": {option: choice}})
    cli.ok("load")
    assert set(cli.items()) == set(ROWS)


def test_typed_cells_need_no_pattern_and_text_cells_do(cli):
    types = [
        {"name": "day", "primitiveType": "date", "pattern": "dd/MM/yyyy"},
        {"name": "euros", "primitiveType": "double", "zone": "de_DE"},
    ]
    cli.project.yaml("types/types", types=types)
    columns = {"day": "day", "price": "euros", "sum": "decimal", "zip": "string", "opens": "string"}
    cli.declare(columns | {"seen": "timestamp"})
    seen = datetime.fromisoformat("2026-03-04 10:20:30")
    rows = [
        (*columns, "seen"),
        (date(2026, 3, 4), 1.234, 0.1 + 0.2, 1234, time(9, 30), seen),
        ("05/03/2026", "1.234", 1e-7, "x", "a\nb", date(2026, 3, 5)),
        ("#N/A", 1, 1, "", "", None),
    ]
    cli.load(workbook({"D2": "00000"}, Data=rows))

    assert [row[:5] for row in cli.project.rows("SELECT * EXCLUDE seen FROM shop.items")] == [
        (date(2026, 3, 4), 1.234, Decimal("0.3"), "01234", "09:30:00"),
        (date(2026, 3, 5), 1234, Decimal("1e-7"), "x", "a\nb"),
    ]
    assert [row[5] for row in cli.texts()] == ["2026-03-04 10:20:30+00", "2026-03-05 00:00:00+00"]
    assert [row for row, _ in cli.rejected()] == [3]


@pytest.mark.parametrize("kind", ["zip", "zstd", "workbook"])
def test_damage_anywhere_is_a_fault_of_the_file(kind, tmp_path):
    content, rng, faults = PACKED[kind](), random.Random(0), 0
    for _ in range(40):
        damaged, at = bytearray(content), rng.randrange(len(content))
        damaged[at : at + rng.choice([1, 30])] = rng.randbytes(1)
        (file := tmp_path / "file").write_bytes(damaged)
        reading = FileToRead(file, Metadata(), (), {}, None, tmp_path, None, False, False)
        try:
            reading = unpacked(reading)
            if is_workbook(reading.file):
                sheet_as_csv(reading)
        except FileFault:
            faults += 1

    assert faults > 5


def test_faulty_workbook_fails_with_the_cause(cli):
    cli.declare()

    assert "cell A2 was never calculated" in cli.refuse(workbook(Data=[SHEET[0], ("=1+1", "a")]))
    assert "damaged workbook" in cli.refuse(zipped({"xl/workbook.xml": b"<"}))
    assert "no .xlsx workbook" in cli.refuse(zipped({"mimetype": b"", "content.xml": b""}))
