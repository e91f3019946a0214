"""The picker for a box: greedy picks from quasi-random candidates, which the bound's gradient then moves."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.box import Box
from jalbounds.core.models.gradients import WithGradients
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.optimize.descent import converge
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.core.queries.positions import Positions
from jalbounds.core.shifts.deviation import DeviationShift
from jalbounds.core.shifts.variance import VarianceShift
from jalbounds.core.staging import stage
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.machine import Machine, Precise

POPULATION, CANDIDATES, STEPS = 1024, 512, 40
_LEAST_GAIN = 1e-4
"""Of the shift's logarithm, in a step."""
_LIKELY = 0.8
"""A point may not move to where a run is less likely than this to succeed, and less than where it began."""


@pytree
class OtherRuns:
    """Runs without a value, in the unit cube. They count as known, so that none is asked for again."""

    points: Array
    real: Array
    failed: Array
    """The others are still running."""


@pytree
class Placement:
    """Points of the unit cube, the most useful first."""

    points: jax.Array
    shifts: jax.Array
    """Without them, and then after each."""


@stage(static=1)
def place(
    key: jax.Array, machine: Precise, box: Box, others: OtherRuns, count: Scalar, steps: Scalar, room: int
) -> Placement:
    """The first `count` of `room` points. No gradient flows through them."""
    given = jax.lax.optimization_barrier(jax.lax.stop_gradient((machine, box, others)))
    return given[0].run(functools.partial(_place, room=room), key, *given[1:], count, steps)


@stage()
def success_chances(machine: Precise, failed: Array, real: Array, points: Array) -> jax.Array:
    """A guess at the chance that a run succeeds at each point, from the nearest that did and that did not."""
    return _success_chances(machine.high, failed, real, points)


def _place(
    machine: Machine, key: jax.Array, box: Box, others: OtherRuns, count: Scalar, steps: Scalar, room: int
) -> Placement:
    kernel, real = machine.kernel, jnp.arange(room) < count
    x = _widened(box.to_cube(box.from_cube(_design(key, box.width))), machine)
    known, points = _with_others(machine, others), kernel.points(x)
    losses = machine.likelihood.variance_loss(machine.scores(x), known.variance(points), kernel.noise)
    chances = functools.partial(_success_chances, machine, others.points, others.failed)
    rows, candidates, likely = np.arange(POPULATION), np.arange(POPULATION, len(x)), chances(x)
    p = likely[rows] / likely[rows].sum()
    greedy = VarianceShift.of(known, points, p, losses, rows, candidates).greedy
    start = x[POPULATION + greedy(jnp.ones(CANDIDATES, bool), likely[candidates] ** -2, room)[0], : box.width]

    weights = p * losses.loss[rows] / jnp.sqrt(known.variance(points[:POPULATION]))
    shift, query = DeviationShift.of(known, points[:POPULATION], weights), Positions(room, box.width)
    # Whole numbers stay as they were picked.
    free = (~np.array(box.whole) & (box.upper > box.lower))[None, :]

    def objective(params: None, moved: jax.Array, key: jax.Array) -> Terms:
        # The other three terms do not depend on the points. The logarithm makes the steps scale-free.
        return Terms(0.0, jnp.log(shift(_widened(jnp.where(free, moved, start), machine), real)), 0.0, 0.0)

    moved = query(converge(objective, None, query, steps, _LEAST_GAIN, logits=query.at(start)).logits)
    is_safe = chances(moved) >= jnp.minimum(chances(start), _LIKELY)
    moved = jnp.where(free & is_safe[:, None] & (steps > 0), moved, start)
    return Placement(moved, shift.after_each(_widened(moved, machine), real))


@functools.cache
def sobol(count: int, inputs: int) -> np.ndarray:
    """The first points of a scrambled Sobol sequence."""
    from scipy.stats import qmc

    return qmc.Sobol(inputs, seed=0).random(count)


def _design(key: jax.Array, inputs: int) -> jax.Array:
    """Points that stand for the box, and then candidates. These lean to the faces, as good designs do."""
    u = (sobol(2 * POPULATION, inputs) + jax.random.uniform(key, (1, inputs))) % 1
    return jnp.vstack([u[:POPULATION], (1 - jnp.cos(jnp.pi * u[POPULATION:][:CANDIDATES])) / 2])


def _values(machine: Machine) -> Array:
    return machine.centres.points if isinstance(machine.centres, WithGradients) else machine.centres


def _widened(points: Array, machine: Machine) -> jax.Array:
    """With the columns of padding that the machine's centres have."""
    return jnp.pad(points, [(0, 0), (0, _values(machine).shape[1] - points.shape[1])])


def _with_others(machine: Machine, others: OtherRuns) -> Covariance:
    points = jnp.vstack([_widened(others.points, machine), _values(machine)])
    has_gradients = isinstance(machine.centres, WithGradients)
    sites = dataclasses.replace(machine.centres, points=points) if has_gradients else points
    return Covariance.stable(machine.kernel, sites, jnp.append(others.real, machine.real > 0))


def _success_chances(machine: Machine, failed: Array, real: Array, points: Array) -> jax.Array:
    def nearest(runs: Array, real: Array) -> jax.Array:
        squares = jnp.sum((points[:, None, : failed.shape[1]] - runs[None, :, : failed.shape[1]]) ** 2, -1)
        return squares.min(axis=1, where=real[None, :], initial=failed.shape[1]) + 1e-6

    runs = _values(machine)
    odds = (nearest(runs, machine.real[: len(runs)] > 0) / nearest(failed, real)) ** 3
    return jnp.where(real.any(), jnp.maximum(1 / (1 + odds), 1e-9), 1.0)
