"""Data-aware triggering. Numbered timelines are sequences of updates, and the runs they give."""

import dagster as dg
import pytest

from tests.daemon import Deployment, Recorder, key, materialized, names

SENSOR = "d_trigger"


def reading(project, tables, conditions=False, **options):
    """Deploy `k.x`, which reads tables of the domain `s` with the given metadata."""
    project.dag("d", **{"min_timedelta_between_runs": 0, **options})
    for name, metadata in tables.items():
        project.table(f"s.{name}", metadata=metadata)
    project.task("k.x", "FROM " + ", ".join(f"s.{name}" for name in tables), dagRef="d")
    deployment = Deployment(
        project.root, runner=(runner := Recorder()), automation_conditions=conditions
    )
    deployment.runner = runner
    return deployment


def runs_after(deployment, name=None, day=None):
    if name:
        deployment.report(f"s.{name}", day and f"2026-12-{day}+00:00")
    return len(deployment.settle())


GATES = [
    pytest.param("any", "ab", "ab", [1, 1], id="timeline 1"),
    pytest.param("all", "ab", "aabba", [0, 0, 1, 0, 1], id="timeline 2"),
    pytest.param("s.a & (S_B | s.c)", "abc", "baacbc", [0, 1, 0, 1, 0, 0], id="timeline 3"),
    pytest.param("s.a | s.b & s.c", "abc", "bca", [0, 1, 1], id="and binds tighter"),
]


@pytest.mark.parametrize(("strategy", "tables", "updates", "expected"), GATES)
def test_strategies(project, strategy, tables, updates, expected):
    deployment = reading(project, dict.fromkeys(tables), dataset_triggering_strategy=strategy)
    assert [runs_after(deployment, name) for name in updates] == expected


@pytest.mark.parametrize(("strategy", "tables", "updates", "expected"), GATES)
def test_strategies_as_automation_conditions(project, strategy, tables, updates, expected):
    deployment = reading(project, dict.fromkeys(tables), True, dataset_triggering_strategy=strategy)
    assert [sensor.name for sensor in deployment.defs.sensors] == ["d_conditions"]
    cursor, requested = None, []
    for name in (None, *updates):
        if name:
            deployment.report(f"s.{name}")
        result = dg.evaluate_automation_conditions(
            deployment.defs, deployment.instance, cursor=cursor
        )
        cursor = result.cursor
        requested.append(result.total_requested)
        if result.total_requested:
            deployment.report("k.x")
    assert requested == [0, *expected]


def test_timeline_4_update_in_flight_is_kept(project):
    deployment = reading(project, dict.fromkeys("ab"), dataset_triggering_strategy="all")
    deployment.report("s.a"), deployment.report("s.b")
    (request,) = deployment.tick(SENSOR)
    deployment.runner.run = lambda *call: deployment.report("s.a") or Recorder().run(*call)
    deployment.execute(request)
    assert deployment.tick(SENSOR) == []
    assert deployment.skip_reason == "Waiting for an update of s.b."
    deployment.report("s.b")
    assert len(deployment.tick(SENSOR)) == 1


def test_timeline_5_cycle_waits_for_the_days_data(project, clock):
    clock.set("21 01:00")
    deployment = reading(
        project, {"a": {"schedule": "hourly"}, "b": {"schedule": "daily"}}, data_cycle_enabled=True
    )
    updates = [
        ("a", "20 01:00"),
        ("b", "20 00:00"),
        ("a", "20 02:00"),
        ("a", "21 00:00"),
        ("b", "21 00:00"),
    ]
    assert [runs_after(deployment, *update) for update in updates] == [0, 1, 1, 0, 1]
    spans = [
        (o["sl_start_date"][8:13], o["sl_end_date"][8:13])
        for o in map(deployment.runner.options, range(3))
    ]
    assert spans == [("20T00", "20T01"), ("20T01", "20T02"), ("20T02", "21T00")]


def test_timeline_6_minimum_gap_defers_and_never_drops(project, clock):
    deployment = reading(project, {"a": None}, min_timedelta_between_runs=900)
    updates = [
        ("10:00", "a"),
        ("10:05", "a"),
        ("10:10", "a"),
        ("10:15", None),
        ("10:31", None),
        ("10:41", "a"),
    ]
    assert [clock.set(f"20 {time}") and runs_after(deployment, name) for time, name in updates] == [
        1,
        0,
        0,
        1,
        0,
        1,
    ]


def test_timeline_7_second_reader_waits_and_runs_once(project):
    project.dag("e", min_timedelta_between_runs=0)
    project.task("k.z", "FROM s.a, k.x", dagRef="e")
    deployment = reading(project, {"a": None})
    deployment.report("s.a")
    assert deployment.tick("e_trigger") == []
    (request,) = deployment.tick(SENSOR)

    def update_during_x(command, log):
        del deployment.runner.run
        deployment.report("s.a")
        assert deployment.tick(SENSOR) == deployment.tick("e_trigger") == []
        assert "Waiting for k.x, in run" in deployment.skip_reason
        return deployment.runner.run(command, log)

    deployment.runner.run = update_during_x
    assert deployment.execute(request).success
    assert deployment.tick("e_trigger") == []
    deployment.settle()
    assert deployment.runner.subjects == ["k.x", "k.x", "k.z"]


def test_timeline_8_load_that_found_no_file_triggers_nothing(project):
    reading(project, {"a": None})
    deployment = Deployment(project.root, runner="duckdb")
    assert deployment.materialize("s.a").success
    assert deployment.settle() == []


@pytest.mark.parametrize(("optional", "expected"), [(False, [0, 0, 1]), (True, [0, 1, 0])])
def test_timeline_14_slower_input_can_be_optional(project, optional, expected):
    tables = {
        "a": {"schedule": "daily"},
        "b": {"schedule": "daily"},
        "w": {"schedule": "0 0 * * 0"},
    }
    options = {
        "data_cycle_enabled": True,
        "data_cycle": "daily",
        "optional_dataset_enabled": optional,
    }
    deployment = reading(project, tables, dataset_triggering_strategy="all", **options)
    updates = [("a", "22 00:00"), ("b", "22 00:00"), ("w", "20 00:00")]
    assert [runs_after(deployment, *update) for update in updates] == expected


@pytest.mark.parametrize(
    ("cycle", "beyond", "expected"), [(True, True, 1), (True, False, 0), (False, True, 0)]
)
def test_timeline_15_freshness_reaches_beyond_the_cycle(project, cycle, beyond, expected):
    tables = {"a": {"schedule": "daily"}, "b": {"schedule": "daily", "freshness": {"error": "2d"}}}
    options = {
        "data_cycle_enabled": cycle,
        "data_cycle": "daily",
        "beyond_data_cycle_enabled": beyond,
    }
    deployment = reading(project, tables, dataset_triggering_strategy="all", **options)
    assert [
        runs_after(deployment, *update) for update in (("b", "21 00:00"), ("a", "22 00:00"))
    ] == [0, expected]


def test_cycle_dates_inputs_that_have_no_cron(project):
    deployment = reading(project, dict.fromkeys("ab"), data_cycle_enabled=True, data_cycle="daily")
    updates = [("a", "20 23:00"), ("b", "21 06:00"), ("a", "21 07:00")]
    assert [runs_after(deployment, *update) for update in updates] == [0, 0, 1]


@pytest.mark.parametrize(("strategy", "expected"), [("any", [1, 1, 1, 1]), ("all", [0, 1, 0, 0])])
def test_slow_parent_sets_the_pace_only_under_all(project, strategy, expected):
    tables = {"day": {"schedule": "daily"}, "month": {"schedule": "monthly"}}
    deployment = reading(project, tables, dataset_triggering_strategy=strategy)
    updates = [("month", "01 00:00"), ("day", "01 00:00"), ("day", "02 00:00"), ("day", "03 00:00")]
    assert [runs_after(deployment, *update) for update in updates] == expected


def test_only_descendants_run_and_one_update_gives_one_run(project):
    (
        project.task("k.y", "FROM ext.e, k.y", dagRef="d"),
        project.task("k.z", "FROM k.y, k.x", dagRef="d"),
    )
    deployment = reading(project, {"a": None})
    deployment.report("ext.e")
    assert list(map(materialized, deployment.settle())) == [["k.y", "k.z"]]


def test_failed_run_is_not_asked_for_again(project):
    deployment = reading(project, {"a": None})
    deployment.runner.failing.add("k.x")
    assert [runs_after(deployment, "a"), runs_after(deployment)] == [1, 0]


def test_first_run_covers_from_start_date_and_none_comes_outside_the_dates(project, clock):
    deployment = reading(project, {"a": None}, start_date="2026-12-10", end_date="2026-12-20")
    updates = [("09 12:00", "a"), ("12 00:00", "a"), ("21 00:00", "a")]
    assert [clock.set(day) and runs_after(deployment, name, day) for day, name in updates] == [
        0,
        1,
        0,
    ]
    assert deployment.runner.options()["sl_start_date"] == "2026-12-10T00:00:00+0000"


def test_partitioned_pipeline_runs_each_day_that_changed(project):
    deployment = reading(
        project, {"a": None}, partitioned=True, data_cycle="daily", start_date="2026-01-01"
    )
    deployment.report("s.a", "2026-01-09")
    assert [request.partition_key for request in deployment.tick(SENSOR)] == ["2026-01-08"]
    for day in ("2026-01-03", "2026-01-02", "2025-01-01"):
        deployment.report("s.a", day)
    (request,) = deployment.tick(SENSOR)
    ends = [request.tags[f"dagster/asset_partition_range_{end}"] for end in ("start", "end")]
    assert ends == ["2026-01-01", "2026-01-02"]


def test_unknown_name_in_an_expression_leaves_no_sensor(project):
    deployment = reading(project, {"alpha": None}, dataset_triggering_strategy="s.alpha & s.alphx")
    assert deployment.defs.sensors == []
    assert "Did you mean s.alpha?" in deployment.job("d").description


def test_cursor_of_format_1_is_read(project):
    deployment = reading(project, {"a": None})
    deployment.report("s.a")
    (event,) = deployment.instance.fetch_materializations(key("s.a"), 1).records
    stored = f'{{"handled": {{"0": {event.storage_id}}}, "last_run_at": "2026-01-01T00:00:00+00:00", "version": 1}}'
    deployment.cursors[SENSOR] = stored
    assert deployment.tick(SENSOR) == []
    deployment.report("s.a")
    assert names(deployment.tick(SENSOR)[0].asset_selection) == ["k.x"]
