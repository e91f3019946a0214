"""The premises that depend on the data, such as a stated λ that the labelled rows refute."""

import numpy as np

from jalbounds.certify import premises
from jalbounds.certify.premises import Premise
from jalbounds.core.checks import is_concrete
from jalbounds.core.ipm.measures import Measure, Repaired
from jalbounds.core.pytrees import Array, ArrayLike, Scalar
from jalbounds.core.terms.labelled import Labelled

_BLOCK_ROWS = 512
# How often a true λ may be called refuted by chance, when labels are noisy.
_FALSE_ALARM = 1e-3
_MOST_DIRECTIONS = 32
_MOST_CLASSES = 32


def shift_premises(
    ipm: Measure, x: ArrayLike, seen: Labelled, y_max: Scalar | None, *, fixed: bool
) -> list[Premise]:
    """What a shift by `ipm` rests on. `y_max` is None for classes, and `fixed` labels have no noise."""
    if not isinstance(ipm, Repaired):
        stated = getattr(ipm, "assumption", None)
        return [premises.SAME_LABELS] * ipm.geometric if stated is None else [premises.OF_MEASURE(stated)]
    smooth = [premises.SMOOTH("labels" if fixed else "label distributions")] * (not ipm.assumes_nothing)
    # Traced data cannot be searched, so there λ stays an assumption.
    if not smooth or not is_concrete(x, seen, ipm, y_max):
        return smooth
    rows = np.asarray(seen.sites)[seen.real]
    points, y = np.asarray(x)[rows].astype(float), np.asarray(seen.y, dtype=float)[seen.real]
    rates = np.broadcast_to(np.asarray(ipm.smoothness, dtype=float), (len(x),))[rows]
    if fixed:
        return _pair_against(rows, points, y, rates, classes=y_max is None) + smooth
    return _halves_against(points, y, rates, y_max) + smooth


def repeats_premises(q: Array | None, *, counted: bool) -> list[Premise]:
    """A mask forgets repeats. That is harmless only for a uniform draw: its distinct rows are uniform too."""
    return [] if counted or q is None or (is_concrete(q) and np.ptp(q) == 0) else [premises.UNCOUNTED]


def _pair_against(
    rows: np.ndarray, x: np.ndarray, y: np.ndarray, smoothness: np.ndarray, *, classes: bool
) -> list[Premise]:
    """For fixed labels: a pair of rows whose labels differ by more than λ·distance.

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
            return [premises.ROUGH_PAIR(int(rows[start + i]), int(rows[j]))]
    return []


def _halves_against(
    x: np.ndarray, y: np.ndarray, smoothness: np.ndarray, y_max: Scalar | None
) -> list[Premise]:
    """For noisy labels: two halves of the rows whose mean labels differ by more than λ and chance allow.

    Rows are split at the median of each principal direction, and matched in order along it. The
    means differ by at most the mean of λ·distance over the matches, plus Hoeffding's deviation.
    """
    half = len(x) // 2
    if half == 0:
        return []
    if y_max is None:
        seen, counts = np.unique(y, return_counts=True)
        values, width, tests = 1.0 * (y[:, None] == seen[np.argsort(-counts)[:_MOST_CLASSES]]), 1.0, len(seen)
    else:
        values, width, tests = y[:, None], 2 * float(y_max), 1
    centred = x - x.mean(axis=0)
    directions = np.linalg.svd(centred, full_matrices=False)[2][:_MOST_DIRECTIONS]
    by_chance = width * np.sqrt(np.log(2 * len(directions) * tests / _FALSE_ALARM) / half)
    for direction in directions:
        order = np.argsort(centred @ direction, kind="stable")
        low, high = order[:half], order[-half:]
        distances = np.linalg.norm(x[low] - x[high], axis=1) + np.finfo(float).tiny
        allowed = np.minimum(width, np.minimum(smoothness[low], smoothness[high]) * distances).mean()
        if np.abs(values[low].mean(axis=0) - values[high].mean(axis=0)).max() > allowed + by_chance:
            return [premises.ROUGH_HALVES]
    return []
