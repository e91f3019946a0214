import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern

import jalbounds as jb
from jalbounds.core.bounds.local import label_loss, label_terms
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.tasks import REGRESSION
from jalbounds.learning.features import Points
from jalbounds.learning.mixture import Mixture

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + RNG.normal(size=40) / 10
KNOWN, CANDIDATES = np.arange(40) < 12, np.arange(20, 25)
PARAMS = {"weights": RNG.normal(size=9) / 2, "scales": RNG.normal(size=3) / 2}
KERNEL = Mixture.at_prior(REGRESSION, 3).with_params(PARAMS)
CENTRE = np.array([1.0, 0.3, 0.5, 0.1, 0.1, 0.1, 0.0, 0.0, 0.05])
SCALED = X * np.exp(PARAMS["scales"]) / np.linalg.norm(np.exp(PARAMS["scales"]))
NOISE = 0.05 * np.exp(PARAMS["weights"][8]) + 1e-4 * np.sum(CENTRE * np.exp(PARAMS["weights"]))


def process(rows):
    """scikit-learn's, with the same kernel. Without ramps, the steps' part is a constant."""
    constant, linear, smooth, rough, _, steps, *_ = CENTRE * np.exp(PARAMS["weights"])
    kernel = ConstantKernel(constant + steps) + linear * DotProduct(1e-9)
    kernel += smooth * Matern(0.5**-0.5, nu=1.5) + rough * Matern(3**-0.5, nu=1.5)
    return GaussianProcessRegressor(kernel, alpha=NOISE, optimizer=None).fit(SCALED[rows], Y[rows])


def variances(*asked):
    return process(np.append(np.arange(12), asked).astype(int)).predict(SCALED, return_std=True)[1] ** 2


def local(chances, params=PARAMS, y=Y, **options):
    return jb.local_bound(params, chances, X, y, KNOWN, CANDIDATES, **options)


def test_the_posterior_is_scikit_learns():
    @jax.jit
    def posterior(x, y):
        known = Covariance.given(KERNEL, Points.plain(x[:16]), jnp.arange(16) < 12)
        mean = KERNEL(Points.plain(x), known.sites) @ known.solve(y)
        return mean[:, 0], known.variance(Points.plain(x)), known.left_out(y)

    mean, variance, left_out = posterior(X, (Y * KNOWN)[:16, None])
    np.testing.assert_allclose(mean, process(KNOWN).predict(SCALED), atol=1e-4)
    np.testing.assert_allclose(variance, variances(), atol=1e-4)
    others, spread = process(np.arange(1, 12)).predict(SCALED[:1], return_std=True)
    np.testing.assert_allclose(
        [left_out[0][0, 0], left_out[1][0]], [others[0], spread[0] ** 2 + NOISE], atol=1e-4
    )


def test_risk_and_complexity_are_the_evidence_and_the_prior():
    terms, fitted = local(np.zeros(5)), process(KNOWN)
    prior = np.sum((PARAMS["weights"] / 0.5) ** 2) / 2 + 2 * np.log1p((PARAMS["scales"] / 0.7) ** 2 / 3).sum()
    assert 12 * (terms.risk + terms.complexity) == pytest.approx(
        prior - fitted.log_marginal_likelihood_value_, 1e-4
    )
    squares = np.mean((Y - fitted.predict(SCALED))[KNOWN] ** 2)
    assert terms.risk == pytest.approx(squares / (2 * NOISE) + np.log(2 * np.pi * NOISE) / 2, abs=1e-3)
    assert terms.confidence == pytest.approx(np.log(20) / 12) and terms.guarantee == "indicative"


def shift_after(*asked):
    before = variances()
    return np.mean(np.log1p(before / NOISE) - (before - variances(*asked)) / (NOISE + before)) / 2


def test_the_relaxation_is_exact_at_0_and_1_and_an_upper_bound_between():
    corners = np.array(list(itertools.product([0, 1], repeat=5)))
    exact = np.array([shift_after(*CANDIDATES[corner > 0]) for corner in corners])
    np.testing.assert_allclose([local(1.0 * corner).shift for corner in corners], exact, atol=1e-4)
    for chances in np.random.default_rng(1).random((10, 5)):
        assert local(chances).shift >= np.where(corners, chances, 1 - chances).prod(1) @ exact - 1e-5
    assert exact[-1] >= np.mean(np.log1p(variances(*CANDIDATES) / NOISE)) / 2


@pytest.mark.parametrize("classes", [None, 3])
def test_the_gradient_agrees_with_finite_differences(classes, float64):
    y = Y if classes is None else 1.0 * np.digitize(Y, [-0.4, 0.4])
    query, rng = jb.Chances(np.arange(5) != 1, 2), np.random.default_rng(2)
    total = jax.jit(jax.value_and_grad(lambda v: local(query(v[1]), v[0], y, n_classes=classes).total))
    point = PARAMS, rng.normal(size=5)
    slopes, tree = jax.tree.flatten(total(point)[1])
    for leaf, slope in enumerate(slopes):
        way = tree.unflatten([rng.normal(size=s.shape) * (at == leaf) for at, s in enumerate(slopes)])
        up, down = (total(optax.tree.add_scale(point, size, way))[0] for size in (1e-5, -1e-5))
        assert (up - down) / 2e-5 == pytest.approx(float(slope @ jax.tree.leaves(way)[leaf]), rel=1e-3)


def test_one_step_moves_the_kernel_and_the_query_together():
    key, query = jax.random.key(0), jb.Chances(np.ones(5, bool), 2)
    optimizer = optax.partition(
        {"params": optax.adam(0.1), "query": optax.sgd(3.0)}, {n: n for n in ("params", "query")}
    )
    advance = jax.jit(lambda state: jb.step(key, state, lambda p, a, _: local(a, p), query, optimizer))
    state, totals = jb.init(key, jax.tree.map(jnp.asarray, PARAMS), query, optimizer), []
    for _ in range(30):
        state, terms = advance(state)
        totals.append(terms.total)
    assert totals[-1] < totals[0] - 0.2 and state.params["scales"].argmax() == 0
    pairs = list(itertools.combinations(range(5), 2))
    best = np.argmin([local(1.0 * np.isin(np.arange(5), pair), state.params).shift for pair in pairs])
    assert sorted(query.round(key, state.logits).tolist()) == list(pairs[best])


def test_chances_sum_to_the_batch_whatever_the_logits():
    chances = jax.jit(lambda allowed, logits: jb.Chances(allowed, 7)(logits))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        allowed = rng.random(30) < rng.random()
        found = np.asarray(chances(allowed, rng.normal(size=30) * 10 ** rng.uniform(-2, 2)))
        assert found.sum() == pytest.approx(min(7, allowed.sum()), abs=1e-3) and not found[~allowed].any()
    assert jb.Chances(np.array([False, True, False]), 2).round(None, jnp.zeros(3)).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("chances", "options", "cause"),
    [
        (np.full(5, 1.5), {}, "between 0 and 1"),
        (np.ones(4), {}, "chances"),
        (np.ones(5), {"n_classes": 2}, "no class"),
    ],
)
def test_bad_input_names_its_cause(chances, options, cause):
    with pytest.raises(ValueError, match=cause):
        local(chances, **options)


def test_the_loss_that_the_learner_descends_is_the_bounds_risk_and_complexity():
    def both(params, targets):
        kernel, seen = (
            KERNEL.with_params(params),
            Observed(Points.plain(X), KNOWN, targets * KNOWN[:, None], 2),
        )
        terms = label_terms(Covariance.given(kernel, seen.points, seen.real), seen)
        return jnp.stack([label_loss(kernel, seen), terms.risk + terms.complexity])

    found = jax.jit(lambda *given: (both(*given), jax.jacrev(both, (0, 1))(*given)))(PARAMS, X)
    for own, wanted in jax.tree.leaves(found):
        np.testing.assert_allclose(own, wanted, rtol=1e-3, atol=1e-4)
