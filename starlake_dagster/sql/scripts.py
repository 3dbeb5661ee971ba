"""Cuts a SQL script into its statements."""

from dataclasses import dataclass

# The first words of a statement that gives rows.
QUERY_KEYWORDS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "(")


@dataclass(frozen=True)
class ScriptStatement:
    """One statement of a script. `keyword` is its first word or sign, in upper case."""

    sql: str
    keyword: str
    # As it stands in the script, before any translation.
    written: str
    # The number of lines of the script that come before it.
    lines_before: int = 0


def split_statements(script: str, dialect: str) -> list[ScriptStatement]:
    """Cut SQL at its semicolons, and leave out the comments before and after each statement.

    Raises SqlError if a quote or a comment is left open.
    """
    # Importing sqlglot is slow, and most loads have no SQL of their own.
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    from starlake_dagster.sql.parsing import SqlError

    try:
        tokens = tokenize(script, dialect)
    except TokenError:
        raise SqlError("a quote or a comment is not closed") from None
    statements, start, end, keyword = [], None, 0, ""
    for token in [*tokens, None]:
        if token and token.token_type != TokenType.SEMICOLON:
            start, end = token.start if start is None else start, token.end + 1
            if keyword in ("", "FORCE"):
                keyword = token.text.upper().strip().partition(" ")[0]
        elif start is not None:
            text = script[start:end]
            statements.append(ScriptStatement(text, keyword, text, script.count("\n", 0, start)))
            start, keyword = None, ""
    return statements
