"""Descend the local bound, a block at a time: first the kernel's parameters, then the query's chances."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.local import label_terms
from jalbounds.core.models.mixture import Mixture
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.optimize.descent import settle
from jalbounds.core.pytrees import Params, Scalar
from jalbounds.core.queries.chances import Chances
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.shifts.variance import Outlooks
from jalbounds.core.terms.terms import Terms

DELTA = 0.05
_KERNEL_STEPS, _QUERY_STEPS = 12, 16
_FOR_KERNEL = optax.adam(optax.linear_schedule(0.5, 0.0, _KERNEL_STEPS), b1=0.7, b2=0.9)
_FOR_QUERY = optax.sgd(4.0)


@jax.jit
def fit_kernel(kernel: Mixture, seen: Observed) -> Params:
    """The parameters that the labels support. The shift's gradient would make the model sure of itself."""

    def objective(params: Params, chances: None, key: jax.Array) -> Terms:
        known = Covariance.given(dataclasses.replace(kernel, params=params), seen.points, seen.real)
        return label_terms(known, seen, DELTA)

    return settle(objective, kernel.params, NoQuery(), _FOR_KERNEL, _KERNEL_STEPS).params


@functools.partial(jax.jit, static_argnames="room")
def fit_query(
    outlook: Outlooks, allowed: jax.Array, prices: jax.Array, count: Scalar, room: int
) -> tuple[jax.Array, jax.Array]:
    """Descend from equal chances. Returns a mask of the `count` candidates that they round to, and them.

    Rounding takes the rows in turn, each by its chance times the gain that is left to it.
    """
    query = Chances(allowed, room, prices, count)

    def objective(params: None, chances: jax.Array, key: jax.Array) -> Terms:
        return Terms(0.0, outlook.shift(chances), 0.0, 0.0)

    chances = query(settle(objective, None, query, _FOR_QUERY, _QUERY_STEPS).logits)
    # Rows that are much alike share one chance, and the largest chances could hold two of them.
    order, _ = outlook.in_turn(allowed, prices / jnp.maximum(jnp.nan_to_num(chances), 1e-20), room)
    return jnp.zeros_like(allowed).at[order].max((jnp.arange(room) < count) & (order >= 0)), chances
