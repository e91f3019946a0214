"""Split a large batch's candidates into cells of near neighbours, so that each cell's matrices stay small."""

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul, safe_norm

_POWER_STEPS = 6


def into_cells(
    coordinates: jax.Array, candidates: jax.Array, real: jax.Array, cells: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `candidates` and their mask as `(cells, size)`, and each row's cell. `cells` is a power of two."""
    candidates, real, cell = candidates[None], real[None], jnp.zeros(len(coordinates), int)
    while len(candidates) < cells:
        halves, real, directions, cuts = jax.vmap(_halve)(coordinates[candidates], candidates, real)
        candidates, real = (part.reshape(2 * len(cuts), -1) for part in (halves, real))
        cell = 2 * cell + (jnp.sum(coordinates * directions[cell], axis=1) > cuts[cell])
    return candidates, real, cell


def _halve(places: jax.Array, candidates: jax.Array, real: jax.Array) -> tuple[jax.Array, ...]:
    """Cut across the real candidates' widest direction, so that each side has half of them."""
    count = real.sum()
    mean = jnp.sum(places * real[:, None], axis=0, keepdims=True) / jnp.maximum(count, 1)
    centred = (places - mean) * real[:, None]

    def power_step(_: int, direction: jax.Array) -> jax.Array:
        direction = matmul(matmul(centred, direction), centred)
        return direction / jnp.maximum(safe_norm(direction), 1e-30)

    direction = jax.lax.fori_loop(0, _POWER_STEPS, power_step, centred[jnp.abs(centred).sum(axis=1).argmax()])
    along = jnp.where(real, matmul(places, direction), jnp.inf)
    order, middle, half = jnp.argsort(along), (count + 1) // 2, jnp.arange(len(real) // 2)
    ranks, real = jnp.stack([half, middle + half]), jnp.stack([half < middle, middle + half < count])
    return candidates[order[ranks]], real, direction, (along[order[middle - 1]] + along[order[middle]]) / 2
