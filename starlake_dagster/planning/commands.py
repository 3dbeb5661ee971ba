"""The arguments of each Starlake command."""

from collections.abc import Mapping, Sequence

from starlake_dagster.errors import RunError, refusal
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.options import DagOptions
from starlake_dagster.model.plan import LoadStep, TransformStep
from starlake_dagster.planning.options.option_strings import format_options

# The first release of Starlake that has each command, flag or output.
_FIRST_RELEASE = {
    "stage": (1, 2, 0),
    "preload": (1, 3, 1),
    "stage --tables": (1, 3, 1),
    "load summary": (1, 3, 3),
    "--scheduledDate": (1, 5, 1),
    "--notReadySentinel": (1, 5, 15),
}


def accepts(options: DagOptions, feature: str) -> bool:
    """Tell whether the CLI of `sl_version` has a feature. With no version, it has them all."""
    version = options.sl_version
    return not version or (*map(int, version.split(".")), 0) >= _FIRST_RELEASE[feature]


def prints_load_summary(options: DagOptions) -> bool:
    """Tell whether the CLI's `load` ends by listing its files and row counts."""
    return accepts(options, "load summary")


def _names(tables: Sequence[Table]) -> str:
    return ",".join(table.cli_name for table in tables)


def _scheduled(options: DagOptions, scheduled_date: str | None) -> tuple[str, ...]:
    if scheduled_date and accepts(options, "--scheduledDate"):
        return ("--scheduledDate", scheduled_date)
    return ()


def _options(values: Mapping[str, str] | None) -> tuple[str, ...]:
    return ("--options", format_options(values)) if values else ()


def starlake_uri(place: str) -> str:
    """Spell a place as Starlake must be given it. Its Hadoop knows S3 only as `s3a://`."""
    return f"s3a{place[2:]}" if place.startswith("s3://") else place


def stage_command(options: DagOptions) -> tuple[str, str]:
    """Return the verb that stages a domain's files, and the flag that names the domain."""
    return ("stage", "--domains") if accepts(options, "stage") else ("import", "--include")


def stage_args(domain: Domain, tables: Sequence[Table], options: DagOptions) -> tuple[str, ...]:
    """Return the arguments that move files from the landing folder to the waiting area."""
    chosen = ("--tables", _names(tables)) if accepts(options, "stage --tables") else ()
    return (*stage_command(options), domain.folder, *chosen)


def load_args(
    step: LoadStep, scheduled_date: str | None, values: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    """Return the arguments of `load` for one table. `values` become `--options`."""
    names = ("--domains", step.domain.folder, "--tables", step.table.cli_name)
    return ("load", *names, *_scheduled(step.dag.options, scheduled_date), *_options(values))


def transform_args(
    step: TransformStep,
    scheduled_date: str | None,
    values: Mapping[str, str] | None = None,
    *,
    truncate: bool = False,
) -> tuple[str, ...]:
    """Return the arguments of `transform`. With `truncate`, Starlake empties the table first."""
    date = _scheduled(step.dag.options, scheduled_date)
    emptied = ("--truncate", "true") if truncate else ()
    return ("transform", "--name", step.task.identity, *emptied, *date, *_options(values))


def preload_args(
    domain: Domain,
    tables: Sequence[Table],
    options: DagOptions,
    *,
    strategy: str,
    ack_file: str | None = None,
    sentinel: str | None = None,
) -> tuple[str, ...]:
    """Return the arguments of `preload`. Raise RunError if the CLI of `sl_version` is too old."""
    if not accepts(options, "preload"):
        raise refusal(
            f"Starlake {options.sl_version} has no preload command. Use 1.3.1 or later, or set "
            "pre_load_strategy to none."
        )
    # The CLI answers "ready" to an unknown strategy, and to `pending` with no table.
    if strategy not in ("imported", "pending", "ack") or not tables:
        raise RunError("A pre-load check needs a strategy and a table.", retryable=False)
    if sentinel and not accepts(options, "--notReadySentinel"):
        raise RunError(
            f"Starlake {options.sl_version} has no --notReadySentinel. Use 1.5.15 or later, "
            "or remove pre_load_not_ready_sentinel_path.",
            retryable=False,
            started=False,
        )
    args = (
        "preload",
        "--domain",
        domain.folder,
        "--tables",
        _names(tables),
        "--strategy",
        strategy,
    )
    ack = ("--globalAckFilePath", starlake_uri(ack_file)) if ack_file and strategy == "ack" else ()
    return (*args, *ack, *(("--notReadySentinel", starlake_uri(sentinel)) if sentinel else ()))
