"""Give one of the built-in objectives its sites, and round its soft query to the best batch."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.objectives import SoftTerms
from jalbounds.core.optimize.descent import State
from jalbounds.core.pytrees import Params, Tree
from jalbounds.core.queries.kinds import distinct_choices
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights, WithLabelled
from jalbounds.core.shifts.soft import Move, SoftShift, Start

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
    pis = jnp.diag(held >= 0).astype(float).reshape(*batches.shape, -1)
    weights = jax.vmap(query.weigh, (0, None))(pis, state.logits[1])

    def price(weights: SiteWeights, move: Move) -> SoftTerms:
        return objective.objective(sites, move, state.params, weights, key)

    # First learn what the objective asks of its shift, so that all batches can share each block's table.
    asked = jax.vmap(lambda one: price(one, lambda *given: (0.0, one, given)).memory)(weights)

    def on_block(block: WeightedRows) -> tuple[jax.Array, ...]:
        table, mass = shift.table(block, sites), block.weights.sum()
        moved, v = jax.lax.map(lambda given: shift(table, _HARD, *given)[:2], asked)
        return moved, mass * v.labelled, mass * v.slots

    moved, labelled, slots = (part.sum(0) for part in jax.lax.map(on_block, blocks))
    weights = SiteWeights(labelled, slots, pis)
    terms = jax.vmap(lambda cost, v: price(v, lambda *_: (cost, v, None)))(moved, weights)
    filled = jnp.sum(batches >= 0, axis=1)
    best = jnp.where(filled == filled.max(), jnp.nan_to_num(terms.total, nan=jnp.inf), jnp.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best], (batches, terms))
