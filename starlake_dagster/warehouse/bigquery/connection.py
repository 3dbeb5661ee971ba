"""Makes a BigQuery client from the options of a Starlake connection."""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starlake_dagster.errors import refusal, suggest
from starlake_dagster.extras import require

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TOKEN_URI = "https://oauth2.googleapis.com/token"
# Each `authType`, with the options that it needs.
_AUTH_TYPES = {
    "APPLICATION_DEFAULT": (),
    "SERVICE_ACCOUNT_JSON_KEYFILE": ("jsonKeyfile",),
    "SERVICE_ACCOUNT_JSON_KEY_BASE64": ("jsonKeyBase64",),
    "USER_CREDENTIALS": ("clientId", "clientSecret", "refreshToken"),
    "ACCESS_TOKEN": ("gcpAccessToken",),
}


def google(module: str) -> Any:
    """Import one of Google's modules, or say which extra installs it."""
    return require(f"google.{module}", extra="bigquery")


def connect(options: Mapping[str, str], root: Path, default_project: str | None) -> Any:
    """Return a client, which has made no call yet. A key file may be relative to `root`."""
    bigquery = google("cloud.bigquery")
    credentials, own_project = credentials_from(options, root)
    project = options.get("projectId") or default_project or own_project
    if not project:
        raise refusal("The BigQuery connection names no project. Add the option `projectId`.")
    return bigquery.Client(
        project,
        credentials,
        location=options.get("location") or None,
        client_options={"api_endpoint": options.get("endpoint") or None},
    )


def credentials_from(options: Mapping[str, str], root: Path) -> tuple[Any, str | None]:
    """Return the credentials that `authType` asks for, and the project that they belong to."""
    kind = options.get("authType", "").strip().upper() or "APPLICATION_DEFAULT"
    if kind not in _AUTH_TYPES:
        fix = suggest(kind, _AUTH_TYPES, f"Use {', '.join(_AUTH_TYPES)}.")
        raise refusal(f"The connection's authType is {kind}. {fix}")
    if lacking := [name for name in _AUTH_TYPES[kind] if not options.get(name)]:
        raise refusal(f"The connection's authType is {kind}, so it needs `{lacking[0]}`. Add it.")
    scopes = options.get("authScopes", "").replace(",", " ").split() or [_SCOPE]
    if kind == "APPLICATION_DEFAULT":
        return _application_default(scopes)
    if kind.startswith("SERVICE_ACCOUNT"):
        (option,) = _AUTH_TYPES[kind]
        return _service_account(option, options[option], root, scopes)
    user = google("oauth2.credentials").Credentials
    if kind == "ACCESS_TOKEN":
        return user(options["gcpAccessToken"]), None
    client = {"client_id": options["clientId"], "client_secret": options["clientSecret"]}
    return user(None, options["refreshToken"], token_uri=_TOKEN_URI, **client), None


def _application_default(scopes: list[str]) -> tuple[Any, str | None]:
    try:
        credentials, project = google("auth").default(scopes=scopes)
    except google("auth.exceptions").GoogleAuthError as error:
        raise refusal(
            f"Dagster has no default Google credentials: {str(error).rstrip('.')}. "
            "Set them up, or give it a key through a WarehouseResource."
        ) from None
    return credentials, project


def _service_account(option: str, value: str, root: Path, scopes: list[str]) -> tuple[Any, str]:
    accounts = google("oauth2.service_account").Credentials
    try:
        is_file = option == "jsonKeyfile"
        key = _key_file(value, root).read_bytes() if is_file else base64.b64decode(value)
        credentials = accounts.from_service_account_info(json.loads(key), scopes=scopes)
    except (OSError, ValueError, AttributeError) as error:
        # The error's own text is left out, as it may quote the key.
        cause = error.strerror if isinstance(error, OSError) else "it is not a key in JSON"
        raise refusal(
            f"The connection's `{option}` cannot be read on Dagster's machine: {cause}. "
            "Correct it, or give Dagster a key of its own through a WarehouseResource."
        ) from None
    return credentials, credentials.project_id


def _key_file(written: str, root: Path) -> Path:
    """Find a key file. Starlake keeps one that has a bare name in `metadata/.keys`."""
    kept = root / (os.environ.get("SL_METADATA") or "metadata") / ".keys" / written
    beside = root / Path(written).expanduser()
    return kept if "/" not in written and (kept.exists() or not beside.exists()) else beside
