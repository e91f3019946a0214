"""Find rows that share most of their cells: a subject's beside some that vary, or copies with gaps."""

import numpy as np

from jalbounds.data.groups.equal import EqualRows, exact_copies, hash_cells, hash_rows
from jalbounds.data.groups.near import linked
from jalbounds.data.groups.partition import Groups
from jalbounds.data.large import LargeMatrix, Matrix, in_blocks, spaced_rows

_SHARED = "rows that are equal in most columns"
_COMPARISONS, _FEWEST_PROBES, _MOST_PROBES = 2**28, 16, 128
_STEADY, _STEADY_COLUMNS, _FEWEST_COLUMNS = 0.85, 0.6, 3
_MOST_LEVELS, _SLACK = 30, 1.25
_CLOSE, _RADIUS, _DIMENSIONS, _PLACES_A_CELL = 0.75, 0.4, 64, 2


def only(x: Matrix, columns: np.ndarray) -> LargeMatrix:
    """Some columns of `x`, without a copy."""
    large = x if isinstance(x, LargeMatrix) else LargeMatrix(x, x.shape[1])
    return large.then(lambda rows: rows[:, columns])


def with_shared_cells(x: Matrix, equal: EqualRows, basis: str) -> Groups:
    """The exact copies, joined with the rows that are equal in the columns that close rows share."""
    sample, copies = spaced_rows(x), exact_copies(x, equal, basis)
    counts = [np.unique(column, return_counts=True)[1] for column in sample.T]
    # What it tells that two rows agree in a column, in nats.
    weights = np.array([-np.log(np.sum((some / len(sample)) ** 2)) for some in counts])
    repeats = np.mean([len(some) < len(sample) for some in counts]) >= _STEADY_COLUMNS
    if x.shape[1] < _FEWEST_COLUMNS or not weights.any() or not repeats:
        return copies
    agree = _agreement_with_closest(x, weights)
    steady = np.flatnonzero((agree.mean(axis=0) >= _STEADY) & (weights > 0))
    varied = np.setdiff1d(np.flatnonzero(weights), steady)
    enough = len(steady) >= max(_FEWEST_COLUMNS, _STEADY_COLUMNS * (len(steady) + len(varied)))
    if enough and len(varied) and _belong_to_subjects(sample, steady, varied):
        distinct = only(x, steady)[np.sort(equal.first)]
        if exact_copies(distinct, among := EqualRows.of(distinct), basis).matter:
            # A row is equal in these columns to the first of its set.
            subjects = among.sets[np.argsort(np.argsort(equal.first))][equal.sets]
            return _with_near_matches(x, steady, weights, copies.joined(Groups.of(subjects, _SHARED)))
    close = agree @ weights >= _CLOSE * weights.sum()
    improbable = weights.sum() >= 4 * np.log(len(x)) and enough and not len(varied)
    if (copies.matter and close.any()) or (improbable and close.mean() >= 0.5):
        return _with_near_matches(x, np.flatnonzero(weights), weights, copies, basis)
    return copies


def _agreement_with_closest(x: Matrix, weights: np.ndarray) -> np.ndarray:
    """For some rows, the cells that each shares with the closest different row, gaps included."""
    count = int(np.clip(_COMPARISONS // (len(x) * x.shape[1]), _FEWEST_PROBES, _MOST_PROBES))
    probes = x[np.sort(np.random.default_rng(0).permutation(len(x))[:count])]
    best, closest = np.full(len(probes), -1.0), probes.copy()
    for block in in_blocks(x):
        gaps, single = np.isnan(block), weights.astype(np.float32)
        for at, probe in enumerate(probes[:, None]):
            equal = (block == probe) | (gaps & np.isnan(probe))
            scores = np.where(equal.all(axis=1), -1, equal @ single)
            if scores.max() > best[at]:
                best[at], closest[at] = scores.max(), block[scores.argmax()]
    return (probes == closest) | np.isnan(probes) | np.isnan(closest)


def _belong_to_subjects(sample: np.ndarray, steady: np.ndarray, varied: np.ndarray) -> bool:
    """Not if only a factor of a few levels varies, as in an experiment, unless the others name a subject.

    They do if most of them, each by itself, tell nearly all subjects apart.
    """
    if len(np.unique(hash_rows(sample[:, varied]))) > _MOST_LEVELS:
        return True
    subjects = len(np.unique(hash_rows(sample[:, steady])))
    return np.median([len(np.unique(sample[:, at])) for at in steady]) * _SLACK >= subjects


def _with_near_matches(
    x: Matrix, columns: np.ndarray, weights: np.ndarray, groups: Groups, basis: str = ""
) -> Groups:
    """Join the rows that differ in only a few of these `columns`, as a gap or an edit makes them."""
    first, equal_to, _ = EqualRows.of(cells := only(x, columns))
    sizes = np.sqrt(weights[columns] / (2 * _PLACES_A_CELL * weights[columns].sum()))
    points = np.empty((len(first), _DIMENSIONS), np.float32)
    step = 2**20 // max(len(columns), _DIMENSIONS) + 1
    for start in range(0, len(first), step):
        rows = first[start : start + step]
        # Each value stands for a direction of its own, so that a distance counts the cells that differ.
        bits, sums = hash_cells(block := cells[rows]), np.zeros(len(rows) * _DIMENSIONS)
        starts = np.arange(len(rows))[:, None] * _DIMENSIONS
        for shift in range(0, 16 * _PLACES_A_CELL, 16):
            drawn = (bits >> np.uint64(shift)).astype(np.uint16).astype(int)
            signed = np.where(drawn & _DIMENSIONS, sizes[None], -sizes[None]) * ~np.isnan(block)
            sums += np.bincount((starts + drawn % _DIMENSIONS).ravel(), signed.ravel(), len(sums))
        points[start : start + step] = sums.reshape(len(rows), -1)
    # Common values are shared by unrelated rows too, so the usual distance is less than 1.
    points -= points.mean(axis=0, keepdims=True)
    points /= np.sqrt(2 * np.einsum("ij,ij->", points, points) / len(points)) or 1.0
    labels = linked(points, _RADIUS, np.random.default_rng(0))
    return groups.joined(Groups.of(labels[equal_to], basis or groups.basis))
