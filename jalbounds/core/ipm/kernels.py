"""Kernels, as far as the Rademacher term needs them, and the maximum mean discrepancy."""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import check_points, check_positive, check_weights, checked
from jalbounds.core.numerics import heaviest, matmul, normalise, safe_sqrt
from jalbounds.core.pytrees import ArrayLike, Scalar, pytree
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.distances import cast_clouds, distances, magnified


class Kernel(Protocol):
    """An inner product `k(x, z) = φ(x)·φ(z)` of features."""

    def diagonal(self, x: jax.Array) -> jax.Array:
        """`‖φ(x_j)‖²` for each row."""
        ...

    def squared_norm(self, x: jax.Array, coefficients: jax.Array) -> jax.Array:
        """`‖Σ_j c_j·φ(x_j)‖²` for coefficients of shape `(len(x),)`."""
        ...


@pytree
class LinearKernel:
    """`x·z + offset`."""

    offset: Scalar = 0.0

    def diagonal(self, x: jax.Array) -> jax.Array:
        return jnp.sum(x**2, 1) + self.offset

    def squared_norm(self, x: jax.Array, coefficients: jax.Array) -> jax.Array:
        return jnp.sum(matmul(coefficients, x) ** 2) + self.offset * coefficients.sum() ** 2


@pytree
class GaussianKernel:
    """`exp(−‖x − z‖² / 2·width²)`."""

    width: Scalar = 1.0

    def __call__(self, x: jax.Array, z: jax.Array, *, quick: bool = False) -> jax.Array:
        return jnp.exp(-0.5 * (distances(x, z, quick=quick) / self.width) ** 2)

    def diagonal(self, x: jax.Array) -> jax.Array:
        return jnp.ones(len(x))

    def squared_norm(self, x: jax.Array, coefficients: jax.Array) -> jax.Array:
        return jnp.sum(coefficients * map_rows(lambda rows: matmul(self(rows, x), coefficients), x, len(x)))


@checked
def mmd(
    x: ArrayLike,
    z: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    bandwidth: Scalar = 1.0,
) -> jax.Array:
    """`‖Σ a_i·φ(x_i) − Σ b_j·φ(z_j)‖` for the kernel `exp(−d² / 2·bandwidth²)`, in quadratic time.

    Args:
        x, z, a, b: two clouds and their weights, as in `kantorovich`.
        bandwidth: the kernel's width.
    Returns: the exact distance of the weighted clouds: not its square, and not the unbiased estimator.
    Raises: ValueError as `kantorovich` does, and for a bandwidth that is not positive.

    >>> round(float(mmd([[0.0]], [[100.0]])) ** 2, 4)
    2.0
    """
    check_points("x", x)
    check_points("z", z, np.shape(x)[1])
    check_positive("bandwidth", bandwidth)
    check_weights("a", a, len(x))
    check_weights("b", b, len(z))
    x, z, _, _ = cast_clouds(x, z, a, b)
    return _mmd(x, z, normalise(a, len(x)), normalise(b, len(z)), bandwidth)


@jax.jit
def _mmd(x: jax.Array, z: jax.Array, a: jax.Array, b: jax.Array, bandwidth: Scalar) -> jax.Array:
    x, z, factor = magnified(x, z, a, b)
    # Gradients of distances are measured from the first point, so that one must carry weight.
    points, signed = (jnp.roll(jnp.concatenate(parts), -heaviest(a), 0) for parts in ([x, z], [a, -b]))
    return safe_sqrt(GaussianKernel(bandwidth * factor).squared_norm(points, signed))
