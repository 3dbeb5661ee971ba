"""The tasks of one DAG, as plain values, under the ids that Starlake's own DAGs give them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from starlake_dagster.export.airflow.areas import marker_folder
from starlake_dagster.export.airflow.ids import AirflowIds
from starlake_dagster.export.airflow.settings import on_worker
from starlake_dagster.export.names import Namespace
from starlake_dagster.model.loads import Domain
from starlake_dagster.model.plan import Key, LoadStep, Pipeline, Plan, Step, dotted
from starlake_dagster.planning import commands
from starlake_dagster.planning.naming import sanitized
from starlake_dagster.planning.options.environment import metastore_lock
from starlake_dagster.planning.outcomes.step_traits import appends, reads_interval, replaces_rows
from starlake_dagster.planning.preload.folders import folders_of, relocate, sentinel_file

Call = dict[str, Any]

_CHECKED = {"imported": "incoming_files", "pending": "pending_files", "ack": "ack_file"}
# Airflow takes 250 characters, and an id holds its groups.
_LONGEST_GROUP, _LONGEST_NAME = 50, 200


class DagTasks:
    """The tasks of one DAG. `calls` maps each task's id to what it runs, parents first."""

    def __init__(self, plan: Plan, ids: AirflowIds, pipeline: Pipeline) -> None:
        self._plan, self._ids, self._pipeline = plan, ids, pipeline
        self._dag = on_worker(pipeline.dag)
        self._suffix = f"_{sanitized(pipeline.suffix)}" if pipeline.suffix else ""
        self.start, self.end = f"start{self._suffix}", f"end{self._suffix}"
        self._groups = Namespace(_LONGEST_GROUP, (self.start, self.end, "all_done"))
        self._task_ids: dict[Key, str] = {}
        self._gates: dict[str, list[str]] = {}
        self.calls: dict[str, Call] = {}
        self._own = set(pipeline.steps) if pipeline.kind == "load" else set()
        self._name_steps()
        if pipeline.trigger == "files":
            self._add_pre_loads()
        for key in pipeline.selection:
            self.calls[self._task_ids[key]] = self._call(plan.steps[key])

    def _group(self, domain: Domain) -> str:
        return self._groups.claim(sanitized(domain.final_name) + self._suffix, domain.final_name)

    def _waited(self, name: str) -> str:
        """Return a task's id. Starlake puts an asynchronous task in a group of its own."""
        runner, options = self._dag.runner, self._dag.options
        grouped = runner == "fargate" or (runner == "cloud_run" and options.cloud_run_async)
        return f"{name}_wait.{name}" if grouped else name

    def _name_steps(self) -> None:
        copies = len(self._waited("x").split("."))
        names = Namespace((_LONGEST_NAME - _LONGEST_GROUP * bool(self._own)) // copies - 10)
        for key in sorted(self._pipeline.selection):
            step = self._plan.steps[key]
            if isinstance(step, LoadStep) and key in self._own:
                group = self._group(step.domain)
                name = names.claim(f"load_{sanitized(step.name)}", key)
                self._task_ids[key] = f"{group}.load_{group}.{self._waited(name)}"
            else:
                kind = "table" if isinstance(step, LoadStep) else "task"
                self._task_ids[key] = self._waited(
                    names.claim(f"{sanitized(step.name)}_{kind}", key)
                )

    def _add_pre_loads(self) -> None:
        by_folder: dict[str, list[LoadStep]] = defaultdict(list)
        for key in sorted(self._own):
            if isinstance(step := self._plan.steps[key], LoadStep):
                by_folder[step.domain.folder].append(step)
        # Two domains may be renamed to one, and each has its own files.
        stems = Namespace(_LONGEST_GROUP)
        for folder, steps in by_folder.items():
            self._add_pre_load(steps, stems.claim(self._group(steps[0].domain), folder))

    def _add_pre_load(self, steps: list[LoadStep], stem: str) -> None:
        domain, tables, options = steps[0].domain, [step.table for step in steps], self._dag.options
        prefix, strategy = f"{self._group(domain)}.pre_load_{stem}.", options.pre_load_strategy
        subject = sanitized(domain.final_name)[:_LONGEST_GROUP]
        check = prefix + self._waited(f"check_{subject}_{_CHECKED[strategy]}")
        args = commands.preload_args(
            domain,
            tables,
            options,
            strategy=strategy,
            ack_file=folders_of(self._plan.project, self._dag, domain).ack_pattern,
            sentinel=self._marker(domain),
        )
        self.calls[check] = {"args": args}
        gates = self._gates[domain.folder] = [f"{prefix}skip_or_start_loading_{stem}"]
        self.calls[gates[0]] = {"after": [check]}
        if strategy == "imported":
            gates.append(prefix + self._waited(f"import_{stem}"))
            self.calls[gates[1]] = {
                "args": commands.stage_args(domain, tables, options),
                "after": gates[:1],
            }
            if uri := self._ids.domain_uri(domain):
                self.calls[gates[1]]["dataset"] = uri

    def _marker(self, domain: Domain) -> str | None:
        project, dag = self._plan.project, self._dag
        folder = {"pre_load_not_ready_sentinel_path": marker_folder(project, dag)}
        # Two DAGs with a tick in common give their runs the same id.
        shared = self._ids.check_counts[domain.name] > 1
        run = f"{self._ids.dags[self._pipeline.name]}__" * shared + "{run_id}"
        marking = replace(dag, options=dag.options.model_copy(update=folder))
        return sentinel_file(project, marking, domain, run)

    def _call(self, step: Step) -> Call:
        parents = [key for key in (*step.upstream, *step.awaited) if key in self._task_ids]
        after = [self._task_ids[key] for key in parents]
        # A load that found no file is skipped, and what follows it runs all the same.
        tolerant = any(isinstance(self._plan.steps[key], LoadStep) for key in parents)
        if isinstance(step, LoadStep):
            args = commands.load_args(step, None)
            gates = self._gates.get(step.domain.folder, []) if step.key in self._own else []
            after += gates if tolerant else gates[-1:]
        else:
            args = commands.transform_args(step, None)
        call = {
            "args": args,
            "after": after,
            "trigger_rule": tolerant and "none_failed",
            "dataset": self._ids.uri(step.key, self._dag),
            "event": self._event(step),
            "locks": self._locked_file(step),
            "overwrites": isinstance(step, LoadStep) and replaces_rows(step),
            "appends": appends(step),
            "reads_interval": reads_interval(step),
            # The built-in engine fails by itself on these.
            "blocking": not self._pipeline.dag.capabilities.in_process and self._blocking(step),
            "name": self._dag.runner == "dataproc" and step.name,
        }
        return {name: value for name, value in call.items() if value}

    def _blocking(self, step: Step) -> list[str]:
        """Return the expectations that must hold. One that would show a secret is left out."""
        calls = (each.expect.strip() for each in step.expectations if each.fail_on_error)
        return [call for call in calls if not self._plan.project.secrets.found_in(call)]

    def _event(self, step: Step) -> dict[str, Any]:
        event = {
            "sl_sink": dotted(step.key[:2]),
            "sl_cron": step.cron,
            "sl_freshness": step.freshness.error if step.freshness else 0,
        }
        shared = self._ids.writer_counts[step.key[:2]] > 1
        return event | {"sl_step": dotted(step.key)} if shared else event

    def _locked_file(self, step: Step) -> str | None:
        """Return the DuckDB file or the metastore at which the step must take its turn."""
        project = self._plan.project
        locked = step.database_file or metastore_lock(project, step)
        if not (locked and self._dag.capabilities.local):
            return None
        file = str(locked)
        if self._dag.options.sl_env_var and (
            step.dag.capabilities.stands_in or not step.database_file
        ):
            file = relocate(file, project, self._dag, datasets=False)
        return None if "://" in file or project.secrets.found_in(file) else file
