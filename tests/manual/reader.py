"""Follows a page of the manual as its reader would.

| On the page | What happens |
|---|---|
| A block after a sentence that ends in "`some/file.ext`:" | The file is written |
| Any other `sh` block | Bash runs it. Variables and the folder carry over to the next block |
| A comment with the word "fails" in that block | The block must exit with an error |
| A `text` block | The last step must have printed it. `…` stands for any text |
| `<!-- sensors: a b -->` | Those sensors tick, and their runs execute, until they are quiet |
| `<!-- press: Materialize all -->` | One run materializes every asset |
| `<!-- not run: why -->` | The next block is passed over |

`dagster dev` never ends, so those two comments play its part. tests/live runs the real one.
"""

import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dagster as dg

from tests.daemon import Deployment
from tests.projects import REPOSITORY

DOCS = REPOSITORY / "docs"
FOLLOWED_PAGES = [
    REPOSITORY / "README.md",
    DOCS / "getting-started.md",
    DOCS / "tutorial.md",
    *sorted(DOCS.glob("guides/*.md")),
    DOCS / "reference/write-strategies.md",
]

_STEP = re.compile(
    r"<!-- sensors: (?P<sensors>[\w ]+) -->"
    r"|(?P<press><!-- press: Materialize all -->)"
    r"|(?P<passed_over><!-- not run: [^>]+ -->\n+)?"
    r"(?:`(?P<file>[\w./-]+\.\w+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)
_SAVE_STATE = (
    'import json, os, sys; json.dump([os.getcwd(), dict(os.environ)], open(sys.argv[1], "w"))'
)


class Step(NamedTuple):
    kind: str  # "file", "sensors", "press", or the language of a block
    text: str
    line: int
    file: str | None = None


def steps_of(page):
    text = page.read_text()
    for found in _STEP.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        if found["sensors"]:
            yield Step("sensors", found["sensors"], line)
        elif found["press"]:
            yield Step("press", "", line)
        elif not found["passed_over"]:
            kind = "file" if found["file"] else found["language"]
            yield Step(kind, found["text"], line, found["file"])


def shows(output, expected):
    """Return whether the output holds the text, however either is spaced and wrapped."""
    parts = (re.escape(" ".join(part.split())) for part in expected.split("…"))
    return bool(re.search(".*".join(parts), " ".join(output.split())))


class Reader:
    """A person at a terminal, in an empty folder, who has installed the package."""

    def __init__(self, scratch):
        self.folder = scratch.resolve() / "empty"
        self.folder.mkdir()
        programs = Path(sys.executable).parent
        self.env = os.environ | {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(scratch),
            "NO_COLOR": "1",
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DLT_DATA_DIR": str(scratch / "dlt"),
        }
        (scratch / ".gitconfig").write_text("[user]\nname = Reader\nemail = reader@example.com\n")
        self.output = ""
        # `dagster dev` makes a temporary home where the page names none.
        self._temporary_home = scratch / "dagster_home"
        self._temporary_home.mkdir()
        (self._temporary_home / "dagster.yaml").write_text("telemetry: {enabled: false}")
        self._state = scratch / "shell.json"
        self._cursors = {}

    def follow(self, page):
        """Take every step of a page, and fail if any result is not the one that it shows."""
        wrong = []
        for step in steps_of(page):
            place = f"{page.name}:{step.line}"
            if step.kind == "file":
                path = self.folder / step.file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(step.text)
            elif step.kind == "sensors":
                self.run_sensors(step.text.split())
            elif step.kind == "press":
                with self.dagster() as deployment:
                    assert deployment.materialize().success, place
            elif step.kind == "sh" and not step.text.startswith("dagster dev"):
                if self.type(step.text) == bool(re.search(r"#.*\bfails\b", step.text)):
                    wrong.append(f"{place} ended in the wrong way:\n{self._without_debug_lines()}")
                    break
            elif step.kind == "text" and not shows(self.output, step.text):
                wrong.append(f"{place} shows what was not printed:\n{self._without_debug_lines()}")
        assert not wrong, "\n\n".join(wrong)

    def type(self, commands):
        """Run commands until one fails, and return whether none did."""
        save = 'trap \'"$0" -c "$1" "$2"\' EXIT'
        done = subprocess.run(
            ["bash", "-ec", f"{save}\n{commands}", sys.executable, _SAVE_STATE, self._state],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        folder, self.env = json.loads(self._state.read_text())
        self.folder, self.output = Path(folder), done.stdout
        return done.returncode == 0

    @contextmanager
    def dagster(self):
        """Serve the reader's own definitions.py if there is one, and else the project."""
        env = {"DAGSTER_HOME": str(self._temporary_home)} | self.env
        own = self.folder / "definitions.py"
        with mock.patch.dict(os.environ, env, clear=True), dg.DagsterInstance.get() as instance:
            served = runpy.run_path(str(own))["defs"] if own.exists() else self.folder
            deployment = Deployment(served, instance)
            deployment.cursors = self._cursors
            yield deployment

    def run_sensors(self, names):
        """Play the daemon. What the sensors say, and what their runs log, is the output."""
        said, quiet_rounds = [], 0
        with self.dagster() as deployment:
            # A new file is taken only at the second tick that sees it.
            while quiet_rounds < 2:
                quiet_rounds += 1
                for name in names:
                    requests = deployment.tick(name)
                    said.append(deployment.skip_reason or "")
                    for request in requests:
                        said.append(deployment.log_of(deployment.execute(request)))
                        quiet_rounds = 0
                assert len(said) < 100, f"The sensors never stop asking for runs: {said[-5:]}"
        self.output = "\n".join(said)

    def _without_debug_lines(self):
        lines = (line for line in self.output.splitlines() if " - DEBUG - " not in line)
        return "\n".join(lines)[-5000:]
