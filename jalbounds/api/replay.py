"""`replay`: a whole run of active learning, as one compiled program."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.inputs import Seed, traced_rows
from jalbounds.core.checks import as_array, check_count, check_length, checked, is_traced, require
from jalbounds.core.numerics import as_float, replicated
from jalbounds.core.pytrees import Array
from jalbounds.core.tasks import Task
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.reader import read_numbers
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
        rows, test_rows = _rows("x", x), _rows("x_test", x_test)
        require(rows.shape[1] == test_rows.shape[1], f"x_test must have the {rows.shape[1]} columns of x")
        first, most = as_array(start).astype(int), len(start) + batch_size * rounds
        require(most <= len(rows), f"{most} rows would be labelled, but the pool has {len(rows)}")
        labelled = (first[:, None] == np.arange(len(rows))[None, :]).any(axis=0)
        require(labelled.sum() == len(first), "start must hold distinct positions in x")
        learner = Learner.of(rows, task, seed, each_column=True, kernel=kernel)
        sized = learner.task.with_classes(n_classes)
        pool = learner.units(rows), _labels("y", y, len(rows), sized)
        test = learner.units(test_rows), _labels("y_test", y_test, len(test_rows), sized)
        return learning_curve(
            learner.key,
            learner.kernel,
            learner.interpolating,
            pool,
            test,
            labelled,
            sized,
            batch_size,
            rounds,
            most,
        )

    found = run()
    return dataclasses.replace(found, indices=jnp.where(jnp.isnan(found.errors[-1]), -1, found.indices))


def _rows(name: str, x: TableLike) -> Array:
    return traced_rows(x, name)[1] if is_traced(x) else read_numbers(x, name)


def _labels(name: str, y: TableLike, rows: int, task: Task) -> Array:
    y = replicated(as_float(y)) if is_traced(y) else to_numpy(y).astype(float)
    check_length(name, y, rows)
    require(
        task.is_label(y).all(), f"{name} must hold a finite number for every row, or a class below n_classes"
    )
    return y
