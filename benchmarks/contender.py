"""One measured process: `python -m benchmarks.contender ACTION`, on the project in SL_ROOT."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg


def ours() -> dg.Definitions:
    from starlake_dagster.definitions import defs

    return defs


def bare() -> dg.Definitions:
    from benchmarks.bare import build

    return build()


def dbt() -> dg.Definitions:
    from dagster_dbt import DbtCliResource, dbt_assets

    root, executable = os.environ["SL_ROOT"], str(Path(sys.executable).with_name("dbt"))
    subprocess.run([executable, "parse", "--quiet", "--no-partial-parse"], cwd=root, check=True)
    sys.setrecursionlimit(50_000)

    @dbt_assets(manifest=Path(root, "target/manifest.json"))
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    jobs = [
        dg.define_asset_job(f"all_{depth}", selection)
        for depth, selection in enumerate(
            [
                dg.AssetSelection.all().roots(),
                dg.AssetSelection.all() - dg.AssetSelection.all().roots(),
            ]
        )
    ]
    return dg.Definitions(
        [models], jobs=jobs, resources={"dbt": DbtCliResource(root, dbt_executable=executable)}
    )


def everything(defs: dg.Definitions) -> dg.JobDefinition:
    """The job behind "Materialize all", under a name that can be launched from here."""
    job = dg.define_asset_job("everything", executor_def=defs.executor)
    return dg.Definitions(defs.assets, jobs=[job]).resolve_job_def("everything")


def our_job() -> dg.JobDefinition:
    return everything(ours())


def bare_job() -> dg.JobDefinition:
    return everything(bare())


def materialize(name: str, execution: dict | None = None) -> None:
    """Launch everything as the UI does, on a SQLite instance, and note how long the run took."""
    from benchmarks import contender  # Dagster must find the function by its module's name.

    with dg.instance_for_test() as instance:
        job = dg.reconstructable(getattr(contender, name))
        job.get_definition()
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        start = time.perf_counter()
        result = dg.execute_job(
            job, instance, run_config=quiet | (execution or {}), raise_on_error=True
        )
        seconds = time.perf_counter() - start
        assert len(result.get_asset_materialization_events()) == len(job.get_definition().nodes)
    Path(os.environ["SL_ROOT"], "seconds").write_text(str(seconds))


def main(action: str) -> None:
    if action == "describe":
        from benchmarks.bare import describe

        Path(os.environ["SL_ROOT"], "ready.json").write_text(json.dumps(describe(ours())))
    elif action == "in_process":
        materialize("our_job", {"execution": {"config": {"in_process": {}}}})
    elif action.endswith("_job"):
        materialize(action)
    else:
        {"ours": ours, "bare": bare, "dbt": dbt}[
            action
        ]().get_repository_def().load_all_definitions()


if __name__ == "__main__":
    main(sys.argv[1])
