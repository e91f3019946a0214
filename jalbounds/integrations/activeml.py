"""A pool query strategy for scikit-activeml. It needs the `activeml` extra."""

import numpy as np
from skactiveml.base import SingleAnnotatorPoolQueryStrategy, SkactivemlClassifier
from skactiveml.utils import MISSING_LABEL, check_equal_missing_label, check_type, is_labeled
from sklearn.base import BaseEstimator, clone

from jalbounds.api.select import select
from jalbounds.data.arrays import TableLike
from jalbounds.data.frames import is_table
from jalbounds.data.labels.missing import Mark
from jalbounds.data.reader import read_features, read_numbers

__all__ = ["BoundSampling"]


class BoundSampling(SingleAnnotatorPoolQueryStrategy):
    """`jalbounds.select` behind scikit-activeml's interface. `task` and `metric` are those of `select`."""

    def __init__(
        self,
        task: str | None = None,
        metric: str = "euclidean",
        missing_label: Mark = MISSING_LABEL,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.task = task
        self.metric = metric

    def query(
        self,
        X: TableLike,
        y: TableLike,
        candidates: TableLike | None = None,
        batch_size: int = 1,
        return_utilities: bool = False,
        *,
        clf: SkactivemlClassifier | None = None,
        fit_clf: bool = True,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The rows to label next, with the arguments and errors of scikit-activeml's own strategies.

        Args:
            X, candidates: a frame with more than numbers, or a list of texts, is encoded as in `learn`.
            clf, fit_clf: a classifier whose probabilities steer the picks, and whether to fit it first.
        Returns: positions in `X`, or in `candidates` if those are rows. Row `t` of the utilities holds the
            scores of pick `t` and later ones, 0 for other candidates, and NaN for all else.

        >>> BoundSampling().query([[0.0], [1.0], [2.0]], [np.nan] * 3).tolist()
        [1]
        """
        tables, each_column = [X, candidates], True
        if encoded := _needs_encoding(X):
            encoding, X = read_features(X)
            candidates = encoding(candidates) if is_table(candidates) else candidates
            each_column = encoding.each_column
        X, y, candidates, batch_size, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities, reset=True
        )
        model = self._fitted(clf, fit_clf, X, y)
        labelled = is_labeled(y, self.missing_label_)
        rows, positions = self._transform_candidates(candidates, X, y)
        places, added = _places(X, labelled, rows, positions)
        pool, probabilities = np.concatenate([X, rows[added]]), None
        if model is not None and encoded and not fit_clf:
            # It was fitted to the table, and not to our features.
            of_table = model.predict_proba(tables[0])
            of_rows = model.predict_proba(tables[1]) if positions is None else of_table[positions]
            probabilities = np.concatenate([of_table, of_rows[added]])
        elif model is not None:
            probabilities = model.predict_proba(pool)
        labels = np.full(len(pool), None)
        labels[: len(X)][labelled] = y[labelled]
        selection = select(
            pool.reshape(len(pool), -1),
            labels,
            batch_size,
            task=self.task,
            seed=int(self.random_state_.randint(2**31 - 1)),
            skip=~np.isin(np.arange(len(pool)), places),
            metric=self.metric,
            standardise=None if each_column else False,
            probabilities=probabilities,
            missing_label=np.nan,
        )
        # What each row of the pool is called in the answer.
        offered = np.arange(len(rows)) if positions is None else positions
        names = np.zeros(len(pool), int)
        names[places] = offered
        picks = names[selection.indices]
        if not return_utilities:
            return picks
        utilities = np.full((batch_size, len(rows if positions is None else X)), np.nan)
        utilities[:, offered] = 0.0
        # Each pick must be its row's one largest utility, even where scores tie.
        scores = selection.scores + 1e-12 * np.arange(batch_size, 0, -1)
        utilities[:, picks] = np.where(np.tri(batch_size, k=-1, dtype=bool), np.nan, scores)
        return picks, utilities

    def _fitted(self, clf: BaseEstimator, fit_clf: bool, X: np.ndarray, y: np.ndarray) -> BaseEstimator:
        check_type(fit_clf, "fit_clf", bool)
        # Only a fit needs a classifier that knows of missing labels.
        if clf is None or (not fit_clf and hasattr(clf, "predict_proba") and hasattr(clf, "classes_")):
            return clf
        check_type(clf, "clf", SkactivemlClassifier)
        check_equal_missing_label(clf.missing_label, self.missing_label_)
        return clone(clf).fit(X, y) if fit_clf else clf


def _needs_encoding(X: TableLike) -> bool:
    """scikit-activeml takes a frame of finite numbers as the array that it is, and no other."""
    try:
        if is_table(X):
            read_numbers(X, "X")
    except ValueError:
        return True
    return False


def _places(
    X: np.ndarray, labelled: np.ndarray, rows: np.ndarray, positions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's place in the pool, and the candidates that the pool has after the rows of `X`.

    A candidate takes the place of an unlabelled row that it equals, so that no row counts twice for having
    been given by value. A labelled one is added, so that its label is still known.
    """
    keys = [row.tobytes() for row in rows + np.float64(0)]
    if positions is None:
        free: dict[bytes, list[int]] = {}
        for place in np.flatnonzero(~labelled)[::-1].tolist():
            free.setdefault((X[place] + np.float64(0)).tobytes(), []).append(place)
        places = np.array([free[key].pop() if free.get(key) else -1 for key in keys], int)
    else:
        places = np.where(labelled[positions], -1, positions)
    new = sorted(np.flatnonzero(places < 0).tolist(), key=keys.__getitem__)
    places[new] = len(X) + np.arange(len(new))
    return places, np.array(new, int)
