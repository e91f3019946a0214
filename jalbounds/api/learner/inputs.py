"""Read the learner's input. Concrete input goes to the one reader, and traced input must be numbers."""

import dataclasses
import functools
import pickle
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import as_array, check_count, check_length, check_points, is_traced, require
from jalbounds.core.numerics import as_float, replicated
from jalbounds.core.pytrees import Array
from jalbounds.core.tasks import CLASSIFICATION, as_task
from jalbounds.data.arrays import TableLike
from jalbounds.data.digests import digest
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.targets import Targets, as_targets

Seed = int | jax.Array
"""A whole number, which may be traced, or a key."""

MOST_LABELS, MOST_CELLS = 4_000_000, 500_000_000

_encodings: weakref.WeakValueDictionary[str, Encoding] = weakref.WeakValueDictionary()


def as_key(seed: Seed) -> jax.Array:
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    if np.shape(seed) == (2,):
        return jax.random.wrap_key_data(jnp.asarray(seed))
    if not isinstance(seed, jax.Array):
        check_count("seed", seed, 0)
        return jax.random.key(np.uint32(int(seed) % 2**32))
    return jax.random.key(seed.astype(jnp.uint32))


def traced_rows(X: TableLike, name: str = "X") -> tuple[Encoding, jax.Array]:
    """Traced rows are features as they stand."""
    x = replicated(as_float(X))
    check_points(name, x)
    return plain_encoding(x.shape[1]), x


@functools.lru_cache(maxsize=4)
def plain_encoding(width: int) -> Encoding:
    """For columns of numbers of which nothing else is known, so that a gap stays NaN."""
    return shared(Encoding.of_width(width))


def shared(encoding: Encoding) -> Encoding:
    """One object for equal encodings, so that models of one table can be stacked and share compiled code."""
    return _encodings.setdefault(digest(np.frombuffer(pickle.dumps(encoding), np.uint8)), encoding)


def read_targets(
    y: TableLike,
    rows: int,
    task: str | None,
    missing_label: Mark,
    n_classes: int | None,
    max_labels: int | None,
) -> Targets:
    """With `n_classes`, the classes are the numbers from 0 to one less, whether or not they have a label."""
    stated = task or (None if n_classes is None else CLASSIFICATION.name)
    if is_traced(y):
        require(
            stated is not None, "traced labels cannot show their task: pass task, and n_classes for classes"
        )
        targets = _traced_targets(replicated(as_float(y)), rows, str(stated), missing_label, n_classes)
    else:
        targets = as_targets(y, rows, stated, missing_label)
        targets = targets if n_classes is None else _with_all_classes(targets, n_classes)
    require(n_classes is None or bool(targets.classes), f"n_classes does not go with {stated}; leave it out")
    require(
        max_labels is not None or not is_traced(targets.labelled),
        "traced labels need a static size: pass max_labels",
    )
    check_max_labels(targets.labelled, max_labels)
    return targets


def check_max_labels(labelled: Array, max_labels: int | None) -> None:
    if max_labels is not None:
        check_count("max_labels", max_labels)
        count = labelled.sum()
        require(count <= max_labels, lambda: f"{count} rows are labelled, but max_labels is {max_labels}")


def check_size(labels: int, features: int, classes: int) -> None:
    """Beyond these limits a fit would take hours, or tens of gigabytes."""
    advice = "keep the labels of a random part of the rows"
    require(
        labels <= MOST_LABELS,
        f"{labels:,} rows are labelled, but at most {MOST_LABELS:,} can be learned; {advice}",
    )
    count, name, fewer = max(
        (features, "features", "reduce the columns, as with PCA"), (classes, "classes", "merge classes")
    )
    require(
        labels * count <= MOST_CELLS,
        f"{labels:,} labels times {count:,} {name} is more than the limit of {MOST_CELLS:,}; "
        f"{advice}, or {fewer}",
    )


def _traced_targets(
    y: jax.Array, rows: int, name: str, missing_label: Mark, n_classes: int | None
) -> Targets:
    y, task = y[:, 0] if y.shape == (rows, 1) else y, as_task(name).with_classes(n_classes)
    check_length("y", y, rows)
    labelled = ~jnp.isnan(y) if missing_label is None else ~jnp.isnan(y) & (y != missing_label)
    require((task.is_label(y) | ~labelled).all(), "a label is infinite, or is no class below n_classes")
    # Under `grad` alone the mask is concrete.
    columns: tuple[Any, Any] = jnp.where(labelled, y, 0.0), as_array(labelled)
    return Targets(as_task(name), *columns, task.classes, False)


def _with_all_classes(targets: Targets, n_classes: int) -> Targets:
    every = targets.task.with_classes(n_classes).classes
    past = [name for name in targets.classes if name not in every]
    require(
        not past, lambda: f"y holds {past[0]!r}, but n_classes says that classes are 0 to {n_classes - 1}"
    )
    if not targets.classes:
        return dataclasses.replace(targets, classes=every)
    return dataclasses.replace(
        targets, y=np.array(targets.classes, float)[targets.y.astype(int)], classes=every
    )
