"""Says what became of a load's files."""

from collections.abc import Callable, Sequence

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.loads.attempts import Attempts
from starlake_dagster.engine.loads.book import DeliveryBook
from starlake_dagster.engine.loads.folders import LoadFolders
from starlake_dagster.engine.rejected_rows import REJECTED, RejectedRows
from starlake_dagster.engine.requests import EngineRequest, StepOutcome
from starlake_dagster.errors import first_few
from starlake_dagster.model.command import ExpectationResult, LoadSummary, RejectedRow, RunResult
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile

_REJECTED_ROWS_GIVEN = 100


class LoadReport:
    """Collects the rounds of one attempt at a load, and gives its outcome.

    `is_overtaken` tells whether a failed file could replace the rows of a newer one.
    """

    def __init__(
        self,
        job: Job,
        target: Target,
        folders: LoadFolders,
        request: EngineRequest,
        moves: bool,
        is_overtaken: Callable[[Delivery], bool],
    ) -> None:
        self._job, self._target, self._folders = job, target, folders
        self._request, self._moves, self._is_overtaken = request, moves, is_overtaken
        self.failures: list[str] = []
        self.has_new_columns = False
        self._loaded: list[tuple[StoredFile, Delivery]] = []
        self._failed_now: dict[int, StoredFile] = {}
        self._notes: list[str] = []
        self._took_a_file = self._rebuilt = False

    def add(self, attempts: Attempts, withdrawn: Sequence[Delivery]) -> None:
        """Take in what one round has done."""
        self._loaded = attempts.replayed if attempts.rebuilt else self._loaded
        self._loaded = [*self._loaded, *attempts.loaded]
        self._took_a_file |= bool(attempts.loaded)
        self._rebuilt |= attempts.rebuilt
        new = (pair for pair in attempts.failed if pair[0].name not in attempts.retried)
        self._failed_now |= {delivery.number: file for file, delivery in new}
        if names := [each.name for each in attempts.repeated]:
            self._notes.append(f"Recorded and not added, being loaded already: {first_few(names)}.")
        self.note_withdrawn(withdrawn)

    def note_withdrawn(self, deliveries: Sequence[Delivery]) -> None:
        """Have the outcome name deliveries that were withdrawn."""
        if names := [each.label for each in deliveries]:
            self._notes.append(f"Withdrawn: {first_few(names)}.")

    def outcome(self, book: DeliveryBook, held: HeldTable) -> StepOutcome:
        """Return the outcome, which still lacks the table's description and its checks."""
        failed, loaded = book.with_fate("failed"), book.with_fate("loaded")
        latest = loaded[-1].loaded_at if loaded else 0.0
        # A load that failed must not turn green merely because its retry found nothing to do.
        fatal = [
            each
            for each in failed
            if each.number in self._failed_now
            or (each.loaded_at > latest and not self._took_a_file)
        ]
        messages = {each.number: self._failure(each) for each in failed}
        for each in (each for each in failed if each not in fatal):
            self._job.warning(messages[each.number])
        failures = [*self.failures, *(messages[each.number] for each in fatal)]
        counted = [*(each for _, each in self._loaded), *fatal]
        accepted, rejected = (sum(getattr(e, n) for e in counted) for n in ("accepted", "rejected"))
        paths = tuple(file.path for file, _ in self._loaded)
        has_written = self._took_a_file or self._rebuilt or self.has_new_columns
        return StepOutcome(
            "refused" if failures else "written" if has_written else "skipped",
            "\n".join(filter(None, [" ".join(self._notes), *failures])),
            result=RunResult(
                load=LoadSummary(paths, accepted + rejected, accepted, rejected),
                rejected_rows=self._rejected_rows(counted, held),
            ),
            from_scratch=self._rebuilt,
            findings=(*messages.values(), *self._lost_rows(loaded, held)),
            deliveries=tuple(book.all),
            has_failed_file=bool(failed) and self._moves,
        )

    def _failure(self, delivery: Delivery) -> str:
        file = self._failed_now.get(delivery.number)
        path = file.path if file else f"{self._folders.ingesting}/{delivery.name}"
        what = "was not loaded" if file else "failed in an earlier load"
        parts = [f"{path} {what}: {delivery.failure}"]
        if self._moves:
            parts.append(self._folders.advice_for(delivery.name, self._request.delivery_folder))
        if self._moves and self._is_overtaken(delivery):
            parts.append(
                "It is not tried again by itself, since it could replace newer rows. A correction "
                "counts as the newest delivery, so leave out of it the rows that later files have "
                "replaced. If they have replaced all of them, remove the file."
            )
        return " ".join(parts)

    def _lost_rows(self, loaded: Sequence[Delivery], held: HeldTable) -> list[str]:
        """Tell of the rows that the latest write has left out."""
        entries = [each for each in held.writes.entries if each.writer == self._target.writer]
        written = [each for each in entries if each.outcome == "written"]
        if not (recent := [each for _, each in self._loaded]) and written:
            count, recent = written[0].accepted + written[0].rejected, []
            for each in reversed(loaded):
                if count > 0:
                    recent.append(each)
                    count -= each.accepted + each.rejected
        found = []
        if bad := [each for each in recent if each.rejected]:
            found.append(
                f"{sum(e.rejected for e in bad):,} row(s) of {first_few([e.name for e in bad])} "
                f"were rejected. They are in {held.journal.schema}.{REJECTED}."
            )
        if old := [each for each in recent if each.ignored]:
            found.append(
                f"{sum(e.ignored for e in old):,} row(s) of {first_few([e.name for e in old])} "
                "were ignored, because the table has a newer row for their key."
            )
        return found

    def _rejected_rows(
        self, counted: Sequence[Delivery], held: HeldTable
    ) -> tuple[RejectedRow, ...]:
        stored, rows = RejectedRows(self._job, self._target, held.warehouse), list[RejectedRow]()
        ordered = sorted(counted, key=lambda each: each.fate != "failed")
        for name in dict.fromkeys(each.name for each in ordered if each.rejected):
            if room := _REJECTED_ROWS_GIVEN - len(rows):
                rows += stored.first_of(name, room)
        mask = self._job.secrets.mask
        return tuple(
            r._replace(reason=mask(r.reason), record=r.record and mask(r.record)) for r in rows
        )


def refusals_of(
    failed: Sequence[Delivery], deliveries: Sequence[Delivery], folder: str, *, overwrites: bool
) -> list[ExpectationResult]:
    """Return a failure for each check that a delivery which waits in `folder` would break.

    Where each file replaces the table, one that a later file has overtaken no longer matters.
    """
    last = max((each.number for each in deliveries if each.fate == "loaded"), default=0)
    waiting = [each for each in failed if not (overwrites and each.number < last)]
    results = {}
    for each in waiting:
        for call, detail in each.failed_checks.items():
            text = (
                f"Delivery {each.number}, {each.name}, would break it, so nothing of that file was "
                f"published. {detail} Deliver the corrected file, or remove it from {folder}."
            )
            paths = tuple(f"{folder}/{e.name}" for e in waiting if call in e.failed_checks)
            results[call] = ExpectationResult(call, False, text, refused_files=paths)
    return list(results.values())
