"""Writes new rows to a table, then checks it. Loads and transforms share this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from starlake_dagster.export.snowflake.objects import VERDICTS, marker_table
from starlake_dagster.export.snowflake.scripting import (
    CannotExport,
    at_run_time,
    name,
    nested,
    run,
    text,
)
from starlake_dagster.export.snowflake.user_sql import UserSql, in_brackets
from starlake_dagster.model.plan import Step
from starlake_dagster.model.project import Project
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.expectations import expectation_query
from starlake_dagster.sql.write_strategies import history_columns, write_statements

# A temporary table. Each task has its own session, so they do not share it.
NEW_ROWS = "sl_new_rows"


@dataclass
class ProcedureBody:
    """The procedure of a step, which is given `sl_start_date` and `sl_end_date`."""

    schema: str
    lines: list[str] = field(default_factory=list)
    declarations: list[str] = field(default_factory=lambda: ["sl_statement STRING"])

    def declare(self, declaration: str) -> None:
        if declaration not in self.declarations:
            self.declarations.append(declaration)


class TargetTable:
    """The table of a step, and the SQL that changes it."""

    def __init__(
        self, project: Project, step: Step, sql: UserSql, parts: tuple[str | None, str, str]
    ) -> None:
        self._project, self._step, self._sql = project, step, sql
        self.name = name(*parts)
        self.body = ProcedureBody(name(*parts[:2]))

    def hooks(self, scripts: Iterable[str]) -> list[str]:
        found = (self._sql.statements(script, self._step.dialect) for script in scripts)
        return run(*(each.sql for statements in found for each in statements))

    def add_columns(self, columns: Mapping[str, str]) -> list[str]:
        adding = f"ALTER TABLE {self.name} ADD COLUMN IF NOT EXISTS"
        return run(*(f"{adding} {name(column)} {kind}" for column, kind in columns.items()))

    def write(
        self,
        columns: Sequence[str] | None,
        strategy: WriteStrategy,
        partition: Sequence[str],
        postsql: Iterable[str],
    ) -> list[str]:
        """Return the lines that write `NEW_ROWS` to the table, which exists, all or nothing."""
        first, later = (
            write_statements(
                self.name,
                NEW_ROWS,
                columns,
                strategy,
                dialect="snowflake",
                partition=partition,
                first_write=first_write,
            )
            for first_write in (True, False)
        )
        lines = run(*later)
        if first != later:
            self.body.declare("sl_rows INTEGER")
            lines = [
                *self._assign("sl_rows", f"SELECT COUNT(*) FROM {self.name}"),
                *nested("IF (sl_rows = 0) THEN", run(*first), ""),
                *nested("ELSE", lines, "END IF;"),
            ]
        history = self.add_columns(dict.fromkeys(history_columns(strategy), "TIMESTAMP"))
        return [*history, "BEGIN TRANSACTION;", *lines, *self.hooks(postsql), "COMMIT;"]

    def check(self) -> list[str]:
        """Return the lines that record every expectation, then fail on one that must hold."""
        step, recording, failing = self._step, [], []
        for number, expectation in enumerate(step.expectations, 1):
            verdict = f"sl_verdict_{number}"
            passes = "COUNT(*) = 1 AND COALESCE(MAX(sl_value), 0) = 0 AS passed"
            values = self._first_column(expectation.expect)
            row = f"{text(step.name)}, {text(expectation.expect)}, '{at_run_time('sl_end_date')}'"
            recording += run(
                f"CREATE OR REPLACE TEMPORARY TABLE {verdict} AS SELECT {passes} FROM {values}",
                f"INSERT INTO {VERDICTS} SELECT {row}, passed FROM {verdict}",
            )
            if expectation.fail_on_error:
                message = text(f"The expectation {expectation.expect} failed on {step.name}.")
                self.body.declare("sl_passed BOOLEAN")
                self.body.declare(f"sl_failed_{number} EXCEPTION (-20001, {message})")
                failing += self._assign("sl_passed", f"SELECT passed FROM {verdict}")
                failing += nested(
                    "IF (NOT sl_passed) THEN", [f"RAISE sl_failed_{number};"], "END IF;"
                )
        return recording + failing

    def announce(self) -> str:
        return f"INSERT INTO {marker_table(self._step.key)} SELECT :sl_end_date;"

    def _assign(self, variable: str, query: str) -> list[str]:
        if "$$" not in query:
            return [f"{variable} := ({query});"]
        return [*run(query), f"{variable} := (SELECT $1 FROM TABLE(RESULT_SCAN(LAST_QUERY_ID())));"]

    def _first_column(self, expect: str) -> str:
        """Return an expectation's query as a table with the column `sl_value`."""
        # Named only after translation, since each dialect quotes in its own way.
        this, step = "sl_this_schema.sl_this_table", self._step
        query = expectation_query(
            expect, this, self._project.templates, step.files[-1], step.dialect
        )
        found = self._sql.statements(query, step.dialect)
        if len(found) != 1:
            raise CannotExport(f"the expectation {expect} is not one query", "Correct its macro.")
        sql = in_brackets(found[0].sql.replace(this, self.name))
        if found[0].is_narrow:
            return f"{sql} AS sl_result (sl_value)"
        return f"(SELECT $1 AS sl_value FROM {sql})"
