"""Guess where labels change fast: λ for each row, from a model. It steers selection and nothing else."""

import numpy as np

from jalbounds.checks import require
from jalbounds.inputs.arrays import TableLike, as_columns
from jalbounds.inputs.targets import Targets, as_labels, as_targets
from jalbounds.learners.kernel_model import softmax_weights

# No row is ever written off, since the model may be sure and wrong.
_FLOOR = 1e-3
_MOST_TRAINING_ROWS = 4096
_NEIGHBOURS = 15
_BLOCK_ENTRIES = 2**22


def from_labels(x: np.ndarray, targets: Targets, rng: np.random.Generator) -> np.ndarray:
    """From a linear model that minimises the log loss plus half its squared norm."""
    from scipy.special import softmax

    if len(targets.classes) < 2:
        return np.ones(len(x))
    rows = _some(np.flatnonzero(targets.labelled), rng)
    # Classes are numbered as they appear, so that their names cannot change a pick.
    _, first, codes = np.unique(targets.y[rows], return_index=True, return_inverse=True)
    wanted = np.eye(max(len(first), 2))[first.argsort().argsort()[codes]]
    features = np.column_stack([x[rows], np.ones(len(rows))])
    # Two classes have two opposite weight vectors; count their difference once. The bias is all but free.
    penalty = np.append(np.full(x.shape[1], 2.0 if len(first) == 2 else 1.0), 0.01)[:, None]
    weights = softmax_weights(features, wanted, penalty).astype(np.float32)
    blocks = np.array_split(x, -(-len(x) * wanted.shape[1] // _BLOCK_ENTRIES))
    return np.concatenate([_doubt(softmax(block @ weights[:-1] + weights[-1], axis=1)) for block in blocks])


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

        anchors = _some(np.arange(len(x)), rng)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(anchors))).fit(x[anchors])
        votes = votes[anchors, 0][search.kneighbors(x, return_distance=False)]
    shares = [np.mean(votes == code, axis=1) for code in range(max(len(parsed.classes), 2))]
    # Votes are coarse, so agreement counts for less than certainty.
    return np.maximum(_doubt(np.column_stack(shares)), 1 / votes.shape[1])


def _doubt(probabilities: np.ndarray) -> np.ndarray:
    """1 less the gap between the two likeliest classes."""
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.maximum(1 - (best - second), _FLOOR)


def _some(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= _MOST_TRAINING_ROWS else np.sort(rng.choice(rows, _MOST_TRAINING_ROWS, False))
