"""What a user waits for, beside an earlier release: `python -m benchmarks.latency RELEASE_FOLDER`.

RELEASE_FOLDER is a copy of that release, as `git archive a8477e7` gives it. Each job is a new process, and
the two take turns. A command's time is the median of three runs after a first one, which fills the cache.
"""

import csv
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.datasets import clusters
from benchmarks.report import print_header, print_machine, print_row

HERE = pathlib.Path(__file__).parents[1]
SELECT = """
import sys, numpy as np, jalbounds as jb
x = np.load(sys.argv[1])
y = np.where(np.arange(len(x)) < int(sys.argv[2]), x[:, 0] > x[:, 1], np.nan)
jb.select(x, y, int(sys.argv[3]), task="classification")
"""


def cost(arguments: list, source: pathlib.Path, folder: pathlib.Path) -> tuple[float, float]:
    """Seconds and peak GB."""
    environment = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(folder)}
    began, quiet = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


def write_table(path: pathlib.Path) -> None:
    rows = [
        [*row.round(4), int(row[0] > row[1]) if at < 50 else ""] for at, row in enumerate(clusters(4000, 5))
    ]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*"abcde", "y"], *rows])


def main(release: str) -> None:
    print_machine()
    print_header("work", "now", "the release", "ratio")
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        sides = (HERE, pathlib.Path(ours)), (pathlib.Path(release).resolve(), pathlib.Path(theirs))

        def compare(work: str, arguments: list, runs: int) -> None:
            costs = [[cost(arguments, *side) for side in sides] for _ in range(runs)]
            now, then = np.median(costs[-3:], axis=0)
            print_row(
                [
                    work,
                    *(f"{seconds:.2f} s, {peak:.2f} GB" for seconds, peak in (now, then)),
                    f"{then[0] / now[0]:.1f}×",
                ]
            )

        for _, folder in sides:
            write_table(folder / "t.csv")
        command = ["-m", "jalbounds.cli"]
        compare("`--help`", [*command, "--help"], 4)
        query = ["query", "t.csv", "--target", "y", "--task", "classification", "--sheet", "s.csv"]
        compare("`query` on 4,000 × 5", [*command, *query[:-2]], 4)
        for side in sides:
            cost([*command, *query], *side)
        compare("`status` on the same", [*command, "status", "t.csv"], 4)
        for rows, columns, batch in ((30_000, 32, 2000), (100_000, 768, 100), (1_000_000, 32, 100)):
            np.save(pool := pathlib.Path(ours, "x.npy"), clusters(rows, columns))
            compare(
                f"`select` on {rows:,} × {columns}, 1,000 labelled, a batch of {batch:,}",
                ["-c", SELECT, pool, 1000, batch],
                1,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
