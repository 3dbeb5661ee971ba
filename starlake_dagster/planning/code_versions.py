"""What decides the rows of a step's table, apart from its inputs."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.model.project import Project
from starlake_dagster.model.writing import Attribute

_LOAD_CODE: Any = {"attributes", "metadata", "presql", "postsql", "filter"}
_NOT_LOAD_CODE: Any = {
    "attributes": {"__all__": {"comment": True, "tags": True}},
    "metadata": {
        **dict.fromkeys(("directory", "schedule", "dag_ref", "freshness", "ack"), True),
        "sink": {"options"},
    },
}
_TASK_CODE: Any = {"sql", "presql", "postsql", "write_strategy", "parse_sql", "sink"}
_DAYS = re.compile(r"sl_(start|end)_day")


def code_version(project: Project, step: Step) -> str:
    """Return a short hash that changes with any edit that may change a step's rows.

    Comments, tags and schedules do not count. Versions are stored, so a setting that has its
    default value adds nothing to the hash.
    """
    if isinstance(step, LoadStep):
        code = step.table.model_dump_json(
            include=_LOAD_CODE, exclude=_NOT_LOAD_CODE, exclude_defaults=True
        )
    else:
        code = step.task.model_dump_json(
            include=_TASK_CODE, exclude={"sink": {"options"}}, exclude_defaults=True
        )
        code += step.task.source if step.task.python else step.task.template_code
        code += "" if step.task.sync_strategy == "ADD" else step.task.sync_strategy
    if settings := settings_in_force(project, step):
        code += json.dumps(settings, sort_keys=True)
    if types := declared_types(project, step):
        code += json.dumps(types, sort_keys=True)
    return hashlib.sha256(code.encode()).hexdigest()[:12]


def settings_in_force(project: Project, step: Step) -> dict[str, Any]:
    """Return the settings outside a step's own files that bear on its rows, but for defaults."""
    application = project.application
    source = step.table if isinstance(step, LoadStep) else step.task
    names, found = {"timezone", "database"}, dict[str, Any]()
    if isinstance(step, LoadStep):
        strategy = step.table.metadata.write_strategy
        names |= {"grouped", "reject_all_on_error", "load_strategy_class"}
        connection = application.connections.get(step.connection)
        found["native"] = application.loads_natively(None, connection)
    else:
        strategy, task = step.task.write_strategy, step.task
        names.add("refs")
        connection = application.connections.get(
            application.task_connection_name(task.connection_ref)
        )
        zone = step.dag.options.timezone
        if zone != "UTC" and _DAYS.search(" ".join((task.source, *task.presql, *task.postsql))):
            found["days_in"] = zone
    if "SCD2" in (strategy.type, *strategy.types):
        names |= {"scd2_start_timestamp", "scd2_end_timestamp"}
    if not strategy.key and {strategy.type, *strategy.types} - {"APPEND", "OVERWRITE"}:
        found["key"] = source.primary_key
    if connection:
        found["dialect"] = connection.transpile_dialect
        found["pre_actions"] = connection.options.get("preActions")
    found |= application.model_dump(mode="json", include=names, exclude_defaults=True)
    return {name: value for name, value in found.items() if value}


def declared_types(project: Project, step: Step) -> dict[str, Any]:
    """Return the project's own definitions of the column types that a step uses."""
    used = (
        project.types.get(name) or project.types.get(name.lower())
        for name in (_type_names(step.attributes) if project.types else ())
    )
    fields = {"primitive_type", "pattern", "zone", "ddl_mapping"}
    return {each.name: each.model_dump(include=fields) for each in used if each}


def _type_names(attributes: Sequence[Attribute]) -> Iterator[str]:
    for attribute in attributes:
        yield attribute.type
        yield from _type_names(attribute.attributes)
