"""Look in the labelled rows for evidence against a stated smoothness λ of the labels."""

from typing import Any

import numpy as np

from jalbounds.certify.premises import Premise, unconfirmable, unproved
from jalbounds.checks import is_concrete
from jalbounds.terms.labelled import Labelled

_BLOCK_ROWS = 512
# How often a true λ may be called refuted by chance, when labels are noisy.
_FALSE_ALARM = 1e-3
_MOST_DIRECTIONS = 32
_MOST_CLASSES = 32


def assumes_nothing(smoothness: Any) -> bool:
    """Whether λ is known to be infinite on every row."""
    return is_concrete(smoothness) and bool(np.isinf(smoothness).all())


def smoothness_premises(
    x: Any, sample: Labelled, smoothness: Any, *, fixed: bool, classes: bool, y_max: Any
) -> list[Premise]:
    """What a bound that uses λ rests on. Traced data cannot be searched, so there λ stays an assumption."""
    if assumes_nothing(smoothness):
        return []
    of_what = "labels" if fixed else "label distributions"
    premises = [unconfirmable(f"two rows' {of_what} differ by at most label_smoothness times their distance")]
    if not is_concrete(x, sample, smoothness, y_max):
        return premises
    rows = np.asarray(sample.sites)[sample.real]
    points, y = np.asarray(x)[rows].astype(float), np.asarray(sample.y, dtype=float)[sample.real]
    rates = np.broadcast_to(np.asarray(smoothness, dtype=float), (len(x),))[rows]
    if fixed:
        evidence = _pair_against(rows, points, y, rates, classes=classes)
    else:
        evidence = _halves_against(points, y, rates, classes=classes, y_max=float(y_max))
    return premises if evidence is None else [unproved(f"label_smoothness is refuted: {evidence}"), *premises]


def _pair_against(
    rows: np.ndarray, x: np.ndarray, y: np.ndarray, smoothness: np.ndarray, *, classes: bool
) -> str | None:
    """For fixed labels: a pair of rows whose labels differ by more than λ·distance, in words.

    All arguments hold the labelled rows only. Different classes differ by 1.
    """
    from scipy.spatial.distance import cdist

    # The inputs may have been rounded to float32, which must not refute a λ that is exactly right.
    eps = 4 * np.finfo(np.float32).eps
    distance_slack, label_slack = eps * np.linalg.norm(x, axis=1).max(), eps * np.abs(y).max()
    for start in range(0, len(x), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        gaps = np.abs(y[block, None] - y)
        gaps = (gaps > 0) * 1.0 if classes else gaps - label_slack
        distances = cdist(x[block], x) + distance_slack + np.finfo(float).tiny
        excess = gaps - smoothness[block, None] * distances
        if excess.max() > 0:
            i, j = np.unravel_index(excess.argmax(), excess.shape)
            return f"the labels of rows {rows[start + i]} and {rows[j]} differ by more than it allows"
    return None


def _halves_against(
    x: np.ndarray, y: np.ndarray, smoothness: np.ndarray, *, classes: bool, y_max: float
) -> str | None:
    """For noisy labels: two halves of the rows whose mean labels differ by more than λ and chance allow.

    Rows are split at the median of each principal direction, and matched in order along it. The
    means differ by at most the mean of λ·distance over the matches, plus Hoeffding's deviation.
    """
    half = len(x) // 2
    if half == 0:
        return None
    if classes:
        seen, counts = np.unique(y, return_counts=True)
        values, width, tests = 1.0 * (y[:, None] == seen[np.argsort(-counts)[:_MOST_CLASSES]]), 1.0, len(seen)
    else:
        values, width, tests = y[:, None], 2 * y_max, 1
    centred = x - x.mean(axis=0)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:_MOST_DIRECTIONS]
    by_chance = width * np.sqrt(np.log(2 * len(directions) * tests / _FALSE_ALARM) / half)
    for direction in directions:
        order = np.argsort(centred @ direction, kind="stable")
        low, high = order[:half], order[-half:]
        distances = np.linalg.norm(x[low] - x[high], axis=1) + np.finfo(float).tiny
        allowed = np.minimum(width, np.minimum(smoothness[low], smoothness[high]) * distances).mean()
        if np.abs(values[low].mean(axis=0) - values[high].mean(axis=0)).max() > allowed + by_chance:
            return "the labels in two halves of the labelled rows differ by more than it and chance allow"
    return None
