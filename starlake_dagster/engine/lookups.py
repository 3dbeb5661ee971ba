"""Looks at the table of a load or transform command, for a caller that is not running it."""

from collections.abc import Sequence

from starlake_dagster.engine import inspection
from starlake_dagster.engine.command_job import CommandJob
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.journal import AUDIT_SCHEMA, Journal, latest_writes
from starlake_dagster.engine.journal.tables import DELIVERIES
from starlake_dagster.engine.statements import ProjectSql
from starlake_dagster.model.command import Command, ExpectationResult, RunResult
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.table_state import TableQuery, TableState
from starlake_dagster.warehouse.interface import Warehouse


def inspect(job: CommandJob, command: Command) -> RunResult:
    """Describe the command's table, and evaluate the expectations that the command lists."""
    target, calls = job.sole_target(command.database_file), command.expectations
    job.shows_values = bool(command.options.preview_rows)
    if not target.has_database:
        return RunResult(expectations=inspection.failed_for_no_table(target, calls))
    with job.warehouse(target) as warehouse:
        ProjectSql(job, target, warehouse).set_up_session(settings_only=True)
        if job.branch and not warehouse.relation_kind(target.schema, target.table):
            job = job.in_production()
            target = job.sole_target(command.database_file)
        table = inspection.describe(job, target, warehouse, command.options.preview_rows or 0)
        # A script need not make a table of its name, and its expectations may read others.
        if table or (job.arguments.verb == "transform" and not job.chosen_task().parse_sql):
            results = inspection.evaluate(
                job, target, warehouse, calls, command.options.preview_rows or 0
            )
        else:
            results = inspection.failed_for_no_table(target, calls)
        journal = Journal(job, target, warehouse)
        if not warehouse.relation_kind(journal.schema, DELIVERIES):
            return RunResult(table=table, expectations=results)
        refusals = [each for each in _refusals(job, target, journal) if each.expect in calls]
        results = inspection.with_refusals(results, refusals)
        return RunResult(table=table, expectations=results, write_id=journal.writes().state_id)


def table_states(
    warehouse: Warehouse, tables: Sequence[TableQuery], branch_of: Job | None = None
) -> list[TableState]:
    """Say which of the tables exist, and give the id of each one's latest entry in the journal.

    In the data branch of a job, a table that the branch has not built is production's.
    """
    names = [(each.schema, each.table) for each in tables]
    has_journal, *exist = warehouse.which_exist([(AUDIT_SCHEMA, DELIVERIES), *names])
    keys = [(schema.lower(), table.lower()) for schema, table in names]
    writes = latest_writes(warehouse, AUDIT_SCHEMA, set(keys)) if has_journal and keys else {}
    states = [
        TableState(e, writes[k].state_id if writes else None)
        for e, k in zip(exist, keys, strict=True)
    ]
    if branch_of and branch_of.branch:
        built = warehouse.which_exist([(branch_of.schema_for(s), table) for s, table in names])
        # No recorded result has this id, so the checks of the branch's tables are evaluated anew.
        return [TableState(True, "branch") if b else s for b, s in zip(built, states, strict=True)]
    return states


def deliveries_of(job: Job, target: Target, warehouse: Warehouse) -> list[Delivery]:
    """Return a load's deliveries, oldest first. There are none before its first run."""
    journal = Journal(job, target, warehouse)
    return journal.deliveries() if warehouse.relation_kind(journal.schema, DELIVERIES) else []


def _refusals(job: CommandJob, target: Target, journal: Journal) -> list[ExpectationResult]:
    """Return the checks that fail for the sake of rows which are still unpublished."""
    if job.arguments.verb == "transform":
        from starlake_dagster.engine.transforms.step import refusals_of as of_transform

        return of_transform(journal.writes().latest(writer=target.writer))
    if not (failed := [each for each in journal.deliveries("failed") if each.failed_checks]):
        return []
    from starlake_dagster.engine.loads.reporting import refusals_of

    ((domain, (table,)),) = job.chosen_tables()
    folder, strategy = job.area("ingesting", domain), table.metadata.write_strategy
    waiting = [each for each in failed if job.storage.stat(f"{folder}/{each.name}")]
    overwrites = strategy.type == "OVERWRITE" and not strategy.types
    loaded = journal.deliveries("loaded") if overwrites else ()
    return refusals_of(waiting, loaded, folder, overwrites=overwrites)
