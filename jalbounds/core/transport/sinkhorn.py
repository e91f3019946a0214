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
_LEAST_LOGIT = -50.0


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


def relaxed_potential(
    logits: jax.Array, a: jax.Array, b: jax.Array, stiffness: float, iterations: int
) -> jax.Array:
    """What to add to each column of `logits`, so that their softmax over sites is the relaxed plan.

    The rows weigh `a`. `stiffness` is the price of missing the sites' weights `b`, in units of `ε`.
    """
    ott = _ott()
    # Scaling the kernel takes one exponential for all iterations. The floor keeps every column above 0.
    kernel = jnp.exp(jnp.maximum(logits - logits.max(axis=1, keepdims=True), _LEAST_LOGIT))
    geometry = _fixed_kernel()(kernel_matrix=kernel, epsilon=1.0)
    problem = ott.problems.linear.linear_problem.LinearProblem(
        geometry, a, b, tau_b=stiffness / (1 + stiffness)
    )
    counts = dict.fromkeys(("inner_iterations", "min_iterations", "max_iterations"), iterations)
    with jax.numpy_rank_promotion("allow"):
        found = sinkhorn_solver(lse_mode=False, **counts)(problem).g
    return jnp.where(jnp.isfinite(found), found, 0.0)


@functools.cache
def _fixed_kernel() -> type:
    """ott's geometry raises its kernel to a power in every iteration, for a schedule of `ε`. We use none."""

    @jax.tree_util.register_pytree_node_class
    class FixedKernel(_ott().geometry.geometry.Geometry):  # type: ignore[misc]
        def apply_kernel(self, vec: jax.Array, eps: float | None = None, axis: int = 0) -> jax.Array:
            return matmul(self.kernel_matrix, vec) if axis else matmul(vec, self.kernel_matrix)

    return FixedKernel
