"""`joint`: the gradient of the whole bound trains a model and a soft query distribution together."""

import dataclasses
import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jalbounds.bounds.result import Bound
from jalbounds.checks import (
    Flag,
    as_array,
    check_choice,
    check_delta,
    check_length,
    check_positive,
    is_concrete,
    poison,
    require,
)
from jalbounds.ipm.measures import Kantorovich, Measure, measure
from jalbounds.numerics import as_float, bucket, with_auto_axes
from jalbounds.optimize.engine import Engine
from jalbounds.optimize.objectives import Objective, PacBayes, UniformConvergence
from jalbounds.optimize.shift import SoftShift, greedy
from jalbounds.optimize.sites import Sample, Sites, distinct_choices, gather_sites, shortlist, thin
from jalbounds.optimize.state import JointState, leaning_logits
from jalbounds.optimize.transport import Measured, Transport
from jalbounds.pytrees import Params, Scalar, pytree, static
from jalbounds.settings.linear import Linear
from jalbounds.settings.setting import Setting

_TRACED_CAPACITY = 1024
_LEAN = 0.9


@pytree
class Batch:
    """Distinct unlabelled rows, and the objective `J` on the whole pool if they are queried."""

    indices: jax.Array
    bound: Bound


@pytree
class Joint:
    """The optimiser that `joint` builds. Every method works under `jit`, `vmap` and `lax.scan`."""

    setting: Setting
    engine: Engine
    valid: Flag
    batch_size: int = static()
    shared: bool = static()
    """All draws share one softmax."""
    learned_weights: bool = static()
    max_candidates: int = static()
    max_rows: int | None = static()

    def init(
        self,
        key: jax.Array,
        x: Any,
        y: Any,
        labelled: Any,
        *,
        params: Params = None,
        start: str = "random",
        max_labelled: int | None = None,
    ) -> JointState:
        """A model, by default a random one, and slots that start at `"random"` or at the `"greedy"` batch.

        `max_labelled` is the room kept for labelled rows: by default the next power of two, or 1,024 if
        the mask is traced. Call `init` again, with `params=state.params`, after labelling a batch.
        """
        check_choice("start", start, ("random", "greedy"))
        require(
            start == "random" or (isinstance(self.engine.shift, Transport) and not self.shared),
            "a greedy start needs slots and shift='kantorovich'",
        )
        if max_labelled is None:
            counted = is_concrete(labelled)
            max_labelled = bucket(int(as_array(labelled).sum())) if counted else _TRACED_CAPACITY
        capacity = min(max_labelled, len(x))
        valid = self._check(x, y, labelled, capacity)
        if params is not None:
            valid &= self.setting.check_params(params, jnp.shape(x)[1])
        return _init(self, key, *_arrays(x, y, labelled), params, valid, start, capacity)

    def step(self, state: JointState, x: Any, y: Any, labelled: Any) -> tuple[JointState, Bound]:
        """One update of the model and the query, and the terms of `J` before it."""
        return _advance(self, state, *self._data(state, x, y, labelled), None)

    def run(
        self, state: JointState, x: Any, y: Any, labelled: Any, *, steps: int = 150
    ) -> tuple[JointState, Bound]:
        """`steps` updates in one compiled loop, which computes the distances once. The terms are stacked."""
        return _advance(self, state, *self._data(state, x, y, labelled), steps)

    def round(self, state: JointState, x: Any, y: Any, labelled: Any) -> Batch:
        """Turn the soft query into distinct rows. After a greedy start, the better of the two is kept."""
        return _round(self, state, *self._data(state, x, y, labelled))

    def evaluate(self, state: JointState, x: Any, y: Any, labelled: Any, indices: Any) -> Bound:
        """`J` for the state's model if the distinct unlabelled rows `indices` are queried."""
        *data, valid = self._data(state, x, y, labelled)
        indices = as_array(indices)
        valid &= require(((indices >= 0) & (indices < len(x))).all(), "indices must be positions in x")
        repeats = (indices[:, None] == indices[None, :]).sum() > len(indices)
        taken = (as_array(labelled) if is_concrete(indices) else data[2])[indices].any()
        valid &= require(~(repeats | taken), "indices must be distinct unlabelled rows")
        return _evaluate(self, state, *data, valid, indices)

    def _check(self, x: Any, y: Any, labelled: Any, capacity: int) -> Flag:
        valid = self.valid & self.setting.check_rows(x) & self.setting.check_labels(y, labelled, len(x))
        for name, values in _per_row(self.engine).items():
            check_length(name, values, len(x))
        count = as_array(labelled).sum()
        return (
            valid
            & require(
                self.batch_size <= len(x) - count,
                lambda: (
                    f"cannot pick a batch of {self.batch_size}: {len(x) - count} unlabelled rows are left"
                ),
            )
            & require(
                count <= capacity,
                lambda: f"{count} rows are labelled, but there is room for {capacity}; call init again",
            )
        )

    def _data(self, state: JointState, x: Any, y: Any, labelled: Any) -> tuple[Any, ...]:
        require(len(x) == state.pool_size, f"the state is for a pool of {state.pool_size} rows, got {len(x)}")
        valid = self._check(x, y, labelled, state.capacity)
        return *_arrays(x, y, labelled), valid


def joint(
    setting: Setting,
    optimizer: optax.GradientTransformation,
    batch_size: int = 10,
    *,
    query: str = "slots",
    weights: str = "uniform",
    shift: str | Measure | None = None,
    objective: str = "rademacher",
    label_smoothness: Any = 0.0,
    fitted: bool = False,
    importance: Any = None,
    temperature: Scalar = 0.05,
    delta: Scalar = 0.05,
    n_signs: int = 64,
    max_candidates: int = 1024,
    max_rows: int = 4096,
) -> Joint:
    """Minimise `J = Σ v·ℓ + Σ v·π·ℓ̃ + shift + 2·Rad + confidence` over the model and the query.

    `ℓ̃` is an unlabelled row's worst loss over labels. `J` is an objective, so its word is `indicative`.

    Args:
        optimizer: any optax optimiser. It sees the pytree `{"params": ..., "query": ...}`.
        query: `"slots"`, one softmax for each row of the batch, or `"softmax"`, one for all draws. The
            plain softmax tends to passive sampling.
        weights: `"uniform"`, as in the paper's empirical risk, or `"free"`.
        shift: a measure of shift or its name, in place of the setting's. Total variation cannot tell
            batches apart; `"kantorovich"` can.
        objective: `"rademacher"`, or `"pac-bayes"` for the error rate of a randomised linear classifier.
        label_smoothness: a finite λ for the transport cost `(L + ρ_y·λ_i)·d_ij`; one number or one a row.
        fitted: scale the shift by the model's own constants, not by its class's.
        importance: for PAC-Bayes after adaptive draws, each row's `p/q_t` when it was drawn.
        temperature: smooths the transport, relative to the mean cost to the nearest site.
        max_candidates: the slots range over a shortlist of at most this many rows.
        max_rows: steps estimate the transport from this many weighted rows. `round` reads them all.

    >>> import jalbounds as jb
    >>> x = jax.random.ball(jax.random.key(0), 2, shape=(100,))
    >>> data = x, x[:, 0] > 0, jnp.arange(100) < 10
    >>> optimiser = joint(jb.setting("logistic-log"), optax.adam(0.1), batch_size=5)
    >>> state, history = optimiser.run(optimiser.init(jax.random.key(1), *data), *data, steps=50)
    >>> bool(history.total[-1] < history.total[0]), state.q.shape
    (True, (100,))
    """
    check_choice("query", query, ("slots", "softmax"))
    check_choice("weights", weights, ("uniform", "free"))
    check_choice("objective", objective, ("rademacher", "pac-bayes"))
    counts = {"batch_size": batch_size, "n_signs": n_signs, "max_candidates": max_candidates}
    for name, count in {**counts, "max_rows": max_rows}.items():
        require(
            isinstance(count, numbers.Integral) and count >= 1,
            f"{name} must be a whole number from 1 up, got {count}",
        )
    valid = check_delta(delta) & check_positive("temperature", temperature)
    valid &= check_positive("label_smoothness", label_smoothness, allow_zero=True)

    shared, free, used = (
        query == "softmax",
        weights == "free",
        measure(setting.ipm if shift is None else shift),
    )
    soft_shift: SoftShift = Measured(used, each_candidate=shared or used.geometric)
    if transport := isinstance(used, Kantorovich):
        soft_shift = Transport(as_float(label_smoothness), free=free and not shared, each_candidate=shared)

    terms: Objective = UniformConvergence(setting, delta, n_signs, fitted)
    require(importance is None or objective == "pac-bayes", "importance needs objective='pac-bayes'")
    if objective == "pac-bayes":
        linear = isinstance(setting.hypothesis, Linear) and setting.n_classes is not None
        require(linear, "the PAC-Bayes objective needs a linear classifier")
        require(not free, "the PAC-Bayes objective needs uniform weights")
        if importance is not None:
            valid &= check_positive("importance", importance)
        terms = PacBayes(setting, delta, None if importance is None else as_float(importance))
    return Joint(
        setting,
        Engine(terms, soft_shift, temperature, optimizer),
        valid,
        batch_size=int(batch_size),
        shared=shared,
        learned_weights=free and (shared or not transport),
        max_candidates=max(max_candidates, 2 * batch_size),
        max_rows=max_rows if transport else None,
    )


def _per_row(engine: Engine) -> dict[str, jax.Array]:
    options = {
        "label_smoothness": getattr(engine.shift, "smoothness", None),
        "importance": getattr(engine.objective, "importance", None),
    }
    return {name: values for name, values in options.items() if values is not None and values.ndim}


def _arrays(x: Any, y: Any, labelled: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    return as_float(x), as_float(y), jnp.asarray(with_auto_axes(labelled))


def _whole_pool(x: jax.Array) -> Sample:
    return Sample(jnp.arange(len(x)), x, jnp.full(len(x), 1 / len(x), x.dtype))


def _prepare(
    joint: Joint, state: JointState, x: jax.Array, y: jax.Array, labelled: jax.Array
) -> tuple[JointState, Sites, Any]:
    sites = gather_sites(x, y, labelled, state.capacity, state.candidates)
    sample = Sample(state.sample_rows, x[state.sample_rows], state.sample_weights)
    state = dataclasses.replace(state, allowed=state.allowed & ~labelled[state.candidates][None, :])
    return state, sites, joint.engine.shift.table(sample, sites)


@functools.partial(jax.jit, static_argnames=("start", "capacity"))
def _init(
    joint: Joint,
    key: jax.Array,
    x: jax.Array,
    y: jax.Array,
    labelled: jax.Array,
    params: Params,
    valid: Flag,
    start: str,
    capacity: int,
) -> JointState:
    engine, rows, p = joint.engine, len(x), _whole_pool(x).weights
    key, model_key, shortlist_key, sample_key, slot_key = jax.random.split(key, 5)
    params = joint.setting.init(model_key, x.shape[1]) if params is None else params
    params = jax.tree.map(as_float, params)
    _, importance, promise = engine.shift.survey(x, p, gather_sites(x, y, labelled, capacity, jnp.arange(1)))
    candidates, real = shortlist(shortlist_key, promise, ~labelled, min(joint.max_candidates, rows))
    sample_rows, sample_weights = thin(sample_key, p, importance, joint.max_rows or rows)
    sites = gather_sites(x, y, labelled, capacity, candidates)

    allowed = jnp.broadcast_to(real, (1 if joint.shared else joint.batch_size, len(real)))
    batch, logits = None, jax.random.normal(slot_key, allowed.shape)
    if start == "greedy":
        table = engine.shift.table(Sample(sample_rows, x[sample_rows], sample_weights), sites)
        batch, _ = greedy(engine.shift, table, engine.objective.shape(params, sites), real, joint.batch_size)
        logits = leaning_logits(batch, allowed, _LEAN)
    elif getattr(engine.shift, "free", False):
        # A slot that is spread out is no row's cheapest site, and so would get no gradient.
        logits = leaning_logits(distinct_choices(logits, allowed), allowed, _LEAN)
    state = JointState(
        params=poison(params, valid),
        logits=poison(logits, valid),
        masses=jnp.zeros(capacity + 1) if joint.learned_weights else None,
        optimizer_state=None,
        candidates=candidates,
        allowed=allowed,
        start=batch,
        sample_rows=sample_rows,
        sample_weights=sample_weights,
        potential=engine.shift.potential(sites, joint.batch_size),
        key=key,
        steps=jnp.zeros((), int),
        batch_size=joint.batch_size,
        pool_size=rows,
        capacity=capacity,
    )
    return dataclasses.replace(state, optimizer_state=engine.optimizer.init(state.variables))


@functools.partial(jax.jit, static_argnames="steps")
def _advance(
    joint: Joint,
    state: JointState,
    x: jax.Array,
    y: jax.Array,
    labelled: jax.Array,
    valid: Flag,
    steps: int | None,
) -> tuple[JointState, Bound]:
    prepared = _prepare(joint, state, x, y, labelled)
    state, bound = joint.engine.step(*prepared) if steps is None else joint.engine.run(*prepared, steps)
    return state.with_variables(poison(state.variables, valid)), poison(bound, valid)


@jax.jit
def _round(
    joint: Joint, state: JointState, x: jax.Array, y: jax.Array, labelled: jax.Array, valid: Flag
) -> Batch:
    batch, bound = joint.engine.round(*_prepare(joint, state, x, y, labelled), _whole_pool(x))
    valid &= (batch >= 0).all() & jnp.isfinite(bound.total)
    return Batch(jnp.where(valid, state.candidates[batch], -1), poison(bound, valid))


@jax.jit
def _evaluate(
    joint: Joint,
    state: JointState,
    x: jax.Array,
    y: jax.Array,
    labelled: jax.Array,
    valid: Flag,
    indices: jax.Array,
) -> Bound:
    sites = gather_sites(x, y, labelled, state.capacity, indices)
    bounds = joint.engine.price(state, sites, _whole_pool(x), jnp.arange(len(indices))[None])
    return poison(jax.tree.map(lambda leaf: leaf[0], bounds), valid)
