"""A weighted cloud in JAX's float type, with what the cast to that type would lose."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import as_array, is_concrete, namespace
from jalbounds.core.numerics import as_float, heaviest, row_hashes, safe_norm
from jalbounds.core.pytrees import Array, ArrayLike, pytree
from jalbounds.core.transport.distances import centred_on_host


@pytree
class Cloud:
    """`remainder` and `hashes` are set for points that had to be cast."""

    points: jax.Array
    weights: jax.Array | None
    counts: Array | None
    """Whole numbers in the exact ratios of the weights; all 0 if none were found."""
    remainder: jax.Array | None = None
    """What the cast took from each coordinate."""
    hashes: Array | None = None
    """Of the points as they came, because the cast can make different points equal."""


def as_clouds(x: ArrayLike, z: ArrayLike, a: ArrayLike | None, b: ArrayLike | None) -> list[Cloud]:
    """The clouds `x` and `z` with the weights `a` and `b`."""

    def cloud(points: ArrayLike, centred: np.ndarray | None, given: ArrayLike | None) -> Cloud:
        weights, counts = (None, None) if given is None else (as_float(given), _counts(as_array(given)))
        if centred is None and _loses_digits(points):
            # The other cloud is traced, so neither can be centred.
            centred = np.asarray(points, np.float64)
        if centred is None:
            return Cloud(as_float(points), weights, counts)
        cast = centred.astype(jnp.result_type(float))
        remainder = as_float((centred - cast).astype(cast.dtype))
        return Cloud(as_float(cast), weights, counts, remainder, row_hashes(np.asarray(points, np.float64)))

    return list(map(cloud, (x, z), centred_on_host(x, z, a, b) or (None, None), (a, b)))


def gathered(points: jax.Array, weights: jax.Array) -> jax.Array:
    """The points with those of weight 0 on the heaviest, where they widen no allowance for rounding."""
    return jnp.where(weights[:, None] > 0, points, jax.lax.stop_gradient(points[heaviest(weights)])[None, :])


def centred(cloud: Cloud, centres: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each point less its centre, and how far rounding moved them on average. The weights must sum to 1."""
    points, precision = cloud.points - centres, float(jnp.finfo(centres.dtype).eps)
    roundings = centres.any(1) + int(cloud.remainder is not None)
    moved = roundings * precision * safe_norm(points, 1)
    if cloud.remainder is not None:
        # The barrier keeps XLA from adding the remainder first.
        points = jax.lax.optimization_barrier(points) + cloud.remainder
        moved += 2 * max(precision**2, float(np.finfo(float).eps)) * safe_norm(cloud.points, 1)
    return points, jnp.sum(cloud.weights * moved)  # type: ignore[operator]


def _loses_digits(points: ArrayLike) -> bool:
    dtype = jnp.result_type(float)
    if not is_concrete(points) or getattr(points, "dtype", None) == dtype:
        return False
    return not np.array_equal(points, np.asarray(points, dtype))


def _counts(weights: Array) -> Array:
    xp, weights = namespace(weights), 1 * weights
    even = ((weights == 0) | (weights == weights.max())).all()
    whole = (weights % 1 == 0).all() & (1.0 * weights.max() < 2**30 // len(weights))
    return xp.where(even, weights > 0, xp.where(whole, weights, 0)).astype(np.uint32)
