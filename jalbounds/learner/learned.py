"""The model that a user takes away."""

import dataclasses
import os
from typing import Any

import numpy as np

from jalbounds.checks import require
from jalbounds.inputs.arrays import TableLike
from jalbounds.inputs.large import LargeMatrix, Matrix, is_large
from jalbounds.inputs.scaling import surveyed
from jalbounds.inputs.targets import exact_array
from jalbounds.learner.archive import read_archive, write_archive
from jalbounds.learner.machine import Machine
from jalbounds.learner.recall import with_usuals
from jalbounds.tables.encoding import Encoding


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
        found = self.machine.probabilities(self._features(X, allow_mismatch))
        probabilities = np.zeros((len(found), len(self.classes)))
        probabilities[:, self.machine.outputs] = found
        return probabilities

    def predict_std(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        """How far each row's label may lie from its prediction: a standard deviation, noise included."""
        require(not self.classes, "classes have no standard deviation; predict_proba gives their uncertainty")
        return self.machine.deviations(self._features(X, allow_mismatch))

    @property
    def importances(self) -> dict[str, float]:
        """Each used column's share in the model, by name or position, the largest first."""
        return self.encoding.by_column(self.machine.shares)

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`. It holds some of the rows, so guard it as you guard them."""
        write_archive(path, self)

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
    model = read_archive(path, LearnedModel)
    return (
        model
        if encoder is None
        else dataclasses.replace(model, encoding=model.encoding.with_encoder(encoder))
    )
