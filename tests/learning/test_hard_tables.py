"""Few labels of tables with very many columns, or with long tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jalbounds as jb
from jalbounds.core.models.quantities import QuantityLikelihood
from jalbounds.learning.features import FeatureMap
from jalbounds.learning.screening import screened_scales

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 300, 6))
KNOWN = np.arange(300) < 100


def test_a_few_of_a_thousand_columns_are_found():
    x, y = np.random.default_rng(1).normal(size=(500, 1000)), np.arange(500) % 2
    x[:, :6] += 2 * y[:, None]
    model = jb.learn(x[:100], y[:100])
    assert np.mean(model.predict(x[100:], allow_mismatch=True) != y[100:]) < 0.03
    assert sum(model.importances[str(column)] for column in range(6)) > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_screening_finds_a_weak_column_behind_a_strong_one_and_leaves_an_embedding_alone(seed):
    rng, screen, real = np.random.default_rng(seed), jax.jit(screened_scales), np.ones(200, bool)
    x, y = rng.normal(size=(200, 500)), rng.normal(size=(200, 1))
    scales, are_few = screen(x, real, x[:, :1] + 0.2 * x[:, 1:2] + 0.5 * np.abs(x[:, 2:3]) + y / 10, 1)
    assert are_few and set(np.argsort(-scales)[:3].tolist()) == {0, 1, 2}
    assert not screen(x + 0.2 * y * rng.normal(size=500), real, y, 1)[1]


def test_a_power_law_of_skewed_columns():
    x, new = (np.exp(1.2 * one) for one in (X, NEW))
    y, truth = (one[:, 0] * one[:, 1] ** 0.5 * np.exp(RNG.normal(size=300) / 10) for one in (x, new))
    model = jb.learn(x, np.where(KNOWN, y, np.nan))
    errors = np.abs(model.predict(new) - truth)
    assert np.median(errors / truth) < 0.15 and np.mean(errors < 2 * model.predict_std(new)) > 0.85


@pytest.mark.parametrize(("y", "side"), [(np.exp(X[:, 0]), 1), (5 - np.exp(X[:, 0]), -1), (X[:, 0], 0)])
def test_only_a_long_tail_is_drawn_in_and_its_slopes_are_right(y, side):
    @jax.jit
    def parts(y, others):
        found = QuantityLikelihood.of(y, KNOWN).unskewed(y, KNOWN)
        slopes = jax.vmap(jax.grad(lambda one: found.targets(one[None])[0, 0]))(others)
        targets = found.targets(others)
        deviations = found.uncertainty(targets, np.ones(len(others)))
        return found.tail.bend, found.predict(targets), slopes, deviations, found.log_stretch(y, KNOWN)

    others = np.append(y, [-100, 100])
    bend, again, slopes, deviations, stretch = parts(y, others)
    inside = (others != y[KNOWN].min()) & (others != y[KNOWN].max())
    assert np.sign(bend) == side
    np.testing.assert_allclose(again, others, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose((slopes * deviations)[inside], 1, rtol=1e-3)
    assert stretch == pytest.approx(-np.log(slopes[:100] * y[KNOWN].std()).mean(), abs=0.01)


def test_a_column_of_mostly_zeros_is_logged_only_if_its_other_values_have_a_long_tail():
    rng = np.random.default_rng(0)
    faint, heavy = np.minimum(rng.geometric(0.2, 500), 16), rng.lognormal(0, 1.5, 500)
    x = np.column_stack([faint, heavy]) * (rng.random((500, 1)) < 0.3)
    options = np.ones(500, bool), np.ones(2, bool), np.array(True)
    warp = FeatureMap.fit(jax.random.key(0), jnp.asarray(x, float), *options, 2.0, graph=False).warp
    # What share of the way from 0 to 16 the step from 0 to 1 is.
    zero, one, sixteen = np.asarray(warp(jnp.array([[0.0, 0.0], [1.0, 1.0], [16.0, 16.0]])))
    plain = np.arcsinh(np.array([[1], [16]]) / (2 * x.mean(axis=0)))
    steps = (one - zero) / (sixteen - zero) / (plain[0] / plain[1])
    assert steps[0] == pytest.approx(1, abs=0.01) and steps[1] > 1.5
