"""The transport shift of a soft query. The cost from a row to a slot is its mean cost to the slot's rows."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import check_length, check_positive
from jalbounds.core.ipm.measures import LossShape
from jalbounds.core.numerics import as_float, matmul, normalise, with_gradient_of
from jalbounds.core.pytrees import Scalar, Tree, pytree
from jalbounds.core.queries.kinds import Query, Slots, masked_softmax
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.shifts.soft import Shifted, SoftShift
from jalbounds.core.transport import newton
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.bracket import Problem, certify, envelope, site_loads
from jalbounds.core.transport.costs import MatrixCost
from jalbounds.core.transport.distances import distances
from jalbounds.core.transport.sinkhorn import cost_scales, sinkhorn_potential, sinkhorn_solver

_COLD_START_RTOL = 0.002


@pytree
class CostTable:
    """Distances from the sampled rows to the sites, with those rows' weights and label smoothness."""

    weights: jax.Array
    smoothness: jax.Array
    to_nearest: jax.Array
    """To the nearest labelled row or, if there is none, to the farthest candidate."""
    nearest: jax.Array
    to_candidates: jax.Array
    to_labelled: jax.Array | None = None

    def slopes(self, loss: LossShape) -> jax.Array:
        """Each row's cost for a unit of distance."""
        return jnp.broadcast_to(loss.lipschitz + loss.label_gap * self.smoothness, self.weights.shape)


@pytree
class Transport(SoftShift):
    """The optimal transport of the pool to the sites' weights, by ott-jax's Sinkhorn solver.

    The cost is `(L + ρ_y·λ_i)·d_ij`. It has no cap, because a cap would leave no gradient.
    """

    label_smoothness: Tree = 0.0
    """A finite `λ`: one number, or one for each pool row."""
    temperature: Scalar = 0.05
    """Smooths the plan, relative to the mean cost to the nearest site."""

    needs_whole_pool = False

    def check(self, rows: int | None) -> None:
        check_positive("temperature", self.temperature)
        check_positive("label_smoothness", self.label_smoothness, allow_zero=True)
        if rows and np.ndim(self.label_smoothness):
            check_length("label_smoothness", self.label_smoothness, rows)

    def importance(self, x: jax.Array, sites: Sites) -> jax.Array:
        from_centre = distances(x, matmul(normalise(None, len(x)), x)[None, :])[:, 0]
        return jnp.where(sites.real.any(), _nearest_labelled(x, sites)[0], from_centre)

    def table(self, sample: WeightedRows, sites: Sites) -> CostTable:
        return dataclasses.replace(self._short_table(sample, sites), to_labelled=distances(sample.x, sites.x))

    def initial_potential(self, weights: SiteWeights) -> jax.Array | None:
        return jnp.zeros(len(weights.labelled) + len(weights.candidates if weights.shared else weights.slots))

    def __call__(
        self, table: CostTable, weights: SiteWeights, loss: LossShape, risk: Scalar, potential: Tree
    ) -> Shifted:
        assert table.to_labelled is not None
        to_query, b = self.to_query(table, weights)
        matrix = table.slopes(loss)[:, None] * jnp.concatenate([table.to_labelled, to_query], axis=1)
        mass = table.weights.sum()
        shift, potential = _transport_cost(matrix, table.weights / mass, b, self.temperature, potential)
        return mass * shift, weights, potential

    def to_query(self, table: CostTable, weights: SiteWeights) -> tuple[jax.Array, jax.Array]:
        """The distances to the query's sites, and the weights of all sites."""
        if weights.shared:
            return table.to_candidates, jnp.concatenate([weights.labelled, weights.candidates])
        return matmul(table.to_candidates, weights.pi.T), weights.v

    def greedy(self, table: CostTable, loss: LossShape, allowed: jax.Array, size: int) -> jax.Array:
        """Add the candidate that most lowers the cost to the nearest site, `size` times. -1 means none."""

        def add(carry: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
            to_nearest, free = carry
            saved = jnp.maximum(to_nearest[:, None] - table.to_candidates, 0.0)
            best = jnp.where(free, matmul(table.weights * table.slopes(loss), saved), -jnp.inf).argmax()
            to_nearest = jnp.minimum(to_nearest, table.to_candidates[:, best])
            return (to_nearest, free.at[best].set(False)), jnp.where(free.any(), best, -1)

        return jax.lax.scan(add, (table.to_nearest, allowed), length=size)[1]

    def _short_table(self, sample: WeightedRows, sites: Sites) -> CostTable:
        to_candidates = map_rows(lambda x: distances(x, sites.candidate_x), sample.x, len(sites.candidates))
        to_nearest, nearest = _nearest_labelled(sample.x, sites)
        to_nearest = jnp.where(sites.real.any(), to_nearest, to_candidates.max(1))
        smoothness = as_float(self.label_smoothness)
        smoothness = smoothness[sample.rows] if smoothness.ndim else smoothness
        return CostTable(sample.weights, smoothness, to_nearest, nearest, to_candidates)


@pytree
class NearestSite(Transport):
    """Transport with free weights: each row goes to its nearest site, and that sets the sites' weights."""

    def table(self, sample: WeightedRows, sites: Sites) -> CostTable:
        return self._short_table(sample, sites)

    def initial_logits(self, key: jax.Array, query: Query) -> Tree:
        # A slot that is spread out is no row's nearest site, and so would get no gradient.
        logits = query.init(key)
        return query.peaked_at(query.round(key, -logits)) if isinstance(query, Slots) else logits

    def initial_potential(self, weights: SiteWeights) -> None:
        return None

    def unsmoothed(self) -> Self:
        return dataclasses.replace(self, temperature=1e-4)

    def __call__(
        self, table: CostTable, weights: SiteWeights, loss: LossShape, risk: Scalar, potential: None
    ) -> Shifted:
        costs = jnp.column_stack([table.to_nearest, matmul(table.to_candidates, weights.pi.T)])
        present = jnp.concatenate([weights.labelled.any()[None], weights.in_use])
        scale = jnp.sum(table.weights * table.to_nearest) / table.weights.sum()
        shares = masked_softmax(-costs / (self.temperature * jnp.where(scale > 0, scale, 1.0)), present[None])
        # Σ softmax·cost is the cost of a feasible plan. The log-sum-exp would be too low.
        shift = jnp.sum(table.weights * table.slopes(loss) * jnp.sum(shares * costs, axis=1))
        sent = shares * (table.weights / table.weights.sum())[:, None]
        labelled = jnp.zeros_like(weights.labelled).at[table.nearest].add(sent[:, 0])
        return shift, dataclasses.replace(weights, labelled=labelled, slots=sent[:, 1:].sum(0)), None


def _nearest_labelled(x: jax.Array, sites: Sites) -> tuple[jax.Array, jax.Array]:
    """Each row's distance to its nearest labelled row, and that row's position among the sites."""

    def nearest(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        costs = jnp.where(sites.real[None, :], distances(rows, sites.x), jnp.inf)
        return costs.min(1), costs.argmin(1)

    return map_rows(nearest, x, len(sites.x))


@jax.jit
def _transport_cost(
    matrix: jax.Array, a: jax.Array, b: jax.Array, temperature: Scalar, start: jax.Array | None
) -> tuple[jax.Array, jax.Array | None]:
    """The cost of Sinkhorn's plan after rounding, and the potential in units of the cost's scale.

    Without a warm start Sinkhorn would need many iterations, so the tuned solver takes over.
    """
    problem = Problem(MatrixCost(), matrix[None], a[None], b)
    fixed, temperature = jax.lax.stop_gradient((problem, temperature))
    if start is None:
        plan, _ = newton.solve(fixed, _COLD_START_RTOL, max_iterations=100)
        return with_gradient_of(plan.upper, envelope(problem, plan)), None
    nearest, scale = cost_scales(fixed.rows[0], fixed.a[0], fixed.b)
    epsilon = jnp.maximum(temperature, 0.01) * nearest
    solver = sinkhorn_solver(threshold=3e-3, inner_iterations=5, max_iterations=200)
    potential, _ = sinkhorn_potential(solver, fixed.rows[0], fixed.a[0], fixed.b, epsilon, start * scale)
    plan = certify(fixed, potential, epsilon, site_loads(fixed, potential, epsilon))
    return with_gradient_of(plan.upper, envelope(problem, plan)), potential / scale
