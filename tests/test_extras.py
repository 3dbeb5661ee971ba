import shlex
import sys

import pytest

from starlake_dagster.errors import RunError
from starlake_dagster.extras import require


def test_missing_library_gets_a_command_that_asks_no_index_for_this_package():
    with pytest.raises(RunError, match="Install the aws extra: ") as raised:
        require("a_library_that_is_absent", extra="aws")
    words = shlex.split(str(raised.value).partition("extra: ")[2])
    assert sys.executable in words
    assert [word.partition(">")[0] for word in words[-2:]] == ["boto3", "dagster-aws"]
