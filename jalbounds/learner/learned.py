"""The model that a user takes away."""

import dataclasses
import os
from typing import Any

import numpy as np

from jalbounds.checks import require
from jalbounds.inputs.arrays import TableLike
from jalbounds.inputs.large import LargeMatrix, Matrix, is_large
from jalbounds.inputs.targets import exact_array
from jalbounds.learner.archive import read_archive, write_archive
from jalbounds.learner.machine import Machine
from jalbounds.tables.encoding import Encoding


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LearnedModel:
    """What `learn` returns. Its methods take rows with the columns that it was shown."""

    task: str
    classes: tuple[Any, ...]
    """Sorted, as the columns of `predict_proba` are; empty for regression."""
    encoding: Encoding
    machine: Machine

    def predict(self, X: TableLike) -> np.ndarray:
        """A class or a quantity for each row, as the labels gave them."""
        return self.named(self._features(X))

    def named(self, x: Matrix) -> np.ndarray:
        """`predict`, for rows that are features already."""
        predictions = self.machine.predict(x)
        return exact_array(list(self.classes))[predictions] if self.classes else predictions

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """`(rows, classes)`: each class's probability."""
        require(bool(self.classes), "a regression has no probabilities; predict_std gives its uncertainty")
        found = self.machine.probabilities(self._features(X))
        probabilities = np.zeros((len(found), len(self.classes)))
        probabilities[:, self.machine.outputs] = found
        return probabilities

    def predict_std(self, X: TableLike) -> np.ndarray:
        """How far each row's label may lie from its prediction: a standard deviation, noise included."""
        require(not self.classes, "classes have no standard deviation; predict_proba gives their uncertainty")
        return self.machine.deviations(self._features(X))

    @property
    def importances(self) -> dict[str, float]:
        """Each used column's share of the kernel's distance, by name or position, the largest first."""
        live = self.machine.geometry.live
        return self.encoding.by_column(np.asarray(self.machine.kernel.shares, float)[: len(live)] * live)

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`. It holds some of the rows, so guard it as you guard them."""
        write_archive(path, self)

    def _features(self, X: TableLike) -> Matrix:
        return LargeMatrix.of(X, "X", gaps=True).then(self.encoding) if is_large(X) else self.encoding(X)

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} classes" if self.classes else "a quantity"
        return f"<LearnedModel of {kind}, from {self.encoding.width} columns>"


def load(path: str | os.PathLike) -> LearnedModel:
    """Read a model that `LearnedModel.save` wrote. The file holds numbers and text, and nothing is run.

    Args:
        path: the file.
    Returns: a model that gives the same predictions.
    Raises: ValueError if the file is cut short, is no model, or is from a later version; OSError if it
        cannot be opened.

    >>> import tempfile, jalbounds as jb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jb.learn([[0.0], [1.0]], ["no", "yes"]).save(f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz").classes
    ('no', 'yes')
    """
    return read_archive(path, LearnedModel)
