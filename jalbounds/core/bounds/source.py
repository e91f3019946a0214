"""The bound with a source: labelled sites from any population bound the risk on an unlabelled pool.

`docs/proofs.md` derives it under "Another population".
"""

import math

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul, safe_norm
from jalbounds.core.pytrees import Array, Scalar, pytree, static
from jalbounds.core.terms.concentration import mcdiarmid
from jalbounds.core.terms.rademacher import draw_signs
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.relaxed import relaxed_transport


@pytree
class SourceBound:
    """The bound's constants. Nobody knows `smoothness` and `radius`, so they were chosen on benchmarks."""

    smoothness: Scalar = 20.0
    """`L`: by how much the labels of two rows may differ for a unit of distance."""
    radius: Scalar = 1.5
    """Of the class of linear maps on the sites' features, times the loss's Lipschitz constant."""
    delta: Scalar = 0.05
    epsilon: float = static(default=0.5)
    """Smooths the plan, in units of the loss."""
    relaxation: float = static(default=2.0)
    """The price, in units of the loss, of a nat by which the plan misses the sites' weights."""
    iterations: int = static(default=8)
    n_signs: int = static(default=16)

    def __call__(
        self,
        losses: Array,
        cost: jax.Array,
        weights: Array,
        features: Array,
        key: jax.Array,
        copies: Array | float = 1.0,
    ) -> Terms:
        """For sites with these `losses`, `weights` and `features`, and a `cost` from each pool row.

        In a minibatch each site stands for so many `copies`, which share its weight.
        """
        shift = relaxed_transport(cost, weights, self.epsilon, self.relaxation, self.iterations)
        spread = jnp.asarray(weights) / jnp.sqrt(copies)

        def supremum(signs: jax.Array) -> jax.Array:
            return self.radius * safe_norm(matmul(signs * spread, features))

        rademacher = jax.vmap(supremum)(draw_signs(key, (self.n_signs, len(weights)))).mean()
        confidence = mcdiarmid(safe_norm(spread), self.delta)
        return Terms(
            self.risk(losses, weights), shift, 2 * self.factor * rademacher, self.factor * confidence
        )

    def risk(self, losses: Array, weights: Array) -> jax.Array:
        """The proof passes through each site's loss twice."""
        return 2 * self.factor * jnp.sum(weights * losses)

    @property
    def factor(self) -> float:
        """On a mean over the sites, since the plan may miss their weights. It is at least 1."""
        return self.relaxation * math.expm1(1 / self.relaxation)
