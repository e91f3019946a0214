"""Kernels, reduced to the two things that the bound needs of them."""

from typing import Protocol

import jax
import jax.numpy as jnp

from jalbounds.numerics import matmul
from jalbounds.pytrees import Scalar, pytree
from jalbounds.transport.blocks import map_rows
from jalbounds.transport.distances import distances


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
