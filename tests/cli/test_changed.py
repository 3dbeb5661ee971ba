"""`starlake-dagster changed`, and `test --since`, in real git repositories."""

import json
import subprocess

import dagster as dg
import pytest

from starlake_dagster import build_definitions
from starlake_dagster.planning.code_versions import code_version
from starlake_dagster.planning.planner import load_plan
from tests.cli.running import run
from tests.projects import copy_example


def commit(folder):
    settings = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=0"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Save", "--allow-empty"]):
        subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True)


def edit(root, file, old, new):
    path = root / "metadata" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def changes(root):
    report = json.loads(run("changed", "--root", root, "--since", "HEAD", "--json").stdout)
    return {asset.pop("key"): asset for asset in report["assets"]}


@pytest.fixture
def example(tmp_path):
    """The example, in a folder below the top of its repository."""
    root = copy_example(tmp_path)
    commit(tmp_path)
    return root


def test_nothing_has_changed_when_only_line_ends_and_comments_have(example):
    edit(example, "transform/kpi/overview.sql", "\n", "\r\n")
    edit(example, "load/rides/trips.sl.yml", "table:", "# Trips\ntable:")
    result = run("changed", "--root", example, "--since", "HEAD")
    assert (result.exit_code, result.output) == (0, "\n")


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("transform/mart/model_revenue.sql", ", 2)", ", 1)", "its SQL changed"),
        ("env.sl.yml", "30", "45", "a variable in its SQL changed"),
        ("transform/mart/model_revenue.sl.yml", "task:", "task:\n  tags: [a]", "its YAML changed"),
    ],
)
def test_changed_asset_is_listed_with_all_that_is_downstream(example, file, old, new, reason):
    edit(example, file, old, new)
    assert {key: asset["reasons"] for key, asset in changes(example).items()} == {
        "mart/model_revenue": [reason],
        "kpi/overview": ["it reads mart.model_revenue, which changed"],
    }


def test_macros_defaults_and_removed_tables_count(project):
    project.write("metadata/macros/m.j2", "{% macro rate() %}1{% endmacro %}")
    project.write("metadata/expectations/e.j2", "{% macro fine() %}SELECT 0{% endmacro %}")
    project.task("a.macro", "SELECT {{ rate() }} AS r"), project.task("a.same", "SELECT 1")
    project.task("a.checked", "SELECT 1", expectations=[{"expect": "fine()"}])
    project.task("b.inherits", "SELECT 1"), project.task("a.reader", "FROM c.gone")
    gone = project.write("metadata/transform/c/gone.sql", "SELECT 1")
    project.write(".gitignore", "env.sl.yml"), project.yaml("env", env={"private": "1"})
    project.task("a.private", f"SELECT {{{{private}}}}, '{{{{SL_ROOT}}}}', '{project.root}'")
    commit(project.root)
    edit(project.root, "macros/m.j2", "1", "2"), edit(project.root, "expectations/e.j2", "0", "1")
    project.yaml("transform/b/_config", transform={"default": {"schedule": "daily"}})
    gone.unlink(), project.task("a.new", "SELECT 1")
    assert {key: asset["reasons"] for key, asset in changes(project.root).items()} == {
        "a/macro": ["a macro in its SQL changed"],
        "a/checked": ["a macro or a variable in its expectations changed"],
        "b/inherits": ["its YAML changed"],
        "a/reader": ["it reads c.gone, which was removed"],
        "a/new": ["it is new"],
    }


def test_removed_and_retyped_columns_are_followed_downstream(project):
    project.table("shop.orders"), project.task("kpi.all", "SELECT * FROM shop.orders")
    commit(project.root)
    project.table("shop.orders", {"id": "string"})
    for asset in (changes(project.root)[key] for key in ("shop/orders", "kpi/all")):
        assert asset["removed_columns"] == ["name"]
        assert asset["retyped_columns"] == [{"name": "id", "before": "int", "after": "string"}]


def test_dagster_accepts_the_line(project):
    project.task("kpi.old", "SELECT 1")
    commit(project.root)
    for name in ("kpi.towns", "kpi.per-day", "kpi.été"):
        project.task(name, "SELECT 1")
    line = run("changed", "--root", project.root, "--since", "HEAD").stdout.strip()
    graph = build_definitions(project.root).resolve_asset_graph()
    keys = dg.AssetSelection.from_coercible(line.split(",")).resolve(graph)
    assert sorted(key.path[1] for key in keys) == ["per-day", "towns", "été"]


def test_every_asset_is_new_before_the_project_was_committed(tmp_path):
    commit(tmp_path)
    result = run("changed", "--root", copy_example(tmp_path), "--since", "HEAD")
    assert (result.stdout.count(","), "every asset is new" in result.stderr) == (9, True)


def test_unknown_revision_and_missing_repository_are_errors(example, tmp_path_factory):
    result = run("changed", "--root", example, "--since=--output=x")
    assert (result.exit_code, 'git knows no revision "--output=x"' in result.output) == (1, True)
    result = run("changed", "--root", copy_example(tmp_path_factory.mktemp("a")), "--since", "HEAD")
    assert (result.exit_code, "is not in a git repository" in result.output) == (1, True)


def test_only_the_tests_of_changed_assets_are_run(example):
    edit(example, "env.sl.yml", "30", "45")
    result = run("test", "--root", example, "--since", "HEAD")
    assert result.stdout.startswith("failed  mart.model_revenue.")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 test: 0 passed, 1 failed.")


def test_edited_test_is_run(example):
    expected = next((example / "metadata/tests/transform/mart").rglob("_expected.*"))
    expected.write_text(expected.read_text().replace("1", "7"))
    result = run("test", "--root", example, "--since", "HEAD")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 test: 0 passed, 1 failed.")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("transform/a/x.sql", "111", "112"),
        ("transform/a/x.sl.yml", "222", "223"),
        ("macros/m.j2", "333", "334"),
        ("part.sql", "444", "445"),
        ("env.sl.yml", "555", "556"),
        ("application.sl.yml", "UTC", "Asia/Tokyo"),
    ],
)
def test_edit_that_only_a_run_would_see_is_a_change_and_a_new_code_version(project, file, old, new):
    def version():
        plan = load_plan(project.root)
        return code_version(plan.project, plan.steps["a", "x"])

    in_run = "{{% if sl_start_date is defined %}}{}{{% endif %}}".format
    project.application(timezone="UTC"), project.yaml("env", env={"n": "555"})
    macros = "{% macro outer() %}{{ inner() }}{% endmacro %}{% macro inner() %}333{% endmacro %}"
    project.write("metadata/macros/m.j2", macros), project.write("metadata/part.sql", "444")
    sql = "SELECT 1" + in_run("+ 111 + {{ outer() }} + {% include 'part.sql' %} + {{ n }}")
    project.task("a.x", sql, presql=["SELECT 1" + in_run("+ 222")])
    commit(project.root)
    before = version()
    edit(project.root, "transform/a/x.sql", "SELECT", "{# A remark #}SELECT")
    assert (changes(project.root), version()) == ({}, before)
    edit(project.root, file, old, new)
    assert (list(changes(project.root)), version() != before) == (["a/x"], True)
