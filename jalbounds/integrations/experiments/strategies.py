"""Score the rows that other strategies picked by the terms of the bound."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jalbounds.api.bound import bound
from jalbounds.api.labelled_pool import PAPER_SETTINGS, fit_labelled, named_setting, read_pool
from jalbounds.certify.report import terms_in_units
from jalbounds.core.checks import require
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, support
from jalbounds.core.transport.kantorovich import cheapest_sites
from jalbounds.data.arrays import TableLike, as_positions
from jalbounds.data.features.scaling import Standardiser
from jalbounds.data.labels.missing import Mark


@dataclasses.dataclass(frozen=True)
class StrategyScores:
    """The published bound's terms for each strategy's rows. `str()` lays them side by side."""

    terms: dict[str, dict[str, float]]
    """For each strategy: `labels`, the four terms, their `total`, and `nearest`."""
    setting: str
    guarantee: str = "indicative"
    """These numbers describe sets of rows. They prove nothing about any strategy's error."""

    def ranking(self, term: str) -> list[str]:
        """The strategies from the lowest `term` to the highest."""
        known = next(iter(self.terms.values()))
        require(term in known, f"unknown term {term!r}; choose from {', '.join(known)}")
        return sorted(self.terms, key=lambda name: self.terms[name][term])

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        width, columns = max(map(len, self.terms)), next(iter(self.terms.values()))
        lines = [" " * width + "".join(f"{column:>12}" for column in columns)]
        for name, terms in self.terms.items():
            lines.append(name.ljust(width) + "".join(f"{value:>12.4g}" for value in terms.values()))
        caution = "a low risk may only mean that a strategy picked easy rows"
        return "\n".join([*lines, f"The {self.setting} setting, {self.guarantee}: {caution}."])


def score_strategies(
    X: TableLike,
    y: TableLike,
    picks: Mapping[str, TableLike],
    *,
    task: str | None = None,
    setting: str | Setting | None = None,
    delta: float = 0.05,
    seed: int = 0,
    missing_label: Mark = None,
) -> StrategyScores:
    """Fit one model to each strategy's rows, and compare the terms of the paper's bound.

    Args:
        X, y, task, missing_label: as in `select`. Every picked row needs a label.
        picks: for each strategy's name, row positions or a mask.
        setting, delta, seed: as in `evaluate`. Unless it is a `Setting`, features and quantities are scaled.
    Returns: each strategy's terms, and `nearest`: the mean distance from a row to its nearest pick.
    Raises: ValueError if a strategy picked no rows, or rows without a label.

    >>> X = np.linspace([0, 0], [1, 1], 40)
    >>> score_strategies(X, X[:, 0] > 0.5, {"one end": range(8), "spread": range(2, 40, 5)}).ranking("shift")
    ['spread', 'one end']
    """
    require(len(picks) > 0, "picks must name at least one strategy")
    pool = read_pool(X, y, task, setting, None, missing_label)
    x = pool.x
    if not isinstance(setting, Setting):
        each_column = pool.encoding.each_column
        x = Standardiser.of(x, each_column=each_column, clips=each_column)(x)
        setting = named_setting(setting or PAPER_SETTINGS[pool.task], pool, x)
    terms = {}
    for name, picked in picks.items():
        rows = as_positions(f"the picks of {name}", picked, len(x))
        missing = rows[~pool.labelled[rows]]
        require(len(rows) > 0, f"{name} picked no rows")
        require(missing.size == 0, f"{name} picked rows that have no label: {missing[:5].tolist()}")
        mask = np.isin(np.arange(len(x)), rows)
        params = fit_labelled(setting, x, pool.y, mask, seed)
        result = bound(setting, params, x, pool.y, mask, key=jax.random.key(seed), delta=delta)
        nearest, _ = cheapest_sites(as_float(x), np.ones(len(x)), *support(mask), 1.0, np.inf)
        figures = terms_in_units(result, 1.0) | {"total": float(result.total), "nearest": float(nearest)}
        terms[str(name)] = {"labels": len(rows), **figures}
    return StrategyScores(terms, setting.name)
