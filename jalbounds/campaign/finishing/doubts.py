"""The labels that a model would fill in, and the loss to expect of each. No guarantee rests on this."""

import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.estimates import for_a_table
from jalbounds.campaign.finishing.evidence import found_losses, losses_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import TableAudit

TRUSTED_ERRORS, _STRATA = 5.0, (0.02, 0.1)
"""In each band of doubt, the model's own word counts as so many errors."""
_LEAST_DOUBT = 1e-6
_LEAST_SHARE = 0.05
"""No row's doubt is below this share of the mean, since the model may be sure and wrong."""
_HIDDEN = 0.012
"""The share of positives that are taken to look like any negative."""
SHORTEST_WINDOW, _PLAUSIBLE = 60, 0.2


def filled_and_doubts(
    now: Snapshot, rows: np.ndarray, keys: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Their keys, and their expected losses as shares of the largest, in the light of earlier audits.

    The `keys` of classes may be given, for an earlier model's labels that this one is to judge.
    """
    model, goal, scale = now.model, now.state.goal, now.estimate.scale
    assert model
    if not len(rows):
        return np.zeros(0, object), np.zeros(0)
    chances, classes = model.probabilities(rows) if model.probabilities else None, goal.keys(model.classes)
    is_learner = not now.trainer.is_users
    if keys is None:
        is_likeliest = is_learner and chances is not None
        keys = classes[np.argmax(chances, axis=1)] if is_likeliest else goal.keys(model.predict(rows))  # type: ignore[arg-type]
    if chances is not None and len(classes):
        chances = for_a_table(chances, now.estimate.labels) if is_learner else chances
        kinds, places = np.unique(keys, return_inverse=True)
        doubts = (chances * losses_of(goal, classes[None, :], kinds[:, None], scale)[places]).sum(axis=1)
    elif chances is not None:
        doubts = 1 - chances.max(axis=1)
    elif is_learner:
        doubts = goal.metric.expected_losses(model.model.deviations(now.population.x[rows])) / scale
    else:
        doubts = np.full(len(rows), now.estimate.risk)
    factor = costs.correction(now.state.past, loss_size(now, doubts))
    return keys, np.clip(factor * doubts, max(_LEAST_SHARE * doubts.mean(), _LEAST_DOUBT), 1.0)


def loss_size(now: Snapshot, doubts: np.ndarray) -> float:
    """E ℓ²/E ℓ, roughly: how large a loss is when there is one."""
    return 1.0 if now.state.goal.metric.is_binary or not len(doubts) else min(2 * float(doubts.mean()), 1.0)


def labelled_since(now: Snapshot, audit: TableAudit) -> np.ndarray:
    """The audit's rows that have got their labels since it began."""
    rows = np.array(audit.rows[audit.given :], int)
    return rows[now.answers.labelled[rows]]


def corrected_doubts(now: Snapshot, audit: TableAudit) -> tuple[np.ndarray, float]:
    """The audit's doubts after the labels since it began; and how many errors that estimate rests on."""
    doubts, found = np.array(audit.doubts), found_losses(now, audit)
    seen, bands, size = labelled_since(now, audit), np.digitize(doubts, _STRATA), loss_size(now, doubts)
    expected, shown = (np.bincount(bands[seen], part[seen], len(_STRATA) + 1) for part in (doubts, found))
    # Where the model is very sure, its word would outweigh any number of errors.
    looked = np.bincount(bands[seen], minlength=len(_STRATA) + 1)
    excess = np.maximum(shown - 2 * expected - size, 0) / np.maximum(looked, 1)
    factors = (TRUSTED_ERRORS * size + shown - excess * looked) / (TRUSTED_ERRORS * size + expected)
    return np.minimum(doubts * factors[bands] + excess[bands], 1.0), TRUSTED_ERRORS + shown.sum() / size


def hits(now: Snapshot) -> np.ndarray:
    """In screening: whether each row that was asked for, and has a label, is positive."""
    asked, goal = np.array(now.state.asked, int), now.state.goal
    return goal.keys(now.answers.labels[asked[now.answers.labelled[asked]]]) == goal.positive


def recent(hit: np.ndarray) -> np.ndarray:
    return hit[-max(SHORTEST_WINDOW, len(hit) // 10) :]


def knows_positives(now: Snapshot) -> bool:
    """Whether the model can tell the positive class from another."""
    model, goal = now.model, now.state.goal
    if model is None or not now.trainer.learns:
        return model is not None
    classes = goal.keys(model.classes).tolist() or now.estimate.classes
    return goal.positive in classes and len(classes) > 1


def chances_of_positives(now: Snapshot, rows: np.ndarray) -> np.ndarray:
    """As the model gives them."""
    model, goal = now.model, now.state.goal
    if model is None or not knows_positives(now) or not len(rows):
        return np.zeros(len(rows))
    if model.probabilities and model.classes:
        return model.probabilities(rows)[:, goal.keys(model.classes) == goal.positive].sum(axis=1)
    sure = model.probabilities(rows).max(axis=1) if model.probabilities else np.ones(len(rows))
    return np.where(goal.keys(model.predict(rows)) == goal.positive, sure, 1 - sure)


def screening_doubts(now: Snapshot, chances: np.ndarray, each: float) -> tuple[np.ndarray, float]:
    """From `chances_of_positives` for rows that each stand for `each`; and how many hits that rests on.

    The model's small probabilities can be off a hundredfold. So only their order is used, and the search's
    own rate of hits is taken to go on falling as the cube of the labels.
    """
    hit, audit = hits(now), now.state.table_audit
    count, later, latest = max(len(hit), SHORTEST_WINDOW), hit[len(hit) // 2 :].sum(), recent(hit)
    first = min(2 / 3 * (later + 0.5) / count, 0.8 * (latest.sum() + 0.5) / max(len(latest), 1))
    ranks = each * np.argsort(np.argsort(-chances, kind="stable"))
    by_rank = first * (count / (count + ranks)) ** 3
    by_rank = by_rank if knows_positives(now) else np.full(len(chances), _LEAST_DOUBT)
    drawn = now.state.goal.keys(now.answers.labels[audit.drawn if audit else []]) == now.state.goal.positive
    anywhere = max(max(drawn.sum() - 1, 0) / max(len(drawn), 1), _HIDDEN * hit.sum() / len(now.population))
    by_model = chances * np.minimum(chances / _PLAUSIBLE, 1.0) ** 2
    return np.maximum(np.maximum(by_rank, by_model), anywhere), float(min(later, latest.sum()) + 1)
