"""A fitted kernel machine."""

import dataclasses
from collections.abc import Callable
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.numerics import map_blocks
from jalbounds.core.precision import in_float64, split
from jalbounds.core.pytrees import Array, Scalar, T, Tree, pytree
from jalbounds.core.staging import cond, stage
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.effects import Effects
from jalbounds.learning.trees import Trees

FEW_LABELS = 1024
"""Up to so many, a fit is one quick program and has no trees."""


@pytree
class Machine:
    """Its scores at a row are `kernel(row, centres) @ weights`, plus the kernel's mean and the `effects`.

    Any `trees` then take their share of the scores.
    All its leaves are floats, so that `jax.grad` can differentiate with respect to the whole machine.
    """

    kernel: LearnerKernel
    likelihood: Likelihood
    centres: Tree
    real: Array
    """1 for a centre, and 0 for padding."""
    weights: Array
    effects: Effects | None = None
    trees: Trees | None = None

    def run(self, function: Callable[..., T], *arguments: Tree) -> T:
        """`function` of this machine, as `Precise.run` gives it."""
        return function(self, *arguments)

    @stage()
    def predict(self, x: Array, real: Array | None = None) -> jax.Array:
        """Quantities, or numbered classes. Rows that are not `real` may get anything."""
        return map_blocks(lambda rows: self.likelihood.predict(self.scores(rows)), x, real)

    @stage()
    def uncertainty(self, x: Array, real: Array | None, known: Covariance | None) -> jax.Array:
        """Each output's probability or, given the `covariance`, each label's standard deviation."""

        def on_block(rows: jax.Array) -> jax.Array:
            variance = jnp.ones(len(rows))
            if known is not None:
                variance = known.variance(self.kernel.points(rows)) + self.kernel.noise
                if self.effects is not None:
                    variance += self.effects.unseen_variance(rows) / self.likelihood.calibration**2
            return self.likelihood.uncertainty(self.scores(rows), variance)

        return map_blocks(on_block, x, real)

    @stage()
    def covariance(self) -> Covariance:
        """The posterior's, given the centres."""
        return Covariance.given(self.kernel, self.centres, self.real > 0).inverted()

    def scores(self, x: Array, points: Tree = None) -> jax.Array:
        """`(rows, outputs)`. The rows' `points` may be given, if they are at hand."""
        points = self.kernel.points(x) if points is None else points
        offsets = self.kernel.mean(x) + (0.0 if self.effects is None else self.effects(x))
        own, trees = self.kernel_scores(points) + offsets, self.trees
        if trees is None:
            return own
        theirs = trees.likelihood.scores_for(self.likelihood, trees(x))
        return own + trees.share * (theirs - own)

    def kernel_scores(self, points: Tree) -> jax.Array:
        """The scores without the mean, the effects and the trees."""
        return self.kernel.expansion(self.centres, self.weights, self.real > 0)(points)

    @stage()
    def importances(self) -> jax.Array:
        """Each effect's share of the labels' variance. The rest goes by shares of the kernel's distance.

        Trees give their share by their gains.
        """
        shares = self.kernel.importances
        if self.effects is not None:
            own = self.effects.variance_by_column(len(shares)) / self.likelihood.free_outputs
            shares = _summing_to_1(own + jnp.maximum(1 - own.sum(), 0.0) * shares)
        if self.trees is not None:
            # Sums that start from a linear function rest on the kernel's shares.
            share = self.trees.share * ~self.trees.start.slopes.any()
            shares += share * (_summing_to_1(self.trees.gains) - shares)
        return shares

    @stage()
    def towards(self, later: "Machine", share: Scalar) -> "Machine":
        """A weighted mean with a `later` machine of the same kernel, whose centres and classes include ours.

        It is `later` itself if the kernel cannot be factorised without noise. The trees stay ours, since
        others would move every prediction.
        """
        own = self.likelihood.scores_for(later.likelihood, self.kernel_scores(later.centres))
        basis = Covariance.given(later.kernel, later.centres, later.real > 0, exact=True)
        weights = basis.solve(own * later.real[:, None])
        weights += share * (later.weights - weights)
        weights = jnp.where(jnp.isfinite(weights).all(), weights, later.weights)
        return dataclasses.replace(later, weights=weights, trees=self.trees)


@pytree
class Precise:
    """A machine that computes in float64. Its weights cancel to many digits, which float32 would lose.

    `jit` rounds its arguments to float32, so each array is held as the sum of two.
    """

    high: Machine
    low: Machine
    rival: Machine | None = None
    wins: Scalar = 1.0
    """Traced labels cannot choose a pytree. So the float32 `rival` is kept, and is used where this is 0."""

    @classmethod
    def of(cls, machine: Machine) -> "Precise":
        return cls(*split(machine))

    def run(self, function: Callable[..., T], *arguments: Tree) -> T:
        """`function` of the machine in use, and of these pytrees. It may close over no traced value."""

        def precisely() -> T:
            return in_float64(
                lambda parts, *rest: function(_joined(*parts), *rest), (self.high, self.low), *arguments
            )

        rival = self.rival
        return (
            precisely()
            if rival is None
            else cond(self.wins != 0, precisely, lambda: function(rival, *arguments))
        )

    def towards(self, later: "Precise", share: Scalar) -> "Precise":
        """As `Machine.towards`."""
        return self.run(
            lambda own, *parts: Precise.of(own.towards(_joined(*parts), share)), later.high, later.low
        )

    @property
    def kernel(self) -> LearnerKernel:
        return self.high.kernel

    @property
    def likelihood(self) -> Likelihood:
        return self.high.likelihood

    @property
    def weights(self) -> Array:
        return self.high.weights if self.rival is None else self.rival.weights


_Machine = TypeVar("_Machine", Machine, Precise)


def _summing_to_1(parts: Array) -> jax.Array:
    return jnp.asarray(parts) / jnp.maximum(parts.sum(), 1e-30)


def _joined(high: Machine, low: Machine) -> Machine:
    return jax.tree.map(jnp.add, high, low)


@pytree
class LabelledRows:
    """Labelled rows, padded to a static number with rows that are not `real`."""

    x: Array
    y: Array
    """Quantities or numbered classes, as floats. Padding is finite."""
    real: Array


@pytree
class Fit(Generic[_Machine]):
    """A machine, and what the posterior says of each of its centres given the others."""

    machine: _Machine
    terms: Terms
    """The local bound's, but for the shift."""
    rows: Array
    """Each centre's position among the labels. The arrays are of `rival`, if the machine has one."""
    scores: Array
    variances: Array


@stage(quick=True)
def recalibrated(found: Fit, labels: LabelledRows) -> Fit:
    """With the confidence that its left-out scores support."""
    machine, y, real = found.machine, labels.y[found.rows], labels.real[found.rows]
    likelihood = machine.likelihood.calibrated(found.scores, found.variances, y, real)
    return dataclasses.replace(found, machine=dataclasses.replace(machine, likelihood=likelihood))
