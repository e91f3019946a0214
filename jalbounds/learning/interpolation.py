"""The learner for labels with little noise or none: the same bound, descended to its end in float64."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jalbounds.core.bounds.local import label_terms
from jalbounds.core.checks import require
from jalbounds.core.models.gradients import WithGradients
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.models.values import ValuesLikelihood
from jalbounds.core.numerics import matmul, rows_of, top_rows
from jalbounds.core.optimize.descent import Objective, converge
from jalbounds.core.precision import in_float64
from jalbounds.core.pytrees import Array, Params, Scalar, pytree
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.staging import cond, stage
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.interpolating import FIRST_NOISE, Interpolating
from jalbounds.learning.machine import Fit, LabelledRows, Machine, Precise

MOST_OBSERVATIONS, MOST_INPUTS = 4096, 64
FEW_OUTPUTS = 16
"""So many outputs count alike, whatever their units. More are a field, whose values share one unit."""
FIRST_LABELS, _MOST_FOR_KERNEL, _MOST_DERIVATIVES = 128, 512, 384
_DIRECTIONS = 32
_STEPS, _LEAST_GAIN, _LEAST_REFINING_GAIN = 130, 2e-3, 0.2
"""The descent ends once a step gains less than this, in nats over all labels. Refining starts near its end,
and its steps cost far more."""


@pytree
class Gradients:
    """The gradients of some labelled rows, padded with rows of which nothing is `known`."""

    rows: Array
    """Positions among the labelled rows."""
    values: Array
    """`(rows, inputs, outputs)`, and 0 where unknown."""
    known: Array
    """Of the same shape; or with one output, if that stands for all."""


def check_inputs(count: int) -> None:
    require(
        count <= MOST_INPUTS,
        f"gradients, several outputs and boxes take at most {MOST_INPUTS} inputs, not {count}",
    )


def check_observations(runs: int, with_gradients: int, inputs: int) -> None:
    """Memory grows with their square, and time with their cube."""
    count = runs + with_gradients * inputs
    sloped = f", {with_gradients:,} of them with {inputs} derivatives," * bool(with_gradients)
    require(
        count <= MOST_OBSERVATIONS,
        f"{runs:,} runs{sloped} are {count:,} observations, but at most {MOST_OBSERVATIONS:,} can be "
        "learned; leave some out",
    )


def first_params(
    key: jax.Array, kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None
) -> Params:
    """`θ` from a few of the labels, which is quick."""
    first = jnp.full((), FIRST_NOISE, float)
    start = kernel.params | {"noise": first, "gradient_noise": first}
    some = _some(key, kernel, labels, gradients, FIRST_LABELS)
    descended = functools.partial(_descended, start, kernel, *some, _LEAST_GAIN)
    return cond(labels.real.any(), descended, lambda: kernel.params)


def refined_params(
    key: jax.Array, first: Params, kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None
) -> Params:
    """`θ` from more of the labels than `first_params` saw, if there are more."""
    if len(labels.real) <= FIRST_LABELS:
        return first
    more = _some(key, kernel, labels, gradients, _MOST_FOR_KERNEL)
    descended = functools.partial(_descended, first, kernel, *more, _LEAST_REFINING_GAIN)
    return cond(labels.real.sum() > FIRST_LABELS, descended, lambda: first)


@stage()
def conditioned(kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None) -> Fit:
    """The posterior, for the kernel's present parameters. `y` may have a column for each output."""
    return in_float64(_conditioned, kernel, labels, gradients)


def _conditioned(kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None) -> Fit:
    likelihood, seen = _observed(kernel, labels, gradients)
    kernel = kernel.for_observations(seen.real.sum())
    known, count = Covariance.stable(kernel, seen.points, seen.real), len(labels.real)
    weights = known.solve(seen.targets)
    scores, variances = (part[:count] for part in known.left_out(seen.targets))
    if gradients is not None and gradients.known.shape[2] > 1:
        weights = _for_each_output(known.kernel, seen, labels, gradients)
    y = jnp.where(labels.real[:, None], labels.y.reshape(count, -1), likelihood.low)
    likelihood = likelihood.calibrated(scores, variances, y, labels.real)
    machine = Machine(known.kernel, likelihood, seen.points, seen.real.astype(float), weights)
    terms = label_terms(known, dataclasses.replace(seen, targets=_weighted(seen, likelihood)))
    terms = terms.plus(risk=_log_jacobian(likelihood, seen, labels, gradients))
    return Fit(Precise.of(machine), terms, jnp.arange(count), scores, variances)


def _observed(
    kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None
) -> tuple[ValuesLikelihood, Observed]:
    """Only a single output is bent, and only if every gradient comes with its value."""
    points, y, real = (
        kernel.points(labels.x),
        labels.y.reshape(len(labels.real), -1),
        jnp.asarray(labels.real),
    )
    bend = kernel.params["bend"] * (y.shape[1] == 1)
    if gradients is None:
        likelihood = ValuesLikelihood.of(y, real, bend)
        return likelihood, Observed(points, real, jnp.where(real[:, None], likelihood.targets(y), 0.0), 1)
    is_known = gradients.known & (kernel.spans > 0)[None, :, None]
    slopes = gradients.values * kernel.spans[None, :, None] * is_known
    bend *= (real[gradients.rows] | ~is_known.any((1, 2))).all()
    likelihood = ValuesLikelihood.of(y, real, bend, jnp.abs(slopes).max((0, 1))[None, :])
    targets = jnp.where(real[:, None], likelihood.targets(y), 0.0)
    rates = likelihood.slopes(targets[gradients.rows])
    slopes = (slopes / jnp.where(rates > 0, rates, 1.0)[:, None, :]).reshape(-1, y.shape[1])
    sites = WithGradients(points, points[gradients.rows], kernel.spans)
    return likelihood, Observed(sites, jnp.append(real, is_known.all(2)), jnp.vstack([targets, slopes]), 1)


def _weighted(seen: Observed, likelihood: ValuesLikelihood) -> jax.Array:
    """Targets whose variances sum to 1, so that all outputs together count as one."""
    sizes = likelihood.span * likelihood.unit
    sizes = sizes if sizes.size > FEW_OUTPUTS else 1.0 * (sizes > 0)
    return seen.targets * seen.real[:, None] * sizes * jax.lax.rsqrt(jnp.maximum(jnp.sum(sizes**2), 1e-30))


def _log_jacobian(
    likelihood: ValuesLikelihood, seen: Observed, labels: LabelledRows, gradients: Gradients | None
) -> Scalar:
    """Of the bend, for an observation. With it the evidence is that of the standardised labels."""
    if likelihood.unit.size > 1:
        return 0.0
    count, plain = len(labels.real), ValuesLikelihood.of(labels.y, labels.real, 0.0)
    varies = plain.unit[0, 0] > 0
    rates = likelihood.slopes(seen.targets[:count]) / jnp.where(varies, plain.span * plain.unit, 1.0)
    logs = jnp.log(jnp.where(varies, rates[:, 0], 1.0))
    if gradients is not None:
        logs = jnp.append(logs, logs[gradients.rows].repeat(gradients.values.shape[1]))
    return jnp.sum(logs * seen.real) / jnp.maximum(seen.real.sum(), 1)


def _for_each_output(
    kernel: LearnerKernel, seen: Observed, labels: LabelledRows, gradients: Gradients
) -> jax.Array:
    """The weights, where outputs differ in which derivatives are known."""

    def solve(output: tuple[jax.Array, jax.Array]) -> jax.Array:
        real = jnp.append(labels.real, output[1] & (kernel.spans > 0)[None, :])
        return Covariance.stable(kernel, seen.points, real).solve(output[0] * real)

    return jax.lax.map(solve, (seen.targets.T, jnp.moveaxis(gradients.known, 2, 0))).T


@stage(static=1)
def _some(
    key: jax.Array, kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None, most: int
) -> tuple[LabelledRows, Gradients | None]:
    """At most so many labels, and the gradients of a few of them."""
    order = jax.random.uniform(key, labels.real.shape) + labels.real
    if gradients is not None:
        some = min(len(gradients.rows), most, max(_MOST_DERIVATIVES // gradients.values.shape[1], 1))
        shares = gradients.known.mean((1, 2))
        gradients = rows_of(
            gradients, top_rows(jnp.where(shares > 0, order[gradients.rows] + shares, 0), some)
        )
        order = order.at[gradients.rows].max(3.0 * gradients.known.any((1, 2)))
    # One shape for all single outputs, so that the descent compiles once.
    labels = dataclasses.replace(labels, x=kernel.points(labels.x), y=labels.y.reshape(len(order), -1))
    if len(order) <= most:
        return labels, gradients
    rows = top_rows(order, most)
    places = jnp.zeros(len(order), int).at[rows].set(jnp.arange(most))
    return rows_of(labels, rows), gradients and dataclasses.replace(gradients, rows=places[gradients.rows])


@stage(static=1)
def _descended(
    start: Params, kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None, nats: float
) -> Params:
    return in_float64(functools.partial(_minimum, nats), start, (kernel, labels, gradients))


def _objective(kernel: Interpolating, labels: LabelledRows, gradients: Gradients | None) -> Objective:
    """The local bound in `θ`. Several outputs are not bent, so their targets are worked out once."""
    likelihood, seen = _observed(kernel, labels, gradients)
    kernel = kernel.for_observations(seen.real.sum())
    several = dataclasses.replace(seen, targets=_leading(_weighted(seen, likelihood)))

    def objective(params: Params, chances: None = None, key: jax.Array | None = None) -> Terms:
        moved = kernel.with_params(params)
        bent, seen = (
            _observed(moved, labels, gradients) if likelihood.unit.size == 1 else (likelihood, several)
        )
        seen = dataclasses.replace(seen, targets=seen.targets * seen.real[:, None])
        terms = label_terms(Covariance.given(moved, seen.points, seen.real), seen)
        return terms.plus(risk=_log_jacobian(bent, seen, labels, gradients))

    return objective


def _leading(targets: jax.Array) -> jax.Array:
    """A field's targets along their leading principal directions, which hold nearly all of the evidence."""
    if targets.shape[1] <= _DIRECTIONS:
        return targets
    fixed = jax.lax.stop_gradient(targets)
    directions = matmul(fixed.T, jnp.linalg.eigh(matmul(fixed, fixed.T))[1][:, -_DIRECTIONS:])
    return matmul(targets, jnp.linalg.qr(directions)[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _minimum(
    nats: float, start: Params, problem: tuple[Interpolating, LabelledRows, Gradients | None]
) -> Params:
    seen = _observed(*problem)[1]
    # Labels that are all alike say nothing of the kernel.
    varies, least_gain = seen.targets.any(), nats / jnp.maximum(seen.real.sum(), 1)
    found = converge(_objective(*problem), start, NoQuery(), jnp.where(varies, _STEPS, 0), least_gain)
    return jax.tree.map(functools.partial(jnp.where, varies), found.params, problem[0].params)


@_minimum.defjvp
def _minimum_moves(nats: float, point: tuple, moves: tuple) -> tuple[Params, Params]:
    """By the implicit function theorem, since a line search cannot be differentiated."""
    params = _minimum(nats, *point)
    flat, unravel = ravel_pytree(params)
    slopes = jax.grad(lambda flat, problem: _objective(*problem)(unravel(flat)).total)
    change = jax.jvp(functools.partial(slopes, flat), point[1:], moves[1:])[1]
    return params, unravel(-jnp.linalg.solve(jax.jacfwd(slopes)(flat, point[1]), change))
