"""A table that is overwritten, or built for the first time, does not remember its past."""

import duckdb
import pytest

from tests.engine.driving import FULL_REFRESH, attributes

ON_BOTH_DATABASES = True
APPEND = {"writeStrategy": {"type": "APPEND"}}
OVERWRITE = {"writeStrategy": {"type": "OVERWRITE"}}


def run(cli, name, sql, env=None, **keys):
    cli.project.task(name, sql, **keys)
    return cli.ok("transform", "--name", name, env=env)


def shape(project, table):
    return project.rows(
        "SELECT column_name, data_type, numeric_scale FROM information_schema.columns "
        f"WHERE table_name = '{table}' ORDER BY ordinal_position"
    )


def test_overwritten_table_has_the_columns_of_a_fresh_one(cli, project):
    for number, columns in enumerate(
        [
            "1::BIGINT AS a, 'x' AS b, TIMESTAMP '2026-01-02 10:00' AS c",
            "'x' AS b, 1::SMALLINT AS a, TIMESTAMPTZ '2026-01-02 10:00:00+00' AS c",
            "2.5::DECIMAL(9,3) AS \"B\", 'new' AS d, gen_random_uuid() IS NULL AS a",
            "2.5::DECIMAL(4,1) AS b, '00000000-0000-4000-8000-000000000001'::UUID AS d",
            "'00000000-0000-4000-8000-000000000001' AS d",
        ]
    ):
        run(cli, "mart.old", f"SELECT {columns}"), run(cli, f"mart.t{number}", f"SELECT {columns}")

        assert shape(project, "old") == shape(project, f"t{number}")
        assert project.rows("FROM mart.old") == project.rows(f"FROM mart.t{number}")


def test_overwriting_load_has_its_declared_columns_and_those_that_the_owner_fills(cli, project):
    cli.declare({"id": "int", "gone": "int", "name": "string"}, OVERWRITE)
    cli.load("id,gone,name\n1,1,a\n", "items-1.csv")
    cli.execute("ALTER TABLE shop.items ADD origin TEXT DEFAULT 'feed'")
    cli.declare({"name": "string", "id": "string"}, OVERWRITE)
    cli.load("name,id\nb,02\n", "items-2.csv")

    assert [name for name, *_ in shape(project, "items") if name != "origin"] == ["name", "id"]
    assert project.rows("SELECT name, id, origin FROM shop.items") == [("b", "02", "feed")]


def test_reshaped_table_keeps_its_key_index_and_comments(cli, project):
    run(cli, "mart.t", "SELECT 1 AS a, 2 AS b")
    cli.execute("ALTER TABLE mart.t ADD PRIMARY KEY (a)")
    cli.execute("COMMENT ON COLUMN mart.t.a IS 'it''s'")
    cli.execute("CREATE UNIQUE INDEX by_b ON mart.t (b)")
    run(cli, "mart.t", "SELECT 0 AS c, 2 AS b, 1 AS a")

    for repeated in ("(0, 2, 9)", "(0, 9, 1)"):
        with pytest.raises(Exception, match=r"(?i)duplicate key"):
            cli.execute(f"INSERT INTO mart.t VALUES {repeated}")
    assert project.rows("FROM mart.t") == [(0, 2, 1)]
    assert ("it's",) in project.rows("SELECT description FROM pg_description")


def test_column_that_a_hook_adds_if_it_is_missing_is_left_alone(cli, project):
    hooks = ["ALTER TABLE t ADD COLUMN IF NOT EXISTS twice INT", "UPDATE t SET twice = 2 * n"]
    run(cli, "mart.t", "SELECT 1 AS n", postsql=hooks)
    cli.execute("CREATE VIEW mart.v AS SELECT twice FROM mart.t")
    run(cli, "mart.t", "SELECT 2 AS n", postsql=hooks)

    assert project.rows("FROM mart.v") == [(4,)]


def test_column_of_bare_nulls_takes_the_type_of_its_first_values(cli, project):
    run(cli, "mart.t", "SELECT NULL AS a, NULL AS b", **APPEND)
    run(cli, "mart.t", "SELECT 9 AS a, '7' AS b UNION ALL SELECT 10, '10'", **APPEND)

    assert project.rows("SELECT max(a), max(b) FROM mart.t") == [(10, "7")]


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("SELECT id FROM raw.s WHERE id > (SELECT coalesce(max(id), 0) FROM mart.t)", {}),
        ("SELECT * FROM raw.s WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.id = s.id)", {}),
        ("SELECT s.* FROM raw.s LEFT JOIN mart.t AS o ON o.id = s.id WHERE o.id IS NULL", {}),
        (
            "WITH seen AS (SELECT coalesce(max(id), 0) AS top FROM mart.t) "
            "SELECT id FROM raw.s, seen WHERE id > top",
            {},
        ),
        ("SELECT id FROM raw.s EXCEPT SELECT id FROM mart.t", {}),
        ("SELECT id FROM raw.s", {"presql": ["DELETE FROM mart.t WHERE id > 0"]}),
        (
            "SELECT id FROM raw.s WHERE id NOT IN (SELECT id FROM seen)",
            {
                "presql": ["CREATE TEMP TABLE seen AS SELECT id FROM mart.t"],
                "attributes": attributes(id="long"),
            },
        ),
    ],
    ids=["maximum", "exists", "join", "cte", "except", "deleting hook", "reading hook"],
)
def test_transform_that_reads_its_own_table_runs_a_first_time(cli, project, sql, keys):
    for rows in ("(1), (2)", "(1), (2), (3)"):
        run(cli, "raw.s", f"SELECT * FROM (VALUES {rows}) AS r (id)")
        run(cli, "mart.t", sql, **APPEND, **keys)

    assert project.rows("FROM mart.t ORDER BY ALL") == [(1,), (2,), (3,)]


def test_transform_that_reads_only_itself_must_declare_its_columns(cli, project):
    sql = "SELECT coalesce(max(n), 0) + 1 AS n FROM mart.t"
    project.task("mart.t", sql, **APPEND)
    assert "under `attributes`" in cli.fails("transform", "--name", "mart.t")

    for _ in range(2):
        run(cli, "mart.t", sql, attributes=attributes(n="int"), **APPEND)
    assert project.rows("FROM mart.t ORDER BY ALL") == [(1,), (2,)]


@pytest.mark.parametrize("env", [None, FULL_REFRESH], ids=["run", "refresh"])
def test_view_that_becomes_incremental_starts_from_nothing(cli, project, env):
    run(cli, "raw.s", "SELECT 1 AS id")
    run(cli, "mart.t", "SELECT id FROM raw.s", sink={"materializedView": "VIEW"})
    sql = "SELECT id FROM raw.s WHERE id > (SELECT coalesce(max(id), 0) FROM mart.t)"
    run(cli, "mart.t", sql, env, **APPEND)

    assert project.rows("FROM mart.t") == [(1,)]


@pytest.mark.parametrize(("zone", "time"), [("GMT+2", 300), ("-01:00", 0), ("UTC+05:30", 630)])
def test_offset_as_a_zone_is_east_of_greenwich(cli, project, zone, time):
    if time % 100 and cli.runner_name == "duckdb" and duckdb.__version__.startswith("1."):
        pytest.skip("DuckDB 1 refuses an offset that is not whole hours.")
    project.application(timezone=zone)
    sql = "SELECT (100 * hour + minute)::INT AS n FROM (SELECT {}) AS parts"
    moment = "TIMESTAMPTZ '2026-07-02 01:00:00+00'"
    parts = (f'extract({part} FROM {moment}) AS "{part}"' for part in ("hour", "minute"))
    run(cli, "mart.t", sql.format(", ".join(parts)))

    assert project.rows("FROM mart.t") == [(time,)]


def test_column_can_be_widened_after_rows_were_deleted_in_the_same_step(cli, project):
    keys = {"writeStrategy": {"type": "UPSERT_BY_KEY", "key": ["id"]}}
    run(cli, "mart.t", "SELECT 1 AS id, 2 AS n", **keys)
    project.task("mart.t", "SELECT 1 AS id, 3000000000 AS n", **keys)
    cli.ok("transform", "--name", "mart.t", "--truncate", "true")

    assert project.rows("FROM mart.t") == [(1, 3_000_000_000)]
