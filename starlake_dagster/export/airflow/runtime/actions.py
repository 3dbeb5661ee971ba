"""How loads and transforms are run and judged."""

from typing import Any

from starlake_dagster.errors import RunError
from starlake_dagster.export.airflow.runtime.compat import (
    AirflowFailException,
    AirflowSkipException,
)
from starlake_dagster.export.airflow.runtime.dates import (
    announce,
    chosen_interval,
    read_interval,
    run_date,
)
from starlake_dagster.export.airflow.runtime.expectations import (
    enforce_expectations,
    log_settings,
    refuse_after_failed_expectation,
)
from starlake_dagster.export.airflow.runtime.records import read_record, record_name, write_record
from starlake_dagster.export.airflow.runtime.task import StarlakeTask
from starlake_dagster.planning.options.option_strings import format_options, parse_option_string
from starlake_dagster.planning.outcomes.load_verdict import (
    advice_if_rows_were_written,
    judge_load,
    read_load_summary,
)
from starlake_dagster.planning.triggers.coverage import (
    late_data_message,
    merge_intervals,
    uncovered_parts,
)
from starlake_dagster.planning.triggers.intervals import (
    Interval,
    day_options,
    interval_options,
    stamp,
)

_HOW_TO_REDO = (
    "To redo it, delete its rows if the transform appends, then trigger the DAG with the "
    "configuration interval_start and interval_end."
)
_REMEMBERED_RUNS = 100


def _dated_args(task: StarlakeTask, interval: Interval) -> list[str]:
    date = ["--scheduledDate", stamp(interval.end)] if task.settings["scheduled_date"] else []
    return [*task.call["args"], *date]


def run_command(task: StarlakeTask, context: Any) -> None:
    """Run a command that needs no verdict beyond its exit code, such as `stage`."""
    task.launch([*task.call["args"], *map(str, task.arguments)], context)
    announce(task, context, task.interval(context).end, {})


def run_transform(task: StarlakeTask, context: Any) -> None:
    """Run a transform for the run's interval. One that reads an empty interval is skipped."""
    interval = task.interval(context)
    if task.reads_interval and interval.start == interval.end:
        refuse_after_failed_expectation(task)
        late = late_data_message(run_date(context), interval.end)
        raise AirflowSkipException(f"{late} {_HOW_TO_REDO}")
    (_append_once if task.call.get("appends") else _transform)(task, context, interval)
    enforce_expectations(task)
    announce(task, context, interval.end, task.call.get("event", {}))


def _transform(task: StarlakeTask, context: Any, interval: Interval) -> None:
    # One macro may give several pairs, so they are split only now.
    given = parse_option_string(task.options.strip()) if task.options.strip() else {}
    days = day_options(interval, task.settings["timezone"])
    options = format_options(interval_options(interval) | days | given)
    task.launch([*_dated_args(task, interval), "--options", options], context, log_settings(task))


def _append_once(task: StarlakeTask, context: Any, interval: Interval) -> None:
    """Run an appending transform, but not twice in one run, nor for time that it has covered.

    Each task has its own record, since it may have succeeded in a run that failed later.
    """
    name = record_name(task)
    record = read_record(name, {"covered": [], "runs": []})
    covered = tuple(map(read_interval, record["covered"]))
    parts = [interval]
    if task.reads_interval and not chosen_interval(context):
        parts = uncovered_parts(interval, covered)
    # A run that was deleted may come back under its id. Its tasks then start at their first try.
    repeats = context["ti"].try_number > 1 and context["run_id"] in record["runs"]
    span = f"{stamp(interval.start)} to {stamp(interval.end)}"
    if repeats or not parts:
        refuse_after_failed_expectation(task)
        reason = f"{span} is already covered, and running it again would double its rows."
        raise AirflowSkipException(f"{reason} {_HOW_TO_REDO}")
    if parts != [interval]:
        task.log.warning("Some of %s is already covered, so only the rest is appended.", span)
    for part in parts:
        _transform(task, context, part)
        record["covered"] = covered = merge_intervals([*covered, part])
        if part is parts[-1]:
            record["runs"] = [*record["runs"], context["run_id"]][-_REMEMBERED_RUNS:]
        write_record(name, record)


def run_load(task: StarlakeTask, context: Any) -> None:
    """Run a load. Starlake exits with 0 whatever it loaded, so its summary decides."""
    interval = task.interval(context)
    try:
        task.launch(_dated_args(task, interval), context, log_settings(task))
    except RunError as error:
        if error.started and (advice := advice_if_rows_were_written(task.printed())):
            raise AirflowFailException(f"{error} {advice}") from error
        raise
    verdict = judge_load(
        read_load_summary(task.printed(summary=task.settings["load_summary"])),
        follows_failure=context["ti"].try_number > 1,
        overwrites=task.call.get("overwrites", False),
    )
    if verdict.outcome == "failed":
        raise AirflowFailException(verdict.message)
    if verdict.outcome == "no file":
        refuse_after_failed_expectation(task)
        raise AirflowSkipException(verdict.message)
    enforce_expectations(task)
    if verdict.message:
        task.log.warning(verdict.message)
    doubt = {"sl_unverified": True} if verdict.outcome == "unverified" else {}
    announce(task, context, interval.end, task.call.get("event", {}) | doubt)
