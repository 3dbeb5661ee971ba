"""Which assets a change to a project's files affects, and why."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from starlake_dagster.errors import ProjectError
from starlake_dagster.metadata.files import CONFIG, read_text
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.metadata.revisions import copy_revision
from starlake_dagster.model.plan import Key, LoadStep, Plan, Step, dotted
from starlake_dagster.planning.code_versions import declared_types, settings_in_force
from starlake_dagster.planning.planner import plan_project
from starlake_dagster.planning.validation.columns import ProjectColumns
from starlake_dagster.sql.expectations import expectation_query

_NOT_SETTINGS = {"file", "problems", "body_file", "source", "sql", "uses_macros", "template_code"}


class Change(NamedTuple):
    """An asset to build and test again, with the reasons."""

    key: Key
    reasons: list[str]


class RetypedColumn(NamedTuple):
    """A column with its former type and its present one."""

    name: str
    before: str
    after: str


class ColumnChanges(NamedTuple):
    """The changes to a table's columns that may break its readers."""

    removed: list[str]
    retyped: list[RetypedColumn]


@contextmanager
def plan_at(plan: Plan, revision: str, env: str | None) -> Iterator[Plan]:
    """Lend the plan that a project had at a git revision. Its files last until the block ends.

    If the project was not there or could not be loaded, it has no steps, so every asset is new.
    """
    project = plan.project
    with tempfile.TemporaryDirectory(prefix="starlake-revision-") as folder:
        copy_revision(project, revision, Path(folder))
        metadata = str(project.metadata_folder.relative_to(project.root))
        environ = {**project.environ, "SL_METADATA": metadata}
        try:
            before = plan_project(ProjectReader(folder, env=env, environ=environ).read())
        except ProjectError as error:
            before = Plan(project, {}, {}, (), error.problems)
        yield before


def changed_assets(before: Plan, after: Plan) -> list[Change]:
    """Return the assets that have changed and all that are downstream of them, parents first."""
    causes = {key: "was removed" for key in before.steps if key not in after.steps}
    for key, external in after.externals.items():
        if old := before.externals.get(key):
            if (old.table and old.table.attributes) != (
                external.table and external.table.attributes
            ):
                causes[key] = "is declared with other columns"
    changes = []
    for key, step in after.steps.items():
        reasons = list(_own_reasons(before, after, step))
        reasons += (
            f"it reads {dotted(p)}, which {causes[p]}" for p in step.upstream if p in causes
        )
        if reasons:
            causes[key] = "changed"
            changes.append(Change(key, reasons))
    return changes


def is_folder_edited(before: Plan, after: Plan, folder: str) -> bool:
    """Tell whether a folder, given from the project's root, has other files than it had."""

    def contents(plan: Plan) -> dict[str, bytes]:
        files = filter(Path.is_file, (plan.project.root / folder).glob("*"))
        return {file.name: file.read_bytes().replace(b"\r\n", b"\n") for file in files}

    return contents(before) != contents(after)


def column_changes(before: Plan, after: Plan, keys: Sequence[Key]) -> dict[Key, ColumnChanges]:
    """Return the columns that each asset has lost or that have another type, where that is sure."""
    old_columns, new_columns = ProjectColumns(before), ProjectColumns(after)
    changes = {}
    for key in keys:
        changes[key] = ColumnChanges([], [])
        if key in before.steps:
            new = new_columns.of_step(key)
            for name, old in old_columns.of_step(key).columns.items():
                kind = new.columns[name].type if name in new.columns else None
                if new.lacks(name):
                    changes[key].removed.append(old.name)
                elif old.type and kind and old.type.lower() != kind.lower():
                    changes[key].retyped.append(RetypedColumn(old.name, old.type, kind))
    return changes


def _own_reasons(before: Plan, after: Plan, step: Step) -> Iterator[str]:
    if (old := before.steps.get(step.key)) is None:
        yield "it is new"
        return
    was, now = _meaning(before, old, after.project.root), _meaning(after, step, after.project.root)
    differs = {part for part in now if was[part] != now[part]}
    edited = bool(differs) and _yaml_texts(before, old) != _yaml_texts(after, step)
    if "sql" in differs:
        if "source" in differs or (edited and "settings" not in differs):
            yield "its SQL changed"
        else:
            yield f"a {_rendering_cause(before, after, now['source'])} in its SQL changed"
    if "settings" in differs:
        yield "its YAML changed" if edited else "a variable in its YAML changed"
    elif "expectations" in differs:
        yield "a macro or a variable in its expectations changed"
    if "types" in differs and "settings" not in differs:
        yield "the definition of one of its column types changed"
    if "environment" in differs:
        yield "its connection or the variables of its dag file changed"
    if "application" in differs and differs.isdisjoint(("settings", "environment")):
        yield "a setting of the application changed"
    if old.upstream != step.upstream and differs <= {"source"}:
        yield "the assets that it reads changed"


def _meaning(plan: Plan, step: Step, real_root: Path) -> dict[str, str]:
    """Return, part by part, all that decides a step's table and checks, once it is rendered."""
    project = plan.project
    parts: dict[str, Any] = {"source": "", "sql": ""}
    if isinstance(step, LoadStep):
        domain = step.domain.model_dump(include={"name", "database"})
        parts["settings"] = [domain, step.table.model_dump(exclude=_NOT_SETTINGS)]
    else:
        task = step.task
        parts["source"] = task.source
        scripts = [task.presql, task.sql, task.postsql, task.template_code]
        parts["sql"] = task.source if task.python else scripts
        parts["settings"] = task.model_dump(exclude=_NOT_SETTINGS | {"presql", "postsql"})
    queries = []
    for expectation in step.expectations:
        queries.append(project.templates.template_code("{{ " + expectation.expect + " }}"))
        with suppress(ProjectError):
            queries.append(expectation_query(expectation.expect, "", project.templates, ""))
    connection = project.application.connections.get(step.connection)
    # The Starlake CLI has many more settings than we know, and any of them may change a table.
    others = project.application.model_extra
    parts |= {
        "expectations": queries,
        "types": declared_types(project, step),
        "application": [settings_in_force(project, step), others],
        "environment": [connection and connection.model_dump(), step.dag.options.sl_env_var],
    }
    # The earlier plan was read from a temporary folder, which is no change.
    read_from, real = (json.dumps(str(root))[1:-1] for root in (project.root, real_root))
    return {
        name: json.dumps(part, sort_keys=True, default=str).replace(read_from, real)
        for name, part in parts.items()
    }


def _rendering_cause(before: Plan, after: Plan, source: str) -> str:
    """Say what made unchanged SQL render in another way."""
    old, new = before.project.templates, after.project.templates
    words = set(re.findall(r"\w+", source))
    if any(old.macro_source(word) != new.macro_source(word) for word in words):
        return "macro"
    if any(old.variables.get(word) != new.variables.get(word) for word in words - {"SL_ROOT"}):
        return "variable"
    return "macro, an included file or a variable"


def _yaml_texts(plan: Plan, step: Step) -> list[str]:
    own, texts = plan.project.root / step.files[-1], []
    for file in (own, own.with_name(CONFIG)):
        with suppress(ProjectError):
            texts.append(read_text(str(file), "") if file.suffix == ".yml" else "")
    return texts
