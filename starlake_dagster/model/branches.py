"""Data branches: their names, their schemas, and how a process chooses one."""

import re
from collections.abc import Mapping
from hashlib import sha256

from starlake_dagster.errors import refusal

BRANCH_VARIABLE = "SL_DATA_BRANCH"
BRANCH_ENV_VARIABLE = "SL_DAGSTER_BRANCH_ENV"
# Two underscores part the domain from the branch, so a name never holds two in a row.
_NAME = re.compile(r"[a-z0-9]+(?:_[a-z0-9]+)*")
_LONGEST_NAME = 24
# PostgreSQL cuts a longer name short, which could make it the name of another schema.
_LONGEST_SCHEMA_BYTES = 63


def branch_name(written: str) -> str:
    """Return the name of a data branch in lower case, or refuse one that no schema could carry."""
    name = written.lower()
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise refusal(
            f'"{written}" cannot name a data branch. Use up to {_LONGEST_NAME} letters, digits '
            f"and single underscores, as in {_plain(name, _LONGEST_NAME) or 'pr7'}."
        )
    return name


def schema_in(branch: str | None, domain: str) -> str:
    """Return the schema that holds a domain's tables in a branch, or in production for None."""
    if branch is None:
        return domain
    schema = f"{domain}__{branch}"
    if len(schema.encode()) > _LONGEST_SCHEMA_BYTES:
        raise refusal(
            f"The schema {schema} would be longer than {_LONGEST_SCHEMA_BYTES} bytes. "
            "Give the data branch a shorter name."
        )
    return schema


def chosen_branch(environ: Mapping[str, str]) -> str | None:
    """Return the data branch that a process works in, or None for production.

    It is `SL_DATA_BRANCH`. Without that, a Dagster+ branch deployment has a branch of its own,
    unless `SL_DAGSTER_BRANCH_ENV` gives it an environment.
    """
    if written := environ.get(BRANCH_VARIABLE):
        return branch_name(written)
    if not is_branch_deployment(environ) or environ.get(BRANCH_ENV_VARIABLE):
        return None
    git_branch = environ.get("DAGSTER_CLOUD_GIT_BRANCH", "")
    # The digest keeps apart two deployments whose git branches are spelt alike.
    identity = f"{environ.get('DAGSTER_CLOUD_DEPLOYMENT_NAME', '')} {git_branch}"
    return f"{_plain(git_branch, 15) or 'branch'}_{sha256(identity.encode()).hexdigest()[:8]}"


def is_branch_deployment(environ: Mapping[str, str]) -> bool:
    """Tell whether the process belongs to a Dagster+ branch deployment."""
    return environ.get("DAGSTER_CLOUD_IS_BRANCH_DEPLOYMENT") == "1"


def _plain(text: str, length: int) -> str:
    return "_".join(re.findall("[a-z0-9]+", text.lower()))[:length].rstrip("_")
