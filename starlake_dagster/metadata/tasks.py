"""Reads one folder of `transform/`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlake_dagster.errors import Problem, ProjectError
from starlake_dagster.metadata.documents import Document, Documents, validated
from starlake_dagster.metadata.files import CONFIG, SUFFIX, list_folder, read_text
from starlake_dagster.metadata.known_keys import Place, level_of, transform_folder_level
from starlake_dagster.metadata.old_keys import upgrade_task
from starlake_dagster.metadata.rendering import Renderer
from starlake_dagster.model.application import Ref
from starlake_dagster.model.names import apply_refs
from starlake_dagster.model.tasks import Task

_BODIES = (".sql", ".sql.j2", ".py")
_INHERITED = ("database", "writeStrategy", "schedule", "dagRef", "parseSQL", "connectionRef")
_JOINED = ("presql", "postsql", "expectations", "tags")
_SQL_KEYS = ("sql", "presql", "postsql")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SECTION = re.compile(r"^[ \t]*--[ \t]*SL_(PRESQL|SQL|POSTSQL)[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class _TaskEntry:
    """A task as a YAML file gives it."""

    data: dict[str, Any]
    document: Document
    place: Place


class TaskFolder:
    """Reads the tasks of one folder, each with the folder's defaults.

    `sql_renderer` renders SQL, wherever it is written, and `renderer` renders all else.
    """

    def __init__(
        self,
        documents: Documents,
        renderer: Renderer,
        sql_renderer: Renderer,
        path: str,
        refs: Sequence[Ref],
    ) -> None:
        self._documents = documents
        self._renderer = renderer
        self._sql_renderer = sql_renderer
        self._path = path
        self._refs = refs
        self._folder = self._domain = path.rpartition("/")[2]
        self._files = set(list_folder(path)[1])
        self._default: dict[str, Any] = {}
        # The folder's `_config.sl.yml`, as it is stored.
        self._config = ""
        self._inline: dict[str, _TaskEntry] = {}
        self.problems: tuple[Problem, ...] = ()
        if CONFIG in self._files:
            try:
                self._read_config()
            except ProjectError as error:
                self.problems += error.problems

    def names(self) -> list[str]:
        """Return the names of the folder's tasks, sorted."""
        stems = {
            name.removesuffix(suffix)
            for name in self._files
            for suffix in (SUFFIX, *_BODIES)
            if name.endswith(suffix) and not name.startswith(("_config.", "__init__."))
        }
        return sorted(stems | self._inline.keys())

    def task(self, name: str) -> Task:
        """Return a task. A faulty one is returned too, with its problems."""
        has_file = name + SUFFIX in self._files
        body = next((name + end for end in _BODIES if name + end in self._files), None)
        file = name + SUFFIX if has_file else CONFIG if name in self._inline else body
        known: dict[str, Any] = {
            "name": name,
            "domain": self._domain if has_file else self._folder,
            "table": name,
            "file": self._documents.name_of(f"{self._path}/{file}"),
            "body_file": body and self._documents.name_of(f"{self._path}/{body}"),
        }
        problems = self.problems
        try:
            entry = self._read_entry(name) if has_file else self._inline.get(name)
            entry = entry or _TaskEntry({}, Document(known["file"], "", "", None), ["task"])
            problems += self._documents.slips(
                entry.data, level_of(Task), entry.document, entry.place
            )
            data = _with_default(entry.data, self._default)
            # Kept apart, so that a task that fails below stays in its place and its pipeline.
            for key in ("domain", "table", "database", "schedule", "dagRef"):
                if isinstance(data.get(key), str) and data[key]:
                    known[key] = data[key]
            known |= self._output(known)
            data |= known | self._body(data, body, known["file"]) | {"problems": problems}
            texts = [] if data.get("python") else [data["source"]]
            texts += (each for each in (entry.document.stored, self._config) if "sql" in each)
            code = (self._sql_renderer.template_code(t) for t in texts if isinstance(t, str))
            data["template_code"] = "".join(code)
            return validated(Task, data, entry.document, entry.place)
        except ProjectError as error:
            return Task.model_validate(known | {"problems": problems + error.problems})

    def _open(self, name: str) -> tuple[Document, Document]:
        """Return a YAML file as rendered for its settings, then as rendered for its SQL."""
        path = f"{self._path}/{name}"
        document = self._documents.open(path, self._renderer, cached=True)
        templated = document.text != document.stored and "sql" in document.stored
        if templated and self._sql_renderer is not self._renderer:
            return document, self._documents.open(path, self._sql_renderer)
        return document, document

    def _read_config(self) -> None:
        document, for_sql = self._open(CONFIG)
        self._config = document.stored
        data, sql_data = document.mapping("transform"), for_sql.mapping("transform")
        self._domain = data["name"] if isinstance(data.get("name"), str) else self._folder
        self._domain = self._domain or self._folder
        place: Place = ["transform", "default"]
        default = _entry(data.get("default"), sql_data.get("default"), document, place)
        names = {"name": "default", "domain": self._domain, "table": "default"}
        checked = data | {"default": default.data}
        self.problems = self._documents.slips(
            checked, transform_folder_level(), document, ["transform"]
        )
        validated(Task, default.data | names, document, place)
        self._default = default.data
        items = document.as_list(data.get("tasks"), ["transform", "tasks"])
        for index, pair in enumerate(zip(items, sql_data.get("tasks", []), strict=False)):
            entry = _entry(*pair, document, ["transform", "tasks", index])
            name = entry.data.get("name") or entry.data.get("table")
            if not isinstance(name, str) or name in self._inline:
                cause = f"transform.tasks.{index} has no name of its own"
                raise ProjectError(document.problem(entry.place, cause, "Give it a unique `name`."))
            self._inline[name] = entry

    def _read_entry(self, name: str) -> _TaskEntry:
        document, for_sql = self._open(name + SUFFIX)
        entry = _entry(document.root("task"), for_sql.root("task"), document, ["task"])
        if name in self._inline:
            fix = f"Remove its entry from {CONFIG}, which is not used."
            self._documents.warn(document.file, f"task {name} is also listed inline", fix)
        return entry

    def _output(self, known: dict[str, Any]) -> dict[str, Any]:
        name = tuple(known[key] for key in ("database", "domain", "table") if known.get(key))
        if (output := apply_refs(self._refs, name)) is None:
            return {}
        return dict(zip(("table", "domain", "database"), reversed(output), strict=False))

    def _body(self, data: dict[str, Any], body: str | None, task_file: str) -> dict[str, Any]:
        if body is None:
            if not data.get("sql") and not data.get("python"):
                fix = "Add a .sql, .sql.j2 or .py file of the task's name, or an `sql` key."
                raise ProjectError(Problem(task_file, "the task has no SQL", fix))
            return {"source": data.get("sql", "")}
        file = self._documents.name_of(path := f"{self._path}/{body}")
        source = read_text(path, file)
        if body.endswith(".py"):
            return {"source": source, "python": file, "sql": ""}
        before, main, after = _sections(self._sql_renderer.render(source, file))
        if not main or (main[0] in "-/" and not _COMMENT.sub("", main).strip("; \t\r\n")):
            raise ProjectError(Problem(file, "holds no SQL", "Write the task's query in it."))
        return {
            "source": source,
            "sql": main,
            "presql": [*before, *_listed(data.get("presql"))],
            "postsql": [*_listed(data.get("postsql")), *after],
            "uses_macros": self._sql_renderer.calls_macros(source),
        }


def _entry(section: Any, sql_section: Any, document: Document, place: Place) -> _TaskEntry:
    data, sql_data = document.as_mapping(section, place), document.as_mapping(sql_section, place)
    data |= {key: sql_data[key] for key in _SQL_KEYS if key in sql_data}
    return _TaskEntry(data if document.versioned else upgrade_task(data), document, place)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _with_default(own: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    data = {key: default[key] for key in (*_INHERITED, "freshness", "sink") if key in default} | own
    if isinstance(own.get("sink"), dict):
        data["sink"] = default.get("sink", {}) | own["sink"]
    for key in _JOINED:
        if key in default:
            data[key] = _listed(default[key]) + _listed(own.get(key))
    return data


def _sections(text: str) -> tuple[list[str], str, list[str]]:
    """Cut a SQL file at its markers into what runs before, the main SQL and what runs after."""
    first, *rest = _SECTION.split(text) if "SL_" in text else [text]
    found: dict[str, list[str]] = {"PRESQL": [], "SQL": [], "POSTSQL": []}
    for kind, part in zip(rest[::2], rest[1::2], strict=True):
        if part.strip():
            found[kind].append(part.strip())
    return found["PRESQL"], (found["SQL"] or [first.strip()])[0], found["POSTSQL"]
