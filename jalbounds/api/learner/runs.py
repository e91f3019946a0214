"""Hand a simulator's runs to the learner: labels of several outputs, gradients, and inputs from a box."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.inputs import Seed, as_key, shared, traced_rows
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.learner.units import Units
from jalbounds.core.box import Box
from jalbounds.core.checks import as_array, check_count, is_traced, namespace, require, warn
from jalbounds.core.numerics import as_float, bucket, support
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.features.codes import Code
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.frames import frame_names, position_names
from jalbounds.data.labels.missing import Mark
from jalbounds.data.reader import read_features
from jalbounds.learning.interpolating import INTERPOLATING, Interpolating
from jalbounds.learning.interpolation import (
    FEW_OUTPUTS,
    FIRST_LABELS,
    Gradients,
    check_inputs,
    check_observations,
    conditioned,
    first_params,
    refined_params,
)
from jalbounds.learning.machine import Fit, LabelledRows
from jalbounds.learning.smooth import Smooth, padded_width
from jalbounds.learning.user_kernel import KernelFunction, as_pytree, user_kernel_for

_FEWEST_SLOPED = 32


@dataclasses.dataclass(frozen=True)
class Runs:
    """Inputs and what a simulator gave for them, checked, in the user's units. NaN means unknown."""

    x: Array
    y: Array
    """`(runs, outputs)`."""
    outputs: tuple[int, ...]
    """The shape of one label. It is empty for a single number."""
    gradients: Array | None
    """`(runs, outputs, inputs)`."""

    @classmethod
    def read(
        cls, x: Array, y: TableLike | None, gradients: TableLike | None, missing_label: Mark = None
    ) -> "Runs":
        """`x` has been read already."""
        values = _numbers(np.full(len(x), np.nan) if y is None else y, "y")
        require(
            values.shape[:1] == (len(x),) and 0 not in values.shape[1:],
            f"y must have one label for each of the {len(x)} rows, got shape {values.shape}",
        )
        if missing_label is not None:
            values = namespace(values).where(values == missing_label, np.nan, values)
        shape, count = values.shape[1:], math.prod(values.shape[1:])
        slopes = None if gradients is None else _numbers(gradients, "gradients")
        if slopes is not None:
            wanted = len(x), *shape, x.shape[1]
            require(
                slopes.shape == wanted or (count == 1 and slopes.shape in (x.shape, (len(x), 1, x.shape[1]))),
                f"gradients must have the shape of y and then one entry for each input, {wanted}, but have "
                f"the shape {slopes.shape}; put NaN for those that are unknown",
            )
            slopes = slopes.reshape(len(x), count, x.shape[1])
        return cls(x, values.reshape(len(x), count), shape if count > 1 else (), slopes)

    @property
    def labelled(self) -> Array:
        return as_array(namespace(self.y).isfinite(self.y).all(axis=1))

    def check_whole(self) -> None:
        """A label is given in full or not at all."""
        xp = namespace(self.y)
        faulty = ~self.labelled & ~xp.isnan(self.y).all(axis=1)
        require(
            ~faulty.any(),
            lambda: (
                f"y is infinite or partly NaN in row {faulty.argmax()}; a run that failed is NaN throughout"
            ),
        )

    def without_failures(self) -> "Runs":
        """A run with any value that is not finite has failed, and its gradient means nothing."""
        xp = namespace(self.gradients, self.y)
        slopes = (
            None if self.gradients is None else xp.where(self.labelled[:, None, None], self.gradients, np.nan)
        )
        return dataclasses.replace(self, gradients=slopes)


def has_several_outputs(y: TableLike | None, task: str | None) -> bool:
    """Several columns of whole numbers may be classes, so only a stated task makes them quantities."""
    shape = getattr(y, "shape", None) or (len(y), *np.shape(y[0])) if y is not None and len(y) else ()
    if math.prod(shape[1:]) < 2 or task not in (None, REGRESSION.name):
        return False
    if task or is_traced(y):
        return task is not None
    try:
        return bool((np.nan_to_num(to_numpy(y).astype(float), posinf=0, neginf=0) % 1).any())
    except (TypeError, ValueError):
        return False


def read_runs(
    X: TableLike, y: TableLike | None, gradients: TableLike | None, box: Box | None, missing_label: Mark
) -> tuple[Encoding, Runs]:
    if box is not None:
        encoding, x = box_encoding(box), read_points(box, X)
    elif is_traced(X):
        encoding, x = traced_rows(X)
    else:
        encoding, features = read_features(X, units_of=None if gradients is None else "gradients")
        x = features[:]
        require(
            not is_numbered(x).any(), "a column of many categories cannot go with several outputs; encode it"
        )
    runs = Runs.read(x, y, gradients, missing_label)
    runs.check_whole()
    return shared(encoding), runs


def box_encoding(box: Box) -> Encoding:
    return shared(
        Encoding(
            box.width, box.names, tuple(Code(name, np.nan) for name in box.names or position_names(box.width))
        )
    )


def read_points(box: Box, X: TableLike | None, name: str = "X") -> Array:
    """Rows of the box's inputs, which may lie outside it. A frame is read by the box's names."""
    require(isinstance(box, Box), f"within must be a jalbounds.Box, got {type(box).__name__}")
    if X is None or (not frame_names(X) and np.size(X) == 0):
        return np.zeros((0, box.width))
    x = box_encoding(box)(X) if box.names and frame_names(X) else _numbers(X, name)
    require(
        x.shape[1:] == (box.width,),
        f"{name} must have shape (runs, {box.width}), with a column for each input, got shape {x.shape}",
    )
    faulty = ~namespace(x).isfinite(x) | (np.array([box.log]) & (x <= 0))

    def fault() -> str:
        row, at = np.argwhere(faulty)[0]
        return (
            f"{name} has {x[row, at]} in row {row} for {box.label(at)}"
            + ", which has a log scale" * box.log[at]
        )

    require(~faulty.any(), fault)
    return x


@one_blas_thread()
def fit_runs(
    runs: Runs,
    encoding: Encoding,
    seed: Seed,
    *,
    box: Box | None = None,
    kernel: KernelFunction | None = None,
    max_labels: int | None = None,
    params: Params = None,
) -> tuple[LearnedModel, Fit]:
    """The interpolating learner's model. With a `box`, it may have no label yet."""
    width, key = runs.x.shape[1], as_key(seed)
    check_inputs(width)
    x = runs.x if box is None else box.to_cube(runs.x)
    # Each input of padding would add a derivative to every gradient.
    padding = 0 if kernel or runs.gradients is not None else padded_width(width) - width
    units = dataclasses.replace(
        Units.none(width) if box or kernel or is_traced(x) else Units.of(x), padding=padding
    )
    is_plain = is_traced(runs.y) or not runs.labelled.any()
    outputs = runs.y.shape[1]
    label_units = (
        Units.none(outputs)
        if is_plain
        else Units.of(runs.y[runs.labelled], each_column=outputs <= FEW_OUTPUTS)
    )
    stretch = np.ones(runs.x.shape) * units.scale[None, :] if box is None else box.stretch(runs.x)
    labels, gradients = _padded(runs, units(x), label_units, stretch, max_labels)
    prior = Interpolating.around(_inner(kernel, units(x), box, padding))
    if params is not None:
        require(
            isinstance(params, dict) and INTERPOLATING in params,
            "these params are those of another kind of model",
        )
        params = prior.checked_params(params[INTERPOLATING], width)
    else:
        params = refined_params(key, first_params(key, prior, labels, gradients), prior, labels, gradients)
    found = conditioned(prior.with_params(params), labels, gradients)
    model = LearnedModel(
        REGRESSION.name, (), encoding, units, label_units, found.machine, outputs=runs.outputs, box=box
    )
    model.check_finite()
    return model, found


def _inner(kernel: KernelFunction | None, x: Array, box: Box | None, padding: int) -> Any:
    """The kernel at its prior, for the range of the rows or for the unit cube."""
    if box is not None:
        far = 1.0 * (box.upper > box.lower)
        x = namespace(far).pad(namespace(far).stack([0 * far, far]), [(0, 0), (0, padding)])
    if kernel is None:
        return Smooth.for_rows(x)
    return user_kernel_for(as_pytree(kernel, x.shape[1]), as_float(x), np.ones(len(x), bool))


def _padded(
    runs: Runs, x: Array, label_units: Units, stretch: Array, max_labels: int | None
) -> tuple[LabelledRows, Gradients | None]:
    """The rows that have a value or a gradient. `x` is in the kernel's units."""
    labelled, slopes = runs.labelled, runs.gradients
    known = None if slopes is None else _known(slopes)
    used = labelled if known is None else labelled | known.any(axis=(1, 2))
    if max_labels is not None:
        check_count("max_labels", max_labels)
        require(
            used.sum() <= max_labels,
            lambda: f"{used.sum()} rows are labelled, but max_labels is {max_labels}",
        )
    count = min(max_labels or len(x), len(x)) if is_traced(used) else int(used.sum())
    sloped = 0 if known is None else count if is_traced(used) else int(known.any(axis=(1, 2)).sum())
    check_observations(count, sloped, x.shape[1])
    xp = namespace(x, runs.y, slopes, used)
    if not len(x):
        x, runs = xp.zeros((1, x.shape[1])), dataclasses.replace(runs, y=np.zeros((1, runs.y.shape[1])))
        labelled = used = np.zeros(1, bool)
    rows, real = support(used, count if is_traced(used) else _room(count, FIRST_LABELS))
    has_value = xp.asarray(labelled)[rows] & real
    y = label_units(
        xp.where(
            has_value[:, None], xp.asarray(runs.y)[rows], label_units.undo(np.zeros((1, runs.y.shape[1])))
        )
    )
    labels = LabelledRows(xp.asarray(x)[rows], y, has_value)
    if slopes is None or known is None or not sloped:
        return labels, None
    known = xp.asarray(known)[rows] & real[:, None, None]
    places, is_place = support(
        known.any(axis=(1, 2)), count if is_traced(used) else _room(sloped, _FEWEST_SLOPED)
    )
    known, own = known[places] & is_place[:, None, None], rows[places]
    values = xp.where(known, xp.asarray(slopes)[own], 0.0) * xp.asarray(stretch)[own][:, None, :]
    values = (values / label_units.scale[None, :, None]).astype(jnp.result_type(float))
    return labels, Gradients(places, values.swapaxes(1, 2), known.swapaxes(1, 2))


def _known(gradients: Array) -> Array:
    """A mask of the derivatives, with one entry for all outputs where that can be."""
    known = as_array(namespace(gradients).isfinite(gradients))
    common = as_array(known.all(axis=1, keepdims=True))  # type: ignore[arg-type]
    if not is_traced(known) and (known == common).all():
        return common
    if known.shape[1] <= FEW_OUTPUTS:
        return known
    if not is_traced(known):
        warn(
            f"with more than {FEW_OUTPUTS} outputs, a derivative is used only if it is known for all of them"
        )
    return common


def _room(count: int, fewest: int) -> int:
    """A power of two, or beyond 8 times `fewest` a multiple of that, since the cost is cubic."""
    step = max(fewest, bucket(count) // 8)
    return (
        min(bucket(count, fewest), -(-max(count, 1) // step) * step)
        if count > 4 * fewest
        else bucket(count, fewest)
    )


def _numbers(values: TableLike, name: str) -> Array:
    try:
        numbers: Any = jnp.asarray(values) if is_traced(values) else to_numpy(values)
        if numbers.dtype.kind != "c":
            return as_float(numbers) if is_traced(values) else np.array(numbers, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers of one shape, with NaN where unknown ({error})") from None
    raise ValueError(f"{name} is complex; give the real and the imaginary part as two outputs")
