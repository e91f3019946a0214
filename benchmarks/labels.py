"""How many labels does `select` save? Run `python -m benchmarks.labels [DATA_FOLDER] [--seeds N]`.

Ten rows start labelled, and nine rounds of ten follow. A run's score is the judge's mean test error over the
rounds. Scores are averaged over seeds, divided by those of random picks, and combined over the data sets by
their geometric mean.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.datasets import Dataset, load, split
from benchmarks.peers import peer_strategies
from benchmarks.report import print_header, print_row
from jalbounds.api.batches import Pool, fill_batch
from jalbounds.experiments.baselines import usual_strategies
from jalbounds.experiments.replay import Strategy, judged_error, replay, simple_judge
from jalbounds.inputs.targets import as_targets
from jalbounds.learners import guesses
from jalbounds.optimize.selection import Recipe

START, BATCH, ROUNDS = 10, 10, 9
RECIPES = {
    "without gradient steps": {"steps": 0},
    "without the greedy start": {"greedy_start": False},
    "with every row as a candidate": {"candidates": 2048},
}


def forest_judge(train: Dataset, x: np.ndarray) -> np.ndarray:
    forest = RandomForestRegressor if train.task == "regression" else RandomForestClassifier
    return forest(50, random_state=0).fit(train.x, train.y).predict(x)


def pick(
    x: np.ndarray, y: np.ndarray, task: str, seed: int, informed: bool = True, **recipe: object
) -> tuple:
    """`select` on standardised rows, with some of its parts turned off."""
    rng, targets, x = np.random.default_rng(seed), as_targets(y, len(y), task), x.astype(np.float32)
    steered = informed and task == "classification"
    doubt = guesses.from_labels(x, targets, rng) if steered else np.ones(len(y))
    pool = Pool(x, task, targets.labelled, ~targets.labelled, doubt, prices=np.ones(len(y)))
    return fill_batch(pool, BATCH, np.inf, rng, Recipe(**recipe))


def ablations(task: str, seed: int) -> dict[str, Strategy]:
    found = {
        name: lambda x, y, _, recipe=recipe: pick(x, y, task, seed, **recipe)[0]
        for name, recipe in RECIPES.items()
    }
    if task == "classification":
        found["without informativeness"] = lambda x, y, _: pick(x, y, task, seed, informed=False)[0]
        found["without representativeness"] = usual_strategies(task, seed)["margin"]
    return found


def shift_removed(pool: Dataset, labelled: np.ndarray, seed: int) -> list[float]:
    """From one state, how much of the shift each of `RECIPES` removes, over what the default removes."""
    y = np.where(labelled, pool.y, np.nan)
    default, *others = (
        pick(pool.x, y, pool.task, seed, **recipe)[1].sum() for recipe in ({}, *RECIPES.values())
    )
    return [other / default for other in others]


def relative(scores: np.ndarray, random: np.ndarray) -> str:
    """The geometric mean ratio of `(data sets, seeds)` scores, and its standard error by the delta method."""
    means = scores.mean(1, keepdims=True), random.mean(1, keepdims=True)
    ratio = np.exp(np.log(means[0] / means[1]).mean())
    variances = np.var(scores / means[0] - random / means[1], axis=1, ddof=1) / scores.shape[1]
    return f"{ratio:.3f} ± {ratio * variances.sum() ** 0.5 / len(scores):.3f}"


def report(task: str, datasets: dict[str, Dataset], seeds: range, only: list[str] | None) -> None:
    scores, removed = defaultdict(list), []
    for data in datasets.values():
        for seed in seeds:
            pool, test = split(data, seed)
            ours = {"jalbounds": usual_strategies(task, seed)["jalbounds"], **ablations(task, seed)}
            for name, strategy in (ours | peer_strategies(pool, seed)).items():
                if only and name not in ("jalbounds", "random", *only):
                    continue
                masks = replay(strategy, pool, START, BATCH, ROUNDS)
                scores[name].append(
                    [
                        np.mean([judged_error(pool, mask, test, judge) for mask in rounds])
                        for judge, rounds in ((simple_judge, masks), (forest_judge, masks[1::3]))
                    ]
                )
                if name == "jalbounds" and not only:
                    removed.append(shift_removed(pool, masks[seed % ROUNDS], seed))
    table = {name: np.reshape(runs, (len(datasets), len(seeds), 2)) for name, runs in scores.items()}
    random = table.pop("random")
    print_header(f"{task}, seeds {seeds[0]} to {seeds[-1]}", "all sets", "random forest", *datasets)
    for name, runs in table.items():
        each = (runs.mean(1) / random.mean(1))[:, 0]
        judges = [relative(runs[..., judge], random[..., judge]) for judge in (0, 1)]
        print_row([name, *judges, *(f"{ratio:.2f}" for ratio in each)])
    if removed:
        print("\nThe shift that a batch removes, relative to the default:")
        for name, share in zip(RECIPES, np.mean(removed, axis=0), strict=True):
            print(f"- {name}: {share:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="CSV files; by default sets that ship with scikit-learn")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--task", choices=("classification", "regression"))
    parser.add_argument("--only", nargs="+", help="the strategies to run beside ours and random picks")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    datasets = load(options.folder)
    for task in [options.task] if options.task else sorted({data.task for data in datasets.values()}):
        chosen = {name: data for name, data in datasets.items() if data.task == task}
        report(task, chosen, range(options.first_seed, options.first_seed + options.seeds), options.only)


if __name__ == "__main__":
    main()
