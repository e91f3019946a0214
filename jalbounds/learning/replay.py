"""A whole run of active learning where every label is known, as one `lax.scan`."""

import functools

import jax
import jax.numpy as jnp

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import support
from jalbounds.core.pytrees import Array, pytree
from jalbounds.core.tasks import Task
from jalbounds.learning.fitting import LabelledRows, fit
from jalbounds.learning.picking import pick
from jalbounds.learning.shortlist import Pool, Sizes


@pytree
class LearningCurve:
    """What a run of active learning picked, and how good its models were."""

    indices: jax.Array
    """`(rounds, batch_size)`: the rows that each round picked."""
    errors: jax.Array
    """`(rounds + 1,)`: the test error rate or mean absolute error, at the start and after each round."""


@functools.partial(jax.jit, static_argnames=("task", "batch_size", "rounds", "max_labels"))
def learning_curve(
    key: jax.Array,
    kernel: LearnerKernel,
    task: Task,
    pool: LabelledRows,
    test: LabelledRows,
    labelled: Array,
    batch_size: int,
    rounds: int,
    max_labels: int,
) -> LearningCurve:
    """Learn, score, pick and label, from the rows that are `labelled`. No other label of the pool is read."""
    sizes = Sizes.of(batch_size, len(labelled), max_labels)

    def round_(labelled: jax.Array, turn: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        rows, real = support(labelled, max_labels)
        machine = fit(
            key, kernel, task, LabelledRows(pool.x[rows], jnp.where(real, pool.y[rows], 0), real)
        ).machine
        predictions = machine.predict(test.x)
        losses = jnp.where(jnp.isnan(predictions), jnp.nan, task.loss(predictions, test.y))
        offer = Pool.uniform(pool.x, labelled, ~labelled)
        # The last turn only scores. With the condition, the learner is compiled once and not twice.
        picked = jax.lax.cond(
            turn < rounds,
            lambda: pick(key, machine, offer, batch_size, sizes).rows[:batch_size],
            lambda: jnp.full(batch_size, -1, int),
        )
        return labelled.at[picked].max(picked >= 0), (picked, losses.mean())

    indices, errors = jax.lax.scan(round_, jnp.asarray(labelled), jnp.arange(rounds + 1))[1]
    return LearningCurve(indices[:-1], errors)
