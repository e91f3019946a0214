"""Kinds of soft query. Each turns free logits into a distribution over rows for every draw of a batch."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Scalar, Tree, pytree, static


class Query:
    """The base of a kind of soft query. A subclass defines `init` and `__call__`."""

    def init(self, key: jax.Array) -> Tree:
        """The logits to start from: whatever the optimiser should move."""
        raise NotImplementedError

    def __call__(self, logits: Tree) -> Tree:
        """What an objective is given. By convention `pi`, of shape `(draws, rows)`, whose rows sum to 1."""
        raise NotImplementedError

    def in_descent(self, logits: Tree) -> Tree:
        """The same values, as `step` differentiates them. A kind may give a better direction to descend."""
        return self(logits)

    def waste(self, pi: Tree) -> Scalar:
        """A penalty for labels that `pi` would waste. `step` adds this share of the objective to it."""
        return 0.0

    def round(self, key: jax.Array, logits: Tree) -> jax.Array:
        """A distinct row for each draw: by default its likeliest, or -1 if no row with any mass is left."""
        pi = self(logits)
        return distinct_choices(-pi, jnp.broadcast_to(pi.any(0), pi.shape))


class NoQuery(Query):
    """No query at all, for a descent of the model alone."""

    def init(self, key: jax.Array) -> None:
        return None

    def __call__(self, logits: None) -> None:
        return None


@pytree
class Slots(Query):
    """One softmax over the `allowed` rows for each of the batch's rows. Such a softmax is called a slot.

    >>> Slots(jnp.array([True, False, True]), 2).round(None, jnp.array([[0, 9, 1], [0, 9, 1]])).tolist()
    [2, 0]
    """

    allowed: jax.Array
    """A mask over the rows, or one for each slot."""
    batch_size: int = static()

    def init(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, self._mask.shape)

    def peaked_at(self, batch: jax.Array, share: float = 0.9) -> jax.Array:
        """Logits that give each slot's row in `batch` this share, and the other rows equal shares."""
        others = jnp.maximum(self._mask.sum(1, keepdims=True) - 1, 1)
        return jax.nn.one_hot(batch, self._mask.shape[1]) * jnp.log(others * share / (1 - share))

    def __call__(self, logits: jax.Array) -> jax.Array:
        return masked_softmax(logits, self._mask)

    def waste(self, pi: jax.Array) -> Scalar:
        """The expected number of pairs of slots on one row, as a share of the batch."""
        return (jnp.sum(pi.sum(0) ** 2) - jnp.sum(pi**2)) / 2 / self.batch_size

    def round(self, key: jax.Array, logits: jax.Array) -> jax.Array:
        return distinct_choices(-logits, self._mask)

    @property
    def _mask(self) -> jax.Array:
        return jnp.broadcast_to(self.allowed, (self.batch_size, self.allowed.shape[-1]))


@pytree
class Softmax(Query):
    """One softmax over the `allowed` rows for all draws, as in the paper. `round` draws from it.

    >>> Softmax(jnp.array([True, False, True]), 1)(jnp.zeros((1, 3))).tolist()
    [[0.5, 0.0, 0.5]]
    """

    allowed: jax.Array
    batch_size: int = static()

    def init(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (1, len(self.allowed)))

    def __call__(self, logits: jax.Array) -> jax.Array:
        return masked_softmax(logits, self.allowed[None, :]).repeat(self.batch_size, axis=0)

    def round(self, key: jax.Array, logits: jax.Array) -> jax.Array:
        noisy = logits + jax.random.gumbel(key, (self.batch_size, len(self.allowed)))
        return distinct_choices(-noisy, jnp.broadcast_to(self.allowed, noisy.shape))


def masked_softmax(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    """Over the allowed entries of the last axis; all 0 where there are none."""
    somewhere = allowed.any(-1, keepdims=True)
    return jax.nn.softmax(jnp.where(allowed | ~somewhere, logits, -jnp.inf)) * somewhere


def distinct_choices(costs: jax.Array, allowed: jax.Array) -> jax.Array:
    """Give each slot in turn its cheapest candidate that is still free; -1 if it has none, or only NaN."""

    def choose(free: jax.Array, slot: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        cost, open_ = slot[0], slot[1] & free & ~jnp.isnan(slot[0])
        best = jnp.where(open_.any(), jnp.where(open_, jnp.nan_to_num(cost), jnp.inf).argmin(), -1)
        return free & (jnp.arange(len(free)) != best), best

    return jax.lax.scan(choose, jnp.ones(costs.shape[1], bool), (costs, allowed))[1]
