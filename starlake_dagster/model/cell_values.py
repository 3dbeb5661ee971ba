"""Takes the values of cells out of messages, for logs that must not show a table's data."""

import re

_IN_A_REASON = re.compile(r' ".*?"(?= is not )', re.DOTALL)
# What a database quotes after one of these words is a name. Any other quoted text, and all from
# there to the last quote, may be a value. So may a number, and a row or a key in brackets.
_IN_AN_ERROR = re.compile(
    r"""(?P<kept>^\S+:\d+: |(?:column|relation|constraint|table) "[^"]*")"""
    r"""|(?<!\w)['"].*['"]|(?<==)\(.*\)|(?<=contains )\(.*\)|(?<![\w(,])-?\d[\w.:+-]*""",
    re.DOTALL,
)


def reason_without_values(reason: str) -> str:
    """Return why a row was rejected, with only its columns and rules.

    Example:
        reason_without_values('age "ten" is not an int')  # 'age is not an int'
    """
    return _IN_A_REASON.sub("", reason)


def error_without_values(message: str) -> str:
    """Return a database's error about data, with `…` for all that may be a value."""
    shown = _IN_AN_ERROR.sub(lambda found: found["kept"] or "…", message)
    return shown if shown == message else f"{shown} (the dag option preview_rows shows values)"
