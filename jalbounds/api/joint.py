"""`joint`: a bound in a model and a soft query, ready to descend. It checks, and `step` does the rest."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate
from jalbounds.core.bounds.objectives import (
    Data,
    JointObjective,
    PacBayesObjective,
    RademacherObjective,
    TransportObjective,
)
from jalbounds.core.checks import as_array, check_choice, check_count, checked, is_concrete, require
from jalbounds.core.ipm.measures import Kantorovich, Measure, TotalVariation, as_measure
from jalbounds.core.models.hypothesis import Unflattened
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, bucket, take
from jalbounds.core.optimize.joint import JointProblem, JointState, SoftTerms, advance, begin, finish
from jalbounds.core.optimize.sampling import PoolSampling
from jalbounds.core.pytrees import Array, ArrayLike, Params, T, pytree
from jalbounds.core.queries.kinds import Query, Slots, Softmax
from jalbounds.core.queries.sites import LearnedWeights, UniformWeights, Weighting
from jalbounds.core.shifts.model_loss import LossTransport
from jalbounds.core.shifts.soft import Measured, SoftShift
from jalbounds.core.shifts.transport import NearestSite, Transport

_TRACED_CAPACITY = 2048
_TOO_FEW = "too few candidates are left; call init again"
_QUERIES = {"slots": Slots, "softmax": Softmax}
_OBJECTIVES = {
    "transport": TransportObjective(),
    "rademacher": RademacherObjective(),
    "pac-bayes": PacBayesObjective(),
}
_OF_THE_PAPER = {"fitted", "label_smoothness", "temperature"}
_WEIGHTS = {"uniform": UniformWeights(), "free": LearnedWeights()}


@pytree
class Batch:
    """Distinct unlabelled rows, and the objective `J` on the whole pool if they are queried."""

    indices: jax.Array
    bound: Bound


@pytree
class Joint:
    """The optimiser that `joint` builds. Every method works under `jit`, `vmap` and `lax.scan`."""

    problem: JointProblem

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
        check_choice("start", start, ("random", "greedy"))
        greedy_works = isinstance(self.problem.shift, Transport) and self.problem.query is Slots
        require(start == "random" or greedy_works, "a greedy start needs slots and shift='kantorovich'")
        room = bucket(int(as_array(labelled).sum())) if is_concrete(labelled) else _TRACED_CAPACITY
        capacity = min(room if max_labelled is None else max_labelled, len(x))
        data, problem = self._checked(x, y, labelled, capacity), self._problem_for(x)
        if params is not None:
            problem.setting.check_params(params, data[0].shape[1])
        state = begin(problem, key, data, params, start == "greedy", capacity)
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
        state, terms = advance(self._problem_for(x), state, self._data(state, x, y, labelled), steps)
        left = (~take(as_array(labelled), state.setup.candidates)).sum()
        require(left >= self.problem.batch_size, _TOO_FEW)
        return state, _as_bound(terms, self.problem.objective)

    def round(self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike) -> Batch:
        """Turn the soft query into distinct rows. After a greedy start, the better of the two is kept."""
        rows, bound = self._evaluated(state, x, y, labelled, None)
        return Batch(jnp.where(jnp.isfinite(bound.total), rows, -1), bound)

    def evaluate(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, indices: ArrayLike
    ) -> Bound:
        """`J` for the state's model if the distinct unlabelled rows `indices` are queried."""
        return self._evaluated(state, x, y, labelled, as_array(indices))[1]

    @checked
    def _evaluated(
        self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, rows: Array | None
    ) -> tuple[jax.Array, Bound]:
        data = self._data(state, x, y, labelled)
        if rows is not None:
            require(((rows >= 0) & (rows < len(x))).all(), "indices must be positions in x")
            repeats = (rows[:, None] == rows[None, :]).sum() > len(rows)
            taken = take(as_array(labelled), rows).any()
            require(~(repeats | taken), "indices must be distinct unlabelled rows")
        found, terms = finish(self._problem_for(x), state, data, rows)
        require((found >= 0).all(), _TOO_FEW)
        return found, _as_bound(terms, self.problem.objective)

    def _problem_for(self, x: ArrayLike) -> JointProblem:
        """Distances are between flattened rows. A model with no constants gets them in their own shape."""
        setting, shape = self.problem.setting, np.shape(x)[1:]
        if len(shape) < 2 or setting.has_constants(math.prod(shape)):
            return self.problem
        shaped = dataclasses.replace(setting, hypothesis=Unflattened(setting.hypothesis, shape))
        return dataclasses.replace(self.problem, setting=shaped)

    def _checked(self, x: ArrayLike, y: ArrayLike, labelled: ArrayLike, capacity: int) -> Data:
        problem, size = self.problem, self.problem.batch_size
        if np.ndim(x) > 2:
            x = (x if isinstance(x, jax.Array) else as_array(x)).reshape(len(x), -1)
        problem.setting.check_rows(x)
        problem.setting.check_labels(y, labelled, len(x))
        problem.objective.check(problem.setting, len(x))
        problem.shift.check(len(x))
        count = as_array(labelled).sum()
        left = len(x) - count
        require(size <= left, lambda: f"cannot pick a batch of {size}: {left} unlabelled rows are left")
        require(count <= capacity, f"there is room for only {capacity} labelled rows; call init again")
        return as_float(x), as_float(y), as_float(labelled) > 0

    def _data(self, state: JointState, x: ArrayLike, y: ArrayLike, labelled: ArrayLike) -> Data:
        rows = state.setup.pool.shape[0]
        require(len(x) == rows, f"the state is for a pool of {rows} rows, got {len(x)}")
        data = self._checked(x, y, labelled, state.setup.capacity)
        state.setup.pool.check(data[0])
        return data


@checked
def joint(
    setting: Setting,
    optimizer: optax.GradientTransformation,
    batch_size: int = 10,
    *,
    objective: str | JointObjective | None = None,
    shift: str | Measure | SoftShift | None = None,
    query: str | Callable[[jax.Array, int], Query] = "slots",
    weights: str | Weighting = "uniform",
    sampling: PoolSampling | None = None,
    **options: Any,
) -> Joint:
    """Minimise a bound `J` on the pool's risk over the model and the query.

    The query depends on the model and the labels, so `J` proves nothing and its guarantee is `indicative`.

    Args:
        setting, batch_size: the class and its loss, and how many rows to pick.
        optimizer: any optax optimiser. It sees the pytree `{"params": ..., "query": ...}`.
        objective: a `TransportObjective` (`"transport"`), whose shift holds the model's loss; the paper's
            `RademacherObjective` (`"rademacher"`); a `PacBayesObjective` (`"pac-bayes"`); or your own
            `JointObjective`. By default the first, or the paper's if you choose or tune one of its shifts.
        shift: for `"transport"` a `LossTransport`. Else a `Transport` (`"kantorovich"`), a `NearestSite`, or
            any measure of shift or its name, by default the setting's. Total variation ties all batches.
        query: `Slots` (`"slots"`), `Softmax` (`"softmax"`), or any function from `(allowed, batch_size)` to
            a `Query`. The plain softmax tends to passive sampling.
        weights: `UniformWeights` (`"uniform"`) or `LearnedWeights` (`"free"`). With `"kantorovich"` and
            slots, `"free"` selects the shift `NearestSite`, which finds the best weights itself.
        sampling: a `PoolSampling`, which limits how much of the pool a step reads.
        options: set fields of those values: the objective's `delta`, `n_signs`, `fitted` and `importance`,
            the shift's `smoothness`, `label_smoothness` and `temperature`, and the sampling's
            `max_candidates`, `max_rows` and `minibatch`.
    Returns: an optimiser with the methods `init`, `step`, `run`, `round` and `evaluate`. Their `x` holds
        rows of any shape.
    Raises: ValueError for a bad value or values that do not go together, and TypeError for an unknown option.

    >>> import jalbounds as jb
    >>> x = jax.random.ball(jax.random.key(0), 2, shape=(100,))
    >>> data = x, x[:, 0] > 0, x[:, 1] > 0.7
    >>> optimiser = joint(jb.setting("logistic-log"), optax.adam(0.1), batch_size=5)
    >>> state, history = optimiser.run(optimiser.init(jax.random.key(1), *data), *data, steps=50)
    >>> bool(history.total[-1] < history.total[0]), state.q.shape
    (True, (100,))
    """
    check_count("batch_size", batch_size)
    # The unused values are built too, so that a bad option is refused wherever it belongs.
    known: list[Any] = [
        _with(value, options)
        for value in (*_OBJECTIVES.values(), LossTransport(), Transport(), PoolSampling())
    ]
    _, rademacher, _, loss_transport, transport, _ = known
    rademacher.check(setting, None)
    loss_transport.check(None)
    transport.check(None)
    if unknown := options.keys() - {name for value in known for name in vars(value)}:
        raise TypeError(f"joint() got an unexpected keyword argument {min(unknown)!r}")

    kind, weighting = _named("query", query, _QUERIES), _named("weights", weights, _WEIGHTS)
    if objective is None:
        objective = (
            "rademacher" if _has_a_shift_of_the_paper(setting, shift, weights, options) else "transport"
        )
    terms = _with(_named("objective", objective, _OBJECTIVES), options)
    if shift is None and isinstance(terms, TransportObjective):
        shift = LossTransport()
    elif not isinstance(shift, SoftShift):
        measure = as_measure(setting.ipm if shift is None else shift)
        shift = Transport() if isinstance(measure, Kantorovich) else Measured(measure)
        if weights == "free" and isinstance(shift, Transport) and kind is not Softmax:
            shift, weighting = NearestSite(), UniformWeights()
    shift = _with(shift, options)
    go_together = isinstance(terms, TransportObjective) == isinstance(shift, LossTransport)
    require(go_together, "objective='transport' and the shift LossTransport work only with each other")
    unused = options.keys() & (
        _OF_THE_PAPER if isinstance(shift, LossTransport) else {"smoothness", "iterations"}
    )
    require(not unused, lambda: f"{min(unused)} is an option of another objective's shift")
    sampling = _with(sampling or PoolSampling(), options)
    terms.check(setting, None)
    shift.check(None)
    sampling.check()
    misplaced = options.get("importance") is not None and "importance" not in vars(terms)
    require(not misplaced, "importance needs objective='pac-bayes'")
    if not terms.takes_any_weights:
        require(
            sampling.minibatch is None, "this objective is not linear in the risk, so it takes no minibatch"
        )
        uniform = isinstance(weighting, UniformWeights) and not isinstance(shift, NearestSite)
        require(uniform, "this objective needs uniform weights")
    return Joint(JointProblem(setting, terms, shift, weighting, sampling, kind, int(batch_size), optimizer))


def _has_a_shift_of_the_paper(setting: Setting, shift: Any, weights: Any, options: dict[str, Any]) -> bool:
    if shift is not None:
        return not isinstance(shift, LossTransport)
    own_measure = not isinstance(setting.ipm, Kantorovich | TotalVariation)
    return own_measure or weights == "free" or not _OF_THE_PAPER.isdisjoint(options)


def _named(option: str, value: Any, values: dict[str, Any]) -> Any:
    if callable(value) or isinstance(value, JointObjective):
        return value
    check_choice(option, value, values)
    return values[value]


def _with(value: T, options: dict[str, Any]) -> T:
    """`value` with those of the `options` that name its fields. Arrays are copied, as users reuse them."""
    own = {name: one for name, one in options.items() if name in vars(value)}
    arrays = {name: 1.0 * as_array(one) for name, one in own.items() if np.ndim(one)}
    return dataclasses.replace(value, **own | arrays)  # type: ignore[type-var]


def _as_bound(terms: SoftTerms, objective: JointObjective) -> Bound:
    is_smooth = isinstance(objective, TransportObjective)
    assumed = premises.OBJECTIVE, premises.UNKNOWN_SMOOTHNESS if is_smooth else premises.WORST_LOSS
    return Certificate(terms, assumed, {}, as_float(terms.trivial)).as_bound()
