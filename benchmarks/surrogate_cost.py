"""How long do jobs on a simulator of ten inputs take? Run `python -m benchmarks.surrogate_cost`.

Each job runs twice on different rows; the first time compiles.
"""

import functools
import multiprocessing

import numpy as np

import jalbounds as jb
from benchmarks.functions import NINE
from benchmarks.timing import once, peak_memory
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

SIMULATOR = NINE["wing weight"]


def runs(count: int, seed: int) -> tuple:
    x = np.random.default_rng(seed).random((count, 10))
    return x, SIMULATOR(x)


BOX, GRID = jb.Box(np.zeros(10), np.ones(10)), np.linspace(0, 1, 10_000)
ON_RUNS = {
    "placing 10 points after 100 runs": (100, lambda x, y: jb.select(x, y, 10, within=BOX).points),
    "200 fields of 10,000 values": (200, lambda x, y: jb.learn(x, y[:, None] * np.sin(5 * x[:, :1] * GRID))),
    "200 runs with gradients": (200, lambda x, y: jb.learn(x, y, gradients=SIMULATOR.gradients(x))),
    "2,000 runs": (2000, lambda x, y: jb.learn(x, y, task="regression")),
}


def time_on_runs(name: str) -> None:
    count, work = ON_RUNS[name]
    seconds = [once(functools.partial(work, *runs(count, seed))) for seed in range(2)]
    print_row([name, *(f"{one:.1f} s" for one in seconds), peak_memory()])


def main() -> None:
    print_header("job", "first", "once compiled", "peak memory")
    # A process for each, so that each has its own peak.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as worker:
        worker.map(time_on_runs, ON_RUNS, 1)
    print_machine()


if __name__ == "__main__":
    main()
