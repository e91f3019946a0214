"""Replay active learning where every label is known: a strategy picks rows, and a judge learns from them."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jalbounds.api.learn import learn
from jalbounds.data.features.scaling import Scale

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

Strategy = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""From the pool, its labels with NaN for none, and a batch size, to row positions."""


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Rows with all their labels. Classes are numbered."""

    x: np.ndarray
    y: np.ndarray
    task: str


Judge = Callable[[Dataset, np.ndarray], np.ndarray]
"""From training rows and test features to predictions."""


def pool_and_test(data: Dataset, seed: int, most_rows: int = 2000) -> tuple[Dataset, Dataset]:
    """A shuffled pool of two thirds of the rows, and a test set; features are standardised on the pool."""
    order = np.random.default_rng(seed).permutation(len(data.y))
    size = min(most_rows, len(order) * 2 // 3)
    pool, test = order[:size], order[size : size + most_rows]
    scale = Scale.of(data.x[pool])
    first, second = (Dataset(scale(data.x[rows]), data.y[rows], data.task) for rows in (pool, test))
    return first, second


def simple_judge(train: Dataset, x: np.ndarray) -> np.ndarray:
    """Logistic regression for classes, and kernel ridge regression for quantities."""
    from sklearn.kernel_ridge import KernelRidge

    if train.task == "regression":
        centre = train.y.mean()
        model = KernelRidge(kernel="rbf", gamma=1 / (2 * x.shape[1]), alpha=0.1)
        return centre + model.fit(train.x, train.y - centre).predict(x)
    if np.ptp(train.y) == 0:
        return np.full(len(x), train.y[0])
    return logistic_judge(train.x, train.y).predict(x)


def logistic_judge(x: np.ndarray, y: np.ndarray) -> "LogisticRegression":
    """Fitted to two classes or more."""
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        # With few labels, scikit-learn warns that the classes look like quantities.
        warnings.simplefilter("ignore", UserWarning)
        return LogisticRegression(max_iter=1000).fit(x, y)


def judged_error(pool: Dataset, labelled: np.ndarray, test: Dataset, judge: Judge = simple_judge) -> float:
    """The judge's error rate or mean absolute error on `test`, after learning the labelled rows."""
    return error_of(judge(Dataset(pool.x[labelled], pool.y[labelled], pool.task), test.x), test)


def learned_error(pool: Dataset, labelled: np.ndarray, test: Dataset, seed: int = 0) -> float:
    """As `judged_error`, for the model that `learn` makes of the pool."""
    model = learn(pool.x, np.where(labelled, pool.y, np.nan), pool.task, seed, missing_label=np.nan)
    return error_of(model.predict(test.x), test)


def error_of(predicted: np.ndarray, test: Dataset) -> float:
    """The error rate, or the mean absolute error."""
    return float(np.mean(np.abs(predicted - test.y) if test.task == "regression" else predicted != test.y))


def replay(strategy: Strategy, pool: Dataset, start: int, batch_size: int, rounds: int) -> list[np.ndarray]:
    """The mask of labelled rows after each round. The first `start` rows begin labelled."""
    masks = [np.arange(len(pool.y)) < start]
    for _ in range(rounds):
        labelled = masks[-1].copy()
        labelled[np.asarray(strategy(pool.x, np.where(labelled, pool.y, np.nan), batch_size))] = True
        if labelled.sum() != masks[-1].sum() + batch_size:
            raise ValueError(f"a strategy must return {batch_size} distinct unlabelled rows")
        masks.append(labelled)
    return masks[1:]
