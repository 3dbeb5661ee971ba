"""Keeps a DAG's own records between runs, as JSON in Airflow Variables."""

import hashlib
import json
from datetime import datetime
from typing import Any

from starlake_dagster.export.airflow.runtime.compat import Variable


def read_record(name: str, empty: dict[str, Any]) -> dict[str, Any]:
    """Return the record of this name, or `empty` if there is none yet."""
    return empty | dict(json.loads(Variable.get(f"starlake_{name}", None) or "null") or {})


def write_record(name: str, record: dict[str, Any]) -> None:
    Variable.set(f"starlake_{name}", json.dumps(record, default=datetime.isoformat))


def record_name(task: Any, ending: str = "") -> str:
    """Return the name of a record of one task. A Variable's key has 250 characters at most."""
    name = f"{task.dag_id}.{task.task_id}{ending}"
    return name if len(name) <= 240 else name[:170] + hashlib.sha256(name.encode()).hexdigest()
