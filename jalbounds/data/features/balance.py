"""Weigh the hundreds of features of a text or an embedding against the table's other columns."""

import dataclasses

import numpy as np

from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.features.scaling import clip_outliers
from jalbounds.data.large import spaced_rows

_FARTHEST, _WORDS_A_COLUMN = 6.0, 2.0


@dataclasses.dataclass(frozen=True)
class Balance:
    """Gives all features one unit. Scaling each would raise a text's noise to the level of its signal."""

    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, blocks: list[tuple[int, float]]) -> "Balance":
        """The last columns of `x` are `blocks`, each with its width and its texts' usual number of words.

        Any other column gets a variance of 1. A block gets 1 for every two words, up to that of all those.
        Categories' numbers stay as they are, and do not count.
        """
        centres, units, measured = np.zeros(x.shape[1]), np.ones(x.shape[1]), ~is_numbered(x)
        x = clip_outliers(np.ascontiguousarray(spaced_rows(x)[:, measured])).astype(float)
        unit, start = x.std(axis=0), x.shape[1] - sum(width for width, _ in blocks)
        others = max(start, 1)
        for width, words in blocks:
            own = slice(start, start := start + width)
            unit[own] = np.linalg.norm(unit[own]) / min(max(words / _WORDS_A_COLUMN, 1), others) ** 0.5
        centres[measured], units[measured] = x.mean(axis=0), np.where(unit > 0, unit, 1.0)
        return cls(centres, units)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.clip((x - self.centre[None]) / self.unit[None], -_FARTHEST, _FARTHEST).astype(np.float32)
