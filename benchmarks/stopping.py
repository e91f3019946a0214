"""Labels to stop: `python -m benchmarks.stopping DATA [SEEDS]`.

A campaign gets up to 4,000 random rows of a set, and asks for ten labels at a time. Two references use the
same learner and picks, but may train on all those rows, and draw their audits from the test rows.
"""

import pathlib
import sys

import numpy as np

import jalbounds as jb
from benchmarks.datasets import read
from jalbounds.integrations.experiments.replay import Dataset
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

GOALS = {
    "banknote": 0.05,
    "phoneme": 0.25,
    "spambase": 0.12,
    "digits": 0.08,
    "mnist5k_pca50": 0.20,
    "magic": 0.25,
    "htru2": 0.05,
    "pendigits": 0.06,
    "segment": 0.12,
}
DELTA, BATCH = 0.05, 10
PLANNED = (20, 40, 60, 100, 150, 200, 300, 400)


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    order = np.random.default_rng(seed).permutation(len(data.y))
    size = min(4000, len(order) * 2 // 3)
    return tuple(
        Dataset(data.x[rows], data.y[rows], data.task) for rows in (order[:size], order[size:][:2000])
    )


def by_campaign(pool: Dataset, test: Dataset, goal: float, seed: int) -> tuple[float, float]:
    """The labels, infinite without a stop; and the test error of the model."""
    campaign, labels = jb.Campaign(pool.x, task="classification", goal=goal, delta=DELTA, seed=seed), 0
    while len(rows := campaign.ask(BATCH)):
        campaign.tell(rows, pool.y[rows])
        labels += len(rows)
    return labels if campaign.status().stop else np.inf, np.mean(campaign.model.predict(test.x) != test.y)


def losses_by_size(pool: Dataset, test: Dataset, seed: int) -> dict[int, np.ndarray]:
    y, found, size = np.full(len(pool.y), np.nan), {}, 0
    while size < PLANNED[-1]:
        batch = BATCH if size < 100 else 50
        rows = jb.select(pool.x, y, batch, task="classification", seed=seed).indices
        y[rows], size = pool.y[rows], size + batch
        if size in PLANNED:
            found[size] = jb.learn(pool.x, y, "classification").predict(test.x) != test.y
    return found


def by_simple_rule(losses: dict[int, np.ndarray], goal: float) -> float:
    """Eight planned checks with δ/8 each, on one audit, which grows to twice the training labels while the
    model looks good enough. At the last check it may take every test row."""
    audited = 50
    for size, wrong in losses.items():
        most = len(wrong) if size == PLANNED[-1] else min(2 * size + 100, len(wrong))
        while jb.audit_bound(wrong[:audited], delta=DELTA / len(PLANNED), method="anytime") > goal:
            if audited + BATCH > most or (wrong[:audited].mean() > goal and size < PLANNED[-1]):
                break
            audited += BATCH
        else:
            return size + audited
    return np.inf


def in_hindsight(losses: dict[int, np.ndarray], goal: float) -> float:
    """The cheapest sizes at which one exact binomial check would have passed. No rule can know them."""
    best = np.inf
    for size, wrong in losses.items():
        for audited in range(BATCH, int(min(len(wrong), best - size)), BATCH):
            if jb.audit_bound(wrong[:audited], delta=DELTA, method="binomial") <= goal:
                best = size + audited
                break
    return best


def main(folder: str, seeds: str = "5") -> None:
    print_machine()
    print_header("set", "goal", "campaign", "stops", "worst test error", "simple rule", "hindsight")
    medians, stops = [], []
    for name, goal in GOALS.items():
        data, runs = read(next(pathlib.Path(folder).glob(f"{name}.csv*"))), []
        for seed in range(int(seeds)):
            pool, test = split(data, seed)
            losses = losses_by_size(pool, test, seed)
            runs.append(
                [
                    *by_campaign(pool, test, goal, seed),
                    by_simple_rule(losses, goal),
                    in_hindsight(losses, goal),
                ]
            )
        labels, errors, simple, hindsight = np.array(runs).T
        medians.append(np.median([labels, simple, hindsight], axis=1))
        stops += np.isfinite(labels).tolist()
        stopped = f"{np.isfinite(labels).sum()} of {seeds}"
        print_row(
            [
                name,
                goal,
                f"{medians[-1][0]:.0f}",
                stopped,
                f"{errors.max():.3f}",
                *(f"{m:.0f}" for m in medians[-1][1:]),
            ]
        )
    ours, *others = (f"{mean:.0f}" for mean in np.exp(np.log(medians).mean(axis=0)))
    print_row(["geometric mean", "", ours, f"{sum(stops)} of {len(stops)}", "", *others])


if __name__ == "__main__":
    main(*sys.argv[1:])
