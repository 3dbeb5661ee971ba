"""What a table's write strategy asks of a file."""

import pytest

from starlake_dagster.engine.file_checks import FileChecker

KEYED = {"key": ["id"], "timestamp": "at"}


@pytest.mark.parametrize("strategy", ["UPSERT_BY_KEY", "UPSERT_BY_KEY_AND_TIMESTAMP", "SCD2"])
def test_row_without_its_key_is_rejected(cli, strategy):
    cli.declare({"id": "int", "at": "date"}, {"writeStrategy": {"type": strategy, **KEYED}})
    cli.load("id,at\n1,2026-01-01\n,2026-01-02\n")
    assert cli.project.rows("SELECT id FROM shop.items") == [(1,)]
    assert cli.rejected() == [(2, "id is a key, and is empty")]


def test_key_is_judged_after_defaults_scripts_and_the_filter(cli):
    columns = {"id": {"default": "0"}, "name": "string", "code": {"script": "concat(id, name)"}}
    strategy = {"writeStrategy": {"type": "UPSERT_BY_KEY"}}
    cli.declare(columns, strategy, primaryKey=["code"], filter="id <> '9'")
    cli.load("id,name\n,a\n2,\n9,\n")
    assert cli.items() == [("0", "a", "0a")]
    assert cli.rejected() == [(2, "code is a key, and is empty")]


def test_strategy_that_allows_many_rows_for_a_key_takes_an_empty_one(cli):
    cli.declare(metadata={"writeStrategy": {"type": "DELETE_THEN_INSERT", "key": ["id"]}})
    cli.load("id,name\n,a\n")
    assert cli.items() == [(None, "a")]


def test_mostly_bad_file_does_not_overwrite_the_table(cli):
    cli.declare(metadata={"writeStrategy": {"type": "OVERWRITE"}})
    cli.load("id,name\n1,a\nx,b\n", "items-1.csv")
    assert "2 of its 3 rows are bad" in cli.refuse("id,name\n2,a\nx,b\ny,c\n", "items-2.csv")
    assert cli.items() == [(1, "a")]


def test_checker_names_the_columns_that_a_file_lacks(cli, monkeypatch):
    found, read = [], FileChecker.read

    def recording(self, file, *args, **keys):
        outcome = read(self, file, *args, **keys)
        found.append(self.missing_columns(file))
        return outcome

    monkeypatch.setattr(FileChecker, "read", recording)
    scripts = {"loud": {"script": "upper(label)"}, "both": {"script": "concat(id, label)"}}
    cli.declare({"id": "int", "name": {"rename": "label"}, "note": "string"} | scripts)
    cli.load("id,note\n1,\n")
    assert found == [("label", "loud")]
