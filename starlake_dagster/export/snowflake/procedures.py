"""The stored procedure of a step, as its variables and its lines."""

from dataclasses import dataclass, field

from starlake_dagster.export.snowflake.scripting import nested, run, text

# The codes of the exceptions that a procedure raises.
FAILED_CHECK, WRONG_HEADER, NULL_KEY, REPEATED_KEY = -20001, -20002, -20003, -20004


@dataclass
class ProcedureBody:
    """The procedure of a step, which is given `sl_start_date` and `sl_end_date`."""

    schema: str
    lines: list[str] = field(default_factory=list)
    declarations: list[str] = field(default_factory=lambda: ["sl_statement STRING"])

    def assign(self, declaration: str, query: str) -> list[str]:
        """Declare a variable, given as `name TYPE`, and return the lines that set it by a query."""
        self._declare(declaration)
        variable = declaration.split()[0]
        if len(run(query)) == 1:
            return [f"{variable} := ({query});"]
        return [*run(query), f"{variable} := (SELECT $1 FROM TABLE(RESULT_SCAN(LAST_QUERY_ID())));"]

    def raising(self, exception: str, code: int, message: str) -> str:
        """Declare an exception, and return the line that raises it."""
        self._declare(f"{exception} EXCEPTION ({code}, {text(message)})")
        return f"RAISE {exception};"

    def fail_if_any(self, exception: str, code: int, rows: str, message: str) -> list[str]:
        """Return the lines that raise an exception if `rows`, the text after a FROM, has any."""
        return [
            *self.assign("sl_faults INTEGER", f"SELECT COUNT(*) FROM {rows}"),
            *nested("IF (sl_faults > 0) THEN", [self.raising(exception, code, message)], "END IF;"),
        ]

    def _declare(self, declaration: str) -> None:
        if declaration not in self.declarations:
            self.declarations.append(declaration)
