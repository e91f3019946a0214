"""Time a call, and read this process's peak memory."""

import resource
import sys
from collections.abc import Callable, Sequence

import numpy as np

from jalbounds.integrations.experiments import speed


def once(work: Callable[[], object]) -> float:
    return speed.timed(work)[0]


def timed(work: Callable[[], object], repeats: int = 7) -> tuple[float, float]:
    """The median time of a warm call, and what the first call took on top."""
    first = once(work)
    warm = float(np.median([once(work) for _ in range(repeats)]))
    return warm, max(first - warm, 0.0)


def in_turns(works: Sequence[Callable[[], object]], repeats: int, turns: int = 5) -> np.ndarray:
    """The median times, from several turns each, so that a slow spell of the machine hits all."""
    return np.median([[timed(work, repeats)[0] for work in works] for _ in range(turns)], axis=0)


def peak_gigabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def peak_memory() -> str:
    return f"{peak_gigabytes():.2f} GB"
