"""From a plan to the files of the output folder."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from starlake_dagster.errors import Problem, ProjectError, errors_in
from starlake_dagster.export.refusals import acceptable_units, silent_inputs, unused_options
from starlake_dagster.export.report import ExportReport
from starlake_dagster.export.selection import SUFFIXES, ExportFile, ExportFilter, ExportPlan, choose
from starlake_dagster.export.writer import OutputFolder, header
from starlake_dagster.model.plan import Plan


class FileRenderer(Protocol):
    """Writes the files of one target. `problems` grows with what it leaves out or ignores."""

    problems: list[Problem]

    def steps_in(self, text: str) -> list[str]:
        """Return the name of each step that an exported file runs."""

    def retirements(self, earlier: str, *, with_new: bool) -> str:
        """Return the text that stops what a file's earlier text ran and the project no longer has.

        Without `with_new`, it stops only what the earlier text had already stopped.
        """

    def render(self, unit: ExportFile) -> str:
        """Return a file's text. Raise ProjectError if none of it can be exported."""


def export_project(
    plan: Plan, selection: ExportFilter, folder: Path, *, clean: bool = False, check: bool = False
) -> ExportReport:
    """Write all that can be exported. With `check`, only compare it with what the folder has."""
    choice = choose(plan, selection)
    outcome = ExportReport(folder, notes=choice.notes, problems=choice.problems)
    output = OutputFolder(folder)
    units, refused = acceptable_units(choice)
    outcome.problems += (*refused, *silent_inputs(choice))
    rendered: list[tuple[ExportFile, FileRenderer, str]] = []
    for target in sorted({unit.target for unit in units}):
        translator = _translator(target, choice)
        for unit in units:
            if unit.target == target:
                outcome.problems += unused_options(unit)
                with _reporting(outcome):
                    rendered.append((unit, translator, translator.render(unit)))
        outcome.problems += translator.problems
    # A step whose YAML cannot be read may have been in any file, so any error counts.
    has_errors = bool(errors_in((*outcome.problems, *plan.problems)))
    for unit, translator, text in rendered:
        with _reporting(outcome):
            if has_errors:
                _refuse_to_drop_steps(unit, translator, text, output)
            text += translator.retirements(_text_of(unit.path, output), with_new=not has_errors)
            _save(unit.path, text, output, outcome, check=check)
    others = set(output.generated()).difference(unit.path for unit in units)
    on_snowflake = selection.target == "snowflake" or any(u.target == "snowflake" for u in units)
    if (clean or on_snowflake) and units and not has_errors:
        with _reporting(outcome):
            others -= _retire_scripts(others, choice, output, outcome, clean=clean, check=check)
    if not (units or selection.target or errors_in(outcome.problems)):
        outcome.notes.append("To export whatever the templates name, pass --target.")
    if clean or (check and selection.is_whole):
        suffix = SUFFIXES[selection.target] if selection.target and not clean else ""
        _sweep(sorted(path for path in others if path.endswith(suffix)), output, outcome, check)
    found = dict.fromkeys(plan.project.secrets.mask_problems(tuple(outcome.problems)))
    outcome.problems = sorted(found, key=lambda problem: (problem.file, problem.line or 0))
    return outcome


def _translator(target: str, choice: ExportPlan) -> FileRenderer:
    # Each is imported only for a project that uses it.
    if target == "airflow":
        from starlake_dagster.export.airflow.files import AirflowFiles

        return AirflowFiles(choice)
    from starlake_dagster.export.snowflake.scripts import SnowflakeScripts

    return SnowflakeScripts(choice)


@contextmanager
def _reporting(outcome: ExportReport) -> Iterator[None]:
    """Add the problems of one file to the report, so that the other files are still exported."""
    try:
        yield
    except ProjectError as error:
        outcome.problems += error.problems


def _refuse_to_drop_steps(
    unit: ExportFile, renderer: FileRenderer, text: str, output: OutputFolder
) -> None:
    """Raise ProjectError if the file in place runs a step that the new text does not."""
    before = _text_of(unit.path, output)
    if lost := Counter(renderer.steps_in(before)) - Counter(renderer.steps_in(text)):
        cause = f"is left as it was, because it would lose {', '.join(sorted(lost)[:5])}"
        fix = "Mend the errors. To export it without those steps, delete it first."
        raise ProjectError(Problem(unit.path, cause, fix))


def _text_of(path: str, output: OutputFolder) -> str:
    return (output.read(path) or b"").decode(errors="replace")


def _retire_scripts(
    paths: set[str],
    choice: ExportPlan,
    output: OutputFolder,
    outcome: ExportReport,
    *,
    clean: bool,
    check: bool,
) -> set[str]:
    """Rewrite each script whose graphs have left the project, so that running it stops them.

    Return those scripts. With `clean`, one that an earlier export rewrote is left to be removed.
    """
    retired = set[str]()
    wanted = {unit.path for unit in choice.everything}
    scripts = sorted(path for path in paths - wanted if path.endswith(SUFFIXES["snowflake"]))
    renderer = _translator("snowflake", choice) if scripts else None
    for path in scripts:
        earlier = _text_of(path, output)
        text = renderer.retirements(earlier, with_new=True) if renderer else ""
        is_new = earlier != header(path) + text
        if text and (is_new or not clean):
            _save(path, text, output, outcome, check=check)
            retired.add(path)
            outcome.notes += [f"{path} now only suspends its graphs. Run it once more."] * is_new
    return retired


def _save(
    path: str, text: str, output: OutputFolder, outcome: ExportReport, *, check: bool
) -> None:
    content = (header(path) + text).encode(errors="backslashreplace")
    if output.read(path) == content:
        outcome.unchanged.append(path)
    elif check:
        outcome.stale.append(path)
    else:
        output.write(path, content)
        outcome.written.append(path)


def _sweep(paths: list[str], output: OutputFolder, outcome: ExportReport, check: bool) -> None:
    if paths and errors_in(outcome.problems):
        # A slip in a dag file must not take a working DAG away.
        outcome.notes.append("Other generated files are kept until the errors are mended.")
    elif paths and not (outcome.written or outcome.unchanged or outcome.stale):
        cause = "nothing is exported, so every generated file here would be removed"
        fix = "Check the flags, or delete the files yourself."
        outcome.problems.append(Problem(str(outcome.folder), cause, fix))
    elif check:
        outcome.obsolete = paths
    else:
        for path in paths:
            output.remove(path)
            outcome.removed.append(path)
