"""Random days in the life of a small project, judged by a model that knows only the deliveries.

Files come late, twice, corrected or bad, and are withdrawn. Runs are started by hand, by sensors
and by a schedule. They are missed, killed, repeated, and overtaken by one another. Once all is
quiet, every table must equal a fresh build, with no refresh by hand. SEQUENCES and SEED in the
environment ask for a longer or another search.
"""

import hashlib
import os
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime, time, timedelta, timezone
from functools import partial
from unittest import mock

import dagster as dg
import duckdb
import pytest
from hypothesis import Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from starlake_dagster import build_definitions
from starlake_dagster.engine.journal import Journal
from starlake_dagster.engine.loads import book
from starlake_dagster.engine.transforms import step as transform_step
from starlake_dagster.orchestration import tags
from starlake_dagster.runners.in_process import InProcessRunner
from tests.daemon import Deployment, Killed, key, killed_after_commit
from tests.orchestration.state_machine.model import (
    HISTORY,
    SHAPES,
    START,
    TRANSFORMS,
    Sale,
    Sales,
)
from tests.postgres.projects import PostgresProject
from tests.projects import ProjectFolder

MACRO = "{% macro positive(c) %}SELECT count(*) FROM sl_this WHERE {{ c }} <= 0{% endmacro %}"
# What may befall a run, and a number that chooses the step.
MISHAP = st.tuples(
    st.sampled_from([None, None, None, "killed before", "killed after", "overtaken"]),
    st.integers(0, 3),
)
NO_MISHAP = (None, 0)
# A sale's id, how many days ago it was made, and its amount.
ROWS = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from([1, 0, 2, 3]), st.integers(1, 9)),
    min_size=1,
    max_size=2,
)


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


class Shop(RuleBasedStateMachine):
    runner = "duckdb"
    # All sequences of a search share these. `seen` counts what they reached.
    root = instance = definitions = seen = None

    def __init__(self):
        super().__init__()
        self.cleanup, self.clock, self.is_running = ExitStack(), Clock(), False
        self.cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
        self.cleanup.callback(self.instance.wipe)
        self.cleanup.enter_context(mock.patch.object(tags, "now", self.clock.moment))
        for module in (book, transform_step):
            self.cleanup.enter_context(mock.patch.object(module, "time", self.clock))
        self.files, self.bad_files, self.unclear_files = 0, set(), set()
        self.history = {}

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
        metadata = {"writeStrategy": {"type": strategy, "key": ["id"]}}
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

    @initialize(
        shape=st.sampled_from(SHAPES),
        strategy=st.sampled_from(["APPEND", "APPEND", "UPSERT_BY_KEY"]),
        redelivery=st.sampled_from([None, None, "replace", "add"]),
        rows=ROWS,
        mishap=MISHAP,
    )
    def first_day(self, shape, strategy, redelivery, rows, mishap):
        self.shape, self.sales = shape, Sales(shape.strategy or strategy, redelivery)
        variant = (shape, self.sales.strategy, redelivery)
        self.write_project(*variant)
        if variant not in self.definitions:
            self.definitions[variant] = build_definitions(self.root, runner=self.runner)
        self.deployment = Deployment(self.definitions[variant], self.instance)
        self.cleanup.enter_context(InProcessRunner().session())
        self.assets = ["shop.sales", *(f"kpi.{name}" for name in shape.transforms)]
        self.has_nights = any(TRANSFORMS[name].is_nightly for name in shape.transforms)
        self.deliver("sales.csv", rows)
        self.settle()
        self.next_night(mishap)
        self.is_running = True

    # Deliveries.

    def land(self, name, sales):
        self.files += 1
        self.clock.sleep(60)
        text = "id,day,amount\n" + "".join(f"{s.id},{s.day},{s.amount}\n" for s in sales)
        file = self.project.write(f"incoming/shop/{name}", text)
        os.utime(file, (self.clock.now.timestamp(),) * 2)

    def deliver(self, name, rows):
        today = self.clock.now.date()
        # Only the oldest are from before the first day, so that most come late for a built day.
        days = [max(today - timedelta(days=age), START) for age in range(3)]
        days.append(today - timedelta(days=3))
        sales = [Sale(id, days[age], amount) for id, age, amount in rows]
        self.land(name, sales)
        if not self.sales.deliver(name, sales):
            self.unclear_files.add(name)
        if "kept" in self.sources:  # These two sources forget all that they had.
            self.land(f"stock-{self.files}.csv", sales)
            values = ", ".join(f"({sale.id}, '{sale.day}')" for sale in sales)
            self.query(f"DELETE FROM other.rows; INSERT INTO other.rows VALUES {values}")

    def waiting(self, pattern="sales*"):
        folders = ("incoming", "datasets/stage", "datasets/ingesting")
        return [file for each in folders for file in (self.root / each).glob(f"shop/{pattern}")]

    def failed_files(self):
        return {file.name for file in self.waiting()} & (self.bad_files | self.unclear_files)

    def is_all_taken(self):
        return {file.name for file in self.waiting()} <= self.failed_files()

    @rule(rows=ROWS, at_once=st.booleans(), mishap=MISHAP)
    def deliver_a_new_file(self, rows, at_once, mishap):
        self.deliver(f"sales-{self.files}.csv", rows)
        if at_once:
            self.tick("load_preload", mishap)

    @precondition(lambda self: self.sales.deliveries and not self.waiting())
    @rule(choice=st.integers(0, 9), rows=st.none() | ROWS)
    def deliver_a_name_again(self, choice, rows):
        name, sales = self.sales.deliveries[choice % len(self.sales.deliveries)]
        if rows:
            self.deliver(name, rows)
        else:
            self.land(name, sales)
            self.sales.deliver(name, sales)
        self.seen["repeated names"] += 1
        self.tick("load_preload")

    @rule(at_once=st.booleans())
    def deliver_a_file_that_fails_its_check(self, at_once):
        name, day = f"sales-{self.files}.csv", self.clock.now.date()
        self.land(name, [Sale(100 + self.files, day, 5), Sale(200 + self.files, day, -1)])
        self.bad_files.add(name)
        if at_once:
            self.tick("load_preload")

    @precondition(lambda self: self.bad_files and self.is_all_taken())
    @rule(rows=ROWS)
    def correct_a_bad_file(self, rows):
        name = self.bad_files.pop()
        self.files -= 1
        self.deliver(name, rows)

    @precondition(lambda self: self.sales.deliveries and not self.waiting())
    @rule(choice=st.integers(0, 9), mishap=MISHAP)
    def withdraw_a_delivery(self, choice, mishap):
        delivery = self.sales.deliveries[place := choice % len(self.sales.deliveries)]
        name, sales = delivery
        text = "id,day,amount\n" + "".join(f"{s.id},{s.day},{s.amount}\n" for s in sales)
        numbers = self.query(
            f"SELECT number FROM audit.dagster_deliveries WHERE path LIKE '%{name}' AND fate = "
            f"'loaded' AND content_hash = '{hashlib.sha256(text.encode()).hexdigest()}' ORDER BY 1"
        )
        (number,) = numbers[self.sales.deliveries[:place].count(delivery)]
        del self.sales.deliveries[place]
        self.seen["withdrawals"] += 1
        config = {"ops": {"shop__sales": {"config": {"withdraw": [number]}}}}
        self.by_hand(["shop.sales"], mishap, run_config=config)
        if mishap[0] == "killed before":
            self.by_hand(["shop.sales"], run_config=config)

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
        """Launch one run, and then look at the tables and at the colours of the assets."""
        kind, victim = mishap[0], assets[mishap[1] % len(assets)]
        self.clock.sleep(60)
        refused = self.refused_files()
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
        self.is_running = False
        self.check_tables()
        if kind != "overtaken":
            self.check_colours(green, refused)
        self.is_running = True

    def by_hand(self, assets, mishap=NO_MISHAP, first_day=0, days=1, **arguments):
        if self.shape.is_partitioned and any(name != "shop.sales" for name in assets):
            nights = (self.clock.now.date() - START).days
            first = first_day % nights
            ends = (START + timedelta(days=n) for n in (first, min(first + days, nights) - 1))
            names = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")
            arguments["tags"] = arguments.get("tags", {}) | dict(
                zip(names, map(str, ends), strict=True)
            )
        launch = partial(self.deployment.launch, "__ASSET_JOB", set(map(key, assets)), **arguments)
        self.run(launch, assets, mishap)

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

    @rule(mishap=MISHAP, is_missed=st.sampled_from([False, False, True]))
    def a_night_passes(self, mishap, is_missed):
        self.seen["missed nights"] += is_missed
        self.next_night(mishap, is_missed=is_missed)

    @rule(choice=st.integers(0, 2), mishap=MISHAP)
    def a_sensor_ticks(self, choice, mishap):
        sensors = sorted(each.name for each in self.deployment.defs.sensors)
        self.tick(sensors[choice % len(sensors)], mishap)

    @rule(
        choice=st.integers(1, 15),
        first_day=st.integers(0, 3),
        days=st.integers(1, 3),
        mishap=MISHAP,
    )
    def run_by_hand(self, choice, first_day, days, mishap):
        assets = [name for place, name in enumerate(self.assets) if choice >> place & 1]
        self.by_hand(assets or self.assets, mishap, first_day, days)

    @rule(choice=st.integers(0, 9), mishap=MISHAP)
    def reexecute_a_run(self, choice, mishap):
        runs = self.instance.get_runs()
        self.run(partial(self.deployment.reexecute, runs[choice % len(runs)]), self.assets, mishap)

    @rule(whole_project=st.booleans(), mishap=MISHAP)
    def full_refresh(self, whole_project, mishap):
        assets = self.assets if whole_project else ["shop.sales"]
        self.by_hand(assets, mishap, tags={tags.FULL_REFRESH: "true"})

    # What must hold.

    def refused_files(self):
        """The bad files that a load has judged, and that still wait."""
        judged = self.query("SELECT path FROM audit.dagster_deliveries WHERE fate = 'failed'")
        return {name for (name,) in judged} & self.bad_files

    def rows(self, table, columns="*"):
        return sorted(self.query(f"SELECT {columns} FROM {table}"))

    def check_tables(self):
        sales = self.rows("shop.sales", "id, day, amount")
        assert all(id < 100 for id, _, _ in sales), "a row of a refused file is published"
        # A bad file stays beside its correction until the load has run.
        assert len(list(self.root.rglob("*.csv"))) >= self.files, "a file has vanished"
        for name in HISTORY.keys() & self.sources.keys():
            now = Counter(self.rows(f"kpi.{name}", HISTORY[name]))
            assert not self.history.get(name, Counter()) - now, f"{name} has lost history"
            self.history[name] = now

    def check_colours(self, green, refused_before):
        """An asset that has just turned green is right by its input, and was not held."""
        if refused_before & self.refused_files():
            held = {f"kpi.{n}" for n, source in self.sources.items() if source == "shop.sales"}
            assert not green & held, "a held asset was built"
        if "shop.sales" in green and self.is_all_taken():
            assert self.rows("shop.sales", "id, day, amount") == sorted(self.sales.rows())
        for name, source in self.sources.items():
            if f"kpi.{name}" in green and TRANSFORMS[name].fresh_build and name != "below":
                sales = [Sale(*row) for row in self.rows(source, "id, day, amount")]
                builds = (TRANSFORMS[name].fresh_build(sales, end) for end in self.possible_ends())
                assert self.rows(f"kpi.{name}") in list(map(sorted, builds)), (
                    f"{name} is green and wrong"
                )

    def possible_ends(self):
        nights = (self.clock.now.date() - START).days
        return [START + timedelta(days=n) for n in range(min(nights, 1), nights + 1)]

    def settle(self):
        sensors = sorted(each.name for each in self.deployment.defs.sensors)
        for _ in range(12):
            if not any([self.tick(name) for name in sensors]):  # noqa: C419
                return
        raise AssertionError("The sensors never stop asking for runs.")

    def teardown(self):
        """Remove the files that failed, as their messages say. Leave the rest to the daemon."""
        with self.cleanup:
            if not self.is_running:
                return
            self.settle()
            if failed := [file for file in self.waiting() if file.name in self.failed_files()]:
                self.files -= len([file.unlink() for file in failed])
                self.bad_files.clear()
                self.settle()
            self.next_night()
            self.settle()
            sales, today = self.sales.rows(), self.clock.now.date()
            assert (self.rows("shop.sales", "id, day, amount"), self.waiting()) == (
                sorted(sales),
                [],
            )
            for name in (each for each in self.sources if TRANSFORMS[each].fresh_build):
                assert self.rows(f"kpi.{name}") == sorted(
                    TRANSFORMS[name].fresh_build(sales, today)
                ), name
            assert not self.has_nights or self.instance.get_runs(limit=1)[0].is_success
            self.seen["sequences"] += 1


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


def search(machine, folder, sequences):
    machine.root, machine.instance = folder.resolve() / "project", quick_instance()
    machine.definitions, machine.seen = {}, Counter()
    sequences = int(os.environ.get("SEQUENCES", sequences))
    options = settings(
        max_examples=sequences, stateful_step_count=7, derandomize=False, phases=[Phase.generate]
    )
    run_state_machine_as_test(seed(int(os.environ.get("SEED", 1)))(machine), settings=options)
    print(dict(machine.seen))
    assert machine.seen["sequences"] >= sequences


@pytest.mark.slow
def test_no_sequence_of_events_leaves_a_wrong_table(tmp_path):
    search(Shop, tmp_path, 20)


@pytest.mark.postgres
def test_no_sequence_of_events_leaves_a_wrong_table_in_postgres(postgres, tmp_path):
    import psycopg

    class OnPostgres(Shop):
        runner = "native"

        def new_project(self):
            postgres.rows("DROP SCHEMA IF EXISTS shop, kpi, audit, other CASCADE")
            return PostgresProject(self.root, postgres)

        def query(self, sql):
            try:
                return postgres.rows(sql)
            except psycopg.errors.UndefinedTable:
                return []

    search(OnPostgres, tmp_path, 8)
