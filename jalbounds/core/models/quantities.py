"""The likelihood of a noisy quantity. A long tail is drawn in, so that a few large labels do not rule."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.models.likelihoods import OPTIMISM, Likelihood, VarianceLoss
from jalbounds.core.numerics import safe_sqrt
from jalbounds.core.pytrees import Array, Scalar, pytree

_PRIOR_LABELS = 5
_LEAST_LEAD, _LEAD_FOR_A_LABEL = 2.0, 0.1
"""In nats, by which a tail that is drawn in must look more normal."""


@pytree
class Tail:
    """Draws in the labels' tail by `arcsinh(bend·(y − origin))/bend`, and goes on straight beyond them."""

    bend: Scalar
    """Below 0 for a tail to the left. With 0, nothing changes."""
    origin: Scalar
    reach: Scalar
    """The largest `bend·(y − origin)` of a label."""

    @classmethod
    def of(cls, y: Array, real: Array, side: Scalar) -> "Tail":
        """For a tail on this `side`: 1, -1, or 0 for none."""
        deviation = jnp.sum(jnp.abs(y - _mean_and_spread(y, real)[0]) * real) / jnp.maximum(real.sum(), 1)
        bend = jnp.where(deviation > 0, side / jnp.where(deviation > 0, deviation, 1.0), 0.0)
        origin = side * jnp.min(side * jnp.where(real, y, y[real.argmax()]))
        return cls(bend, origin, jnp.max(bend * (y - origin) * real))

    def __call__(self, y: Array) -> jax.Array:
        scaled = self.bend * (y - self.origin)
        inside = jnp.clip(scaled, 0.0, self.reach)
        return self._unless_straight(
            jnp.arcsinh(inside) + (scaled - inside) / jnp.sqrt(1 + inside**2), y, 0.0
        )

    def undo(self, z: jax.Array) -> jax.Array:
        inside = self._inside(z)
        return self._unless_straight(
            jnp.sinh(inside) + (self.bend * z - inside) * jnp.cosh(inside), z, self.origin
        )

    def stretch(self, z: jax.Array) -> jax.Array:
        """The slope of `undo`."""
        return jnp.cosh(self._inside(z))

    def _inside(self, z: jax.Array) -> jax.Array:
        return jnp.clip(self.bend * z, 0.0, jnp.arcsinh(self.reach))

    def _unless_straight(self, scaled: jax.Array, plain: Array, origin: Scalar) -> jax.Array:
        return jnp.where(self.bend == 0, plain, origin + scaled / jnp.where(self.bend == 0, 1.0, self.bend))


@pytree
class QuantityLikelihood(Likelihood):
    """A quantity is `tail.undo(centre + unit·score)`, which is its median."""

    centre: Scalar
    unit: Scalar
    tail: Tail

    @classmethod
    def of(cls, y: Array, real: Array, side: Scalar = 0.0) -> "QuantityLikelihood":
        """With the tail on this `side` drawn in."""
        y, real = jnp.asarray(y), jnp.asarray(real)
        tail = Tail.of(y, real, side)
        return cls(jnp.ones(()), *_mean_and_spread(tail(y), real), tail)

    def unskewed(self, y: Array, real: Array) -> Likelihood:
        side = jnp.sign(jnp.sum(self.targets(y)[:, 0] ** 3 * real))
        bent, count = self.of(y, real, jax.lax.stop_gradient(side)), real.sum()
        leads = -bent.log_stretch(y, real) * count > _LEAST_LEAD + _LEAD_FOR_A_LABEL * count
        return jax.tree.map(lambda one, other: jnp.where(leads, one, other), bent, self)

    def log_stretch(self, y: Array, real: Array) -> Scalar:
        logs = jnp.log(self.unit * self.tail.stretch(self.tail(y)) / _mean_and_spread(y, real)[1])
        return jnp.sum(logs * real) / jnp.maximum(real.sum(), 1)

    @property
    def free_outputs(self) -> Scalar:
        return 1

    def targets(self, y: Array) -> jax.Array:
        return (self.tail(y)[:, None] - self.centre) / self.unit

    def predict(self, scores: Array) -> jax.Array:
        return self.tail.undo(self.centre + self.unit * jnp.asarray(scores)[:, 0])

    def uncertainty(self, scores: Array, variance: Array) -> jax.Array:
        stretch = self.tail.stretch(self.centre + self.unit * jnp.asarray(scores)[:, 0])
        return self.calibration * self.unit * stretch * jnp.sqrt(variance)

    def variance_loss(self, scores: jax.Array, variance: jax.Array, noise: Scalar) -> VarianceLoss:
        return VarianceLoss.logarithmic(variance, noise)

    def calibrated(self, scores: Array, variance: Array, y: Array, real: Array) -> Self:
        """The root mean square of the residuals, each in its own standard deviations, drawn towards 1."""
        squares = jnp.sum((scores - self.targets(y))[:, 0] ** 2 / variance * real)
        factor = jnp.sqrt((squares + _PRIOR_LABELS) / (real.sum() + _PRIOR_LABELS))
        return dataclasses.replace(self, calibration=OPTIMISM * factor)

    def surprise(self, scores: Array, variance: Array, y: Array, real: Array) -> jax.Array:
        """Above 1 where a label is three standard deviations off."""
        return jnp.abs(scores - self.targets(y))[:, 0] / (3 * self.calibration * jnp.sqrt(variance))

    def scores_for(self, other: Self, scores: jax.Array) -> jax.Array:
        return other.targets(self.predict(scores))

    def with_labels(self, y: Array, real: Array) -> Likelihood:
        """A few labels, or equal ones, show no unit of their own."""
        differ = jnp.any(real & (y != y[real.argmax()])) & (real.sum() >= _PRIOR_LABELS)
        own = self.of(y, real, jnp.sign(self.tail.bend))
        return jax.tree.map(lambda new, old: jnp.where(differ, new, old), own, self)


def _mean_and_spread(y: Array, real: Array) -> tuple[jax.Array, jax.Array]:
    """A spread of 0 becomes 1."""
    count, first = jnp.maximum(real.sum(), 1), y[real.argmax()]
    # Counted from one of the labels, equal labels have a spread of exactly 0.
    centre = first + jnp.sum((y - first) * real) / count
    spread = safe_sqrt(jnp.sum((y - centre) ** 2 * real) / count)
    return jnp.asarray(centre), jnp.where(spread > 0, spread, 1.0)
