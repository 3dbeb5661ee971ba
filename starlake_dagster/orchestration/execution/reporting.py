"""What a materialization or an observation shows."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from starlake_dagster.engine.rejected_rows import REJECTED
from starlake_dagster.engine.requests import StepOutcome
from starlake_dagster.model.cell_values import reason_without_values
from starlake_dagster.model.command import LoadSummary, RunResult, TableReport
from starlake_dagster.model.plan import Key, TransformStep
from starlake_dagster.orchestration import markdown, tags
from starlake_dagster.orchestration.assets.specs import COLUMN_SCHEMA, ROW_COUNT
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.history.events import (
    AttemptOutcome,
    History,
    Materialized,
    WriteRecord,
)
from starlake_dagster.planning.outcomes.debt import describe_spans
from starlake_dagster.planning.outcomes.step_traits import preview_rows, written_table
from starlake_dagster.planning.triggers.intervals import Interval
from starlake_dagster.sql.quoting import literal

_ITEMS_SHOWN = 100
_DELIVERIES_SHOWN = 10
_CELL_WIDTH = 60
_WIDE_CELL = 300


def observation(
    call: Invocation, inputs_seen: int, outcome: AttemptOutcome, detail: str
) -> dg.AssetObservation:
    """Return the event that says how a step ended without a materialization."""
    metadata = {
        tags.OUTCOME: outcome.value,
        "detail": call.secrets.mask(detail),
        **_notices(call, beside=detail),
        tags.INPUTS_SEEN: inputs_seen,
        tags.CODE_VERSION: call.location.specs[call.step.key].code_version,
    }
    return dg.AssetObservation(call.asset_key, metadata=metadata)


def launch_observation(
    call: Invocation, inputs_seen: int, subject: str, interval: Interval, partition: str
) -> dg.AssetObservation:
    """Return the event that says a command was launched, in case nothing more is heard of it."""
    event = observation(call, inputs_seen, AttemptOutcome.STARTED, f"{subject} was launched.")
    key = {tags.PARTITION: partition} if partition else {}
    return event.with_metadata({**event.metadata, **tags.interval_tags(interval), **key})


def materialization_metadata(
    call: Invocation,
    history: History,
    outcome: StepOutcome,
    record: WriteRecord,
    interval: Interval,
    seconds: float,
) -> dict[str, Any]:
    """Return all that a materialization shows, and what later runs read back from it."""
    metadata: dict[str, Any] = {"command": call.command_line, "duration_seconds": round(seconds, 3)}
    result = outcome.result
    if result.load:
        metadata |= _load_metadata(call, result.load) | load_details(call, outcome)
    metadata |= _interval_metadata(call, outcome)
    if result.table:
        metadata |= _table_metadata(call, result.table)
    metadata |= call.shown(dict(result.metadata))
    metadata |= _lineage_metadata(call, result, history.latest) | _notices(call)
    stored = {tags.INPUTS_SEEN: record.inputs_seen, tags.WRITE_RECORD: record.text()}
    return metadata | tags.interval_tags(interval) | stored


def load_details(call: Invocation, outcome: StepOutcome) -> dict[str, Any]:
    """Return a load's latest deliveries with their numbers, and its first rejected rows."""
    rows = [
        (
            str(each.number),
            call.secrets.mask(each.name),
            each.fate,
            f"{each.accepted:,}",
            f"{each.rejected:,}",
        )
        for each in outcome.deliveries[: -_DELIVERIES_SHOWN - 1 : -1]
    ]
    header = ("number", "file", "fate", "accepted", "rejected")
    listed = dg.MetadataValue.md(markdown.table(header, rows, width=_WIDE_CELL))
    return ({"deliveries": listed} if rows else {}) | _rejected_rows_metadata(call, outcome.result)


def _interval_metadata(call: Invocation, outcome: StepOutcome) -> dict[str, Any]:
    """Return what a transform has built and owes, and what this run has redone and why."""
    zone = call.step.dag.options.timezone
    extra = [each.describe(zone) for each in outcome.work if each.again or each.reason]
    lines = [f"- {markdown.escape(each)}" for each in extra[:_ITEMS_SHOWN]]
    metadata = {
        "full_refresh": outcome.from_scratch,
        "detail": call.secrets.mask(outcome.message),
        "built": describe_spans(outcome.built, zone),
        "owed": describe_spans(outcome.owed, zone) or ("nothing" if outcome.built else ""),
        "also_built": lines and dg.MetadataValue.md("\n".join(lines)),
        "older_sql": outcome.older_sql,
    }
    return {name: value for name, value in metadata.items() if value}


def _rejected_rows_metadata(call: Invocation, result: RunResult) -> dict[str, Any]:
    """Return the first rejected rows with their reasons, and the number of all of them."""
    if not (rows := result.rejected_rows[:_ITEMS_SHOWN]):
        return {}
    total, mask = (result.load and result.load.rejected) or len(rows), call.secrets.mask
    if not (shows_values := preview_rows(call.step) > 0):
        rows = tuple(r._replace(reason=reason_without_values(r.reason), record=None) for r in rows)
    # A list, because in a table the unbroken record would squeeze the reason out of sight.
    text = "\n".join(
        f"- {markdown.escape(mask(f'{row.file}, row {row.row_number}: {row.reason}'))}  \n"
        f"  {markdown.escape(mask(row.record or '')[:_WIDE_CELL])}"
        for row in rows
    )
    if total > len(rows):
        text = f"The first {len(rows)} of {total:,} rejected rows:\n\n{text}"
    if not shows_values:
        domain, table = (literal(name) for name in written_table(call.step))
        query = f"SELECT * FROM audit.{REJECTED} WHERE domain = {domain} AND table_name = {table}"
        text += f"\n\nTheir values are in the database: {markdown.escape(query)}"
    return {"rows_rejected": total, "rejected_rows": dg.MetadataValue.md(text)}


def _notices(call: Invocation, *, beside: str = "") -> dict[str, Any]:
    """Return the attempt's warnings, less one that is shown anyway, and its other details."""
    warnings = [each for each in dict.fromkeys(call.warnings) if each != beside][:_ITEMS_SHOWN]
    listed = "\n".join(f"- {markdown.escape(each)}" for each in warnings)
    return call.details | ({"warnings": dg.MetadataValue.md(listed)} if warnings else {})


def _load_metadata(call: Invocation, load: LoadSummary) -> dict[str, Any]:
    counts = {
        "rows_read": load.read,
        "rows_accepted": load.accepted,
        "rows_rejected": load.rejected,
    }
    names = [call.secrets.mask(path.rpartition("/")[2]) for path in load.files[:_ITEMS_SHOWN]]
    known = {name: count for name, count in counts.items() if count is not None}
    return known | {"file_count": len(load.files), "files": ", ".join(names)}


def _table_metadata(call: Invocation, table: TableReport) -> dict[str, Any]:
    mask = call.secrets.mask
    comments = {each.final_name.lower(): each.comment for each in call.step.attributes}
    columns = [
        dg.TableColumn(name, kind, mask(comments.get(name.lower()) or "") or None)
        for name, kind in table.columns
    ]
    metadata: dict[str, Any] = {COLUMN_SCHEMA: dg.TableSchema(columns)}
    if table.row_count is not None:
        metadata[ROW_COUNT] = table.row_count
    if table.preview:
        header = [mask(name) for name, _ in table.columns]
        rows = ([cell and mask(cell) for cell in row] for row in table.preview)
        metadata["preview"] = dg.MetadataValue.md(markdown.table(header, rows, width=_CELL_WIDTH))
    return metadata


def _lineage_metadata(
    call: Invocation, result: RunResult, history: Mapping[Key, Materialized]
) -> dict[str, Any]:
    """Return column lineage for Dagster+, and as a table for the open-source UI."""
    step, location = call.step, call.location
    if not isinstance(step, TransformStep) or step.task.python or not step.upstream:
        return {}
    observed = {key: each.columns for key, each in history.items() if each.columns}
    if result.table:
        observed[step.key] = [name for name, _ in result.table.columns]
    lineage = location.lineage.of(step.key, observed)
    if lineage is None:
        call.info(
            "Column lineage is left out: the SQL does not end with a query that can be traced."
        )
        return {}

    def spelt(key: Key, column: str) -> str:
        known = observed.get(key) or location.lineage.columns_of(key) or ()
        return next((name for name in known if name.lower() == column), column)

    deps = {
        spelt(step.key, name): [
            dg.TableColumnDep(location.specs[key].key, spelt(key, column))
            for key, column in sorted(sources)
        ]
        for name, sources in lineage.columns.items()
    }
    rows = (
        (name, ", ".join(".".join([*dep.asset_key.path, dep.column_name]) for dep in sources))
        for name, sources in deps.items()
    )
    metadata: dict[str, Any] = {
        "dagster/column_lineage": dg.TableColumnLineage(deps),
        "column_lineage": dg.MetadataValue.md(
            markdown.table(("column", "computed from"), rows, width=_WIDE_CELL)
        ),
    }
    if not result.table and not step.attributes and lineage.complete:
        metadata[COLUMN_SCHEMA] = dg.TableSchema([dg.TableColumn(name, "unknown") for name in deps])
    return metadata
