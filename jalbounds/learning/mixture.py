"""The default kernel: a weighted sum of simple kernels, with a scale for each feature."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.numerics import block_rows, in_blocks_of_rows, matmul
from jalbounds.core.pytrees import Array, Params, Scalar, pytree
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.core.transport.distances import as_row, as_site
from jalbounds.learning.features import WIDE, FeatureMap, Points
from jalbounds.learning.machine import FEW_LABELS
from jalbounds.learning.screening import screened_scales

PARTS = ("constant", "linear", "smooth", "rough", "additive", "steps", "graph", "clusters", "noise")
LEAST_NOISE = 1e-4
_SMOOTH, _ROUGH, _STEPS = 0.5, 3.0, 0.5
"""What each of these parts multiplies a squared distance by."""
_DEGREES_OF_FREEDOM = 3.0
_SPREAD_FOR_MANY, _SPREAD_IF_SCREENED = 0.5, 0.12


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
    scale_centre: Scalar
    """The prior's, for the log scales: 0, or what the screening of a wide table has found."""

    @classmethod
    def at_prior(cls, task: Task, width: int, features: FeatureMap | None = None) -> "Mixture":
        prior = _PRIORS[task.follows_clusters]
        spread = prior.wide_weight_spread if width > WIDE else prior.weight_spread
        params = {"weights": jnp.zeros(len(PARTS)), "scales": jnp.zeros(width)}
        numbers = LEAST_NOISE, prior.centre, spread, prior.scale_spread, 1.0, 0.0
        least_noise, *rest = (jnp.asarray(number, float) for number in numbers)
        return cls(params, least_noise, features, *rest)

    def with_params(self, params: Params) -> Self:
        """`scales` may leave out columns that are only padding."""
        more = len(self.params["scales"]) - len(params["scales"])
        return dataclasses.replace(self, params={**params, "scales": jnp.pad(params["scales"], (0, more))})

    def params_for(self, width: int) -> Params:
        return {**self.params, "scales": self.params["scales"][:width]}

    @property
    def takes_trees(self) -> bool:
        return True

    def likelihood_for(self, task: Task, y: Array, real: Array) -> Likelihood:
        return task.likelihood(y, real).unskewed(y, real)

    def for_labels(self, points: Points, real: Array, targets: Array, free_outputs: Scalar) -> Self:
        """A wide table of which few columns matter is no embedding, and its graph shows only noise."""
        if points.columns.shape[1] <= WIDE:
            return self
        scales, are_few = screened_scales(points.columns, real, targets, free_outputs)
        # Columns that share a unit are an embedding's.
        are_few &= self.features is None or self.features.warp.curved > 0
        spread = _SPREAD_FOR_MANY if len(real) > FEW_LABELS else self.weight_spread
        return dataclasses.replace(
            self,
            params={**self.params, "scales": scales * are_few},
            scale_centre=scales * are_few,
            # Left free, the descent would drop true columns to fit a few labels exactly.
            scale_spread=jnp.where(are_few, _SPREAD_IF_SCREENED, self.scale_spread),
            centre=jnp.where(are_few & np.isin(PARTS, ("graph", "clusters")), 0.0, self.centre),
            weight_spread=jnp.where(
                are_few, _PRIORS[True].weight_spread, jnp.maximum(spread, self.weight_spread)
            ),
        )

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
        moved = (self.params["scales"] - self.scale_centre) / self.scale_spread
        scales = jnp.log1p(moved**2 / _DEGREES_OF_FREEDOM).sum()
        weights = jnp.sum((self.params["weights"] / self.weight_spread) ** 2)
        return (weights + (_DEGREES_OF_FREEDOM + 1) * scales) / 2

    def points(self, x: Array) -> Points:
        return Points.plain(x) if self.features is None else self.features(x)

    def coordinates(self, x: Array) -> jax.Array:
        return jnp.sqrt(self.shares)[None, :] * (x if self.features is None else self.features.warp(x))

    def __call__(self, left: Points, right: Points) -> jax.Array:
        one, other = self._scaled(left), self._scaled(right)
        squares = [matmul(as_row(a), as_site(b).T) for a, b in zip(one[:2], other[:2], strict=True)]
        # The first two kinds' inner products follow from their distances and lengths.
        lengths = [[jnp.sum(kind**2, 1) for kind in side[:2]] for side in (one, other)]
        products = [
            (a[:, None] + b[None, :] - _at_least_0(square)) / 2
            for a, b, square in zip(*lengths, squares, strict=True)
        ]
        products += [matmul(a, b.T) for a, b in zip(one[2:], other[2:], strict=True)]
        return self._flat(products) + self._curved(*squares)

    def diagonal(self, points: Points) -> jax.Array:
        return self._flat([jnp.sum(kind**2, 1) for kind in self._scaled(points)]) + self._curved(0.0, 0.0)

    def expansion(self, centres: Points, weights: Array, real: Array) -> Callable[[Points], jax.Array]:
        """The flat parts are linear in the features, so their centres are summed up beforehand."""
        own, count = self._scaled(centres), len(weights)
        slopes = [matmul(weights.T, kind).T for kind in own]
        # Blocks of padding are skipped, so few labels gain from small ones.
        size = math.gcd(count, block_rows() // (8 if count <= FEW_LABELS else 2))
        blocks = in_blocks_of_rows(([as_site(kind) for kind in own[:2]], weights, real), size)

        def scores(points: Points) -> jax.Array:
            kinds = self._scaled(points)
            rows = [as_row(kind) for kind in kinds[:2]]

            def add(total: jax.Array, block: tuple) -> jax.Array:
                curved = self._curved(*(matmul(a, b.T) for a, b in zip(rows, block[0], strict=True)))
                # The mask also keeps XLA from fusing the kernel into the product, which halves its speed.
                return total + matmul(jnp.where(block[2][None, :], curved, 0.0), block[1])

            def add_unless_padding(total: jax.Array, block: tuple) -> tuple[jax.Array, None]:
                return jax.lax.cond(block[2].any(), add, lambda total, _: total, total, block), None

            flat = self._flat(list(map(matmul, kinds, slopes)), weights.sum(axis=0, keepdims=True))
            return jax.lax.scan(add_unless_padding, flat, blocks)[0]

        return scores

    def _scaled(self, points: Points) -> tuple[Array, ...]:
        scales, (rows, features, each) = jnp.sqrt(self.shares), points.ramps.shape
        ramps = (scales[None, :, None] * points.ramps).reshape(rows, features * each)
        return scales[None, :] * points.columns, ramps, points.graph, points.clusters

    def _flat(self, products: list[jax.Array], ones: Scalar = 1.0) -> jax.Array:
        """From the inner products of each kind of feature."""
        w, names = self.weights, ("linear", "additive", "graph", "clusters")
        return sum((w[name] * one for name, one in zip(names, products, strict=True)), w["constant"] * ones)

    def _curved(self, apart: Scalar, ramps_apart: Scalar) -> jax.Array:
        """From the squared distances of the columns and of the ramps."""
        apart, ramps_apart = _at_least_0(apart), _at_least_0(ramps_apart)
        w, distance = self.weights, self.stretch * jnp.sqrt(apart + 1e-12)
        curved = w["smooth"] * _matern(_SMOOTH**0.5 * distance) + w["rough"] * _matern(_ROUGH**0.5 * distance)
        return curved + w["steps"] * jnp.exp(-_STEPS * ramps_apart)


@stage(static=1, quick=True)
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


def _at_least_0(square: Scalar) -> jax.Array:
    # Unlike `maximum`, `where` ends XLA's fusion with the product before it, which would be slow.
    return jnp.where(square < 0, 0.0, square)
