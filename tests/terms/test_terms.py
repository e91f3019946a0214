import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from sklearn.metrics import hinge_loss, log_loss
from sklearn.metrics.pairwise import rbf_kernel

import jalbounds as jb
from jalbounds.core.terms.rademacher import draw_signs

RNG = np.random.default_rng(0)
X = RNG.uniform(-0.7, 0.7, (6, 2))
Y = np.array([0.0, 1, 1, 0, 1, 0])
V = RNG.dirichlet(np.full(6, 3))
SIGNED = np.array(list(itertools.product([-1, 1], repeat=6))) * V
KEY = jax.random.key(0)


def test_the_empirical_risk_agrees_with_scikit_learn():
    w, y = np.array([0.3, -0.4]), np.where(np.arange(6) == 5, np.nan, Y)
    weights = np.append(V[:5], 0)
    hinge = jb.empirical_risk(jb.setting("svm-hinge"), {"w": w, "b": 0.2}, X, y, weights)
    assert hinge == pytest.approx(hinge_loss(Y, X @ w + 0.2, sample_weight=weights), rel=1e-5)
    logistic = jb.empirical_risk(jb.setting("logistic-log"), {"w": w}, X, y, weights)
    assert logistic == pytest.approx(log_loss(Y, 1 / (1 + np.exp(-X @ w)), sample_weight=weights), rel=1e-5)


def test_fit_finds_a_minimum_on_the_boundary_of_the_class():
    angles = np.linspace(0, 2 * np.pi, 2000)
    circle = 0.5 * np.stack([np.cos(angles), np.sin(angles)])
    x = X * [1, 0.2]
    best = circle[:, (V @ np.logaddexp(0, (1 - 2 * Y[:, None]) * (x @ circle))).argmin()]
    found = jb.fit(jb.setting("logistic-log", radius=0.5), x, Y, V, key=KEY)
    np.testing.assert_allclose(found["w"], best, atol=0.01)


def test_the_confidence_term():
    assert jb.confidence(50, delta=0.1, max_loss=3.0) == pytest.approx(12 * np.sqrt(2 * np.log(40) / 50))
    for delta in (0.0, 1.0, np.nan):
        with pytest.raises(ValueError, match="delta"):
            jb.confidence(50, delta=delta)
    found = jax.vmap(lambda delta: jb.confidence(50, delta=delta))(jnp.array([0.1, 2.0]))
    assert np.isnan(found).tolist() == [False, True]


def test_signs_are_fair_and_uncorrelated():
    signs = np.asarray(draw_signs(KEY, (20_000, 70)))
    assert set(np.unique(signs)) == {-1, 1}
    assert np.abs(signs.mean(0)).max() < 0.03
    assert np.abs(signs.T @ signs / len(signs) - np.eye(70)).max() < 0.035


@pytest.mark.parametrize(
    ("setting", "suprema"),
    [
        (
            jb.setting("svm-hinge", radius=1.5, bias_radius=0.5),
            1.5 * np.linalg.norm(SIGNED @ X, axis=1) + 0.5 * np.abs(SIGNED.sum(1)),
        ),
        (
            jb.setting("gaussian-l1", radius=0.8, width=0.5),
            0.8 * np.sqrt(np.sum(SIGNED @ rbf_kernel(X, gamma=2.0) * SIGNED, axis=1)),
        ),
    ],
    ids=["linear", "gaussian"],
)
def test_the_monte_carlo_mean_agrees_with_enumeration_of_all_signs(setting, suprema):
    result = jb.rademacher(setting, X, V, key=KEY, n_signs=20_000)
    assert abs(result.mean - suprema.mean()) < 4 * result.standard_error
    assert result.standard_error == pytest.approx(suprema.std() / 20_000**0.5, rel=0.05)
    assert suprema.mean() <= result.upper <= result.closed_form
    assert result.upper < 1.05 * suprema.mean()


def test_few_signs_still_give_an_upper_bound():
    setting = jb.setting("svm-hinge", bias_radius=0.0)
    results = jax.vmap(lambda key: jb.rademacher(setting, X, V, key=key, n_signs=4))(
        jax.random.split(KEY, 500)
    )
    truth = np.linalg.norm(SIGNED @ X, axis=1).mean()
    assert (results.mean < truth).mean() > 0.3 and (results.upper >= truth).all()


def over_a_grid_of_models(losses_of):
    """The exact complexity of a linear class, by brute force over all signs and a fine grid of models."""
    angle, length, bias = np.meshgrid(
        np.linspace(0, 2 * np.pi, 90), np.linspace(0, 1, 15), np.linspace(-1, 1, 31)
    )
    w = np.stack([length * np.cos(angle), length * np.sin(angle)]).reshape(2, -1)
    return (SIGNED @ losses_of(X @ w + bias.ravel())).max(1).mean()


@pytest.mark.parametrize(
    ("name", "losses_of"),
    [
        ("svm-hinge", lambda scores: np.maximum(0, 1 - (2 * Y[:, None] - 1) * scores)),
        ("linear-l1", lambda scores: np.abs(scores - Y[:, None])),
    ],
)
def test_the_estimate_agrees_with_enumeration(name, losses_of):
    truth, setting = over_a_grid_of_models(losses_of), jb.setting(name)
    estimate = jb.rademacher_estimate(setting, X, Y, V, key=KEY, n_signs=4000)
    assert abs(estimate.mean - truth) < 3 * estimate.standard_error + 0.02 * truth
    assert truth <= jb.rademacher(setting, X, V, key=KEY).upper


@pytest.mark.parametrize(
    "setting",
    [jb.setting(name, radius=2.0) for name in ("linear-l2", "gaussian-l1", "logistic-log", "mlp-hinge")]
    + [jb.setting(name, radius=2.0, n_classes=3) for name in ("logistic-log", "mlp-clipped-hinge")],
    ids=lambda setting: f"{setting.name}-{setting.n_classes}",
)
def test_the_upper_bound_is_above_what_ascent_finds(setting):
    estimate = jb.rademacher_estimate(setting, X, Y, V, key=KEY, n_signs=256, steps=30)
    upper = jb.rademacher(setting, X, V, key=KEY).upper
    assert 0 < estimate.mean - 2 * estimate.standard_error < upper


@pytest.mark.usefixtures("float64")
def test_gradients_agree_with_finite_differences():
    def terms(x, v, w, radius):
        setting = jb.setting("logistic-log", radius=radius)
        complexity = jb.rademacher(setting, x, v, key=KEY)
        risk = jb.empirical_risk(setting, {"w": w}, x, Y, v)
        return jnp.stack([risk, complexity.mean, complexity.upper, jb.confidence(6, max_loss=radius)])

    check_grads(jax.jit(terms), (X, V, np.array([0.3, -0.4]), 0.9), 1, rtol=1e-6, eps=1e-6)


def test_a_row_outside_the_radius_is_refused():
    with pytest.raises(ValueError, match=r"row \d has norm .* x_max = 0.1"):
        jb.rademacher(jb.setting("svm-hinge", x_max=0.1), X, key=KEY)


def test_a_misspelt_term_is_not_dropped():
    assert jb.Terms(1, 2, 3, 4).plus(shift=5) == jb.Terms(1, 7, 3, 4)
    with pytest.raises(ValueError, match="unknown term 'shfit'"):
        jb.Terms(1, 2, 3, 4).plus(shfit=5)
