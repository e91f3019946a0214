"""Rows that belong together: `python -m benchmarks.groups stops [RUNS]`, `search`, or `sets DATA`.

`stops` runs whole campaigns, learner included, on tables of subjects. A subject's class follows its first
column, but is flipped for some subjects, so no model meets the goal on new ones and every stop is false.
"""

import pathlib
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd

import jalbounds as jb
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

GOAL, BATCH, MOST_LABELS = 0.1, 60, 480
# The subjects, the rows of each, their noise, the share of flipped subjects, and whether a column names them.
TABLES = {
    "60 subjects, exact copies, coin flips": (60, 40, 0.0, 0.5, False),
    "60 subjects, 2% noise, coin flips": (60, 40, 0.02, 0.5, False),
    "80 subjects, 35% noise, an identifier, coin flips": (80, 30, 0.35, 0.5, True),
    "400 subjects, 2% noise, best error 0.105": (400, 6, 0.02, 0.105, False),
    "400 subjects, 35% noise, an identifier, best error 0.105": (400, 6, 0.35, 0.105, True),
}


def stops_falsely(table: tuple[int, int, float, float, bool], seed: int) -> bool:
    count, each, noise, flipped, named = table
    rng = np.random.default_rng(seed)
    centres, who = rng.normal(size=(count, 8)), rng.permutation(np.repeat(np.arange(count), each))
    centres[:, 0] += 2 * np.sign(centres[:, 0])
    y = ((centres[:, 0] > 0) ^ (rng.random(count) < flipped))[who]
    X = pd.DataFrame(centres[who] + noise * rng.normal(size=(len(who), 8)), columns=list("abcdefgh"))
    campaign, labels = jb.Campaign(X.assign(patient_id=who) if named else X, goal=GOAL, seed=seed), 0
    while labels < MOST_LABELS and len(rows := campaign.ask(BATCH)):
        campaign.tell(rows, y[rows])
        labels += len(rows)
    return campaign.status().stop


def stops(runs: str = "40") -> None:
    print_header("table", f"false stops within {MOST_LABELS} labels")
    for name, table in TABLES.items():
        print_row([name, f"{sum(stops_falsely(table, seed) for seed in range(int(runs)))} of {runs}"])


def search() -> None:
    print_header("a million rows of 32 columns", "groups found", "true", "seconds", "more memory, GB")
    rng, rows = np.random.default_rng(0), 10**6
    for name, each, noise in ("independent", 1, 0.0), ("exact pairs", 2, 0.0), ("tens, 2% noise", 10, 0.02):
        x = rng.normal(size=(rows // each, 32))[rng.permutation(rows) // each]
        x += noise * rng.normal(size=x.shape)
        start = time.perf_counter()
        found = jb.find_groups(x).max() + 1
        seconds = time.perf_counter() - start
        tracemalloc.start()
        jb.find_groups(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print_row([name, found, rows // each, f"{seconds:.1f}", f"{peak / 1e9:.2f}"])


def sets(folder: str) -> None:
    print_header("set", "rows", "distinct rows", "groups")
    for path in sorted(pathlib.Path(folder).glob("*.csv*")):
        X = pd.read_csv(path).iloc[:, :-1]
        print_row([path.name.split(".")[0], len(X), len(X.drop_duplicates()), jb.find_groups(X).max() + 1])


if __name__ == "__main__":
    print_machine()
    warnings.simplefilter("ignore")
    {"stops": stops, "search": search, "sets": sets}[sys.argv[1]](*sys.argv[2:])
