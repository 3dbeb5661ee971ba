"""DuckDB is the oracle: a query is blamed only if DuckDB refuses it."""

import duckdb
import pytest

from starlake_dagster.sql.column_check import ColumnChecker
from starlake_dagster.sql.column_scopes import UNKNOWN_SHAPE, KnownColumn, TableShape

PLACE = TableShape.of([KnownColumn("city")], complete=True, label="place")
TABLES = {
    "orders": [*map(KnownColumn, ("id", "buyer", "total", "day", "tags"))],
    "buyers": [KnownColumn("id"), KnownColumn("name"), KnownColumn("place", fields=PLACE)],
}
SCHEMA = """
CREATE SCHEMA s; USE s;
CREATE TABLE orders (id INT, buyer INT, total INT, day DATE, tags INT[]);
CREATE TABLE buyers (id INT, name TEXT, place STRUCT(city TEXT));
CREATE TABLE unknown (k INT, other INT);
"""


def shape_of(name):
    columns = TABLES.get(name[-1])
    return TableShape.of(columns, complete=True, label=name[-1]) if columns else UNKNOWN_SHAPE


def blamed(sql, dialect="duckdb"):
    checker = ColumnChecker(dialect, shape_of)
    checker.check(sql)
    return " ".join(sorted({fault.name for fault in checker.faults}))


@pytest.fixture(scope="module")
def shared_database():
    with duckdb.connect() as connection:
        yield connection.execute(SCHEMA)


@pytest.fixture
def database(shared_database):
    yield shared_database.begin()
    shared_database.rollback()


RUNS = """
SELECT ID, "Total", s.orders.day, memory.s.orders.buyer, rowid, current_user FROM s.orders
SELECT (SELECT max(total) FROM orders o WHERE o.buyer = b.id AND name <> '') FROM buyers b
SELECT id FROM buyers WHERE EXISTS (SELECT 1 FROM orders WHERE buyer = buyers.id AND id > 1)
SELECT id FROM orders UNION SELECT id FROM buyers EXCEPT SELECT 1 ORDER BY id
SELECT name, total FROM (SELECT total FROM orders UNION ALL BY NAME SELECT name FROM buyers)
SELECT sum(total) OVER w AS running FROM orders WINDOW w AS (ORDER BY day) QUALIFY running > 1
SELECT total * 2 AS twice, twice + 1 AS more FROM orders WHERE twice > 1 ORDER BY more
SELECT o.id FROM orders o JOIN buyers b ON buyer = b.id ORDER BY id
SELECT o.* FROM orders o JOIN buyers b ON buyer = b.id ORDER BY id
SELECT id, name FROM orders JOIN buyers USING (id)
SELECT o.id AS id FROM orders o, buyers GROUP BY o.id
SELECT 1, 2, 3 UNION SELECT *, 1 FROM unknown
SELECT id FROM orders NATURAL JOIN buyers
SELECT id FROM orders o SEMI JOIN buyers b ON b.id = o.buyer
SELECT 1 FROM orders o JOIN (SELECT 1 AS k) x ON id = k JOIN buyers b ON b.id = k
SELECT id_1 FROM (SELECT * FROM orders o JOIN buyers b ON o.id = b.id)
SELECT "sum(total)" FROM (SELECT sum(total) FROM orders)
SELECT place.city, b.place.city, b, to_json(b), name.upper(), main.upper(name) FROM buyers b
SELECT city FROM (SELECT place.* FROM buyers)
SELECT city FROM (SELECT unnest(place) FROM buyers)
SELECT city FROM (SELECT place.city FROM buyers)
SELECT amount, id FROM (SELECT * EXCLUDE (day) REPLACE (id + 1 AS id) RENAME (total AS amount) FROM orders)
SELECT top_total FROM (SELECT max(COLUMNS('(tot.*)')) AS 'top_\\1' FROM orders)
SELECT [t + id FOR t IN tags IF t > 0], list_transform(tags, lambda x: x + total) FROM orders
SELECT {a: id}, struct_pack(b := id), id::STRUCT(z INT) IS NULL FROM orders WHERE false
SELECT name COLLATE nocase, extract(year FROM day), day + INTERVAL (total) DAY FROM orders, buyers
SELECT tag, unnest FROM orders, unnest(tags) AS t(tag), unnest(tags)
SELECT n FROM orders o, LATERAL (SELECT o.total + buyer AS n), (SELECT day AS d)
SELECT a, buyer FROM orders AS o(a)
SELECT a, col1 FROM (VALUES (1, 2)) AS v(a)
WITH RECURSIVE n(i) AS (SELECT id FROM orders UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT i FROM n
WITH orders AS (SELECT total AS t FROM orders) SELECT t FROM orders
WITH unused AS (SELECT nope FROM orders) SELECT 1
SELECT "1" FROM orders PIVOT (sum(total) FOR buyer IN (1, 2))
SELECT v FROM (UNPIVOT orders ON id, total INTO NAME k VALUE v)
SELECT other, o.id FROM orders o, unknown
SELECT range FROM range(3), orders
FROM orders o JOIN buyers b ON b.id = buyer SELECT name, total
SELECT name FROM (orders o JOIN buyers b ON b.id = buyer)
SELECT name FROM ((SELECT buyer FROM orders) o JOIN buyers b ON b.id = buyer)
SELECT DISTINCT ON (b) buyer AS b, count(*) FILTER (total > 1) FROM orders GROUP BY ALL ORDER BY ALL
SELECT buyer AS b FROM orders GROUP BY ROLLUP (b) HAVING grouping(b) = 0
SELECT n: total, #1 FROM orders ORDER BY n
CREATE TEMP TABLE orders AS SELECT 1 AS fresh; SELECT fresh FROM temp.orders
ALTER TABLE orders ADD COLUMN fresh INT; SELECT fresh FROM orders
WITH c AS (SELECT 1 AS n) INSERT INTO unknown SELECT n, n FROM c
"""
FAILS = """
nope: SELECT sum(nope) FROM orders
nope: SELECT sum(nope) AS nope FROM orders
name: SELECT o.name FROM orders o, buyers, unknown
x: SELECT x.id FROM orders
town: SELECT b.place.town FROM (SELECT * FROM buyers) b
id: SELECT id FROM orders, buyers
id: SELECT o.id FROM orders o, buyers GROUP BY id
id: SELECT count(*) FROM orders o, buyers GROUP BY id
name: SELECT id, total FROM orders UNION ALL SELECT name FROM buyers
buyers: SELECT count(*), 1 FROM orders UNION SELECT * FROM buyers
id: SELECT 1 FROM orders o JOIN buyers b ON id = buyer
name: SELECT 1 FROM orders JOIN buyers USING (name)
total: WITH c AS (SELECT * EXCLUDE (total) FROM orders) SELECT total FROM c
gone: SELECT * EXCLUDE (gone) FROM orders
total: SELECT total FROM (SELECT id FROM orders UNION SELECT total FROM orders)
nope: SELECT id FROM orders UNION ALL SELECT nope FROM buyers
nope: SELECT id FROM buyers WHERE EXISTS (SELECT 1 FROM orders WHERE buyer = nope)
nope: SELECT rank() OVER (PARTITION BY nope) FROM orders
nope: SELECT count(*) FROM orders GROUP BY nope
nope: SELECT id FROM orders ORDER BY nope
nope: SELECT 1 FROM orders, unnest(nope)
nope: INSERT INTO unknown SELECT id, nope FROM orders
id: SELECT id FROM (VALUES (1)) AS v(a)
"""


@pytest.mark.parametrize("sql", RUNS.strip().splitlines())
def test_query_that_runs_is_not_blamed(database, sql):
    database.execute(sql)
    assert blamed(sql) == ""


def test_alias_of_a_join_is_not_blamed_though_only_duckdb_2_runs_it():
    assert blamed("SELECT j.name FROM (orders o JOIN buyers b USING (id)) AS j") == ""


@pytest.mark.parametrize("case", FAILS.strip().splitlines())
def test_wrong_column_is_named(database, case):
    name, sql = case.split(": ")
    with pytest.raises(duckdb.BinderException):
        database.execute(sql)
    assert blamed(sql) == name


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        (
            "bigquery",
            "SELECT DATE_TRUNC(day, WEEK(MONDAY)), LAST_DAY(day, MONTH), _PARTITIONTIME FROM orders",
        ),
        ("bigquery", "DECLARE since DATE; SELECT id FROM orders WHERE day > since"),
        ("bigquery", "SELECT sku FROM orders o, o.tags t"),
        ("bigquery", "SELECT city FROM (SELECT AS VALUE place FROM buyers)"),
        (
            "bigquery",
            "SELECT ARRAY(SELECT AS STRUCT t FROM UNNEST(tags) t), SAFE.LOG(id), NET.HOST('x') FROM orders",
        ),
        ("snowflake", "SELECT dateadd(month, 1, day), $1, tags:a.b::int, seq.nextval FROM orders"),
        ("snowflake", "SELECT f.value, index FROM orders, LATERAL FLATTEN(input => tags) f"),
        ("snowflake", "SELECT level FROM orders START WITH id = 1 CONNECT BY buyer = PRIOR id"),
        (
            "spark",
            "SELECT tag, transform(tags, x -> x + 1) FROM orders LATERAL VIEW explode(tags) t AS tag",
        ),
        ("postgres", "SELECT count FROM (SELECT count(*) FROM orders ORDER BY count) AS c"),
        ("postgres", "SELECT (place).city, ctid FROM buyers"),
        ("tsql", "SELECT n = datepart(weekday, day), convert(varchar, id) FROM orders ORDER BY n"),
        ("duckdb", "SELECT ${column}, x_${suffix} FROM orders"),
    ],
)
def test_other_dialects_raise_no_false_alarm(dialect, sql):
    assert blamed(sql, dialect) == ""
    assert blamed(f"{sql}; SELECT nope FROM orders", dialect) == "nope"
