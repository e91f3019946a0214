"""The shift of the bound with a source, for `joint`: a transport whose cost holds the model's own loss."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.source import SourceBound
from jalbounds.core.checks import check_positive
from jalbounds.core.ipm.measures import LossShape
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import matmul, safe_sqrt
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree, static
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights
from jalbounds.core.shifts.soft import Shifted
from jalbounds.core.shifts.transport import CostTable, Transport
from jalbounds.core.transport.relaxed import relaxed_transport

_USUAL, _UNREACHABLE, _FINAL_ITERATIONS = SourceBound(), 1e4, 100


@pytree
class ModelLoss(LossShape):
    """The loss's constants, and the model that has them."""

    setting: Setting
    params: Params

    def at_each(self, x: jax.Array, labels: jax.Array) -> jax.Array:
        """`(rows, labels)`: the loss of each row if it had each label."""
        setting, scores = self.setting, self.setting.score(self.params, x)
        at = jax.vmap(lambda label: setting.loss(scores, jnp.full(len(x), label)), out_axes=1)
        if setting.n_classes is None:
            return at(labels)
        return matmul(
            at(jnp.arange(1.0 * setting.n_classes)), jax.nn.one_hot(labels.astype(int), setting.n_classes).T
        )

    def between(self, sites: Sites) -> jax.Array:
        """The unit of the loss: 1 for classes, or the mean loss of one site's label at another's."""
        if self.setting.n_classes is not None:
            return jnp.ones(())
        losses = jax.vmap(lambda label: self.setting.loss(sites.y, jnp.full_like(sites.y, label)))(sites.y)
        mean = losses.mean(where=sites.real[:, None] & sites.real[None, :])
        return jnp.where(mean > 0, mean, 1.0)


@pytree
class LossTable:
    distances: CostTable
    x: jax.Array
    sites: Sites
    usual: Scalar
    """The root mean square distance between two rows, which is the unit of distance."""


@pytree
class LossTransport(Transport):
    """To move a row to a labelled site costs its loss at that site's label, plus a price for the distance.

    A slot has no label yet, so it costs only that price.
    """

    smoothness: Scalar = _USUAL.smoothness
    """The price for two rows that lie the usual distance apart, in units of the loss."""
    iterations: int = static(default=16)

    def check(self, rows: int | None) -> None:
        check_positive("smoothness", self.smoothness, allow_zero=True)

    def table(self, sample: WeightedRows, sites: Sites) -> Tree:
        table = super().table(sample, sites)
        centre = matmul(sample.weights, sample.x) / sample.weights.sum()
        usual = safe_sqrt(
            2 * matmul(sample.weights, jnp.sum((sample.x - centre[None, :]) ** 2, 1)) / sample.weights.sum()
        )
        return LossTable(table, sample.x, sites, jnp.where(usual > 0, usual, 1.0))

    def initial_potential(self, weights: SiteWeights) -> None:
        return None

    def unsmoothed(self) -> Self:
        return dataclasses.replace(self, iterations=_FINAL_ITERATIONS)

    def greedy(self, table: Tree, loss: LossShape, allowed: jax.Array, size: int) -> jax.Array:
        return super().greedy(table.distances, LossShape(1.0, 1.0, 0.0), allowed, size)

    def __call__(
        self, table: Tree, weights: SiteWeights, loss: LossShape, risk: Scalar, potential: None
    ) -> Shifted:
        assert isinstance(loss, ModelLoss)
        unit, slope, p = loss.between(table.sites), self.smoothness / table.usual, table.distances.weights
        to_labelled = loss.at_each(table.x, table.sites.y) / unit + slope * table.distances.to_labelled
        to_query, b = self.to_query(table.distances, weights)
        cost = jnp.where(
            b[None, :] > 0, jnp.concatenate([to_labelled, slope * to_query], axis=1), _UNREACHABLE
        )
        shift = relaxed_transport(cost, b, _USUAL.epsilon, _USUAL.relaxation, self.iterations, p / p.sum())
        return p.sum() * unit * shift, weights, None
