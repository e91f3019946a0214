"""A pool query strategy for scikit-activeml. It needs the `activeml` extra."""

from typing import Any

import numpy as np
from skactiveml.base import SingleAnnotatorPoolQueryStrategy
from skactiveml.utils import MISSING_LABEL, is_labeled
from sklearn.base import clone

from jalbounds.active.select import select

__all__ = ["BoundSampling"]


class BoundSampling(SingleAnnotatorPoolQueryStrategy):
    """`jalbounds.select` behind scikit-activeml's interface. `task` and `metric` are those of `select`."""

    def __init__(
        self,
        task: str | None = None,
        metric: str = "euclidean",
        missing_label: Any = MISSING_LABEL,
        random_state: Any = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.task = task
        self.metric = metric

    def query(
        self,
        X: Any,
        y: Any,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
        *,
        clf: Any = None,
        fit_clf: bool = True,
    ) -> Any:
        """The rows to label next: positions in `X`, or in `candidates` if those are rows of features.

        With a scikit-activeml classifier `clf`, its probabilities steer the picks. The batch is optimised
        as a whole, so row `t` of the utilities holds the scores of pick `t` and the later ones, 0 for
        other candidates, and NaN for earlier picks and rows that are no candidates.
        """
        X, y, candidates, batch_size, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities, reset=True
        )
        model = clone(clf).fit(X, y) if clf is not None and fit_clf else clf
        labels = np.where(is_labeled(y, self.missing_label_), y.astype(object), np.array(None))
        rows, positions = self._transform_candidates(candidates, X, y)
        offset = 0
        if positions is None:
            offset, positions = len(X), len(X) + np.arange(len(rows))
            X, labels = np.concatenate([X, rows]), np.append(labels, np.full(len(rows), None))
        # scikit-activeml lets a labelled row be a candidate again.
        labels[positions] = None
        skip = ~np.isin(np.arange(len(X)), positions)
        selection = select(
            X,
            labels,
            batch_size,
            task=self.task,
            seed=int(self.random_state_.randint(2**31 - 1)),
            skip=skip,
            metric=self.metric,
            probabilities=None if model is None else model.predict_proba(X),
        )
        if not return_utilities:
            return selection.indices - offset
        utilities = np.tile(np.where(skip, np.nan, 0.0), (batch_size, 1))
        # Each pick must be its row's one largest utility, even where scores tie.
        scores = selection.scores + 1e-12 * np.arange(batch_size, 0, -1)
        utilities[:, selection.indices] = np.where(np.tri(batch_size, k=-1, dtype=bool), np.nan, scores)
        return selection.indices - offset, utilities[:, offset:]
