"""`Campaign`: from a table without labels to a certified model."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from jalbounds.campaign.answers import Told, keys, respelled, stated_classes
from jalbounds.campaign.contenders import Fixed, Outsider
from jalbounds.campaign.course import Course
from jalbounds.campaign.estimators import as_outsider
from jalbounds.campaign.pilot import Pilot
from jalbounds.campaign.plan import FEWEST_FOR_TRAINING
from jalbounds.campaign.saving import SavedModel, read_campaign, restored, save_campaign
from jalbounds.campaign.status import Status, status_of
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import check_choice, check_count, check_delta, require, warn
from jalbounds.core.tasks import TASKS
from jalbounds.data.arrays import TableLike, count_rows, to_numpy
from jalbounds.data.features.dates import row_dates
from jalbounds.data.features.encoding import fit_encoding
from jalbounds.data.groups.search import columns_of, groups_of, without_column
from jalbounds.data.labels.classes import label_key
from jalbounds.data.labels.missing import Mark, is_missing
from jalbounds.data.labels.tags import several_classes, several_classes_message
from jalbounds.data.labels.targets import as_labels, as_targets

_MOST_TRIED_ROWS = 1000


class Campaign:
    """Ask for labels until a model is certified to meet a goal on new rows.

    It decides which labels train and which audit. However often you look at `status`, and whatever you then
    do, the chance that it ever states a false bound is at most `delta`.

    Args:
        X: an array, a sparse matrix, a list of texts, or a frame of numbers, categories and text.
        y: the labels that you have, with NaN or None elsewhere.
        goal: the error to stay below; or the recall, precision or F1 score to reach.
        metric: `"error"` (the error rate, or in a regression the mean absolute error), `"balanced-error"`,
            or `"recall"`, `"precision"` or `"f1"` of the class `positive`.
        classes: every class that can occur. Without it, a balanced error covers those that labels show.
        groups: rows that belong together, such as a patient's visits: an entry for each row, a column's name,
            or False for none. By default a repeated identifier, copies and near copies are found.
        task: `"classification"` or `"regression"`; by default from the goal and the first labels.
        max_loss: the largest possible absolute error, without which no regression is certified.
        estimator: a scikit-learn estimator for `X`, to steer the picks and be certified.
        unseen: True states that an estimator which was fitted elsewhere, such as a `FrozenEstimator`, never
            saw these rows. Otherwise it is certified for this table's rows only.
        encoder: a sentence encoder for text, by its hub name or folder. By default TF-IDF.
        delta: the chance of a false bound.
        seed: all of the randomness. By default it is fresh, so that no model can know the audit's order.
        missing_label: one more value that means no label, such as -1.
    Raises: ValueError for a goal that every model meets, a table without features, too few groups, or an
        estimator that fails on `X`.

    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> campaign = Campaign(X, goal=0.1, seed=0)
    >>> while len(rows := campaign.ask(30)):
    ...     campaign.tell(rows, np.where(X[rows, 0] > 0, "right", "left"))
    >>> campaign.status().stop, campaign.model.predict([[2.0, 0.0]]).tolist()
    (True, ['right'])
    """

    _earlier: SavedModel | None = None
    """A certified model as it was loaded, which is saved again even if the wrong estimator was passed."""

    def __init__(
        self,
        X: TableLike,
        y: TableLike | None = None,
        *,
        goal: float,
        metric: str = "error",
        positive: Any = None,
        classes: Sequence[Any] | None = None,
        groups: TableLike | str | bool | None = None,
        task: str | None = None,
        max_loss: float | None = None,
        estimator: Any = None,
        unseen: bool = False,
        encoder: str | None = None,
        delta: float = 0.05,
        seed: int | None = None,
        missing_label: Mark = None,
    ) -> None:
        check_choice("task", task, (None, *TASKS))
        check_delta(delta)
        listed = None if classes is None else stated_classes(classes)
        require(not (listed and task == "regression"), "classes do not go with regression")
        positive = None if positive is None else label_key(positive)
        wanted = Goal.of(metric, goal, positive, "classification" if listed else task, max_loss)
        require(not listed or positive in (None, *listed), f"positive, {positive!r}, is none of the classes")
        rows, self._missing_label = count_rows(X), missing_label
        labels = np.full(rows, None) if y is None else self._read(y, rows, wanted.task, warn=True)
        wanted = _with_task(wanted, labels)
        told = Told(_in_classes(labels, labels, wanted.task, listed), np.zeros(rows, bool))
        found = groups_of(X, groups)
        course = Course.begin(wanted, told.labelled, found, float(delta), seed_or_fresh(seed))
        course.classes, course.unseen = listed, bool(unseen)
        encoding, x = fit_encoding(without_column(X, found.column), ~found.kept_with(course.reserve), encoder)
        self._pilot = Pilot(course, x, encoding, told, found, row_dates(columns_of(X) or ()))
        self._pilot.outsider, self._advanced = _outsider(estimator, X, self._pilot), False
        if isinstance(fixed := self._pilot.outsider, Fixed):
            course.goal = _with_task(course.goal, fixed.contender.predict(np.arange(rows)))
        self._pilot.note_answers()
        if found.matter and (status := status_of(self._pilot)).out_of_reach:
            warn(status.advice)

    @property
    def seed(self) -> int:
        """The seed that was given or drawn. A campaign with the same one sets the same rows aside."""
        return self._pilot.course.seed

    def ask(self, size: int = 10) -> np.ndarray:
        """At most `size` positions in `X` to label, open ones first; none once nothing is left to ask."""
        check_count("size", size)
        return np.array(self._current.ask(int(size)), int)

    def tell(self, rows: TableLike, labels: TableLike) -> None:
        """Take the labels of these rows, or none of them. NaN or None skips a row.

        A row that was not asked for may train, and never speaks for the model in an audit. In an audit, a
        skipped row and a corrected label count as errors.
        """
        pilot, rows = self._pilot, to_numpy(rows)
        whole = rows.ndim == 1 and (rows.size == 0 or rows.dtype.kind in "iu")
        require(whole, "rows must be a vector of positions in X, as ask returns them")
        rows, count = rows.astype(int), len(pilot.x)
        outside = rows[(rows < 0) | (rows >= count)]
        require(not len(outside), lambda: f"there is no row {outside[0]}; X has rows 0 to {count - 1}")
        new = self._read(labels, len(rows), pilot.course.goal.task, warn=False)
        goal = _with_task(pilot.course.goal, np.append(pilot.told.labels, new))
        new = _in_classes(new, pilot.told.labels, goal.task, pilot.course.classes)
        blank, kept = np.equal(new, np.array(None)), pilot.told.labels.copy()
        kept[rows[~blank]] = new[~blank]
        twice = rows[~blank][kept[rows[~blank]] != new[~blank]]
        require(not len(twice), lambda: f"row {twice[0]} is given twice, with different labels")
        skipped = pilot.told.skipped | np.isin(np.arange(count), rows[blank])
        pilot.course.goal, pilot.told, self._advanced = goal, Told(kept, skipped), False
        pilot.note_answers()

    def status(self) -> Status:
        """Whether to stop, the bound on `model`, and how many labels may still be needed."""
        return status_of(self._current)

    @property
    def model(self) -> Any:
        """The model that `status` speaks of: a `LearnedModel`, or your estimator fitted; at first None."""
        contender = self._current.shown.contender
        return contender and contender.model

    @property
    def labels(self) -> np.ndarray:
        """One entry for each row, with None where there is no label."""
        return self._pilot.told.labels.copy()

    @property
    def goal(self) -> float:
        """Set it to aim for another level. The guarantee covers every goal that you try.

        An audit ends only once you ask for rows towards another goal, and a certificate is kept even then.
        """
        return self._pilot.course.goal.level

    @goal.setter
    def goal(self, level: float) -> None:
        old = self._pilot.course.goal
        self._pilot.course.goal = Goal.of(old.metric, level, old.positive, old.task, old.max_loss)
        self._advanced = False

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`, with the features, the labels and the model; but not your estimator."""
        save_campaign(path, self._pilot, self._missing_label, self._earlier)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike,
        X: TableLike | None = None,
        *,
        estimator: Any = None,
        unseen: bool = False,
    ) -> "Campaign":
        """Go on where `save` left off. A campaign that had an `estimator` needs that again, and its `X`.

        What `unseen` stated holds only for the model that was saved; pass it again for another.
        """
        saved, course, told = read_campaign(path, X)
        require(estimator is not None or not saved.has_estimator, f"{path} had an estimator; pass it, and X")
        require(X is not None or estimator is None, f"X must be the campaign's own, with {len(saved.x)} rows")
        groups, dates = saved.groups, saved.dates
        if groups is None:
            groups = groups_of(saved.x if X is None else X, None).found_late()
            dates = None if X is None else row_dates(columns_of(X) or ())
        campaign, pilot = cls.__new__(cls), Pilot(course, saved.x, saved.encoding, told, groups, dates)
        pilot.outsider = _outsider(estimator, X, pilot)
        pilot.contender = restored(saved.model, saved.x, pilot.outsider)
        pilot.earlier = restored(saved.earlier, saved.x, pilot.outsider)
        same = saved.model is None or (pilot.contender and pilot.contender.identity == saved.model.identity)
        course.unseen, campaign._earlier = unseen or bool(course.unseen and same), saved.earlier
        campaign._pilot, campaign._missing_label, campaign._advanced = pilot, saved.missing_label, False
        return campaign

    @property
    def _current(self) -> Pilot:
        if not self._advanced:
            self._pilot.advance()
            self._advanced = True
        return self._pilot

    def _read(self, y: TableLike, rows: int, task: str | None, *, warn: bool) -> np.ndarray:
        """Python's own numbers and texts, with None for no label."""
        labels, mark = as_labels(y), self._missing_label
        task = task or (
            "regression" if _has_fractions(labels[~is_missing(labels, mark)]) else "classification"
        )
        targets = as_targets(labels, rows, task, np.nan if mark is None and not warn else mark)
        names = np.array([*targets.classes, None], object)
        found = targets.y.astype(object) if task == "regression" else names[targets.y.astype(int)]
        return np.where(is_missing(labels.reshape(rows), mark), np.array(None), found)


def _with_task(goal: Goal, labels: np.ndarray) -> Goal:
    """With a goal below 1, only fractions among the first labels make a regression."""
    seen = [label for label in labels.tolist() if label is not None]
    if goal.task or not seen:
        return goal
    return msgspec.structs.replace(goal, task="regression" if _has_fractions(labels) else "classification")


def _has_fractions(labels: np.ndarray) -> bool:
    return any(isinstance(label, float) and label % 1 > 0 for label in labels.ravel().tolist())


def _in_classes(
    labels: np.ndarray, known: np.ndarray, task: str | None, classes: list[str] | None
) -> np.ndarray:
    """`labels`, with one spelling for each class. One that is none of the stated `classes` is refused."""
    if task != "classification":
        return labels
    strays = set(map(str, keys(labels[np.not_equal(labels, np.array(None))]))) - set(classes or ())
    require(
        not (classes and strays), lambda: f"the label {min(strays)!r} is none of the classes that you stated"
    )
    # A label such as `bill;refund` may show what it is only beside those of earlier rounds.
    old, new = ([label for label in some.tolist() if isinstance(label, str)] for some in (known, labels))
    if (found := several_classes(old + new)) and (labels is known or not several_classes(old)):
        raise ValueError(several_classes_message(found, "a row"))
    return respelled(labels, known)


def _outsider(estimator: Any, X: TableLike, pilot: Pilot) -> Outsider | None:
    if estimator is None:
        return None
    count = min(max(len(pilot.training), FEWEST_FOR_TRAINING), _MOST_TRIED_ROWS)
    rows = np.append(pilot.training, np.random.default_rng(0).permutation(pilot.trainable))[:count]
    return as_outsider(estimator, X, pilot.course.seed, rows)
