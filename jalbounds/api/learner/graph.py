"""Learn from unlabelled rows: rows that a chain of near neighbours joins get similar features."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse

_VECTORS, _SPARE_VECTORS = 150, 26
_NEIGHBOURS = 10
# How many vectors, and their weights. The first kind tells near from far, and the second whole clusters.
_SCALES = (_VECTORS, 0.03, 0.75), (26, 1e-4, 1.0)
_BLOCK_ROWS, _GROUPS = 128, 128
_FILTERS, _DEGREE = 2, 11


@dataclasses.dataclass(frozen=True)
class Graph:
    """The smoothest eigenvectors of the neighbour graph of some rows, which are called anchors."""

    anchors: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, anchors: np.ndarray) -> "Graph":
        # Copies would be each other's only neighbours.
        anchors = anchors[np.sort(np.unique(anchors, axis=0, return_index=True)[1])]
        return cls(anchors, _vectors(anchors.tobytes(), len(anchors)))

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        """Each row's features of both kinds: the mean of its nearest anchors', at length 1."""
        return [_unit_rows(kind) for kind in np.hsplit(_links(x, self.anchors) @ self.vectors, [_VECTORS])]


# A loop of rounds learns on the same pool again and again.
@functools.lru_cache(maxsize=2)
def _vectors(cells: bytes, rows: int) -> np.ndarray:
    anchors = np.frombuffer(cells, np.float32).reshape(rows, -1)
    links = _links(anchors, anchors).astype(float)
    links.setdiag(0)
    links = (links + links.T) / 2
    scale = scipy.sparse.diags_array(np.maximum(links.sum(axis=1), 1e-12) ** -0.5)
    values, vectors = _leading(scipy.sparse.csr_array(scale @ links @ scale))
    gaps, parts = np.maximum(1 - values[::-1], 0.0), []
    for count, least_gap, power in _SCALES:
        weighted = vectors[:, ::-1][:, :count] * (least_gap + gaps[:count]) ** -power
        parts.append(np.pad(_unit_rows(weighted), [(0, 0), (0, count - weighted.shape[1])]))
    return np.hstack(parts).astype(np.float32)


def _links(x: np.ndarray, anchors: np.ndarray) -> scipy.sparse.csr_array:
    """From each row to its nearest anchors, with weights that fall with the distance."""
    count, halves = min(_NEIGHBOURS + 1, len(anchors)), np.sum(anchors**2, axis=1) / 2
    nearest, weights = [np.zeros((0, count), int)], [np.zeros((0, count), np.float32)]
    for start in range(0, len(x), _BLOCK_ROWS):
        block = x[start : start + _BLOCK_ROWS]
        # A fixed shape rounds alike however many rows come along, so ties fall the same way.
        products = (np.resize(block, (_BLOCK_ROWS, x.shape[1])) @ anchors.T)[: len(block)]
        nearest.append(np.sort(_smallest(halves - products, count), axis=1))
        squares = np.sum((block[:, None] - anchors[nearest[-1]]) ** 2, axis=2)
        weights.append(np.exp(-3 * squares / (squares.max(axis=1, keepdims=True) + np.float32(1e-9))))
    entries = np.concatenate(weights).ravel(), np.concatenate(nearest).ravel(), count * np.arange(len(x) + 1)
    return scipy.sparse.csr_array(entries, shape=(len(x), len(anchors)))


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's `count` smallest. Of equal values, the first are taken."""
    groups = min(max(_GROUPS, count), values.shape[1])
    whole = values[:, : values.shape[1] // groups * groups].reshape(len(values), -1, groups)
    # So many groups hold a value at or below this limit, and few other values are as small.
    limits = np.sort(whole.min(axis=1), axis=1)[:, count - 1, None]
    small = np.flatnonzero(values <= limits)
    rows, places = np.divmod(small, values.shape[1])
    order = np.lexsort((values.ravel()[small], rows))
    return places[order[np.searchsorted(rows, np.arange(len(values)))[:, None] + np.arange(count)]]


def _leading(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, which are at most 1, and their vectors; the largest last.

    Chebyshev-filtered subspace iteration: Lanczos would miss repeated eigenvalues, which clusters give.
    """
    size = _VECTORS + _SPARE_VECTORS
    if matrix.shape[0] <= 2 * size:
        return np.linalg.eigh(matrix @ np.eye(matrix.shape[0]))
    vectors, cut = np.random.default_rng(0).random((matrix.shape[0], size), np.float32) - 0.5, 0.3
    with ThreadPoolExecutor(2) as threads:
        for _ in range(_FILTERS):
            # This takes the eigenvalues from -1 to `cut` into [-1, 1], where the polynomial stays small.
            mapped = (2 * matrix + (1 - cut) * scipy.sparse.eye_array(matrix.shape[0])) / (1 + cut)
            halves = [*threads.map(functools.partial(_filtered, mapped), np.hsplit(vectors, 2))]
            # The columns are nearly parallel, so their products need float64.
            wide = np.hstack(halves, dtype=float)
            strengths, axes = np.linalg.eigh(wide.T @ wide)
            whiten = axes / np.sqrt(np.maximum(strengths, 1e-14 * strengths[-1]))
            values, turn = np.linalg.eigh(whiten.T @ (wide.T @ (matrix @ wide)) @ whiten)
            vectors = np.hstack(halves) @ (whiten @ turn).astype(np.float32)
            cut = float(np.clip(values[0], 0.3, 0.99))
    return np.minimum(values, 1.0), vectors


def _filtered(matrix: scipy.sparse.csr_array, vectors: np.ndarray) -> np.ndarray:
    """A Chebyshev polynomial of `matrix`, times `vectors`."""
    twice, before = (2 * matrix).astype(np.float32), vectors.copy()
    now = twice @ before / 2
    for _ in range(_DEGREE - 1):
        before, now = now, np.subtract(twice @ now, before, out=before)
    return now


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
