"""Against enumeration: under the null, no capital has a mean above 1."""

import itertools

import numpy as np
import pytest

from jalbounds.certify.metrics import Goal
from jalbounds.core.bounds.sequential import balanced_capital, ratio_capital

BETS = np.array([0.9, 0.3, 1.1, 0.6, 1.0])
CELLS = [("1", "1"), ("1", "0"), ("0", "1"), ("0", "0")]


@pytest.mark.parametrize("metric", ["error", "recall", "precision", "f1"])
def test_a_metric_is_scikit_learns_and_its_capital_is_fair(metric):
    from sklearn import metrics

    counts = np.array([5, 1, 2, 12])
    truth, predicted = np.repeat(np.array(CELLS, object), counts, axis=0).T
    goal = Goal.of(metric, 0.5, None if metric == "error" else "1", "classification", None)
    score = metrics.accuracy_score if metric == "error" else getattr(metrics, f"{metric}_score")
    risk = 1 - score(truth == "1", predicted == "1")
    assert goal.metric.of_confusion(counts.reshape(2, 2), np.array(["1", "0"], object))[0] == pytest.approx(
        risk
    )

    def mean_capital(limit):
        paths = map(list, itertools.product(range(4), repeat=len(BETS)))
        outcomes = ((path, goal.metric.outcomes(*np.array(CELLS, object)[path].T)) for path in paths)
        return sum(
            np.prod(counts[path] / 20) * np.exp(ratio_capital(limit, *one, BETS, 10**9)[-1])
            for path, one in outcomes
        )

    assert mean_capital(risk) == pytest.approx(1) and mean_capital(risk + 0.02) > 1.01


def test_the_capital_is_fair_for_a_fixed_set_of_rows_too():
    """At each step, and given the rows so far: the next one cannot be expected to raise it."""
    for order in set(itertools.permutations([1.0, 1.0, 0.0, 0.0, 0.0])):
        for seen in range(5):
            nexts = [np.array([*order[:seen], row]) for row in order[seen:]]
            paths = [np.exp(ratio_capital(0.4, one, np.ones(seen + 1), BETS[: seen + 1], 5)) for one in nexts]
            assert np.mean([path[-1] for path in paths]) <= np.append(1, paths[0])[-2] + 1e-12


@pytest.mark.parametrize("risks", [(0.3, 0.3), (0.6, 0.0), (0.05, 0.55)])
def test_the_balanced_capital_is_fair_however_the_risk_is_shared(risks):
    classes = np.array([0, 0, 1, 0, 1])
    chances, members = np.array(risks)[classes], np.eye(2)[classes]

    def mean_capital(limit):
        paths = np.array(list(itertools.product([0.0, 1.0], repeat=5)))
        capitals = [np.exp(balanced_capital(limit, path, members, BETS / 2)[-1]) for path in paths]
        return np.where(paths, chances, 1 - chances).prod(axis=1) @ capitals

    assert mean_capital(0.3) <= 1 < mean_capital(0.6)
