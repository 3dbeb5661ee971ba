"""Puts a table's declared `acl` and `rls` in force, and refuses what a database cannot hold."""

from starlake_dagster.engine.job import Job, Target
from starlake_dagster.errors import ProjectError, errors_in
from starlake_dagster.model.access import access_problems
from starlake_dagster.model.loads import Table
from starlake_dagster.model.tasks import Task
from starlake_dagster.warehouse.interface import Warehouse


def apply_access(job: Job, declared: Table | Task, target: Target, warehouse: Warehouse) -> None:
    """Grant what is declared, and take back what no longer is, within the caller's transaction.

    Each write does this. A step that writes nothing calls it too, so that an edit takes effect.

    Args:
        job: The log and the project.
        declared: The load's table or the transform.
        target: Where the table is. It need not exist.
        warehouse: The connection to that database.
    """
    is_view = isinstance(declared, Task) and declared.makes_view
    problems = access_problems(
        declared.file,
        declared.acl,
        declared.rls,
        declared.attributes,
        engine=warehouse.dialect,
        is_built_in=True,
        is_view=is_view,
    )
    if errors := errors_in(problems):
        raise ProjectError(*errors)
    # A data branch is private to whoever made it.
    acl = () if job.branch else declared.acl
    audit_schema = job.schema_for("audit")
    warehouse.apply_access(target.schema, target.table, acl, declared.rls, audit_schema, job)
    if is_view or declared.rls:
        warehouse.apply_access_to_views(
            target.schema, target.table, audit_schema, job, job.is_project_view
        )
