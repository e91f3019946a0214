"""A source's model as the prior of the pool's. The evidence of the new labels says how far to trust it.

The pool's function is `trust · source + correction`, as in Kennedy and O'Hagan (2000).
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.local import label_terms
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.numerics import matmul, rows_of, safe_sqrt, top_rows
from jalbounds.core.optimize.descent import settle
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.machine import LabelledRows, Machine

PARTS = ("own", "like the source's", "left by the source", "constant", "noise")
_CENTRES = ((0.003, 0.003, 1.0, 0.003, 1.0), (0.1, 0.05, 1.0, 0.05, 1.0))
_SPREADS = ((0.3, 0.3, 0.5, 0.3, 1.0), (1.5, 1.5, 1.5, 1.5, 1.5))
_TRUST_PRECISIONS = (((400.0, 0.0), (0.0, 400.0)), ((8.0, 5.0), (5.0, 8.0)))
"""Two priors: that the source's labels follow the pool's rule, and that they do not."""
_TRUST, _UNTESTED = (1.0, 0.0), 0.3
_LEAST_LEAD = 2.0
"""In nats, by which the evidence must favour the second prior."""
_MOST_SITES, _MOST_LABELS, _STEPS = 512, 256, 20
_OPTIMIZER = optax.chain(
    optax.zero_nans(), optax.adam(optax.linear_schedule(0.6, 0.0, _STEPS), b1=0.7, b2=0.9, eps_root=1e-10)
)


@pytree
class SourceModel:
    """The model of the source's labels, and the two ways in which a row of the pool is shown to it."""

    machine: Machine
    sites: Tree
    whitening: Array
    """Some of its centres, and the inverse of their Cholesky factor. They say where the source has labels."""
    scale: Array
    offset: Array
    """`row·scale + offset` gives the pool's columns the source's means and spreads."""

    def explained(self, points: Tree) -> jax.Array:
        """`(rows, sites)`, whose products are the part of the kernel that the source's labels settle."""
        return matmul(self.machine.kernel(points, self.sites), self.whitening.T)


@pytree
class TransferPoints:
    """Rows as the pool's kernel and the source's take them."""

    own: Tree
    source: Tree
    explained: Array


@pytree
class Transferred(LearnerKernel):
    """The pool's prior, given a source. Its `params` are the pool's `own`, a log factor for each of `PARTS`,
    and the `trust` in the source's scores at a row as it stands and at that row aligned."""

    inner: LearnerKernel
    source: SourceModel
    likelihood: Likelihood
    """Of the new labels."""
    differs: Scalar
    """0 or 1: which of the two priors it has."""

    @classmethod
    def of(cls, inner: LearnerKernel, source: SourceModel) -> "Transferred":
        params = {"own": inner.params, "parts": jnp.zeros(len(PARTS)), "trust": jnp.array(_TRUST)}
        return cls(params, inner.least_noise, inner, source, source.machine.likelihood, 0.0)

    @property
    def own(self) -> LearnerKernel:
        return self.inner.with_params(self.params["own"])

    @property
    def learned(self) -> LearnerKernel:
        """The source's kernel, which has had the most labels."""
        return self.source.machine.kernel

    @property
    def weights(self) -> jax.Array:
        return self._prior(_CENTRES) * jnp.exp(self.params["parts"])

    @property
    def trust_precision(self) -> jax.Array:
        return self._prior(_TRUST_PRECISIONS)

    def _prior(self, both: tuple) -> jax.Array:
        return jnp.where(self.differs > 0, jnp.array(both[1]), jnp.array(both[0]))

    def likelihood_for(self, task: Task, y: Array, real: Array) -> Likelihood:
        return self.likelihood

    def mean(self, x: Array) -> jax.Array:
        return matmul(self.views(x), self.params["trust"])

    def views(self, x: Array) -> jax.Array:
        """`(rows, outputs, 2)`: the source's scores in the pool's units, and with both standardised."""
        source, machine = self.source, self.source.machine
        as_it_stands = machine.likelihood.scores_for(self.likelihood, machine.scores(x))
        return jnp.stack(
            [as_it_stands, machine.scores(x * source.scale[None, :] + source.offset[None, :])], 2
        )

    def points(self, x: Array) -> TransferPoints:
        points = self.learned.points(x)
        return TransferPoints(self.inner.points(x), points, self.source.explained(points))

    def __call__(self, left: TransferPoints, right: TransferPoints) -> jax.Array:
        like = self.learned(left.source, right.source)
        return self._mix(self.own(left.own, right.own), like, matmul(left.explained, right.explained.T))

    def diagonal(self, points: TransferPoints) -> jax.Array:
        like = self.learned.diagonal(points.source)
        return self._mix(self.own.diagonal(points.own), like, jnp.sum(points.explained**2, 1))

    def _mix(self, own: jax.Array, like: jax.Array, explained: jax.Array) -> jax.Array:
        w = self.weights
        return w[0] * own + w[1] * like + w[2] * (like - explained) + w[3]

    @property
    def amplitude(self) -> jax.Array:
        w = self.weights
        return w[0] * self.own.amplitude + (w[1] + w[2]) * self.learned.amplitude + w[3]

    @property
    def noise(self) -> jax.Array:
        old = self.learned.noise
        return (
            self.weights[4] * jnp.where(self.differs > 0, jnp.sqrt(self.own.noise * old), old) + self.jitter
        )

    @property
    def penalty(self) -> jax.Array:
        off = self.params["trust"] - jnp.array(_TRUST)
        trust = jnp.sum(off * matmul(self.trust_precision, off))
        return self.own.penalty + (jnp.sum((self.params["parts"] / self._prior(_SPREADS)) ** 2) + trust) / 2

    @property
    def shares(self) -> jax.Array:
        return self.own.shares

    @property
    def importances(self) -> jax.Array:
        trusted = jnp.minimum(self.params["trust"].sum() ** 2, 1.0)
        return trusted * self.source.machine.importances() + (1 - trusted) * self.own.importances

    def coordinates(self, x: Array) -> jax.Array:
        return self.own.coordinates(x)

    def for_covering(self, radius: Scalar) -> Self:
        """Rows that the source is sure of must be asked too. Only they can show that it misleads."""
        params = self.params | {"trust": _UNTESTED * self.params["trust"]}
        inner, differs = self.inner.for_covering(radius), jnp.ones_like(self.differs)
        return dataclasses.replace(self, params=params, inner=inner, differs=differs)

    @property
    def takes_trees(self) -> bool:
        return self.inner.takes_trees

    def for_large_batch(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.for_large_batch())


@stage()
def source_model(
    key: jax.Array, machine: Machine, labels: LabelledRows, pool: Array, real: Array, usable: Array
) -> SourceModel:
    """From the `machine` of the source's `labels`, and the `real` rows of a pool."""
    few = top_rows(
        machine.real + jax.random.uniform(key, machine.real.shape), min(len(machine.real), _MOST_SITES)
    )
    known = Covariance.stable(machine.kernel, rows_of(machine.centres, few), machine.real[few] > 0)
    whitening = jax.scipy.linalg.solve_triangular(known.factor, jnp.diag(1.0 * known.real), lower=True)
    (old_mean, old_spread), (mean, spread) = (
        (x.mean(0, where=mask[:, None]), safe_sqrt(x.var(0, where=mask[:, None])))
        for x, mask in ((labels.x, labels.real), (pool, real))
    )
    both = usable & (old_spread > 0) & (spread > 0)
    scale = jnp.where(both, old_spread / jnp.where(both, spread, 1.0), 1.0)
    return SourceModel(machine, known.sites, whitening, scale, (old_mean - mean * scale) * usable)


@stage()
def trusted(key: jax.Array, kernel: Transferred, labels: LabelledRows) -> Transferred:
    """The kernel with the parameters that the new `labels` support."""
    likelihood = kernel.source.machine.likelihood.with_labels(labels.y, labels.real)
    kernel = dataclasses.replace(kernel, likelihood=likelihood)
    if len(labels.real) > _MOST_LABELS:
        labels = rows_of(
            labels, top_rows(jax.random.uniform(key, labels.real.shape) + labels.real, _MOST_LABELS)
        )
    points, real = kernel.points(labels.x), labels.real
    views, targets = (
        kernel.views(labels.x) * real[:, None, None],
        likelihood.targets(labels.y) * real[:, None],
    )

    def with_best_trust(kernel: Transferred) -> tuple[Covariance, Observed]:
        """The bound is quadratic in the trust, so that is solved for."""
        known, precision = Covariance.given(kernel, points, real), kernel.trust_precision
        solved, flat = known.solve(views.reshape(len(real), -1)).reshape(-1, 2), views.reshape(-1, 2)
        trust = jnp.linalg.solve(
            matmul(solved.T, flat) + precision,
            matmul(solved.T, targets.ravel()) + matmul(precision, jnp.array(_TRUST)),
        )
        known = dataclasses.replace(known, kernel=kernel.with_params(kernel.params | {"trust": trust}))
        return known, Observed(points, real, targets - matmul(views, trust), likelihood.free_outputs)

    def descended(differs: jax.Array) -> tuple[Params, jax.Array]:
        start = dataclasses.replace(kernel, differs=differs)

        def objective(params: Params, chances: None, key: jax.Array) -> Terms:
            return label_terms(*with_best_trust(start.with_params(params)))

        params = settle(objective, start.params, NoQuery(), _OPTIMIZER, _STEPS).params
        known, seen = with_best_trust(start.with_params(params))
        return known.kernel.params, label_terms(known, seen).total * real.sum() * likelihood.free_outputs

    params, losses = jax.lax.map(descended, jnp.arange(2.0))
    differs = ~(losses[0] <= losses[1] + _LEAST_LEAD)
    # A factorisation that fails leaves the prior.
    kept = ~jnp.isfinite(losses[1 * differs])
    params = jax.tree.map(lambda both, old: jnp.where(kept, old, both[1 * differs]), params, kernel.params)
    return dataclasses.replace(kernel, params=params, differs=1.0 * differs)
