"""Adds an inferred table to a project, with the domain and the project itself if they are new."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import yaml

from starlake_dagster.engine.inference.names import file_family
from starlake_dagster.engine.inference.tables import InferredTable, infer_table
from starlake_dagster.engine.inference.type_file import with_types
from starlake_dagster.engine.readers.source import FileFault
from starlake_dagster.errors import StarlakeError
from starlake_dagster.metadata.files import CONFIG, SUFFIX
from starlake_dagster.metadata.reader import ProjectReader
from starlake_dagster.model.loads import Domain

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
# Messages of the readers name a table's settings. For a sample, the command's flags stand in.
_FLAGS = {
    "set metadata.encoding to": "give --encoding as",
    "set metadata.options.sheet to": "give --sheet as",
    "set metadata.options.entry to": "give --entry as",
}
_DOMAIN = """\
version: 1
load:
  name: "%s"
  metadata:
    directory: "%s"
"""
# Starlake renders its YAML as a template, so a brace that would open one is written as an escape.
_TEMPLATE_BRACE = re.compile(r"\{(?=[{%#])|(?<=\$)\{")
_BRACE_MARK = "\ufffe"


class AddedTable(NamedTuple):
    """The table, the files that were written for it, and where its deliveries are expected."""

    domain: str
    table: InferredTable
    written: list[Path]
    landing: str


def add_table(
    file: Path,
    *,
    root: Path,
    env: str | None,
    domain_name: str,
    table_name: str | None,
    encoding: str | None,
    with_header: bool | None,
    options: Mapping[str, str],
    new_project: Mapping[str, bytes],
) -> AddedTable:
    """Write the YAML of the table that a sample belongs to. A failure writes nothing.

    `new_project` has the files to write as well if there is no project yet, by their paths.
    """
    root, file = Path(os.path.abspath(root)), Path(os.path.abspath(file))
    family = file_family(file.name)
    if not (name := table_name or family.table):
        raise StarlakeError(f"The name {file.name} suggests no table. Name one with --table.")
    for option, value in (("--domain", domain_name), ("--table", name)):
        if not _NAME.fullmatch(value):
            raise StarlakeError(
                f'{option} is "{value}". Use a letter, then up to 99 letters, digits or _.'
            )
    folder = root / (os.environ.get("SL_METADATA") or "metadata")
    in_a_project = any((up / f"metadata/application{SUFFIX}").exists() for up in root.parents)
    reader = ProjectReader(root, env=env) if folder.exists() or in_a_project else None
    existing = (
        each
        for each in (reader.domain_folders() if reader else ())
        if each.lower() == domain_name.lower()
    )
    domain_folder = next(existing, None)
    domain = reader.domain(domain_folder) if reader and domain_folder else Domain(name=domain_name)
    place = folder / "load" / (domain_folder or domain_name)
    _check_room(domain, name, file)
    try:
        table = infer_table(
            file,
            name=name,
            pattern=family.pattern,
            inherited=domain.metadata,
            types=reader.types if reader else {},
            encoding=encoding,
            with_header=with_header,
            options=options,
        )
    except (FileFault, duckdb.Error, OSError) as error:
        cause = str(error).partition("\n")[0]
        for setting, flag in _FLAGS.items():
            cause = cause.replace(setting, flag)
        raise StarlakeError(f"No table was inferred from {file}: {cause}") from None

    texts = {}
    if not any(folder.glob("application.*")):
        for name_in_project, content in new_project.items():
            top, _, below = name_in_project.partition("/")
            if not (path := (folder if top == "metadata" else root / top) / below).exists():
                texts[path] = content.decode()
    landing = domain.metadata.directory or f"{root}/incoming/{domain.name}"
    if not (place / CONFIG).exists():
        # A sample that lies in the usual landing folder is where the next files will come too.
        variable = "{{SL_ROOT}}"
        if file.parent != Path(landing) and not domain.tables:
            datasets = reader.application.datasets if reader else root / "datasets"
            variable, landing = "{{SL_DATASETS}}", f"{datasets}/incoming/{domain.name}"
        texts[place / CONFIG] = _DOMAIN % (domain.name, f"{variable}/incoming/{domain.name}")
    texts[place / f"{name}{SUFFIX}"] = _yaml({"version": 1, "table": table.keys})
    types = Path(reader.application.types if reader else folder / "types") / f"types{SUFFIX}"
    if table.new_types:
        texts[types] = with_types(types, table.new_types)
    _create_all(texts, replacing=types)
    landing = landing if "://" in landing else str(root / landing)
    return AddedTable(domain.final_name, table, list(texts), landing)


def _check_room(domain: Domain, name: str, file: Path) -> None:
    """Refuse a table that exists, or whose files another table would take."""
    for table in domain.tables:
        if name.lower() in (table.cli_name.lower(), table.final_name.lower()):
            raise StarlakeError(
                f"{table.file} already declares {name}, and is left as it is. Choose another "
                "--table, or delete that file first."
            )
    if other := domain.table_for(file.name):
        raise StarlakeError(
            f"The pattern in {other.file} already takes {file.name}. Narrow that pattern, or "
            "give the sample another name."
        )


def _yaml(document: dict[str, Any]) -> str:
    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(marked, value))
        return _TEMPLATE_BRACE.sub(_BRACE_MARK, value) if isinstance(value, str) else value

    text = yaml.safe_dump(marked(document), sort_keys=False, allow_unicode=True, width=1000)
    return text.replace(r"\uFFFE", r"\u007B")


def _create_all(texts: dict[Path, str], *, replacing: Path) -> None:
    """Create every file or none. Only `replacing` may exist, and it must come last."""
    created = []
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(f"{path}.new") if path == replacing else path
            with draft.open("x", encoding="utf-8", newline="") as output:
                created.append(draft)
                output.write(text)
            draft.replace(path)
    except OSError as error:
        for made in created:
            made.unlink()
        raise StarlakeError(f"{path} cannot be created: {error.strerror}.") from None
