"""The manual's snippets run, its links lead somewhere, and the messages that it quotes exist.

The tutorial and the guides are followed from top to bottom in tests/manual.
"""

import ast
import re
import runpy
import shlex

import dagster as dg
import pytest
import yaml
from click.testing import CliRunner

from starlake_dagster.cli import main
from starlake_dagster.planning.planner import load_plan
from tests.daemon import Deployment
from tests.manual.reader import DOCS, FOLLOWED_PAGES
from tests.projects import REPOSITORY, copy_example
from tests.runners.support import need

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted((REPOSITORY / "docs").rglob("*.md")),
]

# The snippets of these pages do not depend on earlier steps.
OTHER_PAGES = [page for page in PAGES if page not in FOLLOWED_PAGES]


def blocks(language, holding="", pages=PAGES):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in pages
        for number, text in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
        )
        if re.search(holding, text, re.MULTILINE)
    ]


@pytest.mark.parametrize("text", blocks("python", pages=OTHER_PAGES))
def test_python_runs(text, tmp_path, monkeypatch):
    if re.search("aws|google|boto", text):
        need("dagster_aws", "google.cloud.run_v2")
    copy_example(tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(text, names := {"__name__": "snippet"})
    assert names.keys() - {"__name__", "__builtins__"}
    if "defs" in names:
        dg.Definitions.validate_loadable(names["defs"])


@pytest.mark.parametrize("text", blocks("sh", "^starlake-dagster ", OTHER_PAGES))
def test_commands_succeed(text, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_example(tmp_path))
    for line in re.findall(r"^starlake-dagster (.*)", text, re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(line, comments=True))
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("text", blocks("yaml", "^dag:", OTHER_PAGES))
def test_dag_files_are_valid(text, project):
    project.write("metadata/dags/d.sl.yml", text)
    project.table("shop.orders", metadata={"dagRef": "d"})
    assert [
        p for p in load_plan(project.root).problems if p.severity == "error" or "option" in p.cause
    ] == []


@pytest.mark.parametrize("text", blocks("yaml", "^ops:"))
def test_run_config_is_valid(text, tmp_path):
    job = Deployment(copy_example(tmp_path)).job("__ASSET_JOB")
    assert (
        dg.validate_run_config(job, yaml.safe_load(text))["ops"].keys()
        >= yaml.safe_load(text)["ops"].keys()
    )


@pytest.mark.parametrize("text", blocks("yaml", "^concurrency:"))
def test_instance_settings_are_valid(text):
    with dg.instance_for_test(yaml.safe_load(text)) as instance:
        assert instance.get_concurrency_config().pool_config.default_pool_limit == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_make_targets_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
    rules = "".join(
        file.read_text() for file in (REPOSITORY / "Makefile", *REPOSITORY.glob("tests/*/lanes.mk"))
    )
    for name in re.findall(r"(?:`|^)make ([a-z-]+[a-z])\b(?!-)", text, re.MULTILINE):
        assert f"\n{name}:" in rules


def test_option_reference_is_up_to_date():
    reference = runpy.run_path(str(REPOSITORY / "docs/option_reference.py"))["reference"]()
    assert (REPOSITORY / "docs/reference/options.md").read_text() == reference, "Run `make docs`."


def texts_in_source():
    """Return each text of the package but its docstrings, with `…` for what is filled in."""
    texts = []
    for file in (REPOSITORY / "starlake_dagster").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in set(nodes) - docstrings:
            if isinstance(node, ast.JoinedStr):
                texts.append(
                    "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
                )
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(node.value)
    return texts


def test_messages_on_the_troubleshooting_page_are_in_the_source():
    page, source = (DOCS / "troubleshooting.md").read_text(), "\n".join(texts_in_source())
    first_cells = re.findall(r"^\| (`.*?`) \|", page, re.MULTILINE)
    messages = [message for cell in first_cells for message in re.findall("`(.*?)`", cell)]
    assert len(messages) > 5
    patterns = {message: ".*".join(map(re.escape, message.split("…"))) for message in messages}
    assert [message for message in messages if not re.search(patterns[message], source)] == []
