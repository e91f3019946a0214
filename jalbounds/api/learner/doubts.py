"""How far a user's own classifier doubts each row, from 0 to 1. It steers selection and nothing else."""

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, as_columns, some
from jalbounds.data.labels.targets import as_labels, as_targets

# No row is ever written off, since the model may be sure and wrong.
_FLOOR = 1e-3
_MOST_VOTERS = 4096
_NEIGHBOURS = 15


def from_probabilities(probabilities: TableLike, rows: int) -> np.ndarray:
    """From one probability for each row and class or, with two classes, for each row."""
    values = as_columns(probabilities, rows, "probabilities")
    values = np.column_stack([values, 1 - values]) if values.shape[1] == 1 else values
    faulty = (values < 0).any(axis=1) | (np.abs(values.sum(axis=1) - 1) > 0.02)
    if faulty.any():
        raise ValueError(f"probabilities must lie in [0, 1] and sum to 1, unlike row {faulty.argmax()}")
    return _doubt(values)


def from_predicted_classes(x: np.ndarray, predictions: TableLike, rng: np.random.Generator) -> np.ndarray:
    """From the votes of several models or, for one model, from its classes on each row's neighbours."""
    predictions = as_labels(predictions)
    if not (predictions.ndim in (1, 2) and len(predictions) == len(x)):
        raise ValueError(f"predictions must have {len(x)} rows, as X does, got shape {predictions.shape}")
    parsed = as_targets(predictions.ravel(), predictions.size, "classification", np.nan)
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
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.maximum(1 - (best - second), _FLOOR)
