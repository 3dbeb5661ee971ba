"""`acl` and `rls` are applied with the write, and taken back once they are no longer declared."""

import pytest

from tests.postgres.guests import VIEW, build, load, new_role, read_as, transform

pytestmark = pytest.mark.postgres

PAY = "SELECT * FROM (VALUES (1, 'eu'), (2, 'us')) AS r (id, {})"
IDS = "SELECT id FROM mart.pay ORDER BY id"


def viewer(*roles, role="viewer"):
    return [{"role": role, "grants": [f"user:{name}" for name in roles]}]


def seeing(predicate, *roles):
    return [{"name": "own rows", "predicate": predicate, "grants": [f"group:{r}" for r in roles]}]


def test_rules_follow_each_edit_and_leave_nothing_behind(cli, postgres, analyst):
    for column, keys, rows in [
        ("region", {"acl": viewer(analyst), "rls": seeing("region = 'eu'", analyst)}, [(1,)]),
        ("region", {"acl": viewer(analyst), "rls": seeing("region = 'us' -- x", analyst)}, [(2,)]),
        ("zone", {"acl": viewer(analyst), "rls": seeing("zone = 'eu'", analyst)}, [(1,)]),
        ("zone", {"acl": viewer(analyst), "rls": seeing("true")}, []),
        ("zone", {"acl": viewer(analyst)}, [(1,), (2,)]),
        ("zone", {}, None),
    ]:
        build(cli, "mart.pay", PAY.format(column), **keys)
        assert read_as(postgres, analyst, IDS) == rows

    assert postgres.rows(f"SELECT has_schema_privilege('{analyst}', 'mart', 'USAGE')") == [(False,)]
    assert postgres.rows("TABLE audit.dagster_grants") == []


@pytest.mark.parametrize("policy_comes_last", [False, True])
def test_policies_hold_through_the_projects_views(cli, postgres, analyst, policy_comes_last):
    acl, rls = viewer(analyst), seeing("region = 'eu'", analyst)
    build(cli, "mart.pay", PAY.format("region"), acl=acl, rls=[] if policy_comes_last else rls)
    build(cli, "mart.shown", "SELECT * FROM mart.pay", **VIEW)
    build(cli, "mart.top", "SELECT id FROM mart.shown", acl=acl, **VIEW)
    if policy_comes_last:
        build(cli, "mart.pay", PAY.format("region"), acl=acl, rls=rls)
    assert read_as(postgres, analyst, "TABLE mart.top") == [(1,)]

    build(cli, "mart.shown", "SELECT region, id FROM mart.pay", **VIEW)
    assert read_as(postgres, analyst, "TABLE mart.top") == [(1,)]

    build(cli, "mart.pay", PAY.format("region"))
    cli.ok("transform", "--name", "mart.shown")
    assert read_as(postgres, analyst, "TABLE mart.top") == [(1,), (2,)]
    assert postgres.rows("SELECT * FROM audit.dagster_grants WHERE table_name = 'shown'") == []


def test_view_shows_all_rows_only_if_its_owner_says_so(cli, postgres, analyst):
    build(cli, "mart.pay", PAY.format("region"))
    postgres.rows("ALTER TABLE mart.pay ENABLE ROW LEVEL SECURITY")
    build(cli, "mart.total", "SELECT count(*) AS n FROM mart.pay", acl=viewer(analyst), **VIEW)
    assert read_as(postgres, analyst, "TABLE mart.total") is None

    postgres.rows("ALTER VIEW mart.total SET (security_invoker = false)")
    cli.ok("transform", "--name", "mart.total")
    assert read_as(postgres, analyst, "TABLE mart.total") == [(2,)]


def test_edit_takes_effect_in_a_load_that_has_no_file(cli, postgres, analyst):
    cli.declare(acl=viewer(analyst))
    load(cli, "id,name\n1,a\n2,b\n")
    cli.declare(acl=viewer(analyst), rls=seeing("id = 2", analyst))
    cli.step()

    assert read_as(postgres, analyst, "TABLE shop.items") == [(2, "b")]


def test_what_the_owner_granted_is_never_taken_back(cli, postgres, analyst):
    build(cli, "mart.pay", PAY.format("region"))
    postgres.rows(
        f"GRANT USAGE ON SCHEMA mart TO {analyst}; GRANT SELECT ON mart.pay TO {analyst};"
        "ALTER TABLE mart.pay ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON mart.pay USING (id = 2)"
    )
    rules = {"acl": viewer(analyst, role="SELECT, delete"), "rls": seeing("id = 1", analyst)}
    build(cli, "mart.pay", PAY.format("region"), **rules)
    assert read_as(postgres, analyst, "DELETE FROM mart.pay RETURNING id") == [(1,), (2,)]

    build(cli, "mart.pay", PAY.format("region"))
    assert read_as(postgres, analyst, IDS) == [(2,)]
    assert read_as(postgres, analyst, "DELETE FROM mart.pay RETURNING id") is None


def test_schema_stays_open_while_another_table_is_granted(cli, postgres, analyst):
    build(cli, "mart.other", "SELECT 1 AS id", acl=viewer(analyst))
    build(cli, "mart.pay", PAY.format("region"), acl=viewer(analyst), **VIEW)
    build(cli, "mart.other", "SELECT 1 AS id")

    assert read_as(postgres, analyst, IDS) == [(1,), (2,)]
    assert read_as(postgres, analyst, "TABLE mart.other") is None


def test_schema_is_not_opened_unasked_if_that_opens_other_tables(cli, postgres, analyst):
    postgres.rows(
        "CREATE SCHEMA mart; CREATE TABLE mart.secret (); GRANT SELECT ON mart.secret TO PUBLIC"
    )
    message = transform(cli, "mart.pay", PAY.format("region"), acl=viewer(analyst)).err
    assert ("also open secret" in message, read_as(postgres, analyst, "TABLE mart.secret")) == (
        True,
        None,
    )

    postgres.rows(message.strip().rpartition("run: ")[2])
    cli.ok("transform", "--name", "mart.pay")
    assert read_as(postgres, analyst, IDS) == [(1,), (2,)]


def test_load_publishes_nothing_until_its_roles_exist(cli, postgres):
    name = f'{new_role(postgres)} "ann"@example.com'
    cli.declare(acl=viewer(name), rls=seeing("id = 1", name))
    message = load(cli, "id,name\n1,a\n2,b\n").err
    assert postgres.rows("SELECT to_regclass('shop.items')") == [(None,)]

    creation = "CREATE ROLE " + message.partition("CREATE ROLE ")[2].partition('com"')[0] + 'com"'
    postgres.rows(creation)
    cli.ok("load")
    assert read_as(postgres, creation.removeprefix("CREATE ROLE "), "TABLE shop.items") == [
        (1, "a")
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rls": seeing("true", "public"), **VIEW}, "no row policies on a view"),
        ({"acl": viewer("public", role="admin")}, 'role "admin" is not known'),
        ({"attributes": [{"name": "id", "accessPolicy": "PII"}]}, "id has an accessPolicy"),
        ({"rls": seeing("no_such_column", "public")}, "no_such_column"),
    ],
    ids=["view", "role", "accessPolicy", "predicate"],
)
def test_rule_that_cannot_be_applied_publishes_nothing(cli, postgres, keys, words):
    assert words in transform(cli, "mart.pay", PAY.format("region"), **keys).err
    assert postgres.rows("SELECT to_regclass('mart.pay')") == [(None,)]
