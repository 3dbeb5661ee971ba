import dagster as dg
import pytest

from starlake_dagster import StarlakeError, build_definitions
from tests.daemon import Deployment, Recorder, key, materialized
from tests.projects import ProjectFolder


@pytest.fixture
def shop(project):
    project.application(dagRef={"load": "l", "transform": "t"})
    project.dag("l", pre_load_strategy="imported"), project.dag("t")
    project.table("shop.orders", tags=["core"]), project.table("shop.people")
    project.task("kpi.x", "FROM shop.orders, crm.leads", tags=["core"])
    project.task("kpi.y", "FROM kpi.x, shop.people")
    return project


def test_edges_jobs_and_sensors_follow_a_changed_key(shop):
    def translate(spec, asset):
        changed = spec.replace_attributes(
            key=dg.AssetKey([asset.kind, asset.table]), group_name="mine", owners=["team:data"]
        )
        return changed.merge_attributes(tags={"layer": asset.domain}, metadata={"name": asset.name})

    deployment = Deployment(shop.root, translator=translate, runner=Recorder())
    assert deployment.edges()["transform.x"] == ["external.leads", "load.orders"]
    spec = deployment.spec("transform.x")
    assert (spec.group_name, spec.owners, spec.tags["layer"], spec.metadata["name"]) == (
        "mine",
        ["team:data"],
        "kpi",
        "kpi.x",
    )
    shop.write("incoming/shop/orders.csv", "id\n")
    assert list(map(materialized, deployment.settle())) == [
        ["load.orders"],
        ["transform.x", "transform.y"],
    ]


def test_translator_sets_partitions_and_conditions(shop):
    regions = dg.StaticPartitionsDefinition(["north", "south"])

    def partitioned(spec, asset):
        return (
            spec.replace_attributes(partitions_def=regions) if asset.kind == "transform" else spec
        )

    deployment = Deployment(shop.root, translator=partitioned, runner=(runner := Recorder()))
    deployment.report("shop.people")
    assert [result.success for result in deployment.settle()] == [True, True]
    assert [runner.options(n)["sl_partition_key"] for n in (0, 1)] == ["north", "south"]

    def eager(spec, asset):
        condition = dg.AutomationCondition.eager() if asset.kind == "transform" else None
        return spec.replace_attributes(automation_condition=condition)

    defs = build_definitions(shop.root, translator=eager)
    assert [sensor.name for sensor in defs.sensors] == ["l_preload"]


def test_two_assets_with_one_key_are_refused(shop):
    with pytest.raises(StarlakeError, match="the same key, one"):
        build_definitions(
            shop.root, translator=lambda spec, _: spec.replace_attributes(key=key("one"))
        )


def test_own_assets_sit_upstream_and_downstream(shop):
    order = []
    mine = [
        dg.asset(key=key("fetch"))(lambda: order.append("fetch")),
        dg.asset(key=key("crm.leads"))(lambda: order.append("leads")),
        dg.asset(key=key("report"), deps=[key("kpi.y")])(lambda: order.append("report")),
    ]
    runner = Recorder()
    runner.commands = order

    def after_fetch(spec, asset):
        return spec.merge_attributes(deps=[key("fetch")]) if asset.kind == "load" else spec

    ours = build_definitions(shop.root, runner=runner, translator=after_fetch)
    assert Deployment(dg.Definitions.merge(ours, dg.Definitions(assets=mine))).materialize().success
    ran = [getattr(each, "subject", each) for each in order]
    assert ran.index("fetch") < ran.index("shop.orders")
    assert ran.index("leads") < ran.index("kpi.x") < ran.index("report")


def test_two_projects_share_a_code_location(shop, tmp_path):
    other = ProjectFolder(tmp_path / "other", dagRef={"transform": "t"})
    other.dag("t"), other.task("kpi.x", "FROM crm.leads")
    both = (
        build_definitions(p.root, key_prefix=n, runner="duckdb")
        for n, p in (("eu", shop), ("us", other))
    )
    deployment = Deployment(dg.Definitions.merge(*both))
    assert (deployment.selection_of("eu_t"), deployment.selection_of("us_t")) == (
        ["eu.kpi.x", "eu.kpi.y"],
        ["us.kpi.x"],
    )
    assert deployment.edges()["us.kpi.x"] == ["crm.leads"]


@pytest.mark.parametrize(
    ("arguments", "executable", "external"),
    [
        ({"select": ["domain:kpi"]}, "kpi.x kpi.y", "crm.leads shop.orders shop.people"),
        ({"select": ["tag:core"]}, "kpi.x shop.orders", "crm.leads"),
        (
            {"select": ["kpi.*", "name:SHOP.people"], "exclude": ["kpi.x"]},
            "kpi.y shop.people",
            "kpi.x",
        ),
    ],
)
def test_what_a_selection_leaves_out_is_external(shop, arguments, executable, external):
    deployment = Deployment(shop.root, runner=Recorder(), **arguments)
    assert deployment.selection_of("__ASSET_JOB") == executable.split()
    assert sorted(deployment.edges()) == sorted(f"{executable} {external}".split())
    deployment.report(external.split()[0])
    assert len(deployment.settle()) == 1
