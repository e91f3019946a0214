"""Losses of a score, each with the constants that the bound needs.

Every constant takes `score`, a bound on the score's Euclidean norm, and `y_max`, a bound on `|y|`.
Class labels are 0, 1, ...
"""

from typing import Protocol

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.pytrees import Scalar, pytree


@pytree
class LossLimits:
    """Suprema of a loss over bounded scores and labels."""

    range: Scalar
    """`k`: the loss lies between 0 and this."""
    score_lipschitz: Scalar
    """`ρ`: its Euclidean Lipschitz constant in the score."""
    label_gap: Scalar
    """`ρ_y`: its Lipschitz constant in `y`, or for classes the largest gap between two labels' losses."""


class Loss(Protocol):
    """A pytree that maps scores and labels to one loss a row. For regression it must be convex in `y`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array: ...

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits: ...


@pytree
class Absolute:
    """`|score − y|`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.abs(scores - y)

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        return LossLimits(score + y_max, 1.0, 1.0)


@pytree
class Squared:
    """`(score − y)²`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return optax.losses.squared_error(scores, y)

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        reach = score + y_max
        return LossLimits(reach**2, 2 * reach, 2 * reach)


@pytree
class Logistic:
    """The log loss of `sigmoid(score)`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return jax.nn.softplus((1 - 2 * y) * scores)

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        return LossLimits(jax.nn.softplus(score), 1.0, score)


@pytree
class Hinge:
    """`max(0, 1 − (2y − 1)·score)`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return optax.losses.hinge_loss(scores, 2 * y - 1)

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        return LossLimits(1 + score, 1.0, jnp.minimum(2 * score, 1 + score))


@pytree
class CrossEntropy:
    """The log loss of `softmax(scores)`."""

    n_classes: Scalar

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return optax.losses.softmax_cross_entropy_with_integer_labels(scores, y.astype(int))

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        gap = 2**0.5 * score
        return LossLimits(jax.nn.softplus(gap + jnp.log(self.n_classes - 1)), 2**0.5, gap)


@pytree
class MulticlassHinge:
    """`max(0, 1 + the best wrong score − the right score)`."""

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        # optax's version takes a product at default precision, and can round to below 0.
        right = y.astype(int)[:, None] == jnp.arange(scores.shape[1])[None, :]
        rival = jnp.where(right, -jnp.inf, scores).max(1)
        return jax.nn.relu(1 + rival - jnp.where(right, scores, 0.0).sum(1))

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        gap = 2**0.5 * score
        return LossLimits(1 + gap, 2**0.5, jnp.minimum(2 * gap, 1 + gap))


@pytree
class ClippedHinge:
    """`min(1, hinge)`, which is at least the 0/1 loss."""

    loss: Loss

    def __call__(self, scores: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.minimum(self.loss(scores, y), 1.0)

    def limits(self, score: Scalar, y_max: Scalar) -> LossLimits:
        inner = self.loss.limits(score, y_max)
        return LossLimits(1.0, inner.score_lipschitz, jnp.minimum(inner.label_gap, 1.0))
