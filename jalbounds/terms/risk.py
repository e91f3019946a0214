"""The empirical risk."""

from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.checks import poison
from jalbounds.models.setting import Setting
from jalbounds.numerics import as_float, normalise
from jalbounds.pytrees import Params


def empirical_risk(setting: Setting, params: Params, x: Any, y: Any, weights: Any = None) -> jax.Array:
    """`Σ v_j·ℓ(y_j, h(x_j))`, with `weights` (a mask will do) normalised to `v`.

    `y` is read only where the weight is positive.

    >>> import jalbounds as jb
    >>> params = {"w": jnp.ones(1), "b": 0.0}
    >>> float(empirical_risk(jb.setting("linear-l1"), params, [[1.0], [0.0]], [0.5, jnp.nan], [1, 0]))
    0.5
    """
    valid, weights = setting.check_weighted(x, y, weights)
    return poison(weighted_loss(setting, params, as_float(x), as_float(y), as_float(weights)), valid)


@jax.jit
def weighted_loss(
    setting: Setting, params: Params, x: jax.Array, y: jax.Array, weights: jax.Array
) -> jax.Array:
    """`empirical_risk` without its checks."""
    # Rows of weight 0 keep a label that they have, so that their weight has a true gradient.
    usable = jnp.isfinite(y) if setting.n_classes is None else (y >= 0) & (y < setting.n_classes)
    return jnp.sum(normalise(weights, len(x)) * setting.losses(params, x, jnp.where(usable, y, 0.0)))
