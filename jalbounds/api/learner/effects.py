"""An offset on the model's scores for each of a column's many categories, where the labels show one.

The kernel keeps too few centres to tell a thousand shops apart. These offsets are fitted to every label.
"""

import dataclasses

import numpy as np

from jalbounds.data.features.numbered import is_numbered

_FEW_LEVELS, _MOST_EFFECTS, _SWEEPS = 32, 4, 3
# An effect must lower the left-out squared error by this share, and by this many standard errors.
_LEAST_GAIN, _LEAST_EVIDENCE = 0.03, 4.0
_LEAST_SHRINKAGE = 0.02


@dataclasses.dataclass(frozen=True)
class Effect:
    """A random effect: each category's mean residual, drawn towards 0 as far as its labels are few."""

    feature: int
    levels: np.ndarray
    """The feature's values that have a label, sorted."""
    offsets: np.ndarray
    """`(levels, outputs)`."""
    variance: float
    """Of an offset, and so of the score of a category that has no label."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        at, known = self._find(x)
        return self.offsets[at] * known[:, None]

    def doubt(self, x: np.ndarray) -> np.ndarray:
        """The variance that each row's category adds."""
        return self.variance * ~self._find(x)[1]

    def _find(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = np.searchsorted(self.levels, x[:, self.feature]).clip(max=len(self.levels) - 1)
        return at, self.levels[at] == x[:, self.feature]


def possible_effects(x: np.ndarray) -> list[int]:
    """The features that hold categories' numbers, or else many whole numbers, which may be codes."""
    numbered, whole = is_numbered(x), (x[:256] % 1 == 0).all(axis=0)
    kinds = {at: len(np.unique(x[:, at])) for at in np.flatnonzero(numbered | whole).tolist()}
    return [at for at, count in kinds.items() if (1 if numbered[at] else _FEW_LEVELS) < count < len(x)]


def shown_effects(x: np.ndarray, residuals: np.ndarray, features: list[int]) -> list[int]:
    """Those of `features` whose categories foretell the `residuals` of rows that are left out."""
    chosen: list[int] = []
    while len(chosen) < _MOST_EFFECTS:
        before, best = np.sum(residuals**2, axis=1), None
        least = _LEAST_GAIN * before.sum()
        for feature in features:
            if feature not in chosen:
                left = residuals - _fit(x, residuals, feature)[1]
                gains = before - np.sum(left**2, axis=1)
                if gains.sum() > max(least, _LEAST_EVIDENCE * np.linalg.norm(gains)):
                    least, best = gains.sum(), (feature, left)
        if best is None:
            break
        chosen.append(best[0])
        residuals = best[1]
    return chosen


def fit_effects(
    x: np.ndarray, residuals: np.ndarray, features: list[int]
) -> tuple[tuple[Effect, ...], np.ndarray]:
    """The effects, and their sum on each row had its own label been left out."""
    effects, left_out = {}, dict.fromkeys(features, np.zeros_like(residuals))
    for feature in features * (_SWEEPS if len(features) > 1 else 1):
        others = sum(own for other, own in left_out.items() if other != feature)
        effects[feature], left_out[feature] = _fit(x, residuals - others, feature)
    return tuple(effects.values()), np.sum(list(left_out.values()), axis=0)


def _fit(x: np.ndarray, residuals: np.ndarray, feature: int) -> tuple[Effect, np.ndarray]:
    """The variances within and between categories are those of a one-way analysis of variance."""
    levels, members, counts = np.unique(x[:, feature], return_inverse=True, return_counts=True)
    sums = np.stack([np.bincount(members, output) for output in residuals.T], axis=1)
    rows, explained = len(x), np.sum(sums**2 / counts[:, None])
    within = max(np.sum(residuals**2) - explained, 0.0) / (rows - len(levels))
    between = max((explained - len(levels) * within) / rows, 1e-12)
    weights = counts + max(within / between, _LEAST_SHRINKAGE)
    effect = Effect(
        feature, levels.astype(float), (sums / weights[:, None]).astype(np.float32), float(between)
    )
    return effect, (sums[members] - residuals) / (weights[members, None] - 1)
