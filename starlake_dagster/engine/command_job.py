"""A job for one of Starlake's command lines, which names its tables in flags."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from starlake_dagster.engine.arguments import Arguments
from starlake_dagster.engine.job import Job, Session, Target
from starlake_dagster.errors import refusal, suggest
from starlake_dagster.model.command import Log
from starlake_dagster.model.loads import Domain, Table
from starlake_dagster.model.tasks import Task
from starlake_dagster.storage import Storage


class CommandJob(Job):
    """A job whose variables and tables come from the arguments of a command."""

    def __init__(
        self,
        arguments: Arguments,
        root: Path,
        environ: Mapping[str, str],
        log: Log,
        *,
        session: Session,
        storage: Storage,
        stands_in: bool,
    ) -> None:
        super().__init__(
            root,
            environ,
            log,
            options=arguments.options,
            session=session,
            storage=storage,
            stands_in=stands_in,
        )
        self.arguments = arguments
        self.subject = arguments.flags.get("name", arguments.verb)

    def chosen_tables(self, domain_flag: str = "domains") -> list[tuple[Domain, Sequence[Table]]]:
        """Return what the arguments name; all that there is where they name nothing."""
        known, names = self.reader.domain_folders(), self.arguments.listed("tables")
        folders = self.arguments.listed(domain_flag) or known
        _require(folders, known, "domain")
        domains = [self.reader.domain(folder) for folder in folders]
        _require(names, [table.cli_name for domain in domains for table in domain.tables], "table")
        chosen = (
            (domain, [table for table in domain.tables if not names or table.cli_name in names])
            for domain in domains
        )
        return [(domain, tables) for domain, tables in chosen if tables]

    def chosen_task(self) -> Task:
        """Return the transform that `--name` names."""
        return self.task(self.arguments.flags["name"])

    def sole_target(self, database_file: Path | None = None) -> Target:
        """Return the one table that the command writes, in the DuckDB file that is given."""
        if self.arguments.verb == "transform":
            target = self.task_target(self.chosen_task())
        else:
            tables = [(domain, each) for domain, tables in self.chosen_tables() for each in tables]
            if self.arguments.verb != "load" or len(tables) != 1:
                raise refusal("Only a transform, or a load of one table, can be inspected.")
            target = self.load_target(*tables[0])
        return replace(target, database_file=database_file or target.database_file)


def _require(names: Sequence[str], known: Sequence[str], kind: str) -> None:
    for name in names:
        if name not in known:
            fix = suggest(name, known, "Use its name under metadata/load, not its rename.")
            raise refusal(f'The project has no {kind} "{name}". {fix}')
