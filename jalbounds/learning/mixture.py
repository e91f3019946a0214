"""The default kernel: a weighted sum of simple kernels, with a scale for each feature."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Params, Scalar, pytree
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.learning.features import WIDE, FeatureMap, Points

PARTS = ("constant", "linear", "smooth", "rough", "additive", "steps", "graph", "clusters", "noise")
LEAST_NOISE = 1e-4
_SMOOTH, _ROUGH, _STEPS = 0.5, 3.0, 0.5
"""What each of these parts multiplies a squared distance by."""
_DEGREES_OF_FREEDOM = 3.0


class MixturePrior(NamedTuple):
    centre: tuple[float, ...]
    """The weight of each of `PARTS`."""
    weight_spread: float
    wide_weight_spread: float
    """On an embedding, picked classes mislead the weights, so there they hardly move."""
    scale_spread: float
    tail: float
    """In mean absolute deviations, how far the warp is nearly straight. A quantity often follows a tail."""


_PRIORS = {
    True: MixturePrior((0.5, 0.3, 0.5, 0.3, 0.1, 0.1, 0.5, 1.0, 0.1), 2.0, 0.03, 0.5, 1.0),
    False: MixturePrior((1.0, 0.3, 0.5, 0.1, 0.1, 0.1, 0.0, 0.0, 0.05), 0.5, 0.5, 0.7, 3.0),
}
"""By whether the labels follow the pool's clusters."""


@pytree
class Mixture(LearnerKernel):
    """Its `params` are `weights`, a log factor for each of `PARTS`, and `scales`, one for each feature."""

    features: FeatureMap | None
    """None for rows that are standardised already, which then have no ramps and no graph."""
    centre: Array
    weight_spread: Scalar
    scale_spread: Scalar
    stretch: Scalar
    """Multiplies the distances of the smooth and the rough part."""

    @classmethod
    def at_prior(cls, task: Task, width: int, features: FeatureMap | None = None) -> "Mixture":
        prior = _PRIORS[task.follows_clusters]
        spread = prior.wide_weight_spread if width > WIDE else prior.weight_spread
        params = {"weights": jnp.zeros(len(PARTS)), "scales": jnp.zeros(width)}
        numbers = LEAST_NOISE, prior.centre, spread, prior.scale_spread, 1.0
        least_noise, *rest = (jnp.asarray(number, float) for number in numbers)
        return cls(params, least_noise, features, *rest)

    def with_params(self, params: Params) -> Self:
        """`scales` may leave out columns that are only padding."""
        more = len(self.params["scales"]) - len(params["scales"])
        return dataclasses.replace(self, params={**params, "scales": jnp.pad(params["scales"], (0, more))})

    def params_for(self, width: int) -> Params:
        return {**self.params, "scales": self.params["scales"][:width]}

    def for_covering(self, radius: Scalar) -> Self:
        centre = jnp.array([{"smooth": 1.0, "graph": 0.3, "noise": 0.1}.get(part, 0.0) for part in PARTS])
        return dataclasses.replace(self, centre=centre, stretch=1 / radius)

    def for_large_batch(self) -> Self:
        far = np.isin(PARTS, ("constant", "linear", "additive", "steps"))
        return dataclasses.replace(self, centre=jnp.where(far, 0.0, self.centre), stretch=2 * self.stretch)

    @property
    def weights(self) -> dict[str, jax.Array]:
        return dict(zip(PARTS, self.centre * jnp.exp(self.params["weights"]), strict=True))

    @property
    def amplitude(self) -> jax.Array:
        return jnp.sum(self.centre * jnp.exp(self.params["weights"]))

    @property
    def noise(self) -> jax.Array:
        return self.weights["noise"] + self.jitter

    @property
    def shares(self) -> jax.Array:
        return jax.nn.softmax(jnp.where(self._live, 2 * self.params["scales"], -60.0))

    @property
    def importances(self) -> jax.Array:
        return self.shares * self._live

    @property
    def _live(self) -> Array | bool:
        return True if self.features is None else self.features.warp.factor != 0

    @property
    def penalty(self) -> jax.Array:
        """Normal for the weights, and Student's t for the scales, so that a few of them can get far."""
        scales = jnp.log1p((self.params["scales"] / self.scale_spread) ** 2 / _DEGREES_OF_FREEDOM).sum()
        weights = jnp.sum((self.params["weights"] / self.weight_spread) ** 2)
        return (weights + (_DEGREES_OF_FREEDOM + 1) * scales) / 2

    def points(self, x: Array) -> Points:
        return Points.plain(x) if self.features is None else self.features(x)

    def coordinates(self, x: Array) -> jax.Array:
        return jnp.sqrt(self.shares)[None, :] * (x if self.features is None else self.features.warp(x))

    def __call__(self, left: Points, right: Points) -> jax.Array:
        products, squares = [], []
        for one, other in zip(self._scaled(left), self._scaled(right), strict=True):
            products.append(matmul(one, other.T))
            squares.append(jnp.sum(one**2, 1)[:, None] + jnp.sum(other**2, 1)[None, :] - 2 * products[-1])
        return self._mix(products, jnp.maximum(squares[0], 0.0), jnp.maximum(squares[1], 0.0))

    def diagonal(self, points: Points) -> jax.Array:
        return self._mix([jnp.sum(features**2, 1) for features in self._scaled(points)], 0.0, 0.0)

    def _scaled(self, points: Points) -> tuple[Array, ...]:
        scales, (rows, features, each) = jnp.sqrt(self.shares), points.ramps.shape
        ramps = (scales[None, :, None] * points.ramps).reshape(rows, features * each)
        return scales[None, :] * points.columns, ramps, points.graph, points.clusters

    def _mix(self, products: list[jax.Array], apart: Scalar, ramps_apart: Scalar) -> jax.Array:
        """From the inner products of each kind of feature, and the squared distances of the first two."""
        w, distance = self.weights, self.stretch * jnp.sqrt(apart + 1e-12)
        names = "linear", "additive", "graph", "clusters"
        flat = w["constant"] + sum(w[name] * product for name, product in zip(names, products, strict=True))
        curved = w["smooth"] * _matern(_SMOOTH**0.5 * distance) + w["rough"] * _matern(_ROUGH**0.5 * distance)
        return flat + curved + w["steps"] * jnp.exp(-_STEPS * ramps_apart)


@stage(static=1)
def mixture_for(
    key: jax.Array, x: Array, real: Array, usable: Array, each_column: Array, task: Task
) -> Mixture:
    """The kernel at its prior, on features that are fitted to the `real` rows and `usable` columns of a pool.

    Unless `each_column` has a unit of its own, the columns keep their ratios.
    """
    # Given constant rows, XLA would sort and search them while compiling, which is far slower.
    x, tail = jax.lax.optimization_barrier(x), _PRIORS[task.follows_clusters].tail
    features = FeatureMap.fit(key, x, real, usable, each_column, tail, graph=task.follows_clusters)
    return Mixture.at_prior(task, x.shape[1], features)


def _matern(distance: jax.Array) -> jax.Array:
    return (1 + 3**0.5 * distance) * jnp.exp(-(3**0.5) * distance)
