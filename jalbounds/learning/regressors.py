"""With more labels than centres, the centres' weights are fitted to them all: the subset of regressors."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from jalbounds.core.checks import is_concrete, warn
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.models.posterior import Covariance, cholesky
from jalbounds.core.numerics import map_blocks, matmul, rows_of
from jalbounds.core.pytrees import Array, pytree
from jalbounds.core.staging import repeat, stage
from jalbounds.learning.machine import Fit, LabelledRows, Machine

_ROWS_A_TURN = 1024
_MOST_LEVERAGE = 0.99


@pytree
class NormalEquations:
    """Sums over the labels so far, in Nyström's features."""

    gram: jax.Array
    moments: jax.Array
    done: jax.Array


def remaining_targets(
    kernel: LearnerKernel, likelihood: Likelihood, labels: LabelledRows, offsets: Array | None
) -> jax.Array:
    """The targets, less the kernel's mean and any `offsets`. Padding has 0."""
    wanted = likelihood.targets(labels.y) - kernel.mean(labels.x) - (0.0 if offsets is None else offsets)
    return wanted * labels.real[:, None]


def of_all_labels(found: Fit, labels: LabelledRows, offsets: Array | None) -> Fit:
    """From the fit of the centres' own labels. The solve is direct, and its time is linear in the labels."""
    basis, sums = _start(found.machine)
    sums = repeat(
        "Fitting the kernel",
        -(-len(labels.real) // _ROWS_A_TURN),
        lambda sums: _add(sums, basis, found.machine.likelihood, labels, offsets),
        sums,
    )
    found, is_solved = _solved(found, sums, basis, labels, offsets)
    if is_concrete(is_solved) and not is_solved:
        warn(
            "the solve over all labels failed in this precision, so the kernel has learned only "
            f"{len(found.rows):,} of them; enable float64 in JAX"
        )
    return found


@stage()
def _start(machine: Machine) -> tuple[Covariance, NormalEquations]:
    basis = Covariance.stable(machine.kernel, machine.centres, machine.real > 0, exact=True).inverted()
    return basis, NormalEquations(
        jnp.zeros_like(basis.factor), jnp.zeros_like(machine.weights), jnp.zeros((), int)
    )


@stage()
def _add(
    sums: NormalEquations,
    basis: Covariance,
    likelihood: Likelihood,
    labels: LabelledRows,
    offsets: Array | None,
) -> NormalEquations:
    rows = sums.done + jnp.arange(_ROWS_A_TURN)
    block, offsets = rows_of((labels, offsets), jnp.minimum(rows, len(labels.real) - 1))
    real = block.real & (rows < len(labels.real))

    def added() -> tuple[jax.Array, jax.Array]:
        features = jnp.where(real[None, :], basis.explained(basis.kernel.points(block.x)), 0.0)
        targets = remaining_targets(basis.kernel, likelihood, block, offsets)
        return sums.gram + matmul(features, features.T), sums.moments + matmul(features, targets)

    gram, moments = jax.lax.cond(real.any(), added, lambda: (sums.gram, sums.moments))
    return NormalEquations(gram, moments, rows[-1] + 1)


@stage()
def _solved(
    found: Fit, sums: NormalEquations, basis: Covariance, labels: LabelledRows, offsets: Array | None
) -> tuple[Fit, jax.Array]:
    """Also whether the solve succeeded. If not, the fit stays as it was."""
    machine, kernel = found.machine, found.machine.kernel
    factor = cholesky(sums.gram + kernel.noise * jnp.eye(len(sums.gram)))
    weights = cho_solve((factor, True), sums.moments)

    def left_out(block: tuple) -> jax.Array:
        points, rows, offsets = block
        features = basis.explained(points)
        targets = remaining_targets(kernel, machine.likelihood, rows, offsets)
        leverage = jnp.sum(solve_triangular(factor, features, lower=True) ** 2, axis=0)[:, None]
        missed = (targets - matmul(features.T, weights)) / (1 - jnp.minimum(leverage, _MOST_LEVERAGE))
        return targets - missed + kernel.mean(rows.x)

    scores = map_blocks(left_out, (machine.centres, *rows_of((labels, offsets), found.rows)))
    weights = basis.site_weights(weights)
    is_solved = jnp.isfinite(weights).all() & jnp.isfinite(scores).all()
    machine = dataclasses.replace(machine, weights=jnp.where(is_solved, weights, machine.weights))
    scores = jnp.where(is_solved, scores, found.scores)
    return dataclasses.replace(found, machine=machine, scores=scores), is_solved
