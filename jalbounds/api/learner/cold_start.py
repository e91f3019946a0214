"""Until the labels say something, a batch should cover the pool, each site an equal share of its rows."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jalbounds.api.learner.machine import BLOCK_ROWS, Machine
from jalbounds.data.arrays import some
from jalbounds.data.large import Matrix

_SAMPLE = 2048
_LEAST_RADIUS = 0.01
# A lone outlier must not outweigh a cluster.
_HEAVIEST = 2.5


def covering(
    machine: Machine, x: Matrix, size: int, rng: np.random.Generator
) -> tuple[Machine, Callable[[np.ndarray], np.ndarray]]:
    """A kernel that reaches as far as one site's share, and each row's weight, which grows with that radius.

    So a far cluster weighs much though it is small, as it does in the paper's transport cost.
    """
    geometry = machine.geometry
    scale = geometry.live / np.float32(max(geometry.live.sum(), 1) ** 0.5)
    sample = geometry.warp(x[some(np.arange(len(x)), _SAMPLE, rng)]) * scale
    rank = min(max(len(sample) // size, 1), len(sample) - 1)

    def radii(rows: np.ndarray) -> np.ndarray:
        found = []
        for block in np.array_split(geometry.warp(rows) * scale, -(-len(rows) // BLOCK_ROWS)):
            squares = np.sum(block**2, axis=1)[:, None] + np.sum(sample**2, axis=1) - 2 * block @ sample.T
            found.append(np.partition(squares, rank, axis=1)[:, rank].copy())
        return np.sqrt(np.maximum(np.concatenate(found), _LEAST_RADIUS**2))

    usual = float(np.median(radii(x[some(np.arange(len(x)), BLOCK_ROWS, rng)])))
    kernel = machine.kernel.narrowed(usual)
    return dataclasses.replace(machine, kernel=kernel), lambda rows: np.minimum(
        np.sqrt(radii(rows) / usual), _HEAVIEST
    )
