"""Time and peak memory as the pool grows. Run `python -m benchmarks.scale [TABLE.csv]`.

Each job has a process of its own, so its time includes compilation and its memory includes Python, JAX and
the data. 1,000 rows are labelled and the batch is 100. A table, if given, runs as a real case.
"""

import multiprocessing
import sys
import time

import jax
import numpy as np

import jalbounds as jb
from benchmarks.datasets import Dataset, read
from benchmarks.timing import peak_memory
from jalbounds.integrations.experiments.paths import clusters
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

LABELLED, BATCH = 1000, 100
SIZES = (100_000, 300_000, 1_000_000)


def synthetic(rows: int, task: str) -> Dataset:
    x = clusters(rows, 32)
    return Dataset(x, x[:, 0] > x[:, 1] if task == "classification" else x[:, 0], task)


def prepare(job: str, data: Dataset):
    labelled = np.random.default_rng(0).permutation(len(data.y)) < LABELLED
    y = np.where(labelled, data.y, np.nan)
    if job == "select":
        return lambda: jb.select(data.x, y, BATCH, task=data.task)
    if job == "evaluate":
        return lambda: jb.evaluate(data.x, y, task=data.task, design="sampled")
    if job == "CoreSet":
        from skactiveml.pool import CoreSet

        return lambda: CoreSet(random_state=0).query(data.x, y, batch_size=BATCH)
    x = ((data.x - data.x.mean(0)) / data.x.std(0)).astype(np.float32)
    ranges = {"x_max": float(np.linalg.norm(x, axis=1).max()), "y_max": float(np.abs(data.y).max())}
    setting = jb.setting("svm-hinge" if data.task == "classification" else "linear-l1", **ranges)
    params = setting.init(jax.random.key(0), x.shape[1])
    return lambda: jb.bound(setting, params, x, y, labelled).total


def measure(job: str, source: int | str, task: str) -> str:
    work = prepare(job, synthetic(source, task) if isinstance(source, int) else read(source))
    began = time.perf_counter()
    jax.block_until_ready(work())
    return f"{time.perf_counter() - began:.1f} s, {peak_memory()}"


def main(table: str | None = None) -> None:
    jobs = [("select", "classification"), ("select", "regression")]
    jobs += [(job, "classification") for job in ("bound", "evaluate", "CoreSet")]
    print_header("job", *(f"{rows:,} rows" for rows in SIZES), *(["the table"] if table else []))
    for job, task in jobs:
        cells = []
        for source in (*SIZES, *([table] if table else [])):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                cells.append(process.apply(measure, (job, source, task)))
        print_row([f"{job}, {task}" if job == "select" else job, *cells])
    # Last, since it takes hold of any accelerator that the jobs need.
    print_machine()


if __name__ == "__main__":
    main(*sys.argv[1:])
