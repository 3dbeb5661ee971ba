"""Opens a PostgreSQL connection from the options that Starlake gives to its JDBC driver."""

import re
import selectors
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote

from starlake_dagster.errors import RunError, refusal
from starlake_dagster.extras import require
from starlake_dagster.model.secrets import MASK

if TYPE_CHECKING:
    import psycopg

_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]*)(?::\d+)?"
_URL = re.compile(
    rf"jdbc:(?P<kind>postgresql|redshift):(?://(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/|$)|(?!//))"
    r"(?P<database>[^?;@]*)(?:[?;](?P<parameters>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_DEFAULT_PORTS = {"postgresql": "5432", "redshift": "5439"}
# The JDBC driver's properties, in lower case, with their names in libpq. The rest tune that driver.
_PROPERTIES = {
    **{name: name for name in ("user", "password", "options")},
    **{name: name for name in ("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert")},
    "authmech": "sslmode",
    # Redshift's driver has these names too.
    "uid": "user",
    "pwd": "password",
    "applicationname": "application_name",
    "channelbinding": "channel_binding",
    "connecttimeout": "connect_timeout",
    "gssencmode": "gssencmode",
}
_FILES = ("sslcert", "sslkey", "sslrootcert")
_SERVER_TYPES = {"primary": "read-write", "master": "read-write", "secondary": "standby"}
_DEFAULTS = {
    "application_name": "dagster-starlake",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    # A server that has gone silent is noticed within about two minutes.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
}
_SECOND_CONNECTION_SECONDS = 3


def jdbc_properties(options: Mapping[str, str]) -> dict[str, str]:
    """Return a connection's settings, named in lower case. Those in the URL beat the options."""
    url = _parsed_url(options)
    written = url["parameters"] or ""
    if url["kind"].lower() == "redshift":
        written = written.replace(";", "&")
    return {name.lower(): value for name, value in [*options.items(), *parse_qsl(written, True)]}


def _parsed_url(options: Mapping[str, str]) -> re.Match[str]:
    url = _URL.fullmatch(options.get("url", "").strip())
    if url is None:
        # The URL is not shown, as it may hold a password.
        raise refusal(
            "The connection's url is not of the form jdbc:postgresql://host:5432/database. "
            "Set each variable that it uses, since one with no value leaves a gap. Give the user "
            "and the password as the options `user` and `password`."
        )
    return url


def libpq_parameters(options: Mapping[str, str], root: Path) -> dict[str, str]:
    """Translate a connection's `options`. The paths of certificates start at the folder `root`."""
    url, given = _parsed_url(options), jdbc_properties(options)
    kind = url["kind"].lower()
    if "socketfactory" in given:
        raise refusal(
            "The connection has a socketFactory, which only the JDBC driver can use. "
            "For Cloud SQL, run the Cloud SQL Auth Proxy and put its host and port in the url."
        )
    parameters = _DEFAULTS | {
        _PROPERTIES[name]: given[name] for name in given if name in _PROPERTIES
    }
    hosts = [
        re.fullmatch(r"\[?(.*?)\]?(?::(\d+))?", host) for host in (url["hosts"] or "").split(",")
    ]
    parameters["host"] = ",".join(host[1] or "localhost" for host in hosts if host)
    parameters["port"] = ",".join(host[2] or _DEFAULT_PORTS[kind] for host in hosts if host)
    if url["database"]:
        parameters["dbname"] = unquote(url["database"])
    parameters |= _tls_parameters(kind, given, parameters.get("sslmode"))
    if server_type := _SERVER_TYPES.get(given.get("targetservertype", "")):
        parameters["target_session_attrs"] = server_type
    for name in parameters.keys() & _FILES:
        if parameters[name] not in ("", "system"):
            parameters[name] = str(root / Path(parameters[name]).expanduser())
    return parameters


def _tls_parameters(kind: str, given: Mapping[str, str], mode: str | None) -> dict[str, str]:
    """Verify the server where its JDBC driver would. Redshift's does so unless told not to."""
    is_redshift = kind == "redshift"
    if not mode and given.get("ssl", str(is_redshift)).lower() != "false":
        trusts_any = given.get("sslfactory", "").endswith("NonValidatingFactory")
        mode = "require" if trusts_any else "verify-ca" if is_redshift else "verify-full"
    parameters = {"sslmode": mode.lower()} if mode else {}
    if is_redshift and parameters.get("sslmode", "").startswith("verify"):
        # That driver trusts the public authorities, and libpq trusts only a file that it is given.
        public_authorities = require("certifi", extra="postgres").where()
        parameters["sslrootcert"] = given.get("sslrootcert", public_authorities)
    return parameters


def connect(options: Mapping[str, str], root: Path) -> "psycopg.Connection[Any]":
    """Connect in autocommit mode. An error names the server and the user, and never a password."""
    parameters, driver = libpq_parameters(options, root), require("psycopg", extra="postgres")
    try:
        connection: psycopg.Connection[Any] = driver.connect(
            autocommit=True, prepare_threshold=None, **parameters
        )
    except driver.Error as error:
        cause = " ".join(str(error).split("\n")[0].split()).rpartition("failed: ")[2]
        for name in ("password", "sslpassword"):
            if secret := parameters.get(name):
                cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, cause)
        is_refused = re.search(r"password|authentication|does not exist|pg_hba|invalid", cause)
        fix = "Check the connection's `url`, `user` and `password`."
        raise RunError(
            f"Cannot connect to the database at {parameters['host']}:{parameters['port']}: "
            f"{cause.rstrip('.')}. {fix if is_refused else 'Check that it is up and reachable.'}",
            retryable=not is_refused,
            started=False,
        ) from None
    return connection


def try_on_new_connection(like: "psycopg.Connection[Any]", sql: str) -> None:
    """Run and commit statements on a second connection to the same database, if that is quick.

    A full server or pooler may have no second connection to give until the first is free. So this
    gives up in silence, and the caller must look whether the statements took effect.
    """
    import psycopg

    parameters: dict[str, Any] = {**like.info.get_parameters(), "password": like.info.password}
    with (
        suppress(psycopg.Error),
        closing(psycopg.connect(**parameters)) as second,
        selectors.DefaultSelector() as selector,
    ):
        driver = second.pgconn
        selector.register(driver.socket, selectors.EVENT_READ)
        driver.send_query(f"SET LOCAL lock_timeout = '2s'; {sql}".encode())
        while selector.select(_SECOND_CONNECTION_SECONDS):
            driver.consume_input()
            while not driver.is_busy():
                if driver.get_result() is None:
                    return
