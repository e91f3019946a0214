"""A fitted kernel machine, which scores any number of rows a block at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jalbounds.inputs.large import Matrix, in_blocks
from jalbounds.learner.geometry import Geometry
from jalbounds.learner.threads import one_blas_thread
from jalbounds.models.mixture import Mixture, Points
from jalbounds.models.posterior import Covariance, posterior_mean
from jalbounds.programs import kept

BLOCK_ROWS = 512

covariance_given = kept(jax.jit(Covariance.given))
_mean, _variance = kept(jax.jit(posterior_mean)), kept(jax.jit(Covariance.variance))


@dataclasses.dataclass(frozen=True)
class Machine:
    """Its mean at a row is `kernel(row, centres) @ weights`."""

    geometry: Geometry
    kernel: Mixture
    centres: Points
    real: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray
    """The numbered class of each output; empty for a quantity."""
    centre: float
    unit: float
    """A quantity is `centre + unit·mean`."""
    calibration: float = 1.0
    """Multiplies the classes' scores before the softmax, or a quantity's standard deviation."""
    lowest: float | None = None
    highest: float | None = None
    """Predicted quantities are clipped to these."""

    def predict(self, x: Matrix) -> np.ndarray:
        """Quantities, or numbered classes."""
        if len(self.outputs):
            return np.concatenate([self.outputs[scores.argmax(axis=1)] for scores in self._scores(x)])
        values = self.centre + self.unit * np.concatenate(list(self._scores(x)))[:, 0]
        return values if self.lowest is None else np.clip(values, self.lowest, self.highest)

    def probabilities(self, x: Matrix) -> np.ndarray:
        """One column for each of `outputs`."""
        from scipy.special import softmax

        return np.concatenate([softmax(self.calibration * scores, axis=1) for scores in self._scores(x)])

    def deviations(self, x: Matrix) -> np.ndarray:
        """The standard deviation of each row's label."""
        known = covariance_given(self.kernel, self.centres, self.real)
        variances = np.concatenate(list(self._map(functools.partial(_variance, known), x)))
        return self.unit * self.calibration * np.sqrt(variances + float(self.kernel.noise))

    def mean(self, points: Points) -> jax.Array:
        return _mean(self.kernel, self.centres, self.weights, points)

    def _scores(self, x: Matrix) -> Iterator[np.ndarray]:
        mean = functools.partial(_mean, *jax.device_put((self.kernel, self.centres, self.weights)))
        return (scores[:, : len(self.outputs) or 1] for scores in self._map(mean, x))

    def _map(self, function: Callable[[Points], jax.Array], x: Matrix) -> Iterator[np.ndarray]:
        """JAX works on one block while NumPy prepares the next."""
        started = ((function(points), rows) for points, rows in blocks(self.geometry, x))
        with one_blas_thread():
            for (found, rows), _ in itertools.pairwise(itertools.chain(started, [(None, 0)])):
                yield np.asarray(found, float)[:rows]


def blocks(geometry: Geometry, x: Matrix) -> Iterator[tuple[Points, int]]:
    """Blocks of one size, so that they compile once, and how many rows of each are real."""
    for fetched in in_blocks(x):
        for start in range(0, len(fetched), BLOCK_ROWS):
            rows = fetched[start : start + BLOCK_ROWS]
            yield geometry(rows, BLOCK_ROWS), len(rows)
