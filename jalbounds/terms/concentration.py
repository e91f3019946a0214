"""The confidence term."""

import jax
import jax.numpy as jnp

from jalbounds.checks import check_delta, check_positive, poison, widen
from jalbounds.pytrees import Scalar


def confidence(m: Scalar, *, delta: Scalar = 0.05, max_loss: Scalar = 1.0, factor: Scalar = 4.0) -> jax.Array:
    """The paper's `c·sqrt(2·log(4/δ) / m)` for `m` labels, with `c = factor·max_loss`.

    The paper leaves `c` open; 4 times the loss's range is the constant of the theorem that it cites.

    >>> round(float(confidence(300)), 3)
    0.684
    """
    valid = check_delta(delta) & check_positive("m, the number of labels,", m)
    valid &= check_positive("max_loss", max_loss, allow_zero=True) & check_positive("factor", factor)
    m, delta, max_loss, factor = map(widen, (m, delta, max_loss, factor))
    return poison(factor * max_loss * jnp.sqrt(2 * jnp.log(4 / delta) / m), valid)
