"""Projected gradient descent inside a hypothesis class."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.checks import checked
from jalbounds.core.models.losses import ClippedHinge
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, safe_norm
from jalbounds.core.optimize.descent import init, step
from jalbounds.core.pytrees import ArrayLike, Params
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.terms.terms import Terms


def descend(setting: Setting, objective: Callable[[Params], jax.Array], params: Params, steps: int) -> Params:
    """The best parameters found while minimising `objective` over the class."""
    # Adam moves each entry by about its rate, so rates follow the size of each leaf's ball.
    edge = setting.project(jax.tree.map(lambda leaf: jnp.full_like(leaf, 1e4), params))
    rates = jax.tree.map(lambda far: jnp.where(far.min() < 1e4, safe_norm(far) / far.size**0.5, 0.1), edge)
    scaled = optax.stateless(lambda moves, _: optax.tree.mul(moves, {"params": rates, "query": None}))
    adam = optax.chain(optax.adam(optax.cosine_decay_schedule(0.3, steps, alpha=0.003)), scaled)

    def update(carry: tuple, _: None) -> tuple[tuple, None]:
        state, best, lowest = carry
        moved, terms = step(key, state, as_terms, NoQuery(), adam, project=setting.project)
        best = optax.tree.where(terms.risk < lowest, state.params, best)
        return (moved, best, jnp.minimum(terms.risk, lowest)), None

    key, as_terms = jax.random.key(0), lambda params, *_: Terms(objective(params), 0.0, 0.0, 0.0)
    start = init(key, params, NoQuery(), adam), params, jnp.asarray(jnp.inf, float)
    return jax.lax.scan(update, start, length=steps + 1)[0][1]


@checked
def fit(
    setting: Setting,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    key: jax.Array,
    steps: int = 300,
) -> Params:
    """Minimise `Σ v_j·ℓ(y_j, h(x_j))` over the class, by projected gradient descent.

    A clipped loss is fitted without its clip, which leaves no gradient on the rows that are wrong.

    Args:
        setting, x, y, weights: as in `empirical_risk`.
        key, steps: the random start, and how many steps to take from it.
    Returns: the best parameters that were found.
    Raises: ValueError as `empirical_risk` does.

    >>> import jalbounds as jb
    >>> params = fit(jb.setting("linear-l1"), [[1.0], [-1.0]], [0.5, -0.5], key=jax.random.key(0))
    >>> round(float(params["w"][0]), 2)
    0.5
    """
    weights = setting.checked_weights(x, y, weights)
    if isinstance(setting.loss, ClippedHinge):
        setting = dataclasses.replace(setting, loss=setting.loss.loss)
    return _fit(setting, key, as_float(x), as_float(y), weights, steps)


@functools.partial(jax.jit, static_argnames="steps")
def _fit(
    setting: Setting, key: jax.Array, x: jax.Array, y: jax.Array, weights: jax.Array, steps: int
) -> Params:
    start = setting.init(key, x.shape[1])
    y, v = jnp.where(weights > 0, y, 0.0), weights / weights.sum()
    return descend(setting, lambda params: jnp.sum(v * setting.losses(params, x, y)), start, steps)
