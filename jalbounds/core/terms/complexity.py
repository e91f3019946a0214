"""The Rademacher complexity as the theorems and the objectives take it. Their term is twice this."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.checks import namespace
from jalbounds.core.ipm.kernels import LinearKernel
from jalbounds.core.models.hypothesis import FeatureBall
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import as_float, matmul, normalise
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.terms import rademacher as rad
from jalbounds.core.terms.labelled import Labelled

Complexity = Callable[[Setting, jax.Array, Labelled, Array], jax.Array]
"""Rad_v, from the setting, the pool, its labelled rows and their weights v."""


def jensen_rademacher(setting: Setting, x: jax.Array, seen: Labelled, v: Array) -> jax.Array:
    """An upper bound that needs no labels and holds with certainty."""
    # Each of a row's c draws has a sign of its own, so together they weigh √c times one draw.
    # The other methods give them one sign, which can only raise the complexity.
    v = v / namespace(seen.counts).maximum(seen.counts, 1) ** 0.5
    return rad.jensen_bound(setting, x[seen.sites], v**2, v.sum())


def sampled_rademacher(key: jax.Array, delta: Scalar) -> Complexity:
    """An upper bound from random signs, which fails with probability `delta`."""
    return lambda setting, x, seen, v: rad.rademacher(setting, x[seen.sites], v, key=key, delta=delta).upper


def estimated_rademacher(key: jax.Array) -> Complexity:
    """The paper's own quantity, by gradient ascent. It tends to be too low."""
    return lambda setting, x, seen, v: jax.nn.relu(
        rad.rademacher_estimate(setting, x[seen.sites], seen.y, v, key=key).mean
    )


def expected_rademacher(setting: Setting, x: jax.Array, q: Array | None, m: Scalar) -> jax.Array:
    """E Rad over m draws from `q`. Jensen's bound is concave in the squared weights, whose mean is q/m."""
    root = jnp.sqrt(as_float(m))
    return rad.jensen_bound(setting, x, normalise(q, len(x)), root) / root


def soft_rademacher(
    setting: Setting, params: Params, sites: Sites, weights: SiteWeights, key: jax.Array, n_signs: int
) -> jax.Array:
    """The Monte-Carlo mean for a soft query. A cap at half the range would stop its gradient."""
    loss = setting.limits(jax.lax.stop_gradient(params), sites.candidate_x)[1]
    # If the class states no feature ball, every row adds the same to the complexity.
    unknown = FeatureBall(LinearKernel(), 0.0, loss.range / 2 / loss.score_lipschitz)
    ball = setting.hypothesis.feature_ball(sites.x.shape[1]) or unknown
    signs = rad.draw_signs(key, (n_signs, rad.score_count(setting), len(weights.v)))
    return rad.contraction(setting, loss.score_lipschitz) * _mean_supremum(ball, sites, weights, signs)


@jax.jit
def _mean_supremum(ball: FeatureBall, sites: Sites, weights: SiteWeights, signs: jax.Array) -> jax.Array:
    """The mean supremum over signs, in which a slot counts as the mean of its candidates' features.

    That mean is shorter than the features are, so spreading a slot would lower the complexity, though any
    one row that it rounds to would not. Adding the slot's variance back removes this false gain.
    """
    kernel, labelled = ball.kernel, len(weights.labelled)
    points = jnp.concatenate([sites.x, sites.candidate_x])
    second = matmul(weights.pi, kernel.diagonal(sites.candidate_x))
    of_mean = jax.vmap(lambda slot: kernel.squared_norm(sites.candidate_x, slot))(weights.pi)
    variance = jnp.sum(weights.slots**2 * (second - of_mean))
    moment = jnp.sum(weights.labelled**2 * kernel.diagonal(sites.x)) + jnp.sum(weights.slots**2 * second)

    def squared_norm(signed: jax.Array) -> jax.Array:
        coefficients = jnp.concatenate([signed[:labelled], matmul(signed[labelled:], weights.pi)])
        return kernel.squared_norm(points, coefficients) + variance

    signed = signs * weights.v[None, None, :]
    squared_norms, sums = jax.vmap(jax.vmap(squared_norm))(signed).sum(1), signed.sum(2)
    # The squares' true means are known. Matching them removes most of the noise from step to step.
    squared_norms *= _ratio(signs.shape[1] * moment, squared_norms.mean())
    sums *= jnp.sqrt(_ratio(jnp.sum(weights.v**2), jnp.mean(sums**2)))
    return jax.vmap(rad.supremum, (None, 0, 0, None))(ball, squared_norms, sums, moment).mean()


def _ratio(wanted: jax.Array, found: jax.Array) -> jax.Array:
    return jnp.where(found > 0, wanted / jnp.where(found > 0, found, 1.0), 1.0)
