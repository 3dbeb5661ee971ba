"""Hostile input is refused by name, in a process whose memory and processor time are capped."""

import json
import subprocess
import sys

import pytest

from starlake_dagster.errors import ProjectError, RunError
from starlake_dagster.model import limits
from starlake_dagster.model.patterns import compile_java
from starlake_dagster.planning.planner import load_plan
from tests.projects import ProjectFolder, problems_of

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900))
DOUBLING = "{%% set n = namespace(s=%s) %%}{%% for i in range(99) %%}{%% set n.s = %s %%}{%% endfor %%}{{ n.s }}"
LOOPS = "{% for a in range(9999) %}{% for b in range(9999) %}%s{% endfor %}{% endfor %}"
LONG_ALIASES = f"a: &a {'x' * 200_000}\nb: [{'*a, ' * 5000}]"
IN_A_LOOP = (
    "{%% set many = range(50000) | list %%}{%% set text = 'x' | center(9999) %%}"
    "{%% for i in range(99999) %%}{%% set found = %s %%}{%% endfor %%}SELECT 1"
)
HOSTILE = {
    "large.sql": ("x" * 5_000_001, "is larger than 5,000,000 bytes"),
    "laughs.sl.yml": (LAUGHS, "expands to more than 500,000 values"),
    "nested.sl.yml": ("[" * 100_000, "nests deeper than 64 levels"),
    "aliased.sl.yml": (DEEP_ALIASES, "nests deeper than 64 levels"),
    "long_aliases.sl.yml": (LONG_ALIASES, "expands to more than 10,000,000 characters"),
    "max.sql": (IN_A_LOOP % "range(99999) | max", "500,000 steps"),
    "max_of_text.sql": (IN_A_LOOP % "text | max", "500,000 steps"),
    "in.sql": (IN_A_LOOP % "-1 in many", "500,000 steps"),
    "in_range.sql": (IN_A_LOOP % "'x' in range(99999)", "500,000 steps"),
    "in_chain.sql": (IN_A_LOOP % "-1 in many in []", "500,000 steps"),
    "is_in.sql": (IN_A_LOOP % "(-1) is in many", "500,000 steps"),
    "select_in.sql": (IN_A_LOOP % "range(999) | reject('in', many) | list", "500,000 steps"),
    "count.sql": (IN_A_LOOP % "many.count(-1)", "500,000 steps"),
    "slice.sql": (IN_A_LOOP % "many[1:]", "500,000 steps"),
    "equal.sql": (IN_A_LOOP % "[many] == [many[1:]]", "500,000 steps"),
    "joins.sql": ("SELECT 1 FROM t" + " JOIN t" * 25, "more than 100,000 steps"),
    "dates.sql": ("SELECT " + "date(" * 25 + "x" + ")" * 25, "more than 100,000 steps"),
    "arrays.sql": ("SELECT ${a}, ${b}, " + "array[" * 25 + "1" + "]" * 25, "than 100,000 steps"),
    "spin.sql": (LOOPS.replace("%s", ""), "more than 500,000 steps"),
    "flood.sql": (LOOPS.replace("%s", "x" * 9999), "grows past"),
    "buffered.sql": (
        "{% set s %}" + LOOPS.replace("%s", "x" * 9999) + "{% endset %}",
        "500,000 steps",
    ),
    "concat.sql": (DOUBLING % ("'x'", "n.s ~ n.s"), "grows past"),
    "plus.sql": (DOUBLING % ("'x'", "n.s + n.s"), "grows past"),
    "tree.sql": (DOUBLING % ("[]", "[n.s, n.s]"), "500,000 steps"),
    "square.sql": (DOUBLING % ("9", "n.s * n.s"), "number that is too large"),
    "replace.sql": (DOUBLING % ("'xx'", "n.s | replace('x', n.s)"), "grows past"),
    "method.sql": (DOUBLING % ("'xx'", "n.s.join(n.s)"), "grows past"),
    "power.sql": ("{{ 9 ** (9 ** 9) }}", "power is too large"),
    "wide.sql": ("{{ 'x' | center(9999999999) }}", "width above"),
    "format.sql": ("{{ '{:9999999999}'.format(1) }}", "width that is too large"),
    "percent.sql": ("{{ '%9999999999d' | format(1) }}", "width that is too large"),
    "recursive.sql": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"),
    "brackets.sql": ("SELECT " + "(" * 50_000 + "1" + ")" * 50_000, "deeper than 100 brackets"),
    "negations.sql": ("SELECT " + "NOT " * 50_000 + "x", "nests"),
    "signs.sql": ("SELECT " + "- " * 50_000 + "x", "nests"),
    "cases.sql": ("SELECT " + "CASE WHEN a THEN " * 20_000 + "1" + " END" * 20_000, "nests"),
}
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from starlake_dagster.cli import main
main()
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = ProjectFolder(tmp_path_factory.mktemp("hostile"))
    for name, (content, _) in HOSTILE.items():
        project.write(f"metadata/transform/bad/{name}", content)
    columns = [{"name": f"c{n}", "owner": "sales"} for n in range(3000)]
    project.table("shop.wide", attributes=columns)
    project.dag("deep", dataset_triggering_strategy="(" * 9999 + "a.b" + ")" * 9999)
    project.dag("long", dataset_triggering_strategy="a.b | " * 99999 + "a.b")
    argv = [sys.executable, "-c", CAPPED, "validate", "--json", "--root", project.root]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    problems = json.loads(done.stdout)["problems"]
    return {each["file"].rpartition("/")[2]: f"{each['cause']} {each['fix']}" for each in problems}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.slow
def test_hostile_file_is_refused(report, name):
    assert HOSTILE[name][1] in report[name]


@pytest.mark.slow
def test_hostile_expressions_are_refused(report):
    assert "Nest at most 32 brackets" in report["deep.sl.yml"]
    assert "under 100,000 characters" in report["long.sl.yml"]


@pytest.mark.slow
def test_each_of_many_unknown_keys_is_a_warning(report):
    assert report["wide.sl.yml"].startswith("table.attributes.2999.owner is not a key")


def test_env_file_that_multiplies_a_long_value_is_refused(project):
    project.yaml("env", env={"long": "x" * 100_000})
    project.yaml("env.DEV", env={f"v{n}": "{{long}}" for n in range(101)})
    with pytest.raises(ProjectError, match=r"env\.DEV\.sl\.yml: its values grow past 10,000,000"):
        load_plan(project.root, env="DEV")


def test_template_may_search_a_list_of_a_thousand_columns_for_each_of_them(project):
    loop = "{% set all = range(1000) | list %}{% for n in all if n in all and n > 998 %}"
    project.task("calc.x", loop + "SELECT {{ n }}{% endfor %}")
    assert load_plan(project.root).steps["calc", "x"].task.sql == "SELECT 999"


def test_pattern_that_backtracks_is_matched_or_refused(monkeypatch):
    name = "quarterly_sales_report_for_the_northern_region_2026_final"
    assert not compile_java(r"(\w+_?)+\.csv").fullmatch(f"{name}.xlsx")
    assert compile_java(r"(?<all>(\w+_?)+)\.csv").fullmatch(f"{name}.csv")["all"] == name
    monkeypatch.setattr(limits, "PATTERN_SECONDS", 0.05)
    with pytest.raises(RunError, match=r"The pattern \(a\|a\)\+\\.csv takes more than"):
        compile_java(r"(a|a)+\.csv").fullmatch("a" * 60 + ".csvx")


def test_sql_just_inside_the_limit_is_analysed(project):
    project.task("calc.x", "SELECT * FROM (" * 99 + "SELECT 1 FROM a.b" + ") t" * 99)
    project.task("calc.y", " UNION ALL ".join(f"SELECT {n} FROM a.b" for n in range(3000)))
    recursion_limit = sys.getrecursionlimit()
    plan = load_plan(project.root)
    assert sys.getrecursionlimit() == recursion_limit
    assert problems_of(plan) == []
    assert [step.upstream for step in plan.steps.values()] == [(("a", "b"),)] * 2
