"""Do the bound's terms rank strategies by test error? Run `python -m benchmarks.ranking [DATA_FOLDER]`.

Each strategy adds three batches of 30 rows to the same 10. A judge is trained on its 100 rows and scored
on a test set, and each term is compared with that error by Spearman's correlation across the strategies.
"""

import sys
import warnings
from collections.abc import Callable

import jax
import numpy as np
from scipy.stats import spearmanr
from skactiveml import pool as peers
from skactiveml.classifier import SklearnClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from benchmarks.datasets import Dataset, load, split
from benchmarks.report import print_header, print_row
from jalbounds.active.select import select
from jalbounds.active.strategies import score_strategies

SEEDS, START, ROUNDS, BATCH = 5, 10, 3, 30
TERMS = ("risk", "shift", "nearest", "complexity", "total")

Strategy = Callable[[np.ndarray, np.ndarray], np.ndarray]


def strategies(pool: Dataset, seed: int) -> dict[str, Strategy]:
    def peer(strategy: object, **arguments: object) -> Strategy:
        return lambda x, y: strategy.query(x, y, batch_size=BATCH, **arguments)

    found = {
        "random": peer(peers.RandomSampling(random_state=seed)),
        "CoreSet": peer(peers.CoreSet(random_state=seed)),
        "TypiClust": peer(peers.TypiClust(random_state=seed)),
        "MaxHerding": peer(peers.MaxHerding(normalize_samples=False, random_state=seed)),
        "jalbounds": lambda x, y: select(x, y, BATCH, task=pool.task, seed=seed).indices,
    }
    if pool.task == "classification":
        model = SklearnClassifier(
            LogisticRegression(max_iter=1000), classes=np.unique(pool.y), random_state=seed
        )
        found["margin"] = peer(peers.UncertaintySampling("margin_sampling", random_state=seed), clf=model)
        found["Badge"] = peer(peers.Badge(random_state=seed), clf=model)
    return found


def picked_by(strategy: Strategy, pool: Dataset) -> np.ndarray:
    labelled = np.arange(len(pool.y)) < START
    for _ in range(ROUNDS):
        labelled[np.asarray(strategy(pool.x, np.where(labelled, pool.y, np.nan)))] = True
    return labelled


def judged_error(pool: Dataset, test: Dataset, labelled: np.ndarray) -> float:
    x, y = pool.x[labelled], pool.y[labelled]
    if pool.task == "classification":
        return 1 - LogisticRegression(max_iter=1000).fit(x, y).score(test.x, test.y)
    judge = KernelRidge(kernel="rbf", gamma=1 / (2 * x.shape[1]), alpha=0.1).fit(x, y - y.mean())
    return np.abs(judge.predict(test.x) + y.mean() - test.y).mean()


def correlations(data: Dataset, seed: int) -> list[float]:
    pool, test = split(data, seed)
    picks = {name: picked_by(strategy, pool) for name, strategy in strategies(pool, seed).items()}
    terms = score_strategies(pool.x, pool.y, picks, task=pool.task).terms
    errors = [judged_error(pool, test, labelled) for labelled in picks.values()]
    # A term that is the same for every strategy ranks nothing.
    return [
        np.nan_to_num(spearmanr([terms[name][term] for name in picks], errors).statistic) for term in TERMS
    ]


def main(folder: str | None = None) -> None:
    warnings.simplefilter("ignore")
    print_header("data", *TERMS)
    by_task: dict[str, list[list[float]]] = {}
    for name, data in load(folder).items():
        runs = [correlations(data, seed) for seed in range(SEEDS)]
        by_task.setdefault(data.task, []).extend(runs)
        print_row([name, *(f"{mean:+.2f}" for mean in np.mean(runs, axis=0))])
        jax.clear_caches()
    for task, runs in by_task.items():
        errors = np.std(runs, axis=0, ddof=1) / len(runs) ** 0.5
        print_row(
            [
                f"all {task}",
                *(f"{m:+.2f} ± {e:.2f}" for m, e in zip(np.mean(runs, axis=0), errors, strict=True)),
            ]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
