"""Names of the run tags and metadata entries that are stored, and read back later."""

from collections.abc import Mapping
from datetime import datetime, timezone

from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.planning.triggers.moments import parse_moment

# On runs and on materializations. A triggered run has only the end, its logical date.
INTERVAL_START = "starlake/interval_start"
INTERVAL_END = "starlake/interval_end"

# On runs, set by the user: `true` rebuilds every asset of the run.
FULL_REFRESH = "starlake/full_refresh"

# On runs: `schedule`, `files` or `data`, and the job and the domain that the run is for.
LAUNCHED_BY = "starlake/launched_by"
PIPELINE = "starlake/pipeline"
DOMAIN = "starlake/domain"
# On runs of a pre-load check: which check it is, and `true` or `false` once it has an answer.
CHECK = "starlake/check"
NOT_READY = "starlake/not_ready"
# On runs: a failed check held back a step, and the id of the held run that this one makes up for.
HELD = "starlake/held"
CATCHES_UP = "starlake/catches_up"
# On runs: the machine that runs its steps, on which its process can be looked for.
HOST = "starlake/host"

# On ops: the runner's name and, on the built-in engine, the kind of database that it writes.
RUNNER = "starlake/runner"
ENGINE_DATABASE = "starlake/engine_database"
# On ops: nothing tells how long its first run will take.
UNBOUNDED_WORK = "starlake/unbounded_work"

# On materializations and observations.
INPUTS_SEEN = "starlake/inputs_seen"
CODE_VERSION = "starlake/code_version"
WRITE_RECORD = "starlake/write_record"
OUTCOME = "starlake/outcome"
PARTITION = "starlake/partition"
# The step wrote nothing, and shows a write that Dagster had not heard of.
EARLIER_WRITE = "starlake/earlier_write"
FILES_LOADED = "starlake/files_loaded"

# On the result of a check: the table's latest write when the check was evaluated.
WRITE_ID = "starlake/write_id"
# On the result of a check: the refused files, one to a line, for whose sake it fails.
REFUSED_FILES = "starlake/refused_files"


def interval_tags(interval: Interval) -> dict[str, str]:
    """Return the tags that give a run or a materialization this interval."""
    start, end = (moment.astimezone(timezone.utc).isoformat() for moment in interval)
    return {INTERVAL_START: start, INTERVAL_END: end}


def tagged_interval(values: Mapping[str, str]) -> Interval | None:
    """Return the interval that `interval_tags` wrote among these values, if it did."""
    start, end = values.get(INTERVAL_START), values.get(INTERVAL_END)
    return Interval(parse_moment(start, "UTC"), parse_moment(end, "UTC")) if start and end else None


def now() -> datetime:
    """Return the time that sensors and steps go by. Tests replace this function."""
    return datetime.now(timezone.utc)
