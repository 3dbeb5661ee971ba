"""Project-wide settings: `application.sl.yml` and the process variables behind it."""

from pydantic import Field, field_validator

from starlake_dagster.model.base import Section, ZoneOrOffset
from starlake_dagster.model.patterns import compile_java

PRESETS = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "weekly": "0 0 * * 1",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
}
_ENGINES = {
    "bq": "bigquery",
    "postgresql": "postgres",
    "mariadb": "mysql",
    **dict.fromkeys(("fs", "local", "filesystem", "hive", "databricks"), "spark"),
}
# Engines and `_transpileDialect` values, with their names in sqlglot.
_DIALECTS = {
    **{name: name for name in ("bigquery", "duckdb", "snowflake", "postgres", "redshift")},
    **{name: name for name in ("mysql", "spark", "oracle", "trino", "sqlite", "clickhouse")},
    "sqlserver": "tsql",
    "google_big_query": "bigquery",
    "amazon_redshift": "redshift",
    "databricks": "databricks",
    "duck_db": "duckdb",
}


class Connection(Section):
    """A database or a file system that tables are read from and written to."""

    accepts_any_key = True

    type: str
    options: dict[str, str] = Field(default_factory=dict, repr=False)
    loader: str | None = None
    transpile_dialect: str | None = Field(None, alias="_transpileDialect")

    @property
    def engine(self) -> str:
        """The warehouse in lower case: `duckdb`, `bigquery`, `snowflake`, `postgres`, `spark`..."""
        name = self.type.lower()
        if name == "jdbc":
            parts = self.options.get("url", "").lower().split(":")
            if len(parts) > 1:
                name = parts[1]
            elif "sfUrl" in self.options:
                name = "snowflake"
        if name == "arrow-flight-sql":
            name = self.options.get("dialect", "duckdb").lower()
        return _ENGINES.get(name, name)

    @property
    def dialect(self) -> str:
        """The sqlglot dialect that this connection's SQL is written in; empty if none fits."""
        written_in = (self.transpile_dialect or "").lower()
        return _DIALECTS.get(written_in) or _DIALECTS.get(self.engine, "")

    @property
    def duckdb_file(self) -> str | None:
        """The database file, as written, if this is a DuckDB connection."""
        url, prefix = self.options.get("url", ""), "jdbc:duckdb:"
        return url[len(prefix) :] if url.lower().startswith(prefix) else None


class DagRefs(Section):
    """The dag files of the loads and the transforms that name none themselves."""

    load: str | None = None
    transform: str | None = None


class Areas(Section):
    """The folders that a file passes through, each a name under `datasets`, a path or a URI."""

    accepts_any_key = True

    incoming: str = "incoming"
    stage: str = "stage"
    ingesting: str = "ingesting"
    archive: str = "archive"
    unresolved: str = "unresolved"
    replay: str = "replay"


class ExpectationSettings(Section):
    """Whether expectations run, and whether a failed one fails a load of the CLI."""

    accepts_any_key = True

    active: bool = True
    fail_on_error: bool = False


class RefName(Section):
    """A table's name on either side of a ref."""

    database: str | None = None
    domain: str | None = None
    table: str


class Ref(Section):
    """A rule of `refs.sl.yml`: names that match the patterns of `input` stand for `output`."""

    input: RefName
    output: RefName

    @field_validator("input")
    @classmethod
    def _patterns_compile(cls, name: RefName) -> RefName:
        for pattern in (name.database, name.domain, name.table):
            compile_java(pattern or "")
        return name


class Application(Section):
    """The settings in force. `datasets`, `dags`, `types` and `macros` are absolute."""

    accepts_any_key = True

    connections: dict[str, Connection] = Field(default_factory=dict)
    connection_ref: str = ""
    transform_connection_ref: str = ""
    load_connection_ref: str = ""
    database: str = ""
    loader: str = "spark"
    dag_ref: DagRefs = Field(default_factory=DagRefs)
    schedule_presets: dict[str, str] = Field(default_factory=dict)
    timezone: ZoneOrOffset = "UTC"
    datasets: str
    dags: str
    types: str
    macros: str
    area: Areas = Field(default_factory=Areas)
    duckdb_mode: bool = False
    duckdb_path: str = ""
    ack: str = ""
    archive: bool = True
    grouped: bool = False
    reject_all_on_error: bool = False
    load_strategy_class: str = ""
    scd2_start_timestamp: str = Field("sl_start_ts", alias="scd2StartTimestamp")
    scd2_end_timestamp: str = Field("sl_end_ts", alias="scd2EndTimestamp")
    expectations: ExpectationSettings = Field(default_factory=ExpectationSettings)
    refs: tuple[Ref, ...] = ()

    def area_folder(self, area: str, domain_name: str) -> str:
        """Return a domain's folder in an area such as `stage`, as a path or URI."""
        place: str = getattr(self.area, area)
        parent = place if place.startswith("/") or "://" in place else f"{self.datasets}/{place}"
        return f"{parent.rstrip('/')}/{domain_name}"

    def load_connection_name(self, sink_ref: str | None) -> str:
        """Return the connection that a load writes to, given the one that its sink names."""
        return sink_ref or self.load_connection_ref or self.connection_ref

    def loads_natively(self, table_loader: str | None, connection: Connection | None) -> bool:
        """Tell whether the warehouse itself would load a table, rather than Spark."""
        loader = table_loader or (connection and connection.loader) or self.loader
        return loader.lower() == "native"

    def task_connection_name(self, task_ref: str | None) -> str:
        """Return the connection that a task runs on, given the one that it names."""
        return task_ref or self.transform_connection_ref or self.connection_ref
