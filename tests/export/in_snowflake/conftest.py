import pytest

from tests.export.support import SNOWFLAKE_LOAD, Probe, export, lane_env, lane_python


class Snowflake:
    """An empty account on fakesnow."""

    def __init__(self, probe):
        self._probe = probe
        self.scripts = []
        self._call("reset")

    def _call(self, function, **arguments):
        return self._probe.call(function, **arguments)[0]

    def deploy(self, root, *flags):
        exported = export(root, "--target", "snowflake", *flags)
        self.scripts = [exported.text(name) for name in exported.files]
        for script in self.scripts:
            self._call("do", method="deploy", argument=script)

    def put(self, files=None):
        """Add files to the stages, or remove those given as None, and return all that they hold."""
        return self._call("put", files=files or {})

    def attempt(self, root, tick="2026-06-04 00:00:00 +0000"):
        """Run a graph, and return the error that ended it, if any."""
        return self._call("attempt", root=root, tick=tick)

    def run(self, root, *tick):
        assert self.attempt(root, *tick) is None

    def is_due(self, root):
        return self._call("do", method="is_due", argument=root)

    def pass_days(self, days):
        self._call("do", method="pass_days", argument=days)

    def backfill(self, root, first, last):
        return self._call("backfill", root=root, first=first, last=last)

    def rows(self, query):
        return [tuple(row) for row in self._call("do", method="sql", argument=query)]

    def unparsable(self, script=None):
        return self._call("unparsable", script=script or "\n".join(self.scripts))


@pytest.fixture(scope="session")
def snowflake_probe(tmp_path_factory):
    python, log = lane_python("snowflake", "test-snowflake"), tmp_path_factory.mktemp("log") / "log"
    env = lane_env() | {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
    probe = Probe(python, "tests.export.in_snowflake.probe", env, log)
    yield probe
    probe.close()


@pytest.fixture
def snowflake(snowflake_probe):
    return Snowflake(snowflake_probe)


@pytest.fixture
def loads(project):
    project.application(dagRef={"load": "loads"})
    project.dag("loads", SNOWFLAKE_LOAD, "{{table}}.py", sl_incoming_file_stage="@files")
