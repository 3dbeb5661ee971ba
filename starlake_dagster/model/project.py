"""A whole project, as read from its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import Field

from starlake_dagster.errors import Problem
from starlake_dagster.model.application import Application
from starlake_dagster.model.base import Section
from starlake_dagster.model.loads import Domain
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Type


class DagFile(Section):
    """A file under `dags/`, as stored: its texts are rendered for each group of steps."""

    template: str = ""
    filename: str = ""
    comment: str = ""
    options: dict[str, str] = Field(default_factory=dict)

    name: str = ""
    file: str = ""
    # The template's name, then the names of all that it includes.
    templates: tuple[str, ...] = ()
    # Its text, in which problems are located.
    text: str = Field(default="", repr=False)
    problems: tuple[Problem, ...] = ()


class Templates(Protocol):
    """Renders text with the project's variables and macros."""

    @property
    def variables(self) -> Mapping[str, str]: ...

    def render(self, text: str, file: str, extra: Mapping[str, object] | None = None) -> str:
        """Return what Starlake makes of the text. A fault is a ProjectError that names `file`."""

    def macro_source(self, name: str) -> str | None:
        """Return the text of the project's macro of this name, or None if there is none."""

    def template_code(self, text: str) -> str:
        """Return a text that has Jinja logic, with all that it draws on, or else nothing."""


@dataclass(frozen=True)
class Project:
    """A project's files as values. `problems` includes those that tables and tasks carry."""

    root: Path
    metadata_folder: Path
    env: str | None
    application: Application
    domains: tuple[Domain, ...]
    tasks: tuple[Task, ...]
    external_domains: tuple[Domain, ...]
    dags: Mapping[str, DagFile]
    types: Mapping[str, Type]
    problems: tuple[Problem, ...]
    templates: Templates = field(repr=False, compare=False)
    secrets: Secrets = field(repr=False, compare=False)
    environ: Mapping[str, str] = field(repr=False, compare=False)
    # The process variables that the project's files read.
    process_variables: frozenset[str] = frozenset()

    @property
    def application_file(self) -> str:
        """The application file, as problems name it."""
        return f"{self.metadata_folder}/application.sl.yml".removeprefix(f"{self.root}/")
