"""What every form of the bound returns."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jalbounds.pytrees import Scalar, pytree, static

TERMS = ("risk", "shift", "complexity", "confidence")


@pytree
class Bound:
    """An upper bound on a risk: total = risk + shift + complexity + confidence.

    >>> b = Bound(risk=0.25, shift=0.5, complexity=0.25, confidence=0.125, trivial=1.0)
    >>> float(b.total), bool(b.vacuous), b.guarantee
    (1.125, True, 'indicative')
    """

    risk: Scalar
    """The loss seen on the labelled rows."""
    shift: Scalar
    """The price of labelling other rows than the pool's."""
    complexity: Scalar
    """The price of choosing the model on those labels."""
    confidence: Scalar
    """The price of chance in the rows and labels."""
    trivial: Scalar = math.inf
    """What is known with no label: the loss's range, or chance for an error rate."""
    spent: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    """The probability of failure given to each random step. The parts add up to `delta`."""
    guarantee: str = static(default="indicative")
    """`certified`, `conditional` or `indicative`."""
    assumptions: tuple[str, ...] = static(default=())
    subject: str = static(default="the model's mean loss on the pool")
    """The quantity that is bounded."""

    @property
    def total(self) -> jax.Array:
        return jnp.asarray(self.risk + self.shift + self.complexity + self.confidence)

    @property
    def vacuous(self) -> jax.Array:
        """Whether the bound says no more than the trivial one. A NaN bound says nothing."""
        return ~(self.total < self.trivial)
