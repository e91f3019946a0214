"""One compiled program from a padded pool to a batch: greedy start, gradient steps, rounding."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.bounds.objectives import ShiftAlone
from jalbounds.optimize.descent import Engine
from jalbounds.optimize.state import JointState, leaning_logits
from jalbounds.pytrees import Scalar, pytree, static
from jalbounds.queries.sites import Sites, WeightedRows, shortlist, thin
from jalbounds.shifts.soft import FREE, SoftShift, greedy

_TABLE_ENTRIES = 2**24
_MOST_PRICED_ROWS = 2**17
_TEMPERATURE = 0.02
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
    known: jax.Array | np.ndarray
    """Positions of the rows that are sites already, padded with -1."""
    eligible: jax.Array
    prices: jax.Array
    budget: Scalar
    count: Scalar
    seed: jax.Array | np.ndarray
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
    engine = Engine(ShiftAlone(), shift, _TEMPERATURE, _OPTIMIZER)
    table, loss, prices = (
        shift.table(rows, sites),
        engine.objective.shape(None, sites),
        offer.prices[candidates],
    )
    if recipe.greedy_start:
        start, _ = greedy(shift, table, loss, real, slots, prices, offer.budget)
    else:
        drawn, drawn_real = shortlist(keys[2], jnp.ones(size), real, min(slots, size - 1))
        start = jnp.full(slots, -1).at[: len(drawn)].set(jnp.where(drawn_real, drawn, -1))
    start = jnp.where(jnp.arange(slots) < offer.count, start, -1)

    # A slot may move to any candidate that costs no more than its start.
    allowed = real[None, :] & (start >= 0)[:, None] & (prices[None, :] <= prices[start][:, None])
    state = JointState(
        params=None,
        logits=leaning_logits(start, allowed, _LEAN),
        masses=None,
        optimizer_state=None,
        candidates=candidates,
        allowed=allowed,
        start=start,
        sample_rows=rows.rows,
        sample_weights=rows.weights,
        potential=None,
        key=keys[3],
        steps=jnp.zeros((), int),
        batch_size=slots,
        pool_size=len(x),
        features=x.shape[1],
        capacity=len(known),
    )
    batch = start
    if recipe.steps:
        state = dataclasses.replace(state, optimizer_state=_OPTIMIZER.init(state.variables))
        state, _ = engine.run(state, sites, table, recipe.steps)
        batch, _ = engine.round(state, sites, table, sample(keys[4], _MOST_PRICED_ROWS))

    chosen = jax.nn.one_hot(batch, size, dtype=bool).any(0)
    order, gains = greedy(shift, table, loss, chosen, slots)
    before = engine.terms(state, state.query(sites, jnp.zeros((slots, size))), sites, table)[0].shift
    shares = gains / jnp.where(before > 0, before, 1.0)
    return Picks(jnp.where(order >= 0, candidates[order], -1), shares, state.q)
