"""Frozen dataclasses that JAX can trace."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

Params = Any
"""A model's parameters: any pytree of arrays."""

Scalar = float | jax.Array


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program, not a traced leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields, unless `static`, are traced leaves."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))
