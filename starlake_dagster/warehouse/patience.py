"""How long a step waits for another program to let go of a database or a table."""

import math
import os

from starlake_dagster.errors import refusal

_DEFAULT_SECONDS = 60


def wait_seconds(setting: str) -> float:
    """Return the number of seconds that an environment variable gives, or the default."""
    try:
        seconds = float(os.environ.get(setting) or _DEFAULT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise refusal(f"{setting} is not a number of seconds. Use one such as 60.")
    return seconds
