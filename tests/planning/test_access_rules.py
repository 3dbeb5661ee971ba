"""A restriction that a runner would not put in force stops its step, and only its step."""

import pytest

from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.planning.planner import plan_project
from starlake_dagster.planning.validation.run_errors import run_errors
from tests.projects import DUCKDB

POSTGRES = {"type": "jdbc", "options": {"url": "jdbc:postgresql://127.0.0.1:9/shop"}}
SNOWFLAKE = {"type": "jdbc", "options": {"url": "jdbc:snowflake://127.0.0.1:9"}}
RLS = {"rls": [{"name": "own", "predicate": "id = 1", "grants": ["user:ann"]}]}
MASKED = {"attributes": [{"name": "id", "accessPolicy": "PII"}]}


def planned(project, connection, runner, keys):
    project.application(connections={"db": connection})
    project.table("shop.items", **keys)
    project.task("mart.pay", "SELECT 1 AS id", **keys)
    project.task("mart.other", "SELECT 1 AS id")
    return plan_project(ProjectReader(project.root, environ={}).read(), runner=runner)


@pytest.mark.parametrize(
    ("connection", "runner", "keys", "is_refused"),
    [
        (POSTGRES, "shell", RLS, True),
        (SNOWFLAKE, "shell", RLS, True),
        (POSTGRES, "shell", MASKED, True),
        (POSTGRES, "native", MASKED, True),
        (POSTGRES, "native", RLS, False),
        (POSTGRES, "duckdb", RLS | MASKED, False),
        (DUCKDB, "shell", RLS | MASKED, False),
        ({"type": "bigquery"}, "shell", RLS | MASKED, False),
    ],
)
def test_restriction_is_refused_where_nothing_applies_it(
    project, connection, runner, keys, is_refused
):
    steps = planned(project, connection, runner, keys).steps

    refused = {key for key, step in steps.items() if step.problems}
    assert refused == ({("shop", "items"), ("mart", "pay")} if is_refused else set())


def test_grant_that_the_cli_would_not_make_is_a_warning(project):
    plan = planned(project, POSTGRES, "shell", {"acl": [{"role": "SELECT", "grants": ["user:a"]}]})

    found = [each for each in run_errors(plan) if "grants nothing for acl" in each.cause]
    assert [each.severity for each in found] == ["warning"] * 2
    assert not any(step.problems for step in plan.steps.values())
