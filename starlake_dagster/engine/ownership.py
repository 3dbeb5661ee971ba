"""Says which database may move a table's files: the one that is named in its archive.

`<archive>/<domain>/.order/<table>.owner` is a stored format. It is a JSON object with the address
of the `database`, and the `landing` folder that was last found to be that database's alone.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from starlake_dagster.errors import ProjectError, RunError
from starlake_dagster.metadata.files import SUFFIX, list_folder
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.model.application import Connection
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.plan import LoadStep, Plan
from starlake_dagster.model.project import Project
from starlake_dagster.planning.preload.file_matching import files_by_table
from starlake_dagster.planning.preload.folders import folders_of
from starlake_dagster.storage import Storage

# The options that say where a warehouse's tables are. None of them is a secret.
_PLACE_OPTIONS = ("url", "sfUrl", "account", "projectId", "db", "database", "sfDatabase")


class NotTheOwner(RunError):
    """A load would take the files of another database."""


class FileOwner:
    """One database's claim to the files of one table.

    Args:
        storage: Reaches the archive.
        project: The project, in the environment that wants the files.
        source: The table, and its domain.
        database: The DuckDB file that the table is loaded into, or else its connection.
        archive: The domain's archive folder, where it is not the project's own.

    Example:
        FileOwner.of_step(storage, plan, step).claim(has_loaded=lambda: True)
    """

    def __init__(
        self,
        storage: Storage,
        project: Project | ProjectReader,
        source: tuple[Domain, Table],
        database: Path | Connection | None,
        archive: str | None = None,
    ) -> None:
        self._storage, self._project = storage, project
        self._domain, self._table = source
        self._folders = _folders(project, self._domain)
        self._archive = archive or self._folders["archive"]
        if isinstance(database, Connection) and database.duckdb_file:
            database = project.root / database.duckdb_file
        place = str(database) if isinstance(database, Path) else self._address(database)
        # A project that holds its archive may be moved with it.
        inside = f"{project.root}/" if self._archive.startswith(f"{project.root}/") else ""
        self.database = place.removeprefix(inside)
        landing = self._folders["landing"].removeprefix(inside)
        self._claim = {"database": self.database, "landing": landing}

    @classmethod
    def of_step(cls, storage: Storage, plan: Plan, step: LoadStep) -> "FileOwner":
        """Return the claim of a load's database, with the archive that its runner sees."""
        project = plan.project
        database = step.database_file or project.application.connections.get(step.connection)
        archive = folders_of(project, step.dag, step.domain).archive
        return cls(storage, project, (step.domain, step.table), database, archive)

    def claim(
        self, *, has_loaded: Callable[[], bool], has_work: Callable[[], bool] = lambda: True
    ) -> None:
        """Refuse if the files belong to another database, and else note this one as their owner.

        Args:
            has_loaded: Tells whether this database has ever loaded the table. It decides about
                an archive that has files and names no owner.
            has_work: Tells whether there is anything to own yet. If not, nothing is noted.
        """
        own = self._read(self._archive)
        if own == self._claim:
            return
        for archive in (self._archive, *self._archives_of_rivals()):
            found = own if archive == self._archive else self._read(archive)
            if found and found["database"] != self.database:
                raise self._refusal(found["database"], archive)
            if not (found or own) and self._has_files(archive) and not has_loaded():
                raise self._refusal("another database", archive)
        if has_work():
            self.take_over()

    def take_over(self) -> None:
        """Note this database as the owner, whichever was before."""
        self._storage.write_text(self._file(self._archive), json.dumps(self._claim))

    def _address(self, connection: Connection | None) -> str:
        options = connection.options if connection else {}
        # A URL's parameters may hold a password.
        parts = [re.sub(r"[?;].*|(?<=//)[^/]*@", "", options.get(n, "")) for n in _PLACE_OPTIONS]
        if not (connection and connection.engine == "postgres"):
            parts.append(self._domain.database or self._project.application.database)
        return " ".join(filter(None, parts)) or (connection.engine if connection else "the default")

    def _file(self, archive: str) -> str:
        return f"{archive}/.order/{self._table.cli_name}.owner"

    def _read(self, archive: str) -> dict[str, str] | None:
        text = self._storage.read_text(self._file(archive))
        try:
            return {name: json.loads(text)[name] for name in self._claim} if text else None
        except (ValueError, TypeError, KeyError):
            return {"database": "a database whose name is damaged", "landing": ""}

    def _has_files(self, archive: str) -> bool:
        listing = self._storage.list(archive)
        found = files_by_table(self._domain, listing, default_ack="", require_acks=False)
        return bool(found.get(self._table.cli_name))

    def _archives_of_rivals(self) -> Iterator[str]:
        """Yield the archive of each other environment that takes files from the same folders."""
        project, own = self._project, self._folders
        folder = project.root / (project.environ.get("SL_METADATA") or "metadata")
        files = (name for name in list_folder(str(folder))[1] if name.endswith(SUFFIX))
        names = {name[len("env.") : -len(SUFFIX)] for name in files if name.startswith("env.")}
        environ = {name: value for name, value in project.environ.items() if name != "SL_ENV"}
        for name in sorted({"", *names} - {project.env or ""}):
            # An environment that cannot be read here takes no file here either.
            with suppress(ProjectError):
                other = ProjectReader(project.root, env=name or None, environ=environ, options={})
                theirs = _folders(other, other.domain(self._domain.folder))
                shared = {area for area, place in own.items() if theirs[area] == place}
                if shared and "archive" not in shared:
                    yield theirs["archive"]

    def _refusal(self, owner: str, archive: str) -> NotTheOwner:
        name = f"{self._domain.final_name}.{self._table.final_name}"
        return NotTheOwner(
            f"The files of {name} belong to {owner}, which archives them in {archive}, so "
            f"{self.database} may not take them. Give this environment a landing folder and a "
            "`datasets` folder of its own, or try your change with --branch. If this database has "
            f"replaced that one, run `starlake-dagster deliveries {name} --take-over`.",
            retryable=False,
            started=False,
        )


def _folders(project: Project | ProjectReader, domain: Domain) -> dict[str, str]:
    written = {a: project.application.area_folder(a, domain.name) for a in ("stage", "archive")}
    written["landing"] = domain.metadata.directory or f"incoming/{domain.name}"
    plain = {area: re.sub(r"^file:(?://)?", "", place) for area, place in written.items()}
    return {a: p.rstrip("/") if "://" in p else str(project.root / p) for a, p in plain.items()}
