"""Evaluates a step's expectations, and keeps a write that breaks a blocking one from committing."""

from functools import cached_property

from starlake_dagster.export.snowflake.objects import VERDICTS
from starlake_dagster.export.snowflake.procedures import FAILED_CHECK, ProcedureBody
from starlake_dagster.export.snowflake.scripting import CannotExport, nested, text
from starlake_dagster.export.snowflake.user_sql import UserSql, in_brackets
from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.model.project import Project
from starlake_dagster.sql.expectations import expectation_query


class Checks:
    """The lines for the expectations of one table. None is DDL, which would commit the write."""

    def __init__(
        self, project: Project, step: Step, sql: UserSql, table: str, body: ProcedureBody
    ) -> None:
        self._project, self._step, self._sql = project, step, sql
        self._table, self._body = table, body
        self._calls = dict(enumerate((each.expect for each in step.expectations), 1))
        self._blocking = [n for n, each in enumerate(step.expectations, 1) if each.fail_on_error]

    def before_the_write(self) -> list[str]:
        """Note which blocking checks the table's rows fail already, as those stop no repair."""
        lines = []
        for number in self._blocking:
            has_rows = f"(SELECT COUNT(*) > 0 FROM {self._table})"
            query = f"SELECT {has_rows} AND NOT passed FROM ({self._queries[number]}) AS sl_check"
            lines += self._body.assign(f"sl_excused_{number} BOOLEAN", query)
        return lines

    def before_the_commit(self) -> list[str]:
        """Roll back and fail if the write has broken a blocking check."""
        fix = "Correct its inputs or its SQL."
        if isinstance(self._step, LoadStep):
            fix = (
                "Correct or remove the first file in its ingesting folder. If the check needs "
                "several files at once, set grouped: true in application.sl.yml and export again."
            )
        lines = []
        for number in self._blocking:
            message = f"{self._failure(number)} Nothing of that write was published. {fix}"
            raising = self._body.raising(f"sl_refused_{number}", FAILED_CHECK, message)
            refusal = ["ROLLBACK;", self._record(number), raising]
            opening = f"IF (NOT sl_passed_{number} AND NOT sl_excused_{number}) THEN"
            lines += [*self._evaluate(number), *nested(opening, refusal, "END IF;")]
        return lines

    def at_the_end(self) -> list[str]:
        """Record every expectation on the table as it is, then fail on one that must hold."""
        lines = [line for n in self._calls for line in (*self._evaluate(n), self._record(n))]
        for number in self._blocking:
            raising = self._body.raising(f"sl_failed_{number}", FAILED_CHECK, self._failure(number))
            lines += nested(f"IF (NOT sl_passed_{number}) THEN", [raising], "END IF;")
        return lines

    def _failure(self, number: int) -> str:
        return f"The expectation {self._calls[number]} failed on {self._step.name}."

    def _evaluate(self, number: int) -> list[str]:
        return self._body.assign(f"sl_passed_{number} BOOLEAN", self._queries[number])

    def _record(self, number: int) -> str:
        names = f"{text(self._step.name)}, {text(self._calls[number])}"
        return f"INSERT INTO {VERDICTS} SELECT {names}, :sl_end_date, :sl_passed_{number};"

    @cached_property
    def _queries(self) -> dict[int, str]:
        """For each expectation, a query whose one value, `passed`, is its verdict."""
        passes = "COUNT(*) = 1 AND COALESCE(MAX(sl_value), 0) = 0 AS passed"
        return {n: f"SELECT {passes} FROM {self._values(call)}" for n, call in self._calls.items()}

    def _values(self, expect: str) -> str:
        """Return an expectation's query as a table with the column `sl_value`."""
        # Named only after translation, since each dialect quotes in its own way.
        this, step = "sl_this_schema.sl_this_table", self._step
        query = expectation_query(
            expect, this, self._project.templates, step.files[-1], step.dialect
        )
        found = self._sql.statements(query, step.dialect)
        if len(found) != 1:
            raise CannotExport(f"the expectation {expect} is not one query", "Correct its macro.")
        sql = in_brackets(found[0].sql.replace(this, self._table))
        if found[0].is_narrow:
            return f"{sql} AS sl_result (sl_value)"
        return f"(SELECT $1 AS sl_value FROM {sql})"
