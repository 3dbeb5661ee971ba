"""What every benchmark shares."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Measure:
    """Two medians from one run. The target is the highest ratio allowed."""

    name: str
    against: str
    ours: float
    theirs: float
    target: float
    unit: str = "s"

    def row(self) -> str:
        ratio = self.ours / self.theirs
        verdict = "met" if ratio <= self.target else "**missed**"
        amounts = f"{self.ours:.2f} / {self.theirs:.2f} {self.unit}"
        cells = (self.name, self.against, amounts, f"{ratio:.2f}", str(self.target), verdict)
        return f"| {' | '.join(cells)} |"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    # The processor time of the program and of all the processes that it waited for.
    cpu_seconds: float = 0.0


def cost_of(argv: Sequence[object], env: Mapping[str, str] | None = None, cwd=None) -> Cost:
    """Run a program to its end, and return its wall time and peak memory."""
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, argv)), env={**os.environ, **(env or {})}, cwd=cwd, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Cost(
        time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime
    )


def medians(contenders: Mapping[str, Callable[[], Cost]], rounds: int) -> dict[str, Cost]:
    """Run the contenders in turn, so that a slow minute slows them all."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {
        name: Cost(*(statistics.median(each[name][i] for each in runs) for i in range(3)))
        for name in contenders
    }
