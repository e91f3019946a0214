"""Find the few columns of thousands that matter. A descent from equal scales would not see them."""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar

_PASSES, _FEW = 3, 0.1
_LEAST_LEAD = 5.0
"""In nats, beyond what the best of so many columns shows by chance."""
_LEFT_TO_OTHERS = 0.003
"""The least share of a squared distance that the columns keep which show nothing."""


def screened_scales(columns: Array, real: Array, targets: Array, free: Scalar) -> tuple[jax.Array, jax.Array]:
    """A log scale for each column, and whether a few columns hold most of what all of them show.

    A column shows something if it, or its size, follows the targets by more than chance allows among so many.
    Each pass looks at what the columns found so far leave of the targets.
    """
    columns, targets = jax.lax.stop_gradient((columns, targets))
    features, targets = _centred(jnp.hstack([columns, jnp.abs(columns)]), real), _centred(targets, real)
    sizes, total = jnp.sum(features**2, axis=0), jnp.maximum(jnp.sum(targets**2), 1e-30)
    features = features * jnp.where(sizes > 1e-6, jax.lax.rsqrt(sizes), 0.0)[None, :]
    live, width = jnp.maximum(jnp.sum(sizes > 1e-6), 2), columns.shape[1]

    def one_pass(left: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        slopes = matmul(left.T, features)
        explained, noise = jnp.sum(slopes**2, axis=0), jnp.sum(left**2) / jnp.maximum(real.sum(), 1)
        # By chance, this is χ² over its degrees of freedom. The test is Chernoff's bound on its tail.
        ratios = jnp.maximum(explained / jnp.maximum(noise, 1e-30), 1.0)
        leads = free * (ratios - 1 - jnp.log(ratios)) / 2 - jnp.log(live)
        shows = leads > 0
        # Columns that are alike overshoot together, so their sum gets one factor.
        fitted = matmul(features, (slopes * shows[None, :]).T)
        left -= fitted * jnp.sum(fitted * left) / jnp.maximum(jnp.sum(fitted**2), 1e-30)
        return left, ((explained - noise) * (sizes > 1e-6) / total, jnp.maximum(leads, 0.0))

    shares, leads = (part.reshape(-1, width) for part in jax.lax.scan(one_pass, targets, length=_PASSES)[1])
    # A column that only just shows may do so by chance.
    signals = jnp.max(shares * -jnp.expm1(-leads), axis=0)
    # On an embedding, every column shows a little. Two standard errors of that sum are put down to chance.
    others = jnp.sum(shares[0] * (signals == 0)) - 2 * jnp.sqrt(live / free) / jnp.maximum(real.sum(), 1)
    each = jnp.maximum(jnp.maximum(others, _LEFT_TO_OTHERS * signals.sum()), 1e-12) / width
    are_few = (leads.sum() > _LEAST_LEAD) & (jnp.count_nonzero(signals) < _FEW * width)
    return jnp.log(jnp.maximum(signals / each, 1.0)) / 2, are_few & (signals.sum() > 2 * others)


def _centred(values: Array, real: Array) -> jax.Array:
    counted = real[:, None]
    return (values - jnp.sum(values * counted, 0, keepdims=True) / jnp.maximum(real.sum(), 1)) * counted
