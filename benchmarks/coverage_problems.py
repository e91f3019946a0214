"""Small pools whose true risks are known exactly, and the record of a run on one of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

DELTAS = (0.05, 0.2)
ROWS = 200
LINE = np.linspace(-1, 1, ROWS)
NOISE_SMOOTHNESS = 1.35


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One bound and one true risk for each trial."""

    bound: np.ndarray
    truth: np.ndarray
    trivial: float
    guarantee: str
    seen: np.ndarray
    """The risk term alone, which is no bound."""

    @property
    def failure_rate(self) -> float:
        return float(np.mean(~(self.truth <= self.bound)))

    def covers(self, delta: float) -> bool:
        """Whether a failure rate of `delta` would give this many failures at least once in 1,000 runs."""
        trials = len(self.bound)
        return bool(stats.binom.sf(round(self.failure_rate * trials) - 1, trials, delta) >= 1e-3)


@dataclasses.dataclass(frozen=True)
class Case:
    form: str
    problem: str
    run: Callable[[int, float], Outcome]
    """From the number of trials and delta."""
    must_fail: bool = False

    @classmethod
    def of(
        cls, form: str, problem: str, run: Callable[..., Outcome], /, *first: Any, **options: Any
    ) -> "Case":
        return cls(form, problem, functools.partial(run, *first, **options))


def chance_of_one(x: np.ndarray) -> np.ndarray:
    """Label noise from 5% far out to 50% at 0. Its slope is at most `NOISE_SMOOTHNESS`."""
    return 0.5 + np.clip(NOISE_SMOOTHNESS * x, -0.45, 0.45)


def _flip(x: np.ndarray) -> np.ndarray:
    return 1.0 * (np.random.default_rng(7).random(len(x)) < chance_of_one(x))


_FOUR_POINTS = np.repeat([-0.9, -0.2, 0.2, 0.9], ROWS // 4)

TABLES = {
    "label noise": (LINE, _flip(LINE)),
    "equal rows": (_FOUR_POINTS, _flip(_FOUR_POINTS)),
    "rare large losses": (LINE, np.where(np.arange(ROWS) % 50 == 25, 1.0, LINE / 50)),
    "smooth function": (LINE, np.sin(3 * LINE) / 3),
}
"""Each row's one feature and its one label."""


def is_classes(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all())
