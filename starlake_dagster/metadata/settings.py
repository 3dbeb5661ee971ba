"""Reads the env files and the application file, on which everything else depends."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from starlake_dagster.errors import Problem, ProjectError, suggest
from starlake_dagster.metadata.documents import Document, Documents
from starlake_dagster.metadata.files import SUFFIX, list_folder
from starlake_dagster.metadata.rendering import Renderer
from starlake_dagster.metadata.variables import merge_variables
from starlake_dagster.model.application import PRESETS, Application, Areas
from starlake_dagster.model.secrets import Secrets

# The process variable that stands in for each key which the file leaves out.
_FROM_PROCESS = {
    "connectionRef": "SL_CONNECTION_REF",
    "transformConnectionRef": "SL_TRANSFORM_CONNECTION_REF",
    "loadConnectionRef": "SL_LOAD_CONNECTION_REF",
    "database": "SL_DATABASE",
    "loader": "SL_LOADER",
    "dagRef.load": "SL_DAG_REF_LOAD",
    "dagRef.transform": "SL_DAG_REF_TRANSFORM",
    "timezone": "SL_TIMEZONE",
    "datasets": "SL_DATASETS",
    "dags": "SL_DAGS",
    "types": "SL_TYPES",
    "macros": "SL_MACROS",
    "duckdbMode": "SL_DUCKDB_MODE",
    "duckdbPath": "SL_DUCKDB_PATH",
    "archive": "SL_ARCHIVE",
    "grouped": "SL_GROUPED",
    "rejectAllOnError": "SL_REJECT_ALL_ON_ERROR",
    "expectations.failOnError": "SL_EXPECTATIONS_FAIL_ON_ERROR",
    **{f"area.{area}": f"SL_AREA_{area.upper()}" for area in Areas.model_fields},
}

# Names a DuckDB file. That file then takes the place of every database, and its folder holds
# every area, whatever the project says. Unit tests run the engine with it.
SANDBOX_VARIABLE = "SL_DAGSTER_SANDBOX"


@dataclass(frozen=True)
class Settings:
    """The active environment, the application's settings and the variables."""

    env: str | None
    application: Application

    env_files: Mapping[str, Mapping[str, str]]
    variables: Mapping[str, str]
    # The names that the application file and the env files ask for.
    looked_up: frozenset[str]


def read_settings(
    documents: Documents,
    root: Path,
    folder: Path,
    environ: Mapping[str, str],
    clock: Mapping[str, str],
    env: str | None,
) -> Settings:
    """Read the env files and the application file. Raise ProjectError, masked, if one is faulty.

    `env` is the caller's choice of environment, which beats every other.
    """
    with _masking(environ):
        env_files = _read_env_files(documents, folder)
    base_file = documents.name_of(f"{folder}/env{SUFFIX}")

    def read_for(name: str | None) -> tuple[Renderer, Document]:
        active_file = documents.name_of(f"{folder}/env.{name}{SUFFIX}") if name else None
        variables = merge_variables(
            environ, clock, env_files, base_file=base_file, active_file=active_file
        )
        variables |= {"SL_ENV": name} if name else {}
        renderer = Renderer(variables, folder)
        return renderer, _open_application(documents, folder, renderer)

    active = _named(env or environ.get("SL_ENV")) or _named(
        env_files.get(base_file, {}).get("SL_ENV")
    )
    with _masking(environ, *env_files.values()):
        renderer, document = read_for(active)
        stated = _named(document.mapping("application").get("env"))
        if stated and stated != active and not env:
            active = stated
            renderer, document = read_for(active)
        application = _build_application(documents, document, root, folder, environ)
    known = [Path(file).name[4 : -len(SUFFIX)] for file in env_files if file != base_file]
    if active and active not in known:
        # Going on would use the settings of env.sl.yml, which are often production's.
        file = documents.name_of(f"{folder}/env.{active}{SUFFIX}")
        fix = suggest(active, known, "Create it, even with just `env: {}`, or choose another.")
        raise ProjectError(
            Problem(file, f"does not exist, though the environment is {active}", fix)
        )
    asked = set(renderer.looked_up)
    for values in env_files.values():
        asked.update(re.findall(r"[${]\{\s*(\w+)", " ".join(values.values())))
    if sandbox := environ.get(SANDBOX_VARIABLE):
        application = _in_sandbox(application, sandbox)
    return Settings(active, application, env_files, renderer.variables, frozenset(asked))


def path_variables(application: Application, folder: Path) -> dict[str, str]:
    """Return the variables that Starlake defines for a project's folders."""
    areas = {f"SL_AREA_{a.upper()}": getattr(application.area, a) for a in Areas.model_fields}
    return areas | {
        "SL_DATASETS": application.datasets,
        "SL_METADATA": str(folder),
        "SL_DAGS": application.dags,
        "SL_TYPES": application.types,
        "SL_MACROS": application.macros,
        "SL_TESTS": f"{folder}/tests",
        "SL_INCOMING": application.area_folder("incoming", "").rstrip("/"),
    }


@contextmanager
def _masking(*variables: Mapping[str, str]) -> Iterator[None]:
    """Keep the secrets among these variables out of the problems that the block raises."""
    try:
        yield
    except ProjectError as error:
        secrets = reduce(Secrets.including, variables, Secrets())
        raise ProjectError(*secrets.mask_problems(error.problems)) from None


def _in_sandbox(application: Application, database_file: str) -> Application:
    # `preActions` are left out, since they may attach the real databases.
    connections = {
        name: each.model_copy(update={"options": {**each.options, "preActions": ""}})
        for name, each in application.connections.items()
    }
    return application.model_copy(
        update={
            "connections": connections,
            "datasets": os.path.dirname(database_file),
            "area": Areas(),
            "duckdb_mode": True,
            "duckdb_path": database_file,
        }
    )


def _named(env: Any) -> str | None:
    return env if isinstance(env, str) and env not in ("", "None") and "{" not in env else None


def _read_env_files(documents: Documents, folder: Path) -> dict[str, dict[str, str]]:
    found, problems = {}, list[Problem]()
    for name in list_folder(str(folder))[1]:
        if not (name.startswith("env.") and name.endswith(SUFFIX)):
            continue
        try:
            document = documents.open(f"{folder}/{name}", None)
            found[document.file] = values = document.mapping("env")
        except ProjectError as error:
            problems += error.problems
            continue
        problems += (
            document.problem(["env", key], f"env.{key} is not a single value", "Put it in quotes.")
            for key, value in values.items()
            if not isinstance(value, str)
        )
    if problems:
        raise ProjectError(*problems)
    return found


def _open_application(documents: Documents, folder: Path, renderer: Renderer) -> Document:
    path = f"{folder}/application{SUFFIX}"
    if os.path.exists(path):
        return documents.open(path, renderer)
    if os.path.exists(hocon := f"{folder}/application.conf"):
        fix = f"Move its settings to application{SUFFIX}."
        raise ProjectError(Problem(documents.name_of(hocon), "is HOCON, which is not read", fix))
    documents.warn(path, "does not exist", "Create it to declare connections.")
    return Document(documents.name_of(path), "", "", None)


def _build_application(
    documents: Documents, document: Document, root: Path, folder: Path, environ: Mapping[str, str]
) -> Application:
    data = {key: value for key, value in document.mapping("application").items() if value != ""}
    for place, variable in _FROM_PROCESS.items():
        parent, _, key = place.rpartition(".")
        section = data.setdefault(parent, {}) if parent else data
        if isinstance(section, dict) and not section.get(key) and environ.get(variable):
            section[key] = environ[variable]
    folders = {name: folder / name for name in ("dags", "types", "macros")}
    for name, default in (folders | {"datasets": root / "datasets"}).items():
        if isinstance(value := data.get(name, str(default)), str):
            value = value.removeprefix("file://")
            data[name] = value.rstrip("/") if "://" in value else os.path.normpath(root / value)
    presets = document.as_mapping(data.get("schedulePresets"), ["application", "schedulePresets"])
    data["schedulePresets"] = PRESETS | presets
    return documents.build(Application, data, document, ["application"])
