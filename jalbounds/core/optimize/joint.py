"""The compiled side of `jb.joint`: it puts an objective and a shift together, and hands them to `step`."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.objectives import Data, JointObjective
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, normalise
from jalbounds.core.optimize.descent import State, init, step
from jalbounds.core.optimize.sampling import PoolFingerprint, PoolSampling, pool_fingerprint
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree, static
from jalbounds.core.queries.kinds import Query, Slots, Softmax, distinct_choices
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights, Weighting, WithLabelled
from jalbounds.core.shifts.soft import SoftShift
from jalbounds.core.shifts.transport import Transport
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.blocks import split


@pytree
class JointProblem:
    """The values that `jb.joint` combines."""

    setting: Setting
    objective: JointObjective
    shift: SoftShift
    weighting: Weighting
    sampling: PoolSampling
    query: Callable[[jax.Array, int], Query] = static()
    batch_size: int = static()
    optimizer: optax.GradientTransformation = static()


@pytree
class JointSetup:
    """What `begin` draws or finds once, and no step changes."""

    key: jax.Array
    candidates: jax.Array
    """The shortlist, as positions in the pool."""
    sample: tuple[jax.Array, jax.Array]
    """The rows that steps measure the shift on, and their weights."""
    greedy: jax.Array | None
    """The greedy batch, as positions in the shortlist, if the slots began there."""
    pool: PoolFingerprint
    capacity: int = static()
    """How many labelled rows there is room for."""


@pytree
class JointState(State):
    """The model (`params`) and the soft query (`q`, `slots`). The other fields are the optimiser's own."""

    query: Query
    potential: Tree
    """The warm start of the shift's solver."""
    steps: jax.Array
    setup: JointSetup

    @property
    def slots(self) -> jax.Array:
        """`(batch_size, pool rows)`: each draw's own distribution."""
        return jax.vmap(self._on_pool)(self.query(self.logits[0]))

    @property
    def q(self) -> jax.Array:
        """The soft query distribution over the pool: the mean of the slots. It is 0 on labelled rows."""
        return self._on_pool(self.query(self.logits[0]).mean(0))

    def _on_pool(self, weights: jax.Array) -> jax.Array:
        return jnp.zeros(self.setup.pool.shape[0]).at[self.setup.candidates].add(weights)


@pytree
class SoftTerms(Terms):
    trivial: Scalar
    potential: Tree = None


@pytree
class SoftBound:
    """The whole bound on these `sites`, as a function that `step` can descend."""

    problem: JointProblem
    sites: Sites
    table: Tree
    potential: Tree
    minibatch: jax.Array | None = None
    """The only labelled sites to score. Their losses are scaled up so that the risk has no bias."""

    def __call__(self, params: Params, weights: SiteWeights, key: jax.Array) -> SoftTerms:
        objective, model = self.problem.objective, (self.problem.setting, params, self.sites)
        losses, loss = self.losses(params), objective.loss_shape(*model)
        shift, v, potential = self.problem.shift(
            self.table, weights, loss, weights.mean(*losses), self.potential
        )
        terms = objective.terms(*model, v, v.mean(*losses), key).plus(shift=shift)
        return SoftTerms(**vars(terms), trivial=loss.range, potential=potential)

    def losses(self, params: Params) -> tuple[jax.Array, jax.Array]:
        losses_on = functools.partial(self.problem.objective.losses, self.problem.setting, params)
        sites, few = self.sites, self.minibatch
        if few is None:
            return losses_on(sites)
        scored = {name: getattr(sites, name)[few] for name in ("rows", "x", "y", "real")}
        labelled, candidates = losses_on(dataclasses.replace(sites, **scored))
        scale = jnp.maximum(sites.real.sum() / len(few), 1.0)
        return jnp.zeros(len(sites.real)).at[few].set(labelled * scale), candidates


@functools.partial(jax.jit, static_argnames=("greedy", "capacity"))
def begin(
    problem: JointProblem, key: jax.Array, data: Data, params: Params, greedy: bool, capacity: int
) -> JointState:
    """Sample the pool, and start the model and the query."""
    (x, _, labelled), setting, objective, shift = data, problem.setting, problem.objective, problem.shift
    key, model_key, shortlist_key, sample_key, query_key = jax.random.split(key, 5)
    params = jax.tree.map(as_float, setting.init(model_key, x.shape[1]) if params is None else params)
    importance = shift.importance(x, objective.sites(data, capacity, jnp.arange(1)))
    candidates = problem.sampling.candidates(shortlist_key, importance, ~labelled, problem.batch_size)
    whole = jnp.arange(len(x)), normalise(None, len(x))
    rows, weights = whole if shift.needs_whole_pool else problem.sampling.rows(sample_key, importance)
    sites, allowed = objective.sites(data, capacity, candidates), ~labelled[candidates]
    kind = problem.query(allowed, problem.batch_size)
    batch, logits = None, shift.initial_logits(query_key, kind)
    if greedy:
        assert isinstance(shift, Transport) and isinstance(kind, Slots)
        table = shift.table(WeightedRows(rows, x[rows], weights), sites)
        batch = shift.greedy(table, objective.loss_shape(setting, params, sites), allowed, problem.batch_size)
        logits = kind.peaked_at(batch)
    query = WithLabelled(kind, problem.weighting, sites.real)
    logits = logits, problem.weighting.init(len(sites.real))
    state = init(query_key, params, query, problem.optimizer, logits=logits)
    setup = JointSetup(key, candidates, (rows, weights), batch, pool_fingerprint(x), capacity)
    potential = shift.initial_potential(query(logits))
    return JointState(**vars(state), query=kind, potential=potential, steps=jnp.zeros((), int), setup=setup)


@functools.partial(jax.jit, static_argnames="steps")
def advance(problem: JointProblem, state: JointState, data: Data, steps: int | None) -> Tree:
    """The state after `steps` updates, and their stacked terms. None means one update, not stacked."""
    bound, query = prepare(problem, state, data)

    def update(state: JointState, _: None) -> tuple[JointState, Terms]:
        key, warm = _step_key(state), dataclasses.replace(bound, potential=state.potential)
        sampled = problem.sampling.for_step(jax.random.fold_in(key, 1), warm)
        state, terms = step(key, state, sampled, query, problem.optimizer, project=problem.setting.project)
        assert isinstance(terms, SoftTerms)
        return dataclasses.replace(state, potential=terms.potential, steps=state.steps + 1), terms

    state = dataclasses.replace(state, query=query.kind)
    return update(state, None) if steps is None else jax.lax.scan(update, state, length=steps)


@jax.jit
def finish(problem: JointProblem, state: JointState, data: Data, rows: jax.Array | None) -> Tree:
    """The rows that the query rounds to, or else the given `rows`, and their terms on the whole pool."""
    (x, _, labelled), setup, (bound, query) = data, state.setup, prepare(problem, state, data)
    if rows is not None:
        batches = rows[None]
    else:
        chosen = _roundings(state, bound, query, ~labelled[setup.candidates])
        batches = jnp.where(chosen >= 0, setup.candidates[chosen], -1)
    sites = problem.objective.sites(data, setup.capacity, batches.ravel())
    pis = jnp.diag(batches.ravel() >= 0).astype(float).reshape(*batches.shape, -1)
    weights = jax.vmap(query.weigh, (0, None))(pis, state.logits[1])
    blocks = split(WeightedRows(jnp.arange(len(x)), x, normalise(None, len(x))), len(setup.sample[0]))
    # The same signs after every step of a run, so that its batches can be compared.
    terms = _on_whole_pool(problem, state.params, sites, weights, blocks, jax.random.fold_in(setup.key, 0))
    filled = jnp.sum(batches >= 0, axis=1)
    best = jnp.where(filled == filled.max(), jnp.nan_to_num(terms.total, nan=jnp.inf), jnp.inf).argmin()
    return jax.tree.map(lambda leaf: leaf[best], (batches, terms))


def prepare(problem: JointProblem, state: JointState, data: Data) -> tuple[SoftBound, WithLabelled]:
    """The objective and the query that `step` takes. Rows labelled since `begin` leave the query."""
    (x, _, labelled), setup, (rows, weights) = data, state.setup, state.setup.sample
    sites = problem.objective.sites(data, setup.capacity, setup.candidates)
    kind = problem.query(~labelled[setup.candidates], problem.batch_size)
    table = problem.shift.table(WeightedRows(rows, x[rows], weights), sites)
    bound = SoftBound(problem, sites, table, state.potential)
    return bound, WithLabelled(kind, problem.weighting, sites.real)


def _step_key(state: JointState) -> jax.Array:
    return jax.random.fold_in(state.setup.key, state.steps + 2)


def _roundings(state: JointState, bound: SoftBound, query: WithLabelled, allowed: jax.Array) -> jax.Array:
    """Batches to choose from, as positions in the shortlist or -1. A plain softmax is only drawn from."""
    if isinstance(query.kind, Softmax):
        return query.kind.round(jax.random.fold_in(state.setup.key, 1), state.logits[0])[None]
    key, weights, greedy = _step_key(state), query(state.logits), state.setup.greedy
    slope = jax.grad(lambda pi: bound(state.params, dataclasses.replace(weights, pi=pi), key).total)
    cheapest = distinct_choices(slope(weights.pi), jnp.broadcast_to(allowed, weights.pi.shape))
    kept = [] if greedy is None else [jnp.where(allowed[greedy], greedy, -1)]
    return jnp.stack([*kept, cheapest, query.kind.round(key, state.logits[0])])


def _on_whole_pool(
    problem: JointProblem,
    params: Params,
    sites: Sites,
    weights: SiteWeights,
    blocks: WeightedRows,
    key: jax.Array,
) -> SoftTerms:
    """The terms for each of the stacked `weights`.

    Each of the pool's `blocks` is moved to the sites by itself. Together their plans are one feasible plan.
    """
    objective, shift, model = problem.objective, problem.shift.unsmoothed(), (problem.setting, params, sites)
    losses, loss = objective.losses(*model), objective.loss_shape(*model)

    def on_block(block: WeightedRows) -> tuple[jax.Array, ...]:
        table, mass = shift.table(block, sites), block.weights.sum()
        cost, v = jax.lax.map(lambda one: shift(table, one, loss, one.mean(*losses), None)[:2], weights)
        return cost, mass * v.labelled, mass * v.slots

    def with_shift(cost: jax.Array, v: SiteWeights) -> SoftTerms:
        terms = objective.terms(*model, v, v.mean(*losses), key).plus(shift=cost)
        return SoftTerms(**vars(terms), trivial=loss.range)

    costs, labelled, slots = (part.sum(0) for part in jax.lax.map(on_block, blocks))
    return jax.vmap(with_shift)(costs, dataclasses.replace(weights, labelled=labelled, slots=slots))
