"""What the tests of a shared database have in common: other users, and ways to run a step."""

import uuid
from itertools import count

from tests.engine.driving import FULL_REFRESH

VIEW = {"sink": {"materializedView": "VIEW"}}
STORED_VIEW = {"sink": {"materializedView": "MATERIALIZED_VIEW"}}
UPSERT = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}
OVERWRITE = {"writeStrategy": {"type": "OVERWRITE"}}
_numbers = count()


def transform(cli, name, sql, *, refresh=False, **keys):
    """Declare a transform and run it. Return the call, which may have failed."""
    cli.project.task(name, sql, **keys)
    return cli("transform", "--name", name, env=FULL_REFRESH if refresh else None)


def build(cli, name, sql, **keys):
    call = transform(cli, name, sql, **keys)
    assert call.code == 0, call.err
    return call


def load(cli, text):
    """Deliver a file under a new name and load it. Return the call, which may have failed."""
    cli.deliver(text, f"items-{next(_numbers):05}.csv")
    return cli("load")


def new_role(postgres, options=""):
    """Roles belong to the whole server, so each gets a name of its own."""
    name = f"role_{uuid.uuid4().hex[:8]}"
    postgres.rows(f"CREATE ROLE {name} {options}")
    return name


def read_as(postgres, role, query):
    """Return the rows that a role gets, or None if it is denied them."""
    import psycopg

    with postgres.connect() as connection:
        connection.execute(f"SET ROLE {role}")
        try:
            return connection.execute(query).fetchall()
        except psycopg.errors.InsufficientPrivilege:
            return None


def definition_of(postgres, *relations):
    """Return what `pg_dump` says of relations, as a set of statements and of columns."""
    dump = postgres.dump("--schema-only", *(f"--table={name}" for name in relations))
    lines = (line.strip().rstrip(",") for line in dump.communicate()[0].splitlines())
    assert dump.wait() == 0
    return {line for line in lines if line and not line.startswith(("--", "\\"))}


def connect_through(project, postgres, **options):
    connection = {"type": "jdbc", "options": postgres.options | options}
    project.application(connections={"db": connection})
