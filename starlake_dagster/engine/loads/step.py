"""The step of a load: settles what earlier loads left, and then takes the waiting files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from starlake_dagster.engine.held_table import HeldTable, outcome_of
from starlake_dagster.engine.job import Job
from starlake_dagster.engine.loads.archive import Archive
from starlake_dagster.engine.loads.attempts import Attempts
from starlake_dagster.engine.loads.batches import BatchFault, BatchWriter, FileChanged, rules_digest
from starlake_dagster.engine.loads.book import DeliveryBook
from starlake_dagster.engine.loads.folders import LoadFolders
from starlake_dagster.engine.loads.reporting import LoadReport, refusals_of
from starlake_dagster.engine.publishing import ChecksFailed
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.engine.staging import require_readable, stage_files
from starlake_dagster.engine.tables import WritableTable
from starlake_dagster.errors import Problem, ProjectError, RunError, first_few
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.plan import LoadStep, dotted
from starlake_dagster.planning.code_versions import code_version
from starlake_dagster.planning.outcomes.decision import Blocked, Decision, Run, decide
from starlake_dagster.planning.outcomes.increments import IncrementPlanner
from starlake_dagster.planning.outcomes.redelivery import deliveries_to_withdraw, lost_deliveries
from starlake_dagster.planning.outcomes.requests import TableCondition, TableFacts
from starlake_dagster.planning.outcomes.step_traits import replaces_rows
from starlake_dagster.sql.column_types import UnknownType, column_type

# Under these, an old file that is loaded after newer ones replaces none of their rows.
_ANY_ORDER = ("APPEND", "UPSERT_BY_KEY_AND_TIMESTAMP")


class LoadRun:
    """One attempt at a load.

    It goes in rounds, each under the table's lock. A round archives the files that the one before
    has committed, and then loads files of different names. The last round loads nothing.
    """

    _held: HeldTable
    _book: DeliveryBook
    _archive: Archive

    def __init__(
        self, step: LoadStep, request: EngineRequest, job: Job, planner: IncrementPlanner
    ) -> None:
        self._step, self._request, self._job, self._planner = step, request, job, planner
        self._domain, self._table = job.load_source(step)
        require_readable([self._table])
        self.target = job.load_target(self._domain, self._table)
        self._folders = LoadFolders(job, self._domain, self._table)
        self._owns_files = job.owns_files(self.target)
        self._moves_files = self._owns_files and request.files_in_place is None
        self._report = LoadReport(
            job, self.target, self._folders, request, self._moves_files, self._is_overtaken
        )
        self._digest = rules_digest(job, self._table)
        # The files that this attempt has seen waiting, and has not taken yet.
        self._landed: Sequence[StoredFile] | None = None
        self._staged: list[StoredFile] = []

    def without_database(self) -> StepOutcome | None:
        """Return the outcome if it is clear with no DuckDB file yet, so that none is created."""
        folders, request = self._folders, self._request
        decision = decide(self._step, TableFacts(), request)
        if not isinstance(decision, Run):
            return outcome_of(decision)
        archived = Archive(self._job, self._domain, self._table).compare([]).deliveries
        waiting = [*request.landed_files(False), *(request.files_in_place or ())]
        waiting += [*folders.files_in(folders.ingesting), *folders.files_in(folders.stage)]
        self._claim_files(has_loaded=False, has_work=lambda: bool(waiting))
        if request.dry_run:
            return _planned(waiting, rebuilds=bool(archived))
        if waiting or archived or request.withdraw or self._was_seen_loaded():
            return None
        request.landed_files(self._owns_files)  # An ack with no files is used up all the same.
        return None if folders.files_in(folders.stage) else StepOutcome("skipped")

    def carry_out(self, held: HeldTable) -> StepOutcome:
        """Decide under the table's lock, and load all that waits."""
        self._held, is_first = held, True
        while True:
            with held.hold():
                facts, run = self._open(), None
                if is_first:
                    has_loaded = held.exists or bool(self._saved)
                    self._claim_files(has_loaded=has_loaded, has_work=self._has_work)
                    if not isinstance(decision := self._decide(facts), Run):
                        return outcome_of(decision)
                    if self._request.dry_run:
                        planned = _planned(self._all_waiting(), rebuilds=self._rebuilds(decision))
                        planned.findings = self._report.outcome(self._book, held).findings
                        return planned
                    run = decision
                if not self._round(run):
                    outcome = self._report.outcome(self._book, self._held)
                    failed = self._book.with_fate("failed")
                    refusals = refusals_of(
                        failed,
                        self._book.all,
                        self._folders.ingesting,
                        overwrites=replaces_rows(self._step),
                    )
                    return held.finish(outcome, refusals)
            is_first = False

    def _claim_files(self, *, has_loaded: bool, has_work: Callable[[], bool]) -> None:
        if self._moves_files:
            self._job.file_owner(self._domain, self._table, self.target).claim(
                has_loaded=lambda: has_loaded or self._was_seen_loaded(),
                has_work=lambda: not self._request.dry_run and has_work(),
            )

    def _has_work(self) -> bool:
        return self._held.exists or bool(self._all_waiting())

    def _open(self) -> TableFacts:
        """Read the deliveries, and compare the table and its journal with the archive."""
        held = self._held
        self._archive = Archive(self._job, self._domain, self._table)
        saved = held.journal.deliveries()
        keeps_files, known, is_ahead = self._job.application.archive, list[Delivery](), False
        if self._owns_files or keeps_files:
            known, is_ahead = self._archive.compare(saved if self._owns_files else [])
        self._saved, self._book = saved, DeliveryBook(held.journal, saved, known)
        facts = replace(held.facts(), keeps_files=keeps_files)
        if not self._owns_files:
            return replace(facts, condition=TableCondition.AS_RECORDED)
        if not held.exists and (self._book.with_fate("loaded") or self._was_seen_loaded()):
            return replace(facts, condition=TableCondition.MISSING)
        if is_ahead and facts.condition is TableCondition.AS_RECORDED:
            lost = () if keeps_files else lost_deliveries(saved, known)
            return replace(facts, condition=TableCondition.ROLLED_BACK, lost_deliveries=lost)
        return facts

    def _was_seen_loaded(self) -> bool:
        return self._owns_files and self._request.earlier_runs().made_table

    def _decide(self, facts: TableFacts) -> Decision:
        request = self._request
        self._withdraw = deliveries_to_withdraw(request.withdraw, self._book.all, self._step.name)
        if facts.lost_deliveries and self._gives_up(facts.lost_deliveries):
            facts = replace(facts, condition=TableCondition.AS_RECORDED)
        if self._withdraw and facts.earlier_writers:
            if facts.condition is not TableCondition.REMADE_BY_OTHER_WRITER:
                return Blocked(
                    f"{dotted(facts.earlier_writers[0])} writes the table of {self._step.name} "
                    "first. Give it a full refresh, and then withdraw the delivery."
                )
        if self._withdraw or (not self._owns_files and self._has_other_files()):
            request = replace(request, full_refresh=True)
        is_lost = facts.condition in (TableCondition.MISSING, TableCondition.ROLLED_BACK)
        if is_lost and replaces_rows(self._step) and self._all_waiting():
            request = replace(request, full_refresh=True)  # The new file is all that it needs.
        return decide(self._step, facts, request)

    def _gives_up(self, lost: Sequence[Delivery]) -> bool:
        """Withdraw the deliveries that a restore has lost, if just those are asked for.

        The table has none of their rows, so it need not be made anew.
        """
        if {each.number for each in self._withdraw} != {each.number for each in lost}:
            return False
        self._book.put(lost, fate="withdrawn")
        self._report.note_withdrawn(lost)
        self._withdraw = []
        return True

    def _rebuilds(self, decision: Run | None) -> bool:
        return bool(decision and (decision.from_scratch or self._withdraw))

    def _round(self, decision: Run | None) -> bool:
        """Load the next files. Return whether another round must follow."""
        report, rebuild = self._report, self._rebuilds(decision)
        if not self._owns_files and not rebuild:
            self._book = DeliveryBook(self._held.journal, self._saved, self._saved)
            return False
        files: Sequence[StoredFile] = ()
        try:
            files, retried = self._take_files(is_first=decision is not None)
            if not (files or rebuild):
                self._tidy_up(is_first=decision is not None)
                return False
            attempts = self._attempts(retried)
            if self._moves_files:
                files = [self._folders.moved(file, self._folders.ingesting) for file in files]
            gone = [*self._withdraw, *self._beyond_recall(attempts, files)] if rebuild else []
            withdraw = list({each.number: each for each in gone}.values())
            anew = bool(decision and decision.remake)
            attempts.run(files, rebuild=rebuild, anew=anew, withdraw=withdraw)
        except (ChecksFailed, BatchFault) as error:
            advice = self._advice_on_withdrawing() if isinstance(error, ChecksFailed) else ""
            report.failures.append(f"{self.target.label} is left as it was. {error}{advice}")
            return False
        except (RunError, OSError, MemoryError) as error:
            raise self._halt(files, error) from None
        report.add(attempts, withdrawn=withdraw if self._owns_files else ())
        return self._owns_files

    def _advice_on_withdrawing(self) -> str:
        """Say what to do when the deliveries that a withdrawal leaves would break a check."""
        if not self._withdraw:
            return ""
        remaining = [each.label for each in self._book.loaded_without(self._withdraw)[::-1]]
        others = (
            f" From the latest back, the deliveries that would remain are {first_few(remaining)}. "
            "Withdraw those that break the check in the same run, or deliver what is missing."
        )
        anyway = " To withdraw all the same, use the run config ignore_failed_checks: true."
        return others * bool(remaining) + anyway

    def _take_files(self, *, is_first: bool) -> tuple[list[StoredFile], dict[str, Delivery]]:
        """Return this round's files in order, and the entries of those that have failed before."""
        folders, request, failures = self._folders, self._request, self._report.failures
        if not self._owns_files:
            return folders.loadable(self._all_waiting(), failures), {}
        left = folders.settle(self._book, self._archive)
        if request.files_in_place is not None:
            self._staged = [f for f in request.files_in_place if is_first] or self._staged
            left = []
        elif is_first or self._landed:
            landed = request.landed_files(True) if is_first else self._landed or ()
            before = set() if is_first else set(folders.files_in(folders.stage)) - set(self._staged)
            self._landed = stage_files(self._job, self._domain, self._table, landed, folders.stage)
            staged = [file for file in folders.files_in(folders.stage) if file not in before]
            self._staged = folders.loadable(staged, failures)
        waiting = {file.name for file in self._staged}
        repaired = {
            each.group
            for each in self._book.all
            if each.group
            and (each.fate == "removed" or (each.fate == "failed" and each.name in waiting))
        }
        retried = {
            file.name: failed
            for file, failed in left
            if failed and is_first and file.name not in waiting
            if self._gets_another_try(failed, is_repaired=failed.group in repaired)
        }
        unwritten = [f for f, failed in left if f.name in retried or (is_first and not failed)]
        chosen = {file.name: file for file in folders.loadable(unwritten, failures)}
        later: list[StoredFile] = []
        for file in self._staged:
            if later or file.name in chosen:
                later.append(file)
            else:
                chosen[file.name] = file
        self._staged = later
        for file, failed in left:
            if failed and file.name in chosen and file.name not in retried:
                self._make_way(file, failed)
        return list(chosen.values()), retried

    def _make_way(self, file: StoredFile, failed: Delivery) -> None:
        """Give up a failed file for the next one of its name, which counts as its correction.

        The archive keeps it, since a sender who always uses one name may have sent other rows.
        """
        self._book.put([failed], fate="removed")
        if self._job.application.archive:
            self._job.warning(
                f"{file.name} is taken for the correction of the failed delivery {failed.number}, "
                f"whose file is now {self._archive.keep_refused(file)}. If that one has rows of "
                "its own, correct it and deliver it again."
            )

    def _all_waiting(self) -> list[StoredFile]:
        """Return the files that wait, without moving any."""
        if self._request.files_in_place is not None:
            return list(self._request.files_in_place)
        staged = self._folders.files_in(self._folders.stage)
        return [*staged, *self._request.landed_files(False)]

    def _has_other_files(self) -> bool:
        """Tell whether files that are read in place are no longer those that the table holds."""
        archived = [(each.name, each.loaded_at) for each in self._book.with_fate("loaded")]
        waiting = [(file.name, file.modified) for file in self._all_waiting()]
        held = {(each.name, at) for each in self._saved for at in (each.loaded_at, each.modified)}
        last = self._held.writes.latest("written", writer=self.target.writer)
        is_current = last and last.code_version == self._version and self._held.exists
        counted = [each for each in self._saved if each.fate in ("loaded", "repeated")]
        is_same = len(counted) == len([*waiting, *archived, *self._book.with_fate("repeated")])
        return not (is_current and is_same and held >= {*archived, *waiting})

    def _gets_another_try(self, failed: Delivery, *, is_repaired: bool) -> bool:
        """Tell whether a failed file is read again, although it is as it was.

        A check may depend on other files and tables, and any other failure on the metadata.
        `is_repaired` says that another file of its group has been corrected or removed.
        """
        is_promising = is_repaired or failed.failed_checks or self._request.publish_anyway
        if not (is_promising or failed.rules_digest != self._digest):
            return False
        return not self._is_overtaken(failed)

    def _is_overtaken(self, failed: Delivery) -> bool:
        """Tell whether a newer file has loaded, whose rows this one could replace."""
        strategy = self._table.metadata.write_strategy
        if strategy.type in _ANY_ORDER and not strategy.types:
            return False
        return any(each.number > failed.number for each in self._book.with_fate("loaded"))

    def _beyond_recall(self, attempts: Attempts, files: Sequence[StoredFile]) -> list[Delivery]:
        """Return all the deliveries if new files start a table of which nothing is left.

        That is so when it has neither their rows nor their files.
        """
        held, loaded = self._held, self._book.with_fate("loaded")
        if not loaded or attempts.replay.has_any_file(loaded):
            return []
        name = held.warehouse.name(self.target.schema, self.target.table)
        if self._owns_files and (not files or (held.exists and held.warehouse.has_rows(name))):
            return []
        return [*loaded, *self._book.with_fate("replaced")]

    def _tidy_up(self, *, is_first: bool) -> None:
        """Record what was noticed of the files, and add the columns that are newly declared."""
        held = self._held
        if not (self._book.has_changes or (is_first and held.exists)):
            return
        with held.warehouse.transaction():
            self._book.save()
            held.keep_access(self._table)
            if is_first and held.exists and self._add_declared_columns():
                held.writes = held.journal.add_write(held.writes, **self._entry)
                self._report.has_new_columns = True

    def _add_declared_columns(self) -> bool:
        warehouse, types = self._held.warehouse, self._job.reader.types
        table = WritableTable(warehouse, self.target, self._job)
        try:
            declared = dict(
                warehouse.stored_column(each.final_name, column_type(each, types, "duckdb"))
                for each in self._table.attributes
                if not each.ignore
            )
        except UnknownType as error:
            raise ProjectError(Problem(self._table.file, str(error))) from None
        before = len(table.columns)
        if before:
            table.add_columns(declared)
        return len(table.columns) > before

    def _attempts(self, retried: dict[str, Delivery]) -> Attempts:
        attempts = Attempts(
            self._held,
            self._table,
            self._book,
            self._archive,
            self._writer,
            self._folders.ingesting,
            digest=self._digest,
            entry=self._entry,
            notes_times=self._planner.may_be_filtered(self._step),
        )
        attempts.retried = retried
        return attempts

    def _halt(self, files: Sequence[StoredFile], error: Exception) -> Exception:
        """Stop at a fault of the machine, so that no newer file overtakes these."""
        if isinstance(error, RunError) and not error.retryable:
            return error
        if isinstance(error, FileChanged) and self._moves_files:
            for file in (each for each in files if not self._job.storage.is_unchanged(each)):
                if not self._job.storage.stat(f"{self._folders.stage}/{file.name}"):
                    self._folders.moved(file, self._folders.stage)
        cause = (str(error) or "out of memory").rstrip(".")
        names = f" at {first_few([file.name for file in files])}" if files else ""
        return RunError(
            f"The load of {self.target.label} stopped{names}: {cause}. "
            "Nothing is lost. Run the load again, and it goes on from there."
        )

    @cached_property
    def _writer(self) -> BatchWriter:
        return BatchWriter(self._job, self._table, self.target, self._held.warehouse)

    @cached_property
    def _version(self) -> str:
        return code_version(self._planner.plan.project, self._step)

    @property
    def _entry(self) -> dict[str, str | None]:
        return {"run_id": self._request.run_id, "code_version": self._version}


def _planned(waiting: Sequence[StoredFile], *, rebuilds: bool) -> StepOutcome:
    """Return what a dry run says."""
    parts = ["It is made anew from its archive."] * rebuilds
    parts += [f"It loads {first_few([file.name for file in waiting])}."] * bool(waiting)
    return StepOutcome("written" if parts else "skipped", " ".join(parts) or "No new file waits.")
