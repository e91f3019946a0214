"""A whole run of active learning where every label is known, as one `lax.scan`."""

import jax
import jax.numpy as jnp

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import support
from jalbounds.core.pytrees import Array, pytree
from jalbounds.core.staging import stage
from jalbounds.core.tasks import Task
from jalbounds.learning.choice import better_fit
from jalbounds.learning.fitting import fit
from jalbounds.learning.interpolating import Interpolating
from jalbounds.learning.machine import LabelledRows, Machine
from jalbounds.learning.picking import pick
from jalbounds.learning.shortlist import Pool, Sizes


@pytree
class LearningCurve:
    """What a run of active learning picked, and how good its models were."""

    indices: jax.Array
    """`(rounds, batch_size)`: the rows that each round picked."""
    errors: jax.Array
    """`(rounds + 1,)`: the test error rate or mean absolute error, at the start and after each round."""


@stage(static=4)
def learning_curve(
    key: jax.Array,
    kernel: LearnerKernel,
    interpolating: Interpolating | None,
    pool: tuple[Array, Array],
    test: tuple[Array, Array],
    labelled: Array,
    task: Task,
    batch_size: int,
    rounds: int,
    max_labels: int,
) -> LearningCurve:
    """Learn, score, pick and label, from the rows that are `labelled`. Both sets are rows and labels."""
    (x, y), (test_x, test_y) = pool, test
    sizes = Sizes.of(batch_size, len(labelled), max_labels)

    def round_(labelled: jax.Array, turn: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        rows, real = support(labelled, max_labels)
        labels = LabelledRows(x[rows], jnp.where(real, y[rows], 0), real)
        found = fit(key, kernel, task, labels)
        machine = (
            better_fit(key, found, (kernel, interpolating), labels) if interpolating else found
        ).machine
        predictions = machine.run(Machine.predict, test_x)
        losses = jnp.where(jnp.isnan(predictions), jnp.nan, task.loss(predictions, test_y))
        offer = Pool.uniform(x, labelled, ~labelled)
        # The last turn only scores. With the condition, the learner is compiled once and not twice.
        picked = jax.lax.cond(
            turn < rounds,
            lambda: pick(key, machine, offer, batch_size, sizes).rows[:batch_size],
            lambda: jnp.full(batch_size, -1, int),
        )
        return labelled.at[picked].max(picked >= 0), (picked, losses.mean())

    indices, errors = jax.lax.scan(round_, jnp.asarray(labelled), jnp.arange(rounds + 1))[1]
    return LearningCurve(indices[:-1], errors)
