"""A project's own SQL as Snowflake statements, with full table names and run-time variables."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ErrorLevel

from starlake_dagster.export.snowflake.nested_fields import StructColumns, rewrite_nested_fields
from starlake_dagster.export.snowflake.scripting import (
    CannotExport,
    at_run_time,
    name,
    text,
    with_values,
)
from starlake_dagster.model.names import RUN_VARIABLE, apply_refs
from starlake_dagster.model.plan import Dag, Key
from starlake_dagster.model.project import Project
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Attribute
from starlake_dagster.planning.graph.catalog import Catalog
from starlake_dagster.sql.parsing import RUN_TIME, SqlError, parse_statements
from starlake_dagster.sql.reads import sources
from starlake_dagster.sql.scripts import split_statements
from starlake_dagster.sql.stamp_columns import load_stamps, query_stamps
from starlake_dagster.sql.table_names import with_table_names

_CLOCK = {"date": "YYYYMMDD", "datetime": "YYYYMMDDHH24MISS", "year": "YYYY", "month": "MM"}
_CLOCK |= {"day": "DD", "hour": "HH24", "minute": "MI", "second": "SS", "milli": "FF3"}
_QUOTED = {"sl_data_interval_start": "sl_start_date", "sl_data_interval_end": "sl_end_date"}
_WORD = re.compile(r"[\w-]+")
_SNOWFLAKE = Dialect.get_or_raise("snowflake")


class Statement(NamedTuple):
    """One statement for Snowflake.

    `columns` are those of a query whose text names them all. A query `is_narrow` if it has just
    one.
    """

    sql: str
    columns: list[str] | None = None
    is_narrow: bool = False


def _day_of(stamp: str, zone: str) -> str:
    """Return the SQL of the day, in a time zone, of a moment written `2026-06-04T22:00:00+0000`."""
    moment = f"TO_TIMESTAMP_NTZ(LEFT({stamp}, 19))"
    return f"TO_CHAR(CONVERT_TIMEZONE('UTC', {text(zone)}, {moment}), 'YYYY-MM-DD')"


def _run_time_values(zone: str) -> dict[str, str]:
    now = f"CONVERT_TIMEZONE({text(zone)}, CURRENT_TIMESTAMP())"
    return {
        "sl_start_date": "sl_start_date",
        "sl_end_date": "sl_end_date",
        **{f"sl_{side}_day": _day_of(f"sl_{side}_date", zone) for side in ("start", "end")},
        "sl_epoch_second": "DATE_PART(EPOCH_SECOND, CURRENT_TIMESTAMP())",
        "sl_epoch_milli": "DATE_PART(EPOCH_MILLISECOND, CURRENT_TIMESTAMP())",
        **{f"sl_{unit}": f"TO_CHAR({now}, '{form}')" for unit, form in _CLOCK.items()},
    }


class UserSql:
    """Reads the SQL of one step. `doubts` grows with what translation may have changed."""

    def __init__(
        self,
        project: Project,
        catalog: Catalog,
        structs: StructColumns,
        dag: Dag,
        domain: str,
        source: str = "",
    ) -> None:
        self._project, self._catalog, self._domain, self._source = project, catalog, domain, source
        self._all_structs = structs
        self._given: Mapping[str, str] = dag.options.sl_env_var
        self._values = _run_time_values(dag.options.timezone)
        self._created: set[str] = set()
        self.doubts: list[str] = []

    def refuse_secrets(self, text: str) -> None:
        """Raise CannotExport if a text that goes into the script holds a secret.

        What the SQL file spells out is in the repository already, and may be an ordinary word.
        """
        secrets = self._project.secrets.including(self._given)
        spelt_out = {word for word in _WORD.findall(self._source) if secrets.found_in(word)}
        if secrets.found_in(_WORD.sub(lambda word: "" if word[0] in spelt_out else word[0], text)):
            cause = "its SQL holds the value of a secret, which would be written to the script"
            raise CannotExport(cause, "Read it from a Snowflake secret or table instead.")

    def statements(self, script: str, dialect: str) -> list[Statement]:
        """Return the statements of a script that is written in `dialect`, as Snowflake's."""
        script = RUN_VARIABLE.sub(self._stand_in, script.replace("\0", ""))
        self.refuse_secrets(script)
        found = self._kept(script) if dialect == "snowflake" else self._translated(script, dialect)
        return [each._replace(sql=self._with_marks(each.sql)) for each in found]

    def expression(self, written: str, dialect: str) -> str:
        """Return a script, a filter or a privacy rule, in brackets."""
        found = self.statements("SELECT " + re.sub(r"(?i)^\s*SQL:", "", written), dialect)
        if len(found) != 1:
            raise CannotExport(f'"{written}" is not one expression', "Correct it.")
        return in_brackets(found[0].sql.removeprefix("SELECT").strip())

    def stamps(self, query: Statement, upstream: Collection[Key]) -> set[str]:
        """Return the names that a query may give to columns which say when a row was written.

        Under `*`, only a load that it reads directly is taken to pass its own on.
        """
        writers = self._catalog.writers
        tables = [table for table in writers if query.columns or table in upstream]
        sources = (writer.source for table in tables for writer in writers[table])
        loads = (source[1] for source in sources if not isinstance(source, Task))
        inherited = [name for load in loads for name in load_stamps(load.attributes)]
        return query_stamps(with_values(query.sql, "1970-01-01"), "snowflake", inherited)

    def _stand_in(self, variable: re.Match[str]) -> str:
        called = variable[1]
        if called in _QUOTED:
            return f"'{RUN_TIME}{_QUOTED[called]}__'"
        if called in self._values:
            return f"{RUN_TIME}{called}__"
        if called in self._given:
            return self._given[called]
        fix = "Define it in an env file or in sl_env_var: Snowflake has no --options."
        raise CannotExport(f"its SQL uses the variable {called}, which has no value", fix)

    def _with_marks(self, sql: str) -> str:
        stand_in = rf"(?i){RUN_TIME}({'|'.join(self._values)})__"
        return re.sub(stand_in, lambda found: at_run_time(self._values[found[1].lower()]), sql)

    def _kept(self, script: str) -> Iterator[Statement]:
        """Leave Snowflake's SQL as it was written, but for the names of tables."""
        for sql in _split(script):
            try:
                (tree,) = parse_statements(sql, "snowflake")
                renamed = self._full_names(tree, "snowflake")
            except (SqlError, ValueError):
                yield Statement(sql)  # Snowflake knows more SQL than the parser does.
                continue
            sql = with_table_names(sql, renamed, "snowflake")
            yield Statement(sql, _columns(tree), _is_narrow(tree))

    def _translated(self, script: str, dialect: str) -> Iterator[Statement]:
        writer = _SNOWFLAKE.generator(
            unsupported_level=ErrorLevel.IGNORE, comments=False, pretty=True
        )
        try:
            trees = [
                t for t in parse_statements(script, dialect) if not isinstance(t, exp.Semicolon)
            ]
            renamed = [pair for tree in trees for pair in self._full_names(tree, dialect)]
        except SqlError as error:
            fix = f"Check that it is valid in the dialect of {dialect or 'its connection'}."
            raise CannotExport(f"its SQL cannot be translated: {error}", fix) from None
        for node, full in renamed:
            for slot, part in zip(("this", "db", "catalog"), (*full[::-1], None), strict=False):
                node.set(slot, exp.to_identifier(part))
        for tree in trees:
            # Elsewhere a quoted name means the same as the bare one. On Snowflake it would not.
            for word in tree.find_all(exp.Identifier):
                if word.quoted:
                    word.set("this", name(word.name)[1:-1].replace('""', '"'))
            self.doubts += rewrite_nested_fields(tree, self._structs(tree), self._project.types)
            shape = _columns(tree), _is_narrow(tree)
            yield Statement(writer.generate(tree, copy=False), *shape)
            self.doubts += writer.unsupported_messages

    def _structs(self, tree: exp.Expr) -> list[Attribute]:
        """Return the project's struct columns, first those of the tables that a statement names.

        The others count too, since a transform may have passed a struct on.
        """
        named = {(node.db.lower(), node.name.lower()) for node in tree.find_all(exp.Table)}
        ordered = sorted(self._all_structs, key=lambda pair: pair[0] not in named)
        return [attribute for _, attribute in ordered]

    def _full_names(self, tree: exp.Expr, dialect: str) -> list[tuple[exp.Table, tuple[str, ...]]]:
        """Return the tables whose names change: a task has no current schema of its own."""
        read = {id(node) for node, _ in sources(tree, dialect)}
        ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        renamed = []
        for node in tree.find_all(exp.Table):
            written = tuple(part.name for part in node.parts)
            if not isinstance(node.this, exp.Identifier):
                continue
            full = apply_refs(self._project.application.refs, written) or written
            if id(node) in read and len(full) == 1 and full[0].lower() not in self._created:
                full = self._catalog.resolve(written, self._domain)
                full = (*full[:-1], written[0]) if full[-1] == written[0].lower() else full
            elif len(full) == 1 and (id(node) in read or _is_written(node, ctes)):
                if isinstance(tree, exp.Create):
                    self._created.add(full[0].lower())
                full = (self._domain, *full)
            if full != written:
                renamed.append((node, full))
        return renamed


def in_brackets(sql: str) -> str:
    """Put SQL in brackets, so that a comment at its end cannot swallow the closing one."""
    return f"({sql}\n)" if re.search(r"--|//|\n", sql) else f"({sql})"


def _is_written(node: exp.Table, ctes: set[str]) -> bool:
    holder = node.parent.parent if isinstance(node.parent, exp.Schema) else node.parent
    if isinstance(holder, exp.Create | exp.Drop | exp.Alter):
        return holder.args.get("kind") in ("TABLE", "VIEW")
    writes = isinstance(
        holder, exp.Insert | exp.Update | exp.Delete | exp.Merge | exp.TruncateTable
    )
    return writes and node.name.lower() not in ctes


def _is_narrow(tree: exp.Expr) -> bool:
    return isinstance(tree, exp.Query) and len(tree.selects) == 1 and not tree.is_star


def _columns(tree: exp.Expr) -> list[str] | None:
    if not isinstance(tree, exp.Query):
        return None
    words = [each.args.get("alias") or each.args.get("this") for each in tree.selects]
    named = [
        word
        for each, word in zip(tree.selects, words, strict=True)
        if isinstance(each, exp.Alias | exp.Column) and isinstance(word, exp.Identifier)
    ]
    # A name that only quotes can say would be taken for the bare one.
    exact = all(not word.quoted or name(word.name) == f'"{word.name}"' for word in named)
    return [word.name for word in named] if exact and len(named) == len(words) else None


def _split(script: str) -> list[str]:
    try:
        return [statement.sql for statement in split_statements(script, "snowflake")]
    except SqlError as error:
        raise CannotExport(f"{error} in its SQL", "Close it.") from None
