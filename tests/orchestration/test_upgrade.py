"""What each release stored carries on under this one. Their code is taken from git."""

import json
import os
import subprocess
import sys
from datetime import datetime, timezone

import dagster as dg
import pytest

from tests.daemon import Deployment, failure_of, materialized
from tests.orchestration.sales import APPEND, BY_DAY, COLUMNS
from tests.postgres.projects import PostgresProject
from tests.projects import REPOSITORY

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
RELEASES = {"format 1": "812cc4c", "format 2": "9035b50"}
DAYS = "day >= CAST(substr('{{sl_start_date}}', 1, 10) AS DATE) AND day < CAST(substr('{{sl_end_date}}', 1, 10) AS DATE)"
# A file that fails, and then two deliveries and their nights.
FIRST_DAYS = """
import json, os, pathlib, sys
from datetime import datetime, timezone
import dagster as dg, starlake_dagster
from tests.daemon import Deployment

assert starlake_dagster.__file__.startswith(os.getcwd())
root, runner = pathlib.Path(sys.argv[1]), sys.argv[2]
deployment = Deployment(root, dg.DagsterInstance.get(), runner=runner)

def deliver(name, text, folder="incoming"):
    (file := root / folder / "shop" / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("id,day,amount\\n" + text)
    os.utime(file, (1e9 + len(list(root.rglob("*.csv"))),) * 2)

deliver("sales-bad.csv", "x,y,z\\n")
assert not any(each.success for each in deployment.settle())
for day in (1, 2):
    deliver(f"sales-{day}.csv", f"{day},2026-06-0{day},5\\n")
    assert all(each.success for each in deployment.settle())
    (request,) = deployment.schedule_tick("nightly_schedule", datetime(2026, 6, day + 1, tzinfo=timezone.utc))
    assert deployment.execute(request).success
defs = deployment.repository
names = [each.name for each in (*defs.sensor_defs, *defs.schedule_defs, *defs.get_all_jobs())]
names += [key.to_user_string() for key in (*defs.assets_defs_by_key, *defs.asset_graph.asset_check_keys)]
pathlib.Path("stored.json").write_text(json.dumps([deployment.cursors, names]))
"""


def names_in(defs):
    names = [each.name for each in (*defs.sensor_defs, *defs.schedule_defs, *defs.get_all_jobs())]
    keys = (*defs.assets_defs_by_key, *defs.asset_graph.asset_check_keys)
    return {*names, *(key.to_user_string() for key in keys)}


@pytest.mark.parametrize("release", RELEASES)
def test_database_archive_and_cursors_carry_on(project, runner_name, release, tmp_path, request):
    if runner_name == "native":
        if release == "format 1":
            pytest.skip("That release did not write to PostgreSQL.")
        project = PostgresProject(project.root, request.getfixturevalue("postgres"))
    (code := tmp_path.resolve() / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASES[release]], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
    project.application(dagRef={"load": "load", "transform": "refresh"})
    project.dag("load", pre_load_strategy="imported")
    project.dag("refresh", min_timedelta_between_runs=0)
    project.dag("nightly", start_date="2026-06-01")
    project.table("shop.sales", COLUMNS)
    nightly = {"schedule": "daily", "dagRef": "nightly"}
    project.task("kpi.log", f"SELECT id, day FROM shop.sales WHERE {DAYS}", **APPEND, **nightly)
    totals = f"SELECT day, sum(amount) AS amount FROM shop.sales WHERE {DAYS} GROUP BY day"
    project.task("kpi.totals", totals, **BY_DAY, **nightly)
    project.task("kpi.counts", "SELECT count(*) AS n FROM shop.sales", **APPEND)

    with dg.instance_for_test() as instance:
        subprocess.run(
            [sys.executable, "-c", FIRST_DAYS, project.root, runner_name], cwd=code, check=True
        )
        deployment = Deployment(project.root, instance, runner=runner_name)
        deployment.cursors, old_names = json.loads((code / "stored.json").read_text())
        assert set(old_names) <= names_in(deployment.repository)
        assert deployment.settle() == []
        result = deployment.materialize("shop.sales", "kpi.counts")
        assert (failure_of(result), materialized(result)) == ("", [])
        fates = "SELECT path, fate FROM audit.dagster_deliveries ORDER BY path"
        assert project.rows(fates) == [
            ("sales-1.csv", "loaded"),
            ("sales-2.csv", "loaded"),
            ("sales-bad.csv", "failed"),
        ]

        # An old file comes again, and a new one has a late row. The third night is missed.
        project.write("incoming/shop/sales-1.csv", "id,day,amount\n1,2026-06-01,5\n")
        late = project.write(
            "incoming/shop/sales-3.csv", "id,day,amount\n3,2026-06-03,5\n4,2026-06-01,5\n"
        )
        os.utime(late, (1.7e9,) * 2)
        assert [each.success for each in deployment.settle()] == [True, True]
        (tick,) = deployment.schedule_tick(
            "nightly_schedule", datetime(2026, 6, 5, tzinfo=timezone.utc)
        )
        assert failure_of(deployment.execute(tick)) == ""
        assert project.rows("SELECT id FROM kpi.log ORDER BY id") == [(1,), (2,), (3,), (4,)]
        assert project.rows("SELECT amount FROM kpi.totals ORDER BY day") == [(10,), (5,), (5,)]
        assert project.rows("SELECT n FROM kpi.counts ORDER BY n") == [(1,), (2,), (4,)]
        assert deployment.materialize("shop.sales", tags={"starlake/full_refresh": "true"}).success
        assert project.rows("SELECT id FROM shop.sales ORDER BY id") == [(1,), (2,), (3,), (4,)]


def test_file_that_format_1_committed_and_did_not_archive_is_not_loaded_again(sales):
    left = sales.project.write(
        "datasets/ingesting/shop/sales.csv", "id,day,amount\n1,2026-12-01,5\n"
    )
    sales.execute_sql(f"""
        CREATE SCHEMA shop; CREATE SCHEMA audit;
        CREATE TABLE shop.sales AS SELECT 1 AS id, DATE '2026-12-01' AS day, 5 AS amount;
        CREATE TABLE audit.dagster_files (folder VARCHAR, file VARCHAR, size BIGINT, modified_ns BIGINT,
            accepted BIGINT, rejected BIGINT, failure VARCHAR, overtaken BOOLEAN);
        INSERT INTO audit.dagster_files VALUES ('datasets/ingesting/shop', 'sales.csv',
            {left.stat().st_size}, {left.stat().st_mtime_ns}, 1, 0, NULL, false)""")
    sales.load((2, 2, 6))
    sales.assert_fresh("shop.sales", [(1, 1, 5), (2, 2, 6)])
