"""How far a source lies from a pool, as a whole and column by column. These are estimates, from samples."""

import dataclasses

import numpy as np

from jalbounds.data.arrays import some
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.numbered import is_numbered
from jalbounds.data.features.scaling import Standardiser

_MOST_ROWS, _MOST_MATCHED, _QUANTILES, _MOST_NAMED = 4096, 512, 200, 5
_LEAST_DISTANCE, _BY_CHANCE = 0.1, 2.5


@dataclasses.dataclass(frozen=True)
class Separation:
    """Kantorovich distances between standardised features."""

    ratio: float
    """From the pool to the source, over that to another sample of the pool. It is about 1 without a shift."""
    columns: dict[str, float]
    """The few that differ most, and by more than chance: the distance of each, in standard deviations."""

    @classmethod
    def between(cls, pool: np.ndarray, source: np.ndarray, encoding: Encoding) -> "Separation":
        rng = np.random.default_rng(0)
        new, old = (x[rng.permutation(some(np.arange(len(x)), _MOST_ROWS, rng))] for x in (pool, source))
        scaled, kept = (
            Standardiser.of(both := np.vstack([new, old]), each_column=encoding.each_column),
            ~is_numbered(both),
        )
        new, old = (scaled(x).astype(float) * kept for x in (new, old))
        size = max(min(len(new) // 2, len(old), _MOST_MATCHED), 1)
        apart, within = (_matched(new[:size], other[-size:]) for other in (old, new))
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        each = np.abs(np.quantile(new, levels, axis=0) - np.quantile(old, levels, axis=0)).mean(axis=0)
        variances = (new.var(axis=0) + old.var(axis=0)) / 2
        edges = np.cumsum([0, *(code.width for code in encoding.codes)])
        found = {
            code.name: float(np.sqrt(np.sum(each[start:end] ** 2) / max(variances[start:end].sum(), 0.01)))
            for code, start, end in zip(encoding.codes, edges, edges[1:], strict=False)
        }
        least = _LEAST_DISTANCE + _BY_CHANCE * np.sqrt(1 / len(new) + 1 / len(old))
        named = [
            name for name in sorted(found, key=lambda name: -found[name])[:_MOST_NAMED] if found[name] > least
        ]
        return cls((apart + 0.01) / (within + 0.01), {name: found[name] for name in named})


def _matched(left: np.ndarray, right: np.ndarray) -> float:
    """Between equally many rows, the best plan is a matching."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    costs = cdist(left, right)
    return float(costs[linear_sum_assignment(costs)].mean())
