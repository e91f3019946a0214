"""Site potentials from ott-jax's Sinkhorn solver."""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Scalar

Solver = Callable
"""An ott `Sinkhorn`."""


def _ott() -> ModuleType:
    # Imported late because ott loads matplotlib and flax, and quietly because jaxopt is deprecated.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        import ott
    return ott


@functools.cache
def sinkhorn_solver(**options: float) -> Solver:
    """ott's log-domain Sinkhorn. It is kept, since each new one would compile its caller again."""
    return _ott().solvers.linear.sinkhorn.Sinkhorn(**options)


def cost_scales(matrix: jax.Array, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean cost to the nearest site and to a random one. Neither is ever 0."""
    mass = jnp.maximum(a.sum(), jnp.finfo(a.dtype).tiny)
    independent = jnp.sum(a * matmul(matrix, b)) / mass
    independent = jnp.where(independent > 0, independent, 1.0)
    nearest = jnp.sum(a * jnp.where(b[None, :] > 0, matrix, jnp.inf).min(1)) / mass
    return jnp.maximum(nearest, 0.01 * independent), independent


def sinkhorn_potential(
    solver: Solver,
    matrix: jax.Array,
    a: jax.Array,
    b: jax.Array,
    epsilon: Scalar,
    start: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The sites' potential, centred and finite, and the number of iterations."""
    ott = _ott()
    geometry = ott.geometry.geometry.Geometry(cost_matrix=matrix, epsilon=epsilon)
    initial = None
    if start is not None:
        start = jnp.where(b > 0, start, -jnp.inf)
        soft_minimum = -epsilon * jax.nn.logsumexp((start[None, :] - matrix) / epsilon, axis=1)
        initial = (soft_minimum + epsilon * jnp.log(a), start)
    # ott broadcasts across ranks, which a user's strict setting would refuse.
    with jax.numpy_rank_promotion("allow"):
        output = solver(ott.problems.linear.linear_problem.LinearProblem(geometry, a, b), init=initial)
    potential = jnp.where(jnp.isfinite(output.g), output.g, 0.0)
    return potential - jnp.sum(b * potential), jnp.asarray(output.n_iters, int)
