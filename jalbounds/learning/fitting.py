"""The learner: the kernel's parameters descend the local bound, and the weights are the posterior's.

Beyond `FEW_LABELS`, the descent takes more steps, and boosted trees share the scores with the kernel.
"""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.bounds.local import label_terms
from jalbounds.core.checks import is_concrete
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.likelihoods import Likelihood
from jalbounds.core.models.posterior import Covariance, Observed
from jalbounds.core.numerics import map_blocks, rows_of, top_rows
from jalbounds.core.pytrees import Array, Params, pytree
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.learning.boosting import MOST_OUTPUTS, with_trees
from jalbounds.learning.effects import Effects, fit_effects, shown_effects
from jalbounds.learning.machine import FEW_LABELS, Fit, LabelledRows, Machine, recalibrated
from jalbounds.learning.parameters import BATCH, descend, descend_in_batches
from jalbounds.learning.regressors import of_all_labels, remaining_targets

MOST_CENTRES = 4096
_MOST_FOR_KERNEL, _ENTRIES_FOR_KERNEL = 2**15, 2**22


@pytree
class Centres:
    """Some of the labels, ready for a kernel."""

    rows: jax.Array
    x: jax.Array
    seen: Observed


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
    is_few = len(labels.real) <= FEW_LABELS
    fit_kernel = _fit if is_few else _fit_many
    found = fit_kernel(key, kernel, labels, params, None, task)
    if categories is not None:
        residuals = _residuals(found, labels)
        columns = shown_effects(labels.x, labels.real, residuals, categories)
        if not is_concrete(columns) or jax.device_get(columns)[0] >= 0:
            # The kernel took the effects for noise, so it is fitted again without them.
            offsets = fit_effects(labels.x, labels.real, residuals, columns)[1]
            found = fit_kernel(key, kernel, labels, params, offsets, task)
            effects = fit_effects(labels.x, labels.real, _residuals(found, labels), columns)
            found = _with_effects(found, labels, *effects)
    if is_few or not kernel.takes_trees or found.scores.shape[1] > MOST_OUTPUTS:
        return found
    return with_trees(key, found, labels)


@stage(quick=True)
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
    """The kernel's part of a model of few labels, for targets less these `offsets`."""
    kernel, likelihood, centres = _prepared(key, kernel, labels, params, offsets, task, MOST_CENTRES)
    if params is None:
        seen, few = centres.seen, _subsample(key, likelihood.strata(labels.y), labels.real, BATCH)
        seen = Observed(*rows_of((seen.points, seen.real, seen.targets), few), seen.free_outputs)
        kernel = kernel.with_params(descend(kernel, seen if len(few) < len(labels.real) else centres.seen))
    return _posterior(kernel, likelihood, centres, labels)


def _fit_many(
    key: jax.Array,
    kernel: LearnerKernel,
    labels: LabelledRows,
    params: Params,
    offsets: Array | None,
    task: Task,
) -> Fit:
    """As `_fit`, in stages that are short enough to show progress."""
    kernel, likelihood, centres = _prepared(key, kernel, labels, params, offsets, task, MOST_CENTRES)
    has_more = len(centres.rows) < len(labels.real)
    if params is None:
        most = min(
            _MOST_FOR_KERNEL, _ENTRIES_FOR_KERNEL // max(labels.x.shape[1], centres.seen.targets.shape[1])
        )
        many = (
            _some(key, kernel, likelihood, labels, offsets, most)
            if has_more and most > MOST_CENTRES
            else centres
        )
        kernel = kernel.with_params(descend_in_batches(key, kernel, many.x, many.seen))
    found = _posterior(kernel, likelihood, centres, labels)
    return recalibrated(of_all_labels(found, labels, offsets), labels) if has_more else found


@stage(static=2)
def _prepared(
    key: jax.Array,
    kernel: LearnerKernel,
    labels: LabelledRows,
    params: Params,
    offsets: Array | None,
    task: Task,
    most: int,
) -> tuple[LearnerKernel, Likelihood, Centres]:
    """The kernel from which to descend, unless it has the given `params`."""
    likelihood = kernel.likelihood_for(task, labels.y, labels.real)
    kernel = kernel if params is None else kernel.with_params(params)
    centres = _some(key, kernel, likelihood, labels, offsets, most)
    seen = centres.seen
    kernel = kernel.for_labels(seen.points, seen.real, seen.targets, seen.free_outputs)
    return kernel if params is None else kernel.with_params(params), likelihood, centres


@stage(static=1)
def _some(
    key: jax.Array,
    kernel: LearnerKernel,
    likelihood: Likelihood,
    labels: LabelledRows,
    offsets: Array | None,
    most: int,
) -> Centres:
    rows = _subsample(key, likelihood.strata(labels.y), labels.real, most)
    some = rows_of((labels, offsets), rows) if most < len(labels.real) else (labels, offsets)
    points, targets = map_blocks(
        lambda block: (kernel.points(block[0].x), remaining_targets(kernel, likelihood, *block)), some
    )
    return Centres(
        rows, jnp.asarray(some[0].x), Observed(points, some[0].real, targets, likelihood.free_outputs)
    )


@stage()
def _posterior(kernel: LearnerKernel, likelihood: Likelihood, centres: Centres, labels: LabelledRows) -> Fit:
    """The Gaussian process of the centres' own labels."""
    seen = centres.seen
    known = Covariance.stable(kernel, seen.points, seen.real)
    scores, variances = known.left_out(seen.targets)
    scores += map_blocks(lambda x: kernel.mean(x) + jnp.zeros((len(x), scores.shape[1])), centres.x)
    machine = Machine(
        known.kernel, likelihood, seen.points, seen.real.astype(float), known.solve(seen.targets)
    )
    terms = label_terms(known, seen).plus(risk=likelihood.log_stretch(labels.y[centres.rows], seen.real))
    return recalibrated(Fit(machine, terms, centres.rows, scores, variances), labels)


def _subsample(key: jax.Array, strata: jax.Array, real: Array, most: int) -> jax.Array:
    """At most `most` rows. Half are shared out equally among the strata, so that a rare class is not lost."""
    if len(real) <= most:
        return jnp.arange(len(real))
    draws, strata = jax.random.uniform(key, real.shape), jnp.where(real, strata, -1)
    order = jnp.lexsort((draws, strata))
    places = jnp.arange(len(real)) - jnp.searchsorted(strata[order], strata[order])
    ranks = jnp.zeros(len(real)).at[order].set(places)
    shared = top_rows(jnp.where(real, -ranks - draws, -jnp.inf), most // 2)
    return top_rows(jnp.where(real, (1 - draws).at[shared].set(2.0), -1.0), most)


@stage()
def _residuals(found: Fit, labels: LabelledRows) -> jax.Array:
    """What the kernel leaves of each target. With more labels than centres, a label's own share is small."""
    scores = found.scores
    if len(scores) < len(labels.y):
        scores = map_blocks(found.machine.scores, labels.x, labels.real).at[found.rows].set(scores)
    return (found.machine.likelihood.targets(labels.y) - scores) * labels.real[:, None]


@stage()
def _with_effects(found: Fit, labels: LabelledRows, effects: Effects, offsets: jax.Array) -> Fit:
    machine, scores = dataclasses.replace(found.machine, effects=effects), found.scores + offsets[found.rows]
    return recalibrated(dataclasses.replace(found, machine=machine, scores=scores), labels)
