import json

import pytest
from click.testing import CliRunner

from starlake_dagster.cli import main
from tests.daemon import Deployment
from tests.projects import DUCKDB

PLANTED = [
    "in-connection-41",
    "in-the-url-42",
    "in-process-43",
    "in-env-file-44",
    "plain-name-45",
    "unused-46",
    "in-options-47",
]


@pytest.fixture
def leaky(project, monkeypatch, tmp_path, starlake_path):
    """A project that does its best to show its secrets."""
    for name, value in {"API_TOKEN": PLANTED[2], "PW": PLANTED[4], "SL_UNUSED": PLANTED[5]}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SL_DAGSTER_CACHE_DIR", str(tmp_path / "out/cache"))
    other = {
        "url": f"jdbc:postgresql://me:{PLANTED[1]}@db/x",
        "password": PLANTED[0],
        "sfPassword": "{{PW}}",
    }
    project.application(
        connections={"db": DUCKDB, "other": {"type": "jdbc", "options": other}},
        dagRef={"load": "d", "transform": "d"},
    )
    project.yaml("env", env={"db_password": PLANTED[3]})
    everything = "{{API_TOKEN}} {{db_password}} {{PW}}"
    project.dag(
        "d",
        SL_STARLAKE_PATH=starlake_path,
        sl_include_env_vars="*",
        stage_location="s",
        sl_incoming_file_stage="i",
    )
    project.table("shop.orders", comment=everything)
    project.write("incoming/shop/orders.csv", "id,name\n1,Alba\n")
    project.task("kpi.fine", "SELECT * FROM shop.orders")
    project.task("hot.shown", f"SELECT '{everything}' AS v", dagRef="own")
    project.task("hot.failing", f"SELECT CAST('{everything}' AS INT) AS v", dagRef="own")
    project.task("hot.unparsed", f"SELECT '{everything}' '{everything}' FROM FROM", dagRef="own")
    project.yaml(
        "transform/hot/inline", task={"sql": f"SELECT '{everything}' AS v", "dagRef": "own"}
    )
    project.write(
        "metadata/transform/hot/broken.sl.yml", "task: {sql: x, parseSQL: '{{PW}}', dagRef: own}"
    )
    project.dag("own", SL_STARLAKE_PATH=starlake_path, sl_include_env_vars="*")
    return project


def leaks(*texts):
    return [secret for secret in PLANTED if any(secret in text for text in texts)]


@pytest.mark.parametrize("runner", ["duckdb", "shell"])
@pytest.mark.slow
def test_no_secret_reaches_metadata_logs_or_errors(leaky, runner, capfd, caplog):
    deployment = Deployment(leaky.root, runner=runner)
    result = deployment.materialize(config={"kpi.fine": {"options": {"api_key": PLANTED[6]}}})
    events = repr(deployment.instance.all_logs(result.run_id))
    specs = repr([deployment.spec(name) for name in deployment.edges()])
    assert "Conversion Error" in events
    assert leaky.rows("SELECT v LIKE '%in-process-43%' FROM hot.shown") == [(True,)]
    assert leaks(events, specs, caplog.text, *capfd.readouterr()) == []


def test_no_secret_reaches_the_cache_the_commands_or_the_exports(leaky, tmp_path):
    commands = [["validate"], ["validate", "--json"], ["graph", "--json"]]
    commands += [
        ["export", "--target", target, "--outputDir", str(tmp_path / "out")]
        for target in ("airflow", "snowflake")
    ]
    printed = [
        CliRunner().invoke(main, [*command, "--root", str(leaky.root)]).output
        for command in commands
    ]
    files = {path: path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert {path.suffix for path in files} >= {".json", ".py", ".sql"}
    assert not json.loads(printed[1])["valid"]
    # SQL in a Snowflake script holds what its author put there.
    assert leaks(*printed, *(text for path, text in files.items() if path.name != "own.sql")) == []
