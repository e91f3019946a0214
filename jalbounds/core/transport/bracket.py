"""Turn any site potential into a lower and an upper bound on a transport cost.

Both hold whether or not a solver converged, so no solver has to be trusted.
"""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Scalar, Tree, pytree
from jalbounds.core.transport.blocks import map_blocks
from jalbounds.core.transport.costs import Cost


@pytree
class Bracket:
    """`lower <= true value <= upper`, always. Both ends have the gradient of the transport cost."""

    lower: jax.Array
    upper: jax.Array
    converged: jax.Array
    """The gap is within `rtol`, or the weighted clouds are equal. If not, loosen `rtol` or use float64."""
    iterations: jax.Array
    """Steps that the solver took."""


@pytree
class Problem:
    """Move the weights `a` of the rows to the weights `b` of the sites. `rows` and `a` are in blocks."""

    cost: Cost
    rows: Tree
    a: jax.Array
    b: jax.Array

    @property
    def rounding(self) -> float:
        """The relative error allowed for in sums over the problem's rows and features."""
        terms = self.a.size + len(self.b) + jax.tree.leaves(self.rows)[0].shape[-1]
        return float(jnp.finfo(self.a.dtype).eps) * (16 + terms**0.5 / 2)

    def soften(self, matrix: jax.Array, potential: jax.Array, epsilon: Scalar) -> tuple[jax.Array, jax.Array]:
        """Each row's hard c-transform, and its unnormalised soft assignment to the sites."""
        reduced = matrix - jnp.where(self.b > 0, potential, -jnp.inf)[None, :]
        transform = reduced.min(1)
        return transform, jnp.exp((transform[:, None] - reduced) * (1 / epsilon))


@pytree
class Plan:
    """A feasible plan in factored form, and the bracket that it proves.

    Row `i` sends `a_i·softmax_j((potential_j − c_ij) / epsilon)·shrink_j` to site `j`, and what it
    has left to the sites in proportion to `spread`.
    """

    potential: jax.Array
    epsilon: jax.Array
    shrink: jax.Array
    spread: jax.Array
    lower: jax.Array
    upper: jax.Array
    allowance: jax.Array
    """What rounding added to each end."""
    nearest: jax.Array
    """The mean cost to the nearest site. Unless it is 0, the true value is not 0 either."""

    def within(self, rtol: Scalar) -> jax.Array:
        """Whether the bracket is tight enough."""
        return self.upper - self.lower <= rtol * self.lower

    @property
    def vanishes(self) -> jax.Array:
        """Whether rounding hides the value, so that no further step can help. It need not be 0."""
        return (self.nearest == 0) & (self.upper <= 3 * self.allowance)


def site_loads(problem: Problem, potential: jax.Array, epsilon: Scalar) -> jax.Array:
    """The mass that the soft assignment sends to each site."""

    def load(block: tuple) -> jax.Array:
        rows, a = block
        _, kernel = problem.soften(problem.cost(rows), potential, epsilon)
        return matmul(a / kernel.sum(1), kernel)

    return map_blocks(load, (problem.rows, problem.a)).sum(0)


def certify(problem: Problem, potential: jax.Array, epsilon: jax.Array, loads: jax.Array) -> Plan:
    """Round the soft assignment, whose `site_loads` are about `loads`, to the exact marginals.

    Its rows are exact by construction, so only overfull columns are scaled down.
    """
    b = problem.b
    shrink = jnp.where(loads > b, b / loads, 1.0)
    # Added to the costs, which XLA reduces faster than a masked matrix.
    closed = jnp.where(b > 0, 0.0, jnp.inf)[None, :]

    def tally(block: tuple) -> tuple[jax.Array, ...]:
        rows, a = block
        matrix = problem.cost(rows)
        transform, kernel = problem.soften(matrix, potential, epsilon)
        scale = a / kernel.sum(1)
        left = scale * matmul(kernel, 1 - shrink)
        scalars = (
            a * transform,
            a * jnp.abs(transform),
            scale * jnp.sum(kernel * matrix * shrink[None, :], 1),
            left,
            a * matmul(matrix, b),
            a * problem.cost.slack(rows, matrix),
            a * (matrix + closed).min(1),
        )
        largest = jnp.max(jnp.where(a > 0, (matrix - closed).max(1), 0.0))
        return jnp.stack(scalars).sum(1), matmul(scale, kernel), matmul(left, matrix), largest

    sums, sent, cost_of_left, largest = map_blocks(tally, (problem.rows, problem.a))
    transform, transform_size, moved, left, independent, slack, nearest = sums.sum(0)
    sent = sent.sum(0) * shrink
    room = jnp.maximum(b - sent, 0.0)
    spread = jnp.where(room.sum() > 0, room / room.sum(), b)
    # Whatever still misses its marginal is charged the largest cost.
    misplaced = jnp.abs(sent + left * spread - b).sum() / 2
    upper = moved + jnp.sum(cost_of_left.sum(0) * spread)
    lower = transform + jnp.sum(b * potential)
    size = independent + transform_size + jnp.sum(b * jnp.abs(potential))
    allowance = slack + problem.rounding * size
    lower, upper = jnp.maximum(lower - allowance, 0.0), upper + misplaced * largest.max() + allowance
    return Plan(potential, epsilon, shrink, spread, lower, upper, allowance, nearest)


def coupling(problem: Problem, plan: Plan, matrix: jax.Array, a: jax.Array) -> jax.Array:
    """The plan's entries for one block of rows."""
    _, kernel = problem.soften(matrix, plan.potential, plan.epsilon)
    scale = a / kernel.sum(1)
    left = scale * matmul(kernel, 1 - plan.shrink)
    return scale[:, None] * kernel * plan.shrink[None, :] + left[:, None] * plan.spread[None, :]


def envelope(problem: Problem, plan: Plan, in_place: Problem | None = None) -> jax.Array:
    """A number with the transport cost's gradient: the plan for the costs, the duals for the weights.

    If `problem` has moved its points of weight 0, `in_place` has them where they are.
    """
    solved, fixed = jax.lax.stop_gradient((problem, problem if in_place is None else in_place))

    def plan_cost(block: tuple) -> jax.Array:
        rows, a = block
        matrix = problem.cost(rows)
        return jnp.sum(coupling(fixed, plan, jax.lax.stop_gradient(matrix), a) * matrix)

    def duals(block: tuple) -> tuple[jax.Array, jax.Array]:
        rows, solved_rows, a = block
        matrix = fixed.cost(rows)
        if in_place is not None:
            # Where they lie, far groups have lost digits that `problem` keeps.
            matrix = jnp.where((a[:, None] > 0) & (fixed.b[None, :] > 0), solved.cost(solved_rows), matrix)
        row_dual, _ = fixed.soften(matrix, plan.potential, plan.epsilon)
        # The second c-transform gives sites of weight 0 their one-sided derivative.
        return row_dual, jnp.where(a[:, None] > 0, matrix - row_dual[:, None], jnp.inf).min(0)

    row_dual, site_dual = map_blocks(duals, (fixed.rows, solved.rows, fixed.a))
    of_weights = jnp.sum(problem.a * row_dual) + jnp.sum(problem.b * site_dual.min(0))
    return map_blocks(plan_cost, (problem.rows, fixed.a)).sum() + of_weights
