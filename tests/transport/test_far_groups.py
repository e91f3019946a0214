import jax
import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import jalbounds as jb
from tests.transport.test_kantorovich import Z, assert_holds, exact, normalised


def far_problem(seed, dtype=np.float32):
    """200 rows against 20 sites in groups that balance, and the groups of both."""
    rng = np.random.default_rng(seed)
    count = rng.choice([2, 3, 7, 20])
    of_sites = np.concatenate([np.arange(count), rng.integers(count, size=20 - count)])
    of_rows = rng.permutation(np.repeat(of_sites, 10))
    # The groups lie at several scales at once.
    centres = rng.normal(size=(count, 5)) * 10.0 ** rng.integers(3, 7, size=(count, 1))
    scale = 10.0 ** rng.integers(-12, 6)
    x, z = (scale * (centres[groups] + rng.normal(size=(len(groups), 5))) for groups in (of_rows, of_sites))
    return x.astype(dtype), z.astype(dtype), of_rows, of_sites


def exact_by_group(x, z, of_rows, of_sites, a=None):
    """POT's own rounding would cross between the groups."""
    a = normalised(a, len(x))
    parts = [(of_rows == group, of_sites == group) for group in np.unique(of_sites)]
    size = np.abs(x).max() * np.float64(1e-6)
    return size * sum(
        a[rows].sum() * exact(x[rows] / size, z[sites] / size, a[rows]) for rows, sites in parts
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_groups_that_each_balance_converge(dtype):
    for seed in range(30):
        x, z, *groups = far_problem(seed, dtype)
        assert_holds(jb.kantorovich(x, z), exact_by_group(x, z, *groups))


def test_far_groups_converge_with_uneven_counts_and_with_equal_fractions():
    for seed in range(10):
        x, z, of_rows, of_sites = far_problem(seed)
        a = np.zeros(200)
        a[np.argsort(of_rows)] = np.tile([0, 1, 2, 3, 14], 40) * 10_007
        result = jb.kantorovich(x, z, a, np.full(20, 0.05))
        assert_holds(result, exact_by_group(x, z, of_rows, of_sites, a))


def test_far_groups_converge_with_any_weights_while_their_rounding_costs_little():
    rng = np.random.default_rng(0)
    x = (Z + 2e3 * (np.arange(200) % 2)[:, None]).astype(np.float32)
    a, b = (rng.dirichlet(np.ones(size), 2).T.ravel() for size in (100, 10))
    assert_holds(jb.kantorovich(x, x[:20], a, b), exact(x, x[:20], a, b))


@pytest.mark.parametrize("excess", [1e-9, 1e-7, 1e-6, 1e-5, 1e-3, 1.0])
def test_the_bracket_holds_when_far_groups_nearly_balance(excess):
    for seed in range(8):
        x, z, _, of_sites = far_problem(seed)
        size = np.abs(x).max() * np.float64(1e-6)
        b = 1 + excess * (of_sites == 1)
        for a, weights in [(np.ones(200), b), (np.ones(200), np.round(1e7 * b))]:
            value = size * exact(x / size, z / size, a, weights)
            assert_holds(jb.kantorovich(x, z, a, weights), value, converged=False)


def test_the_gradient_stays_within_far_groups():
    x = (Z[:30, :3] + 1e5 * (np.arange(30) % 2)[:, None]).astype(np.float32)
    z = (Z[30:36, :3] + 1e5 * (np.arange(6) % 2)[:, None]).astype(np.float32)
    gradient = jax.grad(lambda z: jb.kantorovich(x, z, rtol=2e-4).upper)(z)
    pull = ot.emd(ot.unif(30), ot.unif(6), cdist(x, z)) / cdist(x, z)
    wanted = (pull[:, :, None] * (z[None] - x[:, None])).sum(0)
    assert np.linalg.norm(gradient - wanted) < 0.05 * np.linalg.norm(wanted)


def test_the_gradient_of_the_weights_keeps_the_digits_of_far_float64_groups():
    x, z = (part + 1e9 * (np.arange(len(part)) % 2)[:, None] for part in (Z[:30, :3], Z[30:34, :3]))
    gradient = jax.grad(lambda a: jb.kantorovich(x, z, a, rtol=2e-4).upper)(np.full(30, 1 / 30, np.float32))
    wanted = ot.emd(ot.unif(15), ot.unif(2), cdist(x[::2], z[::2]), log=True)[1]["u"]
    # Each group's duals are fixed only up to a constant.
    assert np.std(gradient[::2] - wanted) < 0.05 * np.std(wanted)


def test_float64_weighs_far_groups_to_its_own_precision(float64):
    rng = np.random.default_rng(0)
    x, z = (rng.normal(size=(size, 1)) + 1e8 * (np.arange(size) % 2)[:, None] for size in (20_000, 8))
    a, b = (rng.dirichlet(np.ones(size), 2).T.ravel() for size in (10_000, 4))
    result = jb.kantorovich(x, z, a, b)
    value = np.mean([ot.wasserstein_1d(x[k::2, 0], z[k::2, 0], a[k::2], b[k::2]) for k in (0, 1)])
    assert_holds(result, value)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_float64_pool_keeps_its_digits_beside_traced_sites(groups):
    x, z = (part + 1e8 * (1 + np.arange(len(part)) % groups)[:, None] for part in (Z[:30, :3], Z[30:34, :3]))
    z = z.astype(np.float32)
    result = jax.jit(lambda z: jb.kantorovich(x, z))(z)
    value = np.mean([exact(x[k::groups], z[k::groups]) for k in range(groups)])
    assert_holds(result, value, converged=groups == 2)
    assert result.converged == (groups == 2)
