"""Random edits, refreshes and deliveries widen nobody's access and change no other table."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.driving import FULL_REFRESH, Driver
from tests.postgres.guests import STORED_VIEW, VIEW, build, load, new_role, read_as, transform
from tests.postgres.projects import PostgresProject

pytestmark = pytest.mark.postgres

SEQUENCES = int(os.environ.get("GUEST_SEQUENCES", "8"))
COLUMNS = {"id": "int", "region": "string", "pay": "int"}
FITTINGS = """
    ALTER TABLE shop.items ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
    ALTER TABLE mart.pay ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON shop.items USING (region = 'eu');
    CREATE POLICY own ON mart.pay USING (region = 'eu');
    CREATE INDEX by_region ON mart.pay (region);
    CREATE TABLE visits (shop bigint REFERENCES shop.items ON DELETE CASCADE);
    CREATE VIEW theirs WITH (security_invoker) AS SELECT id, region FROM mart.pay;
    CREATE VIEW private AS SELECT region FROM shop.items;
    GRANT USAGE ON SCHEMA shop, mart TO {analyst};
    GRANT SELECT (id, region) ON shop.items, mart.pay TO {analyst};
    GRANT SELECT ON theirs TO {analyst};
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {analyst}"""
READABLE = """
    SELECT attrelid::regclass::text, attname FROM pg_attribute
    WHERE attrelid = ANY ('{{shop.items, mart.pay, mart.shown, theirs, private}}'::regclass[])
        AND attnum > 0 AND NOT attisdropped
        AND has_column_privilege('{analyst}', attrelid, attnum, 'SELECT') ORDER BY 1, 2"""
FITTED = """
    SELECT polrelid::regclass::text || polname FROM pg_policy
    UNION SELECT conname FROM pg_constraint WHERE conrelid::regclass::text IN ('shop.items', 'visits')
        AND contype <> 'n'
    UNION SELECT relname FROM pg_class WHERE relname = 'by_region' OR relrowsecurity ORDER BY 1"""


@st.composite
def column_lists(draw, choices):
    """Mostly every column, in any order, each in one of its forms."""
    names = [name for name in draw(st.permutations(list(choices))) if draw(st.integers(0, 5)) < 5]
    return {name: draw(st.sampled_from(choices[name])) for name in names or ["id"]}


selections = column_lists(
    {
        "id": ["id::int", "id::bigint", "id::text"],
        "region": ["region::text", "region::varchar(9)"],
        "pay": ["1", "2.5"],
        "bonus": ["'b'"],
    }
)
kinds = st.sampled_from(["OVERWRITE", "UPSERT_BY_KEY", "DELETE_THEN_INSERT"])
declarations = column_lists({"id": ["int", "string"], "pay": ["int", "double"], "bonus": ["int"]})
events = st.one_of(
    st.tuples(
        st.just("pay"),
        selections,
        st.sampled_from(["table", "table", "script", "view"]),
        st.booleans(),
    ),
    st.tuples(
        st.just("shown"), selections, st.sampled_from([VIEW, STORED_VIEW, {}]), st.booleans()
    ),
    st.tuples(st.just("deliver"), declarations, kinds, st.booleans()),
)


def query(columns, source):
    listed = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    return f"SELECT {listed} FROM {source}"


def happen(cli, what, columns, how, refresh):
    """Carry out one event. Return its call, and a query whose rows its table must then have."""
    if what == "deliver":
        columns = {"id": "int"} | columns | {"region": "string"}
        cli.declare(columns, {"writeStrategy": {"type": how, "key": ["id"]}})
        rows = [{"id": n, "region": r, "pay": 5, "bonus": 6} for n, r in ((1, "eu"), (3, "us"))]
        lines = [columns, *([str(row[name]) for name in columns] for row in rows)]
        call = load(cli, "".join(",".join(line) + "\n" for line in lines))
        return cli("load", env=FULL_REFRESH) if refresh else call, None
    sql = query(columns, "shop.items" if what == "pay" else "mart.pay")
    if how == "script":
        script = f"CREATE TABLE pay AS {sql}"
        return transform(cli, "mart.pay", script, parseSQL=False, refresh=True), sql
    keys = {"table": {}, "view": VIEW}[how] if what == "pay" else how
    return transform(cli, f"mart.{what}", sql, refresh=refresh, **keys), sql


@settings(max_examples=SEQUENCES)
@given(events=st.lists(events, min_size=6, max_size=10), is_referred_to=st.booleans())
def test_restricted_role_reads_no_more_and_other_tables_stay(
    postgres_server, monkeypatch, capsys, events, is_referred_to
):
    postgres = postgres_server.new_database()
    with tempfile.TemporaryDirectory() as folder:
        project = PostgresProject(Path(folder).resolve(), postgres)
        cli, analyst = Driver(project, monkeypatch, capsys, "native"), new_role(postgres)
        cli.declare(COLUMNS)
        load(cli, "id,region,pay\n1,eu,10\n2,us,20\n")
        build(cli, "mart.pay", "SELECT * FROM shop.items")
        build(cli, "mart.shown", "SELECT * FROM mart.pay", **VIEW)
        postgres.rows(FITTINGS.format(analyst=analyst))
        postgres.rows(f"INSERT INTO visits SELECT 1 WHERE {is_referred_to}")
        unchanging = ("TABLE visits", FITTED, READABLE.format(analyst=analyst))
        before = [postgres.rows(each) for each in unchanging]
        for event in events:
            call, sql = happen(cli, *event)

            assert [postgres.rows(each) for each in unchanging] == before
            for relation in ("shop.items", "mart.pay", "theirs"):
                regions = read_as(postgres, analyst, f"SELECT DISTINCT region FROM {relation}")
                assert regions == [("eu",)]
            if sql and call.code == 0:
                stored = postgres.rows(f"TABLE mart.{event[0]}")
                assert sorted(stored) == sorted(postgres.rows(sql))
    postgres.drop()
