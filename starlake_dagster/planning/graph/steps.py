"""Makes a step of each load and transform."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from starlake_dagster.errors import Problem, ProjectError, errors_in, suggest
from starlake_dagster.metadata.cache import Cache
from starlake_dagster.model.application import Connection
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.plan import Dag, Key, LoadStep, Step, TransformStep
from starlake_dagster.model.postgres_names import table_name_problems
from starlake_dagster.model.project import Project
from starlake_dagster.model.tasks import Task
from starlake_dagster.model.writing import Sink, WriteStrategy
from starlake_dagster.planning.graph.catalog import Catalog, Writer
from starlake_dagster.planning.graph.dependencies import tables_of
from starlake_dagster.planning.graph.refusals import (
    database_problems,
    ignored_settings,
    overwritten_partitions,
)
from starlake_dagster.planning.options.dag_files import DagRenderer, unknown_reference
from starlake_dagster.planning.options.databases import database_file
from starlake_dagster.planning.preload.folders import relocate
from starlake_dagster.planning.triggers.schedules import resolve_schedule

_NEEDS = {
    "UPSERT_BY_KEY": ("key",),
    "DELETE_THEN_INSERT": ("key",),
    "UPSERT_BY_KEY_AND_TIMESTAMP": ("key", "timestamp"),
    "SCD2": ("key", "timestamp"),
}


class StepBuilder:
    """Gives each load and transform its dag file, its connection and its parents."""

    def __init__(self, project: Project, catalog: Catalog, dags: DagRenderer, cache: Cache) -> None:
        self._project = project
        self._application = project.application
        self._catalog = catalog
        self._dags = dags
        self._cache = cache
        self._database_files: dict[tuple[str, int], Path | None] = {}
        self._reads: dict[Key, set[Key]] = {}
        self._problems: list[Problem] = []

    def build(self) -> dict[Key, Step]:
        """Return the steps, sorted by key. Each carries its own problems."""
        writers = [writer for group in self._catalog.writers.values() for writer in group]
        fields = {w.key: self._fields(w) for w in sorted(writers, key=lambda w: w.key)}
        steps: dict[Key, Step] = {}
        for key, values in fields.items():
            upstream = self._upstream(key)
            kind = TransformStep if "task" in values else LoadStep
            step = kind(key=key, upstream=upstream, **values)
            lost = tuple(overwritten_partitions(step))
            steps[key] = replace(step, problems=(*step.problems, *lost)) if lost else step
        return _without_namesakes(steps)

    def _fields(self, writer: Writer) -> dict[str, Any]:
        source = writer.source
        part = source if isinstance(source, Task) else source[1]
        self._problems = list(part.problems)
        fields = (
            self._task_fields(source) if isinstance(source, Task) else self._load_fields(*source)
        )
        self._problems += ignored_settings(self._project, part, fields["dag"])
        engine = fields["engine"]
        self._problems += errors_in(database_problems(self._project, part, fields["dag"], engine))
        if engine == "postgres":
            outputs = (group[0].output for group in self._catalog.writers.values())
            self._problems += table_name_problems(part.file, writer.output, outputs)
        self._reads[writer.key] = set()
        if not part.problems:
            try:
                reads = tables_of(writer, fields["dialect"], self._catalog, self._cache)
                self._reads[writer.key] = reads
            except ProjectError as error:
                self._problems += error.problems
        return fields | {
            "tags": tuple(dict.fromkeys(part.tags)),
            "expectations": part.expectations if self._application.expectations.active else (),
            "attributes": tuple(each for each in part.attributes if not each.ignore),
            "problems": (*self._problems, *fields["dag"].problems),
        }

    def _load_fields(self, domain: Domain, table: Table) -> dict[str, Any]:
        metadata = table.metadata
        schedule, cron = self._schedule(metadata.schedule, table.file)
        dag = self._dags.for_table(domain, table, schedule)
        self._problems += _strategy_problems(table, metadata.write_strategy, metadata.sink)
        name = self._application.load_connection_name(metadata.sink.connection_ref)
        return self._connection_fields(name, name, dag, table.file) | {
            "name": f"{domain.final_name}.{table.final_name}",
            "dag": dag,
            "schedule": schedule,
            "cron": cron,
            "freshness": metadata.freshness,
            "files": (table.file,),
            "domain": domain,
            "table": table,
        }

    def _task_fields(self, task: Task) -> dict[str, Any]:
        schedule, cron = self._schedule(task.schedule, task.file)
        dag = self._dags.for_task(task, schedule)
        if task.parse_sql and task.sink.materialized_view == "TABLE":
            self._problems += _strategy_problems(task, task.write_strategy, task.sink)
        name = self._application.task_connection_name(task.connection_ref)
        return self._connection_fields(name, task.sink.connection_ref or name, dag, task.file) | {
            "name": task.identity,
            "dag": dag,
            "schedule": schedule,
            "cron": cron,
            "freshness": task.freshness,
            "files": tuple(dict.fromkeys(filter(None, (task.body_file, task.file)))),
            "task": task,
        }

    def _schedule(self, written: str | None, file: str) -> tuple[str | None, str | None]:
        try:
            return resolve_schedule(written, self._application.schedule_presets) or (None, None)
        except ValueError as error:
            self._problems.append(Problem(file, f'its schedule is "{written}"', str(error)))
            return None, None

    def _connection(self, name: str, file: str) -> Connection | None:
        known = self._application.connections
        if name and name not in known:
            application = self._application
            defaults = (
                application.load_connection_name(None),
                application.task_connection_name(None),
            )
            self._problems.append(
                unknown_reference(
                    self._project.application_file if name in defaults else file,
                    f'the connection "{name}"',
                    suggest(name, known, "Declare it under application.connections."),
                )
            )
        return known.get(name)

    def _connection_fields(self, runs: str, writes: str, dag: Dag, file: str) -> dict[str, Any]:
        source = self._connection(runs, file)
        sink = source if writes == runs else self._connection(writes, file)
        if (place := (writes, id(dag))) not in self._database_files:
            self._database_files[place] = self._database_file(sink, dag)
        local = self._database_files[place]
        return {
            "connection": writes,
            "engine": "duckdb" if local else sink.engine if sink else "",
            "dialect": source.dialect if source else "duckdb" if local else "",
            "database_file": local,
        }

    def _database_file(self, sink: Connection | None, dag: Dag) -> Path | None:
        if not dag.capabilities.shares_duckdb_file:
            return None
        embedded = dag.capabilities.stands_in
        file = database_file(self._application, sink, self._project.root, embedded=embedded)
        moved = relocate(str(file), self._project, dag, datasets=False)
        return Path(moved) if file and "://" not in moved else None

    def _upstream(self, key: Key) -> tuple[Key, ...]:
        found: set[Key] = set()
        for table in self._reads[key]:
            writers = self._catalog.keys_of(table)
            if key in writers:
                # A step that reads what it writes follows the writers that do not do so.
                found.update(other for other in writers if table not in self._reads[other])
            else:
                found.update(writers)
        return tuple(sorted(found))


def _strategy_problems(
    owner: Table | Task, strategy: WriteStrategy, sink: Sink
) -> Iterator[Problem]:
    # An adaptive strategy is checked when a file picks it, as Starlake does.
    if strategy.types:
        return
    file = owner.file
    given = {"key": strategy.key or owner.primary_key, "timestamp": strategy.timestamp}
    for need in _NEEDS.get(strategy.type, ()):
        if not given[need]:
            yield Problem(file, f"{strategy.type} has no {need}", f"Add writeStrategy.{need}.")
    if strategy.type == "OVERWRITE_BY_PARTITION" and not sink.partition:
        yield Problem(file, f"{strategy.type} has no partition", "Add sink.partition.")


def _without_namesakes(steps: dict[Key, Step]) -> dict[Key, Step]:
    """`transform --name` could run either of two tasks with one identity, so neither may run."""
    first: dict[str, Step] = {}
    for step in list(steps.values()):
        if not isinstance(step, TransformStep):
            continue
        if (other := first.setdefault(step.name.lower(), step)) is not step:
            cause = f"the task {step.name} is also defined by {other.files[0]}"
            problem = Problem(step.files[0], cause, "Rename one of them.")
            for each in (step, other):
                steps[each.key] = replace(each, problems=(*each.problems, problem))
    return steps
