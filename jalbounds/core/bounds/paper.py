"""The two theorems of Menden, Saleh and Iske. Each bounds the pool's risk for every model of a class."""

import jax

from jalbounds.core.ipm.measures import Measure, pool_shift
from jalbounds.core.models.setting import Setting, loss_shape
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.terms.complexity import Complexity
from jalbounds.core.terms.concentration import confidence
from jalbounds.core.terms.labelled import Labelled
from jalbounds.core.terms.risk import labelled_risk
from jalbounds.core.terms.terms import Terms


def theorem_1(
    setting: Setting, params: Params, x: jax.Array, seen: Labelled, delta: Scalar, rad: Complexity
) -> Terms:
    """R ≤ R̂ + 2·Rad + 4k·√(2·log(4/δ)/m), for m uniform draws."""
    m, k = seen.counts.sum(), loss_shape(setting, params, x).range
    risk = labelled_risk(setting, params, x, seen, seen.counts)
    complexity = 2 * rad(setting, x, seen, seen.counts / m)
    return Terms(risk, 0.0, complexity, confidence(m, delta=delta, max_loss=k))


def theorem_2(
    setting: Setting,
    params: Params,
    x: jax.Array,
    seen: Labelled,
    q: Array,
    delta: Scalar,
    ipm: Measure,
    rad: Complexity,
) -> Terms:
    """R ≤ R̂ + constant·IPM(p, q) + 2·Rad + 4k·√(2·log(4/δ)/m), for m draws from q."""
    under_q = theorem_1(setting, params, x, seen, delta, rad)
    return under_q.plus(shift=pool_shift(ipm, x, q, loss_shape(setting, params, x), under_q.total))
