"""`Campaign`: from a table without labels to a certified model."""

import dataclasses
import json
import os
from typing import Any

import msgspec
import numpy as np

from jalbounds.campaign.answers import Told, plain_key
from jalbounds.campaign.contenders import Contender, Refitted
from jalbounds.campaign.course import Course
from jalbounds.campaign.pilot import Pilot
from jalbounds.campaign.status import Status, status_of
from jalbounds.certify.metrics import Goal
from jalbounds.checks import check_choice, check_count, check_delta, require
from jalbounds.inputs.arrays import TableLike, count_rows, to_numpy
from jalbounds.inputs.missing import Mark, is_missing
from jalbounds.inputs.targets import TASKS, as_labels, as_targets
from jalbounds.learner.archive import Format, read_archive, write_archive
from jalbounds.learner.learned import LearnedModel
from jalbounds.tables.encoding import Encoding, fit_encoding

CAMPAIGN = Format("jalbounds campaign", 1)


@dataclasses.dataclass(frozen=True)
class SavedCampaign:
    """The stored form."""

    course: str
    labels: str
    """Both in JSON."""
    skipped: np.ndarray
    missing_label: float | str | None
    x: np.ndarray
    encoding: Encoding
    model: LearnedModel | None
    fitted_to: str | None
    """With an estimator: in JSON, the rows and labels of its last fit."""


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
        task: `"classification"` or `"regression"`; by default from the goal and the first labels.
        max_loss: the largest possible absolute error, without which no regression is certified.
        estimator: a scikit-learn estimator for `X`, to steer the picks and be certified.
        encoder: a sentence encoder for text, by its hub name or folder. By default TF-IDF.
        delta, seed: the chance of a false bound, and all of the randomness.
        missing_label: one more value that means no label, such as -1.
    Raises: ValueError for a goal that every model meets, or a table without features.

    >>> X = np.random.default_rng(0).normal(size=(600, 2))
    >>> campaign = Campaign(X, goal=0.1)
    >>> while len(rows := campaign.ask(30)):
    ...     campaign.tell(rows, np.where(X[rows, 0] > 0, "right", "left"))
    >>> campaign.status().stop, campaign.model.predict([[2.0, 0.0]]).tolist()
    (True, ['right'])
    """

    def __init__(
        self,
        X: TableLike,
        y: TableLike | None = None,
        *,
        goal: float,
        metric: str = "error",
        positive: Any = None,
        task: str | None = None,
        max_loss: float | None = None,
        estimator: Any = None,
        encoder: str | None = None,
        delta: float = 0.05,
        seed: int = 0,
        missing_label: Mark = None,
    ) -> None:
        check_choice("task", task, (None, *TASKS))
        check_delta(delta)
        check_count("seed", seed, 0)
        wanted = Goal.of(metric, goal, None if positive is None else plain_key(positive), task, max_loss)
        rows, self._missing_label = count_rows(X), missing_label
        labels = np.full(rows, None) if y is None else self._read(y, rows, wanted.task, warn=True)
        told = Told(labels, np.zeros(rows, bool))
        course = Course.begin(_with_task(wanted, labels), told.labelled, float(delta), int(seed))
        encoding, x = fit_encoding(X, ~np.isin(np.arange(rows), course.reserve), encoder)
        self._pilot, self._advanced = Pilot(course, x, encoding, told, _outsider(estimator, X)), False
        self._pilot.note_answers()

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
        blank, kept = np.equal(new, np.array(None)), pilot.told.labels.copy()
        kept[rows[~blank]] = new[~blank]
        twice = rows[~blank][kept[rows[~blank]] != new[~blank]]
        require(not len(twice), lambda: f"row {twice[0]} is given twice, with different labels")
        goal = _with_task(pilot.course.goal, kept)
        skipped = pilot.told.skipped | np.isin(np.arange(count), rows[blank])
        pilot.course.goal, pilot.told, self._advanced = goal, Told(kept, skipped), False
        pilot.note_answers()

    def status(self) -> Status:
        """Whether to stop, the bound on `model`, and how many labels may still be needed."""
        return status_of(self._current)

    @property
    def model(self) -> Any:
        """The model that `status` speaks of: a `LearnedModel`, or your estimator fitted; at first None."""
        contender = self._current.contender
        return contender and contender.model

    @property
    def labels(self) -> np.ndarray:
        """One entry for each row, with None where there is no label."""
        return self._pilot.told.labels.copy()

    @property
    def goal(self) -> float:
        """Set it to aim for another level. The guarantee covers every goal that you try."""
        return self._pilot.course.goal.level

    @goal.setter
    def goal(self, level: float) -> None:
        old = self._pilot.course.goal
        self._pilot.course.goal = Goal.of(old.metric, level, old.positive, old.task, old.max_loss)
        self._advanced = False

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`, with the features, the labels and the model; but not your estimator."""
        pilot = self._current
        course, labels = msgspec.json.encode(pilot.course).decode(), json.dumps(pilot.told.labels.tolist())
        model, mark = None if pilot.outsider else self.model, np.asarray(self._missing_label).item()
        fitted_to = json.dumps(pilot.contender and pilot.contender.learned) if pilot.outsider else None
        parts = pilot.told.skipped, mark, pilot.x, pilot.encoding, model, fitted_to
        write_archive(path, SavedCampaign(course, labels, *parts), CAMPAIGN)

    @classmethod
    def load(
        cls, path: str | os.PathLike, X: TableLike | None = None, *, estimator: Any = None
    ) -> "Campaign":
        """Go on where `save` left off. A campaign that had an `estimator` needs that again, and its `X`."""
        saved = read_archive(path, SavedCampaign, CAMPAIGN)
        require(estimator is not None or not saved.fitted_to, f"{path} had an estimator; pass it, and X")
        same = count_rows(X) == len(saved.x) if X is not None else estimator is None
        require(same, f"X must be the campaign's own, with {len(saved.x)} rows")
        try:
            course = msgspec.json.decode(saved.course, type=Course)
        except msgspec.MsgspecError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        told = Told(np.array(json.loads(saved.labels), object), saved.skipped)
        contender = Contender.of_learner(saved.model, saved.x) if saved.model and estimator is None else None
        if (outsider := _outsider(estimator, X)) and (fitted_to := json.loads(saved.fitted_to or "null")):
            contender = outsider.fit(np.array(fitted_to[0]), np.array(fitted_to[1], object))
        campaign = cls.__new__(cls)
        campaign._pilot = Pilot(course, saved.x, saved.encoding, told, outsider, contender)
        campaign._missing_label, campaign._advanced = saved.missing_label, False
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
        require(
            labels.shape in ((rows,), (rows, 1)), f"there are {rows} rows, but labels of shape {labels.shape}"
        )
        targets = as_targets(
            labels, rows, task or "classification", np.nan if mark is None and not warn else mark
        )
        names = np.array([*targets.classes, None], object)
        found = targets.y.astype(object) if task == "regression" else names[targets.y.astype(int)]
        return np.where(is_missing(labels.reshape(rows), mark), np.array(None), found)


def _with_task(goal: Goal, labels: np.ndarray) -> Goal:
    """With a goal below 1, only fractions among the first labels make a regression."""
    seen = [label for label in labels.tolist() if label is not None]
    if goal.task or not seen:
        return goal
    fractions = any(isinstance(label, float) and not label.is_integer() for label in seen)
    return msgspec.structs.replace(goal, task="regression" if fractions else "classification")


def _outsider(estimator: Any, X: TableLike) -> Refitted | None:
    if estimator is None:
        return None
    usable = hasattr(estimator, "fit") and hasattr(estimator, "predict") and not isinstance(estimator, type)
    require(usable, "estimator must be a scikit-learn estimator, such as LogisticRegression()")
    return Refitted(estimator, X.tocsr() if hasattr(X, "tocsr") else X)
