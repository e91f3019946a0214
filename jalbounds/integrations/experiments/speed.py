"""Time the hot paths on JAX's device, and check their results against those of the CPU."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jalbounds.core.checks import check_choice, require
from jalbounds.core.pytrees import T
from jalbounds.integrations.experiments.paths import JOBS

TITLES = "job", "first call", "once compiled", "beside", "ratio"
_MOST_TURNS, _ENOUGH_SECONDS = 9, 3.0


@dataclasses.dataclass(frozen=True)
class Timing:
    """In seconds. Those once compiled are medians."""

    job: str
    first: float
    compiled: float
    floor_name: str
    floor: float
    agrees: bool | None
    """With the CPU's result. None if that was not asked."""

    @property
    def cells(self) -> tuple[str, ...]:
        """A table's row, under `TITLES`."""
        times = f"{self.first:.3g} s", f"{self.compiled:.3g} s", f"{self.floor_name}, {self.floor:.3g} s"
        return self.job, *times, f"{self.compiled / self.floor:.3g}"


def timings(names: Sequence[str], scale: float, *, check: bool) -> Iterator[Timing]:
    """A job and its floor take turns, so that a slow spell of the machine hits both."""
    for name in names:
        check_choice("a job", name, JOBS)
    for name in names:
        job = JOBS[name](scale)
        first, result = timed(job.run)
        timed(job.floor)
        turns: list[tuple[float, float]] = []
        while len(turns) < _MOST_TURNS and sum(map(sum, turns)) < _ENOUGH_SECONDS:
            turns.append((timed(job.run)[0], timed(job.floor)[0]))
        compiled, floor = map(statistics.median, zip(*turns, strict=True))
        agrees = bool(np.allclose(result, on_the_cpu(name, scale), 0, job.tolerance)) if check else None
        yield Timing(job.name, first, compiled, job.floor_name, floor, agrees)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - began, result


def on_the_cpu(name: str, scale: float) -> np.ndarray:
    """A job's result in a process that sees no other device."""
    command = [sys.executable, "-m", __name__, name, str(scale)]
    done = subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, capture_output=True, text=True)
    require(done.returncode == 0, lambda: f"the job {name} failed on the CPU: {done.stderr[-500:]}")
    return np.array(json.loads(done.stdout))


if __name__ == "__main__":
    print(json.dumps(np.asarray(JOBS[sys.argv[1]](float(sys.argv[2])).run()).tolist()))
