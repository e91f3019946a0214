"""Measures of shift behind one interface: how far can the pool's risk exceed the query's?

A measure is any pytree with the members of `Measure`, so users can add their own.
"""

from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jalbounds.checks import is_concrete
from jalbounds.ipm.kantorovich import kantorovich
from jalbounds.ipm.total_variation import total_variation
from jalbounds.numerics import support
from jalbounds.pytrees import Scalar, pytree, static


@pytree
class LossShape:
    """What is known about the loss as a function of `x`."""

    lipschitz: Scalar
    """Its Lipschitz constant in `x`, at a fixed label."""
    range: Scalar
    """It lies between 0 and this."""
    label_gap: Scalar
    """`ρ_y`: how far it moves with the label."""


class Measure(Protocol):
    """Bounds `Σ p·g − Σ q·g` for the losses `g` that it covers."""

    @property
    def geometric(self) -> bool:
        """Whether it relies on nearby rows having similar losses."""
        ...

    def shift(self, x: Any, p: jax.Array, q: Any, loss: LossShape, risk: Scalar) -> jax.Array:
        """The shift term for weights `p` and `q` on the rows `x`, given that `Σ q·g <= risk`."""
        ...


@pytree
class Kantorovich:
    """The paper's term: the loss's Lipschitz constant times W1."""

    rtol: Scalar = 0.01
    geometric: bool = static(default=True)

    def shift(self, x: Any, p: jax.Array, q: Any, loss: LossShape, risk: Scalar) -> jax.Array:
        if not is_concrete(q):
            return loss.lipschitz * kantorovich(x, x, p, q, rtol=self.rtol).upper
        sites, real = support(q > 0)
        return (
            loss.lipschitz * kantorovich(x, x[sites], p, jnp.asarray(q)[sites] * real, rtol=self.rtol).upper
        )


@pytree
class TotalVariation:
    """The paper's term: the loss's range times `Σ|p − q|`."""

    geometric: bool = static(default=False)

    def shift(self, x: Any, p: jax.Array, q: Any, loss: LossShape, risk: Scalar) -> jax.Array:
        return loss.range * total_variation(p, q)
