"""The compiled side of `jb.joint`: it shortlists a pool, and hands `step` an objective and a query."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.objectives import SoftTerms
from jalbounds.core.models.setting import Setting, loss_shape
from jalbounds.core.numerics import as_float, normalise, support
from jalbounds.core.optimize.batch import OnSites, best_batch, proposals
from jalbounds.core.optimize.descent import State, init, step
from jalbounds.core.optimize.pool_print import PoolPrint, pool_print
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree, static
from jalbounds.core.queries.kinds import Query, Slots, Softmax
from jalbounds.core.queries.sampling import WeightedRows, shortlist, thin
from jalbounds.core.queries.sites import Sites, WithLabelled
from jalbounds.core.shifts.soft import SoftShift, Start, greedy
from jalbounds.core.shifts.transport import Transport
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.blocks import split

_LEAN = 0.9

Data = tuple[jax.Array, jax.Array, jax.Array]
"""The pool, its labels, and the mask of labelled rows."""


@pytree
class JointState(State):
    """The model (`params`) and the soft query (`q`, `slots`). The other fields are the optimiser's own."""

    kind: Query
    candidates: jax.Array
    """The shortlist, as positions in the pool."""
    allowed: jax.Array
    start: jax.Array | None
    """The greedy batch, if the slots began there."""
    sample: tuple[jax.Array, jax.Array]
    """The rows that steps measure the shift on, and their weights."""
    potential: jax.Array | None
    key: jax.Array
    steps: jax.Array
    pool: PoolPrint
    features: int = static()
    capacity: int = static()
    """How many labelled rows there is room for."""

    @property
    def slots(self) -> jax.Array:
        """`(batch_size, pool rows)`: each draw's own distribution."""
        pi = self.kind(self.logits[0])
        return jnp.zeros((len(pi), len(self.pool.sketch))).at[:, self.candidates].add(pi)

    @property
    def q(self) -> jax.Array:
        """The soft query distribution over the pool: the mean of the slots. It is 0 on labelled rows."""
        mass = self.kind(self.logits[0]).mean(0)
        return jnp.zeros(len(self.pool.sketch)).at[self.candidates].add(mass)


@pytree
class Parts:
    """What `jb.joint` makes of its options."""

    setting: Setting
    objective: Callable[..., SoftTerms] = static()
    traced_options: dict[str, Tree]
    fixed_options: tuple[tuple[str, int], ...] = static()
    shift: SoftShift
    temperature: Scalar
    optimizer: optax.GradientTransformation = static()
    kind: Callable[[jax.Array, int], Query] = static()
    batch_size: int = static()
    learned_weights: bool = static()
    max_candidates: int = static()
    max_rows: int | None = static()
    minibatch: int | None = static()


@functools.partial(jax.jit, static_argnames=("start", "capacity"))
def begin(parts: Parts, key: jax.Array, data: Data, params: Params, start: str, capacity: int) -> JointState:
    """`init`, on a shortlist of the pool."""
    (x, _, labelled), shift, p = data, parts.shift, normalise(None, len(data[0]))
    key, model_key, shortlist_key, sample_key, slot_key = jax.random.split(key, 5)
    params = jax.tree.map(as_float, parts.setting.init(model_key, x.shape[1]) if params is None else params)
    importance = shift.survey(x, p, _sites(data, capacity, jnp.arange(1)))
    candidates, real = shortlist(shortlist_key, importance, ~labelled, min(parts.max_candidates, len(x)))
    rows, weights = thin(sample_key, p, importance, parts.max_rows or len(x))
    sites, kind = _sites(data, capacity, candidates), parts.kind(real, parts.batch_size)
    batch, logits = None, kind.init(slot_key)
    if isinstance(kind, Slots) and start == "greedy":
        fitted = ("fitted", True) in parts.fixed_options
        loss = loss_shape(parts.setting, params, sites.candidate_x, fitted=fitted)
        table = shift.table(WeightedRows(rows, x[rows], weights), sites)
        batch = greedy(shift, table, loss, real, parts.batch_size)
        logits = kind.leaning(batch, _LEAN)
    elif isinstance(kind, Slots) and isinstance(shift, Transport) and shift.free:
        # A slot that is spread out is no row's cheapest site, and so would get no gradient.
        logits = kind.leaning(kind.round(slot_key, -logits), _LEAN)
    masses = jnp.zeros(capacity + 1) if parts.learned_weights else None
    state = init(slot_key, params, WithLabelled(kind, sites.real), parts.optimizer, logits=(logits, masses))
    potential, steps = shift.potential(sites, parts.batch_size), jnp.zeros((), int)
    own = kind, candidates, real, batch, (rows, weights), potential, key, steps, pool_print(x)
    return JointState(params, state.logits, state.optimizer_state, *own, x.shape[1], capacity)


@functools.partial(jax.jit, static_argnames="steps")
def advance(parts: Parts, state: JointState, data: Data, steps: int | None) -> tuple[JointState, Tree]:
    """`steps` updates with their terms stacked or, for None, one update."""
    state, objective, query = prepare(parts, state, data)

    def update(state: JointState, _: None) -> tuple[JointState, Terms]:
        warm = dataclasses.replace(objective, start=Start(parts.temperature, state.potential))
        key = jax.random.fold_in(state.key, state.steps + 2)
        if parts.minibatch is not None and parts.minibatch < state.capacity:
            few = functools.partial(warm.objective, minibatch=parts.minibatch)
            warm = dataclasses.replace(warm, objective=few)
        state, terms = step(key, state, warm, query, parts.optimizer, project=parts.setting.project)
        assert isinstance(terms, SoftTerms)
        return dataclasses.replace(state, potential=terms.memory, steps=state.steps + 1), terms

    return update(state, None) if steps is None else jax.lax.scan(update, state, length=steps)


@jax.jit
def finish(
    parts: Parts, state: JointState, data: Data, rows: jax.Array | None
) -> tuple[jax.Array, SoftTerms]:
    """The rows that the query rounds to, or the given `rows`, and their terms on the whole pool."""
    state, objective, query = prepare(parts, state, data)
    if rows is not None:
        objective = dataclasses.replace(objective, sites=_sites(data, state.capacity, rows))
        batches = jnp.arange(len(rows))[None]
    elif isinstance(state.kind, Softmax):
        batches = state.kind.round(jax.random.fold_in(state.key, 1), state.logits[0])[None]
    else:
        key = jax.random.fold_in(state.key, state.steps + 2)
        batches = proposals(key, state, objective, query, state.allowed)
        batches = batches if state.start is None else jnp.concatenate([state.start[None], batches])
    x = data[0]
    blocks = split(WeightedRows(jnp.arange(len(x)), x, normalise(None, len(x))), len(state.sample[0]))
    # The same signs after every step of a run, so that its batches can be compared.
    batch, terms = best_batch(jax.random.fold_in(state.key, 0), state, objective, query, batches, blocks)
    return jnp.where(batch >= 0, objective.sites.candidates[batch], -1), terms


def prepare(parts: Parts, state: JointState, data: Data) -> tuple[JointState, OnSites, WithLabelled]:
    """What `step` takes. Rows that were labelled since `begin` leave the query."""
    (x, _, labelled), (rows, weights) = data, state.sample
    sites = _sites(data, state.capacity, state.candidates)
    allowed = state.allowed & ~labelled[state.candidates]
    start = None if state.start is None else jnp.where(allowed[state.start], state.start, -1)
    kind = parts.kind(allowed, parts.batch_size)
    state = dataclasses.replace(state, kind=kind, allowed=allowed, start=start)
    options = {"setting": parts.setting, **parts.traced_options, **dict(parts.fixed_options)}
    named = functools.partial(parts.objective, **options)
    table = parts.shift.table(WeightedRows(rows, x[rows], weights), sites)
    objective = OnSites(named, sites, parts.shift, table, Start(parts.temperature, state.potential))
    return state, objective, WithLabelled(state.kind, sites.real)


def _sites(data: Data, capacity: int, candidates: jax.Array) -> Sites:
    x, y, labelled = data
    rows, real = map(jnp.asarray, support(labelled, capacity))
    return Sites(rows, x[rows], jnp.where(real, y[rows], 0.0), real, candidates, x[candidates])
