"""A query strategy for modAL: `ActiveLearner(estimator, query_strategy=bound_sampling)`."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from jalbounds.active.inputs import as_features, to_numpy
from jalbounds.active.select import select

__all__ = ["bound_sampling"]


def bound_sampling(
    learner: Any,
    X_pool: Any,
    n_instances: int = 1,
    *,
    task: str | None = None,
    seed: int = 0,
    metric: str = "euclidean",
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `X_pool` and their scores, the most useful first.

    The rows that the learner was taught count as labelled. A classifier's own probabilities steer the picks.
    """
    if not hasattr(learner, "estimator"):
        raise ValueError(
            "bound_sampling needs one ActiveLearner; give a committee's votes to select(predictions=)"
        )
    task = task or ("regression" if is_regressor(learner.estimator) else "classification")
    taught = learner.X_training is not None
    parts = [X_pool, learner.X_training] if taught else [X_pool]
    features = [as_features(part, "X_pool") for part in parts]
    labels = [None] * len(features[0]) + (to_numpy(learner.y_training).ravel().tolist() if taught else [])
    probabilities = None
    if taught and task == "classification" and hasattr(learner.estimator, "predict_proba"):
        probabilities = np.concatenate([learner.predict_proba(part) for part in parts])
    selection = select(
        np.concatenate(features),
        labels,
        n_instances,
        task=task,
        seed=seed,
        metric=metric,
        probabilities=probabilities,
    )
    return selection.indices, selection.scores
