"""Read a simulator's runs: labels of several outputs, gradients, and inputs from a box."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.inputs import shared, traced_rows
from jalbounds.core.box import Box
from jalbounds.core.checks import as_array, is_traced, namespace, require
from jalbounds.core.numerics import as_float
from jalbounds.core.pytrees import Array
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.features.codes import Code
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.frames import frame_names, position_names
from jalbounds.data.labels.missing import Mark
from jalbounds.data.reader import read_features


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
    if y is None or task not in (None, REGRESSION.name):
        return False
    first = y[:1] if isinstance(y, list | tuple) else y
    if math.prod((first if hasattr(first, "shape") else to_numpy(first)).shape[1:]) < 2:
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
    codes = tuple(Code(name, np.nan) for name in box.names or position_names(box.width))
    return shared(Encoding(box.width, box.names, codes))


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


def _numbers(values: TableLike, name: str) -> Array:
    try:
        numbers: Any = jnp.asarray(values) if is_traced(values) else to_numpy(values)
        if numbers.dtype.kind != "c":
            return as_float(numbers) if is_traced(values) else np.array(numbers, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers of one shape, with NaN where unknown ({error})") from None
    raise ValueError(f"{name} is complex; give the real and the imaginary part as two outputs")
