"""`Campaign`: from a table without labels to a certified model."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jalbounds.campaign import steps
from jalbounds.campaign.answers import Answers, stated_classes
from jalbounds.campaign.box.storage import BOX_CAMPAIGN, SavedRuns
from jalbounds.campaign.costs import FEWEST_FOR_TRAINING
from jalbounds.campaign.estimators import as_trainer
from jalbounds.campaign.extending import extended, identifiers_of, stacked
from jalbounds.campaign.finishing.filling import model_confidence, model_labels
from jalbounds.campaign.growth import grown_state
from jalbounds.campaign.labelling import in_classes, with_task
from jalbounds.campaign.models import Fixed, Trainer
from jalbounds.campaign.population import Population, row_mask
from jalbounds.campaign.report.page import write_page
from jalbounds.campaign.report.status import Status
from jalbounds.campaign.samples import AuditSample, set_aside
from jalbounds.campaign.scopes import check_scope_change, rule_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.source import CampaignSource, labels_of, read_source
from jalbounds.campaign.state import CampaignState
from jalbounds.campaign.storage.archive import (
    CAMPAIGN,
    SavedModel,
    checked_campaign,
    restored,
    saved_model,
    write_campaign,
)
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.certify.metrics import Goal
from jalbounds.core.box import Box
from jalbounds.core.checks import check_choice, check_count, check_delta, require, warn
from jalbounds.core.tasks import CLASSIFICATION, TASKS
from jalbounds.data.arrays import TableLike, count_rows, to_numpy
from jalbounds.data.features.dates import row_dates
from jalbounds.data.files.archive import read_archive
from jalbounds.data.frames import columns_of, parsed, without_column
from jalbounds.data.groups.search import groups_of
from jalbounds.data.labels.classes import exact_array, label_key
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.rules import rule_for
from jalbounds.data.labels.targets import as_labels, as_targets
from jalbounds.data.reader import read_features
from jalbounds.data.source import check_spelling

_MOST_TRIED_ROWS = 1000


class Campaign:
    """Ask for labels until a model is certified to meet a goal on new rows, or a table is finished.

    It decides which labels train and which audit. However often you look at `status`, and whatever you then
    do, the chance that it ever states a false bound is at most `delta`.

    Args:
        X: an array, a sparse matrix, a list of texts, or a frame of numbers, categories and text. Or a `Box`,
            for a simulator: `ask` then gives points, and `tell` takes points, values and any gradients.
        y: the labels that you have, with NaN or None elsewhere.
        goal: the error to stay below; or the recall, precision or F1 score to reach. Until you set one,
            every label trains and nothing is audited.
        scope: `"new"` certifies the model, for new rows like the table's. `"table"` certifies `filled`, this
            table's final labels. With recall that is screening: only positives that you saw count as found.
        metric: `"error"` (the error rate, or in a regression the mean absolute error), `"balanced-error"`,
            or `"recall"`, `"precision"` or `"f1"` of the class `positive`.
        tolerance: for quantities, the error that you accept. The goal is then the share of inputs that may be
            off by more. On a box without one, the audit finds the tolerance that it can certify.
        classes: every class that can occur. Without it, a balanced error covers those that labels show.
        groups: rows that belong together, such as a patient's visits: an entry for each row, a column's name,
            or False for none. By default a repeated identifier, copies and near copies are found.
        source: `(X_old, y_old)`, labelled rows from another population. They train the learner, as far as new
            labels bear them out, and never count in an audit.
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

    _now: Snapshot
    _loaded_certified: SavedModel | None = None
    """A certified model as it was loaded, which is saved again even if the wrong estimator was passed."""
    _own: tuple[Any, TableLike] | None = None
    """The user's estimator, and the rows as it takes them."""

    def __new__(cls, X: Any = None, *arguments: Any, **options: Any) -> Any:
        return super().__new__(_for_boxes() if isinstance(X, Box) else cls)

    def __init__(
        self,
        X: TableLike | Box,
        y: TableLike | None = None,
        *,
        goal: float | None = None,
        scope: str = "new",
        metric: str = "error",
        positive: Any = None,
        tolerance: float | None = None,
        classes: Sequence[Any] | None = None,
        groups: TableLike | str | bool | None = None,
        source: tuple[TableLike, TableLike] | None = None,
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
        require(not listed or task in (None, CLASSIFICATION.name), f"classes do not go with {task}")
        positive = None if positive is None else label_key(positive)
        wanted = Goal.of(
            metric, goal, positive, CLASSIFICATION.name if listed else task, max_loss, tolerance
        ).for_a_table(scope)
        require(not listed or positive in (None, *listed), f"positive, {positive!r}, is none of the classes")
        rows, self._missing_label = count_rows(X), missing_label
        labels = as_targets(y, rows, wanted.task, missing_label, whole=CLASSIFICATION).labels
        require(source is None or estimator is None, "a source trains the learner, so leave out estimator")
        old_labels = labels_of(source, missing_label)
        wanted = with_task(wanted, np.append(labels, old_labels))
        answers = Answers(in_classes(labels, labels, wanted.task, listed), np.zeros(rows, bool))
        table, seed = parsed(X), seed_or_fresh(seed)
        found = groups_of(table, groups)
        reserve = AuditSample() if wanted.finishes_table else set_aside(wanted, answers.labelled, found, seed)
        encoding, x = read_features(
            without_column(table, found.column), ~found.kept_with(reserve.rows), encoder=encoder
        )
        state = CampaignState(
            wanted, float(delta), seed, classes=listed, unseen=bool(unseen), reserve=reserve
        )
        population = Population(np.asarray(x[:]), encoding, found, row_dates(columns_of(table) or ()))
        population = dataclasses.replace(population, identifiers=identifiers_of(table, groups, found.column))
        if source is not None:
            rule_for(wanted.task).encode(old_labels[np.not_equal(old_labels, np.array(None))])
            old, shared = read_source(source[0], old_labels, X, population.x, encoding, found)
            kept = CampaignSource.of(old, population.x[~found.kept_with(reserve.rows)], encoding)
            population = dataclasses.replace(population, source=kept, shared=shared.tolist())
        now = Snapshot(state, population, answers)
        now = now.replace(trainer=_trainer(estimator, X, now))
        self._own = None if estimator is None else (estimator, X)
        if isinstance(now.trainer, Fixed):
            now = now.with_state(goal=with_task(wanted, now.trainer.predictor.predict(np.arange(rows))))
        self._change(now)
        if reserve.rows and found.matter and (status := rule_of(now).status(self._now)).out_of_reach:
            warn(status.advice)

    @property
    def seed(self) -> int:
        """The seed that was given or drawn. A campaign with the same one sets the same rows aside."""
        return self._now.state.seed

    def ask(self, size: int = 10, *, anyway: bool = False) -> np.ndarray:
        """At most `size` positions in `X` to label, open ones first; none once the campaign has ended.

        It ends early if the goal looks hopeless. With `anyway`, it goes on while any row is left.
        """
        check_count("size", size)
        self._now, rows = rule_of(self._now).ask(self._advanced(), int(size), anyway=anyway)
        return np.array(rows, int)

    def tell(self, rows: TableLike, labels: TableLike) -> None:
        """Take the labels of these rows, or none of them. NaN or None skips a row.

        A row that was not asked for may train, and never speaks for the model in an audit. In an audit, a
        skipped row and a corrected label count as errors. Telling a row again corrects its label.
        """
        known, rows = self._now.answers, to_numpy(rows)
        whole = rows.ndim == 1 and (rows.size == 0 or rows.dtype.kind in "iu")
        require(whole, "rows must be a vector of positions in X, as ask returns them")
        rows, count = rows.astype(int), len(known.labels)
        outside = rows[(rows < 0) | (rows >= count)]
        require(not len(outside), lambda: f"there is no row {outside[0]}; X has rows 0 to {count - 1}")
        goal, new = self._read_labels(as_labels(labels), len(rows))
        blank, kept = np.equal(new, np.array(None)), known.labels.copy()
        kept[rows[~blank]] = new[~blank]
        twice = rows[~blank][kept[rows[~blank]] != new[~blank]]
        require(not len(twice), lambda: f"row {twice[0]} is given twice, with different labels")
        answers = Answers(kept, known.skipped | row_mask(rows[blank], count))
        self._change(self._now.with_state(goal=goal).replace(answers=answers))

    def extend(
        self, X: TableLike, y: TableLike | None = None, *, groups: TableLike | None = None
    ) -> np.ndarray:
        """Add rows with the table's columns, and any labels that they have. Returns their positions.

        Every label is kept. An earlier certificate does not cover the new rows, so `ask` goes on. If the
        campaign was given an entry in `groups` for each row, the new rows need theirs.
        """
        now, count = self._now, len(self._now.population)
        goal, labels = self._read_labels(y, count_rows(X))
        population = extended(now.population, X, groups)
        answers = Answers(
            np.append(now.answers.labels, labels), np.append(now.answers.skipped, np.zeros(len(labels), bool))
        )
        state = grown_state(now.state, now.population.groups, population.groups, answers.labelled)
        own = self._own and (self._own[0], stacked(self._own[1], X))
        grown = now.replace(state=state, population=population, answers=answers).with_state(goal=goal)
        trainer = _trainer(*own, grown) if own else now.trainer
        model, certified = (
            one and restored(saved_model(one, count), population.x, trainer)
            for one in (now.model, now.certified_model)
        )
        self._change(grown.replace(trainer=trainer, model=model, certified_model=certified))
        self._own = own
        return np.arange(count, len(population))

    def _read_labels(self, labels: TableLike | None, count: int) -> tuple[Goal, np.ndarray]:
        """The goal, with the task that they show; and the labels, spelled as the earlier ones are."""
        state, known = self._now.state, self._now.answers.labels
        mark = np.nan if self._missing_label is None else self._missing_label
        new = as_targets(labels, count, state.goal.task, mark, whole=CLASSIFICATION).labels
        goal = with_task(state.goal, np.append(known, new))
        return goal, in_classes(new, known, goal.task, state.classes)

    def status(self) -> Status:
        """Whether to stop, the bound on `model`, and how many labels may still be needed."""
        return rule_of(self._now).status(self._advanced())

    @property
    def model(self) -> Any:
        """The model that `status` speaks of: a `LearnedModel`, or your estimator fitted; at first None."""
        predictor = self._advanced().shown.model
        return predictor and predictor.model

    @property
    def labels(self) -> np.ndarray:
        """One entry for each row, with None where there is no label."""
        return self._now.answers.labels.copy()

    @property
    def filled(self) -> np.ndarray:
        """A label for every row: yours, or else the model's. `by_model` and `confidence` say more of each."""
        answers = self._now.answers
        if answers.labelled.all():
            return exact_array(answers.labels.tolist())
        return exact_array(
            np.where(answers.labelled, answers.labels, model_labels(self._advanced())).tolist()
        )

    @property
    def by_model(self) -> np.ndarray:
        """A mask of the rows of `filled` whose labels are the model's."""
        return ~self._now.answers.labelled

    @property
    def confidence(self) -> np.ndarray:
        """For each label of `filled`, its probability; or for a quantity its standard deviation.

        Your own labels have 1, or for a quantity 0. It is NaN where your estimator gives neither.
        """
        now = self._advanced()
        certain = float(now.state.goal.task == CLASSIFICATION.name)
        return np.where(self.by_model, model_confidence(now, model_labels(now)), certain)

    @property
    def scope(self) -> str:
        """Set it to `"table"` to finish this table, with every label so far. It cannot be set back."""
        return self._now.state.goal.scope

    @scope.setter
    def scope(self, scope: str) -> None:
        require(not self._now.trainer.places_points, "a box is no table, so it has no other scope than new")
        goal = self._now.state.goal.for_a_table(scope)
        check_scope_change(self.scope, scope)
        self._change(self._now.with_state(goal=goal))

    @property
    def goal(self) -> float | None:
        """Set it to aim for another level. The guarantee covers every goal that you try.

        An audit ends only once you ask for rows towards another goal, and a certificate is kept even then.
        """
        return self._now.state.goal.level

    @goal.setter
    def goal(self, level: float | None) -> None:
        self._change(self._with_goal(level, self.tolerance))

    @property
    def tolerance(self) -> float | None:
        """Set it as you set `goal`. Another tolerance takes another audit."""
        return self._now.state.goal.tolerance

    @tolerance.setter
    def tolerance(self, tolerance: float | None) -> None:
        self._change(self._with_goal(self.goal, tolerance))

    def _with_goal(self, level: float | None, tolerance: float | None) -> Snapshot:
        old = self._now.state.goal
        goal = Goal.of(old.metric_name, level, old.positive, old.task, old.max_loss, tolerance)
        return self._now.with_state(goal=goal.for_a_table(old.scope))

    def report(self, path: str | os.PathLike) -> None:
        """Write one HTML page for a colleague: the certificate, the progress, confusions and likely slips."""
        write_page(path, self._advanced(), self.status(), "A labelling campaign", "row {}".format)

    def _repr_html_(self) -> str:
        return self.status()._repr_html_()

    def save(self, path: str | os.PathLike) -> None:
        """Write one file for `load`, with the features, the labels and the model; but not your estimator."""
        write_campaign(path, self._now, self._missing_label, self._loaded_certified)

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
        saved = read_archive(path, CAMPAIGN, BOX_CAMPAIGN)
        if isinstance(saved, SavedRuns):
            require(estimator is None, f"{path} is a campaign on a box, which takes no estimator")
            return _for_boxes().restored(saved, path)
        state, answers = checked_campaign(saved, path, X)
        require(estimator is not None or not saved.has_estimator, f"{path} had an estimator; pass it, and X")
        require(X is not None or estimator is None, f"X must be the campaign's own, with {len(saved.x)} rows")
        groups = (
            groups_of(saved.x if X is None else X, None).found_late()
            if saved.groups is None
            else saved.groups
        )
        require(estimator is None or not saved.source, f"{path} has a source, which trains the learner alone")
        old = saved.source.restored() if saved.source else ()
        population = Population(saved.x, saved.encoding, groups, saved.dates, *old)
        now = Snapshot(state, dataclasses.replace(population, identifiers=dict(saved.identifiers)), answers)
        trainer = _trainer(estimator, X, now)
        model, certified = (restored(one, saved.x, trainer) for one in (saved.model, saved.certified_model))
        same = saved.model is None or (model and model.identity == saved.model.identity)
        campaign, now = cls.__new__(cls), now.with_state(unseen=unseen or bool(state.unseen and same))
        campaign._missing_label, campaign._loaded_certified = saved.missing_label, saved.certified_model
        campaign._own = None if estimator is None else (estimator, X)
        campaign._change(now.replace(trainer=trainer, model=model, certified_model=certified))
        return campaign

    def _change(self, now: Snapshot) -> None:
        """Training waits until a result is wanted."""
        if now.population.source and now.state.goal.task == CLASSIFICATION.name:
            check_spelling(now.answers.labels, now.population.source.read().labels)
        self._now, self._has_advanced = steps.note_answers(now), False

    def _advanced(self) -> Snapshot:
        if not self._has_advanced:
            self._now, self._has_advanced = rule_of(self._now).advance(self._now), True
        return self._now


def _for_boxes() -> Any:
    """It is a subclass, so it can be imported only later."""
    from jalbounds.campaign.box.campaign import BoxCampaign

    return BoxCampaign


def _trainer(estimator: Any, X: TableLike, now: Snapshot) -> Trainer:
    if estimator is None:
        return Trainer()
    count = min(max(len(now.training), FEWEST_FOR_TRAINING), _MOST_TRIED_ROWS)
    rows = np.append(now.training, np.random.default_rng(0).permutation(now.pickable))[:count]
    return as_trainer(estimator, X, now.state.seed, rows)
