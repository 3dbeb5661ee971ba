"""The command: what it chooses, what it writes and what it leaves alone."""

import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from starlake_dagster.cli.export import export as export_command
from tests.export.dag_shapes import write_examples
from tests.export.scripts import tasks_in
from tests.export.support import AIRFLOW_LOAD, AIRFLOW_TASK, SNOWFLAKE_TASK, export
from tests.projects import DUCKDB, copy_example, shared


@pytest.fixture
def shop(project):
    project.application(dagRef={"load": "loads", "transform": "tasks"})
    project.dag("loads", AIRFLOW_LOAD, "load_{{domain}}.py")
    project.dag("tasks", AIRFLOW_TASK, "marts/{{domain}}.py")
    project.table("shop.orders", tags=["core"])
    project.table("shop.returns")
    project.task("mart.total", "SELECT count(*) AS n FROM shop.orders")
    return project


def test_files_follow_filename_into_the_default_folder(shop):
    done = export(shop.root)
    assert done.folder == shop.root / "metadata/dags/generated"
    assert done.files == done.report["written"] == ["load_shop.py", "marts/mart.py"]
    assert export(shop.root).report["unchanged"] == done.files


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        (["--domains"], ["load_shop.py"]),
        (["--tasks"], ["marts/mart.py"]),
        (["--domains", "--tasks"], ["load_shop.py", "marts/mart.py"]),
        (["--tags", "other, core"], ["load_shop.py"]),
        (["--target", "snowflake"], ["load_shop.sql", "marts/mart.sql"]),
    ],
)
def test_flags_narrow_the_export(shop, flags, files):
    assert export(shop.root, *flags).files == files


def test_a_misspelt_tag_is_an_error_and_cleans_nothing(shop):
    before = export(shop.root)
    flags = ["--root", str(shop.root), "--tags", "Core", "--clean"]
    result = CliRunner().invoke(export_command, flags)
    assert result.exit_code == 1
    assert "nothing has the tag Core. Did you mean core?" in result.stderr
    assert all((before.folder / name).exists() for name in before.files)


def test_tags_keep_only_the_tagged_steps_of_a_file(shop):
    tasks = export(shop.root, "--tags", "core").pipelines("load_shop.py")["load_shop"]["tasks"]
    assert list(tasks) == ["shop.load_shop.load_shop_orders"]


def test_each_template_names_its_target_and_dagsters_need_no_export(shop):
    shop.dag("loads", "load/dagster__scheduled_table__shell.py.j2", "{{table}}.py")
    shop.dag("tasks", SNOWFLAKE_TASK)
    printed = CliRunner().invoke(export_command, ["--root", str(shop.root)]).stdout.splitlines()
    assert printed[:2] == [
        "metadata/dags/loads.sl.yml is for Dagster, which needs no export.",
        "written: tasks.sql",
    ]


def test_waiting_for_a_table_of_another_orchestrator_is_reported(shop):
    assert export(shop.root).said("warning") == ""
    shop.dag("loads")
    assert "waits for shop.orders, which does not run on Airflow" in export(shop.root).said(
        "warning"
    )


def test_steps_with_no_dag_are_exported_only_with_a_target(project):
    project.table("shop.orders")
    project.task("mart.total", "SELECT count(*) AS n FROM shop.orders")
    assert "no dagRef are left out (2)" in export(project.root).report["notes"][0]
    files = export(project.root, "--target", "airflow").files
    assert files == ["starlake_load_shop.py", "starlake_transforms.py"]


@pytest.mark.parametrize("target", ["airflow", "snowflake"])
@pytest.mark.slow
def test_output_is_the_same_in_every_process_and_needs_no_dagster(tmp_path, target):
    root, outputs = copy_example(tmp_path), []
    program = "import sys; sys.modules['dagster'] = None; "
    program += "from starlake_dagster.cli.export import export; export()"
    for seed in "12":
        flags = ["--root", root, "--target", target, "--outputDir", tmp_path / seed]
        env = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program, *flags], env=env, check=True)
        outputs.append({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()})
    assert len(outputs[0]) == 4
    assert outputs[0] == outputs[1]


def test_check_finds_missing_changed_and_obsolete_files_and_writes_nothing(shop):
    first = export(shop.root, "--check", code=1)
    assert (len(first.report["stale"]), first.folder.exists()) == (2, False)
    export(shop.root)
    export(shop.root, "--check")
    shop.table("shop.refunds")
    shop.dag("tasks", AIRFLOW_TASK, "renamed.py")
    found = export(shop.root, "--check", "--clean", code=1)
    assert found.report["stale"] == ["load_shop.py", "renamed.py"]
    assert found.report["obsolete"] == ["marts/mart.py"]
    assert found.files == ["load_shop.py", "marts/mart.py"]


def test_clean_removes_only_what_was_generated(shop, tmp_path):
    done = export(shop.root)
    (done.folder / "mine.py").write_text("# mine")
    (done.folder / "edited_copy.py").write_text(done.text("load_shop.py"))
    elsewhere = export(shop.root, to=tmp_path / "elsewhere")
    (done.folder / "link").symlink_to(elsewhere.folder)
    cleaned = export(shop.root, "--clean", "--domains")
    assert cleaned.report["removed"] == ["marts/mart.py"]
    assert {"mine.py", "edited_copy.py", "load_shop.py"} <= set(cleaned.files)
    assert elsewhere.files == ["load_shop.py", "marts/mart.py"]


def test_clean_keeps_the_file_of_a_dag_that_has_a_slip(shop):
    export(shop.root)
    shop.dag("tasks", AIRFLOW_TASK, "marts/{{domain}}.py", retries="many")
    done = export(shop.root, "--clean", code=1)
    assert "retries" in done.said("error")
    assert "marts/mart.py" in done.files


def test_a_file_of_the_users_is_never_replaced(shop):
    mine = shop.write("metadata/dags/generated/load_shop.py", "# mine")
    done = export(shop.root, code=1)
    assert "was not written by this command" in done.said("error")
    assert (mine.read_text(), done.report["written"]) == ("# mine", ["marts/mart.py"])


@pytest.mark.parametrize("filename", ["../x.py", "a/../../x.py", "{tmp}/x.py", "link/x.py", "a\nb"])
def test_nothing_is_written_outside_the_folder(shop, tmp_path, filename):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to(tmp_path)
    shop.dag("tasks", AIRFLOW_TASK, filename.format(tmp=tmp_path))
    done = export(shop.root, to=tmp_path / "out", code=1)
    assert done.report["written"] == ["load_shop.py"]
    assert not (tmp_path / "x.py").exists()


def test_a_write_that_fails_leaves_the_old_file_whole(shop, monkeypatch):
    before = export(shop.root).text("load_shop.py")
    shop.table("shop.refunds")

    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", fill_the_disk)
    done = export(shop.root, code=1)
    assert "load_shop.py: cannot be written: No space left" in done.said("error")
    assert (done.text("load_shop.py"), len(done.files)) == (before, 2)


def test_a_broken_step_and_what_runs_after_it_are_left_out(shop):
    shop.task("mart.broken", "SELECT FROM FROM")
    shop.task("mart.later", "SELECT * FROM mart.broken")
    done = export(shop.root, code=1)
    assert list(done.pipelines("marts/mart.py")["mart"]["tasks"]) == ["mart_total_task"]
    assert "mart/broken.sql" in done.said("error")
    assert "mart.later is not exported, because it runs after mart.broken" in done.said("warning")
    export(shop.root, "--domains", code=0)


@pytest.mark.parametrize("target", ["airflow", "snowflake"])
@pytest.mark.parametrize("file", ["other.sql", "other.sl.yml"])
def test_a_good_file_is_kept_while_one_of_its_steps_has_an_error(shop, target, file):
    shop.task("mart.other", "SELECT 1 AS n")
    good = export(shop.root, "--target", target)
    before = {name: good.text(name) for name in good.files}
    shop.write(f"metadata/transform/mart/{file}", "SELECT FROM FROM: [")
    shop.table("shop.refunds")
    done = export(shop.root, "--target", target, code=1)
    assert "is left as it was, because it would lose mart" in done.said("error").replace(
        "MART", "mart"
    )
    assert [done.text(name) == before[name] for name in done.files] == [False, True]
    (done.folder / done.files[1]).unlink()
    assert export(shop.root, "--target", target, code=1).report["written"] == [good.files[1]]


def test_a_step_that_was_deleted_leaves_its_file(shop):
    shop.task("mart.other", "SELECT 1 AS n")
    export(shop.root)
    for file in shop.root.glob("metadata/transform/mart/other.*"):
        file.unlink()
    assert export(shop.root).report["written"] == ["marts/mart.py"]


def test_a_dag_ref_that_names_nothing_is_an_error(shop):
    shop.task("mart.other", "SELECT 1 AS n", dagRef="taks")
    assert "Did you mean tasks?" in export(shop.root, code=1).said("error")


def test_two_dag_files_cannot_give_one_file(shop):
    shop.dag("tasks", AIRFLOW_TASK, "LOAD_shop.py")
    assert "Give each its own filename" in export(shop.root, code=1).said("error")


@pytest.mark.parametrize("target", ["airflow", "snowflake"])
def test_pipelines_that_would_trigger_each_other_are_refused_with_the_path(shop, target):
    shop.task("kpi.share", "SELECT n FROM mart.total")
    shop.task("mart.ranked", "SELECT n FROM kpi.share")
    done = export(shop.root, "--target", target, code=1)
    path = "kpi -> mart -> kpi would trigger each other for ever, through kpi.share, mart.total"
    assert path in done.said("error")
    assert len(done.files) == 1
    shop.dag("tasks", AIRFLOW_TASK, "{{domain}}_{{table}}.py")
    export(shop.root, "--target", target)


def test_an_option_that_the_target_cannot_honour_is_reported(shop):
    shop.dag("tasks", AIRFLOW_TASK, default_pool="p", warehouse="w", max_active_runs=5)
    airflow = export(shop.root, "--tasks").said("warning")
    snowflake = export(shop.root, "--tasks", "--target", "snowflake").said("warning")
    assert "the Airflow export cannot use warehouse; it is ignored" in airflow
    assert "cannot use max_active_runs" in airflow
    assert "the Snowflake export cannot use default_pool" in snowflake
    assert ("default_pool" in airflow, "warehouse" in snowflake) == (False, False)


@pytest.mark.parametrize("target", ["airflow", "snowflake"])
def test_no_secret_is_exported(shop, monkeypatch, target):
    monkeypatch.setenv("DB_PASSWORD", "from-the-process")
    options = DUCKDB["options"] | {"password": "{{DB_PASSWORD}}", "token": "from-the-file"}
    refs = {"load": "loads", "transform": "tasks"}
    shop.application(connections={"db": DUCKDB | {"options": options}}, dagRef=refs)
    shop.task("leak.t", "SELECT '{{DB_PASSWORD}}' AS p")
    done = export(shop.root, "--target", target, code=int(target == "snowflake"))
    assert len(done.files) >= 2
    assert "from-the-" not in "".join(map(done.text, done.files)) + str(done.report)


@pytest.mark.parametrize(("target", "least"), [("airflow", 9), ("snowflake", 3)])
def test_dag_files_of_every_shape_export(project, target, least):
    count = write_examples(project, target)
    assert len(export(project.root).files) == count >= least


@pytest.mark.parametrize(
    ("name", "target", "faulty"),
    [
        ("starbake", "airflow", ""),
        ("starbake", "snowflake", ""),
        # Nothing would apply one table's accessPolicy.
        ("snowflake", "airflow", "sellers"),
        # Two tables call macros that the project lacks, and one has rls.
        ("snowflake", "snowflake", "customers locations sellers"),
        # One query does not parse.
        ("duckdb", "airflow", "byseller_kpi"),
        ("duckdb", "snowflake", "byseller_kpi flat_locations sellers"),
        # Its dagRef needs a variable.
        ("any-engine", "airflow", "application"),
        ("any-engine", "snowflake", "application"),
    ],
)
def test_public_projects_export(tmp_path, name, target, faulty):
    done = export(shared(f"corpus/{name}"), "--target", target, to=tmp_path, code=int(bool(faulty)))
    named = re.findall(r"(?m)^metadata/(?:\w+/)*(\w+)\.", done.said("error"))
    assert sorted(set(named)) == faulty.split()
    assert done.files
    for file in done.files if target == "airflow" else ():
        compile(done.text(file), file, "exec")


def test_clean_never_empties_the_folder(shop):
    shop.dag("loads"), shop.dag("tasks")
    files = export(shop.root, "--target", "airflow").files
    done = export(shop.root, "--clean", code=1)
    assert "every generated file here would be removed" in done.said("error")
    assert "pass --target" in done.report["notes"][-1]
    assert done.files == files == ["loads.py", "tasks.py"]


def test_check_advises_clean_only_for_an_obsolete_file(shop):
    def advice(*flags):
        arguments = ["--root", str(shop.root), "--check", *flags]
        return CliRunner().invoke(export_command, arguments).stdout.splitlines()[-1]

    export(shop.root)
    shop.dag("tasks", AIRFLOW_TASK, "renamed.py")
    assert advice("--tasks") == "Export again, without --check."
    assert advice() == "Export again, with --clean and without --check."


def test_tags_add_up_and_are_never_empty(shop):
    assert export(shop.root, "--tags", "core", "--tags", "other").files == ["load_shop.py"]
    result = CliRunner().invoke(export_command, ["--root", str(shop.root), "--tags", ""])
    assert (result.exit_code, "Name a tag" in result.stderr) == (2, True)


def test_a_refused_dag_file_keeps_the_warning_that_explains_it(shop):
    shop.dag("tasks", "airflow__scheduled_task__cloud_run.py.j2", cloud_run_jobname="j")
    assert "Did you mean cloud_run_job_name?" in export(shop.root, code=1).said("warning")


def test_a_step_runs_after_the_table_that_its_expectation_reads(shop):
    macro = "{% macro known() %}SELECT count(*) FROM sl_this WHERE id NOT IN (SELECT id FROM shop.returns){% endmacro %}"
    shop.write("metadata/expectations/checks.j2", macro)
    shop.table("shop.orders", expectations=[{"expect": "known()"}])
    calls = export(shop.root).pipelines("load_shop.py")["load_shop"]["tasks"]
    assert calls["shop.load_shop.load_shop_orders"]["after"] == ["shop.load_shop.load_shop_returns"]
    tasks = tasks_in(export(shop.root, "--target", "snowflake").text("load_shop.sql"))
    assert tasks["LOAD_SHOP$LOAD_SHOP_ORDERS"] == ["LOAD_SHOP$LOAD_SHOP_RETURNS"]
