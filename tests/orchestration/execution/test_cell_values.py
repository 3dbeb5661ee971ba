"""`preview_rows` decides whether any value of a cell reaches Dagster's log."""

import pytest

from tests.daemon import Deployment

MACRO = "{% macro none(test) %}SELECT count(*) FROM sl_this WHERE {{ test }}{% endmacro %}"
VALUES = ("Quillon", "Brisa", "Zephyr", "Ximena")


def logged(project, **options):
    """Load and transform rows that fail in several ways, and return all that Dagster stores."""
    project.dag("d", runner="native", **options)
    project.write("metadata/expectations/m.j2", MACRO)
    tests = ("id = 1", "CAST(name AS INT) = 1")
    checks = [{"expect": f"none('{test}')", "failOnError": False} for test in tests]
    project.table("shop.orders", expectations=checks), project.table("shop.headless")
    project.write("incoming/shop/orders.csv", "id,name\n1,Quillon\n2,Quillon\nBrisa,Zephyr\n")
    project.write("incoming/shop/headless.csv", "1,Ximena\n")
    project.task("a.cast", "SELECT CAST(name AS INT) AS n FROM shop.orders")
    keyed = {"type": "UPSERT_BY_KEY", "key": ["name"]}
    project.task("a.twice", "SELECT id, name FROM shop.orders", writeStrategy=keyed)
    deployment = Deployment(project.root)
    return "\n".join(map(str, deployment.instance.all_logs(deployment.materialize().run_id)))


def assert_only_places_and_rules(text):
    assert [value for value in VALUES if value in text] == []
    assert "orders.csv, row 3: id is not" in text.replace("\\", "")
    assert "SELECT * FROM audit.dagster_rejected WHERE" in text.replace("\\", "")


def test_local_file_shows_values_by_default(project):
    project.application(dagRef={"load": "d", "transform": "d"})
    text = logged(project)
    assert all(value in text for value in VALUES[:3])


def test_no_value_is_logged_with_no_preview_rows(project):
    project.application(dagRef={"load": "d", "transform": "d"})
    assert_only_places_and_rules(logged(project, preview_rows=0))


@pytest.mark.postgres
def test_no_value_leaves_a_warehouse_by_default(project, postgres):
    connection = {"type": "jdbc", "options": postgres.options}
    project.application(connections={"db": connection}, dagRef={"load": "d", "transform": "d"})
    assert_only_places_and_rules(logged(project))
