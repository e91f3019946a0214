"""What the joint optimiser carries from step to step."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from jalbounds.optimize.pool_print import Fingerprint
from jalbounds.pytrees import Params, pytree, static
from jalbounds.queries.sites import Sites, SiteWeights, even_query, softmax


@pytree
class JointState:
    """The model (`params`) and the soft query (`q`, `slots`). The other fields are the optimiser's own."""

    params: Params
    logits: jax.Array
    """`(slots, candidates)`; the plain softmax has one row, which all its draws share."""
    masses: jax.Array | None
    """Where the shift does not set free weights: logits of the labelled rows' weights, then of a slot's."""
    optimizer_state: Any
    candidates: jax.Array
    """The shortlist, as positions in the pool."""
    allowed: jax.Array
    """Which candidates each row of `logits` may hold."""
    start: jax.Array | None
    """The greedy batch, if the slots began there."""
    sample_rows: jax.Array
    sample_weights: jax.Array
    potential: jax.Array | None
    key: jax.Array
    steps: jax.Array
    batch_size: int = static()
    pool_size: int = static()
    features: int = static()
    capacity: int = static()
    """How many labelled rows there is room for."""
    pool: Fingerprint | None = None
    """Recognises the rows that `init` saw."""

    @property
    def q(self) -> jax.Array:
        """The soft query distribution over the pool: the mean of the slots. It is 0 on labelled rows."""
        mass = softmax(self.logits, self.allowed).sum(0)
        return jnp.zeros(self.pool_size).at[self.candidates].add(mass / mass.sum())

    @property
    def slots(self) -> jax.Array:
        """`(batch_size, pool rows)`: each slot's own distribution."""
        return jnp.zeros((self.batch_size, self.pool_size)).at[:, self.candidates].add(self._pi())

    @property
    def variables(self) -> dict[str, Any]:
        """What the optax optimiser moves, as it sees them."""
        return {"params": self.params, "query": (self.logits, self.masses)}

    def with_variables(self, variables: Any) -> Self:
        logits, masses = variables["query"]
        return dataclasses.replace(self, params=variables["params"], logits=logits, masses=masses)

    def query(self, sites: Sites, pi: jax.Array | None = None) -> SiteWeights:
        """The sites' weights for the slots `pi`, by default those that the logits stand for."""
        query = even_query(sites, self._pi() if pi is None else pi)
        if self.masses is None:
            return query
        v = softmax(jnp.pad(self.masses, (0, len(query.slots) - 1), "edge"), query.v > 0)
        return SiteWeights(v[: self.capacity], v[self.capacity :], query.pi)

    def _pi(self) -> jax.Array:
        return jnp.broadcast_to(softmax(self.logits, self.allowed), (self.batch_size, len(self.candidates)))


def leaning_logits(batch: jax.Array, allowed: jax.Array, lean: float) -> jax.Array:
    """Logits that give each slot's candidate in `batch` the share `lean`, and the others equal shares."""
    others = jnp.maximum(allowed.sum(1, keepdims=True) - 1, 1)
    return jax.nn.one_hot(batch, allowed.shape[1]) * jnp.log(others * lean / (1 - lean))
