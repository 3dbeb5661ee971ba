"""Every option of a dag file, typed, with its default and the targets that honour it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from starlake_dagster.model.base import Zone
from starlake_dagster.model.cloud_options import CloudRunOptions, DataprocOptions, FargateOptions
from starlake_dagster.model.option_types import (
    AIRFLOW,
    DAGSTER,
    EVERYWHERE,
    NOT_SNOWFLAKE,
    NOWHERE,
    SNOWFLAKE,
    Count,
    Day,
    JsonObject,
    LowerCase,
    Names,
    OptionGroup,
    Positive,
    TextObject,
    Words,
    option,
)

RunnerName = Literal["duckdb", "native", "shell", "cloud_run", "dataproc", "fargate"]
PreLoadStrategy = Literal["none", "imported", "pending", "ack"]

# Other spellings of an option. Where both are given, the name on the right wins.
ALIASES = {
    "load_dependencies": "run_dependencies_first",
    "cloud_run_region": "cloud_run_job_region",
    "sl_en_var": "sl_env_var",
}


def runner_spelling(name: Any) -> Any:
    """Return the usual name of a runner, given any of its spellings."""
    if not isinstance(name, str):
        return name
    name = name.strip().lower().replace("-", "_")
    return {"bash": "shell", "cloudrun": "cloud_run"}.get(name, name)


class CommonOptions(OptionGroup):
    """Every runner"""

    runner: Annotated[RunnerName, BeforeValidator(runner_spelling)] | None = option(
        None, "Replaces the runner that the template names.", NOT_SNOWFLAKE
    )
    sl_env_var: TextObject = option({}, "Variables for every command, as JSON.", EVERYWHERE)
    sl_version: Annotated[str, Field(pattern=r"^[0-9]{1,4}(\.[0-9]{1,4}){1,2}$")] | None = option(
        None, "The CLI's version. Flags that it lacks are left out.", NOT_SNOWFLAKE
    )
    retries: Count = option(0, "Further attempts after a failure.", EVERYWHERE)
    retry_delay: Count = option(300, "Seconds between attempts.", NOT_SNOWFLAKE)
    tags: Words = option((), "Tags, separated by spaces.", NOT_SNOWFLAKE)
    default_pool: Annotated[str, Field(pattern=r"^\S+$")] = option(
        "default_pool", "The pool of every step. On Dagster, none unless set.", NOT_SNOWFLAKE
    )
    preview_rows: Annotated[int, Field(ge=0, le=100)] | None = option(
        None, "Rows shown; 0 logs no cell value. Default: 5 for a DuckDB file, else 0.", DAGSTER
    )
    warehouse_checks: bool | None = option(
        None, "Check tables after a CLI step. Default: those with expectations.", DAGSTER
    )
    key_checks: bool = option(
        False, "Turn `primaryKey` and `foreignKey` into asset checks that warn.", DAGSTER
    )


class ScheduleOptions(OptionGroup):
    """Schedules"""

    timezone: Zone = option("UTC", "The zone of crons and dates.", EVERYWHERE)
    start_date: Day | None = option(None, "Nothing is launched before this day.", NOT_SNOWFLAKE)
    end_date: Day | None = option(None, "Nothing is launched after this day.", NOT_SNOWFLAKE)
    max_active_runs: Positive = option(3, "Runs of one pipeline at a time.", NOT_SNOWFLAKE)
    run_dependencies_first: bool = option(False, "Run all ancestors in the same run.", EVERYWHERE)
    partitioned: bool = option(
        False, "Partition by the cron's intervals, from `start_date`.", DAGSTER
    )
    catchup: bool = option(
        False,
        "Build the intervals whose ticks were missed. Dagster does so unless this is false.",
        NOT_SNOWFLAKE,
    )


class TriggerOptions(OptionGroup):
    """Data-aware triggering"""

    dataset_triggering_strategy: str = option(
        "any", "`any`, `all`, or tables joined by `&` and `|`, with brackets.", EVERYWHERE
    )
    min_timedelta_between_runs: Count = option(
        900, "Least seconds between two triggered runs.", EVERYWHERE
    )
    data_cycle_enabled: bool = option(
        False, "Wait until every input has data for the cycle.", NOT_SNOWFLAKE
    )
    data_cycle: str = option(
        "none", "`hourly`, `daily`, `weekly`, `monthly`, `yearly` or a cron.", NOT_SNOWFLAKE
    )
    optional_dataset_enabled: bool = option(
        False, "Do not wait for inputs that are slower than the cycle.", NOT_SNOWFLAKE
    )
    beyond_data_cycle_enabled: bool = option(
        True, "An input's `freshness` widens its window.", NOT_SNOWFLAKE
    )
    cron_period_frequency: Annotated[Literal["day", "week", "month", "year"], LowerCase] = option(
        "week", "The span over which crons are compared to find the most frequent.", NOT_SNOWFLAKE
    )


class PreLoadOptions(OptionGroup):
    """Pre-load"""

    pre_load_strategy: Annotated[PreLoadStrategy, LowerCase] = option(
        "none", "What a load waits for.", NOT_SNOWFLAKE
    )
    incoming_path: str | None = option(
        None, "The landing folder. Default: the domain's `directory`.", DAGSTER
    )
    pending_path: str | None = option(
        None, "The waiting folder. Default: the `stage` and `pending` areas.", NOT_SNOWFLAKE
    )
    sample_data_path: str | None = option(
        None, "Files that a load by hand copies in while its table has had none.", DAGSTER
    )
    global_ack_file_path: str | None = option(
        None, "The ack file. Default: `<datasets>/pending/{domain}/{date}.ack`.", NOT_SNOWFLAKE
    )
    ack_wait_timeout: Count = option(
        3600, "Seconds after a tick to wait for the ack.", NOT_SNOWFLAKE
    )
    pre_load_not_ready_sentinel_path: str | None = option(
        None, "Folder or URI under which the CLI marks 'not ready'.", NOT_SNOWFLAKE
    )
    pre_load_sensor: bool = option(
        False, "Keep checking until `pre_load_timeout`, then fail.", NOT_SNOWFLAKE
    )
    pre_load_poke_interval: Positive = option(300, "Seconds between checks.", NOT_SNOWFLAKE)
    pre_load_timeout: Positive = option(
        3600, "Seconds after a tick to wait for files.", NOT_SNOWFLAKE
    )
    pre_load_sensor_soft_fail: bool = option(
        False, "When the wait ends with nothing, skip and do not fail.", NOT_SNOWFLAKE
    )
    pre_load_deferrable: bool = option(True, "Checks are never deferred to a triggerer.", NOWHERE)


class ShellOptions(OptionGroup):
    """Shell"""

    sl_starlake_path: str = option(
        "starlake",
        "The executable. While it is `starlake`, the variable of this name comes first.",
        NOT_SNOWFLAKE,
        name="SL_STARLAKE_PATH",
    )
    sl_include_env_vars: Names = option(
        ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_KEY_ID", "AWS_SECRET_KEY"),
        "Variables to forward; `*` or `_` forwards all.",
        NOT_SNOWFLAKE,
    )


class AirflowOptions(OptionGroup):
    """Airflow export"""

    default_dag_args: JsonObject = option({}, "The DAG's `default_args`, as JSON.", AIRFLOW)
    dataset_uri_style: Annotated[Literal["underscore", "dotted"], LowerCase] = option(
        "underscore", "Dataset URIs as `sales_orders` or `sales.orders`.", AIRFLOW
    )
    sl_schedule_parameter_name: str = option(
        "sl_schedule", "No dated dataset URI is emitted.", NOWHERE
    )
    sl_schedule_format: str = option("%Y%m%dT%H%M", "No dated dataset URI is emitted.", NOWHERE)


class SnowflakeOptions(OptionGroup):
    """Snowflake export"""

    stage_location: str | None = option(None, "The stage for procedure code.", SNOWFLAKE)
    warehouse: str | None = option(None, "The tasks' warehouse. Default: serverless.", SNOWFLAKE)
    packages: Names = option(
        ("croniter", "python-dateutil"), "Packages of the procedures.", SNOWFLAKE
    )
    sl_incoming_file_stage: str | None = option(
        None, "The stage that files land in. Required for loads.", SNOWFLAKE
    )
    allow_overlapping_execution: bool = option(False, "Let graph runs overlap.", SNOWFLAKE)
    suspend_task_after_num_failures: Count = option(
        0, "Failed runs in a row after which a graph is suspended; 0 means never.", SNOWFLAKE
    )


_RUNNER_GROUPS: dict[RunnerName, type[OptionGroup]] = {
    "shell": ShellOptions,
    "cloud_run": CloudRunOptions,
    "dataproc": DataprocOptions,
    "fargate": FargateOptions,
}


class DagOptions(
    CommonOptions,
    ScheduleOptions,
    TriggerOptions,
    PreLoadOptions,
    ShellOptions,
    CloudRunOptions,
    DataprocOptions,
    FargateOptions,
    AirflowOptions,
    SnowflakeOptions,
):
    """A dag file's options. `model_fields_set` holds those that were given."""


def option_names() -> dict[str, str]:
    """Map each option, as a dag file spells it, to its field."""
    return {field.alias or name: name for name, field in DagOptions.model_fields.items()}


def targets_of(field_name: str) -> tuple[str, ...]:
    """Return which of `dagster`, `airflow` and `snowflake` honour an option."""
    extra: Any = DagOptions.model_fields[field_name].json_schema_extra
    return tuple(extra["targets"])


def runner_of(field: str) -> RunnerName | None:
    """Return the runner that an option belongs to; None if it is not one runner's."""
    return next((name for name, each in _RUNNER_GROUPS.items() if field in each.model_fields), None)
