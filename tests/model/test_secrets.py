import json
import shlex
from urllib.parse import quote

import pytest

from starlake_dagster.errors import ProjectError
from starlake_dagster.model.secrets import Secrets, is_secret_name
from starlake_dagster.planning.planner import load_plan
from starlake_dagster.sql.quoting import identifier, literal


@pytest.mark.parametrize(
    "name", ["DB_PASS", "pwd", "dbPass", "PGPASS", "MYSQL_PWD", "db_pass_prod", "pass", "sf.pw"]
)
def test_short_names_of_passwords_are_recognised(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", ["slack_webhook", "TEAMS_WEBHOOK_URL", "hash_salt"])
def test_webhooks_and_salts_are_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["basalt", "passenger", "bypass", "pass_rate", "OLDPWD", "user_passes", "sl_partition_key"],
)
def test_ordinary_names_are_not(name):
    assert not is_secret_name(name)


def test_the_working_folder_is_no_secret():
    secrets = Secrets().including({"PWD": "/home/someone", "pwd": "hunter22"})
    assert secrets.mask("/home/someone hunter22") == "/home/someone ***"


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("postgres://app:hunter22@db/x", "postgres://app:***@db/x"),
        ("postgres://app:h@nt/er:22@db/x", "postgres://app:***@db/x"),
        ("redis://:hunter22@db", "redis://:***@db"),
        ("postgres://app:abc@db/x", "postgres://***db/x"),
        ("jdbc:oracle:thin:app/hunter22@db", "jdbc:oracle:thin:app/***@db"),
        ("jdbc:postgresql://db/x?password=hunter22&a=b", "jdbc:postgresql://db/x?password=***&a=b"),
        ("host=db password='hunter 22' user=app", "host=db password='***' user=app"),
        ("Server=db;Pwd={hunter;22};", "Server=db;Pwd={***};"),
        ("https://site:8080/mail?to=someone@site", "https://site:8080/mail?to=someone@site"),
    ],
)
def test_password_inside_any_variable_is_masked(value, masked):
    assert Secrets().including({"DATABASE_URL": value}).mask(value) == masked


def test_password_of_a_url_is_masked_once_decoded():
    secrets = Secrets().including({"URL": "postgres://app:hunter%2322@db"})
    assert secrets.mask("wrong: hunter#22") == "wrong: ***"


@pytest.mark.parametrize(
    "escape",
    [literal, identifier, json.dumps, repr, shlex.quote, quote, lambda s: literal(s, "snowflake")],
)
def test_escaped_secret_is_masked_and_found(escape):
    password = "hun'te\\r\"é22"
    secrets = Secrets([password])
    assert "hun" not in secrets.mask(escape(password))
    assert secrets.found_in(literal(literal(literal(escape(password), "snowflake"))))
    assert not secrets.found_in(escape("hun'ted"))


def test_password_of_an_env_files_url_reaches_no_problem(project):
    project.yaml("env", env={"DATABASE_URL": "postgres://app:hunter22@db/x"})
    project.task("kpi.x", "SELECT 1", connectionRef="{{DATABASE_URL}}")
    (problem,) = load_plan(project.root).problems
    assert "postgres://app:***@db/x" in str(problem)
    project.application(archive="{{DATABASE_URL}}")
    with pytest.raises(ProjectError, match=r"app:\*\*\*@db"):
        load_plan(project.root)


@pytest.mark.parametrize(
    "options", [{"password": "ab1"}, {"url": "jdbc:postgresql://db/x?password=ab1"}]
)
def test_short_password_of_a_connection_is_masked_where_it_is_a_word(project, options):
    project.application(connections={"db": {"type": "jdbc", "options": options}})
    secrets = load_plan(project.root).project.secrets.including({"sl_partition_key": "2026-06-01"})
    assert secrets.mask("'ab1' in lab1 on 2026-06-01") == "'***' in lab1 on 2026-06-01"
