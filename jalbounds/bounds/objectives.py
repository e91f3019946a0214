"""The terms of the joint objective other than the shift."""

import math

import jax
import jax.numpy as jnp

from jalbounds.bounds.pac_bayes import adaptive_pac_bayes, pac_bayes
from jalbounds.ipm.kernels import LinearKernel
from jalbounds.ipm.measures import LossShape
from jalbounds.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.models.hypothesis import FeatureBall
from jalbounds.models.setting import Setting
from jalbounds.numerics import matmul, safe_norm
from jalbounds.pytrees import Params, Scalar, pytree, static
from jalbounds.queries.sites import Sites, SiteWeights, in_use
from jalbounds.terms.rademacher import contraction, draw_signs, score_count, supremum


class Objective:
    """Prices a model on a soft query. Subclasses are pytrees."""

    def project(self, params: Params) -> Params:
        """The nearest parameters that the objective allows."""
        return params

    def losses(self, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        """The loss on each labelled row, and each candidate's worst loss over labels."""
        raise NotImplementedError

    def shape(self, params: Params, sites: Sites) -> LossShape:
        """The constants that scale the shift."""
        raise NotImplementedError

    def penalties(
        self, params: Params, sites: Sites, query: SiteWeights, risk: jax.Array, key: jax.Array
    ) -> tuple[Scalar, Scalar]:
        """The complexity and the confidence term."""
        raise NotImplementedError


@pytree
class UniformConvergence(Objective):
    """Twice the Monte-Carlo Rademacher bound, and `k·‖v‖₂·sqrt(log(1/δ) / 2)`."""

    setting: Setting
    delta: Scalar
    n_signs: int = static()
    fitted: bool = static()
    """Scale the shift by the model's own constants, not by the class's."""

    def project(self, params: Params) -> Params:
        return self.setting.project(params)

    def losses(self, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        # An unconstrained network would fit the labelled rows and make itself unsure of all others.
        judged = params if self.setting.has_constants(sites.x.shape[1]) else jax.lax.stop_gradient(params)
        return self.setting.losses(params, sites.x, sites.y), self.setting.worst_losses(
            judged, sites.candidate_x
        )

    def shape(self, params: Params, sites: Sites) -> LossShape:
        params = params if self.fitted else jax.lax.stop_gradient(params)
        return self.setting.limits(params, sites.candidate_x, fitted=self.fitted)[0]

    def penalties(
        self, params: Params, sites: Sites, query: SiteWeights, risk: jax.Array, key: jax.Array
    ) -> tuple[Scalar, Scalar]:
        shape, loss = self.setting.limits(jax.lax.stop_gradient(params), sites.candidate_x)
        ball = self.setting.hypothesis.feature_ball(sites.x.shape[1])
        if ball is None:
            # Nothing says which rows add to this class's complexity, so all count alike.
            ball = FeatureBall(LinearKernel(), 0.0, shape.range / 2 / loss.score_lipschitz)
        signs = draw_signs(key, (self.n_signs, score_count(self.setting), len(query.v)))
        # The cap at half the range is left out, since it has no gradient.
        complexity = (
            2 * contraction(self.setting, loss.score_lipschitz) * _mean_supremum(ball, sites, query, signs)
        )
        return complexity, loss.range * safe_norm(query.v) * jnp.sqrt(jnp.log(1 / self.delta) / 2)


@pytree
class PacBayes(Objective):
    """The PAC-Bayes bound on the error rate of the linear classifier `N(params, I)`, prior `N(0, I)`."""

    setting: Setting
    delta: Scalar
    importance: jax.Array | None
    """For each pool row, `p/q_t` when it was drawn. With it, the form for adaptive draws is used."""

    def project(self, params: Params) -> Params:
        return self.setting.project(params)

    def losses(self, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        def errors(x: jax.Array, y: jax.Array) -> jax.Array:
            return gibbs_losses(params["w"], x, y, bias=params.get("b"))

        labels = jnp.arange(self.setting.n_classes or 0)
        worst = jax.vmap(lambda label: errors(sites.candidate_x, jnp.full(len(sites.candidates), label)))(
            labels
        )
        seen = errors(sites.x, sites.y)
        return seen if self.importance is None else seen * self.importance[sites.rows], worst.max(0)

    def shape(self, params: Params, sites: Sites) -> LossShape:
        # The normal density's peak times the class's steepest score.
        steepest = self.setting.limits(params, sites.candidate_x)[0].lipschitz
        return LossShape(steepest / math.sqrt(2 * math.pi), 1.0, 1.0)

    def penalties(
        self, params: Params, sites: Sites, query: SiteWeights, risk: jax.Array, key: jax.Array
    ) -> tuple[Scalar, Scalar]:
        draws = sites.real.sum() + in_use(query.pi).sum()
        if self.importance is None:
            result = pac_bayes(risk, gaussian_kl(params), draws, delta=self.delta)
        else:
            largest = jnp.max(jnp.where(sites.real, self.importance[sites.rows], 1.0), initial=1.0)
            result = adaptive_pac_bayes(
                risk, gaussian_kl(params), draws, max_weight=largest, delta=self.delta
            )
        return result.complexity, result.confidence


@pytree
class ShiftAlone(Objective):
    """For a model that is already fitted, and that reaches the query only through the shift's slopes."""

    def losses(self, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        return jnp.zeros(len(sites.rows)), jnp.zeros(len(sites.candidates))

    def shape(self, params: Params, sites: Sites) -> LossShape:
        return LossShape(lipschitz=0.0, range=1.0, label_gap=1.0)

    def penalties(
        self, params: Params, sites: Sites, query: SiteWeights, risk: jax.Array, key: jax.Array
    ) -> tuple[Scalar, Scalar]:
        return 0.0, 0.0


def _mean_supremum(ball: FeatureBall, sites: Sites, query: SiteWeights, signs: jax.Array) -> jax.Array:
    """The mean supremum over signs, with each slot's second moment.

    A slot's mean feature is shorter than its rows' features, so its variance is added back.
    """
    kernel, labelled = ball.kernel, len(query.labelled)
    points = jnp.concatenate([sites.x, sites.candidate_x])
    second = matmul(query.pi, kernel.diagonal(sites.candidate_x))
    of_mean = jax.vmap(lambda slot: kernel.squared_norm(sites.candidate_x, slot))(query.pi)
    variance = jnp.sum(query.slots**2 * (second - of_mean))
    moment = jnp.sum(query.labelled**2 * kernel.diagonal(sites.x)) + jnp.sum(query.slots**2 * second)

    def squared_norm(signed: jax.Array) -> jax.Array:
        coefficients = jnp.concatenate([signed[:labelled], matmul(signed[labelled:], query.pi)])
        return kernel.squared_norm(points, coefficients) + variance

    signed = signs * query.v[None, None, :]
    squared_norms, sums = jax.vmap(jax.vmap(squared_norm))(signed).sum(1), signed.sum(2)
    # The squares' true means are known. Matching them removes most of the noise from step to step.
    squared_norms *= _ratio(signs.shape[1] * moment, squared_norms.mean())
    sums *= jnp.sqrt(_ratio(jnp.sum(query.v**2), jnp.mean(sums**2)))
    return jax.vmap(supremum, (None, 0, 0, None))(ball, squared_norms, sums, moment).mean()


def _ratio(wanted: jax.Array, found: jax.Array) -> jax.Array:
    return jnp.where(found > 0, wanted / jnp.where(found > 0, found, 1.0), 1.0)
