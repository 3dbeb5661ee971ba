"""Runs the project's own SQL: hooks, connection actions and the bodies of transforms."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING

from starlake_dagster.engine.branches import claim_schema
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.sql.scripts import ScriptStatement, split_statements
from starlake_dagster.warehouse.errors import QueryError
from starlake_dagster.warehouse.interface import Warehouse

if TYPE_CHECKING:
    from starlake_dagster.engine.table_names import TableNames

# Each step is one transaction of ours, in which these either fail or break it up.
_TRANSACTION_WORDS = ("BEGIN", "START", "COMMIT", "END", "CHECKPOINT", "VACUUM")
# A branch's tables are readable by their owner alone, and none of these changes a row.
_SKIPPED_IN_A_BRANCH = ("GRANT", "REVOKE", "COMMENT", "ANALYZE")
_SETS_UP_A_CONNECTION = re.compile(
    r"(?:SET|RESET|USE|LOAD|INSTALL|ATTACH|PRAGMA)\b"
    r"|CREATE\s+(?:OR\s+REPLACE\s+)?(?:TEMP\w*\s+)?SECRET\b",
    re.IGNORECASE,
)
# A branch creates its own schemas as it needs them.
_CREATES_A_SCHEMA = re.compile(r"CREATE\s+SCHEMA\s+(?:IF\s+NOT\s+EXISTS\s+)?\S+$", re.IGNORECASE)
# Bounds on the search for a line that a template has changed.
_LINES_COMPARED, _CHARACTERS_COMPARED = 500, 200
_QUOTED_NAME = re.compile(r"""["']([^"']+)["']|with name (\S+)""")


class ProjectSql:
    """The SQL of one load or transform. `files` are those of the project that it is written in."""

    def __init__(
        self, job: Job, target: Target, warehouse: Warehouse, files: Sequence[str] = ()
    ) -> None:
        self._job = job
        self._target = target
        self._warehouse = warehouse
        self._files = files

    def prepare_connection(self) -> None:
        """Run the connection's `preActions`. In a data branch, also create the step's schemas."""
        self.set_up_session()
        if self._job.branch:
            for schema in (self._job.schema_for("audit"), self._target.schema):
                claim_schema(self._warehouse, schema)
            self.run(each.sql for each in self._pre_actions() if not _sets_up_connection(each))

    def set_up_session(self, *, settings_only: bool = False) -> None:
        """Run the `preActions`, or only their settings, as is always done in a data branch."""
        for statement in self._pre_actions():
            if not (settings_only or self._job.branch) or _sets_up_connection(statement):
                self._execute(statement)
                self._warehouse.keep_setting(statement.sql)

    def run(self, scripts: Iterable[str]) -> None:
        """Run each statement of each script."""
        for script in scripts:
            for statement in self.split(script):
                self.run_statement(statement)

    def run_up_to_query(self, script: str) -> ScriptStatement:
        """Run all statements but the last, and return that one, ready for the database."""
        *before, last = self.split(script) or [ScriptStatement("", "", "")]
        for statement in before:
            self.run_statement(statement)
        return self.resolved(last)

    def run_statement(self, statement: ScriptStatement) -> None:
        """Run one of the statements that `split` gave."""
        if self._job.branch and statement.keyword in _SKIPPED_IN_A_BRANCH:
            self._job.info(f"{statement.keyword} is skipped in a data branch.")
        elif statement.keyword in (*_TRANSACTION_WORDS, "INSTALL"):
            self._execute(statement)
        elif not (self._job.branch and _CREATES_A_SCHEMA.match(statement.sql)):
            self._execute(self.resolved(statement))

    @contextmanager
    def locating_errors(self, statement: ScriptStatement) -> Iterator[None]:
        """Put the file and the line of the statement in front of an error of the database."""
        try:
            yield
        except QueryError as error:
            if self._files:
                error.args = (f"{self._place_of(error, statement)}: {error}",)
            raise

    def split(self, script: str) -> list[ScriptStatement]:
        """Cut a script into statements, in the dialect of the database that will run them."""
        dialect = self._target.dialect
        if dialect == self._warehouse.dialect:
            return _split(script, dialect)
        from starlake_dagster.engine.dialects.translation import to_duckdb

        texts = to_duckdb(
            script,
            dialect,
            file=self._target.declared_in,
            log=self._job,
            columns_of=self._names().columns_of,
        )
        translated = [each for text in texts for each in _split(text, "duckdb")]
        originals = _split(script, dialect)
        if len(originals) != len(translated):
            originals = [ScriptStatement(script, "", script)] * len(translated)
        return [
            replace(original, sql=new.sql, keyword=new.keyword)
            for original, new in zip(originals, translated, strict=True)
        ]

    def resolved(self, statement: ScriptStatement) -> ScriptStatement:
        """Point each name in a statement at the table that it means. See `TableNames`."""
        from starlake_dagster.sql.parsing import SqlError

        try:
            return replace(statement, sql=self._names().resolve(statement.sql))
        except SqlError as error:
            cause = f"this SQL cannot run in the data branch {self._job.branch}, because {error}"
            place = self._place_of(QueryError(""), statement) if self._files else None
            fix = "Write it as plain statements on named tables, or leave this asset out."
            raise ProjectError(Problem(place or self._target.declared_in, cause, fix)) from None

    def _pre_actions(self) -> list[ScriptStatement]:
        """Return the connection's `preActions`, unless they were written for another database."""
        connection, dialect = self._target.connection, self._warehouse.dialect
        if not connection or connection.engine != dialect:
            return []
        actions = connection.options.get("preActions")
        return _split(actions, dialect) if actions else []

    def _names(self) -> "TableNames":
        from starlake_dagster.engine.table_names import TableNames

        return TableNames(self._job, self._target, self._warehouse)

    def _execute(self, statement: ScriptStatement) -> None:
        if statement.keyword == "INSTALL":
            self._job.warning("INSTALL is skipped: this runner downloads no DuckDB extension.")
        elif statement.keyword not in _TRANSACTION_WORDS:
            with self.locating_errors(statement):
                self._warehouse.execute_project_sql(statement.sql)

    def _place_of(self, error: QueryError, statement: ScriptStatement) -> str:
        """Find the faulty line in the files, where templates and sections may have moved it."""
        lines = statement.written.split("\n")
        if error.line and len(lines) == statement.sql.count("\n") + 1:
            index = min(error.line, len(lines)) - 1
        else:
            names = [(quoted or bare).lower() for quoted, bare in _QUOTED_NAME.findall(str(error))]
            naming = (i for name in names for i, line in enumerate(lines) if name in line.lower())
            index = next(naming, 0)
        faulty, expected = lines[index].strip(), statement.lines_before + index
        places = []
        for file in self._files:
            with suppress(OSError):
                text = (self._job.reader.root / file).read_text("utf-8", errors="replace")
                numbered = sorted(enumerate(text.split("\n")), key=lambda n: abs(n[0] - expected))
                places += [(f"{file}:{number + 1}", line.strip()) for number, line in numbered]
        holding = (place for place, line in places if faulty in line)
        if exact := next(holding, None):
            return exact
        texts = [line[:_CHARACTERS_COMPARED] for _, line in places[:_LINES_COMPARED]]
        alike = get_close_matches(faulty[:_CHARACTERS_COMPARED], texts, n=1, cutoff=0.4)
        return places[texts.index(alike[0])][0] if alike else self._files[0]


def _sets_up_connection(statement: ScriptStatement) -> bool:
    return bool(_SETS_UP_A_CONNECTION.match(statement.sql))


def _split(script: str, dialect: str) -> list[ScriptStatement]:
    from starlake_dagster.sql.parsing import SqlError

    try:
        return split_statements(script, dialect)
    except SqlError:
        # The database's own message says best which quote or comment is left open.
        return [ScriptStatement(script, "SELECT", script)]
