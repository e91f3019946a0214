"""A label for every row: the user's, or else the model's."""

import numpy as np

from jalbounds.campaign.finishing.evidence import running_audit
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.core.checks import require


def model_labels(now: Snapshot, rows: np.ndarray | None = None) -> np.ndarray:
    """By default for every row. An audit's are those on its record, even if the model is lost."""
    model, audit, goal = now.shown.model, running_audit(now), now.state.goal
    require(model is not None, "there is no model to fill in the rows yet; label some first")
    assert model
    rows = np.arange(len(now.population)) if rows is None else rows
    labels = model.predict(rows).astype(object)
    if audit and audit.predictions:
        known = list(dict.fromkeys([*labels.tolist(), *now.answers.labels[now.answers.labelled].tolist()]))
        spellings = dict(zip(goal.keys(known), known, strict=True)) if now.estimate.classes else {}
        keys = [audit.predictions[row] for row in rows[rows < audit.covers].tolist()]
        labels[rows < audit.covers] = [spellings.get(key, key) for key in keys]
    return labels


def model_confidence(now: Snapshot, labels: np.ndarray) -> np.ndarray:
    """The probability of each of `model_labels`, or a quantity's standard deviation. NaN if there is none."""
    model, goal, rows = now.shown.model, now.state.goal, np.arange(len(labels))
    assert model
    if model.probabilities and model.classes:
        is_said = goal.keys(labels)[:, None] == goal.keys(model.classes)[None, :]
        return (model.probabilities(rows) * is_said).sum(axis=1)
    if model.probabilities:
        return model.probabilities(rows).max(axis=1)
    return np.full(len(rows), np.nan) if now.trainer.is_users else model.model.deviations(now.population.x)
