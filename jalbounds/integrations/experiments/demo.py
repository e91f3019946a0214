"""Active learning on scikit-learn's handwritten digits, beside the usual ways, and an audit at the end."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from jalbounds.api.learn import learn
from jalbounds.api.select import select
from jalbounds.certify.certificate import Bound
from jalbounds.core.bounds.audit import audit_bound
from jalbounds.integrations.experiments.baselines import smallest_margins, usual_strategies
from jalbounds.integrations.experiments.replay import Dataset, error_of, judged_error, pool_and_test, replay

ROUNDS, BATCH, OTHER_RUNS, AUDIT_ROWS = 9, 10, 5, 200


@dataclasses.dataclass(frozen=True)
class DemoRound:
    """How things stand after one more batch."""

    labels: int
    bound: Bound
    """The local bound that picked this batch, with the batch counted in."""
    error: float
    """The test error of the learner's model."""
    random: float
    margin: float
    """The mean test error of a logistic regression on random picks, and on those of margin sampling."""
    audit_errors: int
    """On how many of the first `AUDIT_ROWS` test rows the model is wrong."""
    certified: float | None
    """In the last round: the exact binomial bound on the model's error rate, from those rows."""


def run_demo(seed: int) -> Iterator[DemoRound]:
    """Every run begins with the same batch of random rows."""
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    pool, test = pool_and_test(Dataset(images, digits, "classification"), seed)
    at_random = usual_strategies(pool.task, seed)["random"]
    random_runs = [replay(at_random, pool, BATCH, BATCH, ROUNDS) for _ in range(OTHER_RUNS)]
    by_margin = functools.partial(smallest_margins, rng=np.random.default_rng(seed))
    margin_run = replay(by_margin, pool, BATCH, BATCH, ROUNDS)
    y = np.where(np.arange(len(pool.y)) < BATCH, pool.y, np.nan)
    for turn in range(ROUNDS):
        picks = select(pool.x, y, BATCH, task=pool.task, seed=seed)
        y[picks.indices] = pool.y[picks.indices]
        predicted = learn(pool.x, y, pool.task, seed).predict(test.x)
        wrong = (predicted != test.y)[:AUDIT_ROWS]
        assert picks.after is not None
        yield DemoRound(
            labels=BATCH * (turn + 2),
            bound=picks.after,
            error=error_of(predicted, test),
            random=float(np.mean([judged_error(pool, run[turn], test) for run in random_runs])),
            margin=judged_error(pool, margin_run[turn], test),
            audit_errors=int(wrong.sum()),
            certified=audit_bound(wrong, method="binomial") if turn == ROUNDS - 1 else None,
        )
