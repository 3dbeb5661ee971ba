"""The error that every database raises."""

from typing import Literal

from starlake_dagster.errors import RunError


class QueryError(RunError):
    """A database did not run a statement. The text is its own, without any excerpt of the SQL.

    `kind` is "machine" for a fault that has nothing to do with the statement or its data, such as
    a full disk or a lost connection. It is "data" where the text may quote a value. `line` is the
    line of the statement at which the database points, counted from 1. `code` is the SQLSTATE,
    where the database gives one.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["machine", "syntax", "data", "other"] = "other",
        line: int | None = None,
        code: str | None = None,
    ) -> None:
        # Anything but the syntax depends on the data or the machine, which may change.
        super().__init__(message, retryable=kind != "syntax")
        self.kind = kind
        self.line = line
        self.code = code
