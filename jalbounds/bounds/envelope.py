"""Bounds that hold with certainty when each row has one fixed label, however the rows were picked."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.certify.certificate import Bound
from jalbounds.certify.premises import design_premise, stated, unproved, verdict
from jalbounds.certify.refute import smoothness_premises
from jalbounds.checks import (
    as_array,
    check_length,
    check_points,
    check_positive,
    is_concrete,
    poison,
    require,
    widen,
)
from jalbounds.models.losses import Absolute, Loss
from jalbounds.numerics import as_float
from jalbounds.pytrees import Scalar
from jalbounds.terms.labelled import Labelled, check_smoothness, gather, rounding
from jalbounds.transport.blocks import map_rows
from jalbounds.transport.distances import cast_clouds, distances, underflow


def envelope_bound(
    predictions: Any,
    x: Any,
    y: Any,
    labelled: Any,
    *,
    label_smoothness: Any,
    y_max: Scalar,
    loss: Loss | None = None,
) -> Bound:
    """Bound any model's mean loss on a pool whose labels come from a noise-free, λ-Lipschitz function.

    An unknown label lies within ±`y_max`, and between max_j (y_j − λ_i·d_ij) and min_j (y_j + λ_i·d_ij).
    `shift` adds up the worst loss in those intervals, and `risk` the losses on the labelled rows, both over
    n. The `loss` must be convex in the label; by default it is the absolute error.

    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], np.array([0, np.nan, np.nan, 1])
    >>> b = envelope_bound([0, 0.3, 0.7, 1], x, y, ~np.isnan(y), label_smoothness=0.5, y_max=1.0)
    >>> round(float(b.total), 3), b.guarantee
    (0.15, 'conditional')
    """
    valid = check_points("x", x) & check_positive("y_max", y_max) & check_smoothness(label_smoothness, len(x))
    predictions, y, labelled, y_max = as_array(predictions), as_array(y), as_array(labelled), widen(y_max)
    for name, values in (("predictions", predictions), ("y", y), ("labelled", labelled)):
        check_length(name, values, len(x))
    require(labelled.dtype == bool, f"labelled must be a boolean mask, got dtype {labelled.dtype}")
    valid &= require((abs(predictions) < np.inf).all(), "predictions must be finite")
    valid &= require(
        ((abs(y) <= as_array(y_max) * (1 + 1e-6)) | ~labelled).all(),
        lambda: f"a label is NaN or outside the range y_max = {y_max}",
    )
    sample, usable = gather(y, labelled)
    loss = Absolute() if loss is None else loss
    points, _, moved, _ = cast_clouds(x, x)
    risk, shift, overlap = _envelope(
        loss, as_float(predictions), points, moved, sample, as_float(label_smoothness), y_max
    )
    premises = [design_premise("noise-free", ["noise-free"]), stated("the labels lie within their range")]
    premises += smoothness_premises(x, sample, label_smoothness, fixed=True, classes=False, y_max=y_max)
    if not is_concrete(overlap):
        valid &= overlap >= 0
    elif overlap < 0:
        premises.append(unproved("label_smoothness is refuted: it leaves some row no possible label"))
    zero = jnp.zeros_like(risk)
    guess = loss(jnp.zeros(2), jnp.array([-1.0, 1.0]) * y_max).max()
    return poison(Bound(risk, shift, zero, zero, trivial=guess, **verdict(premises)), valid & usable)


def largest_extension(x: jax.Array, sample: Labelled, values: jax.Array, slope: jax.Array) -> jax.Array:
    """min_j (values_j + slope_i·d_ij) for each pool row i, and for each column of `values`.

    It is infinite where the slope is.
    """
    slope, sites = jnp.broadcast_to(slope, (len(x),)), x[sample.sites]
    values = jnp.where(sample.real[:, None], values, jnp.inf)

    def extend(rows: tuple[jax.Array, jax.Array]) -> jax.Array:
        climb = rows[1][:, None] * distances(rows[0], sites)
        return jnp.stack([jnp.min(climb + column[None, :], axis=1) for column in values.T], axis=1)

    free = jnp.isinf(slope)
    return jnp.where(free[:, None], jnp.inf, map_rows(extend, (x, jnp.where(free, 0.0, slope)), len(sites)))


@jax.jit
def split_by_label(sample: Labelled, seen: jax.Array, worst: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The labelled rows' share of the pool's mean loss, and the others' share at their `worst`."""
    labelled = sample.on_pool(sample.counts, len(worst)) > 0
    return jnp.sum(jnp.where(sample.real, seen, 0.0)) / len(worst), jnp.where(labelled, 0.0, worst).mean()


@jax.jit
def _envelope(
    loss: Loss,
    predictions: jax.Array,
    x: jax.Array,
    moved: jax.Array | None,
    sample: Labelled,
    smoothness: jax.Array,
    y_max: Scalar,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    error = rounding(x.shape[1])
    cast = error * jnp.maximum(y_max, jnp.abs(predictions).max())
    closer = underflow(x) + (0.0 if moved is None else 2 * moved.max())
    slack = cast + closer * jnp.where(jnp.isinf(smoothness), 0.0, smoothness).max()
    ends = largest_extension(x, sample, jnp.stack([sample.y, -sample.y], axis=1), smoothness * (1 + error))
    high, low = jnp.minimum(ends[:, 0], y_max) + slack, -jnp.minimum(ends[:, 1], y_max) - slack
    worst = jnp.maximum(loss(predictions, low), loss(predictions, high))
    seen = jnp.maximum(*(loss(predictions[sample.sites], sample.y + off) for off in (-cast, cast)))
    risk, shift = split_by_label(sample, seen, worst)
    return risk, shift + error * (risk + shift), jnp.min(high - low)
