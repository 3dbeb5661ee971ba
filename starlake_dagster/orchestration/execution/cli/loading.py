"""Runs a load, and judges it: the CLI's exit code 0 does not mean that data was loaded."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from starlake_dagster.engine.ownership import FileOwner, NotTheOwner
from starlake_dagster.errors import RunError
from starlake_dagster.model.command import LoadSummary, RunResult
from starlake_dagster.model.plan import LoadStep
from starlake_dagster.orchestration import tags
from starlake_dagster.orchestration.execution.cli.audit_watch import AuditWatch
from starlake_dagster.orchestration.execution.cli.step_state import StepState
from starlake_dagster.orchestration.execution.invocation import Invocation
from starlake_dagster.orchestration.execution.staging import Staging
from starlake_dagster.orchestration.history.events import Attempt, AttemptOutcome, attempts_since
from starlake_dagster.planning.commands import prints_load_summary
from starlake_dagster.planning.outcomes.audit_verdict import (
    AuditEntry,
    counts_of,
    file_name,
    judge_audited_load,
    names_in,
)
from starlake_dagster.planning.outcomes.decision import Skip
from starlake_dagster.planning.outcomes.load_verdict import (
    LoadCounts,
    LoadVerdict,
    advice_if_rows_were_written,
    judge_load,
    read_load_summary,
)
from starlake_dagster.planning.outcomes.step_traits import replaces_rows

# These say nothing of the table's files.
_BEFORE_THE_FILES = (AttemptOutcome.HELD, AttemptOutcome.ERROR, AttemptOutcome.STARTED)


def run_load(
    call: Invocation,
    step: LoadStep,
    state: StepState,
    run_command: Callable[[], RunResult],
) -> tuple[RunResult, Skip | None]:
    """Stage the table's files and load them. Return a Skip too if there is nothing to record."""
    load = _Load(call, step, state, run_command)
    try:
        return load.run()
    except RunError as error:
        load.explain_failure(error)
        raise
    finally:
        call.details |= load.staging.details()


class _Load:
    def __init__(
        self,
        call: Invocation,
        step: LoadStep,
        state: StepState,
        run_command: Callable[[], RunResult],
    ) -> None:
        self.staging = Staging(call, step)
        self._call, self._step, self._state, self._run_command = call, step, state, run_command
        self._folders = self.staging.folders
        self._loaded_before_failure: list[str] = []
        # Files that the audit table shows as loaded, and that a failure left in `ingesting`.
        self._written_but_stuck: list[str] = []
        last = state.history.latest.get(step.key)
        self._attempts = attempts_since(call.context.instance, call.asset_key, last)

    def run(self) -> tuple[RunResult, Skip | None]:
        staging = self.staging
        self._claim_files()
        staging.consume_ack()
        staging.copy_samples()
        deliveries = staging.deliveries()
        # A staged file must be loaded before another of its name takes its place.
        earlier = self._load() if staging.would_overwrite(deliveries) else None
        for delivery in deliveries:
            staging.stage(delivery)
        result = _combined(earlier, self._load())
        if result.load is None or result.load.files:
            self._warn_of_loss(result)
            return result, None
        return self._after_no_file(result)

    def _claim_files(self) -> None:
        """Refuse the files of another database, where the archive can be seen from here."""
        call, step = self._call, self._step
        if not (step.dag.capabilities.local or "://" in self._folders.archive):
            return
        places = (*self.staging.sources(), self._folders.stage, self._folders.archive)
        try:
            FileOwner.of_step(call.storage, call.location.plan, step).claim(
                has_loaded=lambda: True,
                has_work=lambda: any(map(self.staging.files_if_reachable, places)),
            )
        except NotTheOwner:
            raise
        except RunError as error:  # Dagster need not have access to the folders of the CLI.
            call.info(f"The owner of the files of {step.name} is not checked: {error}")

    def explain_failure(self, error: RunError) -> None:
        """Say what did load, and choose the outcome by which the next attempt knows of this one."""
        call, loaded = self._call, self._loaded_before_failure
        if loaded:
            error.args = (f"{error}\nThese files did load, and stay loaded: {', '.join(loaded)}.",)
            call.details[tags.FILES_LOADED] = call.secrets.mask("\n".join(loaded))
        advice = advice_if_rows_were_written(str(error))
        if self._written_but_stuck and not advice:
            advice = (
                f"The rows of {', '.join(self._written_but_stuck)} are in the table, so do not "
                f"deliver it again. Move it from {self._folders.ingesting} to the archive."
            )
        if advice:
            error.args, error.retryable = (f"{error}\n{advice}",), False
            call.outcome_if_failed = AttemptOutcome.ROWS_WRITTEN
        elif error.started and call.outcome_if_failed is AttemptOutcome.ERROR:
            is_kept = self.staging.files_if_reachable(self._folders.ingesting)
            outcome = AttemptOutcome.FILE_KEPT if is_kept else AttemptOutcome.LOAD_FAILED
            call.outcome_if_failed = outcome

    @cached_property
    def _last_outcome(self) -> AttemptOutcome | None:
        return next((a.outcome for a in self._attempts if a.outcome not in _BEFORE_THE_FILES), None)

    def _load(self) -> RunResult:
        """Run the command once, and return its result with the summary that it gave."""
        waiting = self.staging.staged_files()
        staged = None if waiting is None else [file.name for file in waiting]
        audit = AuditWatch(self._call, self._step)
        try:
            result = self._run_command()
        except RunError as error:
            self._note_what_loaded(error, staged, audit)
            raise
        summary = result.load
        counts = read_load_summary(result.output)
        if summary:
            counts = LoadCounts(summary.files, summary.read, summary.accepted, summary.rejected)
        printed = [file_name(path) for path in counts.files] if counts else None
        entries = audit.new_entries(printed)
        if entries:
            verdict = self._judge_by_audit(entries, result)
            # Rows for only some of the files can show a failure, but not a success.
            expected = printed or [file_name(name) for name in staged or ()]
            if verdict.outcome == "failed" or set(expected) <= set(names_in(entries)):
                return self._apply(verdict, result, counts_of(entries))
        elif counts is None and self._shows_no_file(staged, entries == [], audit):
            counts = LoadCounts(())
        return self._apply(self._judge_by_summary(counts, result, bool(staged)), result, counts)

    def _shows_no_file(
        self, staged: list[str] | None, audit_is_unchanged: bool, audit: AuditWatch
    ) -> bool:
        """Return whether a load that gave no summary can be trusted to have found no file."""
        if staged == [] and not prints_load_summary(self._step.dag.options):
            return True
        # An audit table that has this table's earlier loads would have this one too.
        return not staged and audit_is_unchanged and audit.has_earlier_loads

    def _note_what_loaded(
        self, error: RunError, staged: list[str] | None, audit: AuditWatch
    ) -> None:
        """Find the files that went in before a command failed, since they go in one by one."""
        staging, folders = self.staging, self._folders
        stuck = {file.name for file in staging.files_if_reachable(folders.ingesting)}
        if entries := audit.new_entries() if error.started else None:
            loaded = names_in(entry for entry in entries if entry.is_loaded)
            self._loaded_before_failure += loaded
            self._written_but_stuck = sorted(stuck.intersection(loaded))
        elif stuck:
            left = stuck | {file.name for file in staging.files_if_reachable(folders.stage)}
            self._loaded_before_failure += (name for name in staged or () if name not in left)

    def _judge_by_audit(self, entries: list[AuditEntry], result: RunResult) -> LoadVerdict:
        overwrites = replaces_rows(self._step)
        rows = result.table.row_count if result.table else None
        verdict = judge_audited_load(entries, overwrites=overwrites, row_count=rows)
        if verdict.outcome == "failed" and not overwrites:
            self._loaded_before_failure += names_in(each for each in entries if each.is_loaded)
        return verdict

    def _judge_by_summary(
        self, counts: LoadCounts | None, result: RunResult, saw_files: bool
    ) -> LoadVerdict:
        call, context = self._call, self._call.context
        # A later tick of a schedule is not a retry: it may find nothing, like any other.
        is_retry = call.by_hand or context.retry_number or context.run.parent_run_id
        follows_failure = bool(is_retry and self._last_outcome is AttemptOutcome.LOAD_FAILED)
        if counts is None:
            follows_failure = context.retry_number > 0
        elif not counts.files:
            self._refuse_while_a_file_is_stuck()
        elif counts.accepted and counts.rejected and self._is_overwritten_and_empty(result):
            return LoadVerdict(
                "failed",
                f"The table is empty, though {counts.accepted} row(s) were accepted. Each file "
                "replaces the one before, and the last had no good row. The reasons are in the "
                "table audit.rejected. Deliver a corrected file.",
            )
        return judge_load(
            counts,
            follows_failure=follows_failure,
            saw_files=saw_files,
            overwrites=replaces_rows(self._step),
        )

    def _is_overwritten_and_empty(self, result: RunResult) -> bool:
        is_empty = result.table is not None and result.table.row_count == 0
        return replaces_rows(self._step) and is_empty

    def _apply(
        self, verdict: LoadVerdict, result: RunResult, counts: LoadCounts | None
    ) -> RunResult:
        """Raise for a load that failed. Otherwise return its result, with these counts."""
        if verdict.outcome == "failed":
            rejected = {"rows_rejected": counts.rejected} if counts and counts.rejected else {}
            raise RunError(
                verdict.message, retryable=False, metadata={**result.metadata, **rejected}
            )
        if verdict.outcome == "unverified":
            self._call.details["unverified"] = True
        if verdict.message and verdict.outcome != "no file":
            self._call.warning(verdict.message)
        return replace(result, load=LoadSummary(*counts) if counts else None)

    def _refuse_while_a_file_is_stuck(self) -> None:
        last, ingesting = self._state.last, self._folders.ingesting
        stuck = self.staging.files_if_reachable(ingesting)
        if last and self._last_outcome not in (
            AttemptOutcome.FILE_KEPT,
            AttemptOutcome.ROWS_WRITTEN,
        ):
            # What failed before the table's last success is not what this load is a retry of.
            stuck = [file for file in stuck if file.modified > last.record.timestamp]
        if not stuck:
            return
        advice = (
            f"Unless another run is loading it now, correct it and move it to "
            f"{self.staging.delivery_folder}, or delete it."
        )
        if self._last_outcome is AttemptOutcome.ROWS_WRITTEN:
            self._call.outcome_if_failed = AttemptOutcome.ROWS_WRITTEN
            advice = (
                "Its rows are already in the table, so do not deliver it again. Move it to "
                f"{self._folders.archive}."
            )
        cause = f"No new file was found, and a failed load left {stuck[0].name} in {ingesting}."
        raise RunError(f"{cause} {advice}", retryable=False)

    def _after_no_file(self, result: RunResult) -> tuple[RunResult, Skip | None]:
        """Record what the table holds that Dagster has not heard of, or else record nothing."""
        call, step = self._call, self._step
        has_failed = any(each.outcome is AttemptOutcome.LOAD_FAILED for each in self._attempts)
        if has_failed and self._is_overwritten_and_empty(result):
            raise RunError(
                f"No new file was found, and {step.name} has been empty since a load failed. "
                f"Deliver a corrected file to {self.staging.delivery_folder}.",
                retryable=False,
            )
        if files := tuple(name for each in reversed(self._attempts) for name in each.files_loaded):
            call.info(
                "No new file was found. Recording those that went in before the last failure."
            )
            return replace(result, load=LoadSummary(files)), None
        if reason := self._reason_to_record(result):
            call.info(f"No new file was found. {reason}")
            return result, None
        return result, Skip(*self.staging.why_no_file())

    def _reason_to_record(self, result: RunResult) -> str | None:
        last, table = self._state.last, result.table
        if _may_have_written(self._attempts):
            return "An earlier attempt may have written rows that no run recorded."
        if table and last is None:
            return "The table exists, and no run has recorded it yet."
        if table and last and last.row_count is not None:
            if [name for name, _ in table.columns] != last.columns:
                return "The table's columns have changed."
        return None

    def _warn_of_loss(self, result: RunResult) -> None:
        call, state, name = self._call, self._state, self._step.name
        was_filled = state.last and state.last.row_count
        if was_filled and result.table and result.table.row_count == 0:
            call.warning(f"This delivery has emptied {name}.")
        before = state.last.row_count if state.last else None
        after = result.table.row_count if result.table else None
        was_missing = state.table and not state.table.exists
        if was_missing and before and after is not None and after < before:
            call.warning(
                f"{name} has {after:,} rows, and had {before:,} before its table was lost. Check "
                f"that {self._folders.archive} still holds every delivery."
            )
        if was_missing and result.load and not replaces_rows(self._step):
            archived = self.staging.files_if_reachable(self._folders.archive)
            if len(archived) > len(result.load.files):
                call.warning(
                    f"{name} did not exist, so it lacks the earlier files in "
                    f"{self._folders.archive}. To load those too, deliver them again."
                )


def _may_have_written(attempts: list[Attempt]) -> bool:
    """Return whether a command was launched and never heard of again, or wrote and then failed."""
    started = AttemptOutcome.STARTED
    return any(
        each.outcome is AttemptOutcome.ROWS_WRITTEN
        or (each.outcome is started and (later is None or later.run_id != each.run_id))
        for later, each in pairwise([None, *attempts])
        if each
    )


def _combined(first: RunResult | None, second: RunResult) -> RunResult:
    """Return the results of two loads in a row as one."""
    if first is None or first.load is None or second.load is None:
        return second

    def total(one: int | None, other: int | None) -> int | None:
        return None if one is None or other is None else one + other

    summary = LoadSummary(
        first.load.files + second.load.files,
        total(first.load.read, second.load.read),
        total(first.load.accepted, second.load.accepted),
        total(first.load.rejected, second.load.rejected),
    )
    return replace(second, load=summary, rejected_rows=first.rejected_rows + second.rejected_rows)
