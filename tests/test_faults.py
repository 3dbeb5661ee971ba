"""Each small project in cases/faults.yml and cases/more-faults.yml gives its right result.

A case has `files` and `steps`, and with `database: postgres` it runs on the native runner. A step
names a method of `Scenario`, and `expect` is what that must give. A step with `or_refused` may give
something else if the last run failed with a message that matches. A warning excuses nothing.
"""

import json
import logging
import re
import subprocess

import dagster as dg
import duckdb
import pytest
import yaml
from click.testing import CliRunner

from starlake_dagster import build_definitions
from starlake_dagster.cli import main
from tests.postgres.server import PASSWORD, USER
from tests.projects import CASES, ProjectFolder

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# Each kind of step, with what it must give if it has no `expect`.
STEPS = {"materialize": True, "command": 0} | dict.fromkeys(
    ("write", "parquet", "commit", "output", "query", "sql", "parents")
)


class Scenario:
    """Has a method for each kind of step. `said` and `refused` describe the last run."""

    def __init__(self, root, instance, dropped_edges, postgres):
        self._project = ProjectFolder(root)
        (root / "metadata/application.sl.yml").unlink()
        self._instance = instance
        self._dropped_edges = dropped_edges
        self._postgres = postgres
        self.said, self.refused = "", False

    def write(self, files):
        for path, text in files.items():
            self._project.write(path, text)

    def parquet(self, queries):
        draft = self._project.root.parent / "draft.parquet"
        for path, query in queries.items():
            duckdb.connect().sql(query).write_parquet(str(draft))
            self._project.write(path, draft.read_bytes())

    def commit(self, message):
        git = ["git", "-c", "user.name=Case", "-c", "user.email=case@example.com"]
        for words in (["init"], ["add", "--all"], ["commit", "--message", message]):
            subprocess.run([*git, *words], cwd=self._project.root, check=True, capture_output=True)

    def materialize(self, assets, tags=None):
        selection = None if assets == "all" else [dg.AssetKey(a.split(".")) for a in assets]
        job = self._definitions().resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(
            QUIET,
            instance=self._instance,
            asset_selection=selection,
            raise_on_error=False,
            tags=tags,
        )
        entries = [e for e in self._instance.all_logs(result.run_id) if not e.is_dagster_event]
        warnings = [entry.user_message for entry in entries if entry.level >= logging.WARNING]
        errors = [e.step_failure_data.error.message for e in result.all_events if e.is_step_failure]
        self.said, self.refused = "\n".join(warnings + errors), not result.success
        return result.success

    def command(self, words, env=None):
        return self._invoke(words, env).exit_code

    def output(self, words, env=None):
        return self._invoke(words, env).stdout.strip()

    def query(self, sql):
        with self._connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            try:
                rows = connection.execute(sql).fetchall()
            except Exception as error:
                return str(error)
        return json.loads(json.dumps(rows, default=str))

    def sql(self, statements):
        with self._connect() as connection:
            connection.execute(statements)

    def parents(self, asset):
        self.command(["starlake-dagster", "validate"])
        graph = self._definitions().resolve_asset_graph()
        return sorted(map(dotted, graph.get(dg.AssetKey(asset.split("."))).parent_keys))

    def _invoke(self, words, env):
        assert words[0] == "starlake-dagster"
        env = {"SL_ROOT": str(self._project.root), **(env or {})}
        result = CliRunner().invoke(main, words[1:], env=env, catch_exceptions=False)
        self.said, self.refused = result.output, result.exit_code != 0
        return result

    def _connect(self):
        if self._postgres:
            return self._postgres.connect()
        return duckdb.connect(self._project.root / "datasets/duckdb.db")

    def _definitions(self):
        def without_edges(spec, asset):
            dropped = self._dropped_edges.get(asset.name, ())
            kept = [dep for dep in spec.deps if dotted(dep.asset_key) not in dropped]
            return spec.replace_attributes(deps=kept)

        return build_definitions(
            self._project.root,
            runner="native" if self._postgres else "duckdb",
            translator=without_edges if self._dropped_edges else None,
        )


def dotted(key):
    return ".".join(key.path)


def cases(file, *marks):
    for case in yaml.safe_load((CASES / file).read_text(encoding="utf-8")):
        lane = [pytest.mark.postgres] if case.get("database") == "postgres" else marks
        yield pytest.param(case, id=case["id"], marks=lane)


@pytest.fixture
def database(case, request, monkeypatch):
    """The case's PostgreSQL database, which the PG variables then name, or None."""
    if case.get("database") != "postgres":
        return None
    postgres = request.getfixturevalue("postgres")
    place = {"PGHOST": "127.0.0.1", "PGPORT": postgres.server.port, "PGDATABASE": postgres.name}
    for name, value in (place | {"PGUSER": USER, "PGPASSWORD": PASSWORD}).items():
        monkeypatch.setenv(name, str(value))
    return postgres


@pytest.mark.parametrize(
    "case", [*cases("faults.yml"), *cases("more-faults.yml", pytest.mark.slow)]
)
def test_case_gives_the_right_result(case, database, tmp_path, monkeypatch):
    root = tmp_path.resolve() / "project"
    with dg.DagsterInstance.ephemeral() as instance:
        scenario = Scenario(root, instance, case.get("drop_edges", {}), database)
        monkeypatch.chdir(root)
        scenario.write(case["files"])
        for step in case["steps"]:
            (action,) = step.keys() & STEPS.keys()
            options = {name: step[name] for name in step.keys() & {"tags", "env"}}
            given = getattr(scenario, action)(step[action], **options)
            expected = step.get("expect", STEPS[action])
            if given != expected and "or_refused" in step and scenario.refused:
                if re.search(step["or_refused"], scenario.said):
                    break
            assert given == expected, f"{case['about']}\n{scenario.said}"
