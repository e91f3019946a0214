"""Fit the kernel machine: its parameters descend the local bound, and its weights are the posterior's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.calibration import deviation_factor, sharpness
from jalbounds.api.learner.effects import fit_effects, possible_effects, shown_effects
from jalbounds.api.learner.geometry import Geometry
from jalbounds.api.learner.machine import Machine, blocks, covariance_given
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.api.programs import kept
from jalbounds.core.bounds.local import label_terms
from jalbounds.core.models.mixture import Mixture, Points
from jalbounds.core.models.posterior import Covariance, Observed, class_targets, unwhitened, whitened
from jalbounds.core.numerics import bucket, matmul
from jalbounds.core.optimize.local import DELTA, fit_kernel
from jalbounds.core.pytrees import Array
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import some
from jalbounds.data.features.scaling import Scale
from jalbounds.data.labels.targets import Targets
from jalbounds.data.large import Matrix

FEWEST_CENTRES, MOST_CENTRES = 128, 1024
_MOST_FOR_KERNEL = 512
# If a factorisation fails in float32, the fit is repeated with more noise.
_LEAST_NOISES = (1e-4, 1e-2, 1.0)

_fit_kernel = kept(fit_kernel)


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """What the posterior says of each centre, given the others."""

    rows: np.ndarray
    """Positions among the labelled rows."""
    predictions: np.ndarray
    """Numbered classes, or quantities."""
    errors: np.ndarray
    doubts: np.ndarray
    """Above 1 where a label is hard to believe: another class has a probability that is higher by a half, or
    a quantity is three standard deviations off."""


@dataclasses.dataclass(frozen=True)
class Trained:
    """A machine, and how it stands with its labels."""

    machine: Machine
    terms: Terms
    """The local bound's, but for the shift."""
    left_out: LeftOut

    @property
    def left_out_error(self) -> float:
        """The error rate or mean absolute error."""
        return float(self.left_out.errors.sum() / max(len(self.left_out.errors), 1))


def train_on_pool(x: Matrix, targets: Targets, rng: np.random.Generator, *, each_column: bool) -> Trained:
    """Learn a pool's labels, in the geometry of all its rows."""
    geometry = Geometry.of(x, targets.task, rng, each_column=each_column)
    return train(geometry, x[targets.labelled], targets.y[targets.labelled], targets.task, rng)


@one_blas_thread()
def train(
    geometry: Geometry,
    x: np.ndarray,
    y: np.ndarray,
    task: str,
    rng: np.random.Generator,
    *,
    params: dict[str, Array] | None = None,
) -> Trained:
    """Learn the labelled rows `x`, whose classes are numbered. Given `params`, the kernel keeps them."""
    from scipy.special import softmax

    targets, outputs, centre, unit = _as_targets(y, task)

    centres, width = _of_every_class(y, task, MOST_CENTRES, rng), len(outputs) or 1
    few = centres if len(y) <= _MOST_FOR_KERNEL else _of_every_class(y, task, _MOST_FOR_KERNEL, rng)

    def fitted(wanted: np.ndarray) -> tuple[Machine, Terms, np.ndarray, np.ndarray]:
        """The kernel's part, and each centre's mean and variance given the others."""

        def observed(rows: np.ndarray) -> Observed:
            size = bucket(len(rows), FEWEST_CENTRES)
            padded = np.pad(wanted[rows], [(0, size - len(rows)), (0, 0)])
            return Observed(geometry(x[rows], size), np.arange(size) < len(rows), padded, len(outputs))

        seen = observed(centres)
        for least_noise in _LEAST_NOISES:
            kernel = Mixture.at_prior(geometry.padded_live, classes=task == "classification")
            kernel = dataclasses.replace(kernel, params=params or kernel.params, least_noise=least_noise)
            # Labels that are all alike say nothing of the kernel.
            if params is None and wanted.any():
                found = _fit_kernel(kernel, seen if few is centres else observed(few))
                kernel = dataclasses.replace(kernel, params=jax.device_get(found))
            weights, terms, (mean, variance) = jax.device_get(_condition(kernel, seen))
            if len(y) > len(centres):
                weights = _of_all_labels(geometry, kernel, seen, x, wanted)
            if all(np.isfinite(part).all() for part in (weights, terms.total, mean)):
                parts = geometry, kernel, seen.points, np.asarray(seen.real), weights, outputs, centre, unit
                return (
                    Machine(*parts),
                    terms,
                    mean[: len(centres), :width].astype(float),
                    variance[: len(centres)],
                )
        raise ValueError("the kernel cannot be factorised in this precision; enable float64 in JAX")

    def unexplained(machine: Machine, mean: np.ndarray) -> np.ndarray:
        """With more labels than centres, a label's own share in its fit is small."""
        return targets[:, :width] - (mean if len(y) == len(centres) else np.vstack(list(machine.scores(x))))

    machine, terms, mean, variance = fitted(targets)
    if features := possible_effects(x):
        features = shown_effects(x, left := unexplained(machine, mean), features)
    if features:
        # The kernel took the effects for noise, so it is fitted again without them.
        offsets = np.pad(fit_effects(x, left, features)[1], [(0, 0), (0, targets.shape[1] - width)])
        machine, terms, mean, variance = fitted((targets - offsets).astype(np.float32))
        effects, offsets = fit_effects(x, unexplained(machine, mean), features)
        machine, mean = dataclasses.replace(machine, effects=effects), mean + offsets[centres]

    wanted = targets[centres]
    if len(outputs):
        scores, truth = mean[:, : len(outputs)], wanted[:, : len(outputs)].argmax(axis=1)
        calibration, errors = sharpness(scores, truth), scores.argmax(axis=1) != truth
        chances, predictions = softmax(calibration * scores, axis=1), outputs[scores.argmax(axis=1)]
        doubts = 2 * (chances.max(axis=1) - chances[np.arange(len(truth)), truth])
        # A class's only label cannot be foretold.
        doubts *= np.bincount(truth)[truth] > 1
    else:
        residuals = (mean - wanted)[:, 0]
        calibration, errors = deviation_factor(residuals / np.sqrt(variance)), unit * np.abs(residuals)
        predictions, doubts = (
            centre + unit * mean[:, 0],
            np.abs(residuals) / (3 * calibration * variance**0.5),
        )
    machine = dataclasses.replace(machine, calibration=calibration)
    return Trained(machine, terms, LeftOut(centres, predictions, errors, doubts))


def _as_targets(y: np.ndarray, task: str) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Targets with a padded number of outputs, each output's class, and a quantity's centre and unit."""
    outputs, centre, unit = np.zeros(0, int), 0.0, 1.0
    if not len(y):
        targets = np.zeros((0, 1))
    elif task == "regression":
        scale = Scale.of(y[:, None])
        targets, centre, unit = (
            scale(y[:, None]),
            (scale.centre * scale.power).item(),
            (scale.spread * scale.power).item(),
        )
    else:
        # Outputs go by the order in which classes appear, so that their names change nothing.
        outputs = y[np.sort(np.unique(y, return_index=True)[1])].astype(int)
        targets = np.asarray(class_targets(np.equal.outer(y, outputs), len(outputs)))
    more = bucket(targets.shape[1]) - targets.shape[1]
    return np.pad(targets, [(0, 0), (0, more)]).astype(np.float32), outputs, centre, unit


def _of_every_class(y: np.ndarray, task: str, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` rows. Half are shared out equally among the classes, so that rare ones are not lost."""
    rows = np.arange(len(y))
    if len(y) <= most or task == "regression":
        return some(rows, most, rng)
    rows = rng.permutation(rows)
    by_class = np.argsort(y[rows], kind="stable")
    ranks = np.empty(len(y), int)
    ranks[by_class] = np.arange(len(y)) - np.searchsorted(y[rows][by_class], y[rows][by_class])
    shared = np.argsort(ranks, kind="stable")[: most // 2]
    return np.sort(np.append(rows[shared], np.delete(rows, shared)[: most - len(shared)]))


@kept
@jax.jit
def _condition(kernel: Mixture, seen: Observed) -> tuple[jax.Array, Terms, tuple[jax.Array, jax.Array]]:
    known = Covariance.given(kernel, seen.points, seen.real)
    return known.solve(seen.targets), label_terms(known, seen, DELTA), known.left_out(seen.targets)


def basis_of(kernel: Mixture, centres: Points, real: np.ndarray) -> Covariance:
    """For Nyström's features, which need the kernel with no more noise than keeps it regular."""
    quiet = np.append(np.asarray(kernel.centre)[:-1], 0.0)
    return covariance_given(dataclasses.replace(kernel, centre=quiet), centres, real)


def _of_all_labels(
    geometry: Geometry, kernel: Mixture, seen: Observed, x: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Weights on the centres alone, fitted to every label (the subset of regressors)."""
    basis, size = basis_of(kernel, seen.points, np.asarray(seen.real)), len(seen.real)
    gram, moments, done = float(kernel.noise) * np.eye(size), np.zeros((size, targets.shape[1])), 0
    for points, block in blocks(geometry, x):
        rows = len(block)
        wanted = np.pad(targets[done : done + rows], [(0, len(points.columns) - rows), (0, 0)])
        own_gram, own_moments = jax.device_get(_moments(basis, points, rows, wanted))
        gram, moments, done = gram + own_gram, moments + own_moments, done + rows
    return np.asarray(unwhitened(basis, np.linalg.solve(gram, moments).astype(np.float32)))


@kept
@jax.jit
def _moments(basis: Covariance, points: Points, rows: int, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    features = whitened(basis, points) * (jnp.arange(len(targets)) < rows)[:, None]
    return matmul(features.T, features), matmul(features.T, targets)
