"""Frozen dataclasses that JAX can trace, and the names of array types."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")

Array = jax.Array | np.ndarray
ArrayLike = Array | Sequence
Scalar = float | jax.Array
Tree = Any
"""Any pytree of arrays."""
Params = Tree


def static(**options: Any) -> Any:
    """Declare a field of a `pytree` that is part of the compiled program, and not a traced leaf.

    Args:
        options: those of `dataclasses.field`, such as `default`.
    Returns: the field. Its values must be hashable, or `jit` raises `ValueError`.

    >>> static(default=3).metadata["static"]
    True
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields, unless `static`, are traced leaves.

    Args:
        cls: a class with annotated fields.
    Returns: that class, registered with JAX. Registering it twice raises `ValueError`.

    >>> @pytree
    ... class Ball:
    ...     radius: float
    >>> jax.tree.leaves(Ball(2.0))
    [2.0]
    """
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))
