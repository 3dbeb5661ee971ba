"""What the state machine acts on: a project, its database, and runs that may come to grief."""

import os
import shutil
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime, time, timedelta, timezone
from functools import partial
from unittest import mock

import dagster as dg
import duckdb
from hypothesis import note

from starlake_dagster import build_definitions
from starlake_dagster.engine.journal import Journal
from starlake_dagster.engine.loads import book
from starlake_dagster.engine.transforms import step as transform_step
from starlake_dagster.orchestration import tags
from starlake_dagster.runners.in_process import InProcessRunner
from tests.daemon import Deployment, Killed, key, killed_after_commit
from tests.orchestration.state_machine.model import (
    START,
    TRANSFORMS,
)
from tests.projects import ProjectFolder

MACRO = "{% macro positive(c) %}SELECT count(*) FROM sl_this WHERE {{ c }} <= 0{% endmacro %}"
SCHEMAS = ("shop", "kpi", "audit")
NO_MISHAP = (None, 0)


def file_text(sales):
    return "id,day,amount\n" + "".join(f"{s.id},{s.day},{s.amount}\n" for s in sales)


def quick_instance():
    """An instance in memory that leaves out the events which nothing here reads."""
    instance = dg.DagsterInstance.ephemeral()
    store = instance.handle_new_event

    def store_if_read(event, **arguments):
        kind = event.dagster_event_type.value if event.dagster_event else ""
        if kind.startswith(("ASSET_", "PIPELINE_")):
            store(event, **arguments)

    instance.handle_new_event = store_if_read
    return instance


class Clock:
    """The time of the sensors and of the engine, which only the machine moves on."""

    def __init__(self):
        self.now = datetime.combine(START, time(9), timezone.utc)

    def moment(self):
        return self.now

    def time(self):
        self.sleep(0.01)
        return self.now.timestamp()

    def sleep(self, seconds):
        self.now += timedelta(seconds=seconds)


class Shop:
    """One sequence's project on DuckDB. Closing `cleanup` removes all that it made."""

    runner = "duckdb"
    # All sequences of a search share these. `seen` counts what they reached.
    root = instance = definitions = seen = None

    def __init__(self):
        super().__init__()
        self.cleanup, self.clock = ExitStack(), Clock()
        self.cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
        self.cleanup.callback(self.instance.wipe)
        self.cleanup.enter_context(mock.patch.object(tags, "now", self.clock.moment))
        for module in (book, transform_step):
            self.cleanup.enter_context(mock.patch.object(module, "time", self.clock))
        self.files = 0

    # The project and its database.

    def new_project(self):
        project = ProjectFolder(self.root)
        self.database = self.cleanup.enter_context(duckdb.connect(self.root / "datasets/duckdb.db"))
        return project

    def query(self, sql):
        try:
            return self.database.execute(sql).fetchall()
        except duckdb.CatalogException:
            return []

    def write_project(self, shape, strategy, redelivery):
        project = self.project = self.new_project()
        project.application(dagRef={"load": "load", "transform": "refresh"})
        project.dag("load", pre_load_strategy="imported")
        project.dag("refresh", min_timedelta_between_runs=0)
        project.dag("nightly", start_date=str(START), partitioned=shape.is_partitioned)
        project.write("metadata/expectations/checks.j2", MACRO)
        columns = {"id": "int", "day": "date", "amount": "int"}
        attributes = [{"name": name, "type": kind} for name, kind in columns.items()]
        attributes.append({"name": "loaded_at", "type": "timestamp", "script": "current_timestamp"})
        metadata = {"writeStrategy": {"type": strategy, "key": ["id"], "timestamp": "day"}}
        metadata |= {"sink": {"options": {"redelivery": redelivery}}} if redelivery else {}
        checks = [{"expect": "positive('amount')"}]
        project.table("shop.sales", None, metadata, attributes=attributes, expectations=checks)
        if "kept" in shape.transforms:
            project.table("shop.stock", columns, {"writeStrategy": {"type": "OVERWRITE"}})
            self.query("CREATE SCHEMA other; CREATE TABLE other.rows (id INT, day DATE)")
        middle = [f"kpi.{name}" for name in ("copy", "view") if name in shape.transforms]
        self.sources = {}
        for name in shape.transforms:
            each = TRANSFORMS[name]
            self.sources[name] = each.reads or next(iter(middle), "shop.sales")
            nightly = {"schedule": "daily", "dagRef": "nightly"} if each.is_nightly else {}
            sql = each.sql.replace("{}", self.sources[name])
            project.task(f"kpi.{name}", sql, **each.keys, **nightly)

    def deploy(self, shape, strategy, redelivery):
        self.shape = shape
        variant = (shape, strategy, redelivery)
        self.write_project(*variant)
        if variant not in self.definitions:
            self.definitions[variant] = build_definitions(self.root, runner=self.runner)
        self.deployment = Deployment(self.definitions[variant], self.instance)
        self.cleanup.enter_context(InProcessRunner().session())
        self.assets = ["shop.sales", *(f"kpi.{name}" for name in shape.transforms)]
        self.has_nights = any(TRANSFORMS[name].is_nightly for name in shape.transforms)

    def rows(self, table, columns="*"):
        return sorted(self.query(f"SELECT {columns} FROM {table}"))

    def tables(self, *schemas):
        listed = ", ".join(f"'{schema}'" for schema in schemas)
        found = self.query(
            "SELECT table_schema || '.' || table_name FROM information_schema.tables "
            f"WHERE table_schema IN ({listed}) AND table_type = 'BASE TABLE'"
        )
        return {name for (name,) in found}

    @contextmanager
    def undone_by_a_restore(self):
        """Put the database back as it was before the block. Dagster and the archive go on."""
        copies = {name: f"backup.{name.replace('.', '_')}" for name in self.tables(*SCHEMAS)}
        self.query("CREATE SCHEMA backup")
        for name, copy in copies.items():
            self.query(f"CREATE TABLE {copy} AS TABLE {name}")
        yield
        for name in self.tables(*SCHEMAS) - copies.keys():
            self.query(f"DROP TABLE {name}")
        for name, copy in copies.items():
            self.query(f"DELETE FROM {name}; INSERT INTO {name} TABLE {copy}")
        self.query("DROP SCHEMA backup CASCADE")

    def land(self, name, sales):
        self.files += 1
        self.clock.sleep(60)
        file = self.project.write(f"incoming/shop/{name}", file_text(sales))
        os.utime(file, (self.clock.now.timestamp(),) * 2)

    def waiting(self, pattern="sales*"):
        folders = ("incoming", "datasets/stage", "datasets/ingesting")
        return [file for each in folders for file in (self.root / each).glob(f"shop/{pattern}")]

    # Runs.

    @contextmanager
    def overtaken(self, victim, launch):
        """Let the same run start and end just before a step of this one takes its table."""
        run_step = InProcessRunner.run_step

        def rival_first(runner, step, *arguments, **keywords):
            if step.name == victim:
                with mock.patch.object(InProcessRunner, "run_step", run_step):
                    launch()
            return run_step(runner, step, *arguments, **keywords)

        with mock.patch.object(InProcessRunner, "run_step", rival_first):
            yield

    @contextmanager
    def killed_before_commit(self, victim):
        add_write = Journal.add_write

        def write_then_die(journal, *arguments, **keywords):
            written = add_write(journal, *arguments, **keywords)
            if ".".join(journal.table) == victim:
                raise Killed
            return written

        with mock.patch.object(Journal, "add_write", write_then_die), suppress(Killed):
            yield

    def run(self, launch, assets, mishap=NO_MISHAP):
        """Launch one run with its mishap. Return the run, and the assets that it turned green."""
        kind, victim = mishap[0], assets[mishap[1] % len(assets)]
        self.clock.sleep(60)
        with {
            "killed before": lambda: self.killed_before_commit(victim),
            "killed after": lambda: killed_after_commit(victim),
            "overtaken": lambda: self.overtaken(victim, launch),
            None: nullcontext,
        }[kind]():
            launch()
        run = self.instance.get_runs(limit=2 if kind == "overtaken" else 1)[-1]
        events = self.instance.get_records_for_run(
            run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION
        ).records
        green = {".".join(each.asset_key.path) for each in events}
        note(f"  {run.job_name} {assets} {kind or ''}: {run.status.value}, wrote {sorted(green)}")
        self.seen.update({"runs": 1, "failed runs": not run.is_success, kind or "plain runs": 1})
        return run, green

    def by_hand(self, assets, mishap=NO_MISHAP, first_day=0, days=1, **arguments):
        if self.shape.is_partitioned and any(name.startswith("kpi.") for name in assets):
            nights = (self.clock.now.date() - START).days
            first = first_day % nights
            ends = (START + timedelta(days=n) for n in (first, min(first + days, nights) - 1))
            names = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
            arguments["tags"] = arguments.get("tags", {}) | dict(
                zip(names, map(str, ends), strict=True)
            )
        launch = partial(self.deployment.launch, "__ASSET_JOB", set(map(key, assets)), **arguments)
        return self.run(launch, assets, mishap)

    def execute(self, requests, mishap=NO_MISHAP):
        for request in requests:
            arguments = (request.job_name, request.asset_selection, request.run_config)
            launch = partial(self.deployment.launch, *arguments, tags=request.tags)
            chosen = [".".join(each.path) for each in request.asset_selection or ()]
            self.run(
                launch, sorted(chosen) or self.deployment.selection_of(request.job_name), mishap
            )
        return bool(requests)

    def tick(self, sensor, mishap=NO_MISHAP):
        self.clock.sleep(60)
        requests = self.deployment.tick(sensor)
        note(f"  {sensor}: {self.deployment.skip_reason or 'launches'}")
        self.seen["held ticks"] += "is held by the" in (self.deployment.skip_reason or "")
        return self.execute(requests, mishap)

    def next_night(self, mishap=NO_MISHAP, *, is_missed=False):
        midnight = datetime.combine(self.clock.now.date() + timedelta(days=1), time(), timezone.utc)
        self.clock.now = midnight
        if self.has_nights and not is_missed:
            self.execute(self.deployment.schedule_tick("nightly_schedule", midnight), mishap)

    def settle(self):
        sensors = sorted(each.name for each in self.deployment.defs.sensors)
        for _ in range(12):
            if not any([self.tick(name) for name in sensors]):  # noqa: C419
                return
        raise AssertionError("The sensors never stop asking for runs.")
