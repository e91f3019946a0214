import itertools
import math

import numpy as np
import pytest
from scipy import stats

from jalbounds.core.bounds.audit import METHODS, audit_bound


@pytest.mark.parametrize("errors", [0, 1, 17, 59])
def test_binomial_bound_leaves_delta_in_the_tail(errors):
    bound = audit_bound([1] * errors + [0] * (60 - errors), method="binomial", delta=0.1)
    assert stats.binom.cdf(errors, 60, bound) == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_exact_failure_probability_over_every_sequence_of_ten_coins(method):
    sequences = np.array(list(itertools.product([0, 1], repeat=10)))
    bounds = np.array([audit_bound(losses, delta=0.2, method=method) for losses in sequences])
    ones = sequences.sum(axis=1)
    failures = [np.sum((bounds < p) * p**ones * (1 - p) ** (10 - ones)) for p in np.linspace(0.01, 0.99, 99)]
    assert 0.05 < max(failures) <= 0.2


@pytest.mark.parametrize("method", METHODS)
def test_exact_failure_probability_without_replacement(method):
    rows, draws = 12, 7
    sequences = np.array(list(itertools.product([0, 1], repeat=draws)))
    bounds = np.array([audit_bound(s, delta=0.2, method=method, drawn_from=rows) for s in sequences])
    ones = sequences.sum(axis=1)
    orders = np.array([math.comb(draws, k) for k in ones])
    failures = [
        np.sum((bounds < bad / rows) * stats.hypergeom.pmf(ones, rows, bad, draws) / orders)
        for bad in range(rows + 1)
    ]
    assert 0.02 < max(failures) <= 0.2


@pytest.mark.parametrize("method", METHODS)
def test_auditing_every_row_gives_their_mean(method):
    losses = [0, 1, 0, 0] * 5
    assert audit_bound(losses, method=method, drawn_from=20) == pytest.approx(0.25)


def test_betting_beats_hoeffding_on_losses_of_small_variance():
    losses = np.random.default_rng(0).beta(2, 20, size=200)
    margin = audit_bound(losses) - losses.mean()
    assert 0 < margin < math.sqrt(math.log(20) / 400) / 3


def test_the_bound_scales_with_the_range_and_is_a_plain_number():
    losses = np.random.default_rng(1).random(50)
    bound = audit_bound(7 * losses, max_loss=7)
    assert type(bound) is float
    assert bound == pytest.approx(7 * audit_bound(losses))
    assert audit_bound(np.ones(9)) == audit_bound(np.ones(9), method="binomial") == 1.0


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([], {}, "non-empty"),
        ([[0.1]], {}, "vector"),
        ([0.1, 1.5], {}, "entry 1 is 1.5"),
        ([-0.1], {}, "between 0 and max_loss"),
        ([np.nan], {}, "entry 0 is nan"),
        ([0.5], {"method": "binomial"}, "0 or 1"),
        ([0.5], {"method": "normal"}, "unknown method"),
        ([0.5], {"delta": 1.0}, "delta"),
        ([0.5], {"max_loss": 0}, "max_loss"),
        ([0, 0], {"drawn_from": 1}, "cannot be drawn"),
    ],
)
def test_bad_input_is_named(losses, options, message):
    with pytest.raises(ValueError, match=message):
        audit_bound(losses, **options)


def test_a_loss_that_float32_rounds_past_its_range_counts_as_the_end():
    rounded = np.float32([0.1, -1e-9, 0.0, 0.0] * 10)
    assert audit_bound(rounded, max_loss=0.1) == audit_bound([0.1, 0.0, 0.0, 0.0] * 10, max_loss=0.1)
