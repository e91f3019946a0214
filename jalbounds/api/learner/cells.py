"""Split a large batch's candidates into cells of near neighbours, so that each cell's matrices stay small."""

import numpy as np

from jalbounds.core.models.mixture import Mixture, Points

_POWER_STEPS = 6


def into_cells(
    kernel: Mixture, points: Points, candidates: np.ndarray, rows: np.ndarray, cells: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each cell's `candidates` and `rows`, which are positions in `points`. `cells` is a power of two."""
    parts = [(candidates, rows)]
    if cells > 1:
        places = np.asarray(points.columns) * np.exp(np.asarray(kernel.params["scales"], np.float32))
        while len(parts) < cells:
            parts = [half for part in parts for half in _halves(places, *part)]
    return parts


def _halves(
    places: np.ndarray, candidates: np.ndarray, rows: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut across the candidates' widest direction, so that each side has half of them."""
    if len(candidates) < 2:
        return [(candidates, rows), (candidates[:0], rows[:0])]
    centred = places[candidates] - places[candidates].mean(axis=0)
    direction = centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        direction = centred @ direction @ centred
        direction /= max(np.linalg.norm(direction), 1e-30)
    low, high = np.array_split(candidates[np.argsort(places[candidates] @ direction, kind="stable")], 2)
    below = places[rows] @ direction < (places[low[-1]] + places[high[0]]) @ direction / 2
    return [(low, rows[below]), (high, rows[~below])]
