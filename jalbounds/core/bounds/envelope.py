"""Bounds that hold with certainty when each row has one fixed label, however the rows were picked."""

import jax
import jax.numpy as jnp

from jalbounds.core.models.losses import Loss
from jalbounds.core.numerics import as_float, rounding_error
from jalbounds.core.pytrees import Scalar
from jalbounds.core.terms.labelled import Labelled
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.distances import distances, underflow


@jax.jit
def envelope_terms(
    loss: Loss,
    predictions: jax.Array,
    x: jax.Array,
    seen: Labelled,
    smoothness: jax.Array,
    y_max: Scalar,
    moved: Scalar,
) -> tuple[Terms, jax.Array]:
    """The mean of each row's worst loss over the labels that λ allows, and the narrowest such interval.

    `moved` is the furthest that rounding has moved a row.
    """
    error = rounding_error(x.shape[1])
    cast = error * jnp.maximum(y_max, jnp.abs(predictions).max())
    slack = cast + (underflow(x) + 2 * moved) * jnp.where(jnp.isinf(smoothness), 0.0, smoothness).max()
    ends = largest_extension(x, seen, jnp.stack([seen.y, -seen.y], axis=1), smoothness * (1 + error))
    high, low = jnp.minimum(ends[:, 0], y_max) + slack, -jnp.minimum(ends[:, 1], y_max) - slack
    losses = jnp.maximum(*(loss(predictions[seen.sites], as_float(seen.y) + off) for off in (-cast, cast)))
    terms = split_by_label(seen, losses, jnp.maximum(loss(predictions, low), loss(predictions, high)))
    return terms.plus(shift=error * terms.total), jnp.min(high - low)


@jax.jit
def largest_extension(x: jax.Array, seen: Labelled, values: jax.Array, slope: jax.Array) -> jax.Array:
    """min_j (values_j + slope_i·d_ij) for each pool row i, and for each column of `values`.

    It is infinite where the slope is.
    """
    slope, sites = jnp.broadcast_to(slope, (len(x),)), x[seen.sites]
    values = jnp.where(seen.real[:, None], values, jnp.inf)

    def extend(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
        rise = rows[1][:, None] * distances(rows[0], sites)
        return jnp.stack([jnp.min(rise + column[None, :], axis=1) for column in values.T], axis=1)

    free = jnp.isinf(slope)
    return jnp.where(free[:, None], jnp.inf, map_rows(extend, (x, jnp.where(free, 0.0, slope)), len(sites)))


@jax.jit
def split_by_label(seen: Labelled, losses: jax.Array, worst: jax.Array) -> Terms:
    """The risk is the labelled rows' part of the pool's mean loss, and the shift the others' `worst`."""
    risk = jnp.sum(jnp.where(seen.real, losses, 0.0)) / len(worst)
    return Terms(risk, jnp.where(seen.on_pool(seen.counts, len(worst)) > 0, 0.0, worst).mean(), 0.0, 0.0)
