"""What expectations wait for, and the checks that are made from declared keys."""

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from starlake_dagster.planning.planner import load_plan
from starlake_dagster.sql.expectations import may_read_other_tables
from tests.projects import EXAMPLE, problems_of

MACROS = """
{% macro known(c, other) %}SELECT count(*) FROM sl_this WHERE {{ c }} NOT IN (FROM {{ other }}){% endmacro %}
{% macro filled(c) %}SELECT count(*) FROM sl_this WHERE {{ c }} IS NULL{% endmacro %}
{% macro with_comma() %}SELECT count(*) FROM sl_this, z.shops{% endmacro %}
{% macro delegating() %}{{ known('id', 'z.shops') }}{% endmacro %}
{% macro broken() %}SELECT FROM FROM{% endmacro %}
"""


def plan_with(project, call, shops="SELECT 1 AS id", **keys):
    project.write("metadata/expectations/all.j2", MACROS)
    project.task("a.bills", "SELECT 1 AS id", expectations=[{"expect": call}])
    project.task("z.shops", shops, **keys)
    return load_plan(project.root)


@pytest.mark.parametrize(
    "call",
    [
        "known('id', 'z.shops')",
        "known('id', 'shops')",
        "with_comma()",
        "delegating()",
        "filled('(SELECT max(id) FROM z.shops)')",
    ],
)
def test_expectation_waits_for_the_table_it_reads_and_is_not_triggered_by_it(project, call):
    plan = plan_with(project, call)
    bills = plan.steps["a", "bills"]
    assert (bills.awaited, bills.upstream, plan.problems) == ((("z", "shops"),), (), ())
    assert list(plan.steps) == [("z", "shops"), ("a", "bills")]


def test_expectation_on_a_downstream_table_makes_no_cycle(project):
    plan = plan_with(project, "known('id', 'z.shops')", shops="FROM a.bills")
    assert plan.steps["a", "bills"].awaited == ()
    (warning,) = problems_of(plan, "warning")
    assert warning.endswith("Move it to z.shops, or set failOnError: false.")


def test_two_tables_that_check_each_other_make_no_cycle(project):
    back = [{"expect": "known('id', 'a.bills')"}]
    plan = plan_with(project, "known('id', 'z.shops')", expectations=back)
    assert [len(step.awaited) for step in plan.steps.values()] == [0, 1]


def test_expectation_that_cannot_be_analysed_is_reported(project):
    (warning,) = problems_of(plan_with(project, "broken()"), "warning")
    assert "the expectation broken() waits for no table" in warning


def test_plain_expectations_are_not_rendered_when_a_project_loads():
    templates = load_plan(EXAMPLE).project.templates
    assert not may_read_other_tables("is_unique('trip_id')", templates)


@pytest.mark.parametrize(
    ("written", "target"),
    [
        ("shops", '"raw.shops", "code"'),
        ("raw.shops", '"raw.shops", "code"'),
        ("shops.id", '"raw.shops", "id"'),
        ("raw.shops.id", '"raw.shops", "id"'),
        ("ext.shops.id", '"ext.shops", "id"'),
    ],
)
def test_each_form_of_foreign_key(project, written, target):
    project.dag("d", key_checks=True), project.application(dagRef={"load": "d"})
    project.table("raw.shops", {"id": "int", "code": "string"}, primaryKey=["code"])
    project.table("raw.bills", attributes=[{"name": "shop", "foreignKey": written}])
    (check,) = load_plan(project.root).steps["raw", "bills"].expectations
    assert (check.expect, check.fail_on_error) == (f'sl_foreign_key("shop", {target})', False)


def test_foreign_key_to_no_table_is_a_warning(project):
    project.dag("d", key_checks=True), project.application(dagRef={"load": "d"})
    project.table("raw.bills", attributes=[{"name": "shop", "foreignKey": "nowhere"}])
    (warning,) = problems_of(load_plan(project.root), "warning")
    assert "the foreignKey of shop, nowhere, names no table" in warning


def test_declared_keys_become_checks_that_warn(project):
    project.dag("d", key_checks=True, runner="duckdb")
    project.application(dagRef={"transform": "d"})
    project.task("z.shops", 'SELECT 1 AS "order", 1 AS "the day"', primaryKey=["order", "the day"])
    shop = [{"name": "shop", "foreignKey": "z.shops.order"}]
    rows = "FROM (VALUES (1, 1), (1, NULL), (NULL, 7)) AS t(id, shop)"
    project.task("a.bills", rows, primaryKey=["id"], attributes=shop)
    job = build_definitions(project.root).resolve_implicit_global_asset_job_def()
    run = job.execute_in_process()
    checks = {each.check_name: each for each in run.get_asset_check_evaluations()}
    assert run.success
    found = {name: (c.passed, c.description.split(" Among")[0]) for name, c in checks.items()}
    assert found == {
        "sl_primary_key_order_the_day": (True, "The query returned 0."),
        "sl_primary_key_id": (False, "The query returned 2."),
        "sl_foreign_key_shop_z_shops_order": (False, "The query returned 1."),
    }
    assert {each.severity for each in checks.values()} == {dg.AssetCheckSeverity.WARN}
