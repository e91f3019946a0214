"""Hand a pool and its labels to the pure learner, in its units and padded to a few sizes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.inputs import Seed, as_key, check_size, plain_encoding
from jalbounds.api.learner.model import LearnedModel, class_probabilities
from jalbounds.api.learner.picking import pad_rows
from jalbounds.api.learner.sources import SourceTargets
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.learner.units import Units
from jalbounds.core.checks import is_traced, namespace
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import bucket, support
from jalbounds.core.pytrees import Array, Params, T
from jalbounds.core.staging import showing
from jalbounds.core.tasks import Task, as_task
from jalbounds.data.arrays import some
from jalbounds.data.digests import digest
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.features.scaling import clip_outliers
from jalbounds.data.labels.targets import Targets
from jalbounds.data.large import MOST_SAMPLED_ROWS, Matrix
from jalbounds.learning.choice import better_fit
from jalbounds.learning.features import MOST_ANCHORS
from jalbounds.learning.fitting import fit, left_out
from jalbounds.learning.interpolating import INTERPOLATING, Interpolating
from jalbounds.learning.interpolation import MOST_OBSERVATIONS, conditioned
from jalbounds.learning.machine import FEW_LABELS, Fit, LabelledRows, Precise
from jalbounds.learning.mixture import Mixture, mixture_for
from jalbounds.learning.shortlist import FEWEST_SITES
from jalbounds.learning.smooth import Smooth, padded_width
from jalbounds.learning.transfer import SourceModel, Transferred, source_model, trusted
from jalbounds.learning.user_kernel import KernelFunction, as_pytree, user_kernel_for
from jalbounds.progress import progress

_FEW_LEVELS, _MOST_SMOOTH_COLUMNS = 32, 32
_latest: dict[str, tuple[str, Any]] = {}
"""The last result of each kind and a digest of its input, since each round learns on the same pool."""


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """What the posterior says of each centre, given the others."""

    rows: np.ndarray
    """Positions among the labelled rows."""
    predictions: np.ndarray
    """Numbered classes, or quantities."""
    errors: np.ndarray
    doubts: np.ndarray
    """Above 1 where a label is hard to believe."""
    probabilities: np.ndarray
    """A column for each class, if there are any."""


@dataclasses.dataclass(frozen=True)
class Learner:
    """The kernel at its prior for one pool, and the units in which it takes rows. It has seen no label."""

    task: Task
    key: jax.Array
    units: Units
    kernel: LearnerKernel
    interpolating: Interpolating | None = None
    """The kernel that competes with it, if the labels could be a smooth function of the columns."""
    source: "SourceLearner | None" = None

    @classmethod
    @one_blas_thread()
    def of(
        cls,
        x: Any,
        task: str | Task,
        seed: Seed,
        *,
        each_column: bool,
        kernel: KernelFunction | None = None,
        source: SourceTargets | None = None,
    ) -> "Learner":
        """For the pool `x`. Unless `each_column` has a unit of its own, the columns keep their ratios."""
        task, key, width = as_task(task), as_key(seed), x.shape[1]
        units, usable, sample = Units.none(width), np.ones(width, bool), _sample(x)
        both = sample if source is None else namespace(x, source.x).vstack([sample, _sample(source.x)])
        if kernel is None and not is_traced(both):
            padding = min(bucket(width), -(-width // 64) * 64) - width
            usable = np.pad(~is_numbered(both), (0, padding))
            sample = clip_outliers(sample, each_column=each_column)
            both = sample if source is None else clip_outliers(both, each_column=each_column)
            units = Units.of(both, each_column=each_column, padding=padding)

        def kernel_for(name: str, rows: Array, real: Array) -> LearnerKernel:
            if kernel is not None:
                return user_kernel_for(as_pytree(kernel, width), rows, real)
            # The key matters only where anchors are drawn.
            given = rows, real, usable, np.array(each_column), task
            return _remembered(
                name, lambda: mixture_for(key, *given), key if len(rows) > MOST_ANCHORS else None, *given
            )

        rows, real = _padded(units(sample))
        own, interpolating, old = kernel_for("pool", rows, real), None, None
        if task.may_be_exact and kernel is not None:
            interpolating = Interpolating.around(own)
        elif task.may_be_exact and width <= _MOST_SMOOTH_COLUMNS and usable[:width].all():
            interpolating = Interpolating.around(Smooth.for_rows(rows[:, : padded_width(width)]))
        if source is not None:
            learner = cls(task, key, units, kernel_for("both", *_padded(units(_sample(both)))))
            old = SourceLearner(learner, source, rows, real, usable)
        return cls(task, key, units, own, interpolating, old)

    @one_blas_thread()
    @showing(progress)
    def fit(
        self,
        x: Any,
        targets: Targets,
        encoding: Encoding | None = None,
        *,
        max_labels: int | None = None,
        params: Params = None,
        label_units: Units | None = None,
    ) -> tuple[LearnedModel, Fit, LabelledRows]:
        """The model of the labelled rows of `x`. Given `params`, the kernel keeps them."""
        label_units = label_units or _label_units(self.source.labels.targets if self.source else targets)
        labels, categories = self.labelled_rows(x, targets, label_units, max_labels)
        # With few labels, spare outputs cost little, and spare a compilation for each class that appears.
        count, spare = len(targets.classes), 16 if len(labels.real) <= FEW_LABELS else 2
        task = self.task.with_classes(max(count, 1) if is_traced(targets.y) else bucket(count, spare))
        if self.source:
            found = self._fit_with(self.source.model(task, label_units), task, labels, x.shape[1])
        else:
            found = self._fit(task, labels, categories, params, x.shape[1])
        parts = encoding or plain_encoding(x.shape[1]), self.units, label_units, found.machine
        model = LearnedModel(self.task.name, targets.classes, *parts)
        model.check_finite()
        return model, found, labels

    def _fit(
        self, task: Task, labels: LabelledRows, categories: Array | None, params: Params, width: int
    ) -> Fit:
        """Given `params`, only the kernels that they are for."""
        rival, kept = self.interpolating if len(labels.real) <= MOST_OBSERVATIONS else None, None
        if rival and isinstance(params, dict) and INTERPOLATING in params:
            params = dict(params)
            kept = rival.checked_params(params.pop(INTERPOLATING), width)
            if not params:
                return conditioned(rival.with_params(kept), labels, None)
        params = None if params is None else self.kernel.checked_params(params, width)
        found = fit(self.key, self.kernel, task, labels, params=params, categories=categories)
        return (
            better_fit(self.key, found, (self.kernel, rival), labels, kept)
            if rival and (kept or params is None)
            else found
        )

    def _fit_with(self, source: SourceModel, task: Task, labels: LabelledRows, width: int) -> Fit:
        """Exact labels can be worth more without the source, since only then are they interpolated."""
        kernel = trusted(self.key, Transferred.of(self.kernel, source), labels)
        found = fit(self.key, kernel, task, labels, params=kernel.params)
        if is_traced(found) or self.interpolating is None or not kernel.differs:
            return found
        plain = self._fit(task, labels, None, None, width)
        is_exact = isinstance(plain.machine, Precise)
        return (
            plain if is_exact and _left_out_error(plain, labels) < _left_out_error(found, labels) else found
        )

    def labelled_rows(
        self, x: Any, targets: Targets, label_units: Units, max_labels: int | None
    ) -> tuple[LabelledRows, np.ndarray | None]:
        """The padded labels, and the columns that may hold many categories."""
        y = label_units(targets.y[:, None])[:, 0]
        is_known = not is_traced(targets.labelled)
        most = int(targets.labelled.sum()) if is_known else min(max_labels or len(y), len(y))
        check_size(most, x.shape[1], len(targets.classes))
        if not is_known:
            rows, real = support(targets.labelled, most)
            seen = x[:]
            points: Array = jnp.asarray(self.units(seen))[rows]
        else:
            rows, real = support(targets.labelled, bucket(most, FEWEST_SITES))
            points = self.units(seen := x[rows])
            seen = seen[:most]
        has_effects = isinstance(self.kernel, Mixture) and not is_traced(seen)
        return LabelledRows(points, y[rows] * real, real), _category_columns(seen) if has_effects else None


@dataclasses.dataclass(frozen=True)
class SourceLearner:
    """A source's labels, their learner, and what `source_model` needs of the pool."""

    learner: Learner
    labels: SourceTargets
    pool: Array
    real: Array
    usable: Array

    def model(self, task: Task, label_units: Units) -> SourceModel:
        key, kernel, old = self.learner.key, self.learner.kernel, self.labels
        labels, categories = self.learner.labelled_rows(old.x, old.targets, label_units, None)
        pool = self.pool, self.real, self.usable

        def compute() -> SourceModel:
            return source_model(
                key, fit(key, kernel, task, labels, categories=categories).machine, labels, *pool
            )

        return _remembered("source", compute, key, kernel, task, labels, categories, *pool)


def fit_model(
    encoding: Encoding, x: Matrix, targets: Targets, seed: int, source: SourceTargets | None = None
) -> tuple[LearnedModel, LeftOut]:
    """The model of a pool's labels, and how it foretells each of them from the others."""
    learner = Learner.of(x, targets.task, seed, each_column=encoding.each_column, source=source)
    model, found, labels = learner.fit(x, targets, encoding)
    parts = jax.device_get((found.rows, *left_out(found, labels)))
    parts = (*parts, _left_out_probabilities(found, len(model.classes)))
    rows, predictions, doubts, chances = (part[labels.real[parts[0]]] for part in parts)
    predictions = predictions.astype(int) if model.classes else model.label_units.undo(predictions)
    errors = learner.task.loss(predictions, targets.y[targets.labelled][rows])
    return model, LeftOut(rows, np.asarray(predictions), np.asarray(errors), doubts, chances)


def _left_out_probabilities(found: Fit, n_classes: int) -> np.ndarray:
    if not n_classes:
        return np.zeros((len(found.rows), 0))
    return np.asarray(class_probabilities(found.machine.likelihood, found.scores, n_classes), float)


def _padded(x: Array) -> tuple[Array, np.ndarray]:
    """Rows and their mask. Padding would spare traced rows no compilation."""
    if is_traced(x):
        return x, np.ones(len(x), bool)
    padded = pad_rows(np.arange(len(x)))
    return x[padded], np.arange(len(padded)) < len(x)


def _left_out_error(found: Fit, labels: LabelledRows) -> float:
    rows = np.asarray(found.rows)
    return float(np.abs(left_out(found, labels)[0] - labels.y[rows])[labels.real[rows]].mean())


def _sample(x: Any) -> Any:
    return x if is_traced(x) else x[some(np.arange(len(x)), MOST_SAMPLED_ROWS, np.random.default_rng(0))]


def _remembered(kind: str, compute: Callable[[], T], key: jax.Array | None, *given: Any) -> T:
    """`compute()`, or its last result of this `kind` if the `key` and all that is `given` are the same."""
    if is_traced(key, given):
        return compute()
    leaves, structure = jax.tree.flatten((None if key is None else jax.random.key_data(key), given))
    name = digest(structure, *(np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in leaves))
    found = _latest[kind][1] if _latest.get(kind, ("",))[0] == name else compute()
    if not is_traced(found):
        _latest[kind] = name, found
    return found


def _label_units(targets: Targets) -> Units:
    if targets.classes or is_traced(targets.y) or not targets.labelled.any():
        return Units.none(1)
    return Units.of(targets.y[targets.labelled, None])


def _category_columns(x: np.ndarray) -> np.ndarray | None:
    """Those that hold categories' numbers, or else many whole numbers, which may be codes; then -1."""
    numbered, whole = is_numbered(x), (x[:256] % 1 == 0).all(axis=0)
    counts = {at: len(np.unique(x[:, at])) for at in np.flatnonzero(numbered | whole).tolist()}
    found = [at for at, count in counts.items() if (1 if numbered[at] else _FEW_LEVELS) < count < len(x)]
    return np.pad(found, (0, bucket(len(found)) - len(found)), constant_values=-1) if found else None
