"""What a caller asks of one step, and what is known of the step's tables when it is decided."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.plan import Key, Step, dotted
from starlake_dagster.planning.outcomes.increments import Increments, Redo
from starlake_dagster.planning.triggers.crons import last_tick, next_tick
from starlake_dagster.planning.triggers.intervals import BEGINNING, Interval
from starlake_dagster.planning.triggers.schedules import active_span, cycle_cron

NO_TIME = Interval(BEGINNING, BEGINNING)


class FailedCheck(NamedTuple):
    """A blocking check that fails on a table as it is now, or that a waiting delivery breaks."""

    asset: Key
    name: str

    def __str__(self) -> str:
        return f"{self.name} of {dotted(self.asset)}"


class IntervalSource(Enum):
    """Where a run's interval comes from."""

    # Nobody named one: it is the cron's last interval, or all time up to now.
    DEFAULT = auto()
    # A person named it, in run config, in tags or by choosing a partition.
    CHOSEN = auto()
    # It is a schedule's tick, or a partition or interval that is launched again.
    SCHEDULED = auto()
    # It is a schedule's tick that a failed check held back.
    CATCH_UP = auto()
    # It ends at the date of an update of the inputs, and starts where the built time ends.
    TRIGGERED = auto()


@dataclass(frozen=True)
class Calendar:
    """How a transform's time is cut into intervals. Without a cron, each run makes its own."""

    cron: str | None = None
    zone: str = "UTC"
    # The dag file's `start_date`, and the first instant after its `end_date`.
    start: datetime | None = None
    end: datetime | None = None
    fills_holes: bool = True

    def split(self, span: Interval) -> list[Interval]:
        """Cut a span of time at each tick of the cron."""
        pieces, start = [], span.start
        while self.cron and (tick := next_tick(self.cron, self.zone, start)) < span.end:
            pieces.append(Interval(start, tick))
            start = tick
        return [*pieces, Interval(start, span.end)] if start < span.end else pieces

    def floor(self, moment: datetime) -> datetime:
        """Return the start of the interval that holds a moment."""
        return last_tick(self.cron, self.zone, moment) if self.cron else moment


def calendar_of(step: Step) -> Calendar:
    """Return the calendar that a step's schedule and its dag file give it."""
    options = step.dag.options
    cron = step.cron or (cycle_cron(options.data_cycle) if options.partitioned else None)
    fills_holes = options.catchup or "catchup" not in options.model_fields_set
    return Calendar(cron, options.timezone, *active_span(options), fills_holes)


@dataclass(frozen=True)
class StepRequest:
    """What a run asks of one step. The defaults ask only whether anything blocks it."""

    interval: Interval = NO_TIME
    source: IntervalSource = IntervalSource.CHOSEN
    now: datetime = BEGINNING
    calendar: Calendar = Calendar()
    # The keys of the partitions to build, where those are not spans of time.
    partitions: tuple[str, ...] = ()
    full_refresh: bool = False
    # Whether that refresh covers all time, or only what is asked for and what has been built.
    rebuilds_all_time: bool = True
    # The request is about this very asset, and not about a whole run. It may then lose history.
    names_the_asset: bool = False
    # The blocking checks upstream that fail, and whether to run all the same.
    failed_checks: tuple[FailedCheck, ...] = ()
    ignore_failed_checks: bool = False
    # The step came along with its parents, so it has no need to run unless one of them changed.
    only_if_outdated: bool = False
    is_reexecution: bool = False
    # A person launched a new run of this step and no other.
    is_alone_by_hand: bool = False
    # The inputs for which to wait quietly, and not to fail, if they have had no data yet.
    awaited_inputs: tuple[Key, ...] = ()


class TableCondition(Enum):
    """How a step's own table compares with the record of its writes."""

    # It is as recorded, it has never been built, or it cannot be looked at from here.
    AS_RECORDED = auto()
    # It was built, and is gone.
    MISSING = auto()
    # It lacks deliveries that its archive has: the database was replaced or restored.
    ROLLED_BACK = auto()
    # Another step that writes it has made it anew, without this step's rows.
    REMADE_BY_OTHER_WRITER = auto()


class Change(NamedTuple):
    """The rows of an input in an interval are no longer those from which it was built."""

    interval: Interval
    table: str
    # How many more rows there are now.
    more_rows: int
    # Whether it is known that rows were only added.
    only_added: bool


@dataclass(frozen=True)
class TableFacts:
    """What is known of a step's own table, and of the tables that it reads."""

    # Tables that the step reads and the project makes, but which do not exist.
    missing_inputs: tuple[Key, ...] = ()
    condition: TableCondition = TableCondition.AS_RECORDED
    # Whether a load's files are archived. If not, these are the ones that a restore has lost.
    keeps_files: bool = True
    lost_deliveries: tuple[Delivery, ...] = ()
    # Whether the table has rows of this step.
    was_written: bool = False
    # Whether an input or the step's own code has changed since it last ran.
    outdated: bool = True
    increments: Increments = field(default_factory=Increments)
    # How an interval can be redone on this runner, with this table's columns.
    redo: Redo = Redo.IN_PLACE
    # The intervals that it has built, oldest first, and the start of the first that was asked for.
    built: tuple[Interval, ...] = ()
    first_asked: datetime | None = None
    built_partitions: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    # The oldest and the newest time in its filtered inputs, where a decision may need them.
    oldest_row: datetime | None = None
    newest_stamp: datetime | None = None
    # Inputs that were made anew, or lost a delivery, after the step last ran.
    rebuilt_inputs: tuple[Key, ...] = ()
    # The intervals of appends by the Starlake CLI that were launched and never heard of again.
    unconfirmed_appends: tuple[Interval, ...] = ()
    # Other steps that write the same table: those that run before this one, and in no set order.
    earlier_writers: tuple[Key, ...] = ()
    unordered_writers: tuple[Key, ...] = ()
