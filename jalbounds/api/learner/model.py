"""The model that a user takes away."""

import dataclasses
import os
from typing import Any

import numpy as np

from jalbounds.api.learner.effects import Effect
from jalbounds.api.learner.geometry import Geometry, Warp
from jalbounds.api.learner.graph import Graph
from jalbounds.api.learner.machine import Machine
from jalbounds.api.learner.recall import with_usuals
from jalbounds.core.checks import require
from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.scaling import Scale, surveyed
from jalbounds.data.features.schema import ENCODING
from jalbounds.data.files.archive import (
    MODEL_NAME,
    MODEL_VERSION,
    Format,
    Schema,
    read_archive,
    write_archive,
)
from jalbounds.data.labels.targets import exact_array
from jalbounds.data.large import LargeMatrix, Matrix, is_large


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LearnedModel:
    """What `learn` returns. Its methods take rows with the columns that it was shown.

    They raise ValueError for a column that is plainly not the table's, such as one in another unit, unless
    `allow_mismatch` is set. They warn of single rows that are unlike any in the table.
    """

    task: str
    classes: tuple[Any, ...]
    """Sorted, as the columns of `predict_proba` are; empty for regression."""
    encoding: Encoding
    machine: Machine

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoding", with_usuals(self.encoding, self.machine))

    def predict(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """A class or a quantity for each row, as the labels gave them."""
        return self.named(self._features(X, allow_mismatch))

    def named(self, x: Matrix) -> np.ndarray:
        """`predict`, for rows that are features already."""
        predictions = self.machine.predict(x)
        return exact_array(list(self.classes))[predictions] if self.classes else predictions

    def predict_proba(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """`(rows, classes)`: each class's probability."""
        require(bool(self.classes), "a regression has no probabilities; predict_std gives its uncertainty")
        return self.probabilities(self._features(X, allow_mismatch))

    def probabilities(self, x: Matrix) -> np.ndarray:
        """`predict_proba`, for rows that are features already."""
        found = self.machine.probabilities(x)
        probabilities = np.zeros((len(found), len(self.classes)))
        probabilities[:, self.machine.outputs] = found
        return probabilities

    def predict_std(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """How far each row's label may lie from its prediction: a standard deviation, noise included."""
        require(not self.classes, "classes have no standard deviation; predict_proba gives their uncertainty")
        return self.deviations(self._features(X, allow_mismatch))

    def deviations(self, x: Matrix) -> np.ndarray:
        """`predict_std`, for rows that are features already."""
        return self.machine.deviations(x)

    @property
    def weights(self) -> np.ndarray:
        """The centres' weights. A stored audit knows its model by a digest of them."""
        return np.asarray(self.machine.weights)

    def clipped(self, lowest: float, highest: float) -> "LearnedModel":
        """The same model, with its predicted quantities kept within a range."""
        return dataclasses.replace(
            self, machine=dataclasses.replace(self.machine, lowest=lowest, highest=highest)
        )

    @property
    def importances(self) -> dict[str, float]:
        """Each used column's share in the model, by name or position, the largest first."""
        return self.encoding.by_column(self.machine.shares)

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`. It holds some of the rows, so guard it as you guard them."""
        write_archive(path, self, MODEL)

    def _features(self, X: TableLike, allow_mismatch: bool) -> Matrix:
        encoding = self.encoding
        if not is_large(X):
            return encoding.checked(X, allow_mismatch=allow_mismatch)
        large = LargeMatrix.of(X, "X", gaps=True)
        x = large.then(encoding)
        if encoding.reduction is None:
            # A sample shows a whole column's fault, but not which rows are odd.
            found = dataclasses.replace(encoding.compared(encoding.columns(surveyed(large))[0]), odd={})
            found.report("X", "allow_mismatch=True", allowed=allow_mismatch)
        return x

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "a quantity"
        return f"<LearnedModel of {kind}, from {self.encoding.width} columns>"


MODEL_SCHEMAS = (
    Schema(
        LearnedModel, {"task": "task", "classes": "classes", "encoding": "encoding", "machine": "machine"}
    ),
    Schema(
        Machine,
        {
            "geometry": "geometry",
            "kernel": "kernel",
            "centres": "centres",
            "real": "real",
            "weights": "weights",
            "outputs": "outputs",
            "centre": "centre",
            "unit": "unit",
            "calibration": "calibration",
            "lowest": "lowest",
            "highest": "highest",
            "effects": "effects",
        },
        ((3, lambda fields: fields.update(effects=[])),),
    ),
    Schema(
        Geometry,
        {
            "warp": "warp",
            "live": "live",
            "knots": "knots",
            "ramp_means": "ramp_means",
            "ramp_sizes": "ramp_sizes",
            "graph": "graph",
        },
    ),
    Schema(Warp, {"inner": "inner", "outer": "outer"}),
    Schema(Scale, {"power": "power", "centre": "centre", "spread": "spread"}),
    Schema(Graph, {"anchors": "anchors", "vectors": "vectors"}),
    Schema(
        Mixture,
        {
            "params": "params",
            "live": "live",
            "centre": "centre",
            "weight_spread": "weight_spread",
            "scale_spread": "scale_spread",
            "least_noise": "least_noise",
            "stretch": "stretch",
        },
    ),
    Schema(Points, {"columns": "columns", "ramps": "ramps", "graph": "graph", "clusters": "clusters"}),
    Schema(Effect, {"feature": "feature", "levels": "levels", "offsets": "offsets", "variance": "variance"}),
    *ENCODING,
)
MODEL = Format(MODEL_NAME, MODEL_VERSION, MODEL_SCHEMAS)


def load(path: str | os.PathLike, *, encoder: str | os.PathLike | None = None) -> LearnedModel:
    """Read a model that `LearnedModel.save` wrote. The file holds numbers and text, and no code.

    A model of text may name a sentence encoder, which is loaded to predict. If that is a folder with code of
    its own, it is refused unless you name it as `encoder`.

    Args:
        path: the file.
        encoder: the folder or hub name of the model's sentence encoder, if it has moved.
    Returns: a model that gives the same predictions.
    Raises: ValueError if the file is damaged, is no model, or is from a later version, or if `encoder` is
        not the model's; OSError if the file cannot be opened.

    >>> import tempfile, jalbounds as jb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jb.learn([[0.0], [1.0]], ["no", "yes"]).save(f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz").classes
    ('no', 'yes')
    """
    model = read_archive(path, MODEL)
    return (
        model
        if encoder is None
        else dataclasses.replace(model, encoding=model.encoding.with_encoder(encoder))
    )
