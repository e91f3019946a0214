"""`joint`: the gradient of the whole bound trains a model and a soft query distribution together."""

import dataclasses
from typing import Any

import jax
import optax

from jalbounds.bounds.objectives import Objective, PacBayes, UniformConvergence
from jalbounds.certify.certificate import Bound
from jalbounds.checks import (
    Flag,
    as_array,
    check_choice,
    check_count,
    check_delta,
    check_length,
    check_positive,
    is_concrete,
    require,
)
from jalbounds.ipm.measures import Kantorovich, Measure, measure
from jalbounds.models.linear import Linear
from jalbounds.models.setting import Setting
from jalbounds.numerics import as_float, bucket
from jalbounds.optimize.descent import Engine
from jalbounds.optimize.joint import Batch, Data, Driver
from jalbounds.optimize.pool_print import fingerprint
from jalbounds.optimize.state import JointState
from jalbounds.pytrees import Params, Scalar, pytree
from jalbounds.shifts.soft import SoftShift
from jalbounds.shifts.transport import Measured, Transport

_TRACED_CAPACITY = 2048


@pytree
class Joint:
    """The optimiser that `joint` builds. Every method works under `jit`, `vmap` and `lax.scan`."""

    driver: Driver
    valid: Flag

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

        `max_labelled` is the room kept for labelled rows: by default the next power of two, or 2,048 if
        the mask is traced. Call `init` again, with `params=state.params`, after labelling a batch.
        The state holds positions in `x`, so the other methods need the same rows in the same order.
        """
        check_choice("start", start, ("random", "greedy"))
        require(
            start == "random" or (isinstance(self.driver.engine.shift, Transport) and not self.driver.shared),
            "a greedy start needs slots and shift='kantorovich'",
        )
        if max_labelled is None:
            counted = is_concrete(labelled)
            max_labelled = bucket(int(as_array(labelled).sum())) if counted else _TRACED_CAPACITY
        capacity = min(max_labelled, len(x))
        data = self._checked(x, y, labelled, capacity)
        if params is not None:
            fits = self.driver.setting.check_params(params, data.x.shape[1])
            data = dataclasses.replace(data, valid=data.valid & fits)
        state = dataclasses.replace(
            self.driver.init(key, data, params, start, capacity), pool=fingerprint(data.x)
        )
        # JAX may read a NumPy array later, by when its owner may have shuffled it in place.
        return jax.block_until_ready(state) if is_concrete(state) else state

    def step(self, state: JointState, x: Any, y: Any, labelled: Any) -> tuple[JointState, Bound]:
        """One update of the model and the query, and the terms of `J` before it."""
        return self.driver.advance(state, self._data(state, x, y, labelled), None)

    def run(
        self, state: JointState, x: Any, y: Any, labelled: Any, *, steps: int = 150
    ) -> tuple[JointState, Bound]:
        """`steps` updates in one compiled loop, which computes the distances once. The terms are stacked."""
        return self.driver.advance(state, self._data(state, x, y, labelled), steps)

    def round(self, state: JointState, x: Any, y: Any, labelled: Any) -> Batch:
        """Turn the soft query into distinct rows. After a greedy start, the better of the two is kept."""
        return self.driver.round(state, self._data(state, x, y, labelled))

    def evaluate(self, state: JointState, x: Any, y: Any, labelled: Any, indices: Any) -> Bound:
        """`J` for the state's model if the distinct unlabelled rows `indices` are queried."""
        data, indices = self._data(state, x, y, labelled), as_array(indices)
        valid = data.valid & require(
            ((indices >= 0) & (indices < len(x))).all(), "indices must be positions in x"
        )
        repeats = (indices[:, None] == indices[None, :]).sum() > len(indices)
        taken = (as_array(labelled) if is_concrete(indices) else data.labelled)[indices].any()
        valid &= require(~(repeats | taken), "indices must be distinct unlabelled rows")
        return self.driver.evaluate(state, dataclasses.replace(data, valid=valid), indices)

    def _checked(self, x: Any, y: Any, labelled: Any, capacity: int) -> Data:
        setting, size = self.driver.setting, self.driver.batch_size
        valid = self.valid & setting.check_rows(x) & setting.check_labels(y, labelled, len(x))
        for name, values in _per_row(self.driver.engine).items():
            check_length(name, values, len(x))
        count = as_array(labelled).sum()
        left = len(x) - count
        valid &= require(
            size <= left, lambda: f"cannot pick a batch of {size}: {left} unlabelled rows are left"
        )
        valid &= require(
            count <= capacity,
            lambda: f"{count} rows are labelled, but there is room for {capacity}; call init again",
        )
        return Data(as_float(x), as_float(y), as_float(labelled) > 0, valid)

    def _data(self, state: JointState, x: Any, y: Any, labelled: Any) -> Data:
        require(len(x) == state.pool_size, f"the state is for a pool of {state.pool_size} rows, got {len(x)}")
        data = self._checked(x, y, labelled, state.capacity)
        features = data.x.shape[1]
        require(features == state.features, f"the state is for {state.features} features, got {features}")
        same_rows = True if state.pool is None else state.pool.check(data.x)
        return dataclasses.replace(data, valid=data.valid & same_rows)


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
    >>> data = x, x[:, 0] > 0, x[:, 1] > 0.7
    >>> optimiser = joint(jb.setting("logistic-log"), optax.adam(0.1), batch_size=5)
    >>> state, history = optimiser.run(optimiser.init(jax.random.key(1), *data), *data, steps=50)
    >>> bool(history.total[-1] < history.total[0]), state.q.shape
    (True, (100,))
    """
    check_choice("query", query, ("slots", "softmax"))
    check_choice("weights", weights, ("uniform", "free"))
    check_choice("objective", objective, ("rademacher", "pac-bayes"))
    check_count("batch_size", batch_size)
    check_count("n_signs", n_signs)
    check_count("max_candidates", max_candidates)
    check_count("max_rows", max_rows)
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
    driver = Driver(
        setting,
        Engine(terms, soft_shift, temperature, optimizer),
        batch_size=int(batch_size),
        shared=shared,
        learned_weights=free and (shared or not transport),
        max_candidates=max(max_candidates, 2 * batch_size),
        max_rows=max_rows if transport else None,
    )
    return Joint(driver, valid)


def _per_row(engine: Engine) -> dict[str, jax.Array]:
    options = {
        "label_smoothness": getattr(engine.shift, "smoothness", None),
        "importance": getattr(engine.objective, "importance", None),
    }
    return {name: values for name, values in options.items() if values is not None and values.ndim}
