"""How long do `learn` and `predict` take? Run `python -m benchmarks.learning`.

The rows have 32 features and three classes. Each job runs twice on different rows; the first time compiles.
"""

import resource
import sys
import time

import numpy as np

import jalbounds as jb
from benchmarks.datasets import clusters
from benchmarks.report import print_header, print_machine, print_row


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


def main() -> None:
    print_header("job", "first", "once compiled", "peak memory so far")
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
