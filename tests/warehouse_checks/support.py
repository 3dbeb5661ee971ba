"""A project whose tables a stand-in for the Starlake CLI writes, and what Dagster says of them."""

import re

from starlake_dagster import RunResult
from tests.daemon import Deployment
from tests.projects import ProjectFolder

MACROS = """
{% macro is_positive(column) %}SELECT count(*) FROM sl_this WHERE {{ column }} <= 0{% endmacro %}
{% macro as_written(sql) %}{{ sql }}{% endmacro %}
"""


class ScriptedCli:
    """A runner that calls `actions[subject]` with the command. That may return the CLI's output."""

    def __init__(self, **actions):
        self.actions = {name.replace("__", "."): action for name, action in actions.items()}
        self.subjects = []

    def run(self, command, log):
        self.subjects.append(command.subject)
        output = self.actions.get(command.subject, lambda _: None)(command)
        return RunResult(output=output if isinstance(output, str) else "")


def checked_project(root, connection, *calls, options=None, **settings):
    """`kpi.sales` has these blocking expectations, `kpi.report` reads it, and `shop.stock` is a load."""
    project = ProjectFolder(
        root,
        connections={"db": connection},
        dagRef={"load": "checked", "transform": "checked"},
        **settings,
    )
    options = {"warehouse_checks": True, "preview_rows": 5, **(options or {})}
    project.dag("checked", filename="{{domain}}.py", **options)
    project.write("metadata/expectations/checks.j2", MACROS)
    project.table("shop.stock", metadata={"writeStrategy": {"type": "APPEND"}})
    project.task("kpi.sales", "SELECT 1 AS amount", expectations=[{"expect": c} for c in calls])
    project.task("kpi.report", "SELECT sum(amount) AS total FROM kpi.sales")
    return project


def deploy(project, cli, overrides=None, instance=None):
    from starlake_dagster import WarehouseResource

    resources = {"warehouse": WarehouseResource(connections=overrides)} if overrides else {}
    return Deployment(project.root, instance, runner=cli, resources=resources)


def checks_in(result):
    """Whether each expectation passed, with its description up to the rows, in the order of names."""
    evaluations = sorted(result.get_asset_check_evaluations(), key=lambda each: each.check_name)
    return [
        (
            each.passed,
            re.split(r" Among those rows| To see some of those rows", each.description)[0],
        )
        for each in evaluations
        if each.check_name != "all_rows_are_loaded"
    ]


def columns_in(metadata):
    return [(each.name, each.type) for each in metadata["dagster/column_schema"].columns]


def everything_logged(deployment, result):
    return "\n".join(map(str, deployment.instance.all_logs(result.run_id)))
