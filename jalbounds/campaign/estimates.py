"""Fit a model, and estimate its risk without an audit, from the learner's posterior on the pool."""

from typing import Any, NamedTuple

import numpy as np

from jalbounds.api.learner.fitting import LeftOut, fit_model
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.sources import together
from jalbounds.campaign import costs
from jalbounds.campaign.cut_off import PoolView, class_weights
from jalbounds.campaign.models import Predictor
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import ModelEstimate
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.data.arrays import some
from jalbounds.data.labels.targets import as_targets

_MOST_ROWS, _MOST_DOUBTED, _MOST_CONFUSIONS = 2048, 5, 10
_SHARPENING, _SOFTNESS, _FEWEST_TO_SHARPEN = 0.8, 0.02, 300
_TABLE_LEVELS = 0.65, 0.4
"""The entropy of the predicted classes, over the largest: where sharpening begins, and where it is whole."""


class LearnerFit(NamedTuple):
    model: LearnedModel
    left_out: LeftOut
    view: PoolView | None
    """For classes."""


def fit(now: Snapshot) -> tuple[Predictor | None, LearnerFit | None]:
    """The model to certify; and the learner's, from which the risk of a user's model is estimated too."""
    rows, population, learned, own = now.training, now.population, None, None
    if (len(rows) or population.source) and (now.trainer.learns or not now.state.by_hand):
        learned = _learned(now)
        own = Predictor.of_learner(learned.model, population.x)
    return now.trainer.fit(rows, now.answers.labels[rows], own), learned


def _learned(now: Snapshot) -> LearnerFit:
    labels, goal, population = now.training_labels, now.state.goal, now.population
    if population.source:
        targets, old = together(labels, population.source.read(), goal.task)
    else:
        targets, old = as_targets(labels, len(labels), goal.task, np.nan), None
    model, left_out = fit_model(
        population.encoding, population.features(now.pool), targets, now.state.seed, old
    )
    if not model.classes:
        seen = np.append(targets.y[targets.labelled], old.targets.y if old else [])
        return LearnerFit(model.clipped(float(seen.min()), float(seen.max())), left_out, None)
    view = _view(now, model, left_out)
    is_shaped = goal.metric.cut_off and goal.level and not (goal.finishes_table or now.trainer.is_users)
    if is_shaped and len(model.classes) > 1:
        factor = costs.correction(now.state.past, costs.usual_loss(goal, now.estimate))
        model = model.weighted(class_weights(view, goal, factor))
    return LearnerFit(model, left_out, view)


def _sample(now: Snapshot, left_out: LeftOut) -> tuple[np.ndarray, float, float]:
    """Some of the pool's rows without a label; and what a left-out row and one of those stand for."""
    rest = np.setdiff1d(now.pool, now.training)
    sample = some(rest, _MOST_ROWS, np.random.default_rng(0))
    return sample, len(now.training) / max(len(left_out.rows), 1), len(rest) / max(len(sample), 1)


def _view(now: Snapshot, model: LearnedModel, left_out: LeftOut) -> PoolView:
    goal, (sample, each_known, each_other) = now.state.goal, _sample(now, left_out)
    classes = goal.keys(model.classes)
    chances = model.probabilities(now.population.x[sample]) if len(sample) else np.zeros((0, len(classes)))
    known = goal.keys(now.answers.labels[now.training[left_out.rows]])[:, None] == classes[None, :]
    if goal.finishes_table:
        # Among its final labels, those that people gave are right.
        own, sharper = 1.0 * known, for_a_table(chances, len(now.training))
    else:
        own = left_out.probabilities
        sharper = _fitted_shares(chances, model) if goal.metric.cut_off else _sharpened(chances)
    return PoolView(
        classes, np.vstack([own, chances]), np.vstack([each_known * known, each_other * sharper]), sample
    )


def estimate_of(now: Snapshot, model: Predictor, learned: LearnerFit | None) -> ModelEstimate:
    """Without the learner's view, the risk is the one that is assumed before any label."""
    goal, labels, rows = now.state.goal, now.answers.labels, now.training
    assumed, classes, details = costs.assumed_estimate(goal), [], dict[str, Any]()
    # Without a largest loss, the range of the labels stands in for it.
    scale = goal.largest_loss or max(_spread(labels[now.answers.labelled]), 2 * (goal.level or 0)) or 1.0
    risk, weight, needed = costs.ASSUMED_RISK * goal.limit(scale), assumed.weight, 1.0
    if learned and learned.view:
        counts, keys = _confusion(now, model, learned.model, learned.view)
        details = {"by_class": _by_class(counts, keys), "confusions": commonest_confusions(counts, keys)}
        risk, weight = goal.metric.of_confusion(counts, keys) if now.trainer.learns else (risk, weight)
    elif learned and now.trainer.learns:
        risk, weight = _mean_loss(now, model, learned) / scale, 1.0
    if assumed.needed < 1:
        weight = needed = float(goal.metric.needs_label(goal.keys(model.predict(now.pool))).mean())
    if goal.metric.task == CLASSIFICATION:
        # Given predictions know classes that no label has shown yet.
        predicted = [] if now.trainer.learns else set(model.predict(now.pool).tolist())
        classes = sorted({*goal.keys(labels[rows]), *goal.keys(predicted)})
    doubted = _most_doubted(rows, learned.left_out) if learned else []
    parts = classes, scale, min(risk, 1.0), float(weight), needed, doubted
    return ModelEstimate(model.identity, now.basis, len(rows), *parts, **details)


def _spread(quantities: np.ndarray) -> float:
    return float(np.ptp(quantities)) if len(quantities) else 0.0


def _mean_loss(now: Snapshot, model: Predictor, learned: LearnerFit) -> float:
    """Of quantities, on the pool.

    Where there is no label, the learner's posterior stands in for it. On the labelled rows, which are the
    hard ones, the model is taken to err as the learner does when it is not shown them.
    """
    (sample, each_known, each_other), metric = _sample(now, learned.left_out), now.state.goal.metric
    total = each_known * metric.outcomes(learned.left_out.errors, np.zeros(1))[0].sum()
    if len(sample):
        x = now.population.x[sample]
        apart = model.predict(sample) - learned.model.named(x)
        total += each_other * metric.expected_losses(np.hypot(learned.model.deviations(x), apart)).sum()
    return float(total) / len(now.pool)


def _confusion(
    now: Snapshot, model: Predictor, learner: LearnedModel, view: PoolView
) -> tuple[np.ndarray, np.ndarray]:
    """The pool's rows by true and predicted class, estimated as in `_mean_loss`; and the classes' keys."""
    predicted, keys = view.predicted(np.array(list(learner.class_weights.values()))), view.classes
    if now.trainer.is_users and len(view.sample):
        said = now.state.goal.keys(model.predict(view.sample))
        places = {key: place for place, key in enumerate(dict.fromkeys([*keys, *said]))}
        predicted[-len(said) :], keys = [places[key] for key in said], np.array(list(places), object)
    return view.confusion(predicted, len(keys)), keys


def _by_class(counts: np.ndarray, keys: np.ndarray) -> dict[str, tuple[float, float, float]]:
    right = counts.diagonal()
    shares = np.column_stack([right, counts.sum(axis=1) - right, counts.sum(axis=0) - right]) / counts.sum()
    return dict(zip(keys, map(tuple, shares.clip(0).round(7).tolist()), strict=True))


def commonest_confusions(counts: np.ndarray, keys: np.ndarray) -> list[tuple[str, str, float]]:
    """From the rows by true and predicted class, as `ModelEstimate.confusions` holds them."""
    shares = (counts - np.diag(counts.diagonal())) / counts.sum()
    places = np.unravel_index(np.argsort(-shares, axis=None, kind="stable")[:_MOST_CONFUSIONS], shares.shape)
    return [
        (keys[a], keys[b], round(float(shares[a, b]), 7))
        for a, b in zip(*places, strict=True)
        if shares[a, b]
    ]


def _fitted_shares(probabilities: np.ndarray, model: LearnedModel) -> np.ndarray:
    """The classes' indicators as least squares has fitted them, softly kept above 0.

    The softmax leaves each easy row some percent of doubt, which would outweigh all of a rare class.
    """
    classes = probabilities.shape[1]
    scores = np.log(probabilities.clip(1e-30)) / float(model.machine.likelihood.calibration)
    fitted = (scores - scores.mean(axis=1, keepdims=True)) / classes**0.5 + 1 / classes
    shares = np.logaddexp(0, fitted * classes / _SOFTNESS)
    return shares / shares.sum(axis=1, keepdims=True)


def for_a_table(probabilities: np.ndarray, labels: int) -> np.ndarray:
    """Sharpened only for a very common class, and not early: too little doubt begins an audit too soon."""
    return _sharpened(probabilities, *_TABLE_LEVELS) if labels >= _FEWEST_TO_SHARPEN else probabilities


def _sharpened(probabilities: np.ndarray, from_level: float = 1.0, to_level: float = 0.0) -> np.ndarray:
    """The model's confidence was fitted to picked rows, whose classes are about level. Where one class has
    most of the pool, that leaves far too much doubt on its many easy rows."""
    from scipy.special import entr

    if not len(probabilities):
        return probabilities
    shares = np.bincount(probabilities.argmax(axis=1)) / len(probabilities)
    level = entr(shares).sum() / np.log(max(probabilities.shape[1], 2))
    sharper = probabilities ** (
        1 + _SHARPENING * np.clip((from_level - level) / (from_level - to_level), 0, 1)
    )
    return sharper / sharper.sum(axis=1, keepdims=True)


def _most_doubted(training: np.ndarray, left_out: LeftOut) -> list[int]:
    """The training labels that the others contradict most."""
    order = np.argsort(-left_out.doubts, kind="stable")[:_MOST_DOUBTED]
    return training[left_out.rows[order[left_out.doubts[order] > 1]]].tolist()
