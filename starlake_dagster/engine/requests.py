"""What a caller gives to `run_step`, and what it gets back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

from starlake_dagster.model.command import RunResult
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.planning.outcomes.debt import Work
from starlake_dagster.planning.outcomes.requests import FailedCheck, StepRequest
from starlake_dagster.planning.triggers.intervals import Interval

if TYPE_CHECKING:
    from starlake_dagster.engine.journal import Write


class EarlierRuns(NamedTuple):
    """What a caller knows of a step from before its first entry in the journal."""

    built: tuple[Interval, ...] = ()
    # The start of the first interval that it was launched for, even if that run failed.
    first_asked: datetime | None = None
    outdated: bool = True
    # It has been seen to have a table.
    made_table: bool = False


@dataclass(frozen=True)
class EngineRequest(StepRequest):
    """A request to the built-in engine. The defaults run the step once, with no interval."""

    # A step that has written under this id does not write again, so an attempt can be repeated.
    run_id: str | None = None
    # Decide, and write nothing.
    dry_run: bool = False
    # Run the SQL even if a table that it names does not exist, and let the database judge.
    may_lack_inputs: bool = False
    # Commit even if a blocking check of this step fails.
    publish_anyway: bool = False
    # How many of the table's rows the outcome may show.
    preview_rows: int = 0

    # For a transform: whether `interval` was given at all, and the variables for a piece of work.
    has_interval: bool = False
    variables: Callable[[Work], Mapping[str, str]] = lambda work: {}
    is_partitioned: bool = False
    # The names of the options that depend on the interval, beside Starlake's own variables.
    varying_options: tuple[str, ...] = ()
    # Empty the table first, whatever its strategy.
    truncate: bool = False
    # By asset, a number that changes with each update. It counts for inputs that have no journal.
    updates: Mapping[str, int] = field(default_factory=dict)
    earlier_runs: Callable[[], EarlierRuns] = EarlierRuns

    # For a load: finds the files that wait outside the stage area. It is called under the table's
    # lock, and is told whether files may be moved or deleted.
    landed_files: Callable[[bool], Sequence[StoredFile]] = lambda may_move: ()
    # Files to read where they are, in place of all that wait.
    files_in_place: tuple[StoredFile, ...] | None = None
    # The deliveries to take out for good, by their names or numbers.
    withdraw: tuple[str | int, ...] = ()
    # Where a message says to deliver a file again. By default it names the stage area.
    delivery_folder: str | None = None


@dataclass
class StepOutcome:
    """How a step ended.

    `written`: rows were committed. `skipped`: there was nothing to write. `blocked`: the step must
    not run. `refused`: a check or a file failed, and nothing of that was published, although a
    load's other files may have been.
    """

    status: Literal["written", "skipped", "blocked", "refused"]
    message: str = ""
    is_warning: bool = False
    # The table as it is now, the results of its expectations, and what a load took.
    result: RunResult = field(default_factory=RunResult)
    # The checks upstream that hold the step.
    held_by: tuple[FailedCheck, ...] = ()
    # This step's latest write, whichever run made it.
    last_write: "Write | None" = None
    from_scratch: bool = False
    # The blocking expectations that failed, and in spite of which the rows were committed.
    published_despite: tuple[str, ...] = ()
    # The ways in which the table lacks rows that it was sent. They are no reason to stop anything.
    findings: tuple[str, ...] = ()

    # For a transform: what it built now, all that it has built, what it still owes, and a
    # sentence about the rows that older SQL wrote.
    work: tuple[Work, ...] = ()
    built: tuple[Interval, ...] = ()
    owed: tuple[Interval, ...] = ()
    older_sql: str = ""

    # For a load: all its deliveries, oldest first, and whether a failed one waits in `ingesting`.
    deliveries: tuple[Delivery, ...] = ()
    has_failed_file: bool = False
