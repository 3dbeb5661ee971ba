"""Prints the table of docs/reference/performance.md."""

import argparse
import os
import platform
from importlib.metadata import version

from benchmarks import embedded, incremental, loading, postgres, pull_request, sensors

GROUPS = {
    "load": loading.load,
    "dbt": loading.against_dbt,
    "scaling": loading.scaling,
    "pipelines": loading.one_job_a_table,
    "materialize": loading.materializing,
    "export": loading.export,
    "validate": pull_request.validating,
    "unit-tests": pull_request.unit_testing,
    "postgres": postgres.measures,
    "incremental": incremental.measures,
    "sensors": sensors.ticks,
    "embedded": lambda sizes, rounds: embedded.measures(),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 5000])
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
if unknown := set(arguments.groups) - GROUPS.keys():
    parser.error(f"no such group: {', '.join(unknown)}")

libraries = ", ".join(f"{name} {version(name)}" for name in ("dagster", "duckdb", "sqlglot"))
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}\n")
print("| Measure | Against | Ours / theirs | Ratio | Target | |\n|---|---|---|---|---|---|")
for group in arguments.groups or GROUPS:
    for measure in GROUPS[group](arguments.sizes, arguments.rounds):
        print(measure.row(), flush=True)
