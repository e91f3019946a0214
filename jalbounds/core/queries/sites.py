"""Sites are the rows that carry weight in a bound: those with a label, and those that a query would add."""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Scalar, Tree, pytree, static
from jalbounds.core.queries.kinds import Query, Softmax, masked_softmax


@pytree
class Sites:
    """The labelled rows, padded to a fixed size, and the candidates: a shortlist of rows to pick from."""

    rows: jax.Array
    x: jax.Array
    y: jax.Array
    real: jax.Array
    """Which labelled rows are not padding."""
    candidates: jax.Array
    candidate_x: jax.Array


@pytree
class SiteWeights:
    """The weights of the labelled rows and of the slots, which sum to 1, and each slot's distribution."""

    labelled: jax.Array
    slots: jax.Array
    pi: jax.Array
    """`(slots, candidates)`. Each row sums to 1, or is 0 for a slot that is not in use."""
    shared: bool = static(default=False)
    """Whether all slots hold one distribution. Each candidate is then a site of its own."""

    @property
    def candidates(self) -> jax.Array:
        """The weight that the slots put on each candidate."""
        return matmul(self.slots, self.pi)

    @property
    def v(self) -> jax.Array:
        return jnp.concatenate([self.labelled, self.slots])

    @property
    def in_use(self) -> jax.Array:
        return self.pi.sum(1) > 0

    def mean(self, on_labelled: jax.Array, on_candidates: jax.Array) -> jax.Array:
        return jnp.sum(self.labelled * on_labelled) + jnp.sum(self.candidates * on_candidates)


@pytree
class UniformWeights:
    """Every site has the same weight, as in the paper's empirical risk."""

    def init(self, labelled: int) -> Tree:
        """What the optimiser should move, for so many labelled rows, padding included."""
        return None

    def __call__(self, logits: Tree, present: jax.Array) -> jax.Array:
        """Weights that sum to 1 over the `present` sites: first the labelled rows, then the slots."""
        return present / present.sum()


@pytree
class LearnedWeights:
    """The optimiser moves one logit for each labelled row's weight, and one that all slots share."""

    def init(self, labelled: int) -> jax.Array:
        return jnp.zeros(labelled + 1)

    def __call__(self, logits: jax.Array, present: jax.Array) -> jax.Array:
        return masked_softmax(jnp.pad(logits, (0, len(present) - len(logits)), "edge"), present)


Weighting = UniformWeights | LearnedWeights


@pytree
class WithLabelled(Query):
    """Any `kind` of query beside the labelled rows. Its logits are the kind's and the `weighting`'s."""

    kind: Query
    weighting: Weighting
    real: jax.Array

    def __call__(self, logits: tuple) -> SiteWeights:
        return self.weigh(self.kind(logits[0]), logits[1])

    def weigh(self, pi: jax.Array, logits: Tree) -> SiteWeights:
        v = self.weighting(logits, jnp.concatenate([self.real, pi.sum(1) > 0]))
        return SiteWeights(v[: len(self.real)], v[len(self.real) :], pi, isinstance(self.kind, Softmax))

    def waste(self, pi: SiteWeights) -> Scalar:
        return self.kind.waste(pi.pi) * len(pi.slots) * jax.lax.stop_gradient(pi.slots.max())
