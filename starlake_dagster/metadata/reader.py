"""Opens a project, to read all of it or only the part that one command needs."""

import os
from collections.abc import Iterator, Mapping
from copy import copy
from functools import cached_property
from pathlib import Path

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.metadata.dag_files import read_dag_files
from starlake_dagster.metadata.documents import Documents
from starlake_dagster.metadata.domains import DomainReader
from starlake_dagster.metadata.files import SUFFIX, list_folder
from starlake_dagster.metadata.rendering import Renderer
from starlake_dagster.metadata.settings import path_variables, read_settings
from starlake_dagster.metadata.tasks import TaskFolder
from starlake_dagster.metadata.variables import clock_variables
from starlake_dagster.model.application import Application, Ref
from starlake_dagster.model.loads import Domain
from starlake_dagster.model.project import Project
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Type


class ProjectReader:
    """Reads a project. It reads the settings at once, and raises ProjectError if it cannot.

    `options` are those of a command that is about to run: SQL is then rendered as Starlake would
    render it. With None, what only a run can know (the clock too) stays in the SQL as `${name}`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        env: str | None = None,
        environ: Mapping[str, str] | None = None,
        options: Mapping[str, str] | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.root = Path(os.path.abspath(root))
        self.environ = {**(os.environ if environ is None else environ), "SL_ROOT": str(self.root)}
        self.folder = self.root / (self.environ.get("SL_METADATA") or "metadata")
        if not os.path.isdir(self.folder):
            fix = "Point SL_ROOT or --root at a Starlake project, or run `starlake-dagster init`."
            if above := next((up for up in self.root.parents if _is_project(up)), None):
                fix = f"The project is {above}. Work from there, or name it with --root."
            raise ProjectError(Problem(str(self.folder), "is not a folder", fix))
        self._cache = cache or Cache()
        self._documents = Documents(self.root, self._cache)
        self._problems: list[Problem] = []
        clock = clock_variables()
        self._settings = read_settings(
            self._documents, self.root, self.folder, self.environ, clock, env
        )
        self.env = self._settings.env
        self._clock, self._macros = clock, list(self._macro_files())
        self._use_options(options or {}, for_planning=options is None)
        self.application = self._with_refs(self._settings.application)

    @property
    def cache(self) -> Cache:
        """Where the files that it has parsed are kept."""
        return self._cache

    def with_options(
        self, options: Mapping[str, str], *, for_planning: bool = False
    ) -> "ProjectReader":
        """Return a reader of the same settings that renders with other options.

        With `for_planning`, what neither they nor the project define stays in SQL as `${name}`.
        """
        other = copy(self)
        other._use_options(options, for_planning=for_planning)
        return other

    def _use_options(self, options: Mapping[str, str], *, for_planning: bool) -> None:
        paths = path_variables(self._settings.application, self.folder)
        variables = {**self._settings.variables, **options, **paths}
        self.renderer = Renderer(variables, self.folder, macro_files=self._macros)
        self._sql_renderer = self.renderer
        if for_planning:
            timeless = {k: text for k, text in variables.items() if self._clock.get(k) != text}
            self._sql_renderer = Renderer(
                timeless, self.folder, macro_files=self._macros, mark_unknowns=True
            )

    def domain_folders(self) -> list[str]:
        """Return the names of the folders under `load/`."""
        return list_folder(f"{self.folder}/load")[0]

    def domain(self, folder: str) -> Domain:
        """Read one folder of `load/`."""
        return DomainReader(self._documents, self.renderer, f"{self.folder}/load/{folder}").read()

    def find_task(self, identity: str) -> Task | None:
        """Return the task that `transform --name` means, reading as few files as possible."""
        domain, _, name = identity.lower().partition(".")
        folders = list_folder(f"{self.folder}/transform")[0]
        for folder in sorted(folders, key=lambda folder: folder.lower() != domain):
            tasks = self._task_folder(folder)
            for candidate in tasks.names():
                if candidate.lower() == name:
                    task = tasks.task(candidate)
                    if task.identity.lower() == identity.lower():
                        return task
        return None

    @cached_property
    def types(self) -> dict[str, Type]:
        """The types that the project declares. Starlake's built-in ones are not among them."""
        found = {}
        for name in ("default", "types"):
            if os.path.exists(path := f"{self.application.types}/{name}{SUFFIX}"):
                document = self._documents.open(path, None, cached=True)
                for index, item in enumerate(document.as_list(document.root("types"), ["types"])):
                    kind = self._documents.build(Type, item, document, ["types", index])
                    found[kind.name] = kind
        return found

    def secrets(self) -> Secrets:
        """The values to mask, given what has been read so far."""
        found = Secrets().including(self.environ).including(self.renderer.variables)
        for connection in self.application.connections.values():
            found = found.including_connection(connection.options)
        for variables in self._settings.env_files.values():
            found = found.including(variables)
        return found

    def read(self) -> Project:
        """Read the whole project. A faulty table, task or dag file is among its `problems`."""
        domains = tuple(self._domains("load"))
        external = tuple(self._domains("external"))
        tasks = tuple(self._tasks())
        dags = read_dag_files(self._documents, self.application.dags, self.folder)
        try:
            types = self.types
        except ProjectError as error:
            types = {}
            self._problems += error.problems
        tables = [table for domain in domains + external for table in domain.tables]
        problems = [problem for table in tables for problem in table.problems]
        problems += [problem for task in tasks for problem in task.problems]
        problems += [problem for dag in dags.values() for problem in dag.problems]
        problems += self._problems + self._sql_renderer.macro_problems() + self._documents.warnings
        asked = self._settings.looked_up | self.renderer.looked_up | self._sql_renderer.looked_up
        return Project(
            root=self.root,
            metadata_folder=self.folder,
            env=self.env,
            application=self.application,
            domains=domains,
            tasks=tasks,
            external_domains=external,
            dags=dags,
            types=types,
            problems=tuple(dict.fromkeys(problems)),
            templates=self.renderer,
            secrets=self.secrets(),
            environ=self.environ,
            process_variables=frozenset(asked & self.environ.keys()),
        )

    def _macro_files(self) -> Iterator[tuple[str, str]]:
        for folder in (self._settings.application.macros, self.folder / "expectations"):
            for path in sorted(Path(folder).rglob("[!.]*.j2")):
                yield str(path), self._documents.name_of(str(path))

    def _with_refs(self, application: Application) -> Application:
        if not os.path.exists(path := f"{self.folder}/refs{SUFFIX}"):
            return application
        # `{{SL_THIS_TABLE}}` and its kin must survive until a name is matched.
        this = {f"SL_THIS_{part}": f"SL_THIS_{part}" for part in ("DATABASE", "DOMAIN", "TABLE")}
        renderer = Renderer({**self.renderer.variables, **this}, self.folder)
        document = self._documents.open(path, renderer)
        items = enumerate(document.as_list(document.root("refs"), ["refs"]))
        refs = tuple(self._documents.build(Ref, item, document, ["refs", i]) for i, item in items)
        return application.model_copy(update={"refs": refs})

    def _folders(self, kind: str) -> list[str]:
        folders, files = list_folder(f"{self.folder}/{kind}")
        for name in files:
            if name.endswith((SUFFIX, ".sql")) and kind != "external":
                fix = "Move it into a domain's folder."
                self._documents.warn(f"{self.folder}/{kind}/{name}", "is not read", fix)
        return folders

    def _domains(self, kind: str) -> Iterator[Domain]:
        for folder in self._folders(kind):
            path = f"{self.folder}/{kind}/{folder}"
            reader = DomainReader(self._documents, self.renderer, path, external=kind == "external")
            try:
                domain = reader.read()
            except ProjectError as error:
                self._problems += error.problems
                continue
            if domain.tables:
                yield domain

    def _task_folder(self, folder: str) -> TaskFolder:
        path, refs = f"{self.folder}/transform/{folder}", self.application.refs
        return TaskFolder(self._documents, self.renderer, self._sql_renderer, path, refs)

    def _tasks(self) -> Iterator[Task]:
        for name in self._folders("transform"):
            folder = self._task_folder(name)
            self._problems += folder.problems
            yield from map(folder.task, folder.names())


def _is_project(folder: Path) -> bool:
    return os.path.isfile(folder / f"metadata/application{SUFFIX}")
