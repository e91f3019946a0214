"""The theorems' terms on a soft query, for descent. An unlabelled row counts with its worst loss."""

import functools
import math

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.pac_bayes import kl_bound, martingale_bound
from jalbounds.core.ipm.measures import LossShape
from jalbounds.core.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.core.models.setting import Setting, loss_shape
from jalbounds.core.numerics import safe_norm
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.shifts.soft import Move
from jalbounds.core.terms.complexity import soft_rademacher
from jalbounds.core.terms.concentration import mcdiarmid
from jalbounds.core.terms.terms import Terms


@pytree
class SoftTerms(Terms):
    trivial: Scalar
    memory: Tree
    """What the shift hands back, such as where its solver should start next time."""


def rademacher_objective(
    sites: Sites,
    shift: Move,
    params: Params,
    weights: SiteWeights,
    key: jax.Array,
    *,
    setting: Setting,
    delta: Scalar,
    n_signs: int,
    fitted: bool,
    minibatch: int | None = None,
) -> SoftTerms:
    """`chosen_bound`: Σ v·ℓ + shift(p, v) + 2·Rad_v + k·‖v‖·√(log(1/δ)/2)."""
    fixed = jax.lax.stop_gradient(params)
    # An unconstrained network would fit the labelled rows and make itself unsure of all others.
    judged = params if setting.has_constants(sites.x.shape[1]) else fixed
    worst = setting.worst_losses(judged, sites.candidate_x)
    losses = _labelled_losses(setting, params, sites, key, minibatch), worst
    loss = loss_shape(setting, params if fitted else fixed, sites.candidate_x, fitted=fitted)
    moved, v, memory = shift(weights, loss, weights.mean(*losses))
    complexity = 2 * soft_rademacher(setting, params, sites, v, key, n_signs)
    chance = mcdiarmid(loss_shape(setting, fixed, sites.candidate_x).range * safe_norm(v.v), delta)
    return SoftTerms(v.mean(*losses), moved, complexity, chance, loss.range, memory)


def pac_bayes_objective(
    sites: Sites,
    shift: Move,
    params: Params,
    weights: SiteWeights,
    key: jax.Array,
    *,
    setting: Setting,
    delta: Scalar,
    importance: jax.Array | None,
) -> SoftTerms:
    """`kl_bound` on the error rate of the linear classifier N(params, I), with the prior N(0, I).

    With `importance`, each pool row's p/q_t when it was drawn, it is `martingale_bound`.
    """
    errors = functools.partial(gibbs_losses, params["w"], bias=params.get("b"))
    every_label = jnp.arange(setting.n_classes or 0)[:, None].repeat(len(sites.candidates), axis=1)
    worst = jax.vmap(errors, (None, 0))(sites.candidate_x, every_label).max(0)
    ratios = jnp.ones(len(sites.rows)) if importance is None else importance[sites.rows]
    risk = weights.mean(errors(sites.x, sites.y) * ratios, worst)
    known = risk, gaussian_kl(params), sites.real.sum() + weights.in_use.sum(), delta
    largest = jnp.where(sites.real, ratios, 1.0).max(initial=1.0)
    terms = kl_bound(*known) if importance is None else martingale_bound(*known, largest)
    # The normal density's peak times the class's steepest score.
    steepest = loss_shape(setting, params, sites.candidate_x).lipschitz / math.sqrt(2 * math.pi)
    moved, _, memory = shift(weights, LossShape(steepest, 1.0, 1.0), risk)
    return SoftTerms(risk, moved, terms.complexity, terms.confidence, 1.0, memory)


def _labelled_losses(
    setting: Setting, params: Params, sites: Sites, key: jax.Array, minibatch: int | None
) -> jax.Array:
    """Each labelled row's loss or, from a random `minibatch` of them, numbers with those means."""
    if minibatch is None:
        return setting.losses(params, sites.x, sites.y)
    luck = jax.random.uniform(jax.random.fold_in(key, 1), sites.real.shape)
    rows = jax.lax.top_k(jnp.where(sites.real, luck, -1.0), minibatch)[1]
    losses = setting.losses(params, sites.x[rows], sites.y[rows])
    return jnp.zeros(len(luck)).at[rows].set(losses * jnp.maximum(sites.real.sum() / minibatch, 1.0))
