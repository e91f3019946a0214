"""The bound with a source, against POT, finite differences and the true error."""

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, rel_entr, softmax

import jalbounds as jb

KEY, ROWS, SITES = jax.random.key(0), 14, 9


def problem(seed):
    rng = np.random.default_rng(seed)
    pool, sites, w = rng.normal(size=(ROWS, 2)), rng.normal(size=(SITES, 2)) + 0.5, rng.normal(size=(2, 3))
    return (
        pool @ w,
        sites @ w,
        rng.integers(3, size=SITES),
        cdist(pool, sites) / 10,
        rng.dirichlet([3] * SITES),
    )


def bound(*given, **options):
    return jb.source_bound(*given, key=KEY, **options)


def cost_of(pool, labels, distances):
    return 20 * distances - log_softmax(pool, axis=1)[:, labels]


@pytest.mark.parametrize("seed", range(3))
def test_the_shift_agrees_with_pot_and_an_early_stop_only_raises_it(seed):
    pool, _, labels, distances, weights = given = problem(seed)
    cost, equal = cost_of(pool, labels, distances), np.full(ROWS, 1 / ROWS)
    plan = ot.sinkhorn_unbalanced(equal, weights, cost, 0.5, (float("inf"), 2.0), stopThr=1e-12)
    entropy, missed = rel_entr(plan, np.outer(equal, weights)).sum(), rel_entr(plan.sum(0), weights).sum()
    wanted = np.sum(plan * cost) + 0.5 * entropy + 2 * missed
    assert bound(*given).shift == pytest.approx(wanted, rel=1e-4)
    assert wanted * (1 + 1e-4) < bound(*given, iterations=1).shift < 2 * wanted


def test_with_binding_weights_the_shift_nears_the_exact_transport():
    pool, _, labels, distances, weights = given = problem(0)
    exact = ot.emd2(np.full(ROWS, 1 / ROWS), weights, cost_of(pool, labels, distances))
    found = bound(*given, epsilon=0.1, relaxation=100.0, iterations=3000).shift
    assert found == pytest.approx(exact, rel=0.05)


def test_every_gradient_agrees_with_finite_differences(float64):
    pool, sites, labels, distances, weights = problem(1)

    @jax.jit
    def total(pool, sites, distances, logits):
        return bound(pool, sites, labels, distances, jax.nn.softmax(logits)).total

    check_grads(total, (pool, sites, distances, np.log(weights)), 1, ("rev",), eps=1e-6, rtol=1e-4)


def test_the_other_terms_agree_with_their_formulas():
    _, sites, labels, _, weights = given = problem(2)
    found, factor = bound(*given, n_signs=4096), 2 * np.expm1(0.5)
    signs = 2 * (np.arange(2**SITES)[:, None] >> np.arange(SITES) & 1) - 1
    sizes = np.linalg.norm((signs * weights) @ (sites - sites.mean(1, keepdims=True)), axis=1)
    losses = -log_softmax(sites, axis=1)[np.arange(SITES), labels]
    assert found.risk == pytest.approx(2 * factor * weights @ losses, rel=1e-4)
    assert found.complexity == pytest.approx(2 * factor * 1.5 * sizes.mean(), rel=0.03)
    assert found.confidence == pytest.approx(
        factor * np.linalg.norm(weights) * (np.log(20) / 2) ** 0.5, rel=1e-4
    )
    assert found.guarantee == "indicative" and "nobody knows" in " ".join(found.assumptions)


def test_the_shift_alone_covers_the_error_if_the_labels_are_as_smooth_as_stated():
    """Unlike classes lie 1/20 apart or more. With no distance in the cost, the same check fails."""
    covered = {20.0: [], 0.0: []}
    for seed in range(30):
        rng = np.random.default_rng(seed)
        truth, labels = rng.integers(3, size=ROWS), np.resize([0, 1, 2], SITES)
        scores, distances = (
            8 * np.eye(3)[rng.integers(3, size=ROWS)],
            (truth[:, None] != labels[None, :]) / 20,
        )
        error = 1 - softmax(scores, axis=1)[np.arange(ROWS), truth].mean()
        for smoothness, found in covered.items():
            given = scores, 8 * np.eye(3)[labels], labels, distances
            found.append(error <= bound(*given, smoothness=smoothness, epsilon=0.05).shift)
    assert all(covered[20.0]) and not all(covered[0.0])


def test_costs_beyond_the_solver_give_a_finite_bound():
    pool, sites, labels, distances, weights = problem(0)
    weights[:3] = 0
    slope = jax.value_and_grad(lambda pool: bound(pool, sites, labels, 1e6 * distances, weights).total)
    assert all(np.isfinite(part).all() for part in slope(1e4 * pool))


def test_a_relaxation_whose_factor_would_overflow_is_refused():
    with pytest.raises(ValueError, match="relaxation must be at least"):
        bound(*problem(0), relaxation=0.01)


def test_seeds_map_and_traced_bad_input_gives_nan():
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), problem(0), problem(1))
    stacked = (*stacked[:2], stacked[2].at[1, 0].set(7), *stacked[3:])
    found = jax.jit(jax.vmap(lambda *given: bound(*given).total))(*stacked)
    assert found[0] == pytest.approx(float(bound(*problem(0)).total), rel=1e-5) and np.isnan(found[1])


@pytest.mark.parametrize(
    ("position", "change", "cause"),
    [
        (0, lambda scores: scores[:, :2], "pool_scores"),
        (2, lambda labels: labels + 3, "classes from 0 to 2"),
        (3, lambda distances: -distances, "must not be negative"),
        (3, lambda distances: distances[1:], "must have 14 rows"),
    ],
)
def test_bad_input_names_its_cause(position, change, cause):
    given = list(problem(0))
    given[position] = change(given[position])
    with pytest.raises(ValueError, match=cause):
        bound(*given)
