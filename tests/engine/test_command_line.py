"""Arguments, `stage` and `preload`."""

import subprocess
import sys

import pytest

PRELOAD = ("preload", "--domain", "shop", "--tables", "items", "--strategy")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import --domains shop", "Unknown command"),
        ("load --nope", "Unknown option --nope"),
        ("load --domain shop", "Did you mean --domains?"),
        ("load --domains", "needs a value"),
        ("load shop", "a value with no flag"),
        ("load --options a=1 --options b=2", "only once"),
        ("load --domains shop --tables item", "Did you mean items?"),
        ("load --domains none", 'no domain "none"'),
        ("load --files nowhere.csv", "not a file"),
        ("stage --scheduledDate 2026-01-01", "Unknown option --scheduledDate"),
        ("transform", "needs --name"),
        ("transform --name a.b --options a=x,y", "not a key=value pair"),
        ("transform --name a.b", 'no transform "a.b"'),
        ("preload --domain shop --tables items --strategy importd", "Use one of imported"),
        ("preload --domain shop --strategy pending", "needs --tables"),
    ],
)
def test_bad_call_exits_with_1_and_says_why(cli, line, cause):
    cli.declare()

    assert cause in cli.fails(*line.split())


def test_stage_takes_acknowledged_files_and_never_replaces_one_that_waits(cli):
    cli.declare(metadata={"ack": "ok"})
    for name in ("items-1.csv", "items-1.ok", "items-2.csv", "items-3.csv", "items-3.ok", "notes"):
        cli.project.write(f"incoming/shop/{name}", "landed")
    waiting = cli.deliver("staged", "items-3.csv")
    warnings = cli.ok("stage", "--domains=shop").err

    assert cli.files("stage") == ["items-1.csv", "items-3.csv"]
    assert waiting.read_text() == "staged"
    left = sorted(path.name for path in cli.project.root.glob("incoming/shop/*"))
    assert left == ["items-2.csv", "items-3.csv", "items-3.ok", "notes"]
    assert "items-3.csv stays" in warnings
    assert "shop: notes." in warnings


@pytest.mark.parametrize(
    ("strategy", "file"),
    [
        ("imported", "incoming/shop/items.csv"),
        ("pending", "datasets/stage/shop/items.csv"),
        ("ack", "day.ack"),
    ],
)
def test_preload_leaves_the_sentinel_only_while_not_ready(cli, strategy, file):
    cli.declare()
    sentinel = cli.project.root / "marks/run.notready"
    check = (*PRELOAD, strategy, "--globalAckFilePath", cli.project.root / "day.ack")

    assert "Not ready" in cli.fails(*check)
    cli.ok(*check, "--notReadySentinel", f"file://{sentinel}")
    sentinel.unlink()
    arrived = cli.project.write(file, "")
    cli.ok(*check, "--notReadySentinel", sentinel)
    assert not sentinel.exists()
    assert arrived.exists() == (strategy != "ack")


def test_sentinel_that_cannot_be_written_is_an_error(cli):
    cli.declare()
    sentinel = cli.project.write("a-file", "") / "run.notready"

    assert "cannot be written" in cli.fails(*PRELOAD, "pending", "--notReadySentinel", sentinel)


def test_plain_load_imports_neither_dagster_nor_sqlglot(cli):
    cli.declare()
    cli.deliver("id,name\n1,a\n")
    script = (
        "import sys; from starlake_dagster.engine_cli import main; main(['load']); "
        "print({'dagster', 'sqlglot', 'jinja2', 'pandas'} & sys.modules.keys())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=cli.project.root, text=True
    )

    assert "Accepted: 1" in output
    assert output.endswith("set()\n")


def test_cycle_elsewhere_in_the_project_stops_no_command(cli, project):
    project.task("mart.a", "SELECT * FROM mart.b"), project.task("mart.b", "SELECT * FROM mart.a")
    cli.declare()
    cli.load("id,name\n1,a\n")

    assert cli.items() == [(1, "a")]
