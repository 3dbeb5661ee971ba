"""Where a domain's files are, as the runner of a dag file sees them."""

import os
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from starlake_dagster.model.loads import Domain
from starlake_dagster.model.plan import Dag
from starlake_dagster.model.project import Project
from starlake_dagster.planning.commands import accepts


def _plain(place: str, project: Project) -> str:
    place = place.removeprefix("file://")
    return place.rstrip("/") if "://" in place else os.path.normpath(project.root / place)


def relocate(place: str, project: Project, dag: Dag, *, datasets: bool = True) -> str:
    """Move a path of this machine's project to the folders that `sl_env_var` names.

    The built-in engine always works on the project where it was read.
    """
    place = _plain(place, project)
    env = {} if dag.capabilities.in_process else dag.options.sl_env_var
    moves = [(project.application.datasets, "SL_DATASETS")] if datasets else []
    for here, variable in (*moves, (str(project.root), "SL_ROOT")):
        if env.get(variable) and f"{place}/".startswith(f"{here}/"):
            return _plain(env[variable], project) + place[len(here) :]
    return place


@dataclass(frozen=True)
class Folders:
    """The folders through which a domain's files pass, as paths or URIs."""

    # Where files are delivered under the strategies `none` and `imported`.
    landing: str
    # Where the CLI's `stage` command looks, if the domain says. It is usually the landing folder.
    directory: str | None
    # The only folder that `load` reads.
    stage: str
    # Where files are delivered under the strategies `pending` and `ack`.
    waiting: tuple[str, ...]
    ingesting: str
    archive: str
    samples: str | None
    # `{date}` is still to be filled in.
    ack_pattern: str

    def watched(self, strategy: str) -> tuple[str, ...]:
        """Return where data files are delivered under a pre-load strategy."""
        return (self.landing,) if strategy in ("none", "imported") else self.waiting

    def ack_file(self, moment: datetime, zone: str) -> str:
        """Return the path of the ack for the day of a moment."""
        day = moment.astimezone(ZoneInfo(zone)).date()
        return self.ack_pattern.replace("{date}", day.isoformat())


def folders_of(project: Project, dag: Dag, domain: Domain) -> Folders:
    """Return a domain's folders, as the runner of the dag file sees them."""
    options, application = dag.options, project.application

    def place(written: str, *, datasets: bool = True) -> str:
        return relocate(written.replace("{domain}", domain.name), project, dag, datasets=datasets)

    def area(name: str) -> str:
        variable = options.sl_env_var.get(f"SL_AREA_{name.upper()}")
        areas = application.area.model_copy(update={name: variable} if variable else {})
        return place(application.model_copy(update={"area": areas}).area_folder(name, domain.name))

    written = domain.metadata.directory
    directory = place(written, datasets=False) if written else None
    default_landing = directory or place(f"{project.root}/incoming/{domain.name}")
    pending = f"{application.datasets}/pending/{domain.name}"
    # Before it had the command `stage`, Starlake loaded from the area `pending`.
    stage = area("stage") if accepts(options, "stage") else place(pending)
    waiting = [place(options.pending_path)] if options.pending_path else [stage, place(pending)]
    return Folders(
        landing=place(options.incoming_path) if options.incoming_path else default_landing,
        directory=directory,
        stage=stage,
        waiting=tuple(dict.fromkeys(waiting)),
        ingesting=area("ingesting"),
        archive=area("archive"),
        samples=place(options.sample_data_path) if options.sample_data_path else None,
        ack_pattern=place(options.global_ack_file_path or pending + "/{date}.ack"),
    )


def sentinel_file(project: Project, dag: Dag, domain: Domain, run_id: str) -> str | None:
    """Return the file by which the CLI says "not ready" to one check run, if a folder is set."""
    prefix = dag.options.pre_load_not_ready_sentinel_path
    return f"{_plain(prefix, project)}/{domain.name}/{run_id}.notready" if prefix else None
