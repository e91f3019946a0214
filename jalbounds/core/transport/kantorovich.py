"""The Kantorovich distance W1 and its repaired form, as brackets that hold the true value."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core import numerics
from jalbounds.core.checks import check_choice, check_points, check_positive, check_weights, checked
from jalbounds.core.numerics import matmul, normalise, support, with_gradient_of
from jalbounds.core.pytrees import Array, ArrayLike, Scalar
from jalbounds.core.staging import stage
from jalbounds.core.transport import newton
from jalbounds.core.transport.blocks import block, map_blocks, map_rows, rows_for, split
from jalbounds.core.transport.bracket import Bracket, Plan, Problem, certify, coupling, envelope, site_loads
from jalbounds.core.transport.clouds import Cloud, as_clouds, centred, gathered
from jalbounds.core.transport.costs import PointCost, Rows, repaired_cost
from jalbounds.core.transport.distances import magnified
from jalbounds.core.transport.groups import far_groups
from jalbounds.core.transport.sinkhorn import Solver, cost_scales, sinkhorn_potential, sinkhorn_solver

_MAX_ITERATIONS = 300
_QUICK_FROM_ENTRIES = 2**20


@checked
def kantorovich(
    x: ArrayLike,
    z: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    rtol: Scalar = 0.01,
    solver: str | Solver = "tuned",
    epsilon: Scalar | None = None,
    max_iterations: int = _MAX_ITERATIONS,
) -> Bracket:
    """Bracket `W1 = min Σ γ_ij·‖x_i − z_j‖` over couplings `γ` of the weights `a` and `b`.

    Args:
        x, z: clouds of shape `(n, d)` and `(m, d)`.
        a, b: their weights, which are normalised; uniform by default. Points of weight 0 change nothing.
        rtol: the relative gap to reach.
        solver: `"tuned"`, `"sinkhorn"` for plain ott-jax, or your own ott `Sinkhorn`. The last two
            hold the whole cost matrix.
        epsilon: for ott, the smoothing over the mean distance to the nearest site; `2·rtol` by default.
        max_iterations: the most steps that the tuned solver takes.
    Returns: a `Bracket` that holds W1, whether or not the solver converged.
    Raises: ValueError for clouds that are empty or not finite, or weights that are negative or all 0.

    >>> result = kantorovich([[0.0, 0.0], [3.0, 4.0]], [[0.0, 0.0]])
    >>> bool(result.lower <= 2.5 <= result.upper), bool(result.converged)
    (True, True)
    """
    check_points("x", x)
    check_points("z", z, np.shape(x)[1])
    check_weights("a", a, len(x))
    check_weights("b", b, len(z))
    check_positive("rtol", rtol)
    if epsilon is not None:
        check_positive("epsilon", epsilon)
    if isinstance(solver, str):
        check_choice("solver", solver, ("tuned", "sinkhorn"))
    plain = None if solver == "tuned" else sinkhorn_solver() if isinstance(solver, str) else solver
    pool, sites = as_clouds(x, z, a, b)[:: 1 if len(x) >= len(z) else -1]
    epsilon = 2 * rtol if epsilon is None else epsilon
    return _between_clouds(pool, sites, rtol, plain, epsilon, max_iterations)


@jax.jit
def repaired_transport(
    x: jax.Array,
    p: jax.Array,
    sites: jax.Array,
    v: jax.Array,
    slope: Scalar,
    cap: Scalar,
    rtol: Scalar = 0.01,
) -> Bracket:
    """Bracket the cheapest way to move `p` on the rows `x` to `v` on the rows at positions `sites`.

    The cost is `min(cap, slope_i·d_ij)`, and 0 from a row to itself. `slope` is a number or one for
    each row, and may be infinite if `cap` is not.
    """
    cost, rows = repaired_cost(x, sites, slope, cap)
    problem = _problem(cost, rows, normalise(p, len(x)), normalise(v, len(sites)), rtol)
    plan, iterations = _tuned(jax.lax.stop_gradient(problem), rtol, _MAX_ITERATIONS)
    return _bracket(plan, envelope(problem, plan), plan.within(rtol), iterations)


@jax.jit
def cheapest_sites(
    x: jax.Array, p: jax.Array, sites: jax.Array, open_sites: jax.Array, slope: Scalar, cap: Scalar
) -> tuple[jax.Array, jax.Array]:
    """The repaired transport cost with free site weights: each row goes to its cheapest open site.

    Returns an upper bound on the cost, and the weights that this gives the sites. They depend on
    distances only: where the cap makes sites tie, the nearest one wins.
    """
    cost, rows = repaired_cost(x, sites, slope, cap)

    def assign(rows: Rows) -> tuple[jax.Array, jax.Array]:
        itself = rows.ids[:, None] == sites[None, :]  # type: ignore[index]
        distance = jnp.where(itself, -1.0, cost(Rows(rows.points)))
        nearest = jnp.where(open_sites[None, :], distance, jnp.inf).argmin(1)
        paid = jax.vmap(lambda row, site: cost.take(site[None])(row)[0, 0])
        return paid(jax.tree.map(lambda leaf: leaf[:, None], rows), nearest), nearest

    paid, nearest = map_rows(assign, rows, len(sites))
    p = normalise(p, len(x))
    # One long scatter of equal small weights drifts in float32; short ones, summed, do not.
    weights = map_blocks(lambda part: jnp.bincount(*part, length=len(sites)), split((nearest, p), 128))
    return jnp.sum(p * paid) * (1 + numerics.rounding_error(x.shape[1])), weights.sum(0)


@jax.jit
def optimal_plan(x: jax.Array, z: jax.Array, a: jax.Array | None, b: jax.Array | None) -> jax.Array:
    """The `(n, m)` plan behind `kantorovich`'s upper end, for clouds small enough to draw."""
    a, b, rtol = normalise(a, len(x)), normalise(b, len(z)), 0.01
    x, z, _ = magnified(x, z, a, b)
    problem = _problem(PointCost(z), Rows(x), a, b, rtol)
    return coupling(problem, _tuned(problem, rtol, _MAX_ITERATIONS)[0], problem.cost(Rows(x)), a)


@stage(static=1)
def _between_clouds(
    pool: Cloud, sites: Cloud, rtol: Scalar, solver: Solver | None, epsilon: Scalar, max_iterations: int
) -> Bracket:
    # Given constant clouds, XLA would hash and search them while compiling, at seconds for 50,000 rows.
    pool, sites = jax.lax.optimization_barrier((pool, sites))
    a, b = (normalise(cloud.weights, len(cloud.points)) for cloud in (pool, sites))
    hashes = [numerics.row_hashes(c.points) if c.hashes is None else c.hashes for c in (pool, sites)]
    x, z, factor = magnified(pool.points, sites.points, a, b)

    def prepared(cloud: Cloud, points: jax.Array, weights: jax.Array) -> Cloud:
        remainder = None if cloud.remainder is None else gathered(cloud.remainder, weights) * factor
        return Cloud(gathered(points, weights), weights, cloud.counts, remainder)

    pool, sites = prepared(pool, x, a), prepared(sites, z, b)
    groups = far_groups(*jax.lax.stop_gradient((pool, sites)))
    grouped = groups.cap > 0
    # Quick distances need centred clouds, and far groups need their digits.
    centre = matmul(b, sites.points)[None, :] * (x.size * len(z) >= _QUICK_FROM_ENTRIES)
    centres = jax.lax.stop_gradient(jnp.where(grouped, sites.points, centre))
    near_x, x_moved = centred(pool, centres[groups.of_rows])
    near_z, z_moved = centred(sites, centres[groups.of_sites])
    cost = PointCost(near_z, groups.of_sites, groups.cap)
    problem = _problem(cost, Rows(near_x, ids=groups.of_rows), a, b, rtol)
    fixed, rtol, epsilon, moved = jax.lax.stop_gradient((problem, rtol, epsilon, x_moved + z_moved))
    aim = jnp.where(groups.imbalance > 0, rtol / 2, rtol)
    plan, iterations = _plain(fixed, solver, epsilon) if solver else _tuned(fixed, aim, max_iterations)
    origin = jnp.where(grouped, 0.0, centres[:1])
    in_place = _problem(PointCost(z - origin), Rows(x - origin), a, b, rtol)
    surrogate = envelope(problem, plan, in_place) / factor
    # Coordinates and results below the least normal number are flushed to 0.
    moved = moved / factor + float(jnp.finfo(x.dtype).tiny) * (4 + 4 * x.shape[1] ** 0.5)
    lower, upper = (
        jnp.maximum(plan.lower / factor - moved, 0.0),
        (plan.upper + groups.imbalance) / factor + moved,
    )
    allowance = (plan.allowance + groups.imbalance) / factor + moved
    plan = dataclasses.replace(plan, lower=lower, upper=upper, allowance=allowance)
    # No relative gap can be met at 0. Equal clouds put the same weight on each bit of their hashes.
    difference = _weight_on_bits(hashes[0], a) - _weight_on_bits(hashes[1], b)
    equal = plan.vanishes & (jnp.abs(difference) <= problem.rounding).all()
    return _bracket(plan, surrogate, plan.within(rtol) | equal, iterations)


def _weight_on_bits(hashes: Array, weights: jax.Array) -> jax.Array:
    bits = (hashes[None, :] >> jnp.arange(32, dtype=hashes.dtype)[:, None]) & 1
    return jnp.where(bits == 1, weights[None, :], 0.0).sum(1)


def _problem(cost: PointCost, rows: Rows, a: jax.Array, b: jax.Array, rtol: Scalar) -> Problem:
    worth_quick = len(a) * len(b) >= _QUICK_FROM_ENTRIES and cost.sites.shape[1] > 4
    rows, a = split((rows, a), rows_for(len(b)))
    if worth_quick:
        cost = cost.quickened(block(rows, 0), a[0], rtol)
    return Problem(cost, rows, a, b)


def _tuned(problem: Problem, rtol: Scalar, max_iterations: int) -> tuple[Plan, jax.Array]:
    rtol = jax.lax.stop_gradient(rtol)
    if len(problem.b) <= newton.MOST_NEWTON_SITES:
        return newton.solve(problem, rtol, max_iterations)

    # Under a trace every pool row is a possible site, though few usually carry weight.
    def on_weighted_sites() -> tuple[Plan, jax.Array]:
        kept, real = support(problem.b > 0, capacity)
        cost = problem.cost.take(kept)  # type: ignore[union-attr]
        fewer = Problem(cost, problem.rows, problem.a, problem.b[kept] * real)
        plan, iterations = newton.solve(fewer, rtol, max_iterations)
        return jax.tree.map(
            lambda leaf: jnp.zeros_like(problem.b).at[kept].add(leaf * real) if leaf.ndim else leaf, plan
        ), iterations

    capacity = newton.MOST_NEWTON_SITES // 2
    few = jnp.count_nonzero(problem.b) <= capacity
    return jax.lax.cond(few, on_weighted_sites, lambda: newton.solve(problem, rtol, max_iterations))


def _plain(problem: Problem, solver: Solver, relative_epsilon: Scalar) -> tuple[Plan, jax.Array]:
    matrix = map_blocks(lambda rows: problem.cost(rows), problem.rows).reshape(-1, len(problem.b))
    a = problem.a.ravel()
    epsilon = relative_epsilon * cost_scales(matrix, a, problem.b)[0]
    potential, iterations = sinkhorn_potential(solver, matrix, a, problem.b, epsilon)
    return certify(problem, potential, epsilon, site_loads(problem, potential, epsilon)), iterations


def _bracket(plan: Plan, surrogate: jax.Array, converged: jax.Array, iterations: jax.Array) -> Bracket:
    lower, upper = (with_gradient_of(end, surrogate) for end in (plan.lower, plan.upper))
    return Bracket(lower, upper, converged, iterations)
