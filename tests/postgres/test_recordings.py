"""What the Starlake CLI did on PostgreSQL, replayed with `starlake-native`."""

import pytest
import yaml

from tests.engine.test_recordings import put
from tests.projects import CASES

pytestmark = pytest.mark.postgres

# Steps that fail here on purpose, where the CLI exits with 0.
FAILING = (
    "failOnError true",
    "Only bad rows, without SL_JOB_ID",
    "A good file, then one of only bad rows",
    "One passing and one failing expectation, failOnError true",
    "failOnError true, and SL_EXPECTATIONS_FAIL_ON_ERROR",
)
SALES = """CREATE SCHEMA shop; CREATE TABLE shop.sales (id integer, name text, amount numeric(10,2));
    INSERT INTO shop.sales VALUES (1, 'tea', 3.5), (2, 'tea', -9), (3, 'jam', 4.25)"""


def table_of(postgres, name):
    columns = dict(
        postgres.rows(
            f"SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{name}'::regclass AND attnum > 0 ORDER BY attnum"
        )
    )
    rows = postgres.rows(f"SELECT {', '.join(f'{column}::text' for column in columns)} FROM {name}")
    return {"columns": columns, "rows": list(map(list, rows))}


def comparable(name, table):
    """Of an SCD2 version, only whether it is closed: the CLI gives the first ones no start."""
    rows = [[*row[:3], bool(row[4])] if name == "shop.history" else row for row in table["rows"]]
    return table["columns"], sorted(rows, key=str)


@pytest.mark.parametrize("file", sorted(CASES.glob("postgres/*.yml")), ids=lambda file: file.stem)
def test_tables_and_their_types_are_the_clis_but_for_the_listed_differences(
    file, cli, project, postgres
):
    case = yaml.safe_load(file.read_text(encoding="utf-8"))
    put(project, case["files"])
    settings = yaml.safe_load(case["files"]["metadata/application.sl.yml"])["application"]
    settings["connections"]["pg"]["options"] = postgres.options
    project.application(**settings)
    if file.stem == "transforms":
        postgres.rows(SALES)
    earlier = {}
    for step in case["steps"]:
        put(project, step.get("put", {}))
        about, call = step["about"], cli(*step["args"], env=step.get("env"))
        recorded = {
            name: table
            for name, table in step["seen"]["tables"].items()
            if not name.startswith("audit.")
        }
        code = 1 if about in FAILING else step["seen"]["exit"]
        if about.startswith("failOnError false"):
            code = 0  # Only the expectation's own failOnError makes it a blocking one.
        if about.startswith("Only bad rows"):
            recorded = earlier  # The CLI empties the table.
        if file.stem == "two-files-last-bad":
            recorded["shop.stock"]["rows"] = [
                [str(k), v, "2026-01-02 00:00:00+00"] for k, v in enumerate("abcd", 1)
            ]
        if file.stem == "strategies" and about == "Delivery 2":
            # The later delivery wins a tie on the timestamp.
            moment = "2026-01-02 00:00:00+00"
            for name in ("shop.history", "shop.upsert_newer"):
                (tied,) = (row for row in recorded[name]["rows"] if row[0] == "3")
                if name == "shop.history":
                    tied[4] = "closed"
                    recorded[name]["rows"].append(["3", "same_time", moment, None, None])
                else:
                    tied[1] = "same_time"
        if file.stem == "native-falls-back":
            recorded["shop.events"]["rows"].append(["2", "2026-01-02 10:00:00+00"])
            assert "1 row(s) are loaded that the Starlake CLI would reject" in call.err

        assert call.code == code, f"{about}: {call.err}"
        for name in recorded.keys() & {"shop.strict", "kpi.strict"}:
            # The CLI publishes rows that fail a blocking expectation.
            assert postgres.rows(f"SELECT to_regclass('{name}')") == [(None,)]
            del recorded[name]
        for name, table in recorded.items():
            assert comparable(name, table_of(postgres, name)) == comparable(name, table), about
        earlier = recorded
