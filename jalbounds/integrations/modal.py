"""A query strategy for modAL: `ActiveLearner(estimator, query_strategy=bound_sampling)`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from jalbounds.api.select import select
from jalbounds.core.tasks import as_task
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.features.sparse import as_sparse
from jalbounds.data.labels.missing import Mark, is_missing
from jalbounds.data.labels.targets import as_labels, as_targets
from jalbounds.integrations.estimators import features_of, steering, task_of

__all__ = ["bound_sampling"]


def bound_sampling(
    learner: BaseEstimator,
    X_pool: TableLike,
    n_instances: int = 1,
    random_tie_break: bool = False,
    *,
    task: str | None = None,
    seed: int = 0,
    metric: str = "euclidean",
    missing_label: Mark = None,
    n_jobs: int | None = None,
    **predict_options: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """`select` as a query strategy.

    Args:
        learner: a learner or committee. Its rows count as labelled, and its estimators steer the picks.
        X_pool, n_instances: the rows to pick from, and how many.
        random_tie_break: shuffle the pool first, with NumPy's global generator as modAL does.
        task, seed, metric, missing_label: as in `select`.
        n_jobs: taken by modAL's batch strategy; it has no effect here.
        predict_options: passed to the estimators' `predict_proba` or `predict`.
    Returns: positions in `X_pool` and their scores, the most useful first. It raises as `select` does.

    >>> from modAL.models import ActiveLearner
    >>> from sklearn.linear_model import Ridge
    >>> bound_sampling(ActiveLearner(Ridge()), np.array([[0.0], [1.0], [2.0]]))[0].tolist()
    [1]
    """
    members = getattr(learner, "learner_list", [learner])
    estimators = [member.estimator for member in members]
    task = task or task_of(estimators[0]).name
    taught = {id(one.X_training): one for one in members if getattr(one, "X_training", None) is not None}
    parts = [X_pool, *(member.X_training for member in taught.values())]
    size = _count(X_pool)
    known = [_labelled(member.y_training, task, missing_label) for member in taught.values()]
    labelled = np.concatenate([np.zeros(size, bool), *known])

    model = steering(estimators, parts, as_task(task), predict_options)
    features, each_column = features_of(estimators, parts, transformed=learner.on_transformed)
    if features is None:
        features = model.get("probabilities", np.zeros((len(labelled), 1)))
    order = np.arange(len(labelled))
    if random_tie_break:
        np.random.shuffle(order[:size])
        features = features[order]
    selection = select(
        features,
        np.where(labelled, 0.0, np.nan),
        n_instances,
        task=task,
        seed=seed,
        skip=np.arange(size, len(labelled)),
        metric=metric,
        standardise=None if each_column else False,
        **{name: values[order] for name, values in model.items()},
    )
    return order[selection.indices], selection.scores


def _count(X: TableLike) -> int:
    return count_rows(next(iter(X.values())) if isinstance(X, dict) else X)


def _labelled(y: TableLike, task: str, missing_label: Mark) -> np.ndarray:
    """Which taught rows have a label, or at least one of several."""
    if as_sparse(y) is not None:
        return np.ones(y.shape[0], bool)
    labels = as_labels(y)
    if labels.size == len(labels):
        return as_targets(labels, len(labels), task, missing_label).labelled
    return np.asarray(~is_missing(labels, missing_label).reshape(len(labels), -1).all(axis=1))
