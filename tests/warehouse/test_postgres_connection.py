"""Starlake's connection options, as libpq's parameters."""

from pathlib import Path

import certifi
import pytest

from starlake_dagster.errors import RunError
from starlake_dagster.warehouse.postgres.connection import libpq_parameters


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            "jdbc:postgresql://db.example/my%20shop",
            {"host": "db.example", "port": "5432", "dbname": "my shop", "user": "me"},
        ),
        ("jdbc:postgresql:shop", {"host": "localhost", "dbname": "shop"}),
        (
            "jdbc:postgresql://[::1]:6000,other/shop?targetServerType=primary",
            {"host": "::1,other", "port": "6000,5432", "target_session_attrs": "read-write"},
        ),
        (
            "jdbc:postgresql://h/d?user=you&password=a%26b;c&reWriteBatchedInserts=true",
            {"user": "you", "password": "a&b;c"},
        ),
        ("jdbc:postgresql://h/d?ssl=true", {"sslmode": "verify-full"}),
        (
            "jdbc:postgresql://h/d?ssl=true&sslmode=require&currentSchema=a,b",
            {"sslmode": "require"},
        ),
        (
            "jdbc:redshift://h/d;ssl=true;user=you",
            {"port": "5439", "sslmode": "verify-ca", "user": "you"},
        ),
        ("jdbc:redshift://h/d", {"sslmode": "verify-ca", "sslrootcert": certifi.where()}),
        ("jdbc:redshift://h/d;sslrootcert=own.pem", {"sslrootcert": "/project/own.pem"}),
        (
            "jdbc:postgresql://h/d?sslrootcert=system&sslkey=/k",
            {"sslrootcert": "system", "sslkey": "/k"},
        ),
        ("jdbc:redshift://h/d;UID=you;PWD=abc", {"user": "you", "password": "abc"}),
        ("jdbc:redshift://h/d;AuthMech=REQUIRE", {"sslmode": "require"}),
    ],
)
def test_url_and_options_give_the_parameters(url, expected):
    parameters = libpq_parameters(
        {"url": url, "user": "me", "driver": "org.postgresql.Driver"}, Path("/project")
    )

    assert parameters.items() >= expected.items()
    assert not parameters.keys() & {"driver", "url", "rewritebatchedinserts", "options"}


def test_url_that_only_a_socket_factory_can_reach_is_refused():
    url = "jdbc:postgresql:///d?cloudSqlInstance=p:r:i&socketFactory=com.example.SocketFactory"

    with pytest.raises(RunError, match="Cloud SQL Auth Proxy"):
        libpq_parameters({"url": url}, Path())
