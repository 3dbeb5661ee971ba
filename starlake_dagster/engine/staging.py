"""`stage` and `preload`: the commands that only look at files and move them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from starlake_dagster.engine.command_job import CommandJob
from starlake_dagster.engine.job import Job, Target
from starlake_dagster.engine.staging_moves import move_if_there, move_to_stage
from starlake_dagster.errors import Problem, ProjectError, RunError, first_few, refusal
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.planning.preload.file_matching import ack_name, files_by_table

_STRATEGIES = ("imported", "pending", "ack")


def stage(job: CommandJob) -> None:
    """Move the chosen tables' files from the landing folder, and delete their acks."""
    for domain, tables in job.chosen_tables():
        landing, waiting = _landing_folder(job, domain, tables), job.area("stage", domain)
        files = _files(job, domain, tables, landing, require_acks=True)
        job.info(f"Moving {len(files)} file(s) from {landing} to {_as_uri(waiting)}")
        finished = finished_files(job, list(files))
        for table in tables:
            own = [file for file in finished if files[file] is table]
            target = job.load_target(domain, table)
            if own and not job.owns_files(target):
                job.info(f"The files of {target.label} stay where they are, and are read there.")
            elif own:
                claim_files(job, domain, table)
                with _table_locked_for_buckets(job, target, landing + waiting):
                    for file in stage_files(job, domain, table, own, waiting):
                        until = "until the staged file of that name is loaded"
                        job.warning(f"{file.path} stays where it is {until}.")
        names = (file.name for file in job.storage.list(landing))
        unmatched = [name for name in names if not _is_expected(job, domain, name)]
        report_unmatched(job, unmatched, landing, "They stay there.")


def claim_files(job: Job, domain: Domain, table: Table, *, note: bool = True) -> None:
    """Refuse to move a file outside a load's step, unless the table's database owns it."""
    target = job.load_target(domain, table)

    def has_table() -> bool:
        if not target.has_database:
            return False
        with job.warehouse(target) as warehouse:
            return warehouse.relation_kind(target.schema, target.table) is not None

    job.file_owner(domain, table, target).claim(has_loaded=has_table, has_work=lambda: note)


def landed_files(job: Job, domain: Domain, table: Table) -> list[StoredFile]:
    """Return the files that `stage` would move, for a load that reads them where they lie."""
    folder = domain.metadata.directory
    return (
        list(_files(job, domain, [table], job.place(folder), require_acks=True)) if folder else []
    )


def copy_to_stage(job: Job, domain: Domain, files: Sequence[StoredFile]) -> None:
    """Put a copy of each file that `load --files` names among those that wait."""
    storage, folder = job.storage, job.area("stage", domain)
    for file in files:
        staged = f"{folder}/{file.name}"
        if not finished_files(job, [file]):
            raise RunError(f"--files names {file.path}, which is still being written.")
        if storage.stat(staged) and not storage.have_same_content(file.path, staged):
            raise refusal(f"Another {file.name} waits in {folder}. Load that one first.")
        storage.copy(file.path, staged)


def set_aside_unmatched(job: CommandJob, domain: Domain) -> None:
    """Move the staged files that no table takes to `unresolved`, if the whole domain is loaded."""
    # A table whose file cannot be read matches nothing, yet the files may be its own.
    if any(table.problems for table in domain.tables):
        return
    stage = job.area("stage", domain)
    names = [file.name for file in job.storage.list(stage) if not domain.table_for(file.name)]
    targets = (job.load_target(domain, table) for table in domain.tables)
    if job.arguments.flags.keys() & {"tables", "inPlace"} or not (
        names and all(map(job.owns_files, targets))
    ):
        report_unmatched(job, names, stage, "They stay there.")
        return
    for table in domain.tables:
        claim_files(job, domain, table, note=False)
    unresolved = job.area("unresolved", domain)
    report_unmatched(job, names, stage, f"They are moved to {unresolved}.")
    for name in names:
        move_if_there(job.storage, f"{stage}/{name}", f"{unresolved}/{name}")


def preload(job: CommandJob) -> None:
    """Return if files are ready. If not, write the sentinel, or fail where none is named."""
    awaited = _awaited(job)
    if awaited is None:
        job.info("Ready.")
        return
    written = job.arguments.flags.get("notReadySentinel")
    if not written:
        raise RunError(f"Not ready: {awaited}.")
    sentinel = job.place(written)
    try:
        job.storage.touch(sentinel)
    except RunError as error:
        cause = f"Not ready, and the sentinel {sentinel} cannot be written: {error.__cause__}."
        raise RunError(f"{cause} Choose a writable folder.", retryable=False) from error
    job.info(f"Not ready: {awaited}.")


def finished_files(job: Job, files: Sequence[StoredFile]) -> list[StoredFile]:
    """Return the files that nothing is writing any more, and warn of the others."""
    finished = job.storage.finished(files)
    for file in sorted(set(files) - set(finished)):
        if job.storage.stat(file.path):
            job.warning(f"{file.path} is still being written, so it is left for the next run.")
    return finished


def report_unmatched(job: Job, names: Sequence[str], folder: str, outcome: str) -> None:
    """Warn of the files that no table takes, and say what becomes of them."""
    if names:
        shown = first_few(names)
        job.warning(f"No table's pattern matches these files in {folder}: {shown}. {outcome}")


def require_readable(tables: Sequence[Table]) -> None:
    """Raise ProjectError if the metadata of any of the tables has a problem."""
    if problems := [problem for table in tables for problem in table.problems]:
        raise ProjectError(*dict.fromkeys(problems))


def _awaited(job: CommandJob) -> str | None:
    """Return what `preload` is still waiting for, or None if the files are ready."""
    flags = job.arguments.flags
    strategy = flags.get("strategy", "").lower()
    if strategy not in _STRATEGIES:
        raise refusal(f'--strategy is "{strategy}". Use one of {", ".join(_STRATEGIES)}.')
    if strategy == "pending" and "tables" not in flags:
        raise refusal("--strategy pending needs --tables.")
    try:
        chosen = job.chosen_tables("domain")
    except RunError as error:
        # To Starlake, a table that it does not know is one whose files have not come.
        job.warning(str(error))
        return "the domain or a table does not exist"
    if strategy == "ack":
        return _take_ack(job, flags.get("globalAckFilePath"), chosen)
    folders = []
    for domain, tables in chosen:
        require_readable(tables)
        landed = strategy == "imported"
        folder = _landing_folder(job, domain, tables) if landed else job.area("stage", domain)
        if _files(job, domain, tables, folder, require_acks=landed):
            return None
        folders.append(folder)
    return f"no file for these tables is ready in {', '.join(folders)}"


def _take_ack(
    job: Job, written: str | None, chosen: Sequence[tuple[Domain, Sequence[Table]]]
) -> str | None:
    if not written:
        return "no --globalAckFilePath names the file to wait for"
    if not job.storage.stat(job.place(written)):
        return f"{written} does not exist"
    tables = [(domain, table) for domain, listed in chosen for table in listed]
    if all(job.owns_files(job.load_target(*each)) for each in tables):
        for domain, table in tables:
            claim_files(job, domain, table, note=False)
        job.storage.delete(job.place(written))
    return None


def _landing_folder(job: Job, domain: Domain, tables: Sequence[Table]) -> str:
    require_readable(tables)
    if not domain.metadata.directory:
        fix = "In its _config.sl.yml, set load.metadata.directory to where its files land."
        raise ProjectError(Problem(domain.file, "the domain has no directory", fix))
    folder = job.place(domain.metadata.directory)
    if job.storage.is_missing_folder(folder):
        job.warning(f"The landing folder {folder} does not exist.")
    return folder


def _files(
    job: Job, domain: Domain, tables: Sequence[Table], folder: str, *, require_acks: bool
) -> dict[StoredFile, Table]:
    listing, ack = job.storage.list(folder), job.application.ack
    found = files_by_table(domain, listing, default_ack=ack, require_acks=require_acks)
    return {
        StoredFile(folder, *file): table
        for table in tables
        for file in found.get(table.cli_name, ())
    }


def stage_files(
    job: Job, domain: Domain, table: Table, files: Sequence[StoredFile], folder: str
) -> list[StoredFile]:
    """Stage a table's files, and return those that must wait for a staged file of their name."""
    return move_to_stage(job.storage, job, domain, table, job.application.ack, files, folder)


@contextmanager
def _table_locked_for_buckets(job: Job, target: Target, places: str) -> Iterator[None]:
    """A move in a bucket is a copy. A slow one must not bring back what another run has loaded."""
    if "://" not in places:
        yield
        return
    with job.warehouse(target) as warehouse, warehouse.writing(target.schema, target.table, job):
        yield


def _as_uri(place: str) -> str:
    return place if "://" in place else f"file:{place}"


def _is_expected(job: Job, domain: Domain, name: str) -> bool:
    is_ack = any(ack_name(table, job.application.ack, name) == name for table in domain.tables)
    return is_ack or domain.table_for(name) is not None
