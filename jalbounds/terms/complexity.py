"""The complexity and confidence terms: how far the labelled rows can mislead about a whole class."""

from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.certify.premises import Premise, stated, unproved
from jalbounds.checks import namespace, require
from jalbounds.models.setting import Setting
from jalbounds.pytrees import Scalar
from jalbounds.terms.labelled import Labelled
from jalbounds.terms.rademacher import (
    closed_form_bound,
    contraction,
    jensen_supremum,
    rademacher,
    rademacher_estimate,
    score_count,
)

COMPLEXITIES = ("closed-form", "monte-carlo", "estimate")


def sample_complexity(
    setting: Setting, x: jax.Array, sample: Labelled, v: Any, *, method: str, key: Any, delta: Scalar | None
) -> tuple[jax.Array, Premise]:
    """2·Rad on the labelled rows with weights `v`. Only the Monte-Carlo bound spends `delta`."""
    points = x[sample.sites]
    if method == "closed-form":
        # Each of a row's c draws has a sign of its own, so together they weigh √c times one draw.
        # The other methods give them one sign, which can only raise the complexity.
        v = v / namespace(sample.counts).maximum(sample.counts, 1) ** 0.5
        return _closed_form(setting, points, v), stated("the class was fixed before the labels were seen")
    require(key is not None, f"the {method} complexity draws random signs, so it needs a key")
    if method == "estimate":
        estimate = rademacher_estimate(setting, points, sample.y, v, key=key).mean
        return 2 * jnp.maximum(estimate, 0.0), unproved("the complexity is an estimate that errs low")
    assert delta is not None
    upper = rademacher(setting, points, v, key=key, delta=delta).upper
    return 2 * upper, stated("the class and the key were fixed before the labels were seen")


@jax.jit
def expected_complexity(setting: Setting, x: jax.Array, q: jax.Array, m: Scalar) -> jax.Array:
    """2·E Rad over m draws from `q`. Jensen's bound is concave in the rows' second moment."""
    ball, loss = setting.hypothesis.feature_ball(x.shape[1]), setting.limits(None, x)[1]
    assert ball is not None
    moment = jnp.sum(q * ball.kernel.diagonal(x)) / (q.sum() * m)
    # The bound reads only the length of the weights, which is 1/√m.
    supremum = jensen_supremum(ball, score_count(setting), moment, jax.lax.rsqrt(jnp.asarray(m, float))[None])
    return jnp.minimum(2 * contraction(setting, loss.score_lipschitz) * supremum, loss.range)


def pool_complexity(setting: Setting, x: jax.Array) -> jax.Array:
    """2·Rad on the whole pool."""
    return _closed_form(setting, x, jnp.full(len(x), 1 / len(x)))


def mcdiarmid(spread: Scalar, delta: Scalar) -> jax.Array:
    """spread·√(log(1/δ)/2), where spread² adds up the squares of what each row can change."""
    return spread * jnp.sqrt(-jnp.log(delta) / 2)


@jax.jit
def _closed_form(setting: Setting, x: jax.Array, v: jax.Array) -> jax.Array:
    return 2 * closed_form_bound(setting, x, v)
