"""The environment variables that a command gets."""

from pathlib import Path

from starlake_dagster.model.options import DagOptions
from starlake_dagster.model.plan import Dag, Step
from starlake_dagster.model.project import Project
from starlake_dagster.planning.commands import starlake_uri
from starlake_dagster.planning.options.forwarding import forwarded
from starlake_dagster.planning.preload.folders import relocate

# The built-in engine works on the project that was read, wherever the dag file says it is.
PLACES = ("SL_ROOT", "SL_METADATA", "SL_DATASETS", "SL_ENV")


def is_forwarded(name: str, options: DagOptions) -> bool:
    """Tell whether the shell runner passes a process variable on to the CLI."""
    return bool(forwarded({name: ""}, options.sl_include_env_vars))


def command_env(project: Project, dag: Dag) -> dict[str, str]:
    """Return `sl_env_var`, with the project's environment and, on this machine, its folder."""
    env = dict(dag.options.sl_env_var)
    if dag.capabilities.in_process:
        env = {name: value for name, value in env.items() if name not in PLACES}
    else:
        places = (name for name in env if name in PLACES or name.startswith("SL_AREA_"))
        env |= {name: starlake_uri(env[name]) for name in places}
    if project.env:
        env.setdefault("SL_ENV", project.env)
    if dag.capabilities.local:
        env["SL_ROOT"] = starlake_uri(relocate(str(project.root), project, dag, datasets=False))
    return env


def metastore_lock(project: Project, step: Step) -> Path | None:
    """Return what to lock so that steps on a file-system connection take turns; else None.

    Spark keeps such tables in a Derby metastore, which one process at a time may open.
    """
    connection = project.application.connections.get(step.connection)
    on_files = connection and connection.type.lower() in ("fs", "local", "filesystem")
    if not on_files or step.database_file or not step.dag.capabilities.local:
        return None
    return project.root / "datasets/metastore"
