"""The picker: the candidates' chances descend the local bound, and are rounded to a batch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.checks import in_trace, is_traced
from jalbounds.core.numerics import first_of_equals, row_hashes
from jalbounds.core.optimize.descent import settle
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.core.queries.chances import Chances
from jalbounds.core.shifts.variance import CellShifts
from jalbounds.core.staging import cond, stage, while_loop
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.cold_start import covering, is_cold
from jalbounds.learning.machine import Machine, Precise
from jalbounds.learning.shortlist import FREE, Pool, Sizes, pool_points, shortlisted

_STEPS, _OPTIMIZER = 16, optax.sgd(4.0)
_PRICE_TOLERANCE = 1e-6

Search = Callable[[CellShifts, Chances], tuple[jax.Array, jax.Array]]
"""From the shift and the soft query, a mask of the chosen candidates and every candidate's chance."""


@pytree
class Picks:
    """A batch, the most useful row first. Room that is left holds the row -1."""

    rows: jax.Array
    scores: jax.Array
    """The share of the shift that each row removes, after the rows before it."""
    q: jax.Array
    """The soft query, for each row of the pool."""
    before: jax.Array
    after: jax.Array
    """The shift, without the batch and with it."""


@pytree
class PickingState:
    """What the descents so far have picked."""

    key: jax.Array
    picks: Picks
    wanted: jax.Array
    """How many more rows to pick."""
    budget: jax.Array
    taken: jax.Array
    """The rows that are labelled or picked."""
    goes_on: jax.Array


def descend_and_round(shift: CellShifts, query: Chances) -> tuple[jax.Array, jax.Array]:
    """Descend from equal chances. Then take rows in turn, each by its chance times its remaining gain."""

    def objective(params: None, chances: jax.Array, key: jax.Array) -> Terms:
        # The other three terms do not depend on the chances.
        return Terms(0.0, shift(chances), 0.0, 0.0)

    chances = query(settle(objective, None, query, _OPTIMIZER, _STEPS).logits)
    # Rows that are much alike share one chance, and the largest chances could hold two of them.
    prices = query.prices / jnp.maximum(jnp.nan_to_num(chances), 1e-20)
    order, _ = shift.greedy(query.allowed, prices, query.batch_size)
    wanted = jnp.less(jnp.arange(query.batch_size), jnp.asarray(query.count)) & (order >= 0)
    return jnp.zeros_like(query.allowed).at[order].max(wanted), chances


def pick(
    key: jax.Array,
    machine: Machine | Precise,
    pool: Pool,
    count: Scalar,
    sizes: Sizes,
    budget: Scalar = jnp.inf,
    search: Search = descend_and_round,
) -> Picks:
    """Up to `count` rows within `budget`. If one descent leaves room, the next one sees its picks.

    Rows are discrete, so no gradient flows through them. `local_bound` differentiates the soft query.
    """
    if in_trace() or is_traced(key, machine, pool, budget):
        # Given a constant pool, XLA would sort it while compiling, which is far slower.
        machine, pool, budget = jax.lax.optimization_barrier(jax.lax.stop_gradient((machine, pool, budget)))
    return machine.run(functools.partial(_pick, sizes=sizes, search=search), key, pool, count, budget)


def _pick(
    machine: Machine, key: jax.Array, pool: Pool, count: Scalar, budget: Scalar, sizes: Sizes, search: Search
) -> Picks:
    as_given = machine, pool
    machine, pool = cond(
        is_cold(machine, pool.labelled), lambda: covering(key, *as_given, count), lambda: as_given
    )
    points = pool_points(machine, pool)

    def descend(state: PickingState) -> PickingState:
        eligible = _eligible(pool.x, pool.prices, pool.allowed, state.taken, state.budget)
        shift, candidates, real = shortlisted(state.key, machine, pool, points, state.taken, eligible, sizes)
        found = _choose(shift, real, _divisors(pool.prices, candidates), state.wanted, sizes.part, search)
        return _with_picks(state, pool.prices, pool.allowed, candidates, found)

    start = _start(key, pool.labelled, count, budget, sizes.batch)
    return while_loop(lambda state: state.goes_on, descend, start).picks


@stage(static=1, quick=True)
def _start(key: jax.Array, labelled: Array, count: Scalar, budget: Scalar, room: int) -> PickingState:
    none = Picks(
        jnp.full(room, -1, int), jnp.zeros(room), jnp.zeros(len(labelled)), jnp.zeros(()), jnp.zeros(())
    )
    limits = jnp.asarray(count, int), jnp.asarray(budget * (1 + _PRICE_TOLERANCE), float)
    return PickingState(key, none, *limits, jnp.asarray(labelled), jnp.array(True))


@stage(quick=True)
def _eligible(x: Array, prices: Array, allowed: Array, taken: Array, budget: Scalar) -> jax.Array:
    """The cheapest copy of each affordable row that no site equals; once there are none, every such row."""
    eligible, hashes = jnp.asarray(allowed & ~taken & (prices <= budget)), row_hashes(x)
    # Among equal rows, one that is taken comes first, and then the cheapest that is eligible.
    novel = eligible & first_of_equals(hashes, jnp.where(taken, -1, jnp.where(eligible, prices, jnp.inf)))
    return jnp.where(novel.any(), novel, eligible)


@stage(quick=True)
def _divisors(prices: Array, rows: jax.Array) -> jax.Array:
    return jnp.maximum(prices[rows], FREE)


@stage(static=2, quick=True)
def _choose(
    shift: CellShifts, real: jax.Array, prices: jax.Array, wanted: jax.Array, room: int, search: Search
) -> tuple[jax.Array, ...]:
    """The chosen candidates in order, then -1; their gains; all chances; and the shift before."""
    chosen, chances = search(shift, Chances(real, room, prices, jnp.minimum(wanted, room)))
    order, gains = shift.greedy(chosen, prices, room)
    return order, jnp.nan_to_num(gains), (jnp.nan_to_num(chances) + 1e-30) * real, jnp.sum(shift.cells.loss)


@stage(quick=True)
def _with_picks(
    state: PickingState, prices: Array, allowed: Array, candidates: jax.Array, chosen: tuple[jax.Array, ...]
) -> PickingState:
    """Add as many of the `chosen` as the budget pays for."""
    (order, gains, chances, loss), old = chosen, state.picks
    rows, done = candidates[order], jnp.sum(old.rows >= 0)
    new = (order >= 0) & (jnp.cumsum(prices[rows]) <= state.budget)
    count, places = new.sum(), jnp.where(new, done + jnp.arange(len(new)), len(old.rows))
    before, left = jnp.where(done == 0, loss, old.before), jnp.where(done == 0, 1.0, old.after / old.before)
    shares = jnp.nan_to_num(gains / loss) * new
    picks = Picks(
        old.rows.at[places].set(rows, mode="drop"),
        jax.lax.cummin(old.scores.at[places].set(left * shares, mode="drop")),
        (done * old.q).at[candidates].add(count * chances / chances.sum()) / (done + count),
        before,
        before * left * jnp.maximum(1 - shares.sum(), 0.0),
    )
    taken, budget = state.taken.at[rows].max(new), state.budget - jnp.sum(prices[rows] * new)
    goes_on = (count > 0) & (count < state.wanted) & (allowed & ~taken & (prices <= budget)).any()
    return PickingState(jax.random.fold_in(state.key, 1), picks, state.wanted - count, budget, taken, goes_on)
