"""Imports the optional libraries when they are first needed, and says how to install them."""

import re
import shlex
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from starlake_dagster.errors import refusal


def require(module: str, *, extra: str) -> Any:
    """Return a module, or raise a RunError that names the extra which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise refusal(
            f"{module} cannot be imported ({error}). "
            f"Install the {extra} extra: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Return the command that adds an extra's libraries to the Python that is running.

    It names the libraries and never this package, which is on no package index. So it is right
    whether the package came from a checkout, a git URL or a wheel.
    """
    from importlib.metadata import PackageNotFoundError, requires

    try:
        declared = requires("dagster-starlake") or []
    except PackageNotFoundError:
        return f"pip install '.[{extra}]' in the project's checkout"
    marker = re.compile(rf"extra == ['\"]{re.escape(extra)}['\"]")
    libraries = [each.partition(";")[0].strip() for each in declared if marker.search(each)]
    # An environment that uv made has no pip.
    with_pip = [sys.executable, "-m", "pip", "install"]
    with_uv = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*(with_pip if find_spec("pip") else with_uv), *libraries])
