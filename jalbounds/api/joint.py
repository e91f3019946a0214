"""`joint`: the paper's objective, ready to descend. It checks its input, and `step` does the rest."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate
from jalbounds.core import checks
from jalbounds.core.bounds.objectives import SoftTerms, pac_bayes_objective, rademacher_objective
from jalbounds.core.checks import as_array, checked, is_concrete, require, widen
from jalbounds.core.ipm.measures import Kantorovich, Measure, as_measure
from jalbounds.core.models.hypothesis import Unflattened
from jalbounds.core.models.linear import Linear
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, bucket, take
from jalbounds.core.optimize.joint import Data, JointState, Parts, advance, begin, finish
from jalbounds.core.pytrees import Array, ArrayLike, Params, Scalar, pytree
from jalbounds.core.queries.kinds import Query, Slots, Softmax
from jalbounds.core.shifts.soft import SoftShift
from jalbounds.core.shifts.transport import Measured, Transport

_TRACED_CAPACITY = 2048
_KINDS = {"slots": Slots, "softmax": Softmax}


@pytree
class Batch:
    """Distinct unlabelled rows, and the objective `J` on the whole pool if they are queried."""

    indices: jax.Array
    bound: Bound


@pytree
class Joint:
    """The optimiser that `joint` builds. Every method works under `jit`, `vmap` and `lax.scan`."""

    parts: Parts

    @checked
    def init(
        self,
        key: jax.Array,
        x: ArrayLike,
        y: ArrayLike,
        labelled: ArrayLike,
        *,
        params: Params = None,
        start: str = "random",
        max_labelled: int | None = None,
    ) -> JointState:
        """A model, by default a random one, and slots that start at `"random"` or at the `"greedy"` batch.

        `max_labelled` is the room kept for labelled rows: by default the next power of two, or 2,048 if
        the mask is traced. Call `init` again, with `params=state.params`, after labelling a batch.
        The state holds positions in `x`, so the other methods need the same rows in the same order.
        """
        checks.check_choice("start", start, ("random", "greedy"))
        greedy_works = isinstance(self.parts.shift, Transport) and self.parts.kind is Slots
        require(start == "random" or greedy_works, "a greedy start needs slots and shift='kantorovich'")
        room = bucket(int(as_array(labelled).sum())) if is_concrete(labelled) else _TRACED_CAPACITY
        capacity = min(room if max_labelled is None else max_labelled, len(x))
        data = self._checked(x, y, labelled, capacity)
        parts = self._parts_for(x)
        if params is not None:
            parts.setting.check_params(params, data[0].shape[1])
        state = begin(parts, key, data, params, start, capacity)
        # JAX may read a NumPy array later, by when its owner may have shuffled it in place.
        return jax.block_until_ready(state) if is_concrete(state) else state

    def step(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike
    ) -> tuple[JointState, Bound]:
        """One update of the model and the query, and the terms of `J` before it."""
        return self.run(state, x, y, labelled, steps=None)

    @checked
    def run(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, *, steps: int | None = 150
    ) -> tuple[JointState, Bound]:
        """`steps` updates in one compiled loop, which computes the distances once. The terms are stacked."""
        state, terms = advance(self._parts_for(x), state, self._data(state, x, y, labelled), steps)
        require(state.allowed.sum() >= self.parts.batch_size, "too few candidates are left; call init again")
        return state, _as_bound(terms)

    def round(self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike) -> Batch:
        """Turn the soft query into distinct rows. After a greedy start, the better of the two is kept."""
        rows, bound = self._priced(state, x, y, labelled, None)
        return Batch(jnp.where(jnp.isfinite(bound.total), rows, -1), bound)

    def evaluate(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, indices: ArrayLike
    ) -> Bound:
        """`J` for the state's model if the distinct unlabelled rows `indices` are queried."""
        return self._priced(state, x, y, labelled, as_array(indices))[1]

    @checked
    def _priced(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, rows: Array | None
    ) -> tuple[jax.Array, Bound]:
        data = self._data(state, x, y, labelled)
        if rows is not None:
            require(((rows >= 0) & (rows < len(x))).all(), "indices must be positions in x")
            repeats = (rows[:, None] == rows[None, :]).sum() > len(rows)
            taken = take(as_array(labelled), rows).any()
            require(~(repeats | taken), "indices must be distinct unlabelled rows")
        found, terms = finish(self._parts_for(x), state, data, rows)
        require((found >= 0).all(), "too few candidates are left; call init again")
        return found, _as_bound(terms)

    def _parts_for(self, x: ArrayLike) -> Parts:
        """Distances are between flattened rows. A model with no constants gets them in their own shape."""
        setting, shape = self.parts.setting, np.shape(x)[1:]
        if len(shape) < 2 or setting.has_constants(math.prod(shape)):
            return self.parts
        shaped = dataclasses.replace(setting, hypothesis=Unflattened(setting.hypothesis, shape))
        return dataclasses.replace(self.parts, setting=shaped)

    def _checked(self, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, capacity: int) -> Data:
        parts, size = self.parts, self.parts.batch_size
        checks.check_delta(parts.traced_options["delta"])
        if np.ndim(x) > 2:
            x = (x if isinstance(x, jax.Array) else as_array(x)).reshape(len(x), -1)
        parts.setting.check_rows(x)
        parts.setting.check_labels(y, labelled, len(x))
        smoothness = parts.shift.smoothness if isinstance(parts.shift, Transport) else None
        for name, values in {"label_smoothness": smoothness, **parts.traced_options}.items():
            if np.ndim(values):
                checks.check_length(name, values, len(x))
        count = as_array(labelled).sum()
        left = len(x) - count
        require(size <= left, lambda: f"cannot pick a batch of {size}: {left} unlabelled rows are left")
        require(count <= capacity, f"there is room for only {capacity} labelled rows; call init again")
        return as_float(x), as_float(y), as_float(labelled) > 0

    def _data(self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike) -> Data:
        rows = len(state.pool.sketch)
        require(len(x) == rows, f"the state is for a pool of {rows} rows, got {len(x)}")
        data = self._checked(x, y, labelled, state.capacity)
        features = data[0].shape[1]
        require(features == state.features, f"the state is for {state.features} features, got {features}")
        state.pool.check(data[0])
        return data


@checked
def joint(
    setting: Setting,
    optimizer: optax.GradientTransformation,
    batch_size: int = 10,
    *,
    query: str | Callable[[jax.Array, int], Query] = "slots",
    weights: str = "uniform",
    shift: str | Measure | None = None,
    objective: str = "rademacher",
    label_smoothness: ArrayLike | float = 0.0,
    fitted: bool = False,
    importance: ArrayLike | None = None,
    temperature: Scalar = 0.05,
    delta: Scalar = 0.05,
    n_signs: int = 64,
    max_candidates: int = 1024,
    max_rows: int = 4096,
    minibatch: int | None = None,
) -> Joint:
    """Minimise `J = Σ v·ℓ + Σ v·π·ℓ̃ + shift + 2·Rad + confidence` over the model and the query.

    `ℓ̃` is an unlabelled row's worst loss over labels. `J` is an objective, so its word is `indicative`.

    Args:
        setting, batch_size: the class and its loss, and how many rows to pick.
        optimizer: any optax optimiser. It sees the pytree `{"params": ..., "query": ...}`.
        query: `"slots"`, one softmax for each row of the batch, or `"softmax"`, one for all draws. The
            plain softmax tends to passive sampling. Or a function from `(allowed, batch_size)` to a `Query`.
        weights: `"uniform"`, as in the paper's empirical risk, or `"free"`.
        shift: a measure of shift or its name, in place of the setting's. Total variation cannot tell
            batches apart; `"kantorovich"` can.
        objective: `"rademacher"`, or `"pac-bayes"` for the error rate of a randomised linear classifier.
        label_smoothness: a finite λ for the transport cost `(L + ρ_y·λ_i)·d_ij`; one number or one a row.
        fitted: scale the shift by the model's own constants, not by its class's.
        importance: for PAC-Bayes after adaptive draws, each row's `p/q_t` when it was drawn.
        temperature: smooths the transport, relative to the mean cost to the nearest site.
        delta, n_signs: for the confidence term, and the sign vectors that each step draws.
        max_candidates: the slots range over a shortlist of at most this many rows.
        max_rows: steps estimate the transport from this many weighted rows. `round` reads them all.
        minibatch: each step scores only this many of the labelled rows, drawn afresh. `round` scores all.
    Returns: an optimiser with the methods `init`, `step`, `run`, `round` and `evaluate`. Their `x` holds
        rows of any shape.
    Raises: ValueError for an unknown option, or options that do not go together.

    >>> import jalbounds as jb
    >>> x = jax.random.ball(jax.random.key(0), 2, shape=(100,))
    >>> data = x, x[:, 0] > 0, x[:, 1] > 0.7
    >>> optimiser = joint(jb.setting("logistic-log"), optax.adam(0.1), batch_size=5)
    >>> state, history = optimiser.run(optimiser.init(jax.random.key(1), *data), *data, steps=50)
    >>> bool(history.total[-1] < history.total[0]), state.q.shape
    (True, (100,))
    """
    if isinstance(query, str):
        checks.check_choice("query", query, _KINDS)
    checks.check_choice("weights", weights, ("uniform", "free"))
    checks.check_choice("objective", objective, ("rademacher", "pac-bayes"))
    counts = dict(batch_size=batch_size, n_signs=n_signs, max_candidates=max_candidates, max_rows=max_rows)
    for name, count in (counts | ({} if minibatch is None else {"minibatch": minibatch})).items():
        checks.check_count(name, count)
    checks.check_delta(delta)
    checks.check_positive("temperature", temperature)
    checks.check_positive("label_smoothness", label_smoothness, allow_zero=True)

    kind = _KINDS[query] if isinstance(query, str) else query
    shared = kind is Softmax
    free = weights == "free"
    ipm = as_measure(setting.ipm if shift is None else shift)
    soft: SoftShift = Measured(ipm, each_candidate=shared or ipm.geometric)
    if transport := isinstance(ipm, Kantorovich):
        soft = Transport(as_float(label_smoothness), free=free and not shared, each_candidate=shared)
    named: tuple = rademacher_objective, {"delta": widen(delta)}, (("n_signs", n_signs), ("fitted", fitted))
    require(importance is None or objective == "pac-bayes", "importance needs objective='pac-bayes'")
    if objective == "pac-bayes":
        linear = isinstance(setting.hypothesis, Linear) and setting.n_classes is not None
        require(linear, "the PAC-Bayes objective needs a linear classifier")
        require(
            minibatch is None, "the PAC-Bayes objective is not linear in the risk, so it takes no minibatch"
        )
        require(not free, "the PAC-Bayes objective needs uniform weights")
        checks.check_positive("importance", 1.0 if importance is None else importance)
        ratios = None if importance is None else as_float(importance)
        named = pac_bayes_objective, {"delta": widen(delta), "importance": ratios}, ()
    sizes = max(max_candidates, 2 * batch_size), max_rows if transport else None, minibatch
    learned = free and (shared or not transport)
    return Joint(Parts(setting, *named, soft, temperature, optimizer, kind, int(batch_size), learned, *sizes))  # type: ignore[call-arg]


def _as_bound(terms: SoftTerms) -> Bound:
    assumed = premises.OBJECTIVE, premises.WORST_LOSS
    return Certificate(terms, assumed, {}, as_float(terms.trivial)).as_bound()
