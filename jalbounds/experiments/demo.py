"""Active learning on scikit-learn's breast cancer data, with the bound's terms after every round."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jalbounds.api.bound import bound
from jalbounds.api.labelled_pool import fit_labelled
from jalbounds.api.select import select
from jalbounds.bounds.audit import audit_bound
from jalbounds.certify.certificate import Bound
from jalbounds.experiments.replay import Dataset, judged_error, pool_and_test, replay
from jalbounds.models.catalogue import setting

ROUNDS, BATCH, RANDOM_RUNS = 9, 6, 20
SETTING = "svm-hinge"


@dataclasses.dataclass(frozen=True)
class DemoRound:
    """How things stand after one more batch."""

    labels: int
    bound: Bound
    """The published bound on the hinge loss."""
    pool_risk: float
    """The true value of what `bound` speaks of."""
    error: float
    """The test error of a logistic regression on the picked rows."""
    audited: float
    """The exact binomial bound on that model's error rate, with the test rows as its audit."""
    random_errors: np.ndarray
    """The test error for each of several runs of random picks."""


def run_demo(seed: int) -> Iterator[DemoRound]:
    """Both kinds of run begin with the same batch of random rows."""
    from sklearn.datasets import load_breast_cancer

    features, diagnoses = load_breast_cancer(return_X_y=True)
    pool, test = pool_and_test(Dataset(features, diagnoses, "classification"), seed)
    svm = setting(SETTING, x_max=float(np.linalg.norm(pool.x, axis=1).max()))
    rng = np.random.default_rng([seed, 1])

    def at_random(x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
        return rng.choice(np.flatnonzero(np.isnan(y)), size, replace=False)

    random_runs = [replay(at_random, pool, BATCH, BATCH, ROUNDS) for _ in range(RANDOM_RUNS)]
    labelled = np.arange(len(pool.y)) < BATCH
    for random_masks in zip(*random_runs, strict=True):
        known = np.where(labelled, pool.y, np.nan)
        labelled[select(pool.x, known, BATCH, task=pool.task, seed=seed).indices] = True
        params = fit_labelled(svm, pool.x, pool.y, labelled, seed)
        error, tested = judged_error(pool, labelled, test), len(test.y)
        audited = audit_bound(np.arange(tested) < round(error * tested), method="binomial")
        yield DemoRound(
            labels=int(labelled.sum()),
            bound=bound(svm, params, pool.x, pool.y, labelled, design="adaptive"),
            pool_risk=float(svm.losses(params, pool.x, pool.y).mean()),
            error=error,
            audited=audited,
            random_errors=np.array([judged_error(pool, mask, test) for mask in random_masks]),
        )
