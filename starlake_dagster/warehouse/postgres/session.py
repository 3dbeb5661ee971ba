"""Lets commands that follow each other share a connection, since opening one is slow."""

import selectors
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlake_dagster.warehouse.postgres.connection import connect

if TYPE_CHECKING:
    import psycopg


class PostgresSession:
    """Lends connections. With `keep`, one for each database stays open until `close`."""

    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._idle: dict[object, psycopg.Connection[Any]] = {}

    @contextmanager
    def connection(
        self, options: Mapping[str, str], root: Path
    ) -> Iterator["psycopg.Connection[Any]"]:
        """Lend a connection. Each transaction of a step cleans up after itself, so none is reset.

        Args:
            options: The options of the project's connection.
            root: The project's folder, where the paths of certificates start.
        """
        key = (root, frozenset(options.items()))
        idle = self._idle.pop(key, None)
        # The server may have closed it while it was idle.
        connection = idle if idle and _is_usable(idle) else connect(options, root)
        with ExitStack() as cleanup:
            cleanup.callback(connection.close)
            yield connection
            if self._keep and _is_usable(connection):
                if self._idle.setdefault(key, connection) is connection:
                    cleanup.pop_all()

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()


def _is_usable(connection: "psycopg.Connection[Any]") -> bool:
    """Tell whether a connection is idle and open. If it is not, close it."""
    if connection.info.transaction_status.name == "IDLE":
        # All that a server sends to an idle client is its farewell.
        with selectors.DefaultSelector() as selector:
            selector.register(connection.fileno(), selectors.EVENT_READ)
            if not selector.select(0):
                return True
    connection.close()
    return False
