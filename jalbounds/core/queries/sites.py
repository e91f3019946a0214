"""A soft query together with the rows that are labelled already. Both are sites: places for weight."""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Scalar, pytree
from jalbounds.core.queries.kinds import Query, masked_softmax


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
    """A soft query: the weights `v` of the sites, which sum to 1, and what each slot holds."""

    labelled: jax.Array
    slots: jax.Array
    pi: jax.Array
    """`(slots, candidates)`. Each row sums to 1, or is 0 for a slot that is not in use."""

    @property
    def candidates(self) -> jax.Array:
        """The weight that the slots put on each candidate."""
        return matmul(self.slots, self.pi)

    @property
    def v(self) -> jax.Array:
        return jnp.concatenate([self.labelled, self.slots])

    @property
    def in_use(self) -> jax.Array:
        """Which slots hold a distribution."""
        return self.pi.sum(1) > 0

    def mean(self, on_labelled: jax.Array, on_candidates: jax.Array) -> jax.Array:
        return jnp.sum(self.labelled * on_labelled) + jnp.sum(self.candidates * on_candidates)


@pytree
class WithLabelled(Query):
    """Any `kind` of query, beside the labelled rows. Its logits are the kind's, and the sites' masses.

    Masses are logits of the labelled rows' weights and of a slot's. With None, all sites weigh the same.
    """

    kind: Query
    real: jax.Array

    def __call__(self, logits: tuple) -> SiteWeights:
        return self.weigh(self.kind(logits[0]), logits[1])

    def weigh(self, pi: jax.Array, masses: jax.Array | None) -> SiteWeights:
        present = jnp.concatenate([self.real, pi.sum(1) > 0])
        v = present / present.sum()
        if masses is not None:
            v = masked_softmax(jnp.pad(masses, (0, len(pi) - 1), "edge"), present)
        return SiteWeights(v[: len(self.real)], v[len(self.real) :], pi)

    def waste(self, pi: SiteWeights) -> Scalar:
        return self.kind.waste(pi.pi) * len(pi.slots) * jax.lax.stop_gradient(pi.slots.max())
