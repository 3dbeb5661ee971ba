"""Writes new rows to a table, if its checks hold with them. Loads and transforms share this."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from starlake_dagster.export.snowflake.checks import Checks
from starlake_dagster.export.snowflake.objects import marker_table
from starlake_dagster.export.snowflake.procedures import NULL_KEY, REPEATED_KEY, ProcedureBody
from starlake_dagster.export.snowflake.scripting import (
    name,
    nested,
    run,
)
from starlake_dagster.export.snowflake.user_sql import UserSql
from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.model.project import Project
from starlake_dagster.model.writing import WriteStrategy
from starlake_dagster.sql.compared_writes import COMPARED
from starlake_dagster.sql.write_strategies import KEYED, Write, check_strategy, history_columns

# A temporary table. Each task has its own session, so they do not share it.
NEW_ROWS = "sl_new_rows"


class TargetTable:
    """The table of a step, and the SQL that changes it."""

    def __init__(
        self, project: Project, step: Step, sql: UserSql, parts: tuple[str | None, str, str]
    ) -> None:
        self._step, self._sql = step, sql
        self.name = name(*parts)
        self.body = ProcedureBody(name(*parts[:2]))
        self.checks = Checks(project, step, sql, self.name, self.body)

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
        *,
        stamps: Collection[str],
        before: Sequence[str] = (),
        after: Sequence[str] = (),
    ) -> list[str]:
        """Return the lines that write `NEW_ROWS` to the table, which exists, all or nothing.

        The lines `before` and `after` are in the same transaction. `Write` explains the rest.
        """
        check_strategy(strategy, columns, partition)
        source = f"(SELECT DISTINCT * FROM {NEW_ROWS})" if strategy.type in COMPARED else NEW_ROWS
        write = Write(self.name, source, columns, strategy, "snowflake", partition, stamps=stamps)
        first, later = replace(write, first_write=True).statements(), write.statements()
        lines = run(*later)
        if first != later:
            lines = [
                *self.body.assign("sl_rows INTEGER", f"SELECT COUNT(*) FROM {self.name}"),
                *nested("IF (sl_rows = 0) THEN", run(*first), ""),
                *nested("ELSE", lines, "END IF;"),
            ]
        return [
            *self._refuse_bad_keys(write),
            *self.add_columns(dict.fromkeys(history_columns(strategy), "TIMESTAMP")),
            *self.checks.before_the_write(),
            # DDL in a hook commits. A second BEGIN then opens a transaction, and else does nothing.
            *(["BEGIN TRANSACTION;", *before] if before else []),
            "BEGIN TRANSACTION;",
            *lines,
            *after,
            *self.checks.before_the_commit(),
            "COMMIT;",
        ]

    def announce(self) -> str:
        return f"INSERT INTO {marker_table(self._step.key)} SELECT :sl_end_date;"

    def _refuse_bad_keys(self, write: Write) -> list[str]:
        """Fail on a NULL key, and on two different rows of which either could be the later."""
        kind, key, lines = write.strategy.type, write.strategy.key, []
        lead = f"Nothing was written to {self._step.name}, because its new rows have"
        if kind in (COMPARED if isinstance(self._step, LoadStep) else KEYED):
            message = f"{lead} NULL in the key ({', '.join(key)}). Leave such rows out."
            rows = f"{NEW_ROWS} WHERE {write.has_null(key)}"
            lines += self.body.fail_if_any("sl_null_key", NULL_KEY, rows, message)
        if kind in COMPARED:
            rows, moment = write.source, write.ranking_timestamp
            if moment and write.keeps_one_row_for_each_key:
                order = f"ORDER BY {write.name(moment)} DESC NULLS LAST"
                rows = write.source_where(
                    f"RANK() OVER (PARTITION BY {write.names(key)} {order}) = 1"
                )
            group = [*key, *filter(None, [moment])]
            twice = f"SELECT 1 AS n FROM {rows} AS sl_all GROUP BY {write.names(group)}"
            message = (
                f"{lead} one {' and '.join(group)} twice, with different values, and nothing says "
                "which is the later. Keep one of them, or keep both with DELETE_THEN_INSERT."
            )
            rows = f"({twice} HAVING COUNT(*) > 1) AS sl_twice"
            lines += self.body.fail_if_any("sl_repeated_key", REPEATED_KEY, rows, message)
        return lines
