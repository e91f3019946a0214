"""Find near copies: rows that lie far closer to each other than to any other row.

Among independent draws in one dimension or more, a row has at least as many others between `r` and `2r` as
within `r`. Near copies show as a radius at which that ring is nearly empty around most rows with a neighbour.
Distances are shares of the usual distance between two rows, and no matrix of all rows by all rows is built.
"""

import numpy as np

from jalbounds.data.arrays import spaced
from jalbounds.data.features.scaling import clip_outliers
from jalbounds.data.groups.equal import EqualRows
from jalbounds.data.groups.partition import Groups, components
from jalbounds.data.large import Matrix, in_blocks, spaced_rows

_MOST_DIMENSIONS, _CELLS_AT_ONCE, _PAIRS_A_ROUND = 64, 2**22, 2**28
_FEWEST_PROBES, _MOST_PROBES, _SMALLEST_BLOCK, _ROUNDS = 256, 1024, 256, 6

_RADII = 2.0 ** (np.arange(-32, 1) / 4)
"""From 1/256 to 1. Four steps double a radius."""
_WIDEST, _WIDEST_FOR_FEW, _FEW = 0.155, 0.43, 12
"""Wider clusters of many rows are more likely the table's classes than copies."""
_WIDEST_FOR_TEXT, _TYPO, _MOST_TEXTS = 0.6, 0.5, 0.7
_TIGHT, _LARGEST_TIGHT_SHARE = 0.07, 1 / 7
_LARGEST_SHARE, _EMPTY_RING, _FEWEST_ISOLATED = 1 / 12, 0.4, 16


def near_copies(x: Matrix, equal: EqualRows, basis: str, *, is_text: bool = False) -> Groups:
    """The clusters of near copies among the rows of `x`. A text's columns share one unit."""
    if len(equal.first) < 2 * _FEWEST_ISOLATED or x.shape[1] < 2:
        return Groups.of_single_rows(len(x))
    rng = np.random.default_rng(0)
    points = _points(x, equal.first, rng, each_column=not is_text)
    radius = _gap(points, is_text=is_text)
    if radius is None:
        return Groups.of_single_rows(len(x))
    return Groups.of(linked(points, radius, rng)[equal.sets], basis)


def nearest_rows(x: Matrix, apart: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, and the nearest other row of each. With codes in `apart`, the nearest with another code."""
    rng = np.random.default_rng(0)
    points = _points(x, np.arange(len(x)), rng, each_column=True)
    # Of rows that are equally near, any is as likely, whatever the table's order.
    order, codes = rng.permutation(len(x)), np.arange(len(x)) if apart is None else apart
    probes, step = rng.permutation(len(x))[:_FEWEST_PROBES], _CELLS_AT_ONCE // _FEWEST_PROBES
    least, nearest = np.full(len(probes), np.inf), probes.copy()
    for rows in (order[start : start + step] for start in range(0, len(x), step)):
        squares = _squared_distances(points[probes], points[rows])
        squares[codes[probes, None] == codes[None, rows]] = np.inf
        nearest = np.where(squares.min(axis=1) < least, rows[squares.argmin(axis=1)], nearest)
        least = np.minimum(least, squares.min(axis=1))
    return probes, nearest


def _points(x: Matrix, rows: np.ndarray, rng: np.random.Generator, *, each_column: bool) -> np.ndarray:
    """`rows` of `x`, in few enough dimensions, and scaled so that two of them are usually 1 apart."""
    sample = spaced_rows(x).astype(float)
    size = np.abs(np.nan_to_num(sample, posinf=0, neginf=0)).max(axis=0) + np.finfo(float).tiny
    known = np.ma.masked_invalid(sample / size)
    fill = np.ma.median(known, axis=0).filled(0)
    clipped = clip_outliers(np.where(np.ma.getmaskarray(known), fill, known.data))
    centre, low, high = clipped.mean(axis=0), clipped.min(axis=0), clipped.max(axis=0)
    # Indicators keep a unit of 1, or the many of one categorical column would outweigh all the others.
    is_flag = ((clipped == low) | (clipped == high)).all(axis=0)
    unit = np.where(is_flag, high - low, clipped.std(axis=0)) if each_column else 1 / size
    unit = np.where(unit > 0, unit, np.inf)
    spread = np.linalg.norm(clipped.std(axis=0) / unit) * 2**0.5 or 1.0
    wide, reach = x.shape[1] > _MOST_DIMENSIONS, high - low
    axes = rng.normal(size=(x.shape[1], _MOST_DIMENSIONS)).astype(np.float32) / 8 if wide else None
    places, start = np.full(len(x), -1), 0
    places[rows] = np.arange(len(rows))
    points = np.empty((len(rows), min(x.shape[1], _MOST_DIMENSIONS)), np.float32)
    for block in in_blocks(x):
        at = places[start : (start := start + len(block))]
        with np.errstate(over="ignore"):
            values = np.clip(block[at >= 0] / size, low - reach, high + reach)
        values = ((np.where(np.isnan(values), fill, values) - centre) / (unit * spread)).astype(np.float32)
        points[at[at >= 0]] = values if axes is None else values @ axes
    return points


def _squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    found = (-2 * left) @ np.swapaxes(right, -1, -2)
    found += np.einsum("...i,...i->...", left, left)[..., None]
    found += np.einsum("...i,...i->...", right, right)[..., None, :]
    return found


def _gap(points: np.ndarray, *, is_text: bool) -> float | None:
    """A distance that near copies lie within and other rows beyond; None if there is no such distance."""
    count = int(np.clip(_PAIRS_A_ROUND // 4 // len(points), _FEWEST_PROBES, _MOST_PROBES))
    probes = points[spaced(np.arange(len(points)), count)]
    rings, step = np.zeros(len(probes) * len(_RADII), int), _CELLS_AT_ONCE // len(probes)
    for start in range(0, len(points), step):
        squares = _squared_distances(probes, points[start : start + step])
        near = np.flatnonzero(squares < _RADII[-2] ** 2)
        steps = np.ceil(2 * np.log2(np.maximum(squares.ravel()[near] / np.float32(_RADII[0] ** 2), 1)))
        rings += np.bincount(near // squares.shape[1] * len(_RADII) + steps.astype(int), minlength=len(rings))
    # Each probe is its own nearest row.
    within = np.maximum(np.cumsum(rings.reshape(len(probes), -1), axis=1) - 1, 0)
    # Texts have many dimensions, in which a narrower ring would be as full.
    ring, widest = (2, _WIDEST_FOR_TEXT) if is_text else (4, _WIDEST)
    inner, outer, radii = within[:, :-ring], within[:, ring:], _RADII[:-ring]
    allowed = (radii <= widest) | ((radii <= _WIDEST_FOR_FEW) & (inner <= _FEW))
    isolated = (inner > 0) & (outer - inner <= _EMPTY_RING * inner) & allowed
    isolated &= inner <= np.where(radii <= _TIGHT, _LARGEST_TIGHT_SHARE, _LARGEST_SHARE) * len(points)
    margins = isolated.sum(axis=0) - (1 if is_text else 2) * ((outer > 0) & ~isolated).sum(axis=0)
    if margins.max() < _FEWEST_ISOLATED:
        # A typo moves a short text far and a long one little, which leaves no one ring empty.
        near, wider = within[:, _RADII <= _TYPO][:, -1], within[:, _RADII <= _WIDEST_FOR_TEXT][:, -1]
        return _TYPO if is_text and np.mean((near > 0) & (wider <= _FEW)) > _MOST_TEXTS else None
    # Of the radii that do about as well, the middle one leaves the most room on both sides.
    return float(np.median(radii[margins >= 0.9 * margins.max()]) * 2 ** (ring / 8))


def linked(points: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """The components of the rows within `radius` of each other.

    Each round sorts the rows by their sides of random planes, and compares them within blocks of that order.
    """
    count = len(points)
    size = min(count, max(_SMALLEST_BLOCK, min(_PAIRS_A_ROUND // count, int(_CELLS_AT_ONCE**0.5))))
    labels, planes = np.arange(count), int(np.log2(count / size)) + 6
    for _ in range(_ROUNDS):
        normals = rng.normal(size=(points.shape[1], planes)).astype(np.float32)
        # In few dimensions, planes through the centre would make few cells.
        through = points[rng.integers(count, size=planes)] * (points.shape[1] < planes)
        sides = points @ normals > np.einsum("ij,ji->i", through, normals)
        order = np.argsort(np.einsum("ij,j->i", sides, 1 << np.arange(planes), dtype=np.int64), kind="stable")
        blocks = np.append(order, order[-size:][: -count % size]).reshape(-1, size)
        ends = []
        for some in np.array_split(blocks, min(-(-blocks.size * size // _CELLS_AT_ONCE), len(blocks))):
            close = _squared_distances(rows := points[some], rows) <= radius**2
            close[:, np.arange(size), np.arange(size)] = True
            ends.append(np.take_along_axis(some, close.argmax(axis=2), axis=1).ravel())
        labels = components(labels.max() + 1, labels[blocks.ravel()], labels[np.concatenate(ends)])[labels]
    return labels
