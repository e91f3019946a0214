"""Hand a simulator's runs to the interpolating learner, in its units and padded to a few sizes."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.inputs import Seed, as_key, check_max_labels
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.runs import Runs
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.learner.units import Units
from jalbounds.core.box import Box
from jalbounds.core.checks import as_array, is_traced, namespace, require, warn
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import as_float, bucket, support
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.features.encoding import Encoding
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
    units, label_units = (
        Units.none(width) if box or kernel or is_traced(x) else Units.of(x),
        _label_units(runs),
    )
    # A user's kernel takes no padding, and each input of padding would add a derivative to every gradient.
    if kernel is None and runs.gradients is None:
        units = dataclasses.replace(units, padding=padded_width(width) - width)
    stretch = np.ones(runs.x.shape) * units.scale[None, :] if box is None else box.stretch(runs.x)
    labels, gradients = _padded(runs, units(x), label_units, stretch, max_labels)
    prior = Interpolating.around(_inner(kernel, units(x), box))
    if params is None:
        params = refined_params(key, first_params(key, prior, labels, gradients), prior, labels, gradients)
    else:
        require(isinstance(params, dict) and INTERPOLATING in params, "these params are of another kernel")
        params = prior.checked_params(params[INTERPOLATING], width)
    found = conditioned(prior.with_params(params), labels, gradients)
    parts = encoding, units, label_units, found.machine
    model = LearnedModel(REGRESSION.name, (), *parts, outputs=runs.outputs, box=box)
    model.check_finite()
    return model, found


def _label_units(runs: Runs) -> Units:
    outputs = runs.y.shape[1]
    if is_traced(runs.y) or not runs.labelled.any():
        return Units.none(outputs)
    return Units.of(runs.y[runs.labelled], each_column=outputs <= FEW_OUTPUTS)


def _inner(kernel: KernelFunction | None, x: Array, box: Box | None) -> LearnerKernel:
    """The kernel at its prior, for the range of the rows or for the unit cube."""
    if box is not None:
        far, xp = 1.0 * (box.upper > box.lower), namespace(box)
        x = xp.pad(xp.stack([0 * far, far]), [(0, 0), (0, x.shape[1] - box.width)])
    if kernel is None:
        return Smooth.for_rows(x)
    return user_kernel_for(as_pytree(kernel, x.shape[1]), as_float(x), np.ones(len(x), bool))


def _padded(
    runs: Runs, x: Array, label_units: Units, stretch: Array, max_labels: int | None
) -> tuple[LabelledRows, Gradients | None]:
    """The rows that have a value or a gradient. `x` is in the kernel's units."""
    if not len(x):
        y = np.zeros((FIRST_LABELS, runs.y.shape[1]))
        return LabelledRows(np.zeros((FIRST_LABELS, x.shape[1])), y, np.zeros(FIRST_LABELS, bool)), None
    known = np.zeros((len(x), 1, 1), bool) if runs.gradients is None else _known(runs.gradients)
    used = runs.labelled | known.any(axis=(1, 2))
    check_max_labels(used, max_labels)
    if is_traced(used):
        count = room = min(max_labels or len(x), len(x))
        sloped = sloped_room = count * (runs.gradients is not None)
    else:
        count, sloped = int(used.sum()), int(known.any(axis=(1, 2)).sum())
        room, sloped_room = _room(count, FIRST_LABELS), _room(sloped, _FEWEST_SLOPED)
    check_observations(count, sloped, x.shape[1])

    xp, (rows, real) = namespace(x, runs.y, runs.gradients, used), support(used, room)
    has_value = xp.asarray(runs.labelled)[rows] & real
    y = xp.where(has_value[:, None], label_units(xp.asarray(runs.y)[rows]), 0)
    labels = LabelledRows(xp.asarray(x)[rows], y, has_value)
    if not sloped:
        return labels, None
    known = xp.asarray(known)[rows] & real[:, None, None]
    places, is_place = support(known.any(axis=(1, 2)), sloped_room)
    known, own = known[places] & is_place[:, None, None], rows[places]
    values = xp.where(known, xp.asarray(runs.gradients)[own], 0.0) * xp.asarray(stretch)[own][:, None, :]
    values = (values / label_units.scale[None, :, None]).astype(jnp.result_type(float))
    return labels, Gradients(places, values.swapaxes(1, 2), known.swapaxes(1, 2))


def _known(gradients: Array) -> Array:
    """A mask of the derivatives, with one entry for all outputs where that can be."""
    known: Any = as_array(namespace(gradients).isfinite(gradients))
    common = known.all(axis=1, keepdims=True)
    if not is_traced(known) and (known == common).all():
        return common
    if known.shape[1] <= FEW_OUTPUTS:
        return known
    if not is_traced(known):
        warn(f"with more than {FEW_OUTPUTS} outputs, a derivative is used only if all of them have it")
    return common


def _room(count: int, fewest: int) -> int:
    """A power of two. The cost is cubic, so large counts go in finer steps."""
    size = bucket(count, fewest)
    step = size if size <= 4 * fewest else size // 8
    return -(-max(count, 1) // step) * step
