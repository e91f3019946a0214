"""How labels become the targets of least squares, and how a model's scores become labels again.

Labels are floats here. A class is its number.
"""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar, pytree

# The kernel was fitted to every label, so it looks a little too good on those that are left out.
OPTIMISM = 1.15
_USUAL_SHARPNESS, _SHARPNESS_SPREAD = 2.0, 0.35
_HUBER = 2.0
"""In mean absolute residuals."""
# No row is ever ruled out, since the model may be sure and wrong.
_LEAST_DOUBT = 1e-6


@pytree
class VarianceLoss:
    """What the posterior variance at each row costs, and how likely that row's label is to matter."""

    loss: Array
    slope: Array
    """How much the loss falls for each unit of variance that a query removes."""
    doubt: Array
    """The chance that the row's label teaches anything. One that the model foresees does not."""

    @classmethod
    def logarithmic(cls, variance: jax.Array, noise: Scalar) -> "VarianceLoss":
        """`½·log(1 + S/σ²)`, the information that a label holds."""
        return cls(jnp.log1p(variance / noise) / 2, 0.5 / (noise + variance), jnp.ones(len(variance)))

    def scaled(self, factors: Array) -> "VarianceLoss":
        return VarianceLoss(self.loss * factors, self.slope * factors, self.doubt)


@pytree
class Likelihood(abc.ABC):
    """A task, fitted to some labels. Scores and targets are `(rows, outputs)`; outputs share one variance."""

    calibration: Scalar
    """Multiplies the classes' scores before the softmax, or a quantity's standard deviation."""

    @property
    @abc.abstractmethod
    def free_outputs(self) -> Scalar:
        """How many outputs can vary independently."""

    @abc.abstractmethod
    def targets(self, y: Array) -> jax.Array:
        """Each free output has a variance of about 1."""

    @abc.abstractmethod
    def predict(self, scores: Array) -> jax.Array:
        """The label that each row's scores stand for."""

    @abc.abstractmethod
    def uncertainty(self, scores: Array, variance: Array) -> jax.Array:
        """Calibrated: each output's probability, or a standard deviation. `variance` includes the noise."""

    @abc.abstractmethod
    def variance_loss(self, scores: jax.Array, variance: jax.Array, noise: Scalar) -> VarianceLoss:
        """For the shift term of the local bound."""

    @abc.abstractmethod
    def calibrated(self, scores: Array, variance: Array, y: Array, real: Array) -> Self:
        """With its confidence fitted to the `real` labels, each of which was left out of its own scores."""

    @abc.abstractmethod
    def surprise(self, scores: Array, variance: Array, y: Array, real: Array) -> jax.Array:
        """For labels that were left out: above 1 where one is hard to believe."""

    @abc.abstractmethod
    def scores_for(self, other: Self, scores: jax.Array) -> jax.Array:
        """The scores under `other` that stand for the same labels as `scores` do here."""

    def unskewed(self, y: Array, real: Array) -> "Likelihood":
        """With targets that are nearer to normal, if the labels show a long tail."""
        return self

    def log_stretch(self, y: Array, real: Array) -> Scalar:
        """What `unskewed` adds to a label's mean loss, so that the evidence is that of the plain targets."""
        return 0.0

    def expected_targets(self, totals: jax.Array) -> jax.Array:
        """The targets that sums of trees stand for."""
        return totals

    def newton(self, totals: jax.Array, y: Array, real: Array) -> tuple[jax.Array, jax.Array]:
        """How the loss of sums of trees falls with each output, and its curvature. This one is Huber's."""
        residuals = self.targets(y) - totals
        width = _HUBER * jnp.mean(jnp.abs(residuals), where=real[:, None]) + 1e-12
        weights = width / jnp.maximum(jnp.abs(residuals), width)
        return weights * residuals, weights

    def with_labels(self, y: Array, real: Array) -> "Likelihood":
        """For the labels `y` of another population. Its outputs are these, in their order, and any more."""
        raise NotImplementedError

    def strata(self, y: Array) -> jax.Array:
        """Groups of labels, each of which a subsample should keep."""
        return jnp.zeros(len(y))

    @property
    def is_degenerate(self) -> bool | jax.Array:
        """Whether its scores cannot tell rows apart, however many labels there are."""
        return False


@pytree
class ClassLikelihood(Likelihood):
    """One output for each class that has a label."""

    classes: Array
    """Each output's class, or -1. They go by the order of appearance, so their names change nothing."""

    @classmethod
    def of(cls, y: Array, real: Array, n_classes: int) -> "ClassLikelihood":
        rows = jnp.where(real, jnp.arange(len(y)), len(y))
        first = jnp.full(n_classes, len(y)).at[y.astype(int)].min(rows)
        order = jnp.argsort(first)
        return cls(jnp.ones(()), jnp.where(first[order] < len(y), order, -1).astype(float))

    @property
    def used(self) -> Array:
        # NaN, which marks bad input, must reach the results.
        return ~(self.classes < 0)

    @property
    def free_outputs(self) -> Scalar:
        return jnp.maximum(self.used.sum() - 1, 1)

    @property
    def is_degenerate(self) -> jax.Array:
        return jnp.sum(self.used) < 2

    def targets(self, y: Array) -> jax.Array:
        return self._centred(self._one_hot(y))

    def expected_targets(self, totals: jax.Array) -> jax.Array:
        return self._centred(jax.nn.softmax(self._masked(totals)))

    def newton(self, totals: jax.Array, y: Array, real: Array) -> tuple[jax.Array, jax.Array]:
        """Of the log loss."""
        chances = jax.nn.softmax(self._masked(totals))
        return self._one_hot(y) - chances, chances * (1 - chances)

    def predict(self, scores: Array) -> jax.Array:
        best = jnp.asarray(self.classes)[self._masked(scores).argmax(axis=1)]
        return jnp.where(jnp.isnan(scores).any(axis=1), jnp.nan, best)

    def uncertainty(self, scores: Array, variance: Array) -> jax.Array:
        return jax.nn.softmax(self._masked(self.calibration * scores))

    def variance_loss(self, scores: jax.Array, variance: jax.Array, noise: Scalar) -> VarianceLoss:
        """From the margin `g` between the best two classes. With one class there is none."""
        scores = jnp.where(self.is_degenerate, scores, self._masked(scores))
        others = jnp.where(
            jax.nn.one_hot(scores.argmax(axis=1), len(self.classes), dtype=bool), -1e30, scores
        )
        # A margin `g` of spread `s` is expected to fall below 0 by at most s·φ(g/s).
        squared = (scores.max(axis=1) - others.max(axis=1)) ** 2
        # Far out in a class's own tail the variance is large, but the margin is √classes or more.
        beyond = jnp.minimum((squared / jnp.maximum(self.used.sum(), 2)) ** 4, 1.0)
        doubt = jnp.exp(-squared / (4 * variance) - beyond) + _LEAST_DOUBT
        loss = jnp.sqrt(variance / jnp.pi) * doubt
        return jax.tree.map(
            lambda one, other: jnp.where(self.is_degenerate, one, other),
            VarianceLoss.logarithmic(variance, noise),
            VarianceLoss(loss, loss / variance, jnp.minimum(doubt, 1.0)),
        )

    def calibrated(self, scores: Array, variance: Array, y: Array, real: Array) -> Self:
        """The posterior mean of the log factor on the scores, under a normal prior."""
        counted = self._one_hot(y) & self._is_repeated(y, real)[:, None]

        def log_posterior(log: jax.Array) -> jax.Array:
            fits = jax.nn.log_softmax(self._masked(_USUAL_SHARPNESS * jnp.exp(log) * scores))
            return jnp.sum(jnp.where(counted, fits, 0.0)) - (log / _SHARPNESS_SPREAD) ** 2 / 2

        logs = jnp.linspace(-3, 3, 61)
        log = jnp.sum(logs * jax.nn.softmax(jax.lax.map(log_posterior, logs)))
        return dataclasses.replace(self, calibration=_USUAL_SHARPNESS * jnp.exp(log) / OPTIMISM)

    def surprise(self, scores: Array, variance: Array, y: Array, real: Array) -> jax.Array:
        """Above 1 where another class has a probability that is higher by a half."""
        chances = self.uncertainty(scores, variance)
        return 2 * (chances.max(axis=1) - jnp.sum(chances * self._one_hot(y), 1)) * self._is_repeated(y, real)

    def scores_for(self, other: Self, scores: jax.Array) -> jax.Array:
        return matmul(scores, 1.0 * (other._one_hot(self.classes) & self.used[:, None]))

    def with_labels(self, y: Array, real: Array) -> Likelihood:
        return self.of(jnp.append(self.classes, y), jnp.append(self.used, real), len(self.classes))

    def strata(self, y: Array) -> jax.Array:
        return self._one_hot(y).argmax(axis=1)

    def _centred(self, chances: jax.Array) -> jax.Array:
        count = jnp.maximum(self.used.sum(), 1)
        return (chances - 1 / count) * count**0.5 * self.used[None, :]

    def _one_hot(self, y: Array) -> jax.Array:
        return jnp.equal(y[:, None], self.classes[None, :])

    def _is_repeated(self, y: Array, real: Array) -> jax.Array:
        """A class's only label cannot be foretold from the others."""
        members = self._one_hot(y) & real[:, None]
        return (members & (members.sum(axis=0, keepdims=True) > 1)).any(axis=1)

    def _masked(self, scores: Array) -> jax.Array:
        return jnp.where(self.used[None, :], scores, -1e30)


@pytree
class WeightedClasses(ClassLikelihood):
    """It predicts the class with the largest weighted probability. The probabilities stay as they are."""

    log_weights: Array
    """One for each output."""

    def predict(self, scores: Array) -> jax.Array:
        return super().predict(self._shifted(scores))

    def variance_loss(self, scores: jax.Array, variance: jax.Array, noise: Scalar) -> VarianceLoss:
        """So that picks go to the cut-off in use."""
        return super().variance_loss(self._shifted(scores), variance, noise)

    def _shifted(self, scores: Array) -> jax.Array:
        return jnp.add(scores, self.log_weights[None, :] / self.calibration)
