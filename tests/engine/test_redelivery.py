"""Files that come again, to tables that group their files or choose a strategy for each."""

import pytest

ON_BOTH_DATABASES = True
pytestmark = pytest.mark.slow
REPLACE = {"sink": {"options": {"redelivery": "replace"}}}
FULL_OR_DELTA = {"types": {"OVERWRITE": 'group(1) == "full"', "APPEND": 'group(1) == "delta"'}}


def load_together(cli, **files):
    for age, (name, rows) in enumerate(reversed(files.items()), 10):
        cli.deliver(f"id,name\n{rows}\n", f"items-{name}.csv", age=age)
    return cli("load")


@pytest.mark.parametrize("kind", ["APPEND", "OVERWRITE", "DELETE_THEN_INSERT"])
def test_group_that_is_sent_again_with_one_correction_keeps_its_other_files(cli, kind):
    cli.project.application(grouped=True)
    cli.declare(metadata={"writeStrategy": {"type": kind, "key": ["id"]}} | REPLACE)
    load_together(cli, a="1,a", b="1,b")
    assert load_together(cli, a="1,a", b="1,c").code == 0
    assert cli.items() == [(1, "a"), (1, "c")]
    cli.refresh()
    assert cli.items() == [(1, "a"), (1, "c")]


@pytest.mark.parametrize("repair", ["correct", "edit in place", "remove"])
def test_good_files_of_a_group_load_once_its_bad_file_is_repaired(cli, repair):
    cli.project.application(grouped=True)
    cli.declare(metadata={"writeStrategy": {"type": "OVERWRITE"}})
    assert "until that is corrected or removed" in load_together(cli, a="1,a", b="x,b").err
    assert cli("load").code == 1

    bad = cli.project.root / "datasets/ingesting/shop/items-b.csv"
    if repair == "correct":
        cli.deliver("id,name\n2,b\n", bad.name)
    elif repair == "edit in place":
        bad.write_text("id,name\n2,b\n")
    else:
        bad.unlink()
    cli.ok("load")
    assert cli.items() == [(1, "a"), *[(2, "b")] * (repair != "remove")]
    assert cli.files("ingesting") == []


def test_delta_from_before_a_full_file_is_still_known(cli):
    cli.declare(metadata={"writeStrategy": FULL_OR_DELTA} | REPLACE, pattern=r"items-([a-z]+).*")
    load_together(cli, full1="1,a"), load_together(cli, delta="2,b")
    load_together(cli, full2="1,a\n2,b"), load_together(cli, delta="2,b")
    assert cli.items() == [(1, "a"), (2, "b")]

    load_together(cli, delta="3,c")
    cli.step(withdraw=("items-full2.csv",))
    assert cli.items() == [(1, "a"), (3, "c")]


def test_correction_with_no_archive_fails_alone(cli):
    cli.project.application(archive=False)
    cli.declare(metadata=REPLACE)
    load_together(cli, a="1,a")
    assert "set `redelivery: add`" in load_together(cli, a="1,A", b="2,b").err
    assert cli.items() == [(1, "a"), (2, "b")]

    cli.declare(metadata={"sink": {"options": {"redelivery": "add"}}})
    cli.ok("load")
    assert cli.items() == [(1, "A"), (1, "a"), (2, "b")]
