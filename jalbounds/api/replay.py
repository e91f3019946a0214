"""`replay`: a whole run of active learning, as one compiled program."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.inputs import Seed, traced_rows
from jalbounds.core.checks import as_array, check_count, check_length, checked, is_traced, require
from jalbounds.core.numerics import as_float, replicated
from jalbounds.data.arrays import TableLike
from jalbounds.data.reader import read_features
from jalbounds.learning.fitting import LabelledRows
from jalbounds.learning.replay import LearningCurve, learning_curve
from jalbounds.learning.user_kernel import KernelFunction


def replay(
    x: TableLike,
    y: TableLike,
    x_test: TableLike,
    y_test: TableLike,
    *,
    task: str,
    batch_size: int,
    rounds: int,
    n_classes: int | None = None,
    start: TableLike = (),
    seed: Seed = 0,
    kernel: KernelFunction | None = None,
) -> LearningCurve:
    """Replay active learning where every label is known: learn, score, pick and label, in one `lax.scan`.

    It works under `jit` and `vmap`, so seeds and data sets of one shape can run together.

    Args:
        x, y: the pool's rows, which are numbers, and all their labels. A label is read once it is picked.
        x_test, y_test: the rows on which each model is scored.
        task, n_classes: as in `learn`. Classes are the numbers from 0 to `n_classes − 1`.
        batch_size, rounds: how many rows each round picks, and how many rounds there are.
        start: the distinct positions of the rows that begin with a label.
        seed, kernel: as in `learn` and `select`.
    Returns: a `LearningCurve`, with each round's `indices` and the test `errors`.
    Raises: ValueError for a missing label, or more picks than rows. If the fault is in traced input, the
        errors are NaN and the indices are -1.

    >>> x = np.linspace(-1, 1, 40)[:, None]
    >>> run = replay(x, x[:, 0] ** 2, x, x[:, 0] ** 2, task="regression", batch_size=4, rounds=2)
    >>> run.indices.shape, bool(run.errors[2] < run.errors[1])
    ((2, 4), True)
    """
    check_count("batch_size", batch_size)
    check_count("rounds", rounds)

    @checked
    def run() -> LearningCurve:
        pool, test = (
            (
                traced_rows(rows, name)
                if is_traced(rows)
                else read_features(rows, gaps=False, units_of="replay")
            )[1][:]
            for name, rows in (("x", x), ("x_test", x_test))
        )
        require(pool.shape[1] == test.shape[1], f"x_test must have the {pool.shape[1]} columns of x")
        first, most = as_array(start).astype(int), len(start) + batch_size * rounds
        require(most <= len(pool), f"{most} rows would be labelled, but the pool has {len(pool)}")
        labelled = (first[:, None] == np.arange(len(pool))[None, :]).any(axis=0)
        require(labelled.sum() == len(first), "start must hold distinct positions in x")
        learner = Learner.of(pool, task, seed, each_column=True, kernel=kernel)
        sized = learner.task.with_classes(n_classes)
        parts = []
        for name, rows, labels in ("y", pool, as_array(y)), ("y_test", test, as_array(y_test)):
            check_length(name, labels, len(rows))
            require(
                sized.is_label(labels).all(), f"{name} must hold a finite label, or a class, for every row"
            )
            parts.append(
                LabelledRows(learner.units(rows), replicated(as_float(labels)), np.ones(len(rows), bool))
            )
        return learning_curve(learner.key, learner.kernel, sized, *parts, labelled, batch_size, rounds, most)

    found = run()
    return dataclasses.replace(found, indices=jnp.where(jnp.isnan(found.errors[-1]), -1, found.indices))
