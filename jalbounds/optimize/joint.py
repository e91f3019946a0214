"""The compiled side of `joint`: from a pool to the engine's sites and tables, and back."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.certify.certificate import Bound
from jalbounds.checks import Flag, poison
from jalbounds.models.setting import Setting
from jalbounds.numerics import as_float, support
from jalbounds.optimize.descent import Engine
from jalbounds.optimize.state import JointState, leaning_logits
from jalbounds.pytrees import Params, pytree, static
from jalbounds.queries.sites import Sites, WeightedRows, distinct_choices, shortlist, thin
from jalbounds.shifts.soft import greedy

_LEAN = 0.9


@pytree
class Data:
    """A pool, and whether it passed its checks."""

    x: jax.Array
    y: jax.Array
    labelled: jax.Array
    valid: Flag

    def sites(self, capacity: int, candidates: jax.Array) -> Sites:
        """The first `capacity` labelled rows, and the rows at positions `candidates`."""
        rows, real = support(self.labelled, capacity)
        return Sites(
            rows, self.x[rows], jnp.where(real, self.y[rows], 0.0), real, candidates, self.x[candidates]
        )

    def whole(self) -> WeightedRows:
        rows = len(self.x)
        return WeightedRows(jnp.arange(rows), self.x, jnp.full(rows, 1 / rows, self.x.dtype))


@pytree
class Batch:
    """Distinct unlabelled rows, and the objective `J` on the whole pool if they are queried."""

    indices: jax.Array
    bound: Bound


@pytree
class Driver:
    """An engine, and the shape of the state that it runs on."""

    setting: Setting
    engine: Engine
    batch_size: int = static()
    shared: bool = static()
    """All draws share one softmax."""
    learned_weights: bool = static()
    max_candidates: int = static()
    max_rows: int | None = static()

    @functools.partial(jax.jit, static_argnames=("start", "capacity"))
    def init(self, key: jax.Array, data: Data, params: Params, start: str, capacity: int) -> JointState:
        engine, x, p = self.engine, data.x, data.whole().weights
        key, model_key, shortlist_key, sample_key, slot_key = jax.random.split(key, 5)
        params = jax.tree.map(
            as_float, self.setting.init(model_key, x.shape[1]) if params is None else params
        )
        _, importance, promise = engine.shift.survey(x, p, data.sites(capacity, jnp.arange(1)))
        candidates, real = shortlist(shortlist_key, promise, ~data.labelled, min(self.max_candidates, len(x)))
        sample_rows, sample_weights = thin(sample_key, p, importance, self.max_rows or len(x))
        sites = data.sites(capacity, candidates)

        allowed = jnp.broadcast_to(real, (1 if self.shared else self.batch_size, len(real)))
        batch, logits = None, jax.random.normal(slot_key, allowed.shape)
        if start == "greedy":
            table = engine.shift.table(WeightedRows(sample_rows, x[sample_rows], sample_weights), sites)
            batch, _ = greedy(
                engine.shift, table, engine.objective.shape(params, sites), real, self.batch_size
            )
            logits = leaning_logits(batch, allowed, _LEAN)
        elif getattr(engine.shift, "free", False):
            # A slot that is spread out is no row's cheapest site, and so would get no gradient.
            logits = leaning_logits(distinct_choices(logits, allowed), allowed, _LEAN)
        state = JointState(
            params=poison(params, data.valid),
            logits=poison(logits, data.valid),
            masses=jnp.zeros(capacity + 1) if self.learned_weights else None,
            optimizer_state=None,
            candidates=candidates,
            allowed=allowed,
            start=batch,
            sample_rows=sample_rows,
            sample_weights=sample_weights,
            potential=engine.shift.potential(sites, self.batch_size),
            key=key,
            steps=jnp.zeros((), int),
            batch_size=self.batch_size,
            pool_size=len(x),
            features=x.shape[1],
            capacity=capacity,
        )
        return dataclasses.replace(state, optimizer_state=engine.optimizer.init(state.variables))

    @functools.partial(jax.jit, static_argnames="steps")
    def advance(self, state: JointState, data: Data, steps: int | None) -> tuple[JointState, Bound]:
        """`steps` updates with their terms stacked or, for None, one update."""
        prepared = self.prepare(state, data)
        state, bound = self.engine.step(*prepared) if steps is None else self.engine.run(*prepared, steps)
        valid = data.valid & (state.allowed[0].sum() >= self.batch_size)
        return state.with_variables(poison(state.variables, valid)), poison(bound, valid)

    @jax.jit
    def round(self, state: JointState, data: Data) -> Batch:
        batch, bound = self.engine.round(*self.prepare(state, data), data.whole())
        valid = data.valid & (batch >= 0).all() & jnp.isfinite(bound.total)
        return Batch(jnp.where(valid, state.candidates[batch], -1), poison(bound, valid))

    @jax.jit
    def evaluate(self, state: JointState, data: Data, indices: jax.Array) -> Bound:
        sites = data.sites(state.capacity, indices)
        bounds = self.engine.price(state, sites, data.whole(), jnp.arange(len(indices))[None])
        return poison(jax.tree.map(lambda leaf: leaf[0], bounds), data.valid)

    def prepare(self, state: JointState, data: Data) -> tuple[JointState, Sites, Any]:
        """What the engine takes. Rows that were labelled since `init` leave the slots."""
        sites = data.sites(state.capacity, state.candidates)
        sample = WeightedRows(state.sample_rows, data.x[state.sample_rows], state.sample_weights)
        allowed = state.allowed & ~data.labelled[state.candidates][None, :]
        start = None if state.start is None else jnp.where(allowed[0, state.start], state.start, -1)
        return (
            dataclasses.replace(state, allowed=allowed, start=start),
            sites,
            self.engine.shift.table(sample, sites),
        )
