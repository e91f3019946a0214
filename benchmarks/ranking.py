"""Do the bound's terms rank strategies by test error? Run `python -m benchmarks.ranking [DATA_FOLDER]`.

Each strategy adds three batches of 30 rows to the same 10. A judge is trained on its 100 rows and scored
on a test set, and each term is compared with that error by Spearman's correlation across the strategies.
"""

import sys
import warnings

import jax
import numpy as np
from scipy.stats import spearmanr

from benchmarks.datasets import Dataset, load, split
from benchmarks.peers import peer_strategies
from jalbounds.integrations.experiments.baselines import usual_strategies
from jalbounds.integrations.experiments.replay import judged_error, replay
from jalbounds.integrations.experiments.report import print_header, print_row
from jalbounds.integrations.experiments.strategies import score_strategies

SEEDS, START, ROUNDS, BATCH = 5, 10, 3, 30
TERMS = ("risk", "shift", "nearest", "complexity", "total")


def correlations(data: Dataset, seed: int) -> list[float]:
    pool, test = split(data, seed)
    strategies = {"jalbounds": usual_strategies(pool.task, seed)["jalbounds"], **peer_strategies(pool, seed)}
    picks = {name: replay(pick, pool, START, BATCH, ROUNDS)[-1] for name, pick in strategies.items()}
    terms = score_strategies(pool.x, pool.y, picks, task=pool.task).terms
    errors = [judged_error(pool, labelled, test) for labelled in picks.values()]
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
