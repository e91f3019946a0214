"""How far a user's own classifier doubts each row, from 0 to 1. It affects the picks and nothing else."""

from typing import Any

import numpy as np

from jalbounds.core.checks import is_traced, namespace, require
from jalbounds.core.numerics import as_float
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.data.arrays import TableLike, some
from jalbounds.data.labels.targets import as_labels, as_targets
from jalbounds.data.reader import read_columns

# No row is ever ruled out, since the model may be sure and wrong.
_FLOOR = 1e-3
_MOST_VOTERS = 4096
_NEIGHBOURS = 15


def from_probabilities(probabilities: TableLike, rows: int) -> np.ndarray:
    """From one probability for each row and class or, with two classes, for each row."""
    values: Any
    if is_traced(probabilities):
        require(len(probabilities) == rows, f"probabilities must have {rows} rows, as X does")
        values = as_float(probabilities).reshape(rows, -1)
    else:
        values = read_columns(probabilities, rows, "probabilities")[:]
    values = namespace(values).column_stack([values, 1 - values]) if values.shape[1] == 1 else values
    sound = (values >= 0).all(axis=1) & (abs(values.sum(axis=1) - 1) <= 0.02)
    require(
        sound.all(), lambda: f"probabilities must lie in [0, 1] and sum to 1, unlike row {sound.argmin()}"
    )
    return _doubt(values)


def from_predicted_classes(x: np.ndarray, predictions: TableLike, rng: np.random.Generator) -> np.ndarray:
    """From the votes of several models or, for one model, from its classes on each row's neighbours."""
    predictions = as_labels(predictions)
    if not (predictions.ndim in (1, 2) and len(predictions) == len(x)):
        raise ValueError(f"predictions must have {len(x)} rows, as X does, got shape {predictions.shape}")
    parsed = as_targets(predictions.ravel(), predictions.size, CLASSIFICATION, np.nan)
    require(parsed.labelled.all(), "predictions has a missing entry")
    require(
        all(not isinstance(name, float) or name.is_integer() for name in parsed.classes),
        "predictions must be classes; pass probabilities as `probabilities`, or state task='regression'",
    )
    votes = parsed.y.reshape(len(x), -1)
    if votes.shape[1] == 1:
        from sklearn.neighbors import NearestNeighbors

        anchors = some(np.arange(len(x)), _MOST_VOTERS, rng)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(anchors))).fit(x[anchors])
        votes = votes[anchors, 0][search.kneighbors(x, return_distance=False)]
    shares = [np.mean(votes == code, axis=1) for code in range(max(len(parsed.classes), 2))]
    # Votes are coarse, so agreement counts for less than certainty.
    return np.maximum(_doubt(np.column_stack(shares)), 1 / votes.shape[1])


def _doubt(probabilities: np.ndarray) -> np.ndarray:
    """1 less the gap between the two likeliest classes."""
    xp = namespace(probabilities)
    second, best = xp.partition(probabilities, probabilities.shape[1] - 2, axis=1)[:, -2:].T
    return xp.maximum(1 - abs(best - second), _FLOOR)
