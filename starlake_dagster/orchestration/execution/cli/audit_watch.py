"""Finds the rows that one call of the CLI adds to Starlake's audit table."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from starlake_dagster.model.plan import LoadStep
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.planning.commands import load_args
from starlake_dagster.planning.outcomes.audit_verdict import (
    AuditEntry,
    AuditSnapshot,
    entries_of_attempt,
)
from starlake_dagster.planning.outcomes.blocking_checks import is_checked_in_warehouse

if TYPE_CHECKING:
    from starlake_dagster.runners.warehouse_inspector import WarehouseInspector


class AuditWatch:
    """Made just before a load is launched. It does nothing unless the warehouse is checked."""

    def __init__(self, call: Invocation, step: LoadStep) -> None:
        self._call = call
        self._command = call.location.command(
            step, load_args(step, None), job_id=call.context.run_id
        )
        self._before = self._read()

    @property
    def has_earlier_loads(self) -> bool:
        """Whether the audit table had rows about this table before the load."""
        return bool(self._before and self._before.entries)

    def new_entries(self, files: Collection[str] | None = None) -> list[AuditEntry] | None:
        """Return the rows that the load has added, or None if the audit table cannot tell.

        `files` are the names of the files that the load's summary lists, if it gave one.
        """
        if self._before is None or (after := self._read(self._before)) is None:
            return None
        return entries_of_attempt(
            self._before,
            after,
            job_id=self._command.env["SL_JOB_ID"],
            may_lack_job_id=not self._call.step.dag.capabilities.passes_job_id,
            files=files,
        )

    def _read(self, earlier: AuditSnapshot | None = None) -> AuditSnapshot | None:
        call = self._call
        inspector = warehouse_inspector(call)
        return inspector.audit(self._command, call, earlier) if inspector else None


def warehouse_inspector(call: Invocation) -> "WarehouseInspector | None":
    """Return what reads the warehouse that the step's CLI writes, if Dagster is to read it."""
    if call.step.database_file or not is_checked_in_warehouse(call.step):
        return None
    from starlake_dagster.runners.warehouse_inspector import WarehouseInspector

    inspector = call.tables.inspector(call.step)
    return inspector if isinstance(inspector, WarehouseInspector) else None
