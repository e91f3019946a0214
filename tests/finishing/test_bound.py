"""The mathematics of a table's certificate, against enumeration and scikit-learn."""

import collections
import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from benchmarks.coverage_tables import DELETED, FAULTS, MANY_HIDDEN, SKIPPED, SURE, simulate
from jalbounds.campaign.finishing.plan import cheapest_plan
from jalbounds.campaign.report.intervals import count_interval, share_interval
from jalbounds.certify.metrics import FinalLabels, Goal
from jalbounds.core.bounds.sequential import remainder_capital


@pytest.mark.parametrize("aim", [0, 1, 2])
def test_the_capital_has_a_mean_of_one_over_all_orders_of_weighted_draws(aim):
    rates, losses, means = np.array([1.0, 1.5, 4.0, 1.0, 9.0]), np.array([1.0, 0.0, 0.4, 0.0, 1.0]), 0.0
    for order in map(list, itertools.permutations(range(5))):
        totals, left = (np.cumsum(part[order][::-1])[::-1] for part in (rates, losses))
        chances = rates[order] / totals
        means += chances.prod() * np.exp(
            remainder_capital(left, losses[order], chances, 0.9 / totals, np.full(5, aim))
        )
    np.testing.assert_allclose(means, 1.0)


def test_with_equal_chances_and_no_error_it_is_the_hypergeometric_test():
    chances = 1 / (300 - np.arange(160))
    capital = remainder_capital(
        np.full(160, 4), np.zeros(160), chances, chances * (1 - 1e-12), np.full(160, 4)
    )
    np.testing.assert_allclose(np.exp(-capital[-1]), stats.hypergeom.pmf(0, 300, 4, 160), rtol=1e-6)


def test_the_capital_grows_with_the_hypothesis_and_survives_an_error_beyond_its_aim():
    chances, losses = 1 / (300 - np.arange(210)), 1.0 * (np.arange(210) == 50)
    later, aims = 1 * (np.arange(210) <= 50), np.full(210, 4)
    ends = [remainder_capital(left + later, losses, chances, 0.99 * chances, aims)[-1] for left in range(30)]
    assert (np.diff(ends) > 0).all() and ends[4] > -np.log(0.05) > ends[3]


SCORES = {
    "error": lambda truth, said: np.mean(truth != said),
    "balanced-error": lambda truth, said: 1 - metrics.balanced_accuracy_score(truth, said),
    "precision": metrics.precision_score,
    "f1": metrics.f1_score,
    "recall": lambda truth, said: metrics.recall_score(truth, said * (np.arange(10) < 4)),
}


@pytest.mark.parametrize("name", SCORES)
def test_no_truth_with_so_many_errors_is_worse_than_the_bound(name):
    said = np.array([1, 1, 0, 0, 1, 1, 0, 0, 0, 0])
    goal = Goal.of(name, 0.5, None if "error" in name else "1", "classification", None)
    labels = FinalLabels(10, *(collections.Counter(map(str, part)) for part in (said[:4], said[4:])))
    sign, gaps = 1 if goal.metric.is_score else -1, []
    for rest in itertools.product((0, 1), repeat=6):
        truth = np.append(said[:4], rest)
        wrong = {"recall": rest, "precision": said > truth}.get(name, said != truth)
        gaps.append(sign * (SCORES[name](truth, said) - goal.metric.of_table(sum(wrong), labels)))
    assert min(gaps) == pytest.approx(0, abs=1e-12)


def test_a_plan_without_doubts_costs_what_the_theory_says_and_doubtful_rows_get_higher_rates():
    least = 3000 * (1 - 0.05 ** (1 / 4))
    assert least < cheapest_plan(np.zeros(3000), 4, -np.log(0.05)).labels < 1.02 * least
    doubts = np.geomspace(1e-4, 0.4, 2000)
    plan = cheapest_plan(doubts, doubts.sum(), 3.0)
    assert (plan.rates[1:] >= plan.rates[:-1]).all() and plan.bet < 1 <= plan.rates[0] < plan.rates[-1]


def test_intervals_are_scipys():
    np.testing.assert_allclose(share_interval(0.2, 40), stats.binomtest(8, 40).proportion_ci())
    assert share_interval(0.0, 0) == (0.0, 1.0) and count_interval(0.0, 3) == (0.0, 0.0)
    np.testing.assert_allclose(count_interval(30.0, 5), stats.nbinom.interval(0.95, 5, 5 / 35))


@pytest.mark.parametrize("problem", [SURE, SKIPPED, DELETED, MANY_HIDDEN])
def test_a_model_that_is_sure_and_wrong_gets_a_false_bound_within_delta(problem):
    outcome = simulate(problem, 40, 0.25)
    assert outcome.covers(0.25) and outcome.failure_rate > 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_count_is_caught(fault):
    assert not simulate(FAULTS[fault][0], 45, 0.25, fault).covers(0.25)
