import pytest

from starlake_dagster.errors import ProjectError
from starlake_dagster.metadata.reader import ProjectReader


@pytest.fixture
def envs(project):
    project.yaml("env", env={"who": "base", "base_only": "b", "home": "{{SL_ROOT}}/x"})
    project.yaml("env.DEV", env={"who": "dev", "both": "{{who}}-{{base_only}}-{{outside}}"})
    project.yaml("env.PROD", env={"who": "prod", "prod_only": "p"})
    return project


def test_env_files_beat_the_process_and_options_beat_both(envs):
    environ = {"SL_ENV": "DEV", "who": "process", "outside": "o"}
    variables = ProjectReader(envs.root, environ=environ).renderer.variables
    assert [variables[name] for name in ("who", "both", "prod_only")] == ["dev", "dev-b-o", ""]
    assert variables["home"] == f"{envs.root}/x"
    assert variables["SL_DATASETS"] == f"{envs.root}/datasets"
    reader = ProjectReader(envs.root, environ=environ, options={"who": "option"})
    assert reader.renderer.variables["who"] == "option"


def test_which_environment_is_active(envs):
    def active(**arguments):
        return ProjectReader(envs.root, **{"environ": {}, **arguments}).env

    assert active() is None
    envs.yaml("env", env={"SL_ENV": "DEV"})
    assert active() == "DEV"
    assert active(environ={"SL_ENV": "PROD"}) == "PROD"
    envs.application(env="DEV")
    assert active(environ={"SL_ENV": "PROD"}) == "DEV"
    assert active(env="PROD") == "PROD"


def test_missing_environment_is_an_error_with_the_nearest_name(envs):
    with pytest.raises(ProjectError, match=r"env\.dev\.sl\.yml: does not exist.*Did you mean DEV"):
        ProjectReader(envs.root, env="dev")


def test_the_file_beats_the_process_which_beats_the_default(project):
    project.application(database="from_file")
    environ = {"SL_DATABASE": "no", "SL_DATASETS": "gs://lake/", "SL_AREA_STAGE": "pending"}
    application = ProjectReader(project.root, environ=environ).application
    assert application.database == "from_file"
    assert application.area_folder("stage", "port") == "gs://lake/pending/port"
    assert application.area_folder("archive", "port") == "gs://lake/archive/port"


@pytest.mark.parametrize(
    ("connection", "dialect"),
    [
        ({"type": "BQ"}, "bigquery"),
        ({"type": "fs"}, "spark"),
        ({"type": "JDBC", "options": {"url": "jdbc:postgresql://h/db"}}, "postgres"),
        ({"type": "jdbc", "options": {"url": "jdbc:sqlserver://h"}}, "tsql"),
        ({"type": "jdbc", "options": {"sfUrl": "x"}}, "snowflake"),
        ({"type": "fs", "_transpileDialect": "GOOGLE_BIG_QUERY"}, "bigquery"),
    ],
)
def test_dialect_of_a_connection(project, connection, dialect):
    project.application(connections={"db": connection})
    assert ProjectReader(project.root).application.connections["db"].dialect == dialect


@pytest.mark.parametrize("name", ["application", "env", "env.UNUSED"])
def test_unreadable_settings_stop_the_load(project, name):
    project.write(f"metadata/{name}.sl.yml", "version: 1\nthing: [\n")
    with pytest.raises(ProjectError, match=rf"metadata/{name}.sl.yml:3: is not valid YAML"):
        ProjectReader(project.root)


def test_folder_that_is_no_project_says_what_to_do(tmp_path):
    with pytest.raises(ProjectError, match="Point SL_ROOT or --root at a Starlake project"):
        ProjectReader(tmp_path)


def test_folder_inside_a_project_names_the_project(project):
    with pytest.raises(ProjectError, match=f"The project is {project.root}"):
        ProjectReader(project.root / "metadata")


@pytest.mark.parametrize(
    ("settings", "fixes"),
    [
        ({"dagref": {"load": "d"}}, ["Did you mean dagRef?"]),
        ({"dagRef": {"loads": "d"}}, ["Did you mean load?"]),
        ({"conectionRef": "db"}, ["Did you mean connectionRef?"]),
        ({"groupedMax": 5, "archiveTable": True, "spark": {}}, []),
    ],
)
def test_only_a_near_miss_of_a_setting_is_a_warning(project, settings, fixes):
    project.application(**settings)
    assert [problem.fix for problem in ProjectReader(project.root).read().problems] == fixes
