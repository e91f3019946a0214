"""Projected gradient descent inside a hypothesis class."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jalbounds.checks import poison
from jalbounds.models.losses import ClippedHinge
from jalbounds.models.setting import Setting
from jalbounds.numerics import as_float, safe_norm
from jalbounds.pytrees import Params


def gradient_mapping(project: Callable[[Params], Params], params: Params, gradient: Params) -> Params:
    """`params − project(params − gradient)`: the gradient without the part that pushes out of the class.

    It vanishes at a constrained minimum. Given the plain gradient, an optimiser that rescales each
    entry, such as Adam, would settle at the wrong point of the boundary.
    """
    moved = jax.tree.map(jnp.subtract, params, gradient)
    return jax.tree.map(lambda slope, free, held: slope + (free - held), gradient, moved, project(moved))


def descend(setting: Setting, objective: Callable[[Params], jax.Array], params: Params, steps: int) -> Params:
    """The best parameters met while minimising `objective` over the class."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, steps, alpha=0.003))
    # Adam moves each entry by about its rate, so rates follow the size of each leaf's ball.
    reach = setting.project(jax.tree.map(lambda leaf: jnp.full_like(leaf, 1e4), params))
    rates = jax.tree.map(
        lambda leaf: jnp.where(leaf.min() < 1e4, safe_norm(leaf) / leaf.size**0.5, 0.1), reach
    )

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        params, state, best, lowest = carry
        value, gradient = jax.value_and_grad(objective)(params)
        best = optax.tree.where(value < lowest, params, best)
        updates, state = optimiser.update(gradient_mapping(setting.project, params, gradient), state)
        params = setting.project(optax.apply_updates(params, jax.tree.map(jnp.multiply, updates, rates)))
        return (params, state, best, jnp.minimum(value, lowest)), None

    start = (params, optimiser.init(params), params, jnp.asarray(jnp.inf, float))
    return jax.lax.scan(step, start, length=steps + 1)[0][2]


def fit(setting: Setting, x: Any, y: Any, weights: Any = None, *, key: jax.Array, steps: int = 300) -> Params:
    """Minimise the empirical risk over the class. `y` is read only where `weights` (or a mask) is positive.

    A clipped loss is fitted without its clip, which leaves no gradient on the rows that are wrong.
    """
    valid, weights = setting.check_weighted(x, y, weights)
    if isinstance(setting.loss, ClippedHinge):
        setting = dataclasses.replace(setting, loss=setting.loss.loss)
    return poison(_fit(setting, key, as_float(x), as_float(y), as_float(weights), steps), valid)


@functools.partial(jax.jit, static_argnames="steps")
def _fit(
    setting: Setting, key: jax.Array, x: jax.Array, y: jax.Array, weights: jax.Array, steps: int
) -> Params:
    y = jnp.where(weights > 0, y, 0.0)
    weights = weights / weights.sum()
    return descend(
        setting,
        lambda params: jnp.sum(weights * setting.losses(params, x, y)),
        setting.init(key, x.shape[1]),
        steps,
    )
