"""What a file means when its name has been delivered before, and which deliveries to withdraw."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from starlake_dagster.errors import first_few, refusal, suggest
from starlake_dagster.model.deliveries import STANDING, Delivery
from starlake_dagster.model.plan import Key, dotted
from starlake_dagster.model.writing import StrategyName

Meaning = Literal["add", "repeat", "replace", "unclear"]


def meaning_of(
    new: Delivery,
    loaded: Sequence[Delivery],
    *,
    strategy: StrategyName,
    setting: str | None,
    is_grouped: bool,
) -> Meaning:
    """Return what to do with a delivery whose name is that of one or more loaded deliveries.

    Args:
        new: The delivery, with its hash.
        loaded: All the deliveries whose rows count in the table.
        strategy: The write strategy with which it would be written.
        setting: The table's `sink.options.redelivery`, if it has one.
        is_grouped: Whether it would be written together with the other files that wait.
    """
    namesakes = [each for each in loaded if each.name == new.name]
    if setting == "add" or strategy == "OVERWRITE" or not (strategy == "APPEND" or setting):
        return "add"
    if any(each.content_hash == new.content_hash for each in namesakes):
        # The rest of its group may replace its earlier rows, so it must be written with them.
        return "add" if is_grouped and strategy != "APPEND" else "repeat"
    if setting == "replace":
        return "replace"
    # What an adaptive strategy has since overwritten needs no correction.
    starts = [at for at, each in enumerate(loaded) if each.strategy == "OVERWRITE"]
    names = {each.name for each in loaded[max(starts, default=0) :]}
    # A sender who always uses one name is sending new rows.
    return "unclear" if new.name in names and len(names) > 1 else "add"


def unclear_message(namesakes: Sequence[Delivery], file: str) -> str:
    """Name the two things that another file of an earlier name may mean."""
    numbers = first_few([each.number for each in namesakes])
    earlier, meant = f"delivery {numbers}", "corrects the earlier one"
    if len(namesakes) > 1:
        earlier, meant = f"the deliveries {numbers},", "takes the place of all of those"
    return (
        f"it has the name of {earlier} and other content. If such a file {meant}, set "
        f"`redelivery: replace` under metadata.sink.options in {file}. If it brings new rows, set "
        "`redelivery: add`. Then run the load again."
    )


def why_unreplaceable(
    earlier: Delivery, keeps_files: bool, other_writers: Sequence[Key]
) -> str | None:
    """Return why a load cannot make its table anew for a correction, or None if it can.

    Args:
        earlier: The delivery that is corrected.
        keeps_files: Whether the application archives its files.
        other_writers: The table's other writers that would not add their rows again.
    """
    if not keeps_files:
        cause, fix = (
            "`archive` is off",
            "drop the table, deliver all its files and use full_refresh",
        )
    elif other_writers:
        cause = f"{dotted(other_writers[0])} writes the same table"
        fix = "make every other writer follow this load, with a `-- depends_on:` comment"
    else:
        return None
    return (
        f"it corrects delivery {earlier.number}, whose rows cannot be taken out, because {cause}. "
        f"To add its rows to those, set `redelivery: add`. To correct them, {fix}."
    )


def lost_deliveries(held: Sequence[Delivery], known: Sequence[Delivery]) -> tuple[Delivery, ...]:
    """Return the deliveries that a restored table lacks, or none if it also has rows too many.

    Args:
        held: The deliveries by the database's journal.
        known: The deliveries by the journal and the archive's list together.
    """
    has = {each.path for each in held if each.fate == "loaded"}
    due = {each.path: each for each in known if each.fate == "loaded"}
    return tuple(due[path] for path in due if path not in has) if has <= due.keys() else ()


def revived_deliveries(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Return, as loaded again, the replaced deliveries whose corrections are all withdrawn."""
    ordered = sorted(deliveries, key=lambda each: (each.loaded_at, each.number))
    counting: dict[str, list[Delivery]] = {}
    for each in (each for each in ordered if each.fate in STANDING):
        if each.is_correction:
            counting.pop(each.name, None)
        counting.setdefault(each.name, []).append(each)
    return [
        replace(each, fate="loaded")
        for namesakes in counting.values()
        for each in namesakes
        if each.fate == "replaced"
    ]


def deliveries_to_withdraw(
    asked: Sequence[str | int], deliveries: Sequence[Delivery], table: str
) -> list[Delivery]:
    """Return the deliveries that these names and numbers mean, or raise RunError.

    One that has been withdrawn already is left out, so that a run can be repeated.
    """
    chosen: dict[int, Delivery] = {}
    for written in map(str, asked):
        named = [each for each in deliveries if written in (each.name, each.path)]
        found = named or [each for each in deliveries if str(each.number) == written]
        standing = [each for each in found if each.fate in STANDING]
        if not found:
            listing = f"`starlake-dagster deliveries {table}` lists them."
            fix = suggest(written, {each.name for each in deliveries}, listing)
            raise refusal(f'{table} has had no delivery "{written}". {fix}')
        # A repeated run must not go on to take out the other delivery of that name.
        if len(counted := [each for each in found if each.fate in (*STANDING, "withdrawn")]) > 1:
            if standing:
                numbers = first_few([each.number for each in standing[::-1]], 10)
                raise refusal(
                    f"{table} has had {len(counted)} deliveries named {written}. Withdraw one by "
                    f"its number. From the latest back, those not withdrawn yet are {numbers}."
                )
        if not counted:
            fix = " Remove it from the `ingesting` folder." * (found[-1].fate == "failed")
            label, fate = found[-1].label, found[-1].fate
            raise refusal(f"{table} has no rows of delivery {label}, whose fate is {fate}.{fix}")
        chosen |= {each.number: each for each in standing}
    return list(chosen.values())
