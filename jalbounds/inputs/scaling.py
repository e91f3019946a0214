"""Bring columns of any size, with or without wild values, to a common scale."""

import numpy as np

_LARGEST_SAFE_EXPONENT = 40
_MOST_SURVEYED_ROWS = 8192
# Wild values are few, and lie beyond a gap this many times as wide as the range of the others.
_WILD_GAP = 10
_MOST_WILD = 1 / 8


def standardise(features: np.ndarray, *, each_column: bool = True) -> np.ndarray:
    """Centre in float64, scale to a mean variance of 1 a column, and return float32."""
    features, _ = moderate(features, axis=0 if each_column else None)
    centred = features - features.mean(axis=0, dtype=np.float64)
    # The range goes first, so that no square overflows or underflows.
    ranges = np.ptp(features, axis=0).astype(float)
    centred /= np.where(ranges > 0, ranges if each_column else ranges.max(), np.inf)
    variance = np.einsum("ij,ij->j", centred, centred) / len(centred)
    scale = np.sqrt(variance if each_column else variance.mean())
    centred /= np.where(scale > 0, scale, 1.0)
    return centred.astype(np.float32)


def moderate(x: np.ndarray, axis: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`x` over a power of two along `axis`, and that power. It is 1 unless squares could leave the floats."""
    largest = np.maximum(x.max(axis=axis, keepdims=True), -x.min(axis=axis, keepdims=True))
    exponents = np.frexp(largest)[1] - 1
    powers = np.ldexp(1.0, np.where(np.abs(exponents) > _LARGEST_SAFE_EXPONENT, exponents, 0))
    return x if (powers == 1).all() else x / powers, powers


def tame(x: np.ndarray, *, each_column: bool = True) -> np.ndarray:
    """Move wild values, such as a code 99999 among ages, to one range's distance from their column's others.

    They would set the column's scale, and so hide every other difference. Unless `each_column`, the columns
    share a unit, and no range counts as narrower than the widest.
    """
    # A width that overflows is infinite, which compares as it should.
    with np.errstate(over="ignore", invalid="ignore"):
        low, high = np.quantile(surveyed(x), [_MOST_WILD, 1 - _MOST_WILD], axis=0, method="nearest")
        widths = high - low
        floor = 0.0 if each_column else widths.max()
        tamed = x
        for column in np.flatnonzero(np.ptp(x, axis=0) > _WILD_GAP * np.maximum(widths, floor)):
            values = np.sort(x[:, column]).astype(float)
            least, most = -_ceiling(-values[::-1], floor), _ceiling(values, floor)
            if least > values[0] or most < values[-1]:
                tamed = x.copy() if tamed is x else tamed
                tamed[:, column] = np.clip(x[:, column], least, most)
    return tamed


def surveyed(x: np.ndarray) -> np.ndarray:
    """Evenly spaced rows, few enough to sort."""
    return x[:: -(-len(x) // _MOST_SURVEYED_ROWS)]


def _ceiling(values: np.ndarray, floor: float) -> float:
    """Where the wild values at the top of sorted `values` go."""
    # In a column that is mostly 0, the other values are its content: only a few of those can be wild.
    varied = len(values) if floor else 2 * np.count_nonzero(values != values[len(values) // 2])
    few = int(_MOST_WILD * min(len(values), varied))
    top = values[len(values) - few - 1 :]
    ranges = np.maximum(top[:-1] - values[few], floor)
    wild = (ranges > 0) & (np.diff(top) > _WILD_GAP * ranges)
    return (top[:-1] + ranges)[wild.argmax()] if wild.any() else values[-1]
