"""`learn` as scikit-learn estimators. Rows whose label is NaN, None or `missing_label` are unlabelled.

`allow_mismatch` is that of `LearnedModel.predict`. It is a parameter too, for tools that call `predict`.
"""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jalbounds.api.learn import learn
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike
from jalbounds.data.frames import frame_names, is_table, position_names
from jalbounds.data.labels.classes import exact_array
from jalbounds.data.labels.missing import Mark, is_missing
from jalbounds.data.labels.targets import as_labels

__all__ = ["BoundClassifier", "BoundRegressor"]


class _Learner(BaseEstimator):
    def __init__(
        self, *, missing_label: Mark = None, random_state: int | None = 0, allow_mismatch: bool = False
    ) -> None:
        self.allow_mismatch = allow_mismatch
        self.missing_label, self.random_state = missing_label, random_state

    def _labels(self, y: TableLike) -> np.ndarray:
        require(y is not None, f"{type(self).__name__} requires y to be passed, but the target y is None")
        labels = as_labels(y)
        require(labels.dtype.kind != "c", "Complex data not supported")
        return column_or_1d(labels, warn=True)

    def _fit(self, X: TableLike, labels: np.ndarray, task: str) -> None:
        seed = (
            int(np.random.default_rng().integers(2**31)) if self.random_state is None else self.random_state
        )
        self.model_ = learn(self._rows(X, reset=True), labels, task, seed, missing_label=self.missing_label)
        names = frame_names(X) if self.model_.encoding.names else None
        totals = dict.fromkeys(position_names(self.model_.encoding.width) if names is None else names, 0.0)
        for name, share in self.model_.importances.items():
            # The entries of a column of lists are named `column[0]` and so on.
            totals[name if name in totals else name.rpartition("[")[0]] += share
        self.feature_importances_ = np.array(list(totals.values()))

    def _rows(self, X: TableLike, *, reset: bool = False) -> TableLike:
        """A frame or a list of texts goes on as it is, for `learn` to encode."""
        if not reset:
            check_is_fitted(self, "model_")
        options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        return validate_data(self, X, reset=reset, skip_check_array=is_table(X), **options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class BoundClassifier(ClassifierMixin, _Learner):
    """After `fit`, `model_` is the `LearnedModel`. Pass `missing_label=-1` for scikit-learn's own mark.

    >>> BoundClassifier().fit([[0.0], [0.2], [1.0]], ["a", None, "b"]).predict([[0.9]]).tolist()
    ['b']
    """

    def fit(self, X: TableLike, y: TableLike) -> Self:
        labels = self._labels(y)
        seen = labels[~is_missing(labels, self.missing_label)]
        seen = exact_array(seen.tolist()) if seen.dtype == object and not isinstance(y, np.ndarray) else seen
        check_classification_targets(exact_array(seen.tolist()))
        self._fit(X, labels, "classification")
        # Spellings of one class have become one.
        self.classes_ = np.array(self.model_.classes, seen.dtype)
        return self

    def predict(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        rows, allowed = self._rows(X), allow_mismatch or self.allow_mismatch
        return self.model_.predict(rows, allow_mismatch=allowed).astype(self.classes_.dtype)

    def predict_proba(self, X: TableLike, *, allow_mismatch: bool = False) -> np.ndarray:
        rows, allowed = self._rows(X), allow_mismatch or self.allow_mismatch
        return self.model_.predict_proba(rows, allow_mismatch=allowed)


class BoundRegressor(RegressorMixin, _Learner):
    """After `fit`, `model_` is the `LearnedModel`.

    >>> BoundRegressor().fit([[0.0], [1.0], [2.0]], [0.0, None, 2.0]).predict([[1.0]]).round(1).tolist()
    [1.0]
    """

    def fit(self, X: TableLike, y: TableLike) -> Self:
        self._fit(X, self._labels(y), "regression")
        return self

    def predict(
        self, X: TableLike, return_std: bool = False, *, allow_mismatch: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        rows, allowed = self._rows(X), allow_mismatch or self.allow_mismatch
        mean = self.model_.predict(rows, allow_mismatch=allowed)
        return (mean, self.model_.predict_std(rows, allow_mismatch=allowed)) if return_std else mean
