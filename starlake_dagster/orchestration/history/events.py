"""The materializations and observations of our assets, with what we store in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import dagster as dg
from pydantic import BaseModel, ValidationError

from starlake_dagster.model.plan import Key, Step, TransformStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.assets.specs import COLUMN_SCHEMA, ROW_COUNT
from starlake_dagster.orchestration.compat import asset_entries
from starlake_dagster.orchestration.location import Location
from starlake_dagster.planning.triggers.coverage import merge_intervals
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.planning.triggers.moments import parse_moment
from starlake_dagster.planning.triggers.refresh import Event

# What Starlake's own DAGs call the logical date, on events that they report.
_STARLAKE_DATE = "sl_scheduled_date"
_EVENTS_READ = 200


class WriteRecord(BaseModel, frozen=True, defer_build=True):
    """What a step knew when it wrote. This is a stored format, to which fields are only added.

    It is kept in the materialization. Sensors go by it, and so do the runners that have no journal.
    """

    run_id: str = ""
    # The highest event id among the step's inputs, and the version of its code.
    inputs_seen: int = 0
    code_version: str | None = None
    # The time that this write and all earlier ones have covered.
    covered: tuple[Interval, ...] = ()
    # The start of the first interval that the step was given.
    first_asked: datetime | None = None
    # The date of the update that it ran for, where that is not the end of its interval.
    logical_date: datetime | None = None
    # When the step last built its table from nothing.
    remade_at: datetime | None = None
    # Which database holds the table, and the id that the engine gave the write there.
    destination: str = ""
    write_id: str | None = None
    # The names of its blocking checks, for a time when its files cannot be read.
    blocking_checks: tuple[str, ...] = ()

    @classmethod
    def read(cls, text: str | None) -> "WriteRecord | None":
        """Return the record in a text, or None if something else wrote that text."""
        try:
            return cls.model_validate_json(text) if text else None
        except ValidationError:
            return None

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


@dataclass(frozen=True)
class Materialized:
    """One materialization, with what this package stores in it."""

    record: dg.EventLogRecord

    @property
    def run_id(self) -> str:
        return self.record.event_log_entry.run_id

    @cached_property
    def write(self) -> WriteRecord | None:
        return WriteRecord.read(self._value(tags.WRITE_RECORD))

    @property
    def write_id(self) -> str | None:
        """The id of the table's latest write at the time, where the engine gave it one."""
        return self.write.write_id if self.write else None

    @property
    def event(self) -> Event:
        at = datetime.fromtimestamp(self.record.timestamp, timezone.utc)
        date = self.write.logical_date if self.write else None
        date = date or self._moment(tags.INTERVAL_END) or self._moment(_STARLAKE_DATE)
        return Event(self.record.storage_id, at, date, self._value(tags.INPUTS_SEEN))

    @property
    def interval(self) -> Interval | None:
        start, end = self._moment(tags.INTERVAL_START), self._moment(tags.INTERVAL_END)
        return Interval(start, end) if start and end else None

    @property
    def columns(self) -> list[str]:
        schema = self._value(COLUMN_SCHEMA)
        return [each.name for each in schema.columns] if isinstance(schema, dg.TableSchema) else []

    @property
    def row_count(self) -> int | None:
        """The table's rows at the time. It is None where the table itself was not looked at."""
        count = self._value(ROW_COUNT)
        return count if isinstance(count, int) else None

    @property
    def seconds(self) -> float:
        """How long the step took, or 0 if that was not recorded."""
        seconds = self._value("duration_seconds")
        return seconds if isinstance(seconds, float) else 0.0

    @property
    def code_version(self) -> str | None:
        materialization = self.record.asset_materialization
        return (materialization.tags or {}).get("dagster/code_version") if materialization else None

    def _value(self, name: str) -> Any:
        materialization = self.record.asset_materialization
        entry = materialization.metadata.get(name) if materialization else None
        return entry.value if entry else None

    def _moment(self, name: str) -> datetime | None:
        try:
            return parse_moment(value, "UTC") if (value := self._value(name)) else None
        except (ValueError, AttributeError):
            return None  # Reported by something else, in a form of its own.


class History(NamedTuple):
    """Each asset's latest materialization, and the last run that set out to make one."""

    latest: dict[Key, Materialized]
    last_run_ids: dict[Key, str]

    def newest_id(self, keys: Iterable[Key]) -> int:
        """Return the highest event id among these assets' materializations, or 0."""
        found = (self.latest[key].record.storage_id for key in keys if key in self.latest)
        return max(found, default=0)


def read_history(instance: dg.DagsterInstance, location: Location, keys: Iterable[Key]) -> History:
    """Return the history of these assets, in as few queries as possible."""
    wanted = {key: location.specs[key].key for key in keys}
    entries = asset_entries(instance, list(set(wanted.values())))
    found = {key: entries[name] for key, name in wanted.items() if name in entries}
    return History(
        {key: Materialized(e.materialization) for key, e in found.items() if e.materialization},
        {key: e.last_run_id for key, e in found.items() if e.last_run_id},
    )


def previous_write(
    instance: dg.DagsterInstance, step: Step, key: dg.AssetKey, last: Materialized | None
) -> WriteRecord:
    """Return the record in a step's last materialization, or else what its events tell."""
    if last is None or last.write:
        return last.write if last and last.write else WriteRecord()
    records = instance.fetch_materializations(key, _EVENTS_READ).records
    intervals = (Materialized(each).interval for each in records)
    covered = merge_intervals(filter(None, intervals)) if isinstance(step, TransformStep) else ()
    seen = last.event.id if last.event.inputs_seen is None else last.event.inputs_seen
    return WriteRecord(inputs_seen=seen, code_version=last.code_version, covered=covered)


class AttemptOutcome(Enum):
    """How an attempt ended that made no materialization. The values are stored."""

    NOTHING_TO_DO = "nothing to do"
    # A failed check held the step back.
    HELD = "held"
    # A command that keeps no record in the database was launched, and has not ended yet.
    STARTED = "started"
    # An append may or may not have been written, or was refused because an earlier one may have.
    UNCONFIRMED = "earlier append unconfirmed"
    # The step failed, and it is not a load that had begun on its files.
    ERROR = "error"
    # A load failed. Its file cannot be seen from here, or is in `ingesting`, or is there though
    # its rows were written.
    LOAD_FAILED = "failed"
    FILE_KEPT = "failed, file kept"
    ROWS_WRITTEN = "failed, rows written"


class Attempt(NamedTuple):
    """An observation that says how a step ended without a materialization."""

    id: int
    at: float
    run_id: str
    outcome: AttemptOutcome
    detail: str
    inputs_seen: int | None
    code_version: str | None
    # The files that went in before a load failed.
    files_loaded: tuple[str, ...]
    # What a command was launched for.
    interval: Interval | None
    partition: str


def attempts_since(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    last: Materialized | None,
    *,
    limit: int = _EVENTS_READ,
) -> list[Attempt]:
    """Return an asset's attempts after its last materialization, newest first."""
    wanted = dg.AssetRecordsFilter(key, after_storage_id=last.record.storage_id if last else None)
    known, attempts = {each.value for each in AttemptOutcome}, []
    for record in instance.fetch_observations(wanted, limit).records:
        metadata = record.asset_observation.metadata if record.asset_observation else {}
        values: dict[str, Any] = {name: entry.value for name, entry in metadata.items()}
        if str(values.get(tags.OUTCOME)) in known:
            attempts.append(
                Attempt(
                    id=record.storage_id,
                    at=record.timestamp,
                    run_id=record.event_log_entry.run_id,
                    outcome=AttemptOutcome(values[tags.OUTCOME]),
                    detail=values.get("detail", ""),
                    inputs_seen=values.get(tags.INPUTS_SEEN),
                    code_version=values.get(tags.CODE_VERSION),
                    files_loaded=tuple(values.get(tags.FILES_LOADED, "").splitlines()),
                    interval=tags.tagged_interval(values),
                    partition=values.get(tags.PARTITION, ""),
                )
            )
    return attempts


def unanswered_launches(instance: dg.DagsterInstance, key: dg.AssetKey) -> list[Attempt]:
    """Return an asset's recent launches of a command that neither failed nor materialized it."""
    latest: dict[str, Attempt] = {}
    for each in attempts_since(instance, key, None):
        if each.outcome in (AttemptOutcome.STARTED, AttemptOutcome.ERROR):
            latest.setdefault(each.run_id, each)
    for record in instance.fetch_materializations(key, _EVENTS_READ).records:
        launch = latest.get(run_id := Materialized(record).run_id)
        if launch and launch.id < record.storage_id:
            del latest[run_id]
    return [each for each in latest.values() if each.outcome is AttemptOutcome.STARTED]
