import pytest

from starlake_dagster.planning.expected_work import gains_from_processes


@pytest.mark.parametrize(
    ("seconds", "is_chain", "expected"),
    [
        ([0.1] * 10, False, False),
        ([5, 5], False, True),
        ([60, 60], True, False),
        ([60, 60] + [0.1] * 30, False, True),
        ([60] + [0.1] * 5, False, False),
    ],
    ids=["small", "two slow", "a chain", "slow among many", "one slow"],
)
def test_processes_are_used_where_they_save_time(seconds, is_chain, expected):
    parents = {step: [step - 1] * is_chain for step in range(len(seconds))}
    assert gains_from_processes(dict(enumerate(seconds)), parents, cores=2) is expected
