"""The repository's own workspace, in headless Chromium."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.live.server import DagsterDev, wait_for
from tests.orchestration.bikeshare import FIRST_DAY, HEADER, SECOND_DAY, TRIP
from tests.projects import EXAMPLE_ROWS, REPOSITORY, copy_example, rows_of

pytestmark = pytest.mark.live
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, so that `chromium` is on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1900, "height": 1200})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def shows(page, text, picture):
    """With SCREENSHOTS set to a folder, also keep a picture of the page."""
    try:
        page.get_by_text(text).first.wait_for()
    finally:
        if folder := os.environ.get("SCREENSHOTS"):
            page.wait_for_timeout(4000)
            page.screenshot(path=Path(folder, f"{picture}.png"))


def test_example_from_the_materialize_button_to_a_failed_run(tmp_path, page):
    root = copy_example(tmp_path / "examples")
    shutil.copy(REPOSITORY / "workspace.yaml", tmp_path)
    with DagsterDev(tmp_path, tmp_path / "home") as server:
        page.goto(f"{server.url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        ((_, status, assets),) = server.finished_runs(1)
        assert (status, len(assets)) == ("SUCCESS", 10)
        assert {query: rows_of(root, query) for query in EXAMPLE_ROWS} == EXAMPLE_ROWS
        page.reload()
        page.get_by_role("button", name="Materialize all").wait_for()
        page.wait_for_timeout(2000)
        page.keyboard.press("Alt+e")  # Expands the groups.
        shows(page, "priced_trips", "graph")
        page.get_by_role("button", name="Materialize all").click()
        assert server.finished_runs(2)[1][1] == "SUCCESS"

        page.goto(f"{server.url}/assets/mart/model_revenue")
        shows(page, "What each model earns", "asset")
        page.get_by_role("button", name="Materialize", exact=False).first.click()
        assert server.finished_runs(3)[2][1:] == ("SUCCESS", ["mart.model_revenue"])
        assert {query: rows_of(root, query) for query in EXAMPLE_ROWS} == EXAMPLE_ROWS

        (root / "datasets/incoming/fleet").mkdir(parents=True, exist_ok=True)
        (root / "datasets/incoming/fleet/bikes-2.csv").write_text("no;such\n1;city\n")
        page.goto(f"{server.url}/assets/fleet/bikes")
        page.get_by_role("button", name="Materialize", exact=False).first.click()
        assert server.finished_runs(4)[3][1] == "FAILURE"
        runs = server.query("{ runsOrError { ... on Runs { results { id } } } }")["runsOrError"][
            "results"
        ]
        page.goto(f"{server.url}/runs/{runs[0]['id']}")
        shows(page, "separator", "failure")
        page.goto(f"{server.url}/runs/{runs[-1]['id']}")
        shows(page, "RUN_SUCCESS", "run")

        page.goto(f"{server.url}/locations/starlake/sensors/load_rides_preload")
        page.get_by_role("checkbox").first.dispatch_event("click")
        wait_for(
            "a tick", lambda: any(tick["skipReason"] for tick in server.ticks("load_rides_preload"))
        )
        page.reload()
        # The header has a tag with the same words, which is drawn first and opens nothing.
        page.get_by_role("button", name="0 runs requested").last.click()
        shows(page, "Waiting for a file in", "sensor")


def test_example_survives_a_failed_check_its_repair_and_a_full_refresh(tmp_path, page):
    root = copy_example(tmp_path / "examples")
    shutil.copy(REPOSITORY / "workspace.yaml", tmp_path)
    (landing := root / "datasets/incoming/rides").mkdir(parents=True, exist_ok=True)

    def deliver(name, rows):
        (draft := landing / ".draft").write_text(HEADER + rows)
        os.utime(draft, (time.time() - 600,) * 2)
        draft.rename(landing / name)

    def revenue():
        return rows_of(root, "SELECT trips, revenue FROM kpi.overview")[0]

    def open_graph():
        page.goto(f"{server.url}/asset-groups")
        page.get_by_role("button", name="Materialize all").wait_for()
        page.wait_for_timeout(2000)
        if not page.get_by_text("priced_trips").count():
            page.keyboard.press("Alt+e")  # Expands the groups.

    with DagsterDev(tmp_path, tmp_path / "home") as server:
        server.materialize_all(), server.finished_runs(1)
        deliver("trips-2026-06-04.csv", 2 * TRIP)
        server.start_sensor("load_rides_preload")
        assert server.finished_runs(2)[1] == ("load_rides", "FAILURE", [])
        server.start_sensor("refresh_trigger")

        open_graph()
        page.get_by_role("button", name="Materialize all").click()
        assert (server.finished_runs(3)[2][1:], revenue()) == (("FAILURE", []), FIRST_DAY)
        open_graph()
        shows(page, "Failed", "failed-graph")
        # The loads that merely had no file are not among the failed.
        for name in ("bikes", "stations", "tariffs"):
            node = page.locator("foreignObject", has=page.get_by_text(name, exact=True)).last
            assert "Materialized" in node.text_content()
        page.goto(f"{server.url}/assets/rides/trips?view=checks")
        page.get_by_text("is_unique_trip_id", exact=True).first.click()
        shows(page, "metadata/load/rides/trips.sl.yml", "failed-check")

        deliver("trips-2026-06-04.csv", TRIP + "2002,11,1,2,2026-06-31,ten\n")
        assert [run[:2] for run in server.finished_runs(5)[3:]] == [
            ("load_rides", "SUCCESS"),
            ("refresh", "SUCCESS"),
        ]
        assert revenue() == SECOND_DAY
        page.goto(f"{server.url}/assets/rides/trips")
        page.get_by_placeholder("Filter metadata keys").fill("rejected")
        page.get_by_text("Columns", exact=True).click()  # Folds that section away.
        shows(page, "2026-06-31", "rejected-rows")

        (root / "datasets/duckdb.db").unlink()
        server.materialize_all(**{"starlake/full_refresh": "true"})
        _, status, assets = server.finished_runs(6)[5]
        assert (status, len(assets), revenue()) == ("SUCCESS", 10, SECOND_DAY)
