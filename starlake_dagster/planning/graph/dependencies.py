"""What each step reads, from its SQL."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.model.names import TableName
from starlake_dagster.model.plan import Key, Step
from starlake_dagster.model.tasks import Task
from starlake_dagster.planning.graph.catalog import AmbiguousName, Catalog, Writer

_DECLARED = re.compile(r"^[ \t]*(?:--|#)[ \t]*depends_on:(.*)$", re.MULTILINE)
_FIX = "Correct it, or list what it reads in a comment: -- depends_on: domain.table, domain.other"
_KEYWORDS = (
    *("SELECT", "DISTINCT", "FROM", "JOIN", "LEFT", "INNER", "OUTER", "USING", "WHERE", "GROUP"),
    *("HAVING", "ORDER", "LIMIT", "UNION", "WITH", "CASE", "WHEN", "THEN", "ELSE", "BETWEEN"),
    *("OVER", "PARTITION"),
)
_TYPOS_TRIED = 8


class _Origin(NamedTuple):
    """The file that holds some SQL, and its text before rendering."""

    file: str
    stored: str


def tables_of(writer: Writer, dialect: str, catalog: Catalog, cache: Cache) -> set[Key]:
    """Return the tables that a step reads, or raise ProjectError if they cannot be known."""
    source = writer.source
    if isinstance(source, Task):
        scripts = [*source.presql, source.sql, *source.postsql]
        file, stored = source.body_file or source.file, source.source
    else:
        scripts, file, stored = [*source[1].presql, *source[1].postsql], source[1].file, ""
    comments = stored if isinstance(source, Task) and source.python else ""
    scripts = [script for script in scripts if script]
    return _tables(
        scripts, comments, dialect, writer.output[0], catalog, cache, _Origin(file, stored)
    )


def tables_in(query: str, step: Step, catalog: Catalog, cache: Cache) -> set[Key]:
    """Return the tables that one of a step's expectations reads, or raise ProjectError."""
    return _tables(
        [query], "", step.dialect, step.key[0], catalog, cache, _Origin(step.files[-1], "")
    )


def _tables(
    scripts: Sequence[str],
    comments: str,
    dialect: str,
    own_domain: str,
    catalog: Catalog,
    cache: Cache,
    origin: _Origin,
) -> set[Key]:
    """Return what the scripts read, with what `depends_on` lists in them or in `comments`."""
    text = "\n".join([*scripts, comments])
    lists = _DECLARED.findall(text) if "depends_on" in text else []
    names = [tuple(name.split(".")) for line in lists for name in line.replace(",", " ").split()]
    try:
        names += _analysed(scripts, dialect, cache, *origin)
    except ProjectError:
        if not lists:
            raise
    names = [name for name in names if name[-1].lower() != "sl_this"]
    try:
        return {catalog.resolve(name, own_domain) for name in names}
    except AmbiguousName as error:
        raise ProjectError(Problem(origin.file, str(error), "Write it with its domain.")) from None


def _analysed(
    scripts: Sequence[str], dialect: str, cache: Cache, file: str, stored: str
) -> list[TableName]:
    def analyse() -> list[TableName]:
        from starlake_dagster.sql.parsing import SqlError
        from starlake_dagster.sql.reads import tables_read

        try:
            return tables_read(scripts, dialect=dialect)
        except SqlError as error:
            cause = f"its {dialect or 'generic'} SQL cannot be analysed: {error}"
            line = _line_in_file(error.line, scripts, dialect, stored)
            fix = _FIX
            if typo := "near" in cause and _misspelt_keyword(scripts, dialect):
                line = next((n for n, t in enumerate(stored.split("\n"), 1) if typo[2] in t), line)
                cause, fix = f"its SQL has {typo[0]}, which does not parse", f"Write {typo[1]}."
            raise ProjectError(
                Problem(file, cause, fix, None if file[-4:] == ".yml" else line)
            ) from None

    if not scripts:
        return []
    return [tuple(name) for name in cache.get(f"reads {dialect}", "\0".join(scripts), analyse)]


def _line_in_file(
    line: int | None, scripts: Sequence[str], dialect: str, stored: str
) -> int | None:
    """Find the line of a syntax error in the stored text, though rendering may have moved it."""
    faulty = next((script for script in scripts if not _parses(script, dialect)), "")
    if line and faulty and (start := stored.find(faulty)) >= 0:
        return line + stored.count("\n", 0, start)
    text = dict(enumerate(faulty.split("\n"), 1)).get(line or 0, "").strip()
    numbers = [n for n, each in enumerate(stored.split("\n"), 1) if text and text in each]
    return numbers[0] if len(numbers) == 1 else None


def _misspelt_keyword(scripts: Sequence[str], dialect: str) -> tuple[str, str, str] | None:
    """Return a word, the keyword in whose place the SQL parses, and the text from the word on."""
    faulty = next((script for script in scripts if not _parses(script, dialect)), "")
    candidates = (
        (word, keyword)
        for word in re.finditer(r"(?<![\w.'\"])[A-Za-z]{3,9}(?![\w.'\"])", faulty)
        if word[0].upper() not in _KEYWORDS
        for keyword in get_close_matches(word[0].upper(), _KEYWORDS, n=1, cutoff=0.75)
    )
    for word, keyword in islice(candidates, _TYPOS_TRIED):
        if _parses(faulty[: word.start()] + keyword + faulty[word.end() :], dialect):
            return word[0], keyword, re.split(r"[\n$]", faulty[word.start() :])[0][:12].strip()
    return None


def _parses(script: str, dialect: str) -> bool:
    from starlake_dagster.sql.parsing import SqlError, parse_statements

    try:
        parse_statements(script, dialect)
    except SqlError:
        return False
    return True
