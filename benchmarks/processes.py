"""Run a job in a new process, and measure it."""

import csv
import os
import pathlib
import subprocess
import sys
import time
from typing import NamedTuple

from jalbounds.integrations.experiments.paths import clusters

HERE = pathlib.Path(__file__).parents[1]
COMMAND = "-m", "jalbounds.cli"
# The peak that the system reports for a child includes its parent's, so a small process stands between.
_WATCH = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak: float
    """In GB."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak:.2f} GB"


def cost(arguments: list, folder: pathlib.Path, source: pathlib.Path = HERE, status: int = 0) -> Cost:
    """Of Python with these arguments and the package in `source`. If it prints `seconds T` last, T counts."""
    # Every cache lives in `folder`, and bytecode is kept, as it is for an installed package.
    environment = os.environ | {
        "PYTHONPATH": str(source),
        "XDG_CACHE_HOME": str(folder),
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-S", "-c", _WATCH, sys.executable, *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    seconds, words = time.perf_counter() - began, done.stdout.split()
    assert done.returncode == status, done.stderr
    return Cost(float(words[-2]) if words[-3:-2] == ["seconds"] else seconds, int(words[-1]) / 1e9)


def write_table(path: pathlib.Path, rows: int, columns: int, labels: int) -> None:
    """The target is `y`."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"x{at}" for at in range(columns)), "y"])
        for at, row in enumerate(clusters(rows, columns)):
            writer.writerow([*row.round(4), int(row[0] > row[1]) if at < labels else ""])
