"""A slip in YAML must be an error, and never a table that is written in another way."""

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from starlake_dagster.errors import ProjectError
from starlake_dagster.planning.planner import load_plan
from tests.projects import copy_example, problems_of, rows_of

TRIPS = "metadata/load/rides/trips.sl.yml"
STRATEGY = "      type: DELETE_THEN_INSERT\n      key: [trip_id]\n"
TABLE = "version: 1\ntable:\n  name: t\n  pattern: t.*\n  attributes:\n    - name: id\n"


def test_strategy_that_lost_its_indent_fails_the_load_and_keeps_the_rows(tmp_path):
    root = copy_example(tmp_path, landed=True)
    instance = dg.DagsterInstance.ephemeral()

    def load_trips():
        job = build_definitions(root).resolve_implicit_global_asset_job_def()
        selection = [dg.AssetKey(["rides", "trips"])]
        return job.execute_in_process(
            instance=instance, asset_selection=selection, raise_on_error=False
        )

    assert load_trips().success
    good = (root / TRIPS).read_text()
    (root / TRIPS).write_text(good.replace(STRATEGY, STRATEGY.replace("      ", "    ")))
    header = "trip_id,bike_id,from_station,to_station,ridden_on,minutes\n"
    (root / "datasets/incoming/rides/trips-2.csv").write_text(header + "9,11,1,2,2026-06-04,5\n")
    (failure,) = load_trips().get_step_failure_events()
    assert "under table.metadata.writeStrategy" in failure.event_specific_data.error.message
    assert rows_of(root, "SELECT count(*) FROM rides.trips") == [(8,)]
    (root / TRIPS).write_text(good)
    assert load_trips().success
    assert rows_of(root, "SELECT count(*) FROM rides.trips") == [(9,)]


@pytest.mark.parametrize(
    ("added", "advice"),
    [
        ("  metadata: {key: [id]}", "Move it directly under table.metadata.writeStrategy."),
        ("  type: APPEND", "Move it directly under table.metadata.writeStrategy."),
        ("  writeStrategy: {type: APPEND}", "Move it directly under table.metadata."),
        ("      metadata: {format: DSV}", "Move it directly under table."),
        ("metadata: {format: DSV}", "Move it directly under table."),
        ("  separator: ','", "Move it directly under table.metadata."),
        ("  metadata: {sink: {writeStrategy: {}}}", "Move it directly under table.metadata."),
        ("  metadata: {writeStrategy: {sink: {}}}", "Move it directly under table.metadata."),
        ("  metdata: {}", "Did you mean metadata?"),
        ("  metadata: {writeStratgy: {}}", "Did you mean writeStrategy?"),
        ("  metadata: {write_strategy: {}}", "Did you mean writeStrategy?"),
        ("  metadata: {writeMode: APPEND}", "Did you mean writeStrategy?"),
        ("  metadata: {writeStrategy: {Type: APPEND}}", "Did you mean type?"),
        ("  metadata: {writeStrategy: {kye: id}}", "Did you mean key?"),
        ("  metadata: {sink: {partiton: id}}", "Did you mean partition?"),
        ("  writestrategy: {}", "It belongs directly under table.metadata."),
        ("  parseSQL: false", "It belongs under task, in another kind of file."),
    ],
)
def test_slip_in_a_table_is_its_error(project, added, advice):
    project.write("metadata/load/shop/t.sl.yml", TABLE + added)
    project.table("shop.other")
    steps = load_plan(project.root).steps
    (problem,) = steps["shop", "t"].problems
    assert (problem.line, advice in problem.fix) == (7, True), problem
    assert steps["shop", "other"].problems == ()


@pytest.mark.parametrize(
    "added",
    [
        "  owner: sales",
        "  description: Orders",
        "  link: wiki",
        "  metadata: {seperator: ','}",
        "      requierd: true",
        "      defualt: 1",
        "anchors: [a]",
    ],
)
def test_other_unknown_keys_are_warnings(project, added):
    project.write("metadata/load/shop/t.sl.yml", TABLE + added)
    assert [(p.severity, p.line) for p in load_plan(project.root).problems] == [("warning", 7)]


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"type": "OVERWRITE"}, "Move it directly under task.writeStrategy."),
        ({"metadata": {"schedule": "daily"}}, "move its keys directly under task."),
        ({"materializedView": "VIEW"}, "Move it directly under task.sink."),
        ({"preSql": ["SELECT 1"]}, "Did you mean presql?"),
    ],
)
def test_slip_in_a_task_is_its_error(project, keys, advice):
    project.task("kpi.x", "SELECT 1", **keys)
    (problem,) = load_plan(project.root).steps["kpi", "x"].problems
    assert problem.fix.endswith(advice)


def test_slip_in_a_domain_stops_its_tables_and_keeps_their_keys(project):
    project.domain("shop", {"type": "UPSERT_BY_KEY"}, rename="sales")
    project.table("shop.a"), project.table("shop.b"), project.table("other.c")
    plan = load_plan(project.root)
    assert [key for key, step in plan.steps.items() if step.problems] == [
        ("sales", "a"),
        ("sales", "b"),
    ]
    (problem,) = problems_of(plan)
    assert problem.endswith("Move it directly under load.metadata.writeStrategy.")


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"writeStrategy": {"type": "OVERWRITE"}}, "Move it directly under transform.default."),
        ({"defaults": {}}, "Did you mean default?"),
        ({"default": {"type": "OVERWRITE"}}, "under transform.default.writeStrategy."),
    ],
)
def test_slip_in_a_folders_defaults_stops_its_tasks(project, keys, advice):
    inline = [{"name": "inline", "sql": "SELECT 1"}]
    project.yaml("transform/kpi/_config", transform={"tasks": inline, **keys})
    project.write("metadata/transform/kpi/lone.sql", "SELECT 1")
    steps = load_plan(project.root).steps.values()
    assert [step.problems[0].fix.endswith(advice) for step in steps] == [True, True]


@pytest.mark.parametrize(
    "added", ["  write: APPEND", "  metadata: {merge: {key: [id]}}", "  merge: {keys: [id]}"]
)
def test_slip_in_the_old_keys_is_an_error_too(project, added):
    project.write("metadata/load/shop/t.sl.yml", TABLE.removeprefix("version: 1\n") + added)
    assert len(load_plan(project.root).steps["shop", "t"].problems) == 1


def test_slip_in_an_external_table_is_a_warning(project):
    project.write("metadata/external/shop/t.sl.yml", TABLE + "  type: APPEND")
    assert [problem.severity for problem in load_plan(project.root).problems] == ["warning"]


@pytest.mark.parametrize("written", ["{{landing}}", "{{files}}"])
def test_unset_variable_is_named(project, written):
    project.yaml("env", env={"landing": "{{files}}"})
    project.write("metadata/load/shop/t.sl.yml", TABLE.replace("t.*", written))
    (problem,) = problems_of(load_plan(project.root))
    assert problem.startswith("metadata/load/shop/t.sl.yml:4: ")
    assert problem.endswith("is not set. Define files in the environment or in an env file.")
    project.yaml("env", env={"landing": "{{files}}", "files": "t.*"})
    assert load_plan(project.root).steps["shop", "t"].table.pattern == "t.*"


def test_unquoted_variable_in_an_env_file_is_named(project):
    project.write("metadata/env.sl.yml", "env:\n  landing: {{SL_ROOT}}/in")
    with pytest.raises(ProjectError, match=r":2: has \{\{SL_ROOT\}\} without quotes"):
        load_plan(project.root)
