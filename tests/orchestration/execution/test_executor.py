"""Steps on PostgreSQL run in parallel, when launched as the UI launches them."""

import os

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from tests.daemon import QUIET
from tests.postgres.projects import PostgresProject

pytestmark = pytest.mark.postgres
# It ends only once two such queries run at the same time, and gives up after a minute.
MEET = """DO $$ BEGIN PERFORM nextval('public.arrivals'); FOR n IN 1..600 LOOP
IF (SELECT last_value FROM public.arrivals) >= 2 THEN RETURN; END IF; PERFORM pg_sleep(0.1);
END LOOP; RAISE 'alone'; END $$"""


def native_job(root):
    defs = build_definitions(root, runner="native")
    job = dg.define_asset_job("everything", executor_def=defs.executor)
    return dg.Definitions(defs.assets, jobs=[job]).resolve_job_def("everything")


def launch(project):
    """Run everything, and return the number of processes that were started for steps."""
    job = dg.build_reconstructable_job(
        __name__,
        "native_job",
        reconstructor_working_directory=os.getcwd(),
        reconstructable_args=(str(project.root),),
    )
    with dg.instance_for_test() as instance:
        result = dg.execute_job(job, instance, run_config=QUIET, raise_on_error=True)
        return sum(event.event_type_value == "STEP_WORKER_STARTED" for event in result.all_events)


def test_independent_steps_on_postgres_run_at_the_same_time(tmp_path, postgres):
    project = PostgresProject(tmp_path, postgres)
    postgres.rows("CREATE SEQUENCE public.arrivals; SELECT 1")
    for name in ("k.a", "k.b"):
        project.task(name, "-- depends_on: ext.none\nSELECT 1 AS n", presql=[MEET])
    assert launch(project) == 2
    assert project.rows("SELECT a.n + b.n FROM k.a, k.b") == [(2,)]


def test_small_steps_share_a_process(tmp_path, postgres):
    project = PostgresProject(tmp_path, postgres)
    for number in range(3):
        project.task(f"k.t{number}", f"SELECT {number} AS n")
    assert (launch(project), project.rows("FROM k.t2")) == (0, [(2,)])
