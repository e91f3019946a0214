"""Boost sums of trees on many labels. Each sum leaves out a fold of the centres, which say when to stop."""

import dataclasses

import jax
import jax.numpy as jnp

from jalbounds.core.checks import is_traced, warn
from jalbounds.core.numerics import rows_of, scramble
from jalbounds.core.pytrees import Array, pytree
from jalbounds.core.staging import repeat, stage
from jalbounds.learning.growing import next_tree
from jalbounds.learning.linear import LinearSums
from jalbounds.learning.machine import Fit, LabelledRows, recalibrated
from jalbounds.learning.trees import GROUP, Trees

MOST_OUTPUTS = 64
"""Each leaf holds every output, so more classes would make the trees too large."""
_SUMS, _FEWEST_GROUPS, _MOST_GROUPS, _LABELS_A_GROUP = 4, 12, 32, 2048
_SHALLOW, _DEEP, _MOST_LABELS_IF_SHALLOW, _MOST_OUTPUTS_IF_SHALLOW = 6, 8, 8192, 8
_LEAST_GAIN = 0.002
"""The share by which a group of rounds must lower the error on rows that are left out."""
_UNFINISHED = 0.005
"""The share of the labels' variance that the last group must explain for a warning."""
_LEAST_SHARE = 0.1
"""Trees with less of the scores are not worth their time, or their steps in a smooth function."""


@pytree
class Boosting:
    """What the rounds so far have made."""

    trees: Trees
    totals: jax.Array
    """`(sums, labels, outputs)`: each sum at each label."""
    left_out: jax.Array
    """At each centre, the targets that the sum which left it out expects."""
    error: jax.Array
    gain: jax.Array
    """By how much the last group lowered the error."""
    groups: jax.Array

    def goes_on(self) -> jax.Array:
        return self.gain > _LEAST_GAIN * self.error


def with_trees(key: jax.Array, found: Fit, labels: LabelledRows) -> Fit:
    """The kernel's fit, and trees with the share of the scores that foretells left-out labels best."""
    start, by_column, learns = _start(found, labels)
    state = repeat(
        "Growing trees",
        len(start.trees.leaves) // GROUP,
        lambda state: _grow(key, state, found, by_column, labels.y, learns),
        start,
        Boosting.goes_on,
    )
    found, trees = _shared(found, labels, state)
    kept = trees if is_traced(trees) else _in_use(trees, state, found)
    return dataclasses.replace(found, machine=dataclasses.replace(found.machine, trees=kept))


def _in_use(trees: Trees, state: Boosting, found: Fit) -> Trees | None:
    """Without the rounds that were not grown. Only a concrete model can drop those."""
    if not trees.share:
        return None
    if state.gain > _UNFINISHED * found.machine.real.sum() * found.machine.likelihood.free_outputs:
        warn("the trees were still improving when their rounds ran out, so this model is the best so far")
    trees, rounds = jax.device_get(trees), GROUP * max(int(state.groups), 1)
    grown = {name: getattr(trees, name)[:rounds] for name in ("columns", "thresholds", "leaves")}
    return jax.device_put(dataclasses.replace(trees, **grown))


@stage()
def _start(found: Fit, labels: LabelledRows) -> tuple[Boosting, jax.Array, jax.Array]:
    """No tree yet; the rows by column; and which labels each sum learns."""
    (count, width), outputs, machine = labels.x.shape, found.scores.shape[1], found.machine
    folds = jnp.full(count, -1).at[found.rows].set(_folds(found))
    learns = jnp.asarray(labels.real)[None, :] & (folds[None, :] != jnp.arange(_SUMS)[:, None])
    x, y = labels.x[found.rows], labels.y[found.rows]
    linear = LinearSums.fit(machine.likelihood, x, y, learns[:, found.rows], machine.kernel.importances)
    # A linear start that is no better than the kernel would only have to be undone.
    own = jnp.sum((found.scores - machine.likelihood.targets(y)) ** 2 * machine.real[:, None])
    slopes = jnp.where(_judged(found, linear(x), y)[1] < own, linear.slopes, 0.0)
    linear = dataclasses.replace(linear, slopes=slopes)
    levels = _SHALLOW if count <= _MOST_LABELS_IF_SHALLOW and outputs <= _MOST_OUTPUTS_IF_SHALLOW else _DEEP
    groups = min(max(count // _LABELS_A_GROUP, _FEWEST_GROUPS), _MOST_GROUPS)
    questions, zero = jnp.zeros((groups * GROUP, _SUMS, levels)), jnp.zeros(())
    leaves = jnp.zeros((*questions.shape[:2], 2**levels, outputs))
    trees = Trees(questions, questions, leaves, linear, jnp.zeros(width), machine.likelihood, zero)
    totals = linear(labels.x)
    left_out, error = _judged(found, totals[:, found.rows], y)
    start = Boosting(trees, totals, left_out, error, zero + jnp.inf, jnp.zeros((), int))
    return start, jnp.asarray(labels.x).T, learns


@stage()
def _grow(
    key: jax.Array, state: Boosting, found: Fit, by_column: jax.Array, y: Array, learns: Array
) -> Boosting:
    """One more group of rounds, which is kept if it lowers the error."""
    old, shares = state.trees, found.machine.kernel.importances
    chances = shares + old.gains / jnp.maximum(old.gains.sum(), 1e-30) + 0.3 * (shares > 0) / len(shares)

    def one_sum(given: tuple[jax.Array, ...]) -> tuple[jax.Array, tuple]:
        keys, totals, learns = given
        problem = old.likelihood, by_column, y, learns, chances, old.columns.shape[2]
        return jax.lax.scan(lambda totals, key: next_tree(key, totals, *problem), totals, keys)

    keys = jax.random.split(jax.random.fold_in(key, state.groups), (_SUMS, GROUP))
    totals, (columns, thresholds, leaves, gains) = jax.lax.map(one_sum, (keys, state.totals, learns))
    left_out, error = _judged(found, totals[:, found.rows], y[found.rows])
    is_kept = error < state.error

    def added(before: Array, group: jax.Array) -> jax.Array:
        group = jnp.where(is_kept, group.swapaxes(0, 1), 0).astype(before.dtype)
        return jax.lax.dynamic_update_slice_in_dim(before, group, state.groups * GROUP, 0)

    trees = dataclasses.replace(
        old,
        columns=added(old.columns, columns),
        thresholds=added(old.thresholds, thresholds),
        leaves=added(old.leaves, leaves),
        gains=jnp.asarray(old.gains).at[columns].add(jnp.where(is_kept, jnp.maximum(gains, 0.0), 0.0)),
    )
    left_out, error = jnp.where(is_kept, left_out, state.left_out), jnp.fmin(error, state.error)
    return Boosting(trees, totals, left_out, error, state.error - error, state.groups + is_kept)


@stage(quick=True)
def _shared(found: Fit, labels: LabelledRows, state: Boosting) -> tuple[Fit, Trees]:
    """The fit whose left-out scores include the trees', and the trees with their share."""
    centres, apart = rows_of(labels, found.rows), state.left_out - found.scores
    wanted, real = found.machine.likelihood.targets(centres.y) - found.scores, centres.real[:, None]
    share = jnp.sum(wanted * apart, where=real) / jnp.maximum(jnp.sum(apart**2, where=real), 1e-30)
    share = jnp.where(share >= _LEAST_SHARE, jnp.minimum(share, 1.0), 0.0)
    found = recalibrated(dataclasses.replace(found, scores=found.scores + share * apart), labels)
    return found, dataclasses.replace(state.trees, share=share)


def _folds(found: Fit) -> Array:
    """For each centre, the sum that leaves it out. A table's own order may repeat, so it is scrambled."""
    return (scramble(found.rows.astype(jnp.uint32)) % _SUMS).astype(int)


def _judged(found: Fit, totals: jax.Array, y: Array) -> tuple[jax.Array, jax.Array]:
    """From each sum at the centres, the targets expected of those left out, and their squared error."""
    likelihood = found.machine.likelihood
    left_out = likelihood.expected_targets(totals[_folds(found), jnp.arange(len(y))])
    return left_out, jnp.sum((left_out - likelihood.targets(y)) ** 2 * found.machine.real[:, None])
