"""The shift term: the repaired transport cost, and what any other measure needs assumed."""

from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.certify.premises import Premise, unconfirmable, unproved
from jalbounds.certify.refute import assumes_nothing
from jalbounds.checks import is_concrete
from jalbounds.ipm.measures import LossShape, Measure
from jalbounds.ipm.total_variation import total_variation
from jalbounds.numerics import as_float, normalise, support
from jalbounds.terms.labelled import Labelled, take
from jalbounds.transport.kantorovich import cheapest_sites, repaired_transport


def slope_of(loss: LossShape, smoothness: Any) -> jax.Array:
    """L_h + ρ_y·λ: how fast a row's mean loss can grow with distance. Infinite λ leaves gradients finite."""
    smoothness = as_float(smoothness)
    free = jnp.isinf(smoothness)
    return jnp.where(free, jnp.inf, loss.lipschitz + loss.label_gap * jnp.where(free, 0.0, smoothness))


def repaired_shift(x: jax.Array, q: Any, loss: LossShape, smoothness: Any) -> jax.Array:
    """The cheapest way to move the pool to `q` at the cost min(k, (L_h + ρ_y·λ_i)·d_ij)."""
    p = jnp.ones(len(x))
    without_geometry = loss.range / 2 * total_variation(p, q)
    if assumes_nothing(smoothness):
        return without_geometry
    sites, real = support(q > 0) if is_concrete(q) else (jnp.arange(len(x)), True)
    moved = repaired_transport(x, p, sites, take(q, sites) * real, slope_of(loss, smoothness), loss.range)
    return jnp.minimum(moved.upper, without_geometry)


def nearest_weights(
    x: jax.Array, sample: Labelled, loss: LossShape, smoothness: Any
) -> tuple[Any, jax.Array]:
    """The weights that make the repaired shift least, and that shift. They depend on distances only."""
    slope = slope_of(loss, smoothness)
    shift, v = cheapest_sites(x, jnp.ones(len(x)), sample.sites, sample.real, slope, loss.range)
    # With no geometry every choice costs the same, and even weights vary least.
    return jnp.where(jnp.isinf(slope).all(), normalise(sample.counts, len(v)), v), shift


def measure_premises(measure: Measure) -> list[Premise]:
    """What a bound rests on when `measure` gives its shift."""
    assumption = getattr(measure, "assumption", None)
    if assumption is not None:
        return [unconfirmable(assumption)]
    if measure.geometric:
        return [unproved("this shift treats the labels as if their distribution were the same at every row")]
    return []
