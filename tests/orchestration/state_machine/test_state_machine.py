"""Random days in the life of a small project, judged by a model that knows only the deliveries.

Files come late, twice, corrected or bad, and are withdrawn. Runs are started by hand, by sensors
and by a schedule. They are missed, killed, repeated, and overtaken by one another. Tables are
dropped, and backups restored. Once all is quiet, every table must equal a fresh build, with no
refresh by hand unless a load has asked for one. SEQUENCES and SEED in the environment ask for a
longer or another search.
"""

import hashlib
import os
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from starlake_dagster.orchestration import tags
from tests.orchestration.state_machine.model import (
    HISTORY,
    SHAPES,
    START,
    STRATEGIES,
    TRANSFORMS,
    Sale,
    Sales,
)
from tests.orchestration.state_machine.shop import NO_MISHAP, Shop, file_text, quick_instance
from tests.postgres.projects import PostgresProject

# What may befall a run, and a number that chooses the step.
MISHAP = st.tuples(
    st.sampled_from([None, None, None, "killed before", "killed after", "overtaken"]),
    st.integers(0, 3),
)
# A sale's id, how many days ago it was made, and its amount.
ROWS = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from([1, 0, 2, 3]), st.integers(1, 9)),
    min_size=1,
    max_size=2,
)


class ShopMachine(Shop, RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.bad_files, self.unclear_files, self.history = set(), set(), {}
        # False once a check has failed, so that `teardown` does not hide that failure.
        self.is_running = False

    @initialize(
        shape=st.sampled_from(SHAPES),
        strategy=st.sampled_from(STRATEGIES),
        redelivery=st.sampled_from([None, None, "replace", "add"]),
        rows=ROWS,
        mishap=MISHAP,
    )
    def first_day(self, shape, strategy, redelivery, rows, mishap):
        self.sales = Sales(shape.strategy or strategy, redelivery)
        self.deploy(shape, self.sales.strategy, redelivery)
        self.deliver("sales.csv", rows)
        self.settle()
        self.next_night(mishap)
        self.is_running = True

    # Deliveries.

    def send(self, name, sales):
        self.land(name, sales)
        if not self.sales.deliver(name, sales):
            self.unclear_files.add(name)

    def deliver(self, name, rows):
        today = self.clock.now.date()
        # Only the oldest are from before the first day, so that most come late for a built day.
        days = [max(today - timedelta(days=age), START) for age in range(3)]
        days.append(today - timedelta(days=3))
        sales = [Sale(id, days[age], amount) for id, age, amount in rows]
        self.send(name, sales)
        if "kept" in self.sources:  # These two sources forget all that they had.
            self.land(f"stock-{self.files}.csv", sales)
            values = ", ".join(f"({sale.id}, '{sale.day}')" for sale in sales)
            self.query(f"DELETE FROM other.rows; INSERT INTO other.rows VALUES {values}")

    def failed_files(self):
        return {file.name for file in self.waiting()} & (self.bad_files | self.unclear_files)

    def has_only_bad_files(self):
        return {file.name for file in self.waiting()} <= self.bad_files

    def is_all_taken(self):
        return {file.name for file in self.waiting()} <= self.failed_files()

    @rule(rows=ROWS, at_once=st.booleans(), mishap=MISHAP)
    def deliver_a_new_file(self, rows, at_once, mishap):
        self.deliver(f"sales-{self.files}.csv", rows)
        if at_once:
            self.tick("load_preload", mishap)

    @precondition(lambda self: self.sales.deliveries and not self.waiting())
    @rule(choice=st.integers(0, 9), rows=st.none() | ROWS, beside=st.none() | ROWS, mishap=MISHAP)
    def deliver_a_name_again(self, choice, rows, beside, mishap):
        name, sales = self.sales.deliveries[choice % len(self.sales.deliveries)]
        if beside:
            self.deliver(f"sales-{self.files}.csv", beside)
        if rows:
            self.deliver(name, rows)
        else:
            self.send(name, sales)
        self.seen["repeated names"] += 1
        self.tick("load_preload", mishap)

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

    @precondition(lambda self: self.sales.deliveries and self.has_only_bad_files())
    @rule(choice=st.integers(0, 9), comes_again=st.booleans(), mishap=MISHAP)
    def withdraw_a_delivery(self, choice, comes_again, mishap):
        delivery = self.sales.deliveries[place := choice % len(self.sales.deliveries)]
        name, sales = delivery
        digest = hashlib.sha256(file_text(sales).encode()).hexdigest()
        numbers = self.query(
            f"SELECT number FROM audit.dagster_deliveries WHERE path LIKE '%{name}' AND fate = "
            f"'loaded' AND content_hash = '{digest}' ORDER BY 1"
        )
        (number,) = numbers[self.sales.deliveries[:place].count(delivery)]
        self.sales.withdraw(place)
        self.seen["withdrawals"] += 1
        if comes_again:
            self.send(name, sales)
        config = {"ops": {"shop__sales": {"config": {"withdraw": [number]}}}}
        self.by_hand(["shop.sales"], mishap, run_config=config)
        if mishap[0] == "killed before":
            self.by_hand(["shop.sales"], run_config=config)

    # Runs.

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

    # Losses. Each ends with what the messages say to do.

    @precondition(lambda self: not self.waiting("*"))
    @rule(rows=st.none() | ROWS, has_night=st.booleans())
    def restore_a_backup(self, rows, has_night):
        history = dict(self.history)
        with self.undone_by_a_restore():
            if rows:
                self.deliver(f"sales-{self.files}.csv", rows)
            self.settle()
            if has_night:
                self.next_night()
        self.history = history
        self.seen["restores"] += 1
        self.recover()

    @precondition(lambda self: not self.waiting("*"))
    @rule(choice=st.integers(0, 9))
    def drop_a_table(self, choice):
        # PostgreSQL keeps a table that a view reads, and history cannot be built again.
        kept = {f"kpi.{name}" for name in HISTORY} | {self.sources.get("view")}
        if tables := sorted(self.tables("shop", "kpi") - kept):
            self.query(f"DROP TABLE {tables[choice % len(tables)]}")
            self.seen["dropped tables"] += 1
            self.recover()

    def recover(self):
        for load in ["shop.sales", *["shop.stock"] * ("kept" in self.sources)]:
            if not self.by_hand([load])[0].is_success:
                assert self.by_hand([load], tags={tags.FULL_REFRESH: "true"})[0].is_success
        self.by_hand(self.assets)

    # What must hold.

    def refused_files(self):
        """The bad files that a load has judged, and that still wait."""
        judged = self.query("SELECT path FROM audit.dagster_deliveries WHERE fate = 'failed'")
        return {name for (name,) in judged} & self.bad_files

    def run(self, launch, assets, mishap=NO_MISHAP):
        """After each run, look at the tables and at the colours of the assets."""
        refused = self.refused_files()
        run, green = super().run(launch, assets, mishap)
        self.is_running = False
        self.check_tables()
        if mishap[0] != "overtaken":
            self.check_colours(green, refused)
        self.is_running = True
        return run, green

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
    search(ShopMachine, tmp_path, 20)


@pytest.mark.postgres
def test_no_sequence_of_events_leaves_a_wrong_table_in_postgres(postgres, tmp_path):
    import psycopg

    class OnPostgres(ShopMachine):
        runner = "native"

        def new_project(self):
            postgres.rows("DROP SCHEMA IF EXISTS shop, kpi, audit, other, backup CASCADE")
            return PostgresProject(self.root, postgres)

        def query(self, sql):
            try:
                return postgres.rows(sql)
            except psycopg.errors.UndefinedTable:
                return []

    search(OnPostgres, tmp_path, 8)
