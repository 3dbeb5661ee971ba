"""What the real CLI did on PostgreSQL, done again to a real server while Dagster watches."""

import re

import dagster as dg
import pytest
import yaml

from starlake_dagster import RunError, RunResult, WarehouseResource
from tests.daemon import Deployment, failure_of, materialized, metadata_of
from tests.postgres.server import PASSWORD, USER
from tests.projects import CASES, ProjectFolder
from tests.warehouse_checks.support import checks_in, columns_in, everything_logged

pytestmark = pytest.mark.postgres


class Replay:
    """A runner that leaves the files, the tables and the output of a recorded command."""

    def __init__(self, name, root, database, *, has_logs=True, sees_job_id=True):
        recording = yaml.safe_load((CASES / f"postgres/{name}.yml").read_text())
        self.project, self.database = ProjectFolder(root), database
        self.has_logs, self.sees_job_id = has_logs, sees_job_id
        self.steps, self.subjects = recording["steps"], []
        self._unplayed = list(range(len(self.steps)))
        for path, content in recording["files"].items():
            self.project.write(path, content)
        if "setup_sql" in recording:
            database.rows(recording["setup_sql"])

    def put(self, index):
        for path, content in self.steps[index]["put"].items():
            self.project.write(path, content)

    def run(self, command, log):
        self.subjects.append(command.subject)
        size = 5 if command.args[0] == "load" else 3
        same = (i for i in self._unplayed if self.steps[i]["args"][:size] == [*command.args[:size]])
        if (index := next(same, None)) is None:
            return RunResult(
                output="Load summary:\nData successfully loaded from \n" * self.has_logs
            )
        self._unplayed.remove(index)
        seen = self.steps[index]["seen"]
        self._write_tables(index, command.env["SL_JOB_ID"] if self.sees_job_id else None)
        for path in self.steps[index].get("put", ()):
            (self.project.root / path).unlink()
        for path in seen["files"]:
            self.project.write(path, "moved", age=0)
        output = "\n".join([seen["stdout"], *seen["errors"]]) if self.has_logs else ""
        if seen["exit"]:
            raise RunError(f"It exited with {seen['exit']}. {output}")
        return RunResult(output=output)

    def _write_tables(self, index, job_id):
        before = self.steps[index - 1]["seen"]["tables"] if index else {}
        with self.database.connect() as connection:
            for name, table in self.steps[index]["seen"]["tables"].items():
                earlier = before.get(name, {}).get("rows")
                if earlier == table["rows"] or name == "shop.sales":
                    continue
                columns = ", ".join(f'"{n}" {kind}' for n, kind in table["columns"].items())
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name.partition('.')[0]}")
                connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
                rows = table["rows"]
                if name.startswith("audit."):
                    rows = [[job_id or row[0], *row[1:]] for row in rows[len(earlier or ()) :]]
                else:
                    connection.execute(f"TRUNCATE {name}")
                for row in rows:
                    marks = ", ".join(["%s"] * len(row))
                    connection.execute(f"INSERT INTO {name} VALUES ({marks})", row)


@pytest.fixture
def replay(tmp_path, postgres, monkeypatch):
    """The recordings' own user does not exist here, so the resource names another."""
    monkeypatch.setenv("SL_PG_PORT", str(postgres.server.port))
    monkeypatch.setenv("SL_PG_DATABASE", postgres.name)
    monkeypatch.setenv("SL_DAGSTER_WAREHOUSE_CHECKS", "true")
    monkeypatch.setenv("FOR_CHECKS", PASSWORD)

    def start(name, **how):
        cli = Replay(name, tmp_path / "project", postgres, **how)
        login = {"pg": {"user": USER, "password": dg.EnvVar("FOR_CHECKS")}}
        resources = {"warehouse": WarehouseResource(connections=login)}
        return cli, Deployment(cli.project.root, runner=cli, resources=resources)

    return start


def test_failed_expectation_is_red_by_default_and_holds_the_next_table(
    replay, postgres, monkeypatch
):
    monkeypatch.delenv("SL_DAGSTER_WAREHOUSE_CHECKS")
    cli, deployment = replay("transforms")
    result = deployment.materialize("kpi.strict", "kpi.report")
    assert not result.success
    assert checks_in(result) == [(False, "The query returned 1."), (True, "The query returned 0.")]
    shown = metadata_of(result, "kpi.strict")
    assert shown["dagster/row_count"] == 3
    assert columns_in(shown) == [("id", "integer"), ("amount", "numeric(10,2)")]
    assert "preview" not in shown
    assert PASSWORD not in everything_logged(deployment, result)

    assert "is held by the failed check" in failure_of(deployment.materialize("kpi.report"))
    assert cli.subjects == ["kpi.strict"]

    postgres.rows("DELETE FROM kpi.strict WHERE amount <= 0")
    assert deployment.materialize("kpi.report").success
    assert cli.subjects == ["kpi.strict", "kpi.report"]


def test_with_the_option_off_the_log_says_that_nothing_is_enforced(replay, monkeypatch):
    monkeypatch.setenv("SL_DAGSTER_WAREHOUSE_CHECKS", "false")
    result = replay("transforms")[1].materialize("kpi.strict")
    assert checks_in(result) == []
    assert "are not enforced" in metadata_of(result, "kpi.strict")["warnings"]


def test_lenient_expectations_only_warn_and_a_sql_error_does_not_pass(replay):
    result = replay("transforms")[1].materialize("kpi.lenient")
    assert result.success
    (amount, nope) = checks_in(result)
    assert amount == (False, "The query returned 1.")
    assert nope == (False, 'column "nope" does not exist')


@pytest.mark.parametrize(
    "how", [{}, {"has_logs": False}, {"has_logs": False, "sees_job_id": False}], ids=str
)
def test_overwrite_that_ends_with_a_file_of_bad_rows_is_red_until_one_is_good(
    replay, postgres, how
):
    cli, deployment = replay("two-files-last-bad", **how)
    cli.put(0)
    result = deployment.materialize("shop.stock")
    assert materialized(result) == []
    assert "All 2 row(s) of stock-2.csv were rejected. The table is now empty." in failure_of(
        result
    )
    assert "stay loaded" not in failure_of(result)

    # A schedule that finds no file does not turn the empty table green.
    tick = deployment.materialize("shop.stock", tags={"dagster/schedule_name": "nightly"})
    assert "has been empty since a load failed" in failure_of(tick)

    def corrected(command, log):
        postgres.rows("INSERT INTO shop.stock VALUES (1, 'a', now())")
        postgres.rows(
            f"INSERT INTO audit.audit SELECT '{command.env['SL_JOB_ID']}', 'file:/stock-3.csv', "
            "domain, schema, true, 1, 1, 0, timestamp, 1, message, step, '', '', timestamp "
            "FROM audit.audit LIMIT 1"
        )
        return RunResult()

    cli.run = corrected
    shown = metadata_of(deployment.materialize("shop.stock"), "shop.stock")
    assert (shown["files"], shown["dagster/row_count"]) == ("stock-3.csv", 1)


def test_emptied_table_is_red_even_with_no_audit_table(replay, monkeypatch):
    monkeypatch.setenv("SL_AUDIT_ACTIVE", "false")
    cli, deployment = replay("two-files-last-bad")
    cli.put(0)
    failure = failure_of(deployment.materialize("shop.stock"))
    assert "The table is empty, though 4 row(s) were accepted" in failure


@pytest.mark.parametrize("name", ["bad-row-default", "bad-row-native"])
def test_audit_table_gives_the_counts_that_the_lost_log_had(replay, name):
    cli, deployment = replay(name, has_logs=False)
    cli.put(0)
    step = cli.steps[0]
    asset = f"{step['args'][2]}.{step['args'][4]}"
    shown = metadata_of(deployment.materialize(asset), asset)
    printed = re.search(r"records: (\d+)\nAccepted: (\d+)\nRejected: (\d+)", step["seen"]["stdout"])
    counts = [shown[f"rows_{each}"] for each in ("read", "accepted", "rejected")]
    assert counts == [int(each) for each in printed.groups()]
    assert shown["dagster/row_count"] == len(step["seen"]["tables"][asset]["rows"])
    assert "unverified" not in shown


def test_load_expectations_block_and_a_written_file_is_not_asked_for_again(replay):
    cli, deployment = replay("load-expectations", has_logs=False)
    cli.put(0)
    result = deployment.materialize("shop.strict")
    assert (result.success, checks_in(result)) == (False, [(False, "The query returned 1.")])

    cli.put(1)
    failure = failure_of(deployment.materialize("shop.lenient"))
    assert "The rows of lenient-1.csv are in the table, so do not deliver it again" in failure
    ingesting = cli.project.root / "datasets/ingesting/shop/lenient-1.csv"
    ingesting.rename(cli.project.root / "datasets/archive/shop/lenient-1.csv")
    shown = metadata_of(deployment.materialize("shop.lenient"), "shop.lenient")
    assert (shown["files"], shown["dagster/row_count"]) == ("lenient-1.csv", 1)
