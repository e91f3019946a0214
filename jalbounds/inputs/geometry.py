"""Scale rows so that the Euclidean distance between them is the one that selection should use."""

import numpy as np

from jalbounds.inputs.scaling import moderate, standardise, surveyed, tame

_SMALLEST_GROUP = 0.02
_SMALLEST_GAP = 0.2  # In standard deviations of the column.


def as_geometry(x: np.ndarray, metric: str, *, each_column: bool, keep_groups: bool) -> np.ndarray:
    """Centred float32 rows with a mean variance of 1 a column.

    A column that falls into separate groups has a large variance, so scaling by it would hide the groups
    among the other columns. With `keep_groups`, it is scaled by its spread within them.
    """
    if each_column:
        x = standardise(tame(x))
        if keep_groups:
            x /= np.array([_spread_within_groups(column) for column in surveyed(x).T], np.float32)
        elif metric == "euclidean":
            return x
    if metric == "cosine":
        x, _ = moderate(x, axis=1)
        lengths = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))[:, None]
        x = x / np.where(lengths > 0, lengths, 1.0)
    return standardise(x if each_column else tame(x, each_column=False), each_column=False)


def _spread_within_groups(column: np.ndarray) -> float:
    """For a standardised column; 1 if it has no gaps, or holds codes and counts, which are all gaps."""
    values, least = np.sort(column), max(int(_SMALLEST_GROUP * len(column)), 3)
    cuts = np.flatnonzero(np.diff(values) > _SMALLEST_GAP) + 1
    cuts = cuts[(cuts >= least) & (cuts <= len(values) - least)]
    if len(cuts) == 0 or len(np.unique(values)) < len(values) / 2:
        return 1.0
    variance = sum(group.var() * len(group) for group in np.split(values, cuts)) / len(values)
    return max(float(variance) ** 0.5, 0.01)
