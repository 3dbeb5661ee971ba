"""The table of places where DuckDB accepts another warehouse's SQL, but computes something else.

sqlglot translates the syntax. Each row here says what to write instead of one kind of node in its
syntax tree, or what to warn of. In a template, `:self` is the node. `:this`, `:expression` and so
on are its arguments under sqlglot's names, and `:a` and `:b` are those of a function that sqlglot
does not know. Column types are not known here, so templates ask `typeof`, which costs nothing
because DuckDB settles it while planning.
"""

from sqlglot import exp

from starlake_dagster.engine.dialects import rewrites
from starlake_dagster.engine.dialects.rewriting import Correction, Difference

SPARK = ("spark", "databricks")
POSTGRES = ("postgres", "redshift")
BIGQUERY, SNOWFLAKE, MYSQL, TSQL = ("bigquery",), ("snowflake",), ("mysql",), ("tsql",)

_INTEGERS = ("TINYINT", "SMALLINT", "INT", "BIGINT")
_DAYS_OR_MORE = ("DAY", "WEEK", "MONTH", "QUARTER", "YEAR")
_CASTS = (exp.Cast, exp.TryCast)
_FORMATTED = (exp.TimeToStr, exp.StrToTime, exp.StrToDate, exp.StrToUnix, exp.TsOrDsToDate)
# An aggregate with a clause after it is wrapped in one of these.
_CLAUSES = (exp.Filter, exp.Window, exp.WithinGroup)

_IS_FLOAT = "typeof(:this) IN ('DOUBLE', 'FLOAT')"
# DuckDB divides decimals as doubles, so 2.01 / 2 falls just short of 1.005 until it is cut here.
_DIGITS = "printf('%.15g', TRY_CAST(:this AS DOUBLE))"
_IS_TIMESTAMP = "starts_with(typeof(:this), 'TIMESTAMP')"
_WALL_TIME = "timezone(:zone, CAST(:this AS TIMESTAMPTZ))"
_TRUNCATED = rf"""CASE
    WHEN {_IS_FLOAT} THEN TRY_CAST(trunc(TRY_CAST(:this AS DOUBLE)) AS BIGINT)
    WHEN {_IS_TIMESTAMP} THEN CAST(floor(epoch(TRY_CAST(:this AS TIMESTAMPTZ))) AS BIGINT)
    WHEN regexp_matches(typeof(:this), '^(DECIMAL|VARCHAR)')
    THEN TRY_CAST(regexp_replace(CAST(:this AS TEXT), '\.[0-9]+\s*$', '.0') AS BIGINT)
    ELSE TRY_CAST(:this AS BIGINT) END"""


def _casts_to(*types: str) -> rewrites.Test:
    return lambda node: node.args["to"].is_type(*types) and not isinstance(node.this, exp.Null)


def _extracts(*parts: str) -> rewrites.Test:
    return lambda node: node.name.upper() in parts


def _has(argument: str) -> rewrites.Test:
    return lambda node: node.args.get(argument) is not None


def _moves_a_column_by_days(node: exp.Expr) -> bool:
    """Return whether a date would stay one. A literal is text, which has no type to keep."""
    step = node.expression if isinstance(node, exp.Add | exp.Sub) else node
    if isinstance(node, exp.Binary) and not isinstance(step, exp.Interval):
        return False
    unit = step.args.get("unit") or exp.var("MONTH" if isinstance(node, exp.AddMonths) else "")
    is_days = unit.name.upper().removesuffix("S") in _DAYS_OR_MORE or isinstance(
        unit, exp.WeekStart
    )
    return is_days and not isinstance(node.this, exp.Literal | exp.Null | exp.Interval)


# The first row that fits a node is applied.
# fmt: off
CORRECTIONS = (
    # What a type with no size stands for. DuckDB's bare DECIMAL keeps three decimals.
    Correction(BIGQUERY + SNOWFLAKE, exp.DataType, rewrites.sized("BIGINT", *_INTEGERS)),
    Correction(BIGQUERY, exp.DataType, rewrites.sized("DECIMAL(38,9)", "DECIMAL")),
    Correction(BIGQUERY, exp.DataType, rewrites.sized("DECIMAL(38,18)", "BIGDECIMAL")),
    Correction(SNOWFLAKE, exp.DataType, rewrites.sized("DOUBLE", "FLOAT")),
    Correction(("postgres",), exp.DataType, rewrites.sized("DECIMAL(38,18)", "DECIMAL")),
    Correction(("redshift", *TSQL), exp.DataType, rewrites.sized("DECIMAL(18,0)", "DECIMAL")),
    Correction(SPARK + MYSQL, exp.DataType, rewrites.sized("DECIMAL(10,0)", "DECIMAL")),

    # Casts.
    Correction(SPARK + TSQL, _CASTS, rewrites.with_argument("this", _TRUNCATED),
               _casts_to(*_INTEGERS)),
    Correction(BIGQUERY + SNOWFLAKE, exp.Cast,
               f"CASE WHEN {_IS_FLOAT} THEN CAST(round(TRY_CAST(:this AS DOUBLE)) AS BIGINT) "
               "ELSE :self END", _casts_to(*_INTEGERS)),
    Correction(SPARK, _CASTS,
               "CASE WHEN regexp_matches(typeof(:this), '^(DECIMAL|DOUBLE|FLOAT|BIGINT|INTEGER)') "
               "THEN to_timestamp(TRY_CAST(:this AS DOUBLE)) ELSE :self END",
               lambda node: _casts_to("TIMESTAMPTZ")(node) and not node.this.is_string),
    Correction(SPARK, _CASTS,
               f"CASE WHEN {_IS_TIMESTAMP} THEN CAST(TRY_CAST(:this AS TIMESTAMP) AS TEXT) "
               "ELSE :self END", _casts_to("TEXT", "VARCHAR")),
    Correction(POSTGRES, exp.Cast, rewrites.cut_to_length, _casts_to("VARCHAR", "CHAR")),

    Correction(("postgres",), exp.Cast,
               rewrites.with_argument("this", f"CASE WHEN {_IS_FLOAT} THEN {_DIGITS} "
                                              "ELSE CAST(:this AS TEXT) END"),
               lambda node: _casts_to("DECIMAL")(node) and not isinstance(node.this, exp.Literal)),

    # Numbers.
    Correction(("postgres",), exp.Round,
               f"cast_to_type(CASE WHEN {_IS_FLOAT} AND abs(:this) < 1e15 THEN CAST(round("
               f"CAST({_DIGITS} AS DECIMAL(38,18)), :decimals) AS TEXT) "
               "ELSE CAST(:self AS TEXT) END, :self)",
               lambda node: isinstance(node.args.get("decimals"), exp.Literal)),
    Correction(("postgres",), (exp.Sum, *_CLAUSES), "CAST(:self AS BIGINT)",
               lambda node: bool(node.meta.get("sums_small_integers"))),
    Correction(None, exp.Div, rewrites.division, lambda node: bool(node.args.get("typed"))),
    Correction(POSTGRES + SPARK + BIGQUERY + MYSQL, exp.IntDiv,
               "trunc(:this // nullif(:expression, 0))"),
    Correction(SPARK + MYSQL, exp.Mod, ":this % nullif(:expression, 0)"),
    Correction(SPARK, "pmod", "(:a % nullif(:b, 0) + :b) % nullif(:b, 0)"),
    Correction(SPARK, "bround", "round_even(:a, coalesce(:b, 0))"),
    Correction(SPARK + MYSQL, exp.Ln, "CASE WHEN :this > 0 THEN :self END"),
    Correction(("postgres",), exp.Round,
               f":self - if({_IS_FLOAT} AND abs(:this) % 2 = 0.5, sign(:this), 0)",
               lambda node: not node.args.get("decimals")),
    Correction(SNOWFLAKE, exp.Literal, rewrites.exact_number, lambda node: node.is_number),
    Difference(SPARK + SNOWFLAKE, "hash", "DuckDB hashes to other numbers"),
    Difference(SPARK, (exp.Skewness, exp.Kurtosis), "DuckDB estimates it from a sample"),

    # Text.
    Correction(SPARK, exp.Substring, rewrites.substring_from_zero_or_the_end),
    Correction(BIGQUERY, exp.Substring, rewrites.substring_within_the_text),
    Correction(("postgres",), exp.Substring, rewrites.postgres_substring),
    Correction(SPARK + MYSQL, (exp.Left, exp.Right),
               rewrites.with_argument("expression", "if(:expression < 0, 0, :expression)")),
    Correction(SPARK + MYSQL, exp.SubstringIndex,
               "array_to_string(list_slice(string_split(:this, :delimiter), "
               "if(:count < 0, :count, 1), if(:count < 0, -1, :count)), :delimiter)"),
    Correction(SPARK, exp.Pad, rewrites.with_argument("this", "CAST(:this AS TEXT)")),
    Correction(SPARK, exp.Replace, rewrites.with_argument("replacement", "''"),
               lambda node: not node.args.get("replacement")),
    Correction(SPARK, exp.Format, rewrites.printf),
    Correction(SPARK, exp.RegexpReplace, rewrites.java_replacement),
    Correction(POSTGRES + SPARK + BIGQUERY + MYSQL, (exp.Like, exp.ILike),
               rewrites.backslash_escapes),
    Correction(POSTGRES, exp.SimilarTo, rewrites.similar_to),
    Correction(BIGQUERY, exp.Trim,
               rewrites.with_argument("expression", "' ' || chr(9) || chr(10) || chr(13)"),
               lambda node: not node.expression),

    # A variant that is used as text has no quotes.
    Correction(SNOWFLAKE, exp.JSONExtract, rewrites.json_as_text),
    Correction(SNOWFLAKE, (*_CASTS, exp.ToChar),
               "CASE WHEN typeof(:this) = 'JSON' "
               "THEN json_extract_string(CAST(:this AS TEXT), '$') ELSE :self END",
               rewrites.makes_plain_text),

    # Dates and times.
    Correction(SPARK + BIGQUERY + MYSQL, exp.DayOfWeek, ":self + 1"),
    Correction(SPARK + BIGQUERY + MYSQL, exp.Extract, ":self + 1", _extracts("DAYOFWEEK", "DOW")),
    Correction(SPARK + MYSQL, "weekday", "isodow(CAST(:a AS DATE)) - 1"),
    Correction(BIGQUERY, exp.Extract, "CAST(strftime(:expression, '%U') AS BIGINT)",
               _extracts("WEEK")),
    Correction(BIGQUERY, exp.Extract, "week(:expression)", _extracts("ISOWEEK")),
    Correction(("postgres", *SPARK), exp.Extract, "microsecond(:expression) / 1000000",
               _extracts("SECOND")),
    Correction(SPARK, (exp.Hour, exp.Minute, exp.Second),
               rewrites.with_argument("this", "CAST(:this AS TIMESTAMP)")),
    Correction(SPARK + BIGQUERY + MYSQL, exp.TimestampDiff, rewrites.whole_units),
    Correction(SPARK, exp.DateTrunc, rewrites.spark_trunc),
    Correction(SPARK, (exp.TsOrDsAdd, exp.AddMonths), "CAST(:self AS DATE)"),
    Correction(BIGQUERY, (exp.DateAdd, exp.DateSub, exp.DateTrunc), "CAST(:self AS DATE)",
               lambda node: node.this.is_string),
    Correction(BIGQUERY + SNOWFLAKE + MYSQL + TSQL,
               (exp.DateAdd, exp.DateSub, exp.DateTrunc, exp.TimestampTrunc, exp.AddMonths),
               "cast_to_type(:self, :this)", _moves_a_column_by_days),
    Correction(SPARK + SNOWFLAKE + MYSQL, (exp.Add, exp.Sub), "cast_to_type(:self, :this)",
               _moves_a_column_by_days),
    Correction(BIGQUERY, exp.Date, f"CAST({_WALL_TIME} AS DATE)", _has("zone")),
    Correction(BIGQUERY, exp.Timestamp, "timezone(:zone, CAST(:this AS TIMESTAMP))", _has("zone")),
    Correction(BIGQUERY, exp.Datetime, "timezone(:expression, CAST(:this AS TIMESTAMPTZ))",
               lambda node: bool(node.expression) and node.text("expression")[:1].isalpha()
               and node.expression.is_string),
    Correction(BIGQUERY, exp.TimeToStr, rewrites.with_argument("this", _WALL_TIME), _has("zone")),
    Correction(SPARK, exp.FromTimeZone,
               "timezone('UTC', timezone(:zone, CAST(:this AS TIMESTAMP)))"),
    Correction(SPARK, exp.AtTimeZone, "timezone(:zone, timezone('UTC', CAST(:this AS TIMESTAMP)))"),
    Correction(SPARK, _FORMATTED, rewrites.spark_format, _has("format")),
    Correction(POSTGRES, _FORMATTED, rewrites.postgres_format, _has("format")),
    Correction(SNOWFLAKE, exp.ToChar, rewrites.snowflake_date_to_char, _has("format")),

    # Aggregates and arrays.
    Correction(SPARK + BIGQUERY, exp.CountIf, "count(CASE WHEN :this THEN 1 END)",
               lambda node: not isinstance(node.this, exp.Distinct)),
    Correction(SPARK, (exp.ArrayAgg, exp.ArrayUniqueAgg, *_CLAUSES), "coalesce(:self, [])",
               rewrites.is_whole_aggregate(exp.ArrayAgg, exp.ArrayUniqueAgg)),
    Correction(SNOWFLAKE, (exp.GroupConcat, *_CLAUSES), "coalesce(:self, '')",
               rewrites.is_whole_aggregate(exp.GroupConcat)),
    Correction(SPARK, exp.Quantile, "quantile_cont(:this, :quantile)"),
    Correction(SPARK, exp.ArrayPosition,
               "if(:this IS NULL OR :expression IS NULL, NULL, coalesce(:self, 0))"),
    Difference(SPARK, exp.ArrayDistinct, "DuckDB drops NULL, and does not keep the order"),
    Difference(None, (exp.ApproxDistinct, exp.ApproxQuantile, exp.ApproxQuantiles),
               "each warehouse estimates in its own way"),
    Correction(BIGQUERY, exp.Unnest, rewrites.offset_from_zero,
               lambda node: bool(node.args.get("offset"))),
)
# fmt: on
