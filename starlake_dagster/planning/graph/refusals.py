"""The settings that a step's runner would accept and then not carry out."""

import os
from collections.abc import Iterator, Sequence

from starlake_dagster.errors import Problem
from starlake_dagster.model.access import access_problems
from starlake_dagster.model.loads import Table
from starlake_dagster.model.plan import Dag, Step
from starlake_dagster.model.postgres_names import column_name_problems
from starlake_dagster.model.project import Project
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Attribute
from starlake_dagster.planning.outcomes.step_traits import reads_interval, replaces_rows
from starlake_dagster.sql.column_rules.privacy import privacy_method

# Starlake puts `SQL:` rules in upper case, so none of these has a text in lower case.
_AS_SQL = {
    "MD5": "md5({})",
    "SHA1": "sha1({})",
    "SHA256": "sha2({}, 256)",
    "SHA512": "sha2({}, 512)",
    "HIDE": "left({}, 0)",
    "HIDE10X": "concat(left({}, 0), 'XXXXXXXXXX')",
}
# Settings of the application that change a load's rows, each with the value that changes nothing.
_CLI_LOAD_SETTINGS = {"privacyOnly": "false", "emptyIsNull": "true"}


def runs_starlake(project: Project, dag: Dag) -> bool:
    """Tell whether a dag file's steps run on the Starlake CLI itself, and not on our own code."""
    if dag.capabilities.in_process or dag.target == "snowflake":
        return False
    path = dag.options.sl_starlake_path
    if path == "starlake":
        path = {**project.environ, **dag.options.sl_env_var}.get("SL_STARLAKE_PATH", path)
    is_ours = os.path.basename(path) in ("starlake-duckdb", "starlake-native")
    return not (dag.capabilities.local and is_ours)


def ignored_settings(project: Project, source: Table | Task, dag: Dag) -> Iterator[Problem]:
    """Yield an error for each setting without which a table would hold other rows than asked."""
    if isinstance(source, Task):
        for column in (each.name for each in source.attributes if each.is_private):
            cause = f"the privacy of {column} is applied by loads only, so it would be stored clear"
            yield Problem(source.file, cause, "Hide it in the SQL, and remove the key.")
        if source.sink.path and dag.capabilities.in_process and not dag.capabilities.stands_in:
            cause = "sink.path asks for files, and the built-in engine writes only tables"
            yield Problem(source.file, cause, "Remove it, or run this task on the Starlake CLI.")
    elif dag.capabilities.in_process:
        for name, usual in _CLI_LOAD_SETTINGS.items():
            if str((project.application.model_extra or {}).get(name, usual)).lower() != usual:
                cause = f"application.{name} is a setting that the built-in engine lacks"
                fix = "Remove it. A table or a domain may set metadata.emptyIsNull."
                yield Problem(project.application_file, cause, fix)
    elif any(each.is_private for each in source.attributes) and runs_starlake(project, dag):
        yield from _clear_values(source.attributes, source.file, nested=False)


def database_problems(
    project: Project, source: Table | Task, dag: Dag, engine: str
) -> Iterator[Problem]:
    """Yield the access rules and the column names that would not hold in the written database."""
    is_built_in = not runs_starlake(project, dag) and dag.target != "snowflake"
    if is_built_in and engine != "postgres":
        return
    yield from access_problems(
        source.file,
        source.acl,
        source.rls,
        source.attributes,
        engine=engine,
        is_built_in=is_built_in,
        is_view=isinstance(source, Task) and source.makes_view,
    )
    if engine == "postgres" and isinstance(source, Table):
        columns = (each.final_name for each in source.attributes if not each.ignore)
        yield from column_name_problems(source.file, columns)


def overwritten_partitions(step: Step) -> Iterator[Problem]:
    """Yield an error if each partition of a transform would erase all the others."""
    if step.dag.options.partitioned and not step.problems:
        if replaces_rows(step) and reads_interval(step):
            cause = (
                f"{step.name} is partitioned and replaces its whole table, so only the last "
                "partition that ran would keep its rows"
            )
            fix = (
                "Make it a table with the strategy DELETE_THEN_INSERT, keyed by its day, or "
                "OVERWRITE_BY_PARTITION."
            )
            yield Problem(step.files[-1], cause, fix)


def _clear_values(attributes: Sequence[Attribute], file: str, *, nested: bool) -> Iterator[Problem]:
    for attribute in (each for each in attributes if not each.ignore):
        if method := privacy_method(attribute):
            cause = (
                f"the privacy of {attribute.name} is {method}, for which the Starlake CLI stores "
                "the clear value"
            )
            rule = _AS_SQL.get(method, "<an expression of {}>").format(attribute.final_name)
            fix = "Set ignore: true" if nested else f'Write privacy: "SQL:{rule}"'
            yield Problem(file, cause, f"{fix}, or use the native runner.")
        yield from _clear_values(attribute.attributes, file, nested=True)
