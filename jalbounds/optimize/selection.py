"""One compiled program from a padded pool to a batch: greedy start, gradient steps, rounding."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.bounds.objectives import UNIT_LOSS, shift_objective
from jalbounds.optimize.batch import OnSites, best_batch, proposals
from jalbounds.optimize.descent import init, step
from jalbounds.pytrees import Array, Scalar, pytree, static
from jalbounds.queries.kinds import Slots
from jalbounds.queries.sampling import WeightedRows, shortlist, thin
from jalbounds.queries.sites import Sites, WithLabelled
from jalbounds.shifts.soft import FREE, SoftShift, Start, greedy
from jalbounds.transport.blocks import split

_TABLE_ENTRIES = 2**24
_MOST_PRICED_ROWS = 2**17
_START = Start(temperature=0.02)
_LEAN = 0.5
# Candidates far from a slot's own have tiny gradients, which Adam's usual epsilon would silence.
_OPTIMIZER = optax.adam(1.0, eps=1e-16)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How hard to search. Only the ablation benchmark departs from these values."""

    greedy_start: bool = True
    steps: int = 10
    candidates: int = 400


@pytree
class Offer:
    """A pool, padded with rows of weight 0, and what may be picked from it."""

    x: jax.Array
    p: jax.Array
    known: Array
    """Positions of the rows that are sites already, padded with -1."""
    eligible: jax.Array
    prices: jax.Array
    budget: Scalar
    count: Scalar
    seed: Array
    slots: int = static()
    """`count`, padded."""


@pytree
class Picks:
    """The batch, the most useful first."""

    rows: jax.Array
    """Positions in the pool, then -1 for each empty slot."""
    gains: jax.Array
    """The share of the shift that each removes, after those before it."""
    q: jax.Array


@functools.partial(jax.jit, static_argnames="recipe")
def pick_batch(shift: SoftShift, offer: Offer, recipe: Recipe) -> Picks:
    """Minimise `shift` over the batches that `offer` allows."""
    x, p, slots = offer.x, offer.p, offer.slots
    keys = jax.random.split(jax.random.wrap_key_data(jnp.asarray(offer.seed), impl="threefry2x32"), 5)
    known, first = jnp.maximum(offer.known, 0), jnp.arange(1)
    sites = Sites(known, x[known], jnp.zeros(len(known)), jnp.asarray(offer.known >= 0), first, x[first])
    shift, importance, promise = shift.survey(x, p, sites)
    size = min(max(recipe.candidates, 8 * slots), len(x))
    candidates, real = shortlist(keys[0], promise / jnp.maximum(offer.prices, FREE), offer.eligible, size)
    sites = dataclasses.replace(sites, candidates=candidates, candidate_x=x[candidates])

    def sample(key: jax.Array, size: int) -> WeightedRows:
        rows, weights = thin(key, p, importance, size)
        return WeightedRows(rows, x[rows], weights)

    rows = sample(keys[1], _TABLE_ENTRIES // max(size, 1024))
    table, loss, prices = shift.table(rows, sites), UNIT_LOSS, offer.prices[candidates]
    if recipe.greedy_start:
        start, _ = greedy(shift, table, loss, real, slots, prices, offer.budget)
    else:
        drawn, drawn_real = shortlist(keys[2], jnp.ones(size), real, min(slots, size - 1))
        start = jnp.full(slots, -1).at[: len(drawn)].set(jnp.where(drawn_real, drawn, -1))
    start = jnp.where(jnp.arange(slots) < offer.count, start, -1)

    # A slot may move to any candidate that costs no more than its start.
    allowed = real[None, :] & (start >= 0)[:, None] & (prices[None, :] <= prices[start][:, None])
    kind = Slots(allowed, slots)
    query, objective = WithLabelled(kind, sites.real), OnSites(shift_objective, sites, shift, table, _START)
    state, batch = init(keys[3], None, query, _OPTIMIZER, logits=(kind.leaning(start, _LEAN), None)), start
    if recipe.steps:
        descend = functools.partial(step, keys[3], objective=objective, query=query, optimizer=_OPTIMIZER)
        state, _ = jax.lax.scan(lambda state, _: descend(state), state, length=recipe.steps)
        batches = jnp.concatenate([start[None], proposals(keys[3], state, objective, query, allowed)])
        blocks = split(sample(keys[4], _MOST_PRICED_ROWS), len(rows.rows))
        batch, _ = best_batch(keys[3], state, objective, query, batches, blocks)

    chosen = jax.nn.one_hot(batch, size, dtype=bool).any(0)
    order, gains = greedy(shift, table, loss, chosen, slots)
    before = objective(None, query.weigh(jnp.zeros((slots, size)), None), keys[3]).shift
    mass = kind(state.logits[0]).sum(0)
    q = jnp.zeros(len(x)).at[candidates].add(mass / mass.sum())
    return Picks(jnp.where(order >= 0, candidates[order], -1), gains / jnp.where(before > 0, before, 1.0), q)
