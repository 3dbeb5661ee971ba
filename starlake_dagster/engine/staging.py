"""`stage` and `preload`: the commands that only look at files and move them."""

from collections.abc import Sequence
from contextlib import ExitStack

from starlake_dagster.engine.job import Job
from starlake_dagster.errors import Problem, ProjectError, RunError, first_few, refusal
from starlake_dagster.model.files import StoredFile
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.planning.preload.file_matching import ack_name, files_by_table

_STRATEGIES = ("imported", "pending", "ack")


def stage(job: Job) -> None:
    """Move the chosen tables' files from the landing folder, and delete their acks."""
    for domain, tables in job.chosen_tables():
        landing, waiting = _landing_folder(job, domain, tables), job.area("stage", domain)
        files = _files(job, domain, tables, landing, require_acks=True)
        job.info(f"Moving {len(files)} file(s) from {landing} to {_as_uri(waiting)}")
        finished, moved = finished_files(job, list(files)), set()
        for table in tables:
            if own := [file for file in finished if files[file] is table]:
                moved |= _stage_files(job, domain, table, own)
        acks = {file: ack_name(files[file], job.application.ack, file.name) for file in files}
        # Several files may share an ack, so none goes before all have moved.
        for ack in set(acks.values()) - {acks[file] for file in files if file not in moved}:
            if ack:
                job.storage.delete(f"{landing}/{ack}")
        names = (file.name for file in job.storage.list(landing))
        unmatched = [name for name in names if not _is_expected(job, domain, name)]
        report_unmatched(job, unmatched, landing, "They stay there.")


def preload(job: Job) -> None:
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


def move_if_there(job: Job, source: str, target: str) -> bool:
    """Move a file, and return false if another run has just taken it."""
    try:
        job.storage.move_in_order(source, target)
    except RunError:
        if job.storage.stat(source):
            raise
        return False
    return True


def report_unmatched(job: Job, names: Sequence[str], folder: str, outcome: str) -> None:
    """Warn of the files that no table takes, and say what becomes of them."""
    if names:
        shown = first_few(names)
        job.warning(f"No table's pattern matches these files in {folder}: {shown}. {outcome}")


def require_readable(tables: Sequence[Table]) -> None:
    """Raise ProjectError if the metadata of any of the tables has a problem."""
    if problems := [problem for table in tables for problem in table.problems]:
        raise ProjectError(*dict.fromkeys(problems))


def _awaited(job: Job) -> str | None:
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
        return _take_ack(job, flags.get("globalAckFilePath"))
    folders = []
    for domain, tables in chosen:
        require_readable(tables)
        landed = strategy == "imported"
        folder = _landing_folder(job, domain, tables) if landed else job.area("stage", domain)
        if _files(job, domain, tables, folder, require_acks=landed):
            return None
        folders.append(folder)
    return f"no file for these tables is ready in {', '.join(folders)}"


def _take_ack(job: Job, written: str | None) -> str | None:
    if not written:
        return "no --globalAckFilePath names the file to wait for"
    if not job.storage.stat(job.place(written)):
        return f"{written} does not exist"
    job.storage.delete(job.place(written))
    return None


def _landing_folder(job: Job, domain: Domain, tables: Sequence[Table]) -> str:
    require_readable(tables)
    if not domain.metadata.directory:
        fix = "Set load.metadata.directory to the folder where its files land."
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


def _stage_files(
    job: Job, domain: Domain, table: Table, files: Sequence[StoredFile]
) -> set[StoredFile]:
    """Move a table's files to the stage area in their order, and return those that went."""
    storage, waiting, moved = job.storage, job.area("stage", domain), list[StoredFile]()
    with ExitStack() as stack:
        if "://" in files[0].folder + waiting:
            # Such a move is a copy. A slow one must not bring back what another run has loaded.
            target = job.load_target(domain, table)
            stack.enter_context(job.warehouse(target)).lock_table(target.schema, target.table, job)
        for file in files:
            staged = f"{waiting}/{file.name}"
            if storage.have_same_content(file.path, staged) is False:
                job.warning(
                    f"{file.path} stays where it is until the staged file of that name is loaded."
                )
                continue
            if storage.is_name_too_long(staged):
                job.warning(f"The name of {file.path} is too long for {waiting}. Rename it.")
                continue
            if move_if_there(job, file.path, staged):
                job.info(f"Moving {file.name}")
            moved.append(file)
    return set(moved)


def _as_uri(place: str) -> str:
    return place if "://" in place else f"file:{place}"


def _is_expected(job: Job, domain: Domain, name: str) -> bool:
    is_ack = any(ack_name(table, job.application.ack, name) == name for table in domain.tables)
    return is_ack or domain.table_for(name) is not None
