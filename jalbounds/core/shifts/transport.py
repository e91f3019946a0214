"""The transport shift of a soft query. A slot's cost to a row is its candidates' mean cost."""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.ipm.measures import LossShape, Measure
from jalbounds.core.numerics import matmul, with_gradient_of
from jalbounds.core.pytrees import Scalar, pytree, static
from jalbounds.core.queries.kinds import masked_softmax
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.shifts.soft import Moved, SoftShift, Start
from jalbounds.core.transport import newton
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.bracket import Problem, certify, envelope, site_loads
from jalbounds.core.transport.costs import MatrixCost
from jalbounds.core.transport.distances import distances
from jalbounds.core.transport.sinkhorn import cost_scales, sinkhorn_potential, sinkhorn_solver

_PRICING_RTOL = 0.002


@pytree
class CostTable:
    """Costs from the sampled rows, before each row's slope."""

    weights: jax.Array
    smoothness: jax.Array
    cheapest: jax.Array
    """To the nearest labelled row; with none, to the farthest candidate."""
    nearest: jax.Array
    to_candidates: jax.Array
    to_labelled: jax.Array | None


@pytree
class Transport(SoftShift):
    """The cost `(L_h + ρ_y·λ_i)·d_ij`, uncapped because the cap leaves no gradient."""

    smoothness: jax.Array
    """`λ`: one number, or one for each pool row."""
    free: bool = static(default=False)
    """Each row goes to its cheapest site, which sets the weights. Otherwise ott solves for given weights."""
    each_candidate: bool = static(default=False)
    """Every candidate is a site of its own, as the plain softmax needs."""

    def survey(self, x: jax.Array, p: jax.Array, sites: Sites) -> jax.Array:
        from_centre = distances(x, matmul(p, x)[None, :])[:, 0]
        return jnp.where(sites.real.any(), self.cheapest(x, sites)[0], from_centre)

    def cheapest(self, x: jax.Array, sites: Sites) -> tuple[jax.Array, jax.Array]:
        """Each row's cost to its nearest labelled row, and that row's place among the sites."""

        def nearest(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
            costs = jnp.where(sites.real[None, :], distances(rows, sites.x), jnp.inf)
            return costs.min(1), costs.argmin(1)

        return map_rows(nearest, x, len(sites.x))

    def table(self, sample: WeightedRows, sites: Sites) -> CostTable:
        to_candidates = map_rows(lambda x: distances(x, sites.candidate_x), sample.x, len(sites.candidates))
        cheapest, nearest = self.cheapest(sample.x, sites)
        return CostTable(
            weights=sample.weights,
            smoothness=self.smoothness[sample.rows] if self.smoothness.ndim else self.smoothness,
            cheapest=jnp.where(sites.real.any(), cheapest, to_candidates.max(1)),
            nearest=nearest,
            to_candidates=to_candidates,
            to_labelled=None if self.free else distances(sample.x, sites.x),
        )

    def potential(self, sites: Sites, slots: int) -> jax.Array | None:
        if self.free:
            return None
        return jnp.zeros(len(sites.rows) + (len(sites.candidates) if self.each_candidate else slots))

    def __call__(
        self, table: CostTable, start: Start, weights: SiteWeights, loss: LossShape, risk: Scalar
    ) -> Moved:
        slope = _slopes(table, loss)
        if self.each_candidate:
            to_query, b = table.to_candidates, jnp.concatenate([weights.labelled, weights.candidates])
        else:
            to_query, b = matmul(table.to_candidates, weights.pi.T), weights.v
        if table.to_labelled is None:
            return _to_cheapest(table, weights, to_query, slope, start.temperature)
        matrix = slope[:, None] * jnp.concatenate([table.to_labelled, to_query], axis=1)
        mass = table.weights.sum()
        shift, potential = _to_given_weights(matrix, table.weights / mass, b, *start)
        return mass * shift, weights, potential

    def gains(self, table: CostTable, loss: LossShape) -> jax.Array:
        saved = jnp.maximum(table.cheapest[:, None] - table.to_candidates, 0.0)
        return matmul(table.weights * _slopes(table, loss), saved)

    def add(self, table: CostTable, candidate: jax.Array) -> CostTable:
        cheapest = jnp.minimum(table.cheapest, table.to_candidates[:, candidate])
        return dataclasses.replace(table, cheapest=cheapest)


@pytree
class Measured(SoftShift):
    """Any `Measure`, on the whole pool."""

    measure: Measure
    each_candidate: bool = static(default=False)
    """Measure the mean of the slots. Otherwise the measure must have no geometry, so that all batches tie."""

    def table(self, sample: WeightedRows, sites: Sites) -> tuple[WeightedRows, Sites]:
        return sample, sites

    def __call__(
        self,
        table: tuple[WeightedRows, Sites],
        start: Start,
        weights: SiteWeights,
        loss: LossShape,
        risk: Scalar,
    ) -> Moved:
        pool, sites = table
        q = jnp.zeros(len(pool.x)).at[sites.rows].add(weights.labelled)
        if self.each_candidate:
            q = q.at[sites.candidates].add(weights.candidates)
        else:
            # The mean of the slots would reward spreading them. Any real batch stands for all of them.
            q = q.at[jnp.flatnonzero(q == 0, size=len(weights.slots))].add(weights.slots)
        return self.measure.shift(pool.x, pool.weights, q, loss, risk), weights, None


def _slopes(table: CostTable, loss: LossShape) -> jax.Array:
    return jnp.broadcast_to(loss.lipschitz + loss.label_gap * table.smoothness, table.weights.shape)


@jax.jit
def _to_cheapest(
    table: CostTable, weights: SiteWeights, to_slots: jax.Array, slope: jax.Array, temperature: Scalar
) -> Moved:
    costs = jnp.concatenate([table.cheapest[:, None], to_slots], axis=1)
    open_ = jnp.concatenate([weights.labelled.any()[None], weights.in_use])
    scale = jnp.sum(table.weights * table.cheapest) / table.weights.sum()
    shares = masked_softmax(-costs / (temperature * jnp.where(scale > 0, scale, 1.0)), open_[None, :])
    # Σ softmax·cost is the cost of a real plan. The log-sum-exp would err low.
    shift = jnp.sum(table.weights * slope * jnp.sum(shares * costs, axis=1))
    sent = shares * (table.weights / table.weights.sum())[:, None]
    labelled = jnp.zeros_like(weights.labelled).at[table.nearest].add(sent[:, 0])
    return shift, SiteWeights(labelled, sent[:, 1:].sum(0), weights.pi), None


@jax.jit
def _to_given_weights(
    matrix: jax.Array, a: jax.Array, b: jax.Array, temperature: Scalar, start: jax.Array | None
) -> tuple[jax.Array, jax.Array | None]:
    """The cost of Sinkhorn's plan after rounding, and the potential in units of the cost's scale.

    Without a warm start Sinkhorn would need many iterations, so the tuned solver takes over.
    """
    problem = Problem(MatrixCost(), matrix[None], a[None], b)
    fixed, temperature = jax.lax.stop_gradient((problem, temperature))
    if start is None:
        plan, _ = newton.solve(fixed, _PRICING_RTOL, max_iterations=100)
        return with_gradient_of(plan.upper, envelope(problem, plan)), None
    nearest, scale = cost_scales(fixed.rows[0], fixed.a[0], fixed.b)
    epsilon = jnp.maximum(temperature, 0.01) * nearest
    solver = sinkhorn_solver(threshold=3e-3, inner_iterations=5, max_iterations=200)
    potential, _ = sinkhorn_potential(solver, fixed.rows[0], fixed.a[0], fixed.b, epsilon, start * scale)
    plan = certify(fixed, potential, epsilon, site_loads(fixed, potential, epsilon))
    return with_gradient_of(plan.upper, envelope(problem, plan)), potential / scale
