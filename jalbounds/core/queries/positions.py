"""The query that is the points themselves."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import pytree, static
from jalbounds.core.queries.kinds import Query

# On a face of the cube the gradient vanishes, so no point starts quite there.
_INSIDE = 0.995


@pytree
class Positions(Query):
    """Points of the unit cube, `(1 + sin z)/2` of their logits `z`. An objective is given `(points, inputs)`.

    >>> Positions(2, 1)(jnp.zeros((2, 1))).tolist()
    [[0.5], [0.5]]
    """

    batch_size: int = static()
    inputs: int = static()

    def init(self, key: jax.Array) -> jax.Array:
        return self.at(jax.random.uniform(key, (self.batch_size, self.inputs)))

    def at(self, points: jax.Array) -> jax.Array:
        """Logits from which a descent starts at these points."""
        return jnp.arcsin(jnp.clip(2 * points - 1, -_INSIDE, _INSIDE))

    def __call__(self, logits: jax.Array) -> jax.Array:
        return (1 + jnp.sin(logits)) / 2

    def round(self, key: jax.Array, logits: jax.Array) -> jax.Array:
        """The points, which need no rounding."""
        return self(logits)
