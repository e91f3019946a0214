"""Replay active learning where every label is known: a strategy picks rows, and a judge learns from them."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jalbounds.api.learner.fitting import fit_model
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, as_task
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.scaling import Scale
from jalbounds.data.labels.targets import as_targets
from jalbounds.data.reader import read_features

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
    encoding: Encoding | None = None
    """What made `x` of a table. None for a plain matrix."""

    @property
    def each_column(self) -> bool:
        return self.encoding is None or self.encoding.each_column

    def part(self, rows: np.ndarray) -> "Dataset":
        return dataclasses.replace(self, x=self.x[rows], y=self.y[rows])


Judge = Callable[[Dataset, np.ndarray], np.ndarray]
"""From training rows and test features to predictions."""


def pool_and_test(data: Dataset, seed: int, most_rows: int = 2000) -> tuple[Dataset, Dataset]:
    """A shuffled pool of two thirds of the rows, and a test set; features are standardised on the pool."""
    order = np.random.default_rng(seed).permutation(len(data.y))
    size = min(most_rows, len(order) * 2 // 3)
    pool, test = data.part(order[:size]), data.part(order[size : size + most_rows])
    if not data.each_column:
        return pool, test
    scale = Scale.of(pool.x)
    return dataclasses.replace(pool, x=scale(pool.x)), dataclasses.replace(test, x=scale(test.x))


def simple_judge(train: Dataset, x: np.ndarray) -> np.ndarray:
    """Logistic regression for classes, and kernel ridge regression for quantities."""
    return {CLASSIFICATION: _likeliest_classes, REGRESSION: _kernel_ridge}[as_task(train.task)](train, x)


def _kernel_ridge(train: Dataset, x: np.ndarray) -> np.ndarray:
    from sklearn.kernel_ridge import KernelRidge

    centre = train.y.mean()
    model = KernelRidge(kernel="rbf", gamma=1 / (2 * x.shape[1]), alpha=0.1)
    return centre + model.fit(train.x, train.y - centre).predict(x)


def _likeliest_classes(train: Dataset, x: np.ndarray) -> np.ndarray:
    return logistic_judge(train.x, train.y).predict(x) if np.ptp(train.y) else np.full(len(x), train.y[0])


def logistic_judge(x: np.ndarray, y: np.ndarray) -> "LogisticRegression":
    """Fitted to two classes or more."""
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        # With few labels, scikit-learn warns that the classes look like quantities.
        warnings.simplefilter("ignore", UserWarning)
        return LogisticRegression(max_iter=1000).fit(x, y)


def judged_error(pool: Dataset, labelled: np.ndarray, test: Dataset, judge: Judge = simple_judge) -> float:
    """The judge's error rate or mean absolute error on `test`, after learning the labelled rows."""
    return error_of(judge(pool.part(labelled), test.x), test)


def learned_error(pool: Dataset, labelled: np.ndarray, test: Dataset, seed: int = 0) -> float:
    """As `judged_error`, for the model that `learn` makes of the pool."""
    targets = as_targets(np.where(labelled, pool.y, np.nan), len(pool.y), pool.task, np.nan)
    model, _ = fit_model(pool.encoding or read_features(pool.x)[0], pool.x, targets, seed)
    return error_of(model.named(test.x), test)


def error_of(predicted: np.ndarray, test: Dataset) -> float:
    """The error rate, or the mean absolute error."""
    return float(np.mean(as_task(test.task).loss(predicted, test.y)))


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
