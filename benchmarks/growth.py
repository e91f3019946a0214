"""How time and memory grow with ten times the rows, columns or batch. Run `python -m benchmarks.growth`.

Each cell is a new process, and 200 rows have labels. `learn` and `select` are timed on a second pool of the
same shape, once compiled. `next` is the whole command on a new loop, with its cache filled.
"""

import pathlib
import tempfile

import numpy as np

from benchmarks.processes import COMMAND, Cost, cost, write_table
from jalbounds.integrations.experiments.paths import clusters
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

LABELS = 200
SHAPES = (20_000, 32, 100), (200_000, 32, 100), (20_000, 320, 100), (20_000, 32, 1000)
CALL = """
import time, numpy as np, jalbounds as jb
for name in ("0.npy", "1.npy"):
    x = np.load(name)
    y = np.where(np.arange(len(x)) < {labels}, x[:, 0] > x[:, 1], np.nan)
    began = time.perf_counter()
    {call}
print("seconds", time.perf_counter() - began)
"""


def measure(job: str, rows: int, columns: int, batch: int, folder: pathlib.Path) -> Cost:
    if job == "next":
        for name in (f"{rows}-{columns}-{batch}-{turn}" for turn in range(2)):
            write_table(folder / f"{name}.csv", rows, columns, LABELS)
            # The seed fixes how many labels train, and so the sizes that the first turn has compiled for.
            options = "--target", "y", "--task", "classification", "--goal", 0.02, "--seed", 0
            sheet = "--sheet", f"{name}-sheet.csv", "--batch", batch
            found = cost([*COMMAND, "next", f"{name}.csv", *sheet, *options], folder)
        return found
    for seed in range(2):
        np.save(folder / f"{seed}.npy", clusters(rows, columns, seed))
    call = "jb.learn(x, y).predict(x)" if job == "learn" else f"jb.select(x, y, {batch})"
    return cost(["-c", CALL.format(labels=LABELS, call=call)], folder)


def main() -> None:
    print_machine()
    print_header("rows, columns, batch", *("{:,}, {}, {:,}".format(*shape) for shape in SHAPES))
    with tempfile.TemporaryDirectory() as folder:
        for job in ("learn", "select", "next"):
            shapes = SHAPES[:3] if job == "learn" else SHAPES
            cells = [measure(job, *shape, pathlib.Path(folder)) for shape in shapes]
            print_row([f"`{job}`" + " and `predict`" * (job == "learn"), *cells, *[""] * (job == "learn")])


if __name__ == "__main__":
    main()
