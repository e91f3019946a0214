"""Give one of the built-in objectives its sites, and round its soft query to the best batch."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.bounds.objectives import SoftTerms
from jalbounds.ipm.measures import LossShape
from jalbounds.optimize.descent import State
from jalbounds.pytrees import Params, Scalar, Tree
from jalbounds.queries.kinds import distinct_choices
from jalbounds.queries.sampling import WeightedRows
from jalbounds.queries.sites import Sites, SiteWeights, WithLabelled
from jalbounds.shifts.soft import Moved, SoftShift, Start

_HARD = Start(temperature=1e-4)


@dataclasses.dataclass(frozen=True)
class OnSites:
    """An objective of `bounds.objectives` as `step` takes it. Its `table` is of a sample of the pool."""

    objective: Callable[..., SoftTerms]
    sites: Sites
    shift: SoftShift
    table: Tree
    start: Start

    def __call__(self, params: Params, weights: SiteWeights, key: jax.Array) -> SoftTerms:
        move = functools.partial(self.shift, self.table, self.start)
        return self.objective(self.sites, move, params, weights, key)


def proposals(
    key: jax.Array, state: State, objective: OnSites, query: WithLabelled, allowed: jax.Array
) -> jax.Array:
    """Two batches: each slot's cheapest candidate under the current plan, and the query's own rounding."""
    weights = query(state.logits)
    slope = jax.grad(lambda pi: objective(state.params, dataclasses.replace(weights, pi=pi), key).total)
    costs = slope(weights.pi)
    cheapest = distinct_choices(costs, jnp.broadcast_to(allowed, costs.shape))
    return jnp.stack([cheapest, query.kind.round(key, state.logits[0])])


def best_batch(
    key: jax.Array,
    state: State,
    objective: OnSites,
    query: WithLabelled,
    batches: jax.Array,
    blocks: WeightedRows,
) -> tuple[jax.Array, SoftTerms]:
    """Of the fullest `batches`, which hold candidates or -1, the one with the least objective, and its terms.

    Each of the pool's `blocks` is moved to the sites alone; together their plans are one plan.
    """
    held, shift, sites = batches.ravel(), objective.shift, objective.sites
    sites = dataclasses.replace(sites, candidates=sites.candidates[held], candidate_x=sites.candidate_x[held])

    def move(weights: SiteWeights, loss: LossShape, risk: Scalar) -> Moved:
        def on_block(block: WeightedRows) -> tuple[jax.Array, ...]:
            moved, v = _solve(shift, shift.table(block, sites), _HARD, weights, loss, risk)
            return moved, block.weights.sum() * v.labelled, block.weights.sum() * v.slots

        moved, labelled, slots = (part.sum(0) for part in jax.lax.map(on_block, blocks))
        return moved, SiteWeights(labelled, slots, weights.pi), None

    def price(pi: jax.Array) -> SoftTerms:
        return objective.objective(sites, move, state.params, query.weigh(pi, state.logits[1]), key)

    terms = jax.vmap(price)(jnp.diag(held >= 0).astype(float).reshape(*batches.shape, -1))
    filled = jnp.sum(batches >= 0, axis=1)
    best = jnp.where(filled == filled.max(), jnp.nan_to_num(terms.total, nan=jnp.inf), jnp.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best], (batches, terms))


# The batches share a table, but each has a solver of its own, which ends when it is done.
_solve = jax.custom_batching.sequential_vmap(lambda shift, *given: shift(*given)[:2])
