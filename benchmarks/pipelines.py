"""Ways to pick rows and learn from them: ours, ours with a part taken out, and the peers'.

Each takes a `Run` and gives, for each model that it trains, the mean test error over the rounds.
"""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from sklearn import ensemble, svm

import jalbounds as jb
from benchmarks.peers import greedy_sampling, peer_strategies
from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.picking import fill_batch
from jalbounds.core.queries.chances import Chances
from jalbounds.core.shifts.variance import CellShifts
from jalbounds.data.labels.targets import as_targets
from jalbounds.integrations.experiments.baselines import usual_strategies
from jalbounds.integrations.experiments.replay import (
    Dataset,
    error_of,
    judged_error,
    learned_error,
    logistic_judge,
    replay,
    simple_judge,
)
from jalbounds.learning.picking import descend_and_round
from jalbounds.learning.shortlist import Pool

OURS, BASELINE, JUDGED = "jalbounds", "random picks, judge", "our picks, judge"
SHARE, PAPER = "share of the greedy gain", "the paper's bound"


@dataclasses.dataclass(frozen=True)
class Run:
    pool: Dataset
    test: Dataset
    seed: int
    batch: int
    rounds: int

    def masks(self, strategy: Callable) -> list[np.ndarray]:
        return replay(strategy, self.pool, self.batch, self.batch, self.rounds)

    def judged(self, masks: list[np.ndarray], judge: Callable = simple_judge) -> float:
        return np.mean([judged_error(self.pool, mask, self.test, judge) for mask in masks])

    def learned(self, masks: list[np.ndarray]) -> float:
        return np.mean([learned_error(self.pool, mask, self.test, self.seed) for mask in masks])


def ours(run: Run) -> dict[str, float]:
    masks = run.masks(usual_strategies(run.pool.task, run.seed)["jalbounds"])
    return {OURS: run.learned(masks), JUDGED: run.judged(masks)}


def for_the_judge(run: Run) -> dict[str, float]:
    """`select` is given the judge's probabilities."""

    def strategy(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
        known = ~np.isnan(y)
        chances = logistic_judge(x[known], y[known]).predict_proba(x) if np.ptp(y[known]) else None
        return jb.select(x, y, size, task=run.pool.task, seed=run.seed, probabilities=chances).indices

    return {"our picks for the judge, judge": run.judged(run.masks(strategy))}


def one_scan(run: Run) -> dict[str, float]:
    """The same run as `ours`, with no step on the host."""
    pool, test = run.pool, run.test
    n_classes = int(max(pool.y.max(), test.y.max())) + 1 if pool.task == "classification" else None
    options = {"batch_size": run.batch, "rounds": run.rounds, "start": np.arange(run.batch), "seed": run.seed}
    curve = jb.replay(pool.x, pool.y, test.x, test.y, task=pool.task, n_classes=n_classes, **options)
    return {"jalbounds, as one scan": float(curve.errors[1:].mean())}


def trees(train: Dataset) -> ensemble.BaseEnsemble:
    kind = ensemble.ExtraTreesRegressor if train.task == "regression" else ensemble.ExtraTreesClassifier
    return kind(50, random_state=0).fit(train.x, train.y)


def with_trees(train: Dataset, x: np.ndarray) -> np.ndarray:
    return trees(train).predict(x)


def with_svm(train: Dataset, x: np.ndarray) -> np.ndarray:
    return svm.SVC(C=10).fit(train.x, train.y).predict(x) if np.ptp(train.y) else simple_judge(train, x)


def baseline(run: Run) -> dict[str, float]:
    return {BASELINE: run.judged(run.masks(peer_strategies(run.pool, run.seed)["random"]))}


def peers(run: Run) -> dict[str, float]:
    """The strongest pairs of a strategy and a model."""
    strategies, task = peer_strategies(run.pool, run.seed), run.pool.task
    if task == "regression":
        masks = run.masks(greedy_sampling(run.seed))
        return {
            "greedy sampling, judge": run.judged(masks),
            "greedy sampling, trees": run.judged(masks, with_trees),
        }

    def margin(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
        known, rest = ~np.isnan(y), np.random.default_rng(run.seed).permutation(np.flatnonzero(np.isnan(y)))
        votes = np.sort(
            np.pad(trees(Dataset(x[known], y[known], task)).predict_proba(x[rest]), [(0, 0), (1, 0)])
        )
        return rest[np.argsort(votes[:, -1] - votes[:, -2], kind="stable")[:size]]

    masks = run.masks(strategies["MaxHerding"])
    found = {"MaxHerding, judge": run.judged(masks), "MaxHerding, SVM": run.judged(masks, with_svm)}
    # Trees are slow on embeddings, and weak.
    return found | ({"margin, trees": run.judged(run.masks(margin), with_trees)} if run.batch <= 10 else {})


def greedy(shift: CellShifts, query: Chances) -> tuple:
    order = shift.greedy(query.allowed, query.prices, query.batch_size)[0]
    chosen = jax.numpy.zeros_like(query.allowed).at[order].max(np.arange(query.batch_size) < query.count)
    return chosen, 1.0 * chosen


def without(run: Run, part: str) -> dict[str, float]:
    """What `learn` and `select` do, but for one part. The greedy picks also measure the gradient's."""
    pool, params, shares = run.pool, None, []
    learner = Learner.of(pool.x, pool.task, run.seed, each_column=True)
    if part == "no unlabelled rows":
        features = learner.kernel.features
        features = dataclasses.replace(
            features, graph=dataclasses.replace(features.graph, vectors=0 * features.graph.vectors)
        )
        learner = dataclasses.replace(learner, kernel=dataclasses.replace(learner.kernel, features=features))
    if part == "θ frozen":
        params = learner.kernel.params_for(pool.x.shape[1])

    known, errors = np.arange(len(pool.y)) < run.batch, []
    for turn in range(run.rounds + 1):
        targets = as_targets(np.where(known, pool.y, np.nan), len(known), pool.task, np.nan)
        model = learner.fit(pool.x, targets, params=params)[0]
        errors += [error_of(model.predict(run.test.x), run.test)] if turn else []
        if turn < run.rounds:
            searches = (descend_and_round, greedy) if part == "greedy picks" else (descend_and_round,)
            offer = Pool.uniform(pool.x, known, ~known)
            picks = [fill_batch(model, offer, run.batch, run.seed, search=search) for search in searches]
            shares += [(picks[0].before - picks[0].after) / (one.before - one.after) for one in picks[1:]]
            known[picks[-1].rows] = True
    return {part: float(np.mean(errors))} | ({SHARE: float(np.mean(shares))} if shares else {})


def picked_otherwise(run: Run, way: str) -> dict[str, float]:
    def by_the_paper(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
        return jb.select(x, y, size, task=run.pool.task, seed=run.seed, bound="paper").indices

    return {
        way: run.learned(
            run.masks(
                peer_strategies(run.pool, run.seed)["random"] if way == "random picks" else by_the_paper
            )
        )
    }


ABLATIONS = {
    "random picks": picked_otherwise,
    **dict.fromkeys(("θ frozen", "no unlabelled rows", "greedy picks"), without),
    PAPER: picked_otherwise,
}
