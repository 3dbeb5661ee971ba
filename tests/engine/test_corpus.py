"""Starlake's public projects, run on the data that they come with."""

import shutil

import pytest

from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.planning.outcomes.load_verdict import read_load_summary
from tests.projects import shared

# Rows accepted and rejected, then each transform that fails through a fault of its own.
PROJECTS = {
    "bootstrap": (71, 0, {}),
    "starbake": (212, 0, {"kpi.order_items_analysis": "customer_id"}),
    "any-engine": (100, 1, {}),
    "snowflake": (2313, 1, {}),
    # One is BigQuery SQL on a DuckDB connection; the other reads a table that has no data.
    "duckdb": (7, 1, {"sales_kpi.byseller_kpi": "syntax", "sales_kpi.byseller_kpi0": "orders"}),
}


def staged_copy(name, root):
    shutil.copytree(
        shared(f"corpus/{name}"), root, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    for folder in [root, *root.rglob("*")]:
        folder.chmod(0o755)
    project = ProjectReader(root).read()
    for domain in project.domains:
        (stage := root / "datasets/stage" / domain.name).mkdir(parents=True)
        for place in ("sample*", "datasets/incoming"):
            for file in sorted(root.glob(f"{place}/{domain.name}/*")):
                shutil.copy(file, stage)
    return project


@pytest.mark.parametrize("name", PROJECTS)
@pytest.mark.slow
def test_public_project_loads_and_transforms(name, cli):
    accepted, rejected, faults = PROJECTS[name]
    project = staged_copy(name, cli.project.root)

    assert read_load_summary(cli.ok("load").out)[1:] == (accepted + rejected, accepted, rejected)

    waiting, errors = [task.identity for task in project.tasks], {}
    while waiting != list(errors):
        waiting = list(errors) or waiting
        calls = {task: cli("transform", "--name", task) for task in waiting}
        errors = {task: call.err for task, call in calls.items() if call.code}
        waiting = waiting if errors else []
    assert errors.keys() == faults.keys()
    assert all(word in errors[task] for task, word in faults.items())


def test_public_project_with_faulty_tables_names_their_files_and_keeps_their_data(cli):
    staged_copy("bigquery", cli.project.root)

    assert "metadata/load/hr/sellers.sl.yml:10" in cli.fails("load")
    assert len(list(cli.project.root.glob("datasets/stage/*/*"))) == 4
