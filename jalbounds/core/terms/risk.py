"""The empirical risk."""

import jax
import jax.numpy as jnp

from jalbounds.core.checks import checked
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, normalise
from jalbounds.core.pytrees import Array, ArrayLike, Params
from jalbounds.core.terms.labelled import Labelled


@checked
def empirical_risk(
    setting: Setting, params: Params, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
) -> jax.Array:
    """`Σ v_j·ℓ(y_j, h(x_j))`.

    Args:
        setting, params: the loss and the model `h`.
        x, y: the rows, `(n, d)`, and their labels, which are read only where the weight is positive.
        weights: normalised to `v`; a mask will do. Uniform by default.
    Returns: the weighted mean loss.
    Raises: ValueError for rows that are not finite, a label outside its range, or a negative weight.

    >>> import jalbounds as jb
    >>> params = {"w": jnp.ones(1), "b": 0.0}
    >>> float(empirical_risk(jb.setting("linear-l1"), params, [[1.0], [0.0]], [0.5, jnp.nan], [1, 0]))
    0.5
    """
    weights = setting.checked_weights(x, y, weights)
    return weighted_loss(setting, params, as_float(x), as_float(y), weights)


@jax.jit
def weighted_loss(
    setting: Setting, params: Params, x: jax.Array, y: jax.Array, weights: jax.Array
) -> jax.Array:
    """`empirical_risk` without its checks."""
    # Rows of weight 0 keep a label that they have, so that their weight has a true gradient.
    usable = jnp.isfinite(y) if setting.n_classes is None else (y >= 0) & (y < setting.n_classes)
    return jnp.sum(normalise(weights, len(x)) * setting.losses(params, x, jnp.where(usable, y, 0.0)))


def labelled_risk(setting: Setting, params: Params, x: jax.Array, seen: Labelled, v: Array) -> jax.Array:
    """R̂: the mean loss on the labelled rows of the pool `x`, with weights `v`."""
    return weighted_loss(setting, params, x[seen.sites], as_float(seen.y), as_float(v))
