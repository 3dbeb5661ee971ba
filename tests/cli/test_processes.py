"""Each command as a user runs it: a process of its own, on DuckDB and on PostgreSQL."""

import json
import subprocess

import pytest

from tests.cli.running import command_line, process, slow_on_both_databases
from tests.projects import ProjectFolder

DAILY = (
    "SELECT day, count(*) AS n FROM shop.orders WHERE day >= DATE '{{sl_start_day}}' "
    "AND day < DATE '{{sl_end_day}}' AND id > %d GROUP BY day"
)
BY_DAY = {"schedule": "daily", "writeStrategy": {"type": "DELETE_THEN_INSERT", "key": ["day"]}}


@pytest.fixture
def shop(project):
    project.dag("d", runner="native")
    project.dag("days", runner="native", start_date="2026-06-01", partitioned="true")
    project.application(dagRef={"load": "d", "transform": "d"})
    project.table("shop.orders", {"id": "int", "day": "date"})
    project.task("kpi.daily", DAILY % 0, dagRef="days", **BY_DAY)
    project.task("kpi.total", "SELECT CAST(sum(n) AS INT) AS n FROM kpi.daily")
    project.write("incoming/shop/orders-1.csv", "id,day\n1,2026-06-01\n2,2026-06-02\n")
    project.write("incoming/shop/orders-2.csv", "id,day\n3,2026-06-02\n4,2026-06-03\n", age=300)
    return project


def as_json(project, *arguments, **settings):
    return json.loads(process(project, *arguments, "--json", **settings).stdout)


def as_reader(project):
    """From now on, connect as a role that may read production and create schemas of its own."""
    name, schemas = f"reader_{project.database.name}", "shop, kpi, audit"
    project.rows(
        f"CREATE ROLE {name} LOGIN PASSWORD 'dummy-password';"
        f"GRANT CREATE ON DATABASE {project.database.name} TO {name};"
        f"GRANT USAGE ON SCHEMA {schemas} TO {name};"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schemas} TO {name}"
    )
    options = project.database.options | {"user": name, "password": "dummy-password"}
    connections = {"db": {"type": "jdbc", "options": options}}
    project.application(dagRef={"load": "d", "transform": "d"}, connections=connections)


@slow_on_both_databases
def test_change_is_built_in_a_branch_compared_and_dropped(shop, runner_name, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    days = ("--from", "2026-06-01", "--to", "2026-06-03")
    results = as_json(shop, "run", *days, DAGSTER_HOME=str(home))
    assert [(each["table"], each["rows"]) for each in results] == [
        ("shop.orders", 4),
        ("kpi.daily", 3),
        ("kpi.total", 1),
    ]
    history = {file: file.read_bytes() for file in home.rglob("*.db")}
    assert history
    if runner_name == "native":
        as_reader(shop)
    git = "git init -q && git add metadata && git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(git, shell=True, cwd=shop.root, check=True)

    shop.task("kpi.daily", DAILY % 2, dagRef="days", **BY_DAY)
    assert as_json(shop, "preview", "kpi.daily", "--from", "2026-06-02", "--to", "2026-06-02") == [
        {"day": "2026-06-02", "n": 1}
    ]
    changed = process(shop, "changed", "--since", "HEAD").stdout
    done = process(shop, "run", changed, "--branch", "pr7", DAGSTER_HOME=str(home))
    assert "2 tables in the branch pr7: 2 written." in done.stdout
    assert as_json(shop, "query", "SELECT n FROM kpi.total", "--branch", "pr7") == [{"n": 2}]

    def differences(branch):
        diffs = as_json(shop, "diff", "--branch", branch)
        return [(d["table"], d["added"], d["removed"], d["changed"]) for d in diffs]

    assert differences("pr7") == [("kpi.daily", 0, 1, 1), ("kpi.total", 1, 1, 0)]
    process(
        shop, "run", "+kpi.daily", "--branch", "pr8", "--from", "2026-06-02", "--to", "2026-06-02"
    )
    assert differences("pr8") == [("kpi.daily", 0, 0, 1), ("shop.orders", 0, 0, 0)]

    process(shop, "branches", "--drop", "pr7")
    assert [each["branch"] for each in as_json(shop, "branches")] == ["pr8"]
    assert shop.rows("FROM kpi.total") == [(4,)]
    assert {file: file.read_bytes() for file in home.rglob("*.db")} == history


@slow_on_both_databases
def test_delivery_is_withdrawn_and_a_dry_run_says_what_is_owed(shop):
    process(shop, "run", "--from", "2026-06-01", "--to", "2026-06-03")
    process(shop, "deliveries", "shop.orders", "--withdraw", "2")
    listed = as_json(shop, "deliveries", "shop.orders")
    assert [(d["number"], d["file"], d["fate"]) for d in listed] == [
        (1, "orders-1.csv", "loaded"),
        (2, "orders-2.csv", "withdrawn"),
    ]

    assert "shop.orders" in process(shop, "run", "kpi.daily", "--dry-run").stdout
    assert shop.rows("FROM kpi.total") == [(4,)]
    process(shop, "run", "kpi.*")
    assert shop.rows("FROM kpi.total") == [(2,)]


@pytest.mark.slow
def test_failure_is_a_few_lines_and_a_closed_pipe_is_quiet(shop):
    shop.task("kpi.total", "SELECT nothing FROM shop.orders")
    failed = process(shop, "run", "+kpi.total", code=1)
    assert "metadata/transform/kpi/total.sql:1: " in failed.stderr
    assert len((failed.stdout + failed.stderr).splitlines()) < 8

    many = command_line("query", "FROM range(100000)", "--limit", 0)
    piped = ["sh", "-c", '"$@" | head -n 1', "sh", *many]
    done = subprocess.run(piped, cwd=shop.root, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("range\n", "")


@slow_on_both_databases
def test_empty_project_writes_the_database_that_its_connection_names(
    project, runner_name, tmp_path
):
    new = ProjectFolder.__new__(ProjectFolder)
    new.root, env = tmp_path / "new", {}
    if runner_name == "native":
        options, database = project.database.options, project.database
        env = {"PGHOST": "127.0.0.1", "PGPORT": str(database.server.port)}
        env |= {"PGDATABASE": database.name, "PGUSER": options["user"]}
        env |= {"PGPASSWORD": options["password"]}
    process(project, "init", new.root, "--database", "postgres" if env else "duckdb")
    sample = new.write("datasets/incoming/shop/orders.csv", "id,name\n1,a\n")
    process(new, "infer", sample, "--domain", "shop", **env)
    if env:
        assert "Set each variable that it uses" in process(new, "run", code=1).stderr
    process(new, "run", **env)

    assert (project if env else new).rows("FROM shop.orders") == [(1, "a")]
    assert (new.root / "datasets/duckdb.db").exists() != bool(env)
    for file in (".gitignore", ".dockerignore"):
        assert ".dagster_home" in (new.root / file).read_text().split()
