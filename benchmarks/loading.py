"""Loading, exporting and materializing generated projects, each in a process of its own."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import Cost, Measure, cost_of, medians
from benchmarks.projects import write_dbt, write_starlake

DBT_PYTHON = Path(__file__).parent.parent / ".venvs/dbt/bin/python"
BARE = "Dagster alone, from ready specs"


def _environment(root: Path, *, cold: bool) -> dict[str, str]:
    if cold:
        shutil.rmtree(root / "cache", ignore_errors=True)
    return {"SL_ROOT": str(root), "SL_DAGSTER_CACHE_DIR": str(root / "cache"), "DO_NOT_TRACK": "1"}


def _contend(
    action: str, root: Path, *, cold: bool = False, python: object = sys.executable
) -> Cost:
    return cost_of([python, "-m", "benchmarks.contender", action], _environment(root, cold=cold))


def _command(root: Path, *arguments: str) -> Cost:
    executable = Path(sys.executable).with_name("starlake-dagster")
    return cost_of([executable, *arguments], _environment(root, cold=True))


def _project(folder: str, count: int) -> Path:
    write_starlake(root := Path(folder, str(count)), count)
    return root


def load(sizes: list[int], rounds: int) -> Iterator[Measure]:
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            _contend("describe", root := _project(folder, count))
            cost = medians(
                {
                    "cold": partial(_contend, "ours", root, cold=True),
                    "warm": partial(_contend, "ours", root),
                    "bare": partial(_contend, "bare", root),
                },
                rounds,
            )
        cold, bare = cost["cold"], cost["bare"]
        yield Measure(f"Load, warm, {count:,}", BARE, cost["warm"].seconds, bare.seconds, 1.15)
        yield Measure(f"Load, cold, {count:,}", BARE, cold.seconds, bare.seconds, 2.0)
        yield Measure(
            f"Peak memory, cold, {count:,}", BARE, cold.megabytes, bare.megabytes, 1.5, "MB"
        )


def against_dbt(sizes: list[int], rounds: int) -> Iterator[Measure]:
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_dbt(twin := Path(folder, "twin"), count)
            ours = partial(_contend, "ours", _project(folder, count), cold=True)
            cost = medians(
                {"ours": ours, "dbt": partial(_contend, "dbt", twin, python=DBT_PYTHON)}, rounds
            )
        against = "Cold `dbt parse` and dagster-dbt's load"
        yield Measure(
            f"Load, cold, {count:,}", against, cost["ours"].seconds, cost["dbt"].seconds, 0.2
        )


def scaling(sizes: list[int], rounds: int) -> Iterator[Measure]:
    small, large = sizes[0], 10 * sizes[0]
    with tempfile.TemporaryDirectory() as folder:
        roots = {str(count): _project(folder, count) for count in (small, large)}
        cost = medians(
            {n: partial(_contend, "ours", root, cold=True) for n, root in roots.items()}, rounds
        )
    seconds = (cost[str(count)].seconds for count in (large, small))
    yield Measure(f"Load, cold, {large:,}", f"The same at {small:,}", *seconds, 10)


def one_job_a_table(sizes: list[int], rounds: int) -> Iterator[Measure]:
    small, large = sizes[0] // 10, sizes[0]
    with tempfile.TemporaryDirectory() as folder:
        roots = {str(count): _project(folder, count) for count in (small, large)}
        for file in Path(folder).glob("*/metadata/dags/*.yml"):
            file.write_text(re.sub(r"all_\w+\.py", "'{{domain}}_{{table}}.py'", file.read_text()))
        cost = medians(
            {n: partial(_contend, "ours", root, cold=True) for n, root in roots.items()}, rounds
        )
    seconds = (cost[str(count)].seconds for count in (large, small))
    name = f"Load, cold, {large:,}, one pipeline for each table"
    yield Measure(name, f"The same at {small:,}", *seconds, 12)


def export(sizes: list[int], rounds: int) -> Iterator[Measure]:
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            root = _project(folder, count)
            exporting = partial(_command, root, "export", "--target", "airflow", "--clean")
            cost = medians({"export": exporting, "graph": partial(_command, root, "graph")}, rounds)
        seconds = (cost[name].seconds for name in ("export", "graph"))
        yield Measure(f"Export to Airflow, cold, {count:,}", "`graph`, cold", *seconds, 1.5)


def materializing(sizes: list[int], rounds: int) -> Iterator[Measure]:
    def run(action: str) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            write_starlake(root := Path(folder), 100, rows=20)
            env = _environment(root, cold=False) | {"SL_DAGSTER_RUNNER": "duckdb"}
            for each in ("describe", action):
                cost = cost_of([sys.executable, "-m", "benchmarks.contender", each], env)
            return cost._replace(seconds=float((root / "seconds").read_text()))

    cost = medians({name: partial(run, name) for name in ("our_job", "bare_job")}, rounds)
    against = "The same graph of no-op assets"
    yield Measure(
        "Materialize 100 assets on DuckDB", against, *(each.seconds for each in cost.values()), 1.35
    )
