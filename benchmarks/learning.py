"""How long do `learn` and `predict` take? Run `python -m benchmarks.learning [simulators]`.

A table has 32 features and three classes, and a simulator ten inputs.
Each job runs twice on different rows; the first time compiles.
"""

import multiprocessing
import resource
import sys
import time

import numpy as np

import jalbounds as jb
from benchmarks.functions import NINE
from benchmarks.report import print_header, print_machine, print_row
from jalbounds.integrations.experiments.paths import clusters

SIMULATOR = NINE["wing weight"]


def timed(name: str, work, *inputs: tuple):
    seconds = []
    for arguments in inputs:
        began, result = time.perf_counter(), work(*arguments)
        seconds.append(f"{time.perf_counter() - began:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print_row([name, *seconds, f"{peak / 1e9:.2f} GB"])
    return result


def table(rows: int, labels: int, seed: int) -> tuple:
    x = clusters(rows, 32, seed)
    return x, np.where(np.arange(rows) < labels, x[:, :3].argmax(axis=1), np.nan), "classification"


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
    timed(name, work, runs(count, 0), runs(count, 1))


def main() -> None:
    print_header("job", "first", "once compiled", "peak memory so far")
    if sys.argv[1:] == ["simulators"]:
        # A process for each, so that each has its own peak.
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as worker:
            worker.map(time_on_runs, ON_RUNS, 1)
        return print_machine()
    for rows, labels in ((2000, 100), (10_000, 10_000)):
        name = f"`learn`, {rows:,} rows, {labels:,} labels"
        model = timed(name, jb.learn, table(rows, labels, 0), table(rows, labels, 1))
    model.predict(clusters(10, 32))
    began = time.perf_counter()
    model.predict(clusters(1_000_000, 32, 1))
    print_row(["that model's `predict`, 1,000,000 rows", "", f"{time.perf_counter() - began:.1f} s", ""])
    print_machine()


if __name__ == "__main__":
    main()
