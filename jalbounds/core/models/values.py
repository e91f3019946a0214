"""The likelihood of a simulator's values: one quantity or many, with little noise or none."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.models.likelihoods import Likelihood, VarianceLoss
from jalbounds.core.numerics import safe_sqrt
from jalbounds.core.pytrees import Array, Scalar, pytree

# The kernel was fitted to every label, so it looks too good on those that are left out; the more so with few.
OPTIMISM, _OPTIMISM_OF_ONE = 1.4, 10.0
_PRIOR_LABELS = 5
_MARGIN = 0.05
"""The labels' range is widened by this share at each end, or the evidence would grow with any bend."""
_CURVED = 0.25
"""How far beyond [0, 1] a warp is curved. It goes on straight, so that nothing far away explodes."""


def warp(bend: Scalar, u: Array) -> jax.Array:
    """`expm1(bend·u)/expm1(bend)`, which maps [0, 1] onto itself."""
    bend, inside = _not_zero(bend), jnp.clip(u, -_CURVED, 1 + _CURVED)
    return (jnp.expm1(bend * inside) + bend * jnp.exp(bend * inside) * (u - inside)) / jnp.expm1(bend)


def unwarp(bend: Scalar, v: jax.Array) -> jax.Array:
    """The inverse of `warp`."""
    inside = jnp.clip(v, warp(bend, jnp.array(-_CURVED)), warp(bend, jnp.array(1 + _CURVED)))
    u = jnp.log1p(jnp.expm1(_not_zero(bend)) * inside) / _not_zero(bend)
    return u + (v - inside) / _warp_slope(bend, u)


def _warp_slope(bend: Scalar, u: Array) -> jax.Array:
    bend = _not_zero(bend)
    return bend * jnp.exp(bend * jnp.clip(u, -_CURVED, 1 + _CURVED)) / jnp.expm1(bend)


def _not_zero(bend: Scalar) -> jax.Array:
    least = jnp.finfo(jnp.result_type(float)).eps ** (1 / 3)
    return jnp.where(jnp.abs(bend) < least, bend + 2 * least, bend)


@pytree
class ValuesLikelihood(Likelihood):
    """Each output is `low + span·warp(bend, centre + unit·score)`. Labels are `(rows,)` or `(rows, outputs)`.

    Its arrays are `(1, outputs)`. An output that is constant while others vary has a `unit` of 0.
    """

    low: Array
    span: Array
    bend: Scalar
    centre: Array
    unit: Array

    @classmethod
    def of(cls, y: Array, real: Array, bend: Scalar, slope: Scalar = 0.0) -> "ValuesLikelihood":
        """If an output's labels are all alike, the size of its gradients, `slope`, gives its scale."""
        y, counted = jnp.reshape(y, (len(y), -1)), real[:, None]
        y = jnp.where(counted, y, y[real.argmax()][None, :])
        low, reach = y.min(0, keepdims=True), jnp.ptp(y, axis=0, keepdims=True)
        span = jnp.where(reach > 0, (1 + 2 * _MARGIN) * reach, jnp.where(slope > 0, slope, 1.0))
        low = low - (span - reach) / 2
        z, count = unwarp(bend, (y - low) / span), jnp.maximum(real.sum(), 1)
        centre = z[:1] + jnp.sum((z - z[:1]) * counted, 0, keepdims=True) / count
        unit = safe_sqrt(jnp.sum((z - centre) ** 2 * counted, 0, keepdims=True) / count)
        # If nothing has varied, the doubt that something might fades with each label.
        doubt = jnp.where((reach > 0).any(), 0.0, jnp.exp(1.0 - count))
        unit = jnp.where(reach > 0, unit, 0.3 * jnp.where(slope > 0, 1.0, doubt))
        return cls(jnp.ones_like(low), low, span, bend, centre, unit)

    @property
    def free_outputs(self) -> Scalar:
        return 1

    def targets(self, y: Array) -> jax.Array:
        z = unwarp(self.bend, (jnp.reshape(y, (len(y), -1)) - self.low) / self.span)
        return (z - self.centre) * (self.unit > 0) / jnp.where(self.unit > 0, self.unit, 1.0)

    def predict(self, scores: Array) -> jax.Array:
        return _one_or_many(self.low + self.span * warp(self.bend, self.centre + self.unit * scores))

    def slopes(self, scores: Array) -> jax.Array:
        """`(rows, outputs)`: how fast each label moves with its score."""
        return self.span * self.unit * _warp_slope(self.bend, self.centre + self.unit * scores)

    def uncertainty(self, scores: Array, variance: Array) -> jax.Array:
        return _one_or_many(self.calibration * self.slopes(scores) * jnp.sqrt(variance)[:, None])

    def variance_loss(self, scores: jax.Array, variance: jax.Array, noise: Scalar) -> VarianceLoss:
        """The mean absolute error that the variance stands for, in the labels' standard deviations."""
        stretch = _warp_slope(self.bend, self.centre[0, 0] + self.unit[0, 0] * scores[:, 0])
        loss = stretch * jnp.sqrt(2 / jnp.pi * variance)
        return VarianceLoss(loss, loss / variance / 2, jnp.ones(len(variance)))

    def calibrated(self, scores: Array, variance: Array, y: Array, real: Array) -> Self:
        """The root mean square of the residuals, each in its own standard deviations, drawn towards 1."""
        squares = (scores - self.targets(y)) ** 2 / variance[:, None]
        total, count = jnp.sum(squares, 0, keepdims=True, where=real[:, None]), real.sum()
        factor = jnp.sqrt((total + _PRIOR_LABELS) / (count + _PRIOR_LABELS))
        return dataclasses.replace(self, calibration=(OPTIMISM + _OPTIMISM_OF_ONE / (count + 5)) * factor)

    def surprise(self, scores: Array, variance: Array, y: Array, real: Array) -> jax.Array:
        """Above 1 where a label is three standard deviations off."""
        off = jnp.abs(scores - self.targets(y)) / self.calibration
        return off.max(axis=1) / (3 * jnp.sqrt(variance))

    def scores_for(self, other: Self, scores: jax.Array) -> jax.Array:
        return other.targets(self.predict(scores))


def _one_or_many(values: Array) -> jax.Array:
    return jnp.asarray(values[:, 0] if values.shape[1] == 1 else values)
