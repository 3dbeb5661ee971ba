"""Fails a task whose expectations have failed, which the Starlake CLI only writes to its log."""

import re
from typing import Any

from starlake_dagster.export.airflow.runtime.compat import AirflowFailException
from starlake_dagster.export.airflow.runtime.records import read_record, record_name, write_record


def log_settings(task: Any) -> dict[str, str]:
    """Return the variables under which the CLI logs the result of each expectation."""
    return {"SL_LOG_LEVEL": "info"} if task.call.get("blocking") else {}


def enforce_expectations(task: Any) -> None:
    """Raise if the last command logged that an expectation with `failOnError` has failed."""
    if not (calls := task.call.get("blocking")):
        return
    log, failed, unseen = task.printed(), [], []
    for call in calls:
        results = re.findall(rf"params:\s*{re.escape(call)}\s*, count:-?\d+, success:(\w+)", log)
        if not results:
            unseen.append(call)
        elif results[-1] != "true":
            failed.append(call)
    if unseen:
        task.log.warning("The log shows no result for %s. Set SL_LOG_LEVEL to info.", unseen)
    if failed != _failed_before(task):
        write_record(record_name(task, ".failed"), {"calls": failed})
    if failed:
        raise AirflowFailException(
            f"The expectation {failed[0]} failed. The rows are in the table all the same, so do "
            "not write them again: correct them there."
        )


def refuse_after_failed_expectation(task: Any) -> None:
    """Keep a task that has nothing to do from letting others read a table that failed a check."""
    name = record_name(task, ".failed")
    if task.call.get("blocking") and (failed := _failed_before(task)):
        raise AirflowFailException(
            f"The expectation {failed[0]} failed at the last write. This ends with the next write "
            f"that passes, or when you delete the Airflow Variable that ends in {name}."
        )


def _failed_before(task: Any) -> list[str]:
    return list(read_record(record_name(task, ".failed"), {"calls": []})["calls"])
