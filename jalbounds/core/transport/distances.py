"""Euclidean distances that are right in float32 and differentiable at coincident points."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import is_concrete
from jalbounds.core.numerics import as_float, matmul
from jalbounds.core.pytrees import Array, ArrayLike

_FEW_FEATURES = 4


def squared_distances(x: jax.Array, z: jax.Array) -> jax.Array:
    """From the differences, so the error is relative to each distance wherever the points lie."""
    if x.shape[1] <= _FEW_FEATURES:
        return functools.reduce(jnp.add, ((x[:, k, None] - z[None, :, k]) ** 2 for k in range(x.shape[1])))
    return jnp.sum((x[:, None, :] - z[None, :, :]) ** 2, axis=-1)


def quick_squared_distances(x: jax.Array, z: jax.Array) -> jax.Array:
    """From one matrix product: several times faster, off by up to `quick_error`, and so perhaps below 0."""
    if x.shape[1] <= _FEW_FEATURES:
        return squared_distances(x, z)
    return matmul(as_row(x), as_site(z).T)


def as_row(x: Array) -> jax.Array:
    """With two more columns, so that its products with `as_site` are squared distances. That saves a pass."""
    return jnp.column_stack([x, jnp.sum(x**2, 1), jnp.ones(len(x), x.dtype)])


def as_site(z: Array) -> jax.Array:
    return jnp.column_stack([-2 * z, jnp.ones(len(z), z.dtype), jnp.sum(z**2, 1)])


def underflow(points: jax.Array) -> float:
    """The largest distance whose square can be rounded to 0."""
    return float(2 * points.shape[1] * jnp.finfo(points.dtype).tiny) ** 0.5


def quick_error(x: jax.Array, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each row of `x`, the worst error of its quick distances: in their squares, and on top of that."""
    unit = (1.5 * x.shape[1] + 4) * jnp.finfo(x.dtype).eps
    own, farthest = jnp.sum(x**2, 1), jnp.sum(z**2, 1).max()
    # A square is off by unit·(|x|² + |z|²), and |z|² ≤ 2|x|² + 2d², so a far site need not count in full.
    return unit * (own + jnp.minimum(2 * own, farthest)), 2 * unit * (jnp.sqrt(own) + jnp.sqrt(farthest))


@jax.custom_jvp
def _root(squared: jax.Array, x: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.maximum(squared, 0.0))


@_root.defjvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (squared, x, z), (_, dx, dz) = primals, tangents
    value = _root(squared, x, z)
    # (x - z)·(dx - dz) as products, which need no (rows, sites, features) array.
    x, z = x - z[:1], z - z[:1]
    along = jnp.sum(x * dx, 1)[:, None] + jnp.sum(z * dz, 1)[None, :] - matmul(x, dz.T) - matmul(dx, z.T)
    return value, along * jnp.where(value > 0, 1 / jnp.where(value > 0, value, 1.0), 0.0)


def distances(x: jax.Array, z: jax.Array, *, quick: bool | jax.Array = False) -> jax.Array:
    """The `(len(x), len(z))` matrix of distances. Coincident points have gradient 0."""
    fixed = jax.lax.stop_gradient((x, z))
    if isinstance(quick, bool):
        return _root((quick_squared_distances if quick else squared_distances)(*fixed), x, z)
    return _root(jax.lax.cond(quick, quick_squared_distances, squared_distances, *fixed), x, z)


def centred_on_host(x: ArrayLike, z: ArrayLike, a: ArrayLike | None, b: ArrayLike | None) -> list[np.ndarray]:
    """Both clouds in float64, centred as their weights say; neither if they are traced or need no cast.

    A common offset would use up float32's digits.
    """
    dtype = jnp.result_type(float)
    if not is_concrete(x, z) or all(getattr(cloud, "dtype", None) == dtype for cloud in (x, z)):
        return []
    x, z = (np.asarray(cloud, np.float64) for cloud in (x, z))
    if is_concrete(a) or is_concrete(b):
        cloud, weights = (z, b) if is_concrete(b) else (x, a)
        centre = np.average(cloud, axis=0, weights=None if weights is None else np.asarray(weights, float))
    else:
        # Any point may have weight 0. This centre makes no coordinate larger.
        centre = np.clip(0.0, np.minimum(x.min(0), z.min(0)), np.maximum(x.max(0), z.max(0)))
    return [cloud - centre for cloud in (x, z)]


def cast_clouds(x: ArrayLike, z: ArrayLike, a: ArrayLike | None = None, b: ArrayLike | None = None) -> tuple:
    """Both clouds in JAX's float type, `centred_on_host`, and how far the cast moved each of their points."""
    dtype, centred = jnp.result_type(float), centred_on_host(x, z, a, b)
    if not centred:
        return as_float(x), as_float(z), None, None
    cast = [cloud.astype(dtype) for cloud in centred]
    moved = [np.finfo(dtype).eps * np.sqrt(np.einsum("ij,ij->i", cloud, cloud)) for cloud in centred]
    return as_float(cast[0]), as_float(cast[1]), as_float(moved[0]), as_float(moved[1])


def magnified(x: jax.Array, z: jax.Array, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    """Both clouds times a power of two that keeps their squares from underflowing, and that factor."""
    precision = jnp.finfo(x.dtype)
    sizes = (jnp.where(w[:, None] > 0, jnp.abs(cloud), 0.0).max() for cloud, w in ((x, a), (z, b)))
    size = jax.lax.stop_gradient(jnp.maximum(*sizes))
    exponent = jnp.where(size < 1e-6, jnp.minimum(-jnp.frexp(size)[1], precision.maxexp * 3 // 4), 0)
    # Built from its bits, because a computed power need not be exact.
    bits = (exponent.astype(f"int{precision.bits}") + precision.maxexp - 1) << precision.nmant
    factor = jax.lax.bitcast_convert_type(bits, x.dtype)
    # Only points of weight 0 can reach this limit.
    limit = float(precision.max) ** 0.44
    return jnp.clip(x * factor, -limit, limit), jnp.clip(z * factor, -limit, limit), factor
