"""Fit a model, and estimate its risk without an audit, from the learner's posterior on the pool."""

import dataclasses

import numpy as np

from jalbounds.api.learner.fitting import LeftOut, fit_model
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.sources import together
from jalbounds.campaign import costs
from jalbounds.campaign.models import Predictor
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import ModelEstimate
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.data.arrays import some
from jalbounds.data.labels.targets import as_targets

_MOST_ROWS, _MOST_DOUBTED = 2048, 5
_SHARPENING = 0.8

Fit = tuple[LearnedModel, LeftOut]


def fit(now: Snapshot) -> tuple[Predictor | None, Fit | None]:
    """The model to certify; and the learner's, from which the risk of a user's model is estimated too."""
    rows, population, learned, own = now.training, now.population, None, None
    if (len(rows) or population.source) and (now.trainer.learns or not now.state.by_hand):
        labels, task = now.training_labels, now.state.goal.task
        if population.source:
            targets, old = together(labels, population.source.read(), task)
        else:
            targets, old = as_targets(labels, len(labels), task, np.nan), None
        model, left_out = fit_model(
            population.encoding, population.features(now.pool), targets, now.state.seed, old
        )
        if not model.classes:
            seen = np.append(targets.y[targets.labelled], old.targets.y if old else [])
            model = model.clipped(float(seen.min()), float(seen.max()))
        learned, own = (model, left_out), Predictor.of_learner(model, population.x)
    return now.trainer.fit(rows, now.answers.labels[rows], own), learned


def estimate_of(now: Snapshot, model: Predictor, learned: Fit | None) -> ModelEstimate:
    """Without the learner's view, the risk is the one that is assumed before any label."""
    goal, labels, rows = now.state.goal, now.answers.labels, now.training
    assumed, classes = costs.assumed_estimate(goal), []
    # Without a largest loss, the range of the labels stands in for it.
    scale = goal.largest_loss or max(_spread(labels[now.answers.labelled]), 2 * (goal.level or 0)) or 1.0
    risk, weight, needed = costs.ASSUMED_RISK * goal.limit(scale), assumed.weight, 1.0
    if learned and now.trainer.learns:
        risk, weight = _posterior_risk(now, model, learned, scale)
    if assumed.needed < 1:
        weight = needed = float(goal.metric.needs_label(goal.keys(model.predict(now.pool))).mean())
    if goal.metric.task == CLASSIFICATION:
        # Given predictions know classes that no label has shown yet.
        predicted = [] if now.trainer.learns else set(model.predict(now.pool).tolist())
        classes = sorted({*goal.keys(labels[rows]), *goal.keys(predicted)})
    estimate = ModelEstimate(model.identity, now.basis, len(rows), classes, scale, risk, weight, needed, [])
    return dataclasses.replace(estimate, doubted=_most_doubted(rows, learned[1])) if learned else estimate


def _spread(quantities: np.ndarray) -> float:
    return float(np.ptp(quantities)) if len(quantities) else 0.0


def _posterior_risk(now: Snapshot, model: Predictor, learned: Fit, scale: float) -> tuple[float, float]:
    """The risk of `model` on the pool, and the metric's mean weight.

    Where there is no label, the learner's posterior stands in for it. On the labelled rows, which are the
    hard ones, the model is taken to err as the learner does when it is not shown them.
    """
    (learner, left_out), goal, x = learned, now.state.goal, now.population.x
    rest, known = np.setdiff1d(now.pool, now.training), now.training[left_out.rows]
    sample = some(rest, _MOST_ROWS, np.random.default_rng(0))
    each_known, each_other = len(now.training) / max(len(known), 1), len(rest) / max(len(sample), 1)
    if not learner.classes:
        total = each_known * goal.metric.outcomes(left_out.errors, np.zeros(1))[0].sum()
        if len(sample):
            apart = model.predict(sample) - learner.named(x[sample])
            total += (
                each_other * goal.metric.expected_losses(np.hypot(learner.deviations(x[sample]), apart)).sum()
            )
        return min(float(total) / len(now.pool) / scale, 1.0), 1.0
    own, predicted = goal.keys(learner.classes), goal.keys(model.predict(sample) if len(sample) else [])
    places = {key: place for place, key in enumerate(dict.fromkeys([*own, *predicted]))}
    counts = np.zeros((len(places), len(places)))
    truth = np.array([places[key] for key in goal.keys(now.answers.labels[known])], int)
    np.add.at(counts, (truth, left_out.predictions), each_known)  # type: ignore[arg-type]
    if len(sample):
        by_prediction = np.zeros((len(places), len(own)))
        np.add.at(
            by_prediction, [places[key] for key in predicted], _sharpened(learner.probabilities(x[sample]))
        )
        counts[: len(own)] += each_other * by_prediction.T
    risk, weight = goal.metric.of_confusion(counts, np.array(list(places), object))
    return min(risk, 1.0), float(weight)


def _sharpened(probabilities: np.ndarray) -> np.ndarray:
    """The model's confidence was fitted to picked rows, whose classes are about level. Where one class has
    most of the pool, that leaves far too much doubt on its many easy rows."""
    from scipy.stats import entropy

    classes = probabilities.shape[1]
    level = entropy(np.bincount(probabilities.argmax(axis=1))) / np.log(max(classes, 2))
    sharper = probabilities ** (1 + _SHARPENING * (1 - level))
    return sharper / sharper.sum(axis=1, keepdims=True)


def _most_doubted(training: np.ndarray, left_out: LeftOut) -> list[int]:
    """The training labels that the others contradict most."""
    order = np.argsort(-left_out.doubts, kind="stable")[:_MOST_DOUBTED]
    return training[left_out.rows[order[left_out.doubts[order] > 1]]].tolist()
