import shutil
from datetime import date

import dagster as dg
import pytest

from tests.daemon import Deployment, checks_of, failure_of, findings_of, key, materialized
from tests.projects import EXAMPLE_ROWS, copy_example, rows_of, shared


@pytest.mark.parametrize(
    "runner", ["duckdb", pytest.param("shell", marks=[pytest.mark.starlake, pytest.mark.slow])]
)
def test_example_gives_its_rows(tmp_path, runner, starlake_path, monkeypatch):
    monkeypatch.setenv("SL_STARLAKE_PATH", starlake_path)
    deployment = Deployment(root := copy_example(tmp_path, landed=runner == "shell"), runner=runner)
    result = deployment.materialize()
    assert (failure_of(result), len(materialized(result))) == ("", 10)
    assert (list(checks_of(result).values()), findings_of(result)) == ([True, True], "")
    assert {query: rows_of(root, query) for query in EXAMPLE_ROWS} == EXAMPLE_ROWS


@pytest.mark.slow
def test_example_can_be_materialized_again(tmp_path):
    root = copy_example(tmp_path)
    assert [Deployment(root).materialize().success for _ in range(2)] == [True, True]
    assert {query: rows_of(root, query) for query in EXAMPLE_ROWS} == EXAMPLE_ROWS


@pytest.mark.slow
def test_dropped_file_refreshes_just_its_descendants_once(tmp_path):
    deployment = Deployment(root := copy_example(tmp_path))
    deployment.materialize()
    assert deployment.settle() == []
    shutil.copytree(
        root / "sample-data/rides",
        root / "datasets/incoming/rides",
        ignore=shutil.ignore_patterns("trips*"),
        dirs_exist_ok=True,
    )
    results = deployment.settle() + deployment.settle()
    assert list(map(materialized, results)) == [
        ["rides.tariffs"],
        ["clean.priced_trips", "kpi.overview", "mart.model_revenue", "mart.station_flow"],
    ]


def test_three_day_backfill_writes_each_day(tmp_path):
    deployment = Deployment(root := copy_example(tmp_path), env="BACKFILL")
    assert isinstance(
        deployment.spec("kpi.daily_totals").partitions_def, dg.TimeWindowPartitionsDefinition
    )
    for job in ("load_fleet", "load_rides", "refresh"):
        assert deployment.materialize(job=job).success
    for day in ("2026-06-03", "2026-06-01", "2026-06-02", "2026-06-01"):
        assert deployment.materialize(job="nightly", partition_key=day).success
    assert rows_of(root, "FROM kpi.daily_totals ORDER BY 1") == [
        (date(2026, 6, 1), 3, 17.0),
        (date(2026, 6, 2), 5, 21.5),
        (date(2026, 6, 3), 8, 36.5),
    ]
    assert len(deployment.instance.get_materialized_partitions(key("kpi.daily_totals"))) == 3


def test_starlakes_own_starter_project_materializes_unedited(tmp_path, monkeypatch):
    root = shutil.copytree(shared("corpus/bootstrap"), tmp_path / "p", copy_function=shutil.copy2)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755)
    monkeypatch.setenv("SL_DAGSTER_RUNNER", "duckdb")
    assert len(materialized(Deployment(root).materialize())) == 6
    assert rows_of(root, "SELECT total_orders FROM starbake_kpis.overall_kpis") == rows_of(
        root, "SELECT count(DISTINCT order_id) FROM starbake.orders"
    )
