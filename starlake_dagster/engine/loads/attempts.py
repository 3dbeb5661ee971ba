"""Writes the files that a load has taken: all together, or else the good ones one by one."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from starlake_dagster.engine.held_table import HeldTable
from starlake_dagster.engine.loads.archive import Archive, is_archived
from starlake_dagster.engine.loads.batches import Batch, BatchFault, BatchWriter, content_hash
from starlake_dagster.engine.loads.book import DeliveryBook
from starlake_dagster.engine.loads.rebuilding import Replay
from starlake_dagster.engine.publishing import ChecksFailed
from starlake_dagster.engine.tables import WritableTable
from starlake_dagster.errors import refusal
from starlake_dagster.model.deliveries import Delivery
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Table
from starlake_dagster.planning.outcomes.redelivery import (
    Meaning,
    meaning_of,
    unclear_message,
    why_unreplaceable,
)
from starlake_dagster.warehouse.errors import QueryError


class Attempts:
    """One round of a load, which holds the table. The files of a round have different names.

    Args:
        entry: The fields that each of its entries in the journal has.
        notes_times: Whether to record the range of times that it adds, for incremental readers.
    """

    def __init__(
        self,
        held: HeldTable,
        table: Table,
        book: DeliveryBook,
        archive: Archive,
        writer: BatchWriter,
        ingesting: str,
        *,
        digest: str,
        entry: Mapping[str, str | None],
        notes_times: bool,
    ) -> None:
        self._held, self._table, self._book, self._archive = held, table, book, archive
        self._job, self._writer, self._digest = held.job, writer, digest
        self._entry, self._notes_times = entry, notes_times
        self.replay = Replay(held.job, table, held.target, archive, writer, ingesting)
        # By name, the entries of the files that have failed before, and are tried again.
        self.retried: dict[str, Delivery] = {}
        # What became of the files, and those that a rebuild read from the archive.
        self.loaded: list[tuple[StoredFile, Delivery]] = []
        self.repeated: list[Delivery] = []
        self.failed: list[tuple[StoredFile, Delivery]] = []
        self.replayed: list[tuple[StoredFile, Delivery]] = []
        self.rebuilt = False

    def run(
        self,
        files: Sequence[StoredFile],
        *,
        rebuild: bool,
        anew: bool,
        withdraw: Sequence[Delivery],
    ) -> None:
        """Load files. With `rebuild`, the archived ones come first, into a new table if `anew`.

        ChecksFailed is raised if a rebuild itself would break a check. Nothing is then changed.
        """
        self._writer.start()
        for name in (name for name, each in self.retried.items() if each.rejected):
            self._writer.rejected.delete_last_of(name)
        batches = list(self._batches(files, withdraw))
        if _is_alone(batches, rebuild) and self._publish_in_one_pass(batches[0]):
            batches = []
        with self._writer.expecting([file for batch in batches for file in batch.files]):
            batches = self._read(batches, rebuild)
        if rebuild or len(batches) > 1:
            try:
                self._publish(batches, rebuild=rebuild, anew=anew, withdraw=withdraw)
                batches = []
            except (ChecksFailed, BatchFault):
                if rebuild and not batches:
                    raise
                if rebuild:
                    self._publish([], rebuild=True, anew=anew, withdraw=withdraw)
        for batch in batches:
            try:
                self._publish([batch])
            except ChecksFailed as error:
                self._fail(batch, f"nothing of it was published. {error}", checks=error.failures)
            except BatchFault as fault:
                self._fail(batch, fault.cause)
        self._record_the_rest()

    def _batches(
        self, files: Sequence[StoredFile], withdraw: Sequence[Delivery]
    ) -> Iterator[Batch]:
        """Number the files, leave out those that are repeated, and group the others.

        A delivery that is being withdrawn no longer counts, so no file repeats or corrects it.
        """
        job, book, writer = self._job, self._book, self._writer
        loaded = book.loaded_without(withdraw)
        taken = {each.path for each in book.all if is_archived(each)}
        setting, batches = self._table.metadata.sink.options.get("redelivery"), []
        names = {each.name for each in loaded}
        for file in files:
            delivery = book.new(
                file,
                self._archive.free_path(file.name, taken),
                # Reading the file hashes it, unless that is needed first.
                content_hash=content_hash(job, file) if file.name in names else None,
                strategy=writer.chosen_strategy(file),
                rules_digest=self._digest,
            )
            batch = Batch([file], [delivery])
            meaning: Meaning = "add"
            if file.name in names:
                loaded = [self._hashed(e) if e.name == file.name else e for e in loaded]
                strategy = delivery.strategy or self._table.metadata.write_strategy.type
                meaning = meaning_of(
                    delivery,
                    loaded,
                    strategy=strategy,
                    setting=setting,
                    is_grouped=job.application.grouped,
                )
            namesakes = (
                [each for each in loaded if each.name == file.name] if meaning != "add" else []
            )
            if meaning == "repeat":
                job.warning(
                    f"{file.name} has been loaded before, byte for byte. It is not added again."
                )
                self.repeated.append(replace(delivery, fate="repeated"))
            elif objection := self._objection_to(meaning, namesakes):
                # Without a digest it is judged at each load, since a withdrawal may settle it.
                batch.deliveries = [replace(delivery, rules_digest=None)]
                self._fail(batch, objection)
            else:
                batch.replaces = namesakes
                batches.append(batch)
                loaded.append(delivery)
        if not job.application.grouped:
            yield from batches
            return
        for _, alike in groupby(batches, lambda batch: batch.deliveries[0].strategy):
            parts = list(alike)
            group = uuid.uuid4().hex[:12] if len(parts) > 1 else None
            deliveries = [replace(part.deliveries[0], group=group) for part in parts]
            replaces = [each for part in parts for each in part.replaces]
            yield Batch([part.files[0] for part in parts], deliveries, replaces)

    def _objection_to(self, meaning: Meaning, namesakes: Sequence[Delivery]) -> str | None:
        """Return why a file with the name of earlier deliveries cannot be loaded, if it cannot."""
        if meaning == "unclear":
            return unclear_message(namesakes, self._table.file)
        if meaning != "replace":
            return None
        facts, keeps_files = self._held.facts(), self._job.application.archive
        other_writers = (*facts.earlier_writers, *facts.unordered_writers)
        return why_unreplaceable(namesakes[-1], keeps_files, other_writers)

    def _hashed(self, delivery: Delivery) -> Delivery:
        """Return a delivery with its hash, which is taken from its archived file if it has none."""
        file = None if delivery.content_hash else self._archive.file_of(delivery)
        return replace(delivery, content_hash=content_hash(self._job, file)) if file else delivery

    def _read(self, batches: Sequence[Batch], rebuild: bool) -> list[Batch]:
        good = []
        for batch in batches:
            try:
                self._writer.read(batch, alone=_is_alone(batches, rebuild))
                good.append(batch)
            except BatchFault as fault:
                self._fail(batch, fault.cause, culprit=fault.file)
        return good

    def _publish_in_one_pass(self, batch: Batch) -> bool:
        """Try to write a large file as it is read. Whatever stops that, reading it will explain."""
        with suppress(BatchFault, ChecksFailed), self._writer.in_one_pass(batch) as found:
            if found:
                unread, warnings = found
                self._publish([unread])
                self._job.info(f"Loaded {batch.files[0].name} into {self._held.target.label}")
                for warning in warnings:
                    self._job.warning(warning)
                return True
        return False

    def _publish(
        self,
        batches: Sequence[Batch],
        *,
        rebuild: bool = False,
        anew: bool = False,
        withdraw: Sequence[Delivery] = (),
    ) -> None:
        """Write batches in one transaction, after all that the archive has if that is needed."""
        held, book, writer = self._held, self._book, self._writer
        replaced = [each for batch in batches for each in batch.replaces]
        if replaced and not rebuild:
            rebuild = anew = True
        gone = {each.number for each in (*withdraw, *replaced)}
        kept = [e for e in book.loaded_without(withdraw) if e.number not in gone] if rebuild else []
        was_replaced = {each.number for each in book.with_fate("replaced")} if rebuild else ()
        revived = [each for each in kept if each.number in was_replaced]
        archived = self.replay.batches(kept, batches) if rebuild else []
        everything = [*archived, *batches]
        if not everything and anew and self._has_had_table(withdraw):
            everything = [
                writer.empty_batch(Delivery(number=0, path="", loaded_at=book.next_moment()))
            ]

        def write() -> None:
            before = self._count_rows(exactly=rebuild)
            writer.write(everything, anew=anew)
            if before and (now := self._count_rows(exactly=rebuild)) < before:
                self._report_loss(before, now, batches, rebuild=rebuild, on_purpose=bool(gone))

        def record(_: None, excused: Mapping[str, str]) -> None:
            deliveries = [each for batch in (*archived, *batches) for each in batch.deliveries]
            book.put(withdraw, fate="withdrawn")
            book.put(revived)
            book.put(replaced, fate="replaced")
            book.put(deliveries)
            book.discard(
                self.retried[f.name] for b in batches for f in b.files if f.name in self.retried
            )
            book.save()
            if rebuild:
                writer.rejected.delete_all_of({e.name for e in (*deliveries, *withdraw)})
            writer.keep_rejected_rows(deliveries)
            if everything:
                is_addition = self._notes_times and not rebuild
                held.writes = held.journal.add_write(
                    held.writes,
                    created=anew or not held.exists,
                    rebuilt=rebuild,
                    accepted=sum(each.accepted for each in deliveries),
                    rejected=sum(each.rejected for each in deliveries),
                    added_times=writer.added_times(batches) if is_addition else None,
                    failed_checks=excused,
                    **self._entry,
                )
            writer.require_unchanged(file for batch in batches for file in batch.files)

        snapshot, writes = book.snapshot(), held.writes
        try:
            held.publisher.publish(write, record, is_checked=bool(everything))
        except (QueryError, ChecksFailed) as error:
            book.restore(snapshot)
            held.writes = writes
            if isinstance(error, ChecksFailed):
                raise
            raise BatchFault(writer.cause_of(error)) from None
        for each in revived:
            self._job.warning(
                f"Delivery {each.label} counts again, since its correction is withdrawn. To take "
                f"it out too, use the run config withdraw: [{each.number}]."
            )
        held.exists |= bool(everything)
        self.rebuilt |= rebuild and bool(everything)
        self.loaded += _pairs(batches)
        self.replayed = _pairs(archived) if rebuild else self.replayed
        self.replay.unarchived |= {each.number: file for file, each in self.loaded}

    def _has_had_table(self, withdraw: Sequence[Delivery]) -> bool:
        """Tell whether a rebuild with no deliveries leaves an empty table, and not none at all."""
        is_emptied = bool(withdraw or self._book.with_fate("withdrawn"))
        return self._held.exists or (is_emptied and self._job.owns_files(self._held.target))

    def _count_rows(self, *, exactly: bool) -> int:
        held = self._held
        strategy = self._table.metadata.write_strategy
        if not held.exists or not (exactly or "OVERWRITE" in (strategy.type, *strategy.types)):
            return 0
        table = WritableTable(held.warehouse, held.target, self._job)
        return table.count_rows(at_most=None if exactly else 1)

    def _report_loss(
        self, before: int, now: int, batches: Sequence[Batch], *, rebuild: bool, on_purpose: bool
    ) -> None:
        """Say that the table has lost rows, or refuse if the archive may be incomplete."""
        held, label = self._held, self._held.target.label
        if rebuild and not held.writes.number(created=True) and held.job.owns_files(held.target):
            first = "Give it a full refresh before you take anything out. " * on_purpose
            raise refusal(
                f"Making {label} anew would take it from {before} rows to {now}. The table is "
                "older than the journal of writes, and its archive may have kept only the last "
                f"file of each name. {first}If fewer rows are right, drop the table and refresh it."
            )
        cause = "the rebuild" if rebuild else batches[-1].files[-1].name
        change = f"goes from {before} rows to {now}" if now else "is emptied"
        (self._job.info if on_purpose else self._job.warning)(f"{label} {change} by {cause}.")

    def _fail(
        self,
        batch: Batch,
        cause: str,
        *,
        culprit: StoredFile | None = None,
        checks: Mapping[str, str] | None = None,
    ) -> None:
        for file, delivery in zip(batch.files, batch.deliveries, strict=True):
            is_innocent = culprit and file != culprit
            failure = (
                f"it is grouped with {culprit.name}, and waits until that is corrected or removed."
                if culprit and is_innocent
                else cause
            )
            failed = replace(
                delivery,
                path=file.name,
                fate="failed",
                failure=failure,
                failed_checks=checks or {},
                accepted=0,
                ignored=0,
            )
            self.failed.append((file, failed))

    def _record_the_rest(self) -> None:
        """Record the files that failed or were repeated, which no write has done."""
        held, book = self._held, self._book
        book.put(self.repeated)
        book.discard(self.retried[each.name] for each in self.repeated if each.name in self.retried)
        for index, (file, delivery) in enumerate(self.failed):
            # It has failed at the end of this round, or else when it first did.
            earlier = self.retried.get(file.name) or replace(delivery, loaded_at=book.next_moment())
            self.failed[index] = (
                file,
                replace(delivery, number=earlier.number, loaded_at=earlier.loaded_at),
            )
        book.put(each for _, each in self.failed)
        if not (book.has_changes or self.failed):
            return
        with held.warehouse.transaction():
            is_news = book.has_changes
            book.save()
            self._writer.keep_rejected_rows(each for _, each in self.failed)
            checks = {c: d for _, each in self.failed for c, d in each.failed_checks.items()}
            if checks and is_news:
                held.writes = held.journal.add_write(
                    held.writes, outcome="refused", failed_checks=checks
                )


def _is_alone(batches: Sequence[Batch], rebuild: bool) -> bool:
    """Tell whether one file is all that will be read before the write."""
    return len(batches) == 1 == len(batches[0].files) and not (rebuild or batches[0].replaces)


def _pairs(batches: Sequence[Batch]) -> list[tuple[StoredFile, Delivery]]:
    return [pair for batch in batches for pair in zip(batch.files, batch.deliveries, strict=False)]
