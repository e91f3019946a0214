"""The confidence term: how far a sample's mean can deviate by chance."""

import jax
import jax.numpy as jnp

from jalbounds.core.checks import check_delta, check_positive, checked, widen
from jalbounds.core.pytrees import Scalar


@checked
def confidence(m: Scalar, *, delta: Scalar = 0.05, max_loss: Scalar = 1.0, factor: Scalar = 4.0) -> jax.Array:
    """The paper's confidence term, `factor·max_loss·sqrt(2·log(4/δ) / m)`.

    Args:
        m, delta, max_loss: the number of labels, the chance of failure, and the loss's range.
        factor: the paper leaves it open; 4 is the constant of the theorem that it cites.
    Returns: the term, in units of the loss.
    Raises: ValueError for a `delta` outside 0 to 1, or another argument that is not positive.

    >>> round(float(confidence(300)), 3)
    0.684
    """
    check_delta(delta)
    check_positive("m, the number of labels,", m)
    check_positive("max_loss", max_loss, allow_zero=True)
    check_positive("factor", factor)
    m, delta, max_loss, factor = map(widen, (m, delta, max_loss, factor))
    return factor * max_loss * jnp.sqrt(2 * jnp.log(4 / delta) / m)


def mcdiarmid(spread: Scalar, delta: Scalar) -> jax.Array:
    """spread·√(log(1/δ)/2), where spread² adds up the squares of what each row can change."""
    return spread * jnp.sqrt(-jnp.log(delta) / 2)
