"""Train a model, and estimate its risk without an audit, by the learner's view of the pool."""

import numpy as np

from jalbounds.api.learner.fitting import LeftOut, fit_model
from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign import plan
from jalbounds.campaign.answers import Told, keys
from jalbounds.campaign.contenders import Contender, Fixed
from jalbounds.campaign.course import Appraisal
from jalbounds.campaign.situation import Situation, unseen
from jalbounds.certify.metrics import Goal
from jalbounds.data.arrays import some
from jalbounds.data.digests import digest
from jalbounds.data.labels.targets import as_targets

_MOST_ROWS, _MOST_DOUBTED = 2048, 5
_SHARPENING = 0.8
_MEAN_OF_A_DEVIATION = (2 / np.pi) ** 0.5


def fit(now: Situation) -> tuple[tuple[LearnedModel, LeftOut] | None, Contender | None]:
    """The learner's model, which also judges the user's; and the one to certify."""
    learned, pool, rows, task = None, now.pool, now.training, now.course.goal.task
    if len(rows):
        targets = as_targets(now.told.labels[pool], len(pool), task, np.nan)
        model, left_out = fit_model(now.encoding, now.x[pool], targets, now.course.seed)
        if task == "regression":
            seen = targets.y[targets.labelled]
            model = model.clipped(float(seen.min()), float(seen.max()))
        learned = model, left_out
    if now.outsider:
        return learned, now.outsider.fit(rows, now.told.labels[rows])
    return learned, learned and Contender.of_learner(learned[0], now.x)


def appraise(now: Situation) -> None:
    """Train, unless nothing has changed."""
    course, told, pool, rows = now.course, now.told, now.pool, now.training
    learned_keys = keys(told.labels[rows], course.goal.task)
    basis = digest(rows.tolist(), learned_keys, course.goal, course.released)
    if course.appraisal and course.appraisal.basis == basis:
        return
    learned, now.contender = fit(now)
    if now.contender is None:
        course.appraisal = None
        return
    hoped, scale = unseen(course.goal), _largest_loss(course.goal, told)
    risk, weight, asked = plan.HOPE * course.goal.limit(scale), hoped.weight, hoped.asked
    if learned and not isinstance(now.outsider, Fixed):
        risk, weight, asked = _judged(course.goal, told, now.x, pool, learned, now.contender)
    if course.goal.metric == "precision":
        flagged = course.goal.needs_label(np.array(keys(now.contender.predict(pool)), object))
        weight = asked = float(flagged.mean())
    classes = []
    if course.goal.task != "regression":
        classes = sorted({*map(str, learned_keys), *map(str, keys(_own_classes(now, pool)))})
    doubted = most_doubted(rows, learned[1]) if learned else []
    figures = scale, min(risk, 1.0), weight, min(asked, 1.0)
    course.appraisal = Appraisal(now.contender.identity, basis, len(rows), classes, *figures, doubted)


def _own_classes(now: Situation, pool: np.ndarray) -> set:
    """Given predictions know classes that no label has shown yet."""
    return set(now.outsider.contender.predict(pool).tolist()) if isinstance(now.outsider, Fixed) else set()


def _largest_loss(goal: Goal, told: Told) -> float:
    """Without `max_loss`, the range of the labels stands in for it."""
    if goal.task != "regression":
        return 1.0
    return goal.max_loss or max(float(np.ptp(np.append(told.labels[told.labelled], []))), 2 * goal.level)


def _judged(
    goal: Goal,
    told: Told,
    x: np.ndarray,
    pool: np.ndarray,
    learned: tuple[LearnedModel, LeftOut],
    contender: Contender,
) -> tuple[float, float, float]:
    """The risk of `contender` on the `pool`, the metric's mean weight, and the share that needs labels.

    Where there is no label, the learner's posterior stands in for it. On the labelled rows, which are the
    hard ones, the contender is taken to err as the learner does when it is not shown them.
    """
    (model, left_out), is_labelled = learned, told.labelled[pool]
    rest, known = pool[~is_labelled], pool[is_labelled][left_out.rows]
    sample = some(rest, _MOST_ROWS, np.random.default_rng(0))
    each_known, each_other = is_labelled.sum() / len(known), len(rest) / max(len(sample), 1)
    if goal.task == "regression":
        total = each_known * left_out.errors.sum()
        if len(sample):
            apart = contender.predict(sample) - model.named(x[sample])
            total += each_other * _MEAN_OF_A_DEVIATION * np.hypot(model.deviations(x[sample]), apart).sum()
        return min(float(total) / len(pool) / _largest_loss(goal, told), 1.0), 1.0, 1.0
    own, predicted = (
        keys(model.classes),
        keys(contender.predict(sample)) if len(sample) else [],
    )
    places = {key: place for place, key in enumerate(dict.fromkeys(own + predicted))}
    counts = np.zeros((len(places), len(places)))
    truth = [places[key] for key in keys(told.labels[known])]
    np.add.at(counts, (truth, left_out.predictions), each_known)  # type: ignore[arg-type]
    if len(sample):
        by_prediction = np.zeros((len(places), len(model.classes)))
        np.add.at(
            by_prediction,
            [places[key] for key in predicted],
            _sharpened(model.probabilities(x[sample])),
        )
        counts[: len(own)] += each_other * by_prediction.T
    return goal.of_confusion(counts, np.array(list(places), object))


def _sharpened(probabilities: np.ndarray) -> np.ndarray:
    """The model's confidence was fitted to picked rows, whose classes are about level. Where one class has
    most of the pool, that leaves far too much doubt on its many easy rows."""
    from scipy.stats import entropy

    classes = probabilities.shape[1]
    level = entropy(np.bincount(probabilities.argmax(axis=1))) / np.log(max(classes, 2))
    sharper = probabilities ** (1 + _SHARPENING * (1 - level))
    return sharper / sharper.sum(axis=1, keepdims=True)


def most_doubted(training: np.ndarray, left_out: LeftOut) -> list[int]:
    """The training labels that the others contradict most."""
    order = np.argsort(-left_out.doubts, kind="stable")[:_MOST_DOUBTED]
    return training[left_out.rows[order[left_out.doubts[order] > 1]]].tolist()
