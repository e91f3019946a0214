"""Entropic transport from equally heavy rows to weighted sites, whose weights bind only softly."""

import jax
import jax.numpy as jnp

from jalbounds.core.pytrees import Array
from jalbounds.core.transport.sinkhorn import relaxed_potential

_LEAST_WEIGHT = 1e-12


def relaxed_transport(
    cost: jax.Array, weights: Array, epsilon: float, relaxation: float, iterations: int
) -> jax.Array:
    """`min ⟨π, cost⟩ + ε·KL(π ‖ p⊗weights) + relaxation·KL(π's column sums ‖ weights)`.

    The rows of π sum to their equal weights p. The result is the value of a feasible plan, so a solve that
    has not converged only makes it too high. The gradient holds the plan fixed, as at an optimum.
    """
    log_weights = jnp.log(weights + _LEAST_WEIGHT)[None, :]
    logits = jax.lax.stop_gradient(log_weights - cost / epsilon)
    potential = relaxed_potential(logits, jax.lax.stop_gradient(weights), relaxation / epsilon, iterations)
    log_shares = jax.nn.log_softmax(logits + potential[None, :])
    plan = jnp.exp(log_shares) / len(cost)
    loads = plan.sum(0)
    entropy = jnp.sum(plan * log_shares) - jnp.sum(loads * log_weights[0])
    misplaced = jnp.sum(jax.scipy.special.xlogy(loads, loads) - loads * log_weights[0])
    return jnp.sum(plan * cost) + epsilon * entropy + relaxation * misplaced
