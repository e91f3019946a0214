"""Carry a column of many categories through the matrix of features, as one number for each category.

The features pass through every entry point as one plain matrix. So these numbers mark themselves: they are
whole multiples of a unit far below any measurement's, which also keeps them out of unscaled distances.
"""

import numpy as np

MOST_NUMBERED = 2**17
_UNIT = 2.0**-100


def as_feature(numbers: np.ndarray) -> np.ndarray:
    """From categories' numbers, which start at 1. An unknown category is 0."""
    return numbers * _UNIT


def is_numbered(x: np.ndarray) -> np.ndarray:
    """Which columns of `x` hold categories' numbers, whose order means nothing."""
    highest = x.max(axis=0, initial=0)
    found = (highest > 0) & (highest <= MOST_NUMBERED * _UNIT)
    numbers = x[:, found].astype(float) / _UNIT
    found[found] = ((numbers >= 0) & (numbers % 1 == 0)).all(axis=0)
    return found
