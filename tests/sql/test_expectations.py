import pytest

from starlake_dagster.sql.expectations import with_table_name


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("duckdb", "'sl_this', 'it''s sl_this', 'C:\\', $a$ sl_this $a$, 1 AS \"of sl_this\""),
        ("postgres", "E'\\' sl_this' /* it's */ -- it's\n"),
        ("bigquery", "'\\' sl_this', \"sl_this\""),
    ],
)
def test_only_the_name_is_replaced(dialect, text):
    sql = f"SELECT {text}, SL_THIS.id FROM sl_this"
    assert with_table_name(sql, "t", dialect) == f"SELECT {text}, t.id FROM t"
