"""The procedure of a load: it takes its files from the stage, writes each, and archives it."""

import re

from starlake_dagster.export.snowflake.objects import UNANNOUNCED, StageFolder
from starlake_dagster.export.snowflake.procedures import WRONG_HEADER, ProcedureBody
from starlake_dagster.export.snowflake.rows import Rows
from starlake_dagster.export.snowflake.scripting import (
    CannotExport,
    at_run_time,
    name,
    nested,
    run,
    text,
)
from starlake_dagster.export.snowflake.tables import NEW_ROWS, TargetTable
from starlake_dagster.export.snowflake.user_sql import UserSql
from starlake_dagster.model.plan import LoadStep
from starlake_dagster.model.project import Project
from starlake_dagster.sql.stamp_columns import load_stamps
from starlake_dagster.sql.write_strategies import completed

# A file's name is only ever used as this pattern, so whatever it holds cannot become SQL.
_AS_PATTERN = """REGEXP_REPLACE(SPLIT_PART("name", '/', -1), '[^A-Za-z0-9_-]', '.')"""
_CHOSEN = f"PATTERN = '(.*/)?({at_run_time('sl_chosen')})'"
_IN_A_PATH = {".": "[^/]", "^": "", "$": ""}


def load_body(project: Project, step: LoadStep, sql: UserSql, stage: StageFolder) -> ProcedureBody:
    """Return the procedure that loads a table's files from a stage."""
    if step.table.metadata.write_strategy.types:
        fix = "Name one writeStrategy.type, or load it with the Starlake CLI."
        raise CannotExport("its write strategy is chosen file by file", fix)
    return _LoadProcedure(project, step, sql, stage).body()


def stage_pattern(pattern: str) -> str:
    """Make a pattern over a file's name into one over its path. `PUT` may have added `.gz`."""
    token = r"\\Q.*?\\E|\\.|\[(?:\\.|[^\]\\])+\]|[.^$]"
    # Left as it is, a dot would match a slash, and so the name of a folder could match.
    within = re.sub(token, lambda found: _IN_A_PATH.get(found[0], found[0]), pattern)
    return rf"(.*/)?({within})(\.gz)?"


class _LoadProcedure:
    def __init__(self, project: Project, step: LoadStep, sql: UserSql, stage: StageFolder) -> None:
        self._project, self._step = project, step
        domain, table = step.domain, step.table
        database = domain.database or project.application.database
        self._target = TargetTable(
            project, step, sql, (database, domain.final_name, table.final_name)
        )
        self._incoming = stage.place(domain.name, "")
        self._ingesting = stage.beside("ingesting").place(domain.name, table.name, "")
        self._archive = stage.beside("archive").place(domain.name, "")
        defaults = (each.default or "" for each in table.attributes)
        sql.refuse_secrets("\n".join((*defaults, *table.metadata.options.values())))
        self._rows = Rows(project, step, sql)

    def body(self) -> ProcedureBody:
        target, body = self._target, self._target.body
        columns = self._rows.columns
        body.declarations += ["sl_files STRING", "sl_waiting STRING", "sl_chosen STRING"]
        pick = (
            "sl_waiting" if self._project.application.grouped else "SPLIT_PART(sl_waiting, '|', 1)"
        )
        each_file = [
            f"sl_chosen := {pick};",
            "sl_waiting := SUBSTR(sl_waiting, LENGTH(sl_chosen) + 2);",
            *self._check_header(),
            *self._write_chosen(),
            *self._archive_chosen(),
        ]
        body.lines += [
            *run(f"CREATE TABLE IF NOT EXISTS {target.name} {_definitions(columns)}"),
            *target.add_columns(columns),
            *self._take_files(),
            *nested("WHILE (sl_waiting <> '') DO", each_file, "END WHILE;"),
            # Even with no file: the retry of a failed check must not pass.
            *target.checks.at_the_end(),
            *self._announce(),
        ]
        return body

    def _announce(self) -> list[str]:
        """Announce the files that have been written, also by an attempt that then failed."""
        rows = f"{UNANNOUNCED} WHERE step = {text(self._step.name)}"
        lines = ["BEGIN TRANSACTION;", self._target.announce(), f"DELETE FROM {rows};", "COMMIT;"]
        return [
            *self._target.body.assign("sl_written INTEGER", f"SELECT COUNT(*) FROM {rows}"),
            *nested("IF (sl_written > 0) THEN", lines, "END IF;"),
        ]

    def _take_files(self) -> list[str]:
        """Move the table's files aside. Those of a failed attempt are still there."""
        pattern = text(stage_pattern(self._step.table.pattern))
        listed = f"SELECT DISTINCT {_AS_PATTERN} AS f FROM TABLE(RESULT_SCAN(LAST_QUERY_ID()))"
        joined = "COALESCE(LISTAGG(f, '|') WITHIN GROUP (ORDER BY f), '')"
        # By name, since a file that landed after the copy matches the table's pattern too.
        removal = run(f"REMOVE {self._incoming} {_CHOSEN}")
        return [
            *run(f"COPY FILES INTO {self._ingesting} FROM {self._incoming} PATTERN = {pattern}"),
            *run(f"LIST {self._ingesting}"),
            f"sl_files := (SELECT {joined} FROM ({listed}));",
            "sl_waiting := sl_files;",
            "sl_chosen := sl_files;",
            *nested("IF (sl_files <> '') THEN", removal, "END IF;"),
        ]

    def _check_header(self) -> list[str]:
        """Fail on a header that has a declared column out of place, as fields go by position."""
        reading, body = self._rows.reading, self._target.body
        if not reading.header_format:
            return []
        names = [text(column.lower()) for column in reading.columns]
        numbers = range(1, len(names) + 1)
        fields = ", ".join(f"LOWER(TRIM(${n})) AS field_{n}" for n in numbers)
        pairs = "\n      UNION ALL ".join(
            f"SELECT field_{n} AS seen, {names[n - 1]} AS wanted FROM sl_header" for n in numbers
        )
        message = (
            f"A file of {self._step.name} has its columns in another order than the table's "
            "attributes. Reorder them, or match them by name: set SNOWFLAKE_PARSE_HEADER to true "
            "in metadata.options, and export again."
        )
        misplaced = (
            f"({pairs}) AS pairs\n      WHERE seen <> wanted AND seen IN ({', '.join(names)})"
        )
        pattern = _CHOSEN.replace(" = ", " => ", 1)
        return [
            *run(
                f"CREATE OR REPLACE TEMPORARY FILE FORMAT sl_header_format {reading.header_format}",
                f"CREATE OR REPLACE TEMPORARY TABLE sl_header AS SELECT {fields}\n"
                f"FROM {self._ingesting} (FILE_FORMAT => 'sl_header_format', {pattern})\n"
                "WHERE METADATA$FILE_ROW_NUMBER = 1",
            ),
            *body.fail_if_any("sl_wrong_order", WRONG_HEADER, misplaced, message),
        ]

    def _write_chosen(self) -> list[str]:
        table, target = self._step.table, self._target
        raw, reading = "sl_raw_rows", self._rows.reading
        columns, rows = self._rows.columns, self._rows.query(raw, f"'{at_run_time('sl_chosen')}'")
        required = {
            each.final_name: columns[each.final_name] + " NOT NULL" * each.required
            for each in self._step.attributes
        }
        metadata = table.metadata
        strategy = completed(metadata.write_strategy, table.primary_key, self._project.application)
        noting = f"INSERT INTO {UNANNOUNCED} SELECT {text(self._step.name)};"
        return [
            *run(
                f"CREATE OR REPLACE TEMPORARY TABLE {raw} {_definitions(reading.columns)}",
                f"COPY INTO {raw} FROM {self._ingesting} {_CHOSEN}\n{reading.options} FORCE = TRUE",
                f"CREATE OR REPLACE TEMPORARY TABLE {NEW_ROWS} {_definitions(required)}",
                f"INSERT INTO {NEW_ROWS}\n{rows}",
            ),
            *target.write(
                list(columns),
                strategy,
                metadata.sink.partition,
                stamps=load_stamps(table.attributes),
                before=target.hooks(table.presql),
                after=[*target.hooks(table.postsql), noting],
            ),
        ]

    def _archive_chosen(self) -> list[str]:
        keeping = [f"COPY FILES INTO {self._archive} FROM {self._ingesting} {_CHOSEN}"]
        removal = f"REMOVE {self._ingesting} {_CHOSEN}"
        return run(*keeping * self._project.application.archive, removal)


def _definitions(columns: dict[str, str]) -> str:
    return f"({', '.join(f'{name(column)} {kind}' for column, kind in columns.items())})"
