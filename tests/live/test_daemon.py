import os
import subprocess
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import psutil
import pytest

from starlake_dagster.scaffolding import write_dagster_files
from tests.live.server import DagsterDev, wait_for
from tests.projects import ProjectFolder, copy_example, rows_of

pytestmark = pytest.mark.live
DESCENDANTS = ["clean.priced_trips", "kpi.overview", "mart.model_revenue", "mart.station_flow"]


def test_dropped_file_is_loaded_and_refreshed_once_though_the_daemon_is_killed(tmp_path):
    root = copy_example(tmp_path)
    write_dagster_files(root)
    # An appended row shows a load that is repeated, which an upsert would hide.
    trips = root / "metadata/load/rides/trips.sl.yml"
    trips.write_text(trips.read_text().replace("DELETE_THEN_INSERT", "APPEND"))
    server = DagsterDev(root, tmp_path / "home", SL_DAGSTER_START_RUNNING="true")

    def triggered():
        return [run for run in server.runs()[1:] if run[0] != "nightly"]

    with server:
        server.materialize_all()
        server.finished_runs(1)
        (landing := root / "datasets/incoming/rides").mkdir(parents=True, exist_ok=True)
        draft = landing / ".draft"
        draft.write_text(
            "trip_id,bike_id,from_station,to_station,ridden_on,minutes\n2001,11,1,2,2026-06-04,5\n"
        )
        os.utime(draft, (time.time() - 600,) * 2)
        draft.rename(landing / "trips-2026-06-04.csv")
        wait_for(
            "the load to start",
            lambda: [run for run in triggered() if run[1] in ("STARTED", "SUCCESS")],
        )
        server.kill_daemon()
        # `dagster dev` stops when its daemon dies, and leaves the run to end.
        wait_for(
            "the load to end",
            lambda: (
                "RUN_SUCCESS"
                in (server.home / "output.log").read_text().partition("load_rides - ")[2]
            ),
        )
        time.sleep(2)

    with server:
        wait_for("the refresh", lambda: [run[1] for run in triggered()] == ["SUCCESS"] * 2)
        ended = time.time()
        for sensor in ("load_rides_preload", "refresh_trigger"):
            wait_for(
                "one more tick",
                lambda s=sensor: any(
                    t["timestamp"] > ended and t["skipReason"] for t in server.ticks(s)
                ),
            )
        assert triggered() == [
            ("load_rides", "SUCCESS", ["rides.trips"]),
            ("refresh", "SUCCESS", DESCENDANTS),
        ]
    assert rows_of(root, "SELECT trips, revenue FROM kpi.overview") == [(9, 37.5)]


def test_late_file_and_a_hard_stop_during_a_scheduled_run_end_right_with_no_click(tmp_path):
    project = ProjectFolder(tmp_path / "project", dagRef={"load": "load", "transform": "minutely"})
    project.dag("load", runner="duckdb", pre_load_strategy="imported", pre_load_poke_interval=5)
    project.dag("minutely", runner="duckdb")
    project.table("shop.sales", {"id": "int", "sold_at": "timestamp"})
    # The file says how far the hook counts, so a large number makes a run endless.
    (trap := project.root / "endless").write_text("0")
    wait = "SELECT sum(range) FROM range(CAST(getvariable('n') AS BIGINT))"
    presql = [f"SET VARIABLE n = (SELECT content FROM read_text('{trap}'))", wait]
    sql = "SELECT * FROM shop.sales WHERE sold_at >= '{{sl_start_date}}' AND sold_at < '{{sl_end_date}}'"
    project.task(
        "kpi.log", sql, schedule="* * * * *", presql=presql, writeStrategy={"type": "APPEND"}
    )
    write_dagster_files(project.root)
    server = DagsterDev(project.root, tmp_path / "home", SL_DAGSTER_START_RUNNING="true")

    def deliver(number, moment):
        project.write(
            f"incoming/shop/sales-{number}.csv",
            f"id,sold_at\n{number},{moment:%Y-%m-%d %H:%M:%S}\n",
        )

    def ticks(status):
        return [run for run in server.runs() if run[:2] == ("minutely", status)]

    project.write("datasets/stage/shop/sales-0.csv", "id,sold_at\n")
    subprocess.run([server.bin_folder / "starlake-duckdb", "load"], cwd=project.root, check=True)
    with server:
        wait_for("the first tick", lambda: ticks("SUCCESS"))
        built = datetime.now(timezone.utc).replace(second=0) - timedelta(seconds=30)
        trap.write_text(str(10**15))
        wait_for("the second tick", lambda: ticks("STARTED"))
        time.sleep(5)
        victims = psutil.Process(server.process.pid).children(recursive=True)
    for process in victims:  # The run has a process group of its own.
        with suppress(psutil.NoSuchProcess):
            process.kill()

    trap.write_text("0")
    deliver(1, built), deliver(2, built + timedelta(minutes=1))
    with server:
        wait_for("the load", lambda: ("load", "SUCCESS", ["shop.sales"]) in server.runs())
        count = len(ticks("SUCCESS") + ticks("STARTED"))
        wait_for("a tick after it", lambda: len(ticks("SUCCESS")) > count)
        assert len(ticks("FAILURE")) == 1
    assert project.rows("SELECT id FROM kpi.log ORDER BY id") == [(1,), (2,)]
