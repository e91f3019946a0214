"""The theorems' terms on a soft query, for descent. An unlabelled row counts with its worst loss."""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.bounds.pac_bayes import kl_bound, martingale_bound
from jalbounds.core.bounds.source import SourceBound
from jalbounds.core.checks import check_count, check_delta, check_length, check_positive, require, widen
from jalbounds.core.ipm.measures import LossShape
from jalbounds.core.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.core.models.linear import Linear
from jalbounds.core.models.setting import Setting, loss_shape
from jalbounds.core.numerics import as_float, safe_norm, support
from jalbounds.core.pytrees import Array, Params, Scalar, pytree, static
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.shifts.model_loss import ModelLoss
from jalbounds.core.terms.complexity import soft_rademacher
from jalbounds.core.terms.concentration import mcdiarmid
from jalbounds.core.terms.terms import Terms

Data = tuple[jax.Array, jax.Array, jax.Array]
"""The pool, its labels, and the mask of labelled rows."""
_LABELS_WEIGHT = 4.0
"""More than the proof needs. With less, the plan's guesses pull a linear model off the true labels."""


class JointObjective:
    """Every term of a bound but the shift. A subclass is a pytree, and defines the last three methods."""

    takes_any_weights: ClassVar[bool] = True
    """Whether it is linear in the risk and holds for any weights, as minibatches and free weights need."""

    def check(self, setting: Setting, rows: int | None) -> None:
        """Refuse bad fields, for a pool of so many `rows` if that is known."""

    def sites(self, data: Data, capacity: int, candidates: jax.Array) -> Sites:
        """The labelled rows, padded to `capacity`, and the `candidates`."""
        x, y, labelled = data
        rows, real = map(jnp.asarray, support(labelled, capacity))
        return Sites(rows, x[rows], jnp.where(real, y[rows], 0.0), real, candidates, x[candidates])

    def losses(self, setting: Setting, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        """The loss of each labelled row, and the loss that each candidate counts with."""
        raise NotImplementedError

    def loss_shape(self, setting: Setting, params: Params, sites: Sites) -> LossShape:
        """What the shift is told about the model's loss."""
        raise NotImplementedError

    def terms(
        self, setting: Setting, params: Params, sites: Sites, v: SiteWeights, risk: Scalar, key: jax.Array
    ) -> Terms:
        """The terms for the weights `v`, under which the mean of `losses` is `risk`. The shift is added."""
        raise NotImplementedError


@pytree
class RademacherObjective(JointObjective):
    """`Σ v·ℓ + shift + 2·Rad_v + k·‖v‖·√(log(1/δ)/2)`: the bound for chosen rows, on a soft query."""

    delta: Scalar = 0.05
    n_signs: int = static(default=64)
    """How many sign vectors each step draws."""
    fitted: bool = static(default=False)
    """Scale the shift by the model's own constants, and not by those of its class."""

    def check(self, setting: Setting, rows: int | None) -> None:
        check_delta(self.delta)
        check_count("n_signs", self.n_signs)

    def losses(self, setting: Setting, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        # An unconstrained network would fit the labelled rows and make itself unsure of all others.
        constrained = params if setting.has_constants(sites.x.shape[1]) else jax.lax.stop_gradient(params)
        return setting.losses(params, sites.x, sites.y), setting.worst_losses(constrained, sites.candidate_x)

    def loss_shape(self, setting: Setting, params: Params, sites: Sites) -> LossShape:
        params = params if self.fitted else jax.lax.stop_gradient(params)
        return loss_shape(setting, params, sites.candidate_x, fitted=self.fitted)

    def terms(
        self, setting: Setting, params: Params, sites: Sites, v: SiteWeights, risk: Scalar, key: jax.Array
    ) -> Terms:
        k = loss_shape(setting, jax.lax.stop_gradient(params), sites.candidate_x).range
        complexity = 2 * soft_rademacher(setting, params, sites, v, key, self.n_signs)
        return Terms(risk, 0.0, complexity, mcdiarmid(k * safe_norm(v.v), widen(self.delta)))


@pytree
class TransportObjective(RademacherObjective):
    """The bound with a source, in which the labelled rows are the source. Its shift is a `LossTransport`."""

    def losses(self, setting: Setting, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        """A classifier of a bounded class may not fit a new label, so a candidate has its worst loss."""
        may_miss = setting.n_classes is not None and setting.has_constants(sites.x.shape[1])
        worst = setting.worst_losses(jax.lax.stop_gradient(params), sites.candidate_x)
        return _LABELS_WEIGHT * setting.losses(params, sites.x, sites.y), may_miss * worst

    def loss_shape(self, setting: Setting, params: Params, sites: Sites) -> ModelLoss:
        return ModelLoss(**vars(super().loss_shape(setting, params, sites)), setting=setting, params=params)

    def terms(
        self, setting: Setting, params: Params, sites: Sites, v: SiteWeights, risk: Scalar, key: jax.Array
    ) -> Terms:
        terms, factor = super().terms(setting, params, sites, v, risk, key), SourceBound().factor
        return Terms(2 * factor * risk, 0.0, factor * terms.complexity, factor * terms.confidence)


@pytree
class PacBayesObjective(JointObjective):
    """The PAC-Bayes bound on the error rate of the linear classifier N(params, I), with the prior N(0, I)."""

    delta: Scalar = 0.05
    importance: Array | None = None
    """After adaptive draws, each pool row's p/q_t when it was drawn. The bound is then the adaptive one."""

    takes_any_weights = False

    def check(self, setting: Setting, rows: int | None) -> None:
        linear = isinstance(setting.hypothesis, Linear) and setting.n_classes is not None
        require(linear, "the PAC-Bayes objective needs a linear classifier")
        check_delta(self.delta)
        if self.importance is not None:
            check_positive("importance", self.importance)
            check_length("importance", self.importance, rows or np.size(self.importance))

    def losses(self, setting: Setting, params: Params, sites: Sites) -> tuple[jax.Array, jax.Array]:
        errors = functools.partial(gibbs_losses, params["w"], bias=params.get("b"))
        every_label = jnp.arange(setting.n_classes or 0)[:, None].repeat(len(sites.candidates), axis=1)
        worst = jax.vmap(errors, (None, 0))(sites.candidate_x, every_label).max(0)
        return errors(sites.x, sites.y) * self._ratios(sites), worst

    def loss_shape(self, setting: Setting, params: Params, sites: Sites) -> LossShape:
        # The normal density's peak times the class's steepest score.
        steepest = loss_shape(setting, params, sites.candidate_x).lipschitz / math.sqrt(2 * math.pi)
        return LossShape(steepest, 1.0, 1.0)

    def terms(
        self, setting: Setting, params: Params, sites: Sites, v: SiteWeights, risk: Scalar, key: jax.Array
    ) -> Terms:
        known = risk, gaussian_kl(params), sites.real.sum() + v.in_use.sum(), widen(self.delta)
        largest = jnp.where(sites.real, self._ratios(sites), 1.0).max(initial=1.0)
        return kl_bound(*known) if self.importance is None else martingale_bound(*known, largest)

    def _ratios(self, sites: Sites) -> jax.Array:
        return jnp.ones(len(sites.rows)) if self.importance is None else as_float(self.importance)[sites.rows]
