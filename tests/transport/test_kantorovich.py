import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

import jalbounds as jb
from jalbounds.core.transport import newton
from jalbounds.core.transport.costs import PointCost, Rows
from jalbounds.core.transport.kantorovich import cheapest_sites, optimal_plan, repaired_transport
from jalbounds.core.transport.sinkhorn import sinkhorn_solver

Z = np.random.default_rng(0).normal(size=(200, 5))


def normalised(weights, length):
    weights = np.ones(length) if weights is None else np.asarray(weights, float)
    return weights / weights.sum()


def exact(x, z, a=None, b=None):
    return ot.emd2(normalised(a, len(x)), normalised(b, len(z)), cdist(x, z), numItermax=10**7)


def assert_holds(result, value, converged=True):
    assert float(result.lower) <= value <= float(result.upper)
    if converged:
        assert result.converged
        assert result.upper - result.lower <= 0.0101 * value


def random_problem(seed):
    """The shape of Z against 20 sites, so that one compilation serves all."""
    rng = np.random.default_rng(seed)
    scale, offset = 10.0 ** rng.integers(-3, 4), rng.choice([0, 0, 100])
    centres = rng.normal(size=(4, 5)) * rng.choice([0, 3, 30])
    x = (centres[rng.integers(4, size=200)] + rng.normal(size=(200, 5)) + offset) * scale
    x[:, rng.integers(1, 6) :] = 0
    z = x[:20] if seed % 2 else x[:20] + scale * rng.normal(size=(20, 5))
    a, b = (rng.dirichlet(np.full(size, rng.choice([0.1, 1, 100]))) for size in (200, 20))
    return tuple(part.astype(np.float32) for part in (x, z, a, b))


@pytest.mark.parametrize("options", [{}, {"max_iterations": 1}, {"solver": "sinkhorn"}], ids=str)
def test_the_bracket_holds_the_exact_value_converged_or_not(options):
    converged = []
    for seed in range(40):
        problem = random_problem(seed)
        result = jb.kantorovich(*problem, **options)
        assert result.upper.dtype == jnp.float32
        assert_holds(result, exact(*problem), converged=bool(result.converged))
        converged.append(bool(result.converged))
    if not options:
        assert all(converged)
    if "max_iterations" in options:
        assert not all(converged)


def test_a_users_own_solver_cannot_break_the_bracket():
    hasty = sinkhorn_solver(max_iterations=1, inner_iterations=1)
    result = jb.kantorovich(Z, Z[:20], solver=hasty)
    assert_holds(result, 1.455314, converged=False)
    assert not result.converged


@pytest.mark.parametrize(("rows", "sites", "features"), [(4500, 240, 12), (4500, 240, 2)])
def test_a_pool_of_several_blocks(rows, sites, features):
    rng = np.random.default_rng(1)
    x = 1.5 * rng.normal(size=(10, features))[np.sort(rng.integers(10, size=rows))]
    x = (x + rng.normal(size=x.shape)).astype(np.float32)
    z = x[rng.choice(rows, sites, replace=False)]
    value = exact(x, z)
    assert_holds(jb.kantorovich(x, z, max_iterations=40), value)
    assert_holds(jb.kantorovich(x, z, solver=sinkhorn_solver(max_iterations=20)), value, converged=False)
    # Two far groups, which centring cannot bring near the origin.
    apart = np.where(np.arange(rows) % 2, 1e4, -1e4).astype(np.float32)[:, None] + x
    sites = apart[np.arange(sites) * 17]
    assert_holds(jb.kantorovich(apart, sites, max_iterations=40), exact(apart, sites))


@pytest.mark.parametrize("weighted", [15, 70])
def test_more_sites_than_the_hessian_can_hold(monkeypatch, weighted):
    monkeypatch.setattr(newton, "MOST_NEWTON_SITES", 40)
    b = np.arange(71) < weighted
    assert_holds(jb.kantorovich(Z, Z[:71], None, b), exact(Z, Z[:71], None, b))


def test_quick_distances_stay_within_their_slack_beside_far_sites():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = (rng.normal(size=(200, 8)) * 10.0 ** rng.integers(-3, 5, size=(200, 1))).astype(np.float32)
        z = x[:20] * np.float32(1 + seed % 2 * 1e-4)
        cost = PointCost(z, quick=jnp.asarray(True))
        matrix = cost(Rows(x))
        assert (np.abs(np.asarray(matrix) - cdist(x, z)).max(1) <= cost.slack(Rows(x), matrix)).all()


def test_values_that_other_tools_got_wrong():
    assert_holds(jb.kantorovich(Z, Z[:20]), 1.455314)
    assert_holds(jb.kantorovich(Z[:20], Z), 1.455314)
    assert_holds(jb.kantorovich(Z + 1e4, Z[:20] + 1e4), 1.455314)
    assert_holds(jb.kantorovich(Z * 1000, Z[:20] * 1000), 1455.314)
    far = (Z + 1e4).astype(np.float32)
    assert exact(far, far[:20]) == pytest.approx(1.4553, abs=1e-3)
    assert_holds(jb.kantorovich(far, far[:20]), exact(far, far[:20]))
    assert_holds(jb.kantorovich([[0, 0], [3, 4]], [[0, 0]]), 2.5)


def test_identical_rows_are_at_distance_zero():
    same = np.ones((200, 5), np.float32)
    result = jb.kantorovich(same, same[:20])
    assert result.lower == 0 and result.upper < 1e-12 and result.converged


def test_counts_are_normalised():
    counts = np.arange(1, 21)
    assert_holds(jb.kantorovich(Z, Z[:20], np.full(200, 7), counts), exact(Z, Z[:20], None, counts))


def test_sites_of_weight_zero_have_their_one_sided_derivative():
    x, z, b = Z[:50], Z[:10], np.array([0.0] * 3 + [1 / 7] * 7)
    value, gradient = jax.value_and_grad(lambda b: jb.kantorovich(x, z, None, b, rtol=1e-3).upper)(b)
    assert value == pytest.approx(1.9357, rel=2e-3)
    differences = [(exact(x, z, None, b + 1e-6 * step) - exact(x, z, None, b)) / 1e-6 for step in np.eye(10)]
    np.testing.assert_allclose(gradient, differences, atol=0.05)


def generic_problem():
    rng = np.random.default_rng(3)
    return Z[:30, :3], Z[30:36, :3], rng.dirichlet(np.full(30, 5)), rng.dirichlet(np.full(6, 5))


def test_gradients_agree_with_the_exact_plan_and_duals():
    x, z, a, b = generic_problem()
    gradients = jax.grad(lambda *p: jb.kantorovich(*p, rtol=2e-4).upper, (0, 1, 2, 3))(x, z, a, b)
    plan, duals = ot.emd(a, b, cdist(x, z), log=True)
    pull = (plan / cdist(x, z))[:, :, None] * (x[:, None] - z[None])
    wanted = pull.sum(1), -pull.sum(0), duals["u"] - a @ duals["u"], duals["v"] - b @ duals["v"]
    for found, expected in zip(gradients, wanted, strict=True):
        assert found.dtype == jnp.float32
        assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.usefixtures("float64")
def test_jvp_agrees_with_finite_differences():
    problem, rng = generic_problem(), np.random.default_rng(4)
    along = jax.jit(lambda tangent: jax.jvp(lambda *p: jb.kantorovich(*p, rtol=1e-8).upper, problem, tangent))
    for moved in range(4):
        tangent = tuple(rng.normal(size=part.shape) * (i == moved) for i, part in enumerate(problem))
        ends = [exact(*(p + h * t for p, t in zip(problem, tangent, strict=True))) for h in (1e-6, -1e-6)]
        value, slope = along(tangent)
        assert value == pytest.approx(exact(*problem), rel=1e-7)
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-4)


def test_vmap_with_one_bad_member_spoils_only_that_one():
    weights = jnp.ones((3, 20)).at[1, 0].set(-1.0).at[2, :10].set(0.0)
    result = jax.vmap(lambda b: jb.kantorovich(Z, Z[:20], None, b))(weights)
    assert result.converged.tolist() == [True, False, True]
    assert np.isnan(result.upper[1]) and np.isnan(result.lower[1])
    assert result.lower[2] <= exact(Z, Z[10:20]) <= result.upper[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((Z, Z[:5, :4]), "5 features"),
        ((Z[0], Z), "shape"),
        ((Z[:0], Z), "empty"),
        ((np.where(np.arange(1000).reshape(200, 5) == 17, np.nan, Z), Z), "NaN in row 3, column 2"),
        ((Z, Z[:2], None, [1, -1]), "negative weight"),
        ((Z, Z[:2], None, [0, 0]), "no positive weight"),
        ((Z, Z[:2], [1, 1]), r"shape \(200,\)"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        jb.kantorovich(*arguments)


@pytest.mark.parametrize("cap", [1.5, 100.0])
def test_the_repaired_cost_with_given_and_with_free_weights(cap):
    rng = np.random.default_rng(5)
    x, sites = Z.astype(np.float32), np.arange(0, 200, 10)
    x[1] = x[0]
    slope = np.where(np.arange(200) % 7 == 1, np.inf, rng.uniform(0.3, 1, 200))
    cost = np.minimum(cap, slope[:, None] * np.maximum(cdist(x, x[sites]), 1e-300))
    cost[sites, np.arange(20)] = 0
    p, v = rng.dirichlet(np.ones(200)), rng.dirichlet(np.ones(20))
    assert_holds(repaired_transport(x, p, sites, v, slope, cap), ot.emd2(p, v, cost))

    value, weights = cheapest_sites(x, p, sites, np.ones(20, bool), slope, cap)
    assert p @ cost.min(1) <= value <= p @ cost.min(1) * (1 + 1e-4)
    assert ot.emd2(p, normalised(weights, 20), cost) == pytest.approx(float(value), rel=1e-4)


def test_the_plan_is_a_coupling_of_about_the_least_cost():
    plan = np.asarray(optimal_plan(Z, Z[:20], None, None))
    np.testing.assert_allclose(plan.sum(1), 1 / 200, rtol=1e-4)
    np.testing.assert_allclose(plan.sum(0), 1 / 20, rtol=1e-4)
    assert plan.min() >= 0 and np.sum(plan * cdist(Z, Z[:20])) == pytest.approx(1.4553, rel=0.01)


def test_rounding_neither_breaks_the_bracket_nor_passes_for_convergence():
    for scale in (1e-19, 1e-22, 1e-50):
        assert_holds(jb.kantorovich(Z * scale, Z[:20] * scale), 1.455314 * scale, converged=False)
    with pytest.raises(ValueError, match="rescale"):
        jb.kantorovich(Z * 1e19, Z[:20])
    with pytest.raises(ValueError, match="rescale"):
        jb.kantorovich(Z, Z[:20], np.full(200, 1e38))


def test_a_far_site_of_weight_zero_changes_nothing():
    z, b = np.vstack([Z[:19], np.full((1, 5), 1e7)]).astype(np.float32), np.arange(20) < 19
    assert_holds(jb.kantorovich(Z.astype(np.float32), z, None, b), exact(Z, Z[:19]))


def with_far_points(cloud, count):
    """`count` points of weight 0 at 1e12, then the cloud."""
    points = np.vstack([np.full((count, cloud.shape[1]), 1e12), cloud])
    return points, 1.0 * (np.arange(len(points)) >= count)


@pytest.mark.parametrize("traced", ["nothing", "b", "weights", "all"])
def test_far_points_of_weight_zero_change_nothing_whatever_is_traced(traced):
    (x, a), (z, b) = with_far_points(Z[:170], 30), with_far_points(Z[:8], 12)
    result = {
        "nothing": lambda: jb.kantorovich(x, z, a, b),
        "b": lambda: jax.jit(lambda b: jb.kantorovich(x, z, a, b))(b),
        "weights": lambda: jax.jit(lambda a, b: jb.kantorovich(x, z, a, b))(a, b),
        "all": lambda: jax.jit(jb.kantorovich)(x, z, a, b),
    }[traced]()
    assert_holds(result, exact(Z[:170], Z[:8]))


def test_a_far_site_of_weight_zero_changes_neither_a_large_problem_nor_its_gradient():
    x = np.random.default_rng(6).normal(size=(2000, 8)).astype(np.float32)
    z, b = with_far_points(x[:99] + 0.1, 1)

    def upper(z):
        result = jb.kantorovich(x, z, None, b)
        return result.upper, result

    gradient, result = jax.grad(upper, has_aux=True)(z.astype(np.float32))
    assert_holds(result, exact(x, z[1:]))
    costs = cdist(x, z[1:])
    plan = ot.emd(normalised(None, 2000), normalised(None, 99), costs)
    wanted = ((plan / costs)[:, :, None] * (z[None, 1:] - x[:, None])).sum(0)
    assert not gradient[0].any() and np.linalg.norm(gradient[1:] - wanted) < 0.25 * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiny_clouds_converge_or_say_that_they_did_not(dtype):
    for scale in (1e-20, 1e-30):
        assert_holds(
            jb.kantorovich((Z * scale).astype(dtype), (Z[:20] * scale).astype(dtype)), 1.455314 * scale
        )
    # Below float32, and beside a column that is not tiny.
    for x in (Z * 1e-42, np.column_stack([Z[:, :4] * 1e-20, np.ones(200)])):
        x = x.astype(dtype)
        result = jb.kantorovich(x, x[:20])
        assert_holds(
            result, exact(x * np.float64(1e30), x[:20] * np.float64(1e30)) / 1e30, bool(result.converged)
        )


def test_a_value_that_rounding_hides_is_converged_only_for_equal_clouds():
    groups = (np.arange(200) % 2)[:, None]
    assert jb.kantorovich(Z, Z[::-1]).converged
    assert jb.kantorovich(np.tile(Z[:20], (10, 1)), Z[:20]).converged
    # Points that the cast makes equal, and equal points with other weights and no gap to split them at.
    merged, shared = (
        Z + 1e14 * groups,
        (np.ones((200, 5)) * 1.1 ** np.arange(200)[:, None]).astype(np.float32),
    )
    for problem in [(merged, merged[:20]), (shared, shared, None, 1.0 + np.pad([0.5, -0.5], (0, 198)))]:
        result = jb.kantorovich(*problem)
        assert_holds(result, exact(*problem), converged=False)
        assert not result.converged
