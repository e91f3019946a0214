"""Do forecasts hold, and do hopeless goals end? Run `python -m benchmarks.forecasts DATA [SEEDS]`.

A forecast is read after every batch of a campaign that goes on to stop. Each campaign counts alike.
"""

import pathlib
import sys
from collections.abc import Iterator

import jax
import numpy as np

import jalbounds as jb
from benchmarks import finishing, stopping
from benchmarks.datasets import read
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

NOISE, HOPELESS = 0.25, 0.08


def forecasts(campaign: jb.Campaign, y: np.ndarray, batch: int) -> np.ndarray | None:
    """The shares that hold the labels spent; that do so within a factor of 3; and do so for all labels."""
    said, spent = [], 0
    while not (status := campaign.status()).ended:
        said.append((spent, *(status.more_labels_range or (np.nan, np.nan))))
        rows = campaign.ask(batch)
        campaign.tell(rows, y[rows])
        spent += len(rows)
    before, low, high = np.array(said).T
    holds = (low <= spent - before) & (spent - before <= high)
    narrow = high <= 3 * low, before + high <= 3 * (before + low)
    return np.mean([holds, *(holds & one for one in narrow)], axis=1) if status.stop else None


def campaigns(folder: pathlib.Path, scope: str, seeds: int) -> Iterator[np.ndarray | None]:
    """With other seeds than chose the ranges."""
    for name, goal in (stopping.GOALS if scope == "new" else finishing.TABLES | finishing.OTHERS).items():
        data = read(next(folder.glob(f"{name}.csv*")))
        for seed in range(seeds):
            rows = np.random.default_rng(seed).permutation(len(data.y))[: finishing.ROWS]
            campaign = jb.Campaign(data.x[rows], task="classification", goal=goal, scope=scope, seed=seed)
            yield forecasts(campaign, data.y[rows], 20 if scope == "new" else 50)
        jax.clear_caches()


def hopeless(seed: int) -> int:
    """The labels spent on a straight boundary in 6 columns, of whose labels a quarter are flipped."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(finishing.ROWS, 6))
    y = (x[:, 0] + x[:, 1] > 0) ^ (rng.random(len(x)) < NOISE)
    campaign, spent = jb.Campaign(x, goal=HOPELESS, seed=seed), 0
    while len(rows := campaign.ask(20)):
        campaign.tell(rows, y[rows])
        spent += len(rows)
    return spent


def main(folder: str, seeds: str = "3") -> None:
    print_machine()
    print_header(
        "scope", "stops", "the range holds", "and is at most 3 times apart", "the same, for all labels"
    )
    for scope in "new", "table":
        runs = list(campaigns(pathlib.Path(folder), scope, int(seeds)))
        shares = [one for one in runs if one is not None]
        print_row(
            [scope, f"{len(shares)} of {len(runs)}", *(f"{one:.0%}" for one in np.mean(shares, axis=0))]
        )
    spent = [hopeless(seed) for seed in range(100, 120)]
    within = f"{np.mean(np.array(spent) <= 400):.0%} take at most 400, and the longest {max(spent)}"
    print(f"\nA goal of {HOPELESS} at a noise of {NOISE} ends after {np.median(spent):.0f} labels; {within}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
