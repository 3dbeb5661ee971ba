"""`starlake-duckdb` and `starlake-native`: Starlake's commands with no JVM and no Dagster."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from starlake_dagster.errors import StarlakeError
from starlake_dagster.runners.in_process import InProcessRunner

USAGE = """\
Usage: starlake-{runner} COMMAND [FLAGS] [--options k1=v1,k2=v2]

  stage      [--domains a,b] [--tables c,d]
  preload    --domain a [--tables c,d] --strategy imported|pending|ack
             [--globalAckFilePath FILE] [--notReadySentinel FILE]
  load       [--domains a,b] [--tables c,d] [--files FILE,... [--inPlace]] [--scheduledDate DATE]
  transform  --name domain.task [--truncate true] [--scheduledDate DATE]

The project is SL_ROOT, or else the working directory. SL_ENV chooses its environment."""


class _Console:
    def info(self, msg: str, /) -> None:
        print(msg, flush=True)

    def warning(self, msg: str, /) -> None:
        print(f"Warning: {msg}", file=sys.stderr, flush=True)


def main(args: Sequence[str] | None = None) -> int:
    """Run `starlake-duckdb`, which writes to a local DuckDB file whatever the connection."""
    return _run("duckdb", args)


def main_native(args: Sequence[str] | None = None) -> int:
    """Run `starlake-native`, which writes to the database that the connection names."""
    return _run("native", args)


def _run(runner: str, args: Sequence[str] | None) -> int:
    """Return the exit code: 0, or 1 for any failure, as Starlake does."""
    args = sys.argv[1:] if args is None else args
    if not args or args[0] in ("help", "-h") or "--help" in args:
        print(USAGE.format(runner=runner))
        return 0 if args else 1
    if args[0] == "--version":
        from importlib.metadata import version

        print(f"starlake-{runner} {version('dagster-starlake')}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file name that the terminal cannot show must not end a load halfway.
        sys.stdout.reconfigure(errors="backslashreplace")
    root = Path(os.environ.get("SL_ROOT", "").removeprefix("file://"))
    try:
        output = InProcessRunner(runner).run_command_line(args, root, _Console())
    except StarlakeError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Error: Interrupted. What was not committed is rolled back.", file=sys.stderr)
        return 130
    print(output, end="")
    return 0
