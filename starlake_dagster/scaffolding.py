"""The files that start a project. Nothing that exists is overwritten."""

import json
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from starlake_dagster.errors import StarlakeError

_WORKSPACE = """\
load_from:
  - python_module:
      module_name: starlake_dagster.definitions
      working_directory: .
      location_name: starlake
"""
_CLOUD = """\
# To build from the Dockerfile, run `dagster-cloud ci build --dockerfile-path Dockerfile`.
# Without that flag, the command ignores it and uses a template of its own.
locations:
  - location_name: starlake
    code_source:
      module_name: starlake_dagster.definitions
    build:
      directory: .
      # On Dagster+ Hybrid, name the registry that your agent pulls from:
      # registry: ...
"""
_DOCKERFILE = """\
FROM python:3.12-slim

# pip needs git for a requirement that is a git URL.
RUN apt-get update && apt-get install -y --no-install-recommends git \\
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/starlake
COPY . .
RUN pip install --no-cache-dir -r requirements.txt

ENV SL_ROOT=/opt/starlake

# For a self-hosted deployment. Dagster+ gives its own command.
EXPOSE 4000
CMD ["dagster", "code-server", "start", "-h", "0.0.0.0", "-p", "4000", \\
     "-m", "starlake_dagster.definitions"]
"""
# Dagster's home holds the logs of runs, with previews of rows.
_PRIVATE_FILES = ".venv\n.env\n.dagster_home\n.tmp_dagster_home*\n"
# Without a lower bound, a resolver may pick a release that is years older than Dagster's.
_DEPLOYMENT_REQUIREMENTS = """\
# For Dagster+.
dagster-cloud>=1.9.13
# For Dagster's Helm chart, which keeps runs in PostgreSQL and launches them from this image.
dagster-postgres>=0.25.13
dagster-k8s>=0.25.13
"""
_CI_WORKFLOW = """\
# Checks each change to the project. It needs no warehouse, no JVM and no credentials.
name: Starlake
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - run: starlake-dagster validate --strict
      - run: starlake-dagster test
"""
_APPLICATION = """\
version: 1
application:
  dagRef:
    load: loads
    transform: refresh
  connectionRef: warehouse
  connections:
    warehouse:
      type: jdbc
      options:
"""
_CONNECTION_OPTIONS = {
    "duckdb": """\
        url: "jdbc:duckdb:{{SL_ROOT}}/datasets/duckdb.db"
        driver: org.duckdb.DuckDBDriver
""",
    "postgres": """\
        url: "jdbc:postgresql://{{PGHOST}}:{{PGPORT}}/{{PGDATABASE}}"
        driver: org.postgresql.Driver
        user: "{{PGUSER}}"
        password: "{{PGPASSWORD}}"
""",
}
_LOAD_DAG = """\
version: 1
dag:
  comment: Loads the files of {{domain}} as they land
  template: load/dagster__scheduled_table__shell.py.j2
  filename: "load_{{domain}}.py"
  options:
    runner: native # Remove this line to call the Starlake CLI.
    pre_load_strategy: imported # Watch the landing folder.
"""
_TRANSFORM_DAG = """\
version: 1
dag:
  comment: Runs a transform when a table that it reads has changed
  template: transform/dagster__scheduled_task__shell.py.j2
  filename: refresh.py
  options:
    runner: native # Remove this line to call the Starlake CLI.
    min_timedelta_between_runs: 0 # The default leaves 15 minutes between two runs.
"""
# Git keeps the empty landing folders, and none of the data.
_DATASETS_GITIGNORE = b"*\n!.gitignore\n!*/\n!.gitkeep\n"

# Each path, and whether it was written.
Written = dict[Path, bool]


def write_dagster_files(folder: Path, *, on_postgres: bool = False) -> Written:
    """Write the files that run, check and deploy a project."""
    files = {
        "workspace.yaml": _WORKSPACE,
        "dagster_cloud.yaml": _CLOUD,
        "Dockerfile": _DOCKERFILE,
        ".dockerignore": f".git\ndatasets\n{_PRIVATE_FILES}",
        ".gitignore": _PRIVATE_FILES,
        "requirements.txt": _requirements("[postgres]" if on_postgres else ""),
        ".github/workflows/starlake.yml": _CI_WORKFLOW,
    }
    return {folder / name: _create(folder / name, text.encode()) for name, text in files.items()}


def copy_example(folder: Path) -> Written:
    """Write the example, with its unit tests, macros, sample files and landing folders."""
    example = _example_folder()
    contents = {
        folder / file.relative_to(example): file.read_bytes()
        for part in ("metadata", "sample-data")
        for file in sorted((example / part).rglob("*"))
        if file.is_file() and {"generated", ".build"}.isdisjoint(file.relative_to(example).parts)
    }
    contents[folder / "datasets/.gitignore"] = _DATASETS_GITIGNORE
    for domain in sorted((example / "sample-data").iterdir()):
        contents[folder / "datasets/incoming" / domain.name / ".gitkeep"] = b""
    return {path: _create(path, content) for path, content in contents.items()}


def write_empty_project(folder: Path, database: str) -> Written:
    """Write a project with no table yet, whose database is `duckdb` or `postgres`."""
    contents = empty_project_files(database)
    return {folder / name: _create(folder / name, content) for name, content in contents.items()}


def empty_project_files(database: str) -> dict[str, bytes]:
    """Return the content of each file of a project with no table, by its path in the project."""
    macros = "metadata/expectations/checks.j2"
    return {
        "metadata/application.sl.yml": (_APPLICATION + _CONNECTION_OPTIONS[database]).encode(),
        "metadata/dags/loads.sl.yml": _LOAD_DAG.encode(),
        "metadata/dags/refresh.sl.yml": _TRANSFORM_DAG.encode(),
        "metadata/types/default.sl.yml": (
            _example_folder() / "metadata/types/default.sl.yml"
        ).read_bytes(),
        macros: (_example_folder() / macros).read_bytes(),
        "datasets/.gitignore": _DATASETS_GITIGNORE,
    }


def _example_folder() -> Path:
    # A wheel carries the example inside the package; a checkout has it beside.
    package = Path(__file__).parent
    inside = package / "example"
    return inside if inside.is_dir() else package.parent / "examples/bikeshare"


def _requirements(extras: str) -> str:
    """Name this package as it was installed, so that an image gets the same code."""
    installed = distribution("dagster-starlake")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin and url.scheme != "file":
        place = url._replace(netloc=url.netloc.rpartition("@")[2]) if url.scheme != "ssh" else url
        ours = f"dagster-starlake{extras} @ git+{place.geturl()}@{origin['vcs_info']['commit_id']}"
    else:
        wheel = f"dagster_starlake-{installed.version}-py3-none-any.whl{extras}"
        ours = f"# Put the wheel beside this file, or give a git URL in its place.\n./{wheel}"
    return f"{ours}\n{_DEPLOYMENT_REQUIREMENTS}"


def _create(path: Path, content: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            return False
        path.write_bytes(content)
    except OSError as error:
        raise StarlakeError(
            f"{path} cannot be written: {error.strerror}. Choose another folder."
        ) from None
    return True
