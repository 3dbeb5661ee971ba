import pytest

from benchmarks.projects import models, write_starlake
from starlake_dagster.errors import ProjectError, StarlakeError
from starlake_dagster.planning.planner import load_plan
from tests.projects import DUCKDB, edges_of, problems_of, shared


def test_cte_named_like_a_table_is_no_edge(project):
    project.table("shop.orders")
    project.task("kpi.x", "WITH orders AS (SELECT 1 AS id) SELECT * FROM orders")
    assert edges_of(load_plan(project.root))["kpi.x"] == []


def test_bare_name_prefers_the_tasks_domain_and_is_reported_when_ambiguous(project):
    for name in ("eu.orders", "us.orders", "eu.stock"):
        project.table(name)
    project.task("eu.own", "SELECT * FROM ORDERS, unknown")
    project.task("kpi.unique", "SELECT * FROM stock")
    project.task("kpi.unsure", "SELECT * FROM orders")
    plan = load_plan(project.root)
    assert edges_of(plan)["eu.own"] == ["eu.orders", "eu.unknown"]
    assert edges_of(plan)["kpi.unique"] == ["eu.stock"]
    assert problems_of(plan) == [
        "metadata/transform/kpi/unsure.sql: the name orders may mean eu.orders or us.orders. "
        "Write it with its domain."
    ]


def test_sql_that_cannot_be_analysed_is_reported_and_the_rest_loads(project):
    project.task("kpi.bad", "\n\nSELECT 1\nFROM WHERE")
    project.task("kpi.good", "SELECT * FROM kpi.bad")
    plan = load_plan(project.root)
    (problem,) = plan.steps["kpi", "bad"].problems
    assert (problem.file, problem.line) == ("metadata/transform/kpi/bad.sql", 4)
    assert (edges_of(plan)["kpi.good"], plan.steps["kpi", "good"].problems) == (["kpi.bad"], ())


def test_a_comment_declares_what_analysis_cannot_see(project):
    project.task("kpi.x", "-- depends_on: a.b, a.c\nCALL refresh()", parseSQL=False)
    project.write("metadata/transform/kpi/y.py", "# depends_on: kpi.x\nspark.sql('...')")
    plan = load_plan(project.root)
    assert (edges_of(plan), plan.problems) == ({"kpi.x": ["a.b", "a.c"], "kpi.y": ["kpi.x"]}, ())


def test_reads_in_hooks_and_unparsed_tasks_count(project):
    presql = ["CREATE TEMP TABLE t AS FROM a.pre"]
    project.task("kpi.x", "SELECT * FROM t", presql=presql, postsql=["FROM a.post, SL_THIS"])
    project.task("kpi.y", "INSERT INTO kpi.y SELECT * FROM kpi.x", parseSQL=False)
    project.table("shop.z", postsql=["DELETE FROM shop.z WHERE id IN (FROM a.gone)"])
    assert edges_of(load_plan(project.root)) == {
        "kpi.x": ["a.post", "a.pre"],
        "kpi.y": ["kpi.x"],
        "shop.z": ["a.gone"],
    }


def test_self_read_is_no_edge(project):
    project.task("mart.x", "SELECT * FROM a.b WHERE ts > (SELECT max(ts) FROM mart.x)")
    assert edges_of(load_plan(project.root)) == {"mart.x": ["a.b"]}


def test_cycle_gives_its_path_and_files(project):
    for name, source in (("x", "y"), ("y", "z"), ("z", "x")):
        project.task(f"a.{name}", f"SELECT * FROM a.{source}")
    with pytest.raises(ProjectError) as error:
        load_plan(project.root)
    assert "a.x -> a.y -> a.z -> a.x" in str(error.value)
    assert all(f"metadata/transform/a/{name}.sql" in str(error.value) for name in "xyz")


def test_renamed_domains_hide_no_table(project):
    for domain, table in (("eu", "t"), ("us", "u")):
        project.domain(domain, rename="Sales")
        project.table(f"{domain}.{table}", rename=table.upper() + "2")
    project.task("kpi.x", "SELECT * FROM sales.t2, SALES.u2, eu.t")
    plan = load_plan(project.root)
    assert edges_of(plan)["kpi.x"] == ["eu.t", "sales.t2", "sales.u2"]
    assert list(plan.externals) == [("eu", "t")]


def test_writers_of_one_table_are_kept_apart_and_readers_follow_all(project):
    project.table("shop.orders")
    project.task("shop.orders", "SELECT DISTINCT * FROM shop.orders")
    project.task("shop.fix", "SELECT * FROM shop.orders", table="orders")
    project.task("kpi.b", "SELECT 1", table="t")
    project.task("kpi.a", "SELECT 1", table="t")
    project.task("kpi.reader", "SELECT * FROM shop.orders")
    assert edges_of(load_plan(project.root)) == {
        "shop.orders": [],
        "shop.orders.orders": ["shop.orders"],
        "shop.orders.fix": ["shop.orders"],
        "kpi.t": [],
        "kpi.t.b": [],
        "kpi.reader": ["shop.orders", "shop.orders.fix", "shop.orders.orders"],
    }


def test_two_tasks_with_one_identity_are_refused_with_both_files(project):
    project.task("one.x", "SELECT 1", domain="kpi")
    project.task("two.x", "SELECT 2", domain="kpi")
    plan = load_plan(project.root)
    (problem,) = problems_of(plan)
    assert "transform/one/x.sql" in problem
    assert "transform/two/x.sql" in problem
    assert all(step.problems for step in plan.steps.values())


def test_keys_do_not_move_with_the_environment(project):
    project.application(database="{{db}}")
    project.table("shop.orders")
    project.task("kpi.x", "SELECT * FROM {{db}}.shop.orders, {{db}}.ext.t, other.shop.orders")
    for env in ("DEV", "PROD"):
        project.yaml(f"env.{env}", env={"db": env.lower()})
        assert edges_of(load_plan(project.root, env=env))["kpi.x"] == [
            "ext.t",
            "other.shop.orders",
            "shop.orders",
        ]


def test_refs_streams_and_task_names_lead_to_their_tables(project):
    output = {"domain": "shop", "table": "{{SL_THIS_TABLE}}"}
    project.yaml("refs", refs=[{"input": {"domain": "OLD_.*", "table": ".*"}, "output": output}])
    project.table("shop.orders", streams=["shop_orders_stream"])
    project.task("OLD_A.moved", "SELECT * FROM shop.shop_orders_stream", table="landed")
    project.task("kpi.x", "SELECT * FROM OLD_B.orders, shop.moved")
    assert edges_of(load_plan(project.root)) == {
        "shop.orders": [],
        "shop.landed": ["shop.orders"],
        "kpi.x": ["shop.landed", "shop.orders"],
    }


def test_each_task_is_read_in_its_connections_dialect(project):
    project.application(connections={"db": DUCKDB, "bq": {"type": "bigquery"}})
    project.task("kpi.x", "SELECT * FROM `p-1.a.b` t, t.items", connectionRef="bq")
    project.task("kpi.y", "SELECT 1", connectionRef="bg")
    plan = load_plan(project.root)
    assert edges_of(plan)["kpi.x"] == ["p-1.a.b"]
    assert 'y.sl.yml: the connection "bg" does not exist' in problems_of(plan)[0]


def test_generated_project_has_its_true_edges(tmp_path):
    write_starlake(tmp_path, 200)
    plan = load_plan(tmp_path)
    assert edges_of(plan) == {
        f"{model.domain}.{model.name}": sorted(f"{p.domain}.{p.name}" for p in model.parents)
        for model in models(200)
    }
    assert plan.problems == ()


def test_bare_name_is_sought_along_the_search_path(project):
    for name in ("raw.rates", "mart.rates", "public.fees"):
        project.table(name)
    sql = "SELECT * FROM rates, fees, elsewhere"
    project.task("mart.x", sql, presql=["SET search_path = 'raw,public'"])
    assert edges_of(load_plan(project.root))["mart.x"] == [
        "public.fees",
        "raw.elsewhere",
        "raw.rates",
    ]


def test_only_edges_in_a_cycle_are_cut(project):
    project.task("a.opening", "SELECT * FROM a.closing, ext.rates")
    project.task("a.closing", "SELECT * FROM a.opening")
    cut = [(("a", "opening"), ("a", "closing")), (("a", "opening"), ("ext", "rates"))]
    plan = load_plan(project.root, cut_edges=lambda plan: cut)
    assert list(edges_of(plan).items()) == [
        ("a.opening", ["ext.rates"]),
        ("a.closing", ["a.opening"]),
    ]
    with pytest.raises(ProjectError, match="dependency cycle"):
        load_plan(project.root, cut_edges=lambda plan: cut[1:])


def test_variable_turns_warehouse_checks_on_everywhere(project, monkeypatch):
    project.dag("d", warehouse_checks=False)
    project.task("a.x", "SELECT 1", dagRef="d"), project.table("a.y")
    monkeypatch.setenv("SL_DAGSTER_WAREHOUSE_CHECKS", "true")
    steps = load_plan(project.root).steps.values()
    assert [step.dag.options.warehouse_checks for step in steps] == [True, True]
    monkeypatch.setenv("SL_DAGSTER_WAREHOUSE_CHECKS", "yes please")
    with pytest.raises(StarlakeError, match="Use true or false"):
        load_plan(project.root)


@pytest.mark.parametrize(
    ("name", "steps", "faulty"),
    [
        ("bootstrap", 6, ""),
        ("starbake", 7, ""),
        ("snowflake", 5, "sellers.sl.yml"),  # Its accessPolicy would protect nothing.
        ("unversioned", 5, ""),
        ("duckdb", 7, "byseller_kpi.sql"),
        ("any-engine", 14, "application.sl.yml"),
        (
            "bigquery",
            5,
            "_config.sl.yml application.sl.yml customers.sl.yml locations.sl.yml orders.sl.yml sellers.sl.yml",
        ),
    ],
)
def test_public_projects_load_or_name_their_faulty_files(name, steps, faulty):
    plan = load_plan(shared(f"corpus/{name}"))
    files = {
        problem.file.rpartition("/")[2] for problem in plan.problems if problem.severity == "error"
    }
    assert (len(plan.steps), sorted(files)) == (steps, faulty.split())
