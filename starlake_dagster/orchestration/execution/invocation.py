"""Calls a step's runner from an op, with secrets kept out of all that is recorded."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dagster as dg

from starlake_dagster.errors import RunError, StarlakeError
from starlake_dagster.model.command import Command, RunResult
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.model.secrets import is_secret_name
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.compat import is_in_run
from starlake_dagster.orchestration.history.events import AttemptOutcome
from starlake_dagster.orchestration.history.runs import record_host
from starlake_dagster.orchestration.location import Location
from starlake_dagster.orchestration.table_lookup import TableLookup

if TYPE_CHECKING:
    from starlake_dagster.storage import Storage

_LAUNCHERS = (tags.LAUNCHED_BY, "dagster/schedule_name", "dagster/sensor_name")


def _quoted(argument: str) -> str:
    """Quote for a shell. Intervals hold single quotes, which `shlex` makes hard to read."""
    fits_double_quotes = "'" in argument and not set(argument) & set('"$`\\!')
    return f'"{argument}"' if fits_double_quotes else shlex.quote(argument)


class Invocation:
    """One attempt at one step. It is also the `Log` that the runner is given."""

    def __init__(self, location: Location, step: Step, context: dg.OpExecutionContext) -> None:
        self.location = location
        self.step = step
        self.asset_key = location.specs[step.key].key
        self.context = context
        self.config: dict[str, Any] = context.op_config or {}
        self.secrets = location.plan.secrets_of(step.dag)
        self.by_hand = not any(tag in context.run.tags for tag in _LAUNCHERS)
        self.runner = location.runner(step, context.resources)
        self.tables = TableLookup(location, context.instance, context.resources, self)
        # The last command, as a user could type it.
        self.command_line = ""
        # What the asset shows of this attempt, however it ends.
        self.warnings: list[str] = []
        self.details: dict[str, Any] = {}
        self.outcome_if_failed = AttemptOutcome.ERROR
        record_host(context)

    @cached_property
    def storage(self) -> "Storage":
        return self.location.storage(self.context.resources)

    def info(self, msg: str, /) -> None:
        self.context.log.info(self.secrets.mask(msg))

    def warning(self, msg: str, /) -> None:
        """Log a warning, and keep it to show with the asset."""
        self.warnings.append(self.secrets.mask(msg))
        self.context.log.warning(self.warnings[-1])

    def is_in_run(self, key: Key) -> bool:
        """Return whether this run also executes the step of that key."""
        location = self.location
        return key in location.plan.steps and is_in_run(self.context, location.op_name(key))

    def hide(self, options: dict[str, str]) -> dict[str, str]:
        """Count the options with secret names among the secrets, and return them all."""
        if any(map(is_secret_name, options)):
            self.secrets = self.secrets.including(options)
        return options

    def command(self, args: tuple[str, ...], expectations: tuple[str, ...] = ()) -> Command:
        """Return the command for these arguments, and remember its line for the UI."""
        self.command_line = " ".join(_quoted(self.secrets.mask(arg)) for arg in ("starlake", *args))
        return self.location.command(
            self.step, args, expectations=expectations, job_id=self.context.run_id
        )

    def run(self, args: tuple[str, ...], expectations: tuple[str, ...] = ()) -> RunResult:
        """Run a command on the step's runner."""
        return self.runner.run(self.command(args, expectations), self)

    def shown(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """Return a runner's metadata with its secrets masked and its addresses made links."""
        masked = {k: self.secrets.mask(v) if isinstance(v, str) else v for k, v in metadata.items()}
        return {
            name: dg.MetadataValue.url(value) if str(value).startswith("https://") else value
            for name, value in masked.items()
        }

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turn our errors into plain failures, which Dagster retries if that can help."""
        try:
            yield
        except StarlakeError as error:
            metadata: dict[str, Any] = {"command": self.command_line} if self.command_line else {}
            metadata |= error.metadata if isinstance(error, RunError) else {}
            failure = dg.Failure(
                self.secrets.mask(str(error)),
                metadata=self.shown(metadata) | self.details,
                allow_retries=isinstance(error, RunError) and error.retryable,
            )
        else:
            return
        try:
            raise failure
        finally:
            # Dagster records the context of an error, which is not masked.
            failure.__context__ = None
