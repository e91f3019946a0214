"""The usual strategies that `compare` runs beside `select`."""

import functools
import warnings

import numpy as np

from jalbounds.api.select import select
from jalbounds.core.tasks import CLASSIFICATION, Task, as_task
from jalbounds.integrations.experiments.replay import Strategy, logistic_judge


def usual_strategies(task: str, seed: int, *, standardise: bool = True) -> dict[str, Strategy]:
    """Ours first, then random picks and the baselines. `standardise` is that of `select`."""
    rng = np.random.default_rng([seed, 1])
    of_task: dict[Task, dict] = {CLASSIFICATION: {"margin": functools.partial(smallest_margins, rng=rng)}}
    return {
        "jalbounds": lambda x, y, size: (
            select(x, y, size, task=task, seed=seed, standardise=standardise).indices
        ),
        "random": lambda x, y, size: rng.choice(np.flatnonzero(np.isnan(y)), size, replace=False),
        **of_task.get(as_task(task), {}),
        "farthest first": farthest_first,
        "k-means": functools.partial(cluster_centres, seed=seed),
    }


def smallest_margins(x: np.ndarray, y: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The rows on which a logistic regression is least sure."""
    known, unlabelled = ~np.isnan(y), rng.permutation(np.flatnonzero(np.isnan(y)))
    if len(np.unique(y[known])) < 2:
        return unlabelled[:size]
    best_two = np.sort(logistic_judge(x[known], y[known]).predict_proba(x[unlabelled]))[:, -2:]
    return unlabelled[np.argsort(best_two[:, 1] - best_two[:, 0], kind="stable")[:size]]


def farthest_first(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """The core-set strategy: always the row that is farthest from every labelled or picked one."""
    from scipy.spatial.distance import cdist

    gaps, picks = np.where(np.isnan(y), cdist(x, x[~np.isnan(y)]).min(axis=1), -1.0), []
    for _ in range(size):
        picks.append(gaps.argmax())
        gaps = np.minimum(gaps, cdist(x, x[picks[-1:]])[:, 0])
        gaps[picks[-1]] = -1.0
    return np.array(picks)


def cluster_centres(x: np.ndarray, y: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Cluster into as many parts as there will be labels; take the centres of the largest without one."""
    from sklearn.cluster import KMeans

    labelled = ~np.isnan(y)
    with warnings.catch_warnings():
        # Repeated rows can leave clusters empty.
        warnings.simplefilter("ignore")
        clusters = KMeans(labelled.sum() + size, n_init=1, max_iter=20, random_state=seed).fit(x)
    sizes = np.bincount(clusters.labels_, minlength=clusters.n_clusters)
    sizes[clusters.labels_[labelled]] = -1
    taken = labelled.copy()
    for centre in clusters.cluster_centers_[np.argsort(-sizes, kind="stable")[:size]]:
        taken[np.where(taken, np.inf, np.linalg.norm(x - centre, axis=1)).argmin()] = True
    return np.flatnonzero(taken & ~labelled)
