"""L-BFGS that evaluates the objective once in a step, and backtracks by further steps.

With optax's line search a program holds the objective twice, and takes more than twice as long to compile.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jalbounds.core.pytrees import Tree

_MEMORY, _LONGEST_MOVE, _SHRINKING, _SUFFICIENT = 30, 2.0, 0.3, 1e-4


class Search(NamedTuple):
    """The lowest point so far, and the line along which the next is sought. Arrays are flat."""

    point: jax.Array
    value: jax.Array
    slopes: jax.Array
    move: jax.Array
    memory: Any


def quasi_newton() -> optax.GradientTransformationExtraArgs:
    """An optax optimiser, whose `update` needs the objective's `value`. A NaN counts as too long a step."""
    directions = optax.scale_by_lbfgs(_MEMORY)

    def init(variables: Tree) -> Search:
        point = ravel_pytree(variables)[0]
        return Search(point, jnp.full((), jnp.inf, point.dtype), 0 * point, 0 * point, directions.init(point))

    def update(
        gradient: Tree, last: Search, variables: Tree, *, value: jax.Array, **_: Any
    ) -> tuple[Tree, Search]:
        (point, unravel), slopes = ravel_pytree(variables), ravel_pytree(gradient)[0]
        is_lower = (value <= last.value + _SUFFICIENT * last.slopes @ last.move) & jnp.isfinite(slopes).all()
        # Where the objective curves down, the memory is told of a slight curve up, or it would point uphill.
        curve = (slopes - last.slopes) @ last.move
        lacking = jnp.maximum(-0.1 * last.slopes @ last.move - curve, 0.0) * (curve <= 0)
        earlier = last.slopes - lacking * last.move / jnp.maximum(last.move @ last.move, 1e-30)
        uphill, memory = directions.update(slopes, last.memory._replace(updates=earlier), point)
        move = -uphill * jnp.minimum(1.0, _LONGEST_MOVE / jnp.maximum(jnp.abs(uphill).max(), 1e-30))
        options = Search(point, value, slopes, move, memory), last._replace(move=_SHRINKING * last.move)
        now = jax.tree.map(lambda on, back: jnp.where(is_lower, on, back), *options)
        return unravel(now.point + now.move - point), now

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]
