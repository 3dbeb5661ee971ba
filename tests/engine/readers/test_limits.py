"""A file past a limit fails with that limit, within a cap on memory and time, and alone."""

import gzip
import json
import subprocess
import sys

import pytest

from starlake_dagster.engine.readers.packing import zstd
from tests.engine.readers.test_packed_files import zipped

pytestmark = pytest.mark.slow

MB = 10**6
NAMES = [f"c{place}" for place in range(200_000)]
GOOD = {"DSV": "id,name\n7,good\n", "JSON": '{"id": 7, "name": "good"}', "POSITION": "7good\n"}
PAST_A_LIMIT = {
    "wide header": ("DSV", lambda: ",".join(["id", *NAMES]) + "\n1\n", "over 4,000 different"),
    "wide header below a title": (
        "DSV",
        lambda: "Title\n" + ";".join(["id", "name", *NAMES]) + "\n1\n",
        "over 4,000 different",
    ),
    "many keys": ("JSON", lambda: json.dumps(dict.fromkeys(NAMES, 1)), "over 4,000 different"),
    "long last row": (
        "DSV",
        lambda: "id,name\n1,a\n2," + "b" * 34 * MB,
        "line 3 is over 2,000,000",
    ),
    "long last row of many lines": (
        "DSV",
        lambda: 'id,name\n1,a\n2,"' + ("b" * 99 + "\n") * 340_000 + '"\n',
        "line 3 is over 2,000,000",
    ),
    "long last line": ("POSITION", lambda: "1abcd\n2" + "b" * 34 * MB, "line 2 is over 2,000,000"),
    "large object": (
        "JSON",
        lambda: gzip.compress(b'{"id": 1}\n{"name": "%b"}' % (b"a" * 257 * MB), 1),
        "over 256 MB",
    ),
    "large object in an array": (
        "JSON",
        lambda: gzip.compress(b'[{"id": 1}, {"name": "%b"}]' % (b"a" * 257 * MB), 1),
        "over 256 MB",
    ),
    "bomb": (
        "DSV",
        lambda: zstd.compress(b"a" * 10 * MB) * 10_000,
        "unpacks to over 1,000,000,000",
    ),
    "packed again and again": (
        "DSV",
        lambda: gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"id"))))),
        "packed over 3 times",
    ),
    "workbook of endless texts": (
        "DSV",
        lambda: zipped({"xl/workbook.xml": b"", "xl/sharedStrings.xml": b"<si/>" * 21 * MB}),
        "take over 100,000,000 bytes",
    ),
}
CAPPED_LOAD = r"""
import re, resource
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from starlake_dagster.engine_cli import main
main(["load"])
print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_file_past_a_limit_fails_and_the_next_one_loads(cli, case):
    kind, make, cause = PAST_A_LIMIT[case]
    columns = {
        "id": {"type": "int", "position": {"first": 0, "last": 0}},
        "name": {"position": {"first": 1, "last": 4}},
    }
    cli.declare(columns, {"format": kind})
    cli.deliver(make(), "items-1", age=700)
    cli.deliver(GOOD[kind], "items-2")
    done = subprocess.run(
        [sys.executable, "-c", CAPPED_LOAD],
        cwd=cli.project.root,
        capture_output=True,
        text=True,
        check=True,
    )

    assert cause in done.stderr
    assert int(done.stdout.split()[-1]) < (2000 if "array" in case else 400) * 1024
    assert cli.items() == [(7, "good")]


@pytest.mark.parametrize("megabytes", [34, 70])
def test_large_last_object_within_the_limit_loads(cli, megabytes):
    cli.declare(metadata={"format": "JSON"})
    cli.load('{"id": 1}\n{"id": 2, "name": "%s"}' % ("a" * megabytes * MB))

    lengths = cli.project.rows("SELECT length(name) FROM shop.items ORDER BY id")
    assert lengths == [(None,), (megabytes * MB,)]
