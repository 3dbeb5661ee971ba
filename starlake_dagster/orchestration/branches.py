"""Keeps the runs of a data branch out of production's Dagster instance."""

import dagster as dg

from starlake_dagster.model.branches import BRANCH_VARIABLE, chosen_branch, is_branch_deployment
from starlake_dagster.orchestration import compat
from starlake_dagster.orchestration.location import Location

# On runs: the data branch that they wrote to.
BRANCH_TAG = "starlake/branch"


def refuse_shared_instance(location: Location, context: dg.AssetExecutionContext) -> None:
    """Fail a step of a data branch if the instance has the history of other tables of its keys.

    A branch's assets have production's keys, so production's sensors would act on its events.
    A Dagster+ branch deployment has an instance of its own.
    """
    environ, instance = location.plan.project.environ, context.instance
    branch = chosen_branch(environ)
    if branch is None or is_branch_deployment(environ):
        return
    own_run = instance.get_run_by_id(context.run.run_id)
    if own_run and own_run.tags.get(BRANCH_TAG) == branch:
        return  # An earlier step of this run has looked.
    entries = compat.asset_entries(instance, [location.specs[k].key for k in location.plan.steps])
    events = (entry.materialization for entry in entries.values() if entry.materialization)
    run_ids = list({event.event_log_entry.run_id for event in events})
    if run_ids:
        ours = dg.RunsFilter(run_ids=run_ids, tags={BRANCH_TAG: branch})
        if instance.get_runs_count(ours) < len(run_ids):
            raise dg.Failure(
                f"{BRANCH_VARIABLE} is {branch}, and this Dagster instance has runs from outside "
                "that branch, whose sensors would take its tables for theirs. Use "
                f"`starlake-dagster run --branch {branch}`, or another DAGSTER_HOME.",
                allow_retries=False,
            )
    compat.tag_run(instance, context.run.run_id, {BRANCH_TAG: branch})
