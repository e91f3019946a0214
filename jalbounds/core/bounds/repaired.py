"""Corrected bounds over a whole class, one for each way of picking rows. docs/proofs.md proves them."""

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.envelope import largest_extension, split_by_label
from jalbounds.core.ipm.measures import Measure, Repaired, pool_shift
from jalbounds.core.models.setting import RADIUS_TOLERANCE, Setting, loss_shape
from jalbounds.core.numerics import as_float, normalise, rounding_error, safe_norm
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.terms.complexity import Complexity, expected_rademacher
from jalbounds.core.terms.concentration import mcdiarmid
from jalbounds.core.terms.labelled import Labelled
from jalbounds.core.terms.rademacher import jensen_bound
from jalbounds.core.terms.risk import labelled_risk
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.distances import underflow
from jalbounds.core.transport.kantorovich import cheapest_sites


def sampled_bound(
    setting: Setting,
    params: Params,
    x: jax.Array,
    seen: Labelled,
    q: Array | None,
    delta: Scalar,
    ipm: Measure,
    rad: Complexity | None,
) -> Terms:
    """R̂ + shift(p, q) + 2·E Rad + k·√(log(1/δ)/2m), for m draws from q, or from p if q is None.

    With `rad`, Rad on the sample replaces its mean. That doubles the effect of one draw, and the last term.
    """
    m, k = seen.counts.sum(), loss_shape(setting, params, x).range
    complexity = rad(setting, x, seen, seen.counts / m) if rad else expected_rademacher(setting, x, q, m)
    deviation = mcdiarmid((k if rad is None else 2 * k) / jnp.sqrt(m), delta)
    under_q = Terms(labelled_risk(setting, params, x, seen, seen.counts), 0.0, 2 * complexity, deviation)
    return under_q if q is None else _shifted(under_q, setting, params, x, q, ipm)


def chosen_bound(
    setting: Setting,
    params: Params,
    x: jax.Array,
    seen: Labelled,
    v: Array | None,
    delta: Scalar,
    ipm: Measure,
    rad: Complexity,
) -> Terms:
    """Σ v_j·ℓ_j + shift(p, v) + 2·Rad_v + k·‖v‖·√(log(1/δ)/2), for rows and weights fixed beforehand.

    Without `v`, each labelled row weighs as much as the part of the pool that is nearest to it.
    """
    k, shift = loss_shape(setting, params, x).range, None
    if v is None:
        assert isinstance(ipm, Repaired)
        loss = loss_shape(setting, params, x, fitted=True)
        shift, v = cheapest_sites(x, jnp.ones(len(x)), seen.sites, seen.real, ipm.slope(loss), loss.range)
        # With no geometry all weights give the same shift, and uniform ones have the least variance.
        v = jnp.where(jnp.isinf(ipm.smoothness).all(), normalise(seen.counts, len(v)), v)
    risk, deviation = labelled_risk(setting, params, x, seen, v), mcdiarmid(k * safe_norm(as_float(v)), delta)
    under_v = Terms(risk, 0.0, 2 * rad(setting, x, seen, v), deviation)
    if shift is None:
        return _shifted(under_v, setting, params, x, seen.on_pool(v, len(x)), ipm)
    return under_v.plus(shift=shift)


def noise_free_bound(
    setting: Setting, params: Params, x: jax.Array, seen: Labelled, v: Array | None, ipm: Measure
) -> Terms:
    """Σ v_j·ℓ_j + shift(p, v), with certainty, if each row has one fixed label.

    Without `v`, each unlabelled row i counts as min(k, min_j (ℓ_j + c_ij)).
    """
    if v is not None:
        under_v = Terms(labelled_risk(setting, params, x, seen, v), 0.0, 0.0, 0.0)
        return _shifted(under_v, setting, params, x, seen.on_pool(v, len(x)), ipm)
    assert isinstance(ipm, Repaired)
    loss, losses = loss_shape(setting, params, x, fitted=True), setting.losses(params, x[seen.sites], seen.y)
    worst = jnp.broadcast_to(loss.range, (len(x),))
    if not ipm.assumes_nothing:
        worst = jnp.minimum(worst, largest_extension(x, seen, losses[:, None], ipm.slope(loss))[:, 0])
    return split_by_label(seen, losses, worst)


def on_population(terms: Terms, setting: Setting, x: jax.Array, delta: Scalar) -> Terms:
    """From an i.i.d. pool to its population, add 2·Rad_n + 2k·√(log(1/δ)/2n)."""
    n, k = len(x), loss_shape(setting, None, x).range
    complexity = 2 * jensen_bound(setting, x, jnp.full(n, 1 / n**2), 1.0)
    return terms.plus(complexity=complexity, confidence=mcdiarmid(2 * k / n**0.5, delta))


def rounded_up(terms: Terms, setting: Setting, params: Params, x: jax.Array, smoothness: Array) -> Terms:
    """Allow for rounding in the losses and the rows, and for norms that just exceed their radii."""
    k, loss = loss_shape(setting, params, x).range, loss_shape(setting, params, x, fitted=True)
    in_losses = rounding_error(x.shape[1]) * (k + loss.lipschitz * setting.x_max)
    # Rounding can bring two rows closer than they are, which a steep λ magnifies.
    steepest = jnp.where(jnp.isinf(smoothness), 0.0, smoothness).max()
    in_rows = loss.label_gap * steepest * (setting.x_max * jnp.finfo(x.dtype).eps + underflow(x))
    terms = terms.plus(confidence=in_losses + jnp.minimum(k, in_rows))
    return terms.plus(confidence=10 * RADIUS_TOLERANCE * (terms.shift + terms.complexity + terms.confidence))


def _shifted(under_q: Terms, setting: Setting, params: Params, x: jax.Array, q: Array, ipm: Measure) -> Terms:
    loss = loss_shape(setting, params, x, fitted=True)
    return under_q.plus(shift=pool_shift(ipm, x, q, loss, under_q.total))
