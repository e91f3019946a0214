import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jalbounds.api.envelope import envelope_bound
from jalbounds.certify.refute import shift_premises
from jalbounds.core.ipm.measures import Repaired
from jalbounds.core.models.losses import Squared
from jalbounds.core.terms.labelled import gather

X = np.random.default_rng(0).uniform(-1, 1, size=(200, 2))
TRUTH = np.sin(2 * X[:, 0]) / 2
LABELLED = np.arange(200) % 5 == 1
Y = np.where(LABELLED, TRUTH, np.nan)
RANGES = {"label_smoothness": 1.0, "y_max": 0.5}


@pytest.mark.parametrize("offset", [0.0, 1e6])
def test_a_lipschitz_function_attains_the_envelope(offset):
    highest = np.minimum(0.5, (TRUTH + cdist(X, X))[:, LABELLED].min(1))
    predictions = np.full(200, -0.5)
    b = envelope_bound(predictions, X + offset, Y, LABELLED, **RANGES)
    attained = np.abs(predictions - highest).mean()
    assert attained <= b.total <= attained + 1e-4
    assert b.guarantee == "conditional"


def test_it_holds_for_any_predictions_and_a_convex_loss():
    predictions = TRUTH + np.random.default_rng(1).normal(size=200) / 20
    b = envelope_bound(predictions, X, Y, LABELLED, loss=Squared(), **RANGES)
    assert np.mean((predictions - TRUTH) ** 2) < b.total < b.trivial == 0.25


def test_with_no_smoothness_it_is_certified_and_charges_the_range():
    b = envelope_bound(np.zeros(200), X, Y, LABELLED, label_smoothness=np.inf, y_max=0.5)
    assert (b.guarantee, float(b.shift)) == ("certified", pytest.approx(0.4, abs=1e-4))


def test_an_empty_interval_refutes_the_smoothness():
    x, y = [[0.0], [1.0], [2.0]], np.array([0.0, np.nan, 1.0])

    def run(smoothness):
        return envelope_bound(np.zeros(3), x, y, ~np.isnan(y), label_smoothness=smoothness, y_max=1.0)

    assert run(0.5).guarantee == "conditional"
    assert "rows 0 and 2" in run(0.4).assumptions[0]
    assert run(np.array([9.0, 0.4, 9.0])).guarantee == "indicative"
    assert np.isnan(jax.jit(run)(0.4).total)


def test_its_gradient_moves_predictions_to_the_middle_of_their_intervals():
    slope = jax.grad(lambda p: envelope_bound(p, X, Y, LABELLED, **RANGES).total)(np.ones(200))
    np.testing.assert_allclose(slope, 1 / 200, rtol=1e-4)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="y_max"):
        envelope_bound(TRUTH, X, 3 * Y, LABELLED, **RANGES)
    with pytest.raises(ValueError, match="predictions"):
        envelope_bound(Y, X, Y, LABELLED, **RANGES)


@pytest.mark.parametrize("classes", [True, False])
def test_noise_does_not_refute_a_smoothness_but_a_step_does(classes):
    def word(labels):
        seen, smooth = gather(labels if classes else 2 * labels - 1, np.ones(200, bool)), Repaired(0.01)
        return shift_premises(smooth, X * [3, 1], seen, None if classes else 1.0, fixed=False)[0].allows

    assert word(1.0 * np.random.default_rng(2).integers(2, size=200)) == "conditional"
    assert word(1.0 * (X[:, 0] > 0)) == "indicative"


def test_the_envelope_allows_for_what_float32_cannot_tell_apart():
    x, y = np.arange(10.0)[:, None], 1.7e9 + 5 * np.arange(10)
    large = envelope_bound(np.full(10, 1.7e9), x, y, np.ones(10, bool), label_smoothness=np.inf, y_max=2e9)
    assert large.total >= 22.5
    close = envelope_bound([0, 0], [[0], [1e-25]], [0, np.nan], [True, False], label_smoothness=1e25, y_max=1)
    assert close.total >= 0.5
