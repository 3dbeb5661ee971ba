"""Drives `starlake-duckdb`, `starlake-native` and their runners in this process."""

from dataclasses import dataclass

import duckdb

from starlake_dagster.engine.requests import EngineRequest
from starlake_dagster.engine_cli import main, main_native
from starlake_dagster.model.command import Command
from starlake_dagster.model.options import DagOptions
from starlake_dagster.model.table_state import TableQuery
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.planner import load_plan
from starlake_dagster.runners.in_process import InProcessRunner

LOAD = ("load", "--domains", "shop", "--tables", "items")
FULL_REFRESH = {"SL_DAGSTER_FULL_REFRESH": "1"}


@dataclass
class Call:
    code: int
    out: str
    err: str


class Log(list):
    info = warning = list.append


def duckdb_only(test):
    """Keep a test off PostgreSQL, in a module whose tests run on both databases."""
    test.duckdb_only = True
    return test


def command(project, *args, env=None, preview_rows=5, **fields):
    options = DagOptions(preview_rows=preview_rows)
    return Command(args, env or {}, options, "subject", project.root, **fields)


def attributes(**columns):
    """Each column is its type's name, or its other keys."""
    return [
        {"name": name, **(keys if isinstance(keys, dict) else {"type": keys})}
        for name, keys in columns.items()
    ]


class Driver:
    """Most tests need one table, `shop.items`, which takes every file named `items*`."""

    def __init__(self, project, monkeypatch, capsys, runner_name="duckdb"):
        self.project = project
        self.runner_name = runner_name
        self._monkeypatch = monkeypatch
        self._capsys = capsys

    def __call__(self, *args, env=None):
        with self._monkeypatch.context() as patch:
            for name, value in {"SL_ROOT": str(self.project.root), **(env or {})}.items():
                patch.setenv(name, value)
            code = (main if self.runner_name == "duckdb" else main_native)(list(map(str, args)))
        return Call(code, *self._capsys.readouterr())

    def ok(self, *args, env=None):
        call = self(*args, env=env)
        assert call.code == 0, call.err
        return call

    def fails(self, *args, env=None):
        """Return the error's text."""
        call = self(*args, env=env)
        assert call.code == 1, call.out
        return call.err

    def declare(self, columns=None, metadata=None, **keys):
        listed = attributes(**(columns or {"id": "int", "name": "string"}))
        keys = {"pattern": "items.*", "attributes": listed} | keys
        self.project.table("shop.items", metadata=metadata, **keys)

    def deliver(self, content, name="items.csv", age=600):
        return self.project.write(f"datasets/stage/shop/{name}", content, age)

    def load(self, content, name="items.csv"):
        self.deliver(content, name)
        return self.ok("load")

    def refuse(self, content, name="items.csv"):
        self.deliver(content, name)
        return self.fails("load")

    def step(self, name="shop.items", log=None, env=None, storage=None, **request):
        """Run one step as Dagster does, and return its outcome."""
        plan = load_plan(self.project.root, runner=self.runner_name)
        return InProcessRunner(self.runner_name, storage).run_step(
            plan.steps[tuple(name.split("."))],
            EngineRequest(**{"preview_rows": 5} | request),
            IncrementPlanner(plan),
            Log() if log is None else log,
            env=env,
        )

    def writes(self, *columns):
        """These columns of each entry in the journal that wrote rows."""
        written = "FROM audit.dagster_writes WHERE outcome = 'written' ORDER BY written_at"
        return self.project.rows(f"SELECT {', '.join(columns)} {written}")

    def has_table(self):
        asked = [TableQuery("shop", "items")]
        runner = InProcessRunner(self.runner_name)
        return runner.states(command(self.project, *LOAD), asked, Log())[0].exists

    def refresh(self):
        return self.ok("load", env=FULL_REFRESH)

    def fates(self):
        """The name and the fate of each delivery, by their numbers."""
        rows = self.project.rows("SELECT path, fate FROM audit.dagster_deliveries ORDER BY number")
        return [(path.rpartition("/")[2], fate) for path, fate in rows]

    def execute(self, sql):
        """Change the database behind the engine's back."""
        if self.runner_name == "native":
            self.project.rows(sql)
        else:
            with duckdb.connect(self.project.root / "datasets/duckdb.db") as database:
                database.execute(sql)

    def items(self):
        return self.project.rows("FROM shop.items ORDER BY ALL")

    def texts(self):
        query = "SET TimeZone = 'UTC'; SELECT COLUMNS(*)::VARCHAR FROM shop.items ORDER BY rowid"
        return self.project.rows(query)

    def rejected(self):
        return self.project.rows("SELECT row_number, reason FROM audit.dagster_rejected ORDER BY 1")

    def files(self, area):
        return sorted(path.name for path in self.project.root.glob(f"datasets/{area}/shop/[!.]*"))
