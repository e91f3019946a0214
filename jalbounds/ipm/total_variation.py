"""The total-variation IPM."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.checks import check_weights, poison
from jalbounds.numerics import as_float, normalise


def total_variation(p: Any, q: Any) -> jax.Array:
    """`Σ|p_i − q_i|` after normalising both: from 0 to 2, twice the usual convention.

    >>> float(total_variation([1, 1], [1, 0]))
    1.0
    """
    valid = check_weights("p", p, np.size(p)) & check_weights("q", q, np.size(p))
    return poison(_total_variation(as_float(p), as_float(q)), valid)


@jax.jit
def _total_variation(p: jax.Array, q: jax.Array) -> jax.Array:
    return jnp.abs(normalise(p, len(p)) - normalise(q, len(q))).sum()
