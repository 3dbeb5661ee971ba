"""What others have put on our tables and views survives, and no table of theirs changes."""

import pytest

from tests.engine.driving import FULL_REFRESH
from tests.postgres.guests import (
    OVERWRITE,
    STORED_VIEW,
    UPSERT,
    VIEW,
    build,
    definition_of,
    load,
    read_as,
    transform,
)

pytestmark = pytest.mark.postgres

PAY = "SELECT {} FROM (VALUES (1, 'eu', 10), (2, 'us', 20)) AS r (id, region, pay)"
FITTINGS = """
    ALTER TABLE mart.pay ADD PRIMARY KEY (id), ADD CONSTRAINT paid CHECK (pay IS NOT NULL),
        ALTER region SET NOT NULL, ALTER region SET DEFAULT 'eu', ENABLE ROW LEVEL SECURITY,
        REPLICA IDENTITY FULL;
    CREATE INDEX by_region ON mart.pay (lower(region)) WHERE id > 0;
    CREATE POLICY own ON mart.pay FOR SELECT TO {analyst} USING (region = 'eu');
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER watch AFTER UPDATE OF region ON mart.pay EXECUTE FUNCTION pass();
    ALTER TABLE mart.pay DISABLE TRIGGER watch;
    COMMENT ON TABLE mart.pay IS 'it''s pay'; COMMENT ON COLUMN mart.pay.region IS 'where';
    COMMENT ON INDEX mart.by_region IS 'quick';
    CREATE PUBLICATION feed FOR TABLE mart.pay;
    CREATE VIEW seen WITH (security_invoker) AS SELECT id, region FROM mart.pay WITH CHECK OPTION;
    CREATE VIEW seen_again AS SELECT seen.id FROM seen JOIN mart.pay USING (id);
    COMMENT ON VIEW seen IS 'theirs';
    GRANT USAGE ON SCHEMA mart TO {analyst};
    GRANT SELECT (id, region) ON mart.pay TO {analyst}; GRANT SELECT ON seen TO {analyst};
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {analyst}"""
RELATIONS = ("mart.pay", "seen", "seen_again")


@pytest.mark.parametrize(
    ("columns", "changed"),
    [
        ("id, region, pay", set()),
        ("id, region, pay, 1 AS bonus", {"bonus integer"}),
        ("1 AS bonus, pay, region, id", {"bonus integer"}),
        ("id::bigint, region, pay", {"id integer NOT NULL", "id bigint NOT NULL"}),
    ],
    ids=["same", "added", "moved", "retyped"],
)
@pytest.mark.parametrize("how", ["run", "refresh", "script"])
def test_table_keeps_all_that_it_had_and_a_restricted_user_reads_no_more(
    cli, postgres, analyst, columns, changed, how
):
    build(cli, "mart.pay", PAY.format("*"))
    postgres.rows(FITTINGS.format(analyst=analyst))
    before, sql = definition_of(postgres, *RELATIONS), PAY.format(columns)
    if how == "script":
        build(cli, "mart.pay", f"CREATE TABLE pay AS {sql}", parseSQL=False, refresh=True)
    else:
        build(cli, "mart.pay", sql, refresh=how == "refresh")

    assert definition_of(postgres, *RELATIONS) ^ before == changed
    assert postgres.rows("SELECT * FROM mart.pay ORDER BY id") == postgres.rows(sql)
    assert postgres.rows("SELECT tablename FROM pg_publication_tables") == [("pay",)]
    assert read_as(postgres, analyst, "SELECT * FROM seen") == [(1, "eu")]
    assert read_as(postgres, analyst, "SELECT pay FROM mart.pay") is None
    assert read_as(postgres, analyst, "SELECT * FROM seen_again") is None


@pytest.mark.parametrize(
    ("fitting", "named", "removal"),
    [
        ("CREATE POLICY p ON mart.pay USING (pay > 1)", "policy p", "DROP POLICY p ON mart.pay"),
        ("CREATE VIEW v AS SELECT pay FROM mart.pay", "view public.v", "DROP VIEW v"),
        (
            "CREATE MATERIALIZED VIEW m AS SELECT pay FROM mart.pay",
            "materialized view public.m",
            "DROP MATERIALIZED VIEW m",
        ),
    ],
    ids=["policy", "view", "materialized view"],
)
def test_column_that_something_needs_stays_until_that_is_dropped(
    cli, postgres, fitting, named, removal
):
    build(cli, "mart.pay", PAY.format("*"))
    postgres.rows(fitting)

    assert named in transform(cli, "mart.pay", PAY.format("id")).err
    assert postgres.rows("SELECT sum(pay) FROM mart.pay") == [(30,)]
    postgres.rows(removal)
    build(cli, "mart.pay", PAY.format("id"))
    assert cli.project.rows("FROM mart.pay") == [(1,), (2,)]


def test_partitioned_table_stays_so(cli, postgres):
    postgres.rows(
        "CREATE SCHEMA mart; CREATE TABLE mart.pay (id int, region text) PARTITION BY LIST (region);"
        "CREATE TABLE eu PARTITION OF mart.pay FOR VALUES IN ('eu');"
        "CREATE TABLE rest PARTITION OF mart.pay DEFAULT"
    )
    call = build(cli, "mart.pay", PAY.format("id, pay, region"), refresh=True)

    assert "keeps the order of its columns" in call.err
    assert postgres.rows("SELECT id, pay FROM eu") == [(1, 10)]


def test_table_that_has_used_up_its_column_numbers_is_made_again(cli, postgres, analyst):
    names = [f"{number} AS c{number}" for number in range(900)]
    build(cli, "mart.wide", f"SELECT {', '.join(names)}")
    postgres.rows(
        f"GRANT USAGE ON SCHEMA mart TO {analyst}; GRANT SELECT ON mart.wide TO {analyst}"
    )
    build(cli, "mart.wide", f"SELECT {', '.join(reversed(names))}")

    assert read_as(postgres, analyst, "TABLE mart.wide") == [tuple(reversed(range(900)))]


def test_upsert_keeps_identities_and_the_rows_that_refer_to_them(cli, postgres):
    cli.declare(metadata=UPSERT)
    load(cli, "id,name\n1,a\n2,b\n")
    postgres.rows(
        "ALTER TABLE shop.items ADD serial bigint GENERATED ALWAYS AS IDENTITY UNIQUE;"
        "CREATE TABLE visits (shop bigint REFERENCES shop.items (serial) ON DELETE CASCADE);"
        "INSERT INTO visits VALUES (1), (2)"
    )

    assert load(cli, "id,name\n1,A\n3,c\n").err == ""
    assert cli.items() == [(1, "A", 1), (2, "b", 2), (3, "c", 3)]
    assert "rows of visits" in cli.fails("load", env=FULL_REFRESH)
    assert postgres.rows("TABLE visits") == [(1,), (2,)]


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
@pytest.mark.parametrize("kind", ["OVERWRITE", "DELETE_THEN_INSERT"])
def test_write_that_would_cascade_is_refused_and_its_file_waits(cli, postgres, kind, action):
    cli.declare(metadata={"writeStrategy": {"type": kind, "key": ["id"]}})
    load(cli, "id,name\n1,a\n")
    postgres.rows(
        "ALTER TABLE shop.items ADD PRIMARY KEY (id);"
        f"CREATE TABLE visits (shop bigint REFERENCES shop.items ON DELETE {action})"
    )
    assert load(cli, "id,name\n1,b\n").code == 0
    postgres.rows("INSERT INTO visits VALUES (1)")

    assert "UPSERT_BY_KEY" in load(cli, "id,name\n1,c\n").err
    cli.declare(metadata=UPSERT)
    cli.ok("load")
    assert (cli.items(), postgres.rows("TABLE visits")) == ([(1, "c")], [(1,)])


@pytest.mark.parametrize("metadata", [None, UPSERT, OVERWRITE], ids=["append", "upsert", "over"])
def test_load_keeps_the_owners_types(cli, postgres, metadata):
    postgres.rows(
        "CREATE SCHEMA shop; CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN code AS varchar(2);"
        "CREATE TABLE shop.items (id uuid PRIMARY KEY, mood mood, n integer, code code)"
    )
    before, key = definition_of(postgres, "shop.items"), "ABCDEF00-0000-4000-8000-00000000000"
    cli.declare({"id": "string", "mood": "string", "n": "int", "code": "string"}, metadata)
    assert load(cli, f"id,mood,n,code\n{key}1,calm,7,fr\n").err == ""
    cli.refresh()

    assert '"cross"' in load(cli, f"id,mood,n,code\n{key}2,cross,7,fr\n").err
    assert "would be cut" in load(cli, f"id,mood,n,code\n{key}3,calm,7,french\n").err
    assert definition_of(postgres, "shop.items") == before
    assert postgres.rows("SELECT mood, n, code FROM shop.items") == [("calm", 7, "fr")]


def test_transform_keeps_the_owners_enum_while_its_values_fit(cli, postgres):
    postgres.rows("CREATE SCHEMA mart; CREATE TYPE m AS ENUM ('b', 'a'); CREATE TABLE mart.t (v m)")
    for values, greatest in (("('a'), ('b')", "a"), ("('a'), ('b'), ('c')", "c")):
        build(cli, "mart.t", f"SELECT * FROM (VALUES {values}) AS r (v)")
        assert postgres.rows("SELECT max(v) FROM mart.t") == [(greatest,)]


def test_view_keeps_exactly_its_grants_whatever_happens_to_its_columns(cli, postgres, analyst):
    postgres.rows(f"CREATE SCHEMA mart; GRANT USAGE ON SCHEMA mart TO {analyst}")
    postgres.rows(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {analyst}")
    build(cli, "mart.pay", PAY.format("*"), **VIEW)
    postgres.rows(
        f"REVOKE ALL ON mart.pay FROM {analyst}; GRANT SELECT (id) ON mart.pay TO {analyst}"
    )
    postgres.rows("CREATE VIEW theirs AS SELECT id FROM mart.pay; COMMENT ON VIEW mart.pay IS 'c'")
    for columns, keys in [
        ("*", VIEW),
        ("*, 1 AS bonus", VIEW),
        ("pay, id", VIEW),
        ("pay, id", STORED_VIEW),
        ("id, pay", {}),
        ("id, pay", VIEW | {"refresh": True}),
    ]:
        build(cli, "mart.pay", PAY.format(columns), **keys)

        assert read_as(postgres, analyst, "SELECT id FROM mart.pay") == [(1,), (2,)]
        assert read_as(postgres, analyst, "SELECT pay FROM mart.pay") is None
        assert postgres.rows(
            "SELECT count(*), obj_description('mart.pay'::regclass) FROM theirs"
        ) == [(2, "c")]


def test_unchanged_view_takes_no_lock_from_its_readers(cli, postgres, monkeypatch):
    monkeypatch.setenv("SL_DAGSTER_POSTGRES_WAIT_SECONDS", "0")
    build(cli, "mart.pay", PAY.format("*"), **VIEW)
    postgres.rows("CREATE MATERIALIZED VIEW board AS TABLE mart.pay")
    with postgres.connect() as reader, reader.transaction():
        reader.execute("TABLE mart.pay")
        build(cli, "mart.pay", PAY.format("*") + " -- only a comment is new", **VIEW)


@pytest.mark.parametrize("kind", [VIEW, STORED_VIEW], ids=["view", "materialized"])
def test_projects_own_view_follows_a_renamed_column_and_keeps_its_grants(
    cli, postgres, analyst, kind
):
    build(cli, "mart.stock", "SELECT 1 AS id, 2 AS qty")
    build(cli, "mart.shown", "SELECT id, qty FROM mart.stock", **kind)
    postgres.rows(
        f"GRANT USAGE ON SCHEMA mart TO {analyst}; GRANT SELECT ON mart.shown TO {analyst}"
    )
    build(cli, "mart.stock", "SELECT 3::bigint AS qty, 1 AS id")
    assert read_as(postgres, analyst, "TABLE mart.shown") == [(1, 3)]

    assert "until its own transform" in build(cli, "mart.stock", "SELECT 1 AS id, 4 AS units").err
    with pytest.raises(Exception, match=r"run the transform of|not been populated"):
        postgres.rows("TABLE mart.shown")
    build(cli, "mart.shown", "SELECT id, units FROM mart.stock", **kind)
    assert read_as(postgres, analyst, "SELECT units FROM mart.shown") == [(4,)]


@pytest.mark.parametrize("index", ["INDEX", "UNIQUE INDEX"])
def test_materialized_view_is_a_real_one_that_each_run_refreshes(cli, postgres, index):
    build(cli, "mart.n", "SELECT 1 AS n")
    build(cli, "mart.m", "SELECT n FROM mart.n", **STORED_VIEW)
    postgres.rows(f"CREATE {index} by_n ON mart.m (n)")
    build(cli, "mart.n", "SELECT 2 AS n")
    assert postgres.rows("TABLE mart.m") == [(1,)]

    for sql, rows in (("SELECT n FROM mart.n", [(2,)]), ("SELECT 0 AS z, n FROM mart.n", [(0, 2)])):
        build(cli, "mart.m", sql, **STORED_VIEW)
        assert postgres.rows("TABLE mart.m") == rows
    assert postgres.rows("SELECT indexname FROM pg_indexes WHERE tablename = 'm'") == [("by_n",)]


@pytest.mark.parametrize("metadata", [UPSERT, OVERWRITE], ids=["upsert", "overwrite"])
def test_publication_of_all_tables_stops_no_load(cli, postgres, metadata):
    postgres.rows("CREATE PUBLICATION everything FOR ALL TABLES")
    cli.declare(metadata=metadata)

    assert [load(cli, f"id,name\n1,{name}\n1,{name}\nx,\n").code for name in "ab"] == [0, 0]
    cli.refresh()
    assert set(cli.items()) == {(1, "b")}


def test_columns_that_differ_only_in_case_stay_apart(cli, project):
    for kind in ("OVERWRITE", "OVERWRITE", "APPEND"):
        build(cli, "mart.t", 'SELECT 1 AS "t", 2 AS "T"', writeStrategy={"type": kind})

    assert project.rows('SELECT "t", "T" FROM mart.t') == [(1, 2), (1, 2)]


def test_names_that_postgres_would_merge_are_refused_until_one_is_shortened(cli, project):
    long = "n" * 63
    project.task(f"mart.{long}_usd", "SELECT 1")
    assert "cuts names at 63 bytes" in transform(cli, f"mart.{long}_eur", "SELECT 2").err
    project.task(f"mart.{long}_usd", "SELECT 1", table="usd")
    build(cli, f"mart.{long}_eur", "SELECT 2")

    columns = {f"{long}_a": "int", f"{long}_b": "int", "xmin": "int"}
    cli.declare(columns, {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": [f"{long}_a"]}})
    message = load(cli, f"{','.join(columns)}\n1,2,3\n").err
    assert "would be one column" in message
    assert "keeps the column name xmin" in message
    columns |= {f"{long}_b": {"type": "int", "rename": "b"}, "xmin": {"type": "int", "rename": "x"}}
    cli.declare(columns, {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": [f"{long}_a"]}})
    cli.ok("load")
    assert cli.items() == [(1, 2, 3)]
