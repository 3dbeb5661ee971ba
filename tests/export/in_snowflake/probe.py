"""Runs inside the Snowflake environment: parses scripts with sqlfluff and runs them on fakesnow."""

import uuid
from datetime import date

import duckdb
import fakesnow
import snowflake.connector
from sqlfluff.core import FluffConfig, Linter

from tests.export.in_snowflake.account import Account
from tests.export.scripts import body_of, split
from tests.export.serving import private_stdout, serve

account = None


def reset():
    global account
    connection = snowflake.connector.connect(database=f"db{uuid.uuid4().hex}", schema="tasks")
    account = Account(connection.cursor())


def unparsable(script):
    """Return sqlfluff's complaints about a script, its bodies and the statements built so far."""
    settings = {"dialect": "snowflake", "templater": "raw", "large_file_skip_byte_limit": 0}
    linter = Linter(config=FluffConfig(overrides=settings))
    statements = [each for each in split(script) if "LANGUAGE PYTHON" not in each]
    bodies = [body_of(each) for each in statements if not each.startswith("COPY INTO")]
    texts = dict.fromkeys([script, *filter(None, bodies), *account.executed])
    # sqlfluff does not know that a file format can be temporary.
    texts = [text.replace("TEMPORARY FILE FORMAT", "FILE FORMAT") for text in texts]
    return [each.desc() for text in texts for each in linter.parse_string(text).violations]


def put(files):
    account.files = {p: text for p, text in (account.files | files).items() if text is not None}
    return sorted(account.files)


def backfill(root, first, last):
    return account.call(f"{root}$BACKFILL", date.fromisoformat(first), date.fromisoformat(last))


def attempt(root, tick):
    try:
        account.run_graph(root, tick)
    except (RuntimeError, snowflake.connector.Error, duckdb.Error) as error:
        return str(error)
    return None


def do(method, argument):
    return getattr(account, method)(argument)


if __name__ == "__main__":
    answers = private_stdout()
    with fakesnow.patch():
        serve(answers, reset, unparsable, put, backfill, attempt, do)
