"""Entropic transport from rows to weighted sites, whose weights bind only softly."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Array
from jalbounds.core.transport.sinkhorn import relaxed_potential

_LEAST_WEIGHT = 1e-12


def relaxed_transport(
    cost: jax.Array,
    weights: Array,
    epsilon: float,
    relaxation: float,
    iterations: int,
    p: jax.Array | None = None,
) -> jax.Array:
    """`min ⟨π, cost⟩ + ε·KL(π ‖ p⊗weights) + relaxation·KL(π's column sums ‖ weights)`.

    The rows of π sum to `p`, by default equal. The result is the value of a feasible plan, so a solve that
    has not converged only makes it too high. The gradient holds the plan fixed, as at an optimum.
    """
    p = jnp.full(len(cost), 1 / len(cost)) if p is None else p
    log_weights = jnp.log(weights + _LEAST_WEIGHT)[None, :]
    logits = jax.lax.stop_gradient(log_weights - cost / epsilon)
    a, b = jax.lax.stop_gradient((p, jnp.asarray(weights)))
    potential = relaxed_potential(logits, a, b, relaxation / epsilon, iterations)
    log_shares = jax.nn.log_softmax(logits + potential[None, :])
    plan = p[:, None] * jnp.exp(log_shares)
    loads = plan.sum(0)
    entropy = jnp.sum(plan * log_shares) - jnp.sum(loads * log_weights[0])
    misplaced = jnp.sum(jax.scipy.special.xlogy(loads, loads) - loads * log_weights[0])
    return jnp.sum(plan * cost) + epsilon * entropy + relaxation * misplaced
