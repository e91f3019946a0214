"""The learner: the kernel's parameters descend the local bound, and the weights are the posterior's."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.local import label_terms
from jalbounds.core.checks import is_concrete
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.numerics import BLOCK_ROWS, in_blocks_of_rows, map_blocks, matmul, top_rows
from jalbounds.core.optimize.descent import settle
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.effects import Effects, fit_effects, shown_effects
from jalbounds.learning.machine import Fit, LabelledRows, Machine

MOST_CENTRES, _MOST_FOR_KERNEL = 1024, 512
_STEPS = 12
# A step at which the factorisation fails is skipped. `eps_root` keeps Adam differentiable at a gradient of 0.
_OPTIMIZER = optax.chain(
    optax.zero_nans(), optax.adam(optax.linear_schedule(0.5, 0.0, _STEPS), b1=0.7, b2=0.9, eps_root=1e-10)
)


def fit(
    key: jax.Array,
    kernel: LearnerKernel,
    task: Task,
    labels: LabelledRows,
    *,
    params: Params = None,
    categories: Array | None = None,
) -> Fit:
    """Learn the `labels`, from a `kernel` at its prior.

    Given `params`, the kernel keeps them. `categories` lists the columns that may get effects, and
    then -1.
    """
    plain = _fit(key, kernel, labels, params, None, task)
    if categories is None:
        return plain
    residuals = _residuals(plain, labels)
    columns = shown_effects(labels.x, labels.real, residuals, categories)
    if is_concrete(columns) and jax.device_get(columns)[0] < 0:
        return plain
    # The kernel took the effects for noise, so it is fitted again without them.
    offsets = fit_effects(labels.x, labels.real, residuals, columns)[1]
    again = _fit(key, kernel, labels, params, offsets, task)
    return _with_effects(
        again, labels, *fit_effects(labels.x, labels.real, _residuals(again, labels), columns)
    )


@stage()
def left_out(found: Fit, labels: LabelledRows) -> tuple[jax.Array, jax.Array]:
    """For each centre, what the others predict of its label, and how surprising that label is."""
    likelihood, y, real = found.machine.likelihood, labels.y[found.rows], labels.real[found.rows]
    return likelihood.predict(found.scores), likelihood.surprise(found.scores, found.variances, y, real)


@stage(static=1)
def _fit(
    key: jax.Array,
    kernel: LearnerKernel,
    labels: LabelledRows,
    params: Params,
    offsets: Array | None,
    task: Task,
) -> Fit:
    """The kernel's part of the model, for targets less these `offsets`."""
    likelihood = kernel.likelihood_for(task, labels.y, labels.real)
    kernel = kernel if params is None else kernel.with_params(params)
    wanted = likelihood.targets(labels.y) - (0.0 if offsets is None else offsets)
    means = map_blocks(lambda x: kernel.mean(x) + jnp.zeros((len(x), wanted.shape[1])), labels.x)
    targets = (wanted - means) * labels.real[:, None]

    def observed(most: int) -> tuple[jax.Array, Observed]:
        rows = _subsample(key, likelihood.strata(labels.y), labels.real, most)
        points = kernel.points(labels.x[rows])
        return rows, Observed(points, labels.real[rows], targets[rows], likelihood.free_outputs)

    rows, seen = observed(MOST_CENTRES)
    if params is None:
        few = seen if len(rows) <= _MOST_FOR_KERNEL else observed(_MOST_FOR_KERNEL)[1]
        kernel = kernel.with_params(_descend(kernel, few))
    known = Covariance.stable(kernel, seen.points, seen.real)
    weights = (
        known.solve(seen.targets) if len(rows) == len(targets) else _of_all_labels(known, labels, targets)
    )
    scores, variances = known.left_out(seen.targets)
    scores += means[rows]
    likelihood = likelihood.calibrated(scores, variances, labels.y[rows], seen.real)
    machine = Machine(known.kernel, likelihood, seen.points, seen.real.astype(float), weights)
    return Fit(machine, label_terms(known, seen), rows, scores, variances)


def _descend(kernel: LearnerKernel, seen: Observed) -> Params:
    """The parameters that the labels support. The shift's gradient would make the model sure of itself."""

    def objective(params: Params, chances: None, key: jax.Array) -> Terms:
        return label_terms(Covariance.given(kernel.with_params(params), seen.points, seen.real), seen)

    found = settle(objective, kernel.params, NoQuery(), _OPTIMIZER, _STEPS).params
    # Labels that are all alike say nothing of the kernel.
    return jax.tree.map(functools.partial(jnp.where, seen.targets.any()), found, kernel.params)


def _subsample(key: jax.Array, strata: jax.Array, real: Array, most: int) -> jax.Array:
    """At most `most` rows. Half are shared out equally among the strata, so that a rare class is not lost."""
    if len(real) <= most:
        return jnp.arange(len(real))
    draws, strata = jax.random.uniform(key, real.shape), jnp.where(real, strata, -1)
    order = jnp.lexsort((draws, strata))
    ranks = (
        jnp.zeros(len(real))
        .at[order]
        .set(jnp.arange(len(real)) - jnp.searchsorted(strata[order], strata[order]))
    )
    shared = top_rows(jnp.where(real, -ranks - draws, -jnp.inf), most // 2)
    return top_rows(jnp.where(real, (1 - draws).at[shared].set(2.0), -1.0), most)


def _of_all_labels(known: Covariance, labels: LabelledRows, targets: jax.Array) -> jax.Array:
    """Weights on the centres alone, fitted to every label (the subset of regressors)."""
    kernel, size = known.kernel, len(known.real)
    basis = Covariance.stable(kernel, known.sites, known.real, exact=True)

    def add(sums: tuple[jax.Array, jax.Array], block: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        x, wanted, real = block
        features = basis.explained(kernel.points(x)) * real[None, :]
        return sums[0] + matmul(features, features.T), sums[1] + matmul(features, wanted)

    def add_unless_padding(sums: tuple, block: tuple) -> tuple[tuple, None]:
        return jax.lax.cond(block[2].any(), add, lambda sums, _: sums, sums, block), None

    real = jnp.pad(labels.real, (0, -len(targets) % BLOCK_ROWS))
    start = kernel.noise * jnp.eye(size), jnp.zeros((size, targets.shape[1]))
    gram, moments = jax.lax.scan(add_unless_padding, start, in_blocks_of_rows((labels.x, targets, real)))[0]
    return basis.site_weights(jnp.linalg.solve(gram, moments))


@stage()
def _residuals(found: Fit, labels: LabelledRows) -> jax.Array:
    """What the kernel leaves of each target. With more labels than centres, a label's own share is small."""
    scores = found.scores
    if len(scores) < len(labels.y):
        fitted = map_blocks(found.machine.scores, labels.x, labels.real)
        scores = jnp.where(labels.real.sum() <= len(scores), fitted.at[found.rows].set(scores), fitted)
    return (found.machine.likelihood.targets(labels.y) - scores) * labels.real[:, None]


@stage()
def _with_effects(found: Fit, labels: LabelledRows, effects: Effects, offsets: jax.Array) -> Fit:
    machine, scores = found.machine, found.scores + offsets[found.rows]
    likelihood = machine.likelihood.calibrated(
        scores, found.variances, labels.y[found.rows], machine.real > 0
    )
    machine = dataclasses.replace(machine, likelihood=likelihood, effects=effects)
    return dataclasses.replace(found, machine=machine, scores=scores)
