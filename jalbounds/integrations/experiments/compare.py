"""`compare`: does active learning beat random picks on this table?"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jalbounds.core.checks import check_count, require
from jalbounds.core.tasks import as_task
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.scaling import clip_outliers
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.targets import as_targets
from jalbounds.data.reader import read_features
from jalbounds.integrations.experiments.baselines import usual_strategies
from jalbounds.integrations.experiments.replay import Dataset, Strategy, learned_error, pool_and_test, replay
from jalbounds.progress import progress


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Learning curves. `str()` sums them up."""

    task: str
    labels: np.ndarray
    """The number of labels after each round."""
    errors: dict[str, np.ndarray]
    """For each strategy, `(repeats, rounds)` test errors: a rate, or a mean absolute error."""

    @property
    def measure(self) -> str:
        return as_task(self.task).risk_name

    def curve(self, strategy: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean error after each round, and its standard error."""
        return _mean_and_error(self.errors[strategy])

    def relative(self, strategy: str) -> tuple[float, float]:
        """The mean error over that of random picks, and its standard error. NaN if those never err."""
        own, random = (self.errors[name].mean(axis=1) for name in (strategy, "random"))
        if not random.any():
            return np.nan, np.nan
        ratio = own.mean() / random.mean()
        # Each replay shares its split with the random one, so the two are compared in pairs.
        return float(ratio), float(_mean_and_error(own - ratio * random)[1] / random.mean())

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        strategies = {}
        for name in self.errors:
            mean, error = self.curve(name)
            ratio, spread = (None if np.isnan(value) else value for value in self.relative(name))
            strategies[name] = {
                "error": mean.tolist(),
                "standard_error": error.tolist(),
                "relative": ratio,
                "relative_standard_error": spread,
            }
        repeats = len(self.errors["random"])
        return dict(task=self.task, labels=self.labels.tolist(), repeats=repeats, strategies=strategies)

    def __str__(self) -> str:
        from scipy.stats import t

        repeats, width = len(self.errors["random"]), max(map(len, self.errors))
        lines = [
            f"Test {self.measure}, mean ± standard error of {repeats} replays:",
            f"{'':{width}}  {f'at {self.labels[-1]} labels':>20}  all rounds, relative to random",
        ]
        for name in sorted(self.errors, key=lambda name: self.errors[name].mean()):
            last = "{:.4g} ± {:.2g}".format(*(part[-1] for part in self.curve(name)))
            lines.append(f"{name:{width}}  {last:>20}  " + "{:.2f} ± {:.2f}".format(*self.relative(name)))
        ratio, error = self.relative("jalbounds")
        if abs(ratio - 1) > t.ppf(0.975, repeats - 1) * error:
            verdict = f"jalbounds does {'better' if ratio < 1 else 'worse'} than random picks on this table."
        else:
            verdict = "The difference between jalbounds and random picks is within noise; try more repeats."
        return "\n".join([*lines, verdict])


def compare(
    X: TableLike,
    y: TableLike,
    *,
    task: str | None = None,
    batch_size: int = 10,
    rounds: int = 9,
    repeats: int = 5,
    seed: int = 0,
    strategies: Mapping[str, Strategy] | None = None,
    missing_label: Mark = None,
) -> Comparison:
    """Replay active learning on a fully labelled table, against random picks and the usual baselines.

    Each repeat splits the rows into a pool and a test set, and labels one random batch. After each further
    batch, `learn` fits a model to each strategy's rows, and that is tested.

    Args:
        X, y, task, missing_label: as in `select`.
        batch_size, rounds, repeats, seed: the rows in a batch, the batches picked, and the replays.
        strategies: your own, by name: functions from the standardised pool, its labels (NaN for none, classes
            numbered) and the batch size to row positions.
    Returns: a `Comparison` of the learning curves.
    Raises: ValueError if a label is missing, or the table is too small for so many rounds.

    >>> X = np.random.default_rng(0).normal(size=(90, 2))
    >>> compare(X, X[:, 0] > 0, batch_size=5, rounds=2, repeats=2).labels.tolist()
    [10, 15]
    """
    encoding, x = read_features(X, gaps=False)
    targets = as_targets(y, len(x), task, missing_label)
    data = Dataset(
        clip_outliers(x[:], each_column=encoding.each_column), targets.y, targets.task.name, encoding
    )
    if not targets.labelled.all():
        raise ValueError(f"a replay needs every label, but row {targets.labelled.argmin()} has none")
    check_count("batch_size", batch_size)
    check_count("rounds", rounds)
    check_count("repeats", repeats, least=2)
    labels = batch_size * np.arange(2, rounds + 2)
    require(
        labels[-1] <= len(x) * 2 // 3,
        f"the replay would label {labels[-1]} rows, but its pool has {len(x) * 2 // 3}, two thirds of "
        "the table; ask for fewer rounds or a smaller batch",
    )
    clash = set(strategies or ()) & set(usual_strategies(data.task, seed))
    require(not clash, f"the strategy name {min(clash, default='')!r} is taken")

    errors: dict[str, list[list[float]]] = {}
    with progress("Replaying", repeats) as advance:
        for run in range(seed, seed + repeats):
            pool, test = pool_and_test(data, run, max(2000, 10 * labels[-1]))
            usual = usual_strategies(pool.task, run, standardise=pool.each_column)
            for name, strategy in {**usual, **(strategies or {})}.items():
                masks = replay(strategy, pool, batch_size, batch_size, rounds)
                errors.setdefault(name, []).append([learned_error(pool, mask, test, run) for mask in masks])
            advance()
    return Comparison(data.task, labels, {name: np.array(runs) for name, runs in errors.items()})


def _mean_and_error(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return runs.mean(axis=0), runs.std(axis=0, ddof=1) / len(runs) ** 0.5
