"""Turns an expectation's call into its query, and the query's rows into a verdict."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.model.project import Templates

_CATEGORY = re.compile(r"^\s*(?:\w+\.)+(?=\w+\s*\()")
# The dialects in which a backslash escapes a quote. In all but Snowflake's, "..." is text too.
_BACKSLASHES = ("bigquery", "spark", "databricks", "mysql", "snowflake")
_KEY_CHECK = re.compile(r"sl_(primary|foreign)_key\((\".*\")\)", re.DOTALL)
_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_PLAIN_ARGUMENTS = re.compile(
    r"""(?:'[\w .,%-]*'|"[\w .,%-]*"|[a-z_]+=|true|false|[\s\d.,\[\]-])*"""
)
_SOURCE_WORD = re.compile(r"\b(?:from|join)\b", re.IGNORECASE)
# A FROM clause of `sl_this` alone, which no comma or template goes on with.
_ONLY_THIS = re.compile(
    r"\bfrom\s+sl_this\s*(?=\)|(?:where|group|order|limit)\b|\{%-?\s*endmacro)", re.IGNORECASE
)
# A macro that calls, includes or imports another.
_DELEGATION = re.compile(r"\{\{[^}|]*\(|\{%-?\s*(?:call|include|import|from|set)\b")
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = {
    *("all", "and", "as", "asc", "by", "case", "check", "column", "current", "default", "desc"),
    *("end", "from", "group", "in", "index", "is", "key", "left", "limit", "not", "null", "offset"),
    *("on", "or", "order", "range", "right", "row", "rows", "select", "table", "to", "user"),
    *("values", "when", "where", "window", "with"),
}


def expectation_query(
    expect: str, table: str, templates: Templates, file: str, dialect: str = ""
) -> str:
    """Return the query of a call such as `is_unique('id')`, with `sl_this` replaced by `table`.

    `table` is a SQL name, already quoted. An unknown macro is a ProjectError that names `file`.
    """
    if key_check := _KEY_CHECK.fullmatch(expect):
        build = _primary_key_query if key_check[1] == "primary" else _foreign_key_query
        with suppress(ValueError, TypeError):
            return build(table, *json.loads(f"[{key_check[2]}]"))
    try:
        query = templates.render("{{ " + _CATEGORY.sub("", expect) + " }}", file).rstrip("; \t\n")
    except ProjectError as error:
        raise ProjectError(*(_about(expect, file, each) for each in error.problems)) from None
    if not query:
        cause = f"the expectation {expect} gives no query"
        raise ProjectError(Problem(file, cause, "Call a macro of metadata/expectations."))
    return with_table_name(query, table, dialect)


def with_table_name(sql: str, table: str, dialect: str) -> str:
    """Replace the name `sl_this` by `table`, and leave it alone in strings and comments."""
    return _this_or_text(dialect).sub(lambda found: table if found["this"] else found[0], sql)


@cache
def _this_or_text(dialect: str) -> re.Pattern[str]:
    names = r"\bsl_this\b|`sl_this`" + ("" if dialect in _BACKSLASHES[:-1] else '|"sl_this"')
    escaped = r"'(?:\\.|[^'\\])*'"
    texts = [r"--[^\n]*", r"/\*.*?\*/", r"`[^`]*`", r"(?P<tag>\$\w*\$).*?(?P=tag)"]
    if dialect in _BACKSLASHES:
        texts += ["'{3}.*?'{3}", '"{3}.*?"{3}'] if dialect == "bigquery" else []
        texts += [escaped, escaped.replace("'", '"')]
    else:
        texts += [rf"\bE{escaped}", "'[^']*'", '"[^"]*"']
    return re.compile("|".join([f"(?P<this>{names})", *texts]), re.IGNORECASE | re.DOTALL)


def may_read_other_tables(expect: str, templates: Templates) -> bool:
    """Return False only if a call surely reads no table but its own.

    It looks at the macro's text, so that loading a project renders and parses few expectations.
    """
    if key_check := _KEY_CHECK.fullmatch(expect):
        return key_check[1] == "foreign"
    call = _CALL.fullmatch(_CATEGORY.sub("", expect))
    if not call or not _PLAIN_ARGUMENTS.fullmatch(call[2]) or _SOURCE_WORD.search(call[2]):
        return True
    source = templates.macro_source(call[1])
    if source is None:
        return True
    return bool(_DELEGATION.search(source) or _SOURCE_WORD.search(_ONLY_THIS.sub("", source)))


def primary_key_call(columns: Sequence[str], dialect: str) -> str:
    """Return an expectation that the columns are never NULL, and are unique together."""
    return _call("sl_primary_key", [_name(column, dialect) for column in columns])


def foreign_key_call(column: str, target: tuple[str, str, str], dialect: str) -> str:
    """Return an expectation that each value of a column is in `(domain, table, column)`."""
    domain, table, other = (_name(part, dialect) for part in target)
    return _call("sl_foreign_key", [_name(column, dialect), f"{domain}.{table}", other])


def _call(name: str, arguments: list[str]) -> str:
    return f"{name}({json.dumps(arguments, ensure_ascii=False)[1:-1]})"


def _name(name: str, dialect: str) -> str:
    """Quote a name only if it needs quotes, since they make its case count in some warehouses."""
    if _PLAIN_NAME.fullmatch(name):
        if name.lower() not in _RESERVED:
            return name
        name = name.upper() if dialect == "snowflake" else name
    mark = "`" if dialect in ("bigquery", "spark", "databricks", "mysql") else '"'
    return mark + name.replace(mark, mark * 2) + mark


def _primary_key_query(table: str, *columns: str) -> str:
    """Count the keys that are repeated, or that hold a NULL."""
    key = ", ".join(columns)
    has_null = " OR ".join(f"{column} IS NULL" for column in columns)
    faulty = f"SELECT {key} FROM {table} GROUP BY {key} HAVING count(*) > 1 OR {has_null}"
    return f"SELECT count(*) FROM ({faulty}) AS faulty_keys"


def _foreign_key_query(table: str, column: str, other_table: str, other_column: str) -> str:
    """Count the rows whose value is not NULL, and is missing from the other table."""
    return (
        f"SELECT count(*) FROM {table} AS child_rows LEFT JOIN {other_table} AS parent_rows "
        f"ON parent_rows.{other_column} = child_rows.{column} "
        f"WHERE child_rows.{column} IS NOT NULL AND parent_rows.{other_column} IS NULL"
    )


def _about(expect: str, file: str, problem: Problem) -> Problem:
    """The call is rendered apart from its file, so its line number would mislead."""
    if problem.file != file:
        return problem
    return replace(problem, cause=f"the expectation {expect} {problem.cause}", line=None)


def verdict(rows: Sequence[Sequence[object]]) -> tuple[bool, str]:
    """Tell from a query's first two rows whether it passes, and what it returned.

    It passes with exactly one row whose first column is 0 or NULL.
    """
    if len(rows) != 1:
        return False, f"The query returned {'several rows' if rows else 'no row'}, not one."
    value = rows[0][0]
    try:
        number = 0.0 if value is None else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False, "The query returned a value that is not a number."
    return number == 0, f"The query returned {'NULL' if value is None else value}."
