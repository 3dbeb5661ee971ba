"""How each step and external table looks in Dagster."""

import re
from collections.abc import Sequence
from datetime import datetime, time
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from starlake_dagster.model.plan import External, LoadStep, Plan, Step, TransformStep
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.writing import Attribute
from starlake_dagster.orchestration.compat import freshness_arguments
from starlake_dagster.orchestration.markdown import code_block
from starlake_dagster.planning.code_versions import code_version
from starlake_dagster.planning.naming import identifier
from starlake_dagster.planning.triggers.schedules import cycle_cron

COLUMN_SCHEMA = "dagster/column_schema"
ROW_COUNT = "dagster/row_count"
_FILE_KINDS = {"DSV": "csv", "JSON_FLAT": "json", "JSON_ARRAY": "json", "POSITION": "file"}


def label_tags(labels: Sequence[str]) -> dict[str, str]:
    """Return Starlake's tags as keys that Dagster accepts."""
    return {re.sub(r"[^A-Za-z0-9_.-]", "_", label)[:63]: "" for label in labels if label}


def step_spec(plan: Plan, step: Step) -> dg.AssetSpec:
    """Return the spec of a load or a transform, before any translator sees it."""
    secrets = plan.project.secrets
    metadata: dict[str, Any] = {
        "dagster/table_name": ".".join(step.key[:2]),
        "dagster/code_references": _source_links(plan.project.root, step.files),
        "runner": step.dag.runner,
        "write_strategy": _strategy(step),
    }
    if step.attributes:
        metadata[COLUMN_SCHEMA] = _schema(step.attributes, secrets)
    if isinstance(step, LoadStep):
        metadata["file_pattern"] = secrets.mask(step.table.pattern)
    kinds = (_kind(step), identifier(step.engine).strip("_"), "error" if step.problems else "")
    return dg.AssetSpec(
        dg.AssetKey(step.key),
        deps=[dg.AssetKey(parent) for parent in (*step.upstream, *step.awaited)],
        group_name=identifier(step.key[0]),
        description=secrets.mask(_description(step)) or None,
        kinds=set(filter(None, kinds)),
        tags=label_tags(step.tags),
        metadata=metadata,
        code_version=code_version(plan.project, step),
        partitions_def=_partitions(step),
        skippable=True,
        **freshness_arguments(step.freshness),
    )


def external_spec(plan: Plan, external: External) -> dg.AssetSpec:
    """Return the spec of a table that is read here and made elsewhere."""
    table, secrets = external.table, plan.project.secrets
    if external.left_out:
        spec = step_spec(plan, external.left_out)
        return spec.replace_attributes(deps=[], skippable=False, code_version=None)
    metadata: dict[str, Any] = {"dagster/table_name": ".".join(external.key)}
    if table:
        metadata["dagster/code_references"] = _source_links(plan.project.root, [table.file])
        metadata |= {COLUMN_SCHEMA: _schema(table.attributes, secrets)} if table.attributes else {}
    return dg.AssetSpec(
        dg.AssetKey(external.key),
        group_name=identifier(external.key[-2]),
        description=secrets.mask((table and table.comment) or "Read here, and made elsewhere."),
        tags=label_tags(table.tags if table else ()),
        metadata=metadata,
        **freshness_arguments(table.metadata.freshness if table else None),
    )


def _kind(step: Step) -> str:
    if isinstance(step, TransformStep):
        return "pyspark" if step.task.python else "sql"
    return _FILE_KINDS.get(step.table.metadata.format, step.table.metadata.format.lower())


def _strategy(step: Step) -> str:
    if isinstance(step, LoadStep):
        strategy = step.table.metadata.write_strategy
        return " or ".join(strategy.types) or strategy.type
    task = step.task
    if not task.parse_sql:
        return "as written"
    is_table = task.sink.materialized_view == "TABLE"
    return task.write_strategy.type if is_table else task.sink.materialized_view


def _description(step: Step) -> str:
    parts = [f"**Cannot run.** `{problem}`" for problem in step.problems]
    if isinstance(step, LoadStep):
        parts.append(step.table.comment or f"Loads files that match `{step.table.pattern}`.")
        return "\n\n".join(parts)
    parts.append(step.task.comment or f"The transform {step.name}.")
    if source := step.task.source.strip():
        parts.append(code_block(source, "python" if step.task.python else "sql"))
    return "\n\n".join(parts)


def _schema(attributes: Sequence[Attribute], secrets: Secrets) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                each.final_name,
                f"{each.type}[]" if each.array else each.type,
                each.comment and secrets.mask(each.comment),
                _constraints(each.required),
            )
            for each in attributes
        ]
    )


@cache
def _constraints(required: bool) -> dg.TableColumnConstraints:
    return dg.TableColumnConstraints(nullable=not required)


def _source_links(root: Path, files: Sequence[str]) -> dg.CodeReferencesMetadataValue:
    paths = (file if file.startswith("/") else f"{root}/{file}" for file in files)
    return dg.CodeReferencesMetadataValue(
        code_references=[dg.LocalFileCodeReference(file_path=path) for path in paths]
    )


def _partitions(step: Step) -> dg.TimeWindowPartitionsDefinition | None:
    options = step.dag.options
    if not (options.partitioned and options.start_date) or step.dag.problems:
        return None
    cron = step.cron or cycle_cron(options.data_cycle)
    start = datetime.combine(options.start_date, time())
    return _time_windows(cron, start, options.timezone) if cron else None


@cache
def _time_windows(cron: str, start: datetime, zone: str) -> dg.TimeWindowPartitionsDefinition:
    daily_or_slower = all(field.isdigit() for field in cron.split()[:2])
    form = "%Y-%m-%d" if daily_or_slower else "%Y-%m-%d-%H:%M"
    return dg.TimeWindowPartitionsDefinition(
        start=start, fmt=form, cron_schedule=cron, timezone=zone
    )
