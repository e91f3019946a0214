"""A fitted kernel machine, which scores any number of rows a block at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jalbounds.api.learner.effects import Effect
from jalbounds.api.learner.geometry import Geometry
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.programs import kept
from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.core.models.posterior import Covariance, posterior_mean
from jalbounds.data.large import Matrix, in_blocks

BLOCK_ROWS = 512

covariance_given = kept(jax.jit(Covariance.given))
_mean, _variance = kept(jax.jit(posterior_mean)), kept(jax.jit(Covariance.variance))


@dataclasses.dataclass(frozen=True)
class Machine:
    """Its mean at a row is `kernel(row, centres) @ weights`, plus the `effects`."""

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
    effects: tuple[Effect, ...] = ()

    def predict(self, x: Matrix) -> np.ndarray:
        """Quantities, or numbered classes."""
        if len(self.outputs):
            return np.concatenate([self.outputs[scores.argmax(axis=1)] for scores in self.scores(x)])
        values = self.centre + self.unit * np.concatenate(list(self.scores(x)))[:, 0]
        return values if self.lowest is None else np.clip(values, self.lowest, self.highest)

    def probabilities(self, x: Matrix) -> np.ndarray:
        """One column for each of `outputs`."""
        from scipy.special import softmax

        return np.concatenate([softmax(self.calibration * scores, axis=1) for scores in self.scores(x)])

    def deviations(self, x: Matrix) -> np.ndarray:
        """The standard deviation of each row's label."""
        known = covariance_given(self.kernel, self.centres, self.real)
        variances = [
            self.calibration**2 * (own + float(self.kernel.noise))
            + sum(one.doubt(rows) for one in self.effects)
            for own, rows in self._map(functools.partial(_variance, known), x)
        ]
        return self.unit * np.sqrt(np.concatenate(variances))

    @property
    def shares(self) -> np.ndarray:
        """Each effect's share of the labels' variance. The rest goes by shares of the kernel's distance."""
        live = self.geometry.live
        own, kernel = np.zeros(len(live)), np.asarray(self.kernel.shares, float)[: len(live)] * live
        for effect in self.effects:
            own[effect.feature] = effect.variance / max(len(self.outputs) - 1, 1)
        if own.any() and (own.sum() > 1 or not live.any()):
            return own / own.sum()
        return own + (1 - own.sum()) * kernel

    def mean(self, points: Points) -> jax.Array:
        """The kernel's part of the scores."""
        return _mean(self.kernel, self.centres, self.weights, points)

    def block_scores(self, points: Points, x: np.ndarray) -> jax.Array:
        """For one of the `blocks`, with its padding."""
        mean = self.mean(points)
        for effect in self.effects:
            mean += np.pad(effect(x), [(0, len(mean) - len(x)), (0, mean.shape[1] - effect.offsets.shape[1])])
        return mean

    def scores(self, x: Matrix) -> Iterator[np.ndarray]:
        """A block at a time."""
        mean = functools.partial(_mean, *jax.device_put((self.kernel, self.centres, self.weights)))
        for scores, rows in self._map(mean, x):
            yield scores[:, : len(self.outputs) or 1] + sum(effect(rows) for effect in self.effects)

    def _map(
        self, function: Callable[[Points], jax.Array], x: Matrix
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each block's result and rows. JAX works on one block while NumPy prepares the next."""
        started = ((function(points), rows) for points, rows in blocks(self.geometry, x))
        with one_blas_thread():
            for (found, rows), _ in itertools.pairwise(itertools.chain(started, [(None, np.zeros(0))])):
                yield np.asarray(found, float)[: len(rows)], rows


def blocks(geometry: Geometry, x: Matrix) -> Iterator[tuple[Points, np.ndarray]]:
    """Blocks of one size, so that they compile once, each with its real rows of `x`."""
    for fetched in in_blocks(x):
        for start in range(0, len(fetched), BLOCK_ROWS):
            rows = fetched[start : start + BLOCK_ROWS]
            yield geometry(rows, BLOCK_ROWS), rows
