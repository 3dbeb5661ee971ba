import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from starlake_dagster.errors import ProjectError
from starlake_dagster.planning.planner import load_plan
from tests.projects import DUCKDB, ProjectFolder, edges_of

TABLES = st.sampled_from(
    ["shop.a", "shop.b", "ext.c", "{{source}}", "${outside}", "{{ pick() }}", "a", "`x.y`", "("]
)
PLAIN = st.sampled_from(["shop.a", "shop.b", "ext.c", "ext.d"])
EDITS = st.one_of(
    st.tuples(st.just("sql"), st.sampled_from(["x", "y"]), TABLES),
    st.tuples(
        st.just("table"),
        st.sampled_from(["a", "b"]),
        st.sampled_from(["a", "b", "{{outside}}", "z"]),
    ),
    st.tuples(st.just("macro"), st.none(), PLAIN),
    st.tuples(st.just("env file"), st.sampled_from(["env", "env.DEV"]), PLAIN),
    st.tuples(st.just("process"), st.just("outside"), PLAIN),
    st.tuples(st.just("process"), st.just("SL_ENV"), st.sampled_from(["", "DEV"])),
    st.tuples(st.just("dialect"), st.none(), st.sampled_from([DUCKDB, {"type": "bq"}])),
)


def apply(project, environ, kind, name, value):
    if kind == "sql":
        project.task(f"kpi.{name}", f"SELECT * FROM {value}")
    elif kind == "table":
        project.table(f"shop.{name}", rename=value)
    elif kind == "macro":
        project.write("metadata/macros/m.j2", f"{{% macro pick() %}}{value}{{% endmacro %}}")
    elif kind == "env file":
        project.yaml(name, env={"source": value})
    elif kind == "dialect":
        project.application(connections={"db": value})
    else:
        environ[name] = value


def loaded(root, cache, environ=None):
    try:
        return load_plan(root, environ={**(environ or {}), "SL_DAGSTER_CACHE_DIR": str(cache)})
    except ProjectError as error:
        return error.problems


@settings(max_examples=40)
@given(st.lists(EDITS, min_size=4, max_size=12))
@pytest.mark.slow
def test_cached_load_equals_a_fresh_one_after_any_edit(edits):
    with tempfile.TemporaryDirectory() as folder:
        project, environ = ProjectFolder(Path(folder, "p")), {}
        project.task("kpi.w", "SELECT * FROM {{source}} JOIN ${outside} JOIN {{ pick() }}")
        for edit in edits:
            apply(project, environ, *edit)
            assert loaded(project.root, Path(folder, "cache"), environ) == loaded(
                project.root, "off", environ
            )


@pytest.fixture
def small(project):
    project.table("shop.a")
    project.task("kpi.x", "SELECT * FROM shop.a")
    return project


def test_warm_load_parses_no_sql(small, tmp_path, monkeypatch):
    loaded(small.root, tmp_path / "cache")
    monkeypatch.setattr("starlake_dagster.sql.reads.tables_read", None)
    assert edges_of(loaded(small.root, tmp_path / "cache"))["kpi.x"] == ["shop.a"]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"shop", b"chop")],
)
def test_damaged_cache_changes_nothing(small, tmp_path, damage):
    fresh = loaded(small.root, tmp_path / "cache")
    (file,) = (tmp_path / "cache").iterdir()
    assert damage(file.read_bytes()) != file.read_bytes()
    file.write_bytes(damage(file.read_bytes()))
    assert loaded(small.root, tmp_path / "cache") == fresh


def test_unwritable_cache_changes_nothing(small, tmp_path):
    (tmp_path / "file").touch()
    assert loaded(small.root, tmp_path / "file/cache") == loaded(small.root, "off")


def test_loads_at_once_share_a_cache(small, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        plans = list(pool.map(lambda _: loaded(small.root, tmp_path / "cache"), range(16)))
    assert plans == [loaded(small.root, "off")] * 16
    assert len(list((tmp_path / "cache").iterdir())) == 1
