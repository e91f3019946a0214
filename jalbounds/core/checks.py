"""Input checks. On concrete values they raise; on traced ones they turn a `checked` result into NaN."""

import contextvars
import functools
import itertools
import numbers
import sys
import traceback
import warnings
from collections.abc import Callable, Collection
from types import ModuleType
from typing import ParamSpec

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.pytrees import Array, ArrayLike, Scalar, T, Tree

_Arguments = ParamSpec("_Arguments")
_pending: contextvars.ContextVar[list[jax.Array]] = contextvars.ContextVar("traced conditions")


def is_concrete(*values: Tree) -> bool:
    """Whether this process can read every leaf now."""
    return not any(
        isinstance(leaf, jax.core.Tracer) or (isinstance(leaf, jax.Array) and not leaf.is_fully_addressable)
        for leaf in jax.tree.leaves(values)
    )


def is_traced(*values: Tree) -> bool:
    """Whether any leaf stands for a value under `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def in_trace() -> bool:
    """Whether this call is being compiled, so that even concrete input gives a traced result."""
    return is_traced(jax.device_put(np.zeros(())))


def widen(value: T) -> T:
    """Floats of fewer than 32 bits as float32, and anything else as it is. Their own sums lose counts."""
    dtype = getattr(value, "dtype", None)
    narrow = isinstance(dtype, np.dtype) and dtype.itemsize < 4 and jnp.issubdtype(dtype, jnp.floating)
    return value.astype(np.float32) if narrow else value  # type: ignore[attr-defined]


def as_array(value: ArrayLike | float) -> Array:
    """A NumPy array where the value is concrete, which keeps checks out of any enclosing trace."""
    return widen(np.asarray(value) if is_concrete(value) else jnp.asarray(value))


def namespace(*values: Tree) -> ModuleType:
    """NumPy for concrete values, else jax.numpy."""
    return np if is_concrete(*values) else jnp


def warn(message: str) -> None:
    """Warn of something in the user's data, at the line of theirs that led here."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = sum(1 for _ in itertools.takewhile(lambda name: name.startswith("jalbounds."), frames))
    warnings.warn(message, stacklevel=ours + 1)


def require(condition: bool | np.bool_ | Array, message: str | Callable[[], str]) -> None:
    """Raise `ValueError` if `condition` is false. A traced one is left to the `checked` function around."""
    if not is_concrete(condition):
        _pending.get().append(jnp.asarray(condition))
    elif not condition:
        raise ValueError(message() if callable(message) else message)


def checked(function: Callable[_Arguments, T]) -> Callable[_Arguments, T]:
    """If a traced `require` in `function` fails, its floats and their gradients are NaN, its flags false."""

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> T:
        conditions: list[jax.Array] = []
        token = _pending.set(conditions)
        try:
            result = function(*arguments, **options)
        finally:
            _pending.reset(token)
        if not conditions:
            return result
        return jax.tree.map(functools.partial(_spoil, functools.reduce(jnp.logical_and, conditions)), result)

    return call


def _spoil(valid: jax.Array, leaf: jax.Array) -> jax.Array:
    dtype = jnp.result_type(leaf)
    if dtype == jnp.bool_:
        return jnp.logical_and(leaf, valid)
    return _nan_unless(leaf, valid) if jnp.issubdtype(dtype, jnp.floating) else leaf


@jax.custom_jvp
def _nan_unless(value: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, value, jnp.nan)


_nan_unless.defjvps(lambda tangent, _, value, valid: tangent * jnp.where(valid, 1.0, jnp.nan), None)


def check_points(name: str, points: ArrayLike, columns: int | None = None) -> None:
    """`points` is a non-empty matrix whose squared distances fit JAX's float type."""
    points = as_array(points)
    check_matrix(name, points, columns)
    limit = np.float64(jnp.finfo(jnp.result_type(float)).max) ** 0.4
    fits = (points.max() <= limit) & (points.min() >= -limit)
    require(fits, f"{name} has values beyond {limit:.0e}, whose squares overflow; rescale it")


def check_matrix(name: str, points: ArrayLike, columns: int | None = None) -> None:
    """`points` is a non-empty matrix of finite numbers."""
    points = as_array(points)
    require(points.ndim == 2, f"{name} must have shape (rows, features), got shape {points.shape}")
    require(0 not in points.shape, f"{name} is empty: it has shape {points.shape}")
    require(columns in (None, points.shape[1]), f"{name} must have {columns} features, got {points.shape}")
    finite = namespace(points).isfinite(points)

    def first_fault() -> str:
        row, column = np.argwhere(~finite)[0]
        fault = "NaN" if np.isnan(points[row, column]) else "an infinite value"
        return f"{name} has {fault} in row {row}, column {column}; features must be finite"

    require(finite.all(), first_fault)


def check_length(name: str, values: ArrayLike, length: int) -> None:
    """`values` has one entry for each row."""
    if np.shape(values) != (length,):
        raise ValueError(f"{name} must have shape ({length},), one entry a row, got {np.shape(values)}")


def check_weights(name: str, weights: ArrayLike | None, length: int) -> None:
    """`weights` is None, or finite, not negative and not all zero."""
    if weights is None:
        return
    weights = as_array(weights)
    check_length(name, weights, length)
    require(namespace(weights).isfinite(weights).all(), f"{name} has a NaN or infinite weight")
    require((weights >= 0).all(), lambda: f"{name} has a negative weight in row {weights.argmin()}")
    require((weights > 0).any(), f"{name} has no positive weight")
    size = namespace(weights).log10(1.0 * weights.max() + 1e-30)
    require(abs(size) < 25, f"the largest weight of {name} is beyond 1e25 or below 1e-25; rescale them")


def check_positive(name: str, value: ArrayLike | float, *, allow_zero: bool = False) -> None:
    """`value` is a finite number above zero."""
    value = as_array(value)
    large_enough = value >= 0 if allow_zero else value > 0
    wanted = "not negative" if allow_zero else "positive"
    holds = (large_enough & (value < np.inf)).all()
    require(holds, lambda: f"{name} must be finite and {wanted}, got {value}")


def check_range(name: str, value: ArrayLike | float, low: float, high: Scalar, rounding: Scalar) -> None:
    """`value` is finite and lies from `low` to `high`, or outside by `rounding` at most. Clip it next."""
    value, top, slack = map(as_array, (value, high, rounding))
    inside = (value >= low - slack) & (value <= top + slack) & (value < np.inf)

    def fault() -> str:
        wanted = f"be finite and at least {low:g}" if high == np.inf else f"lie between {low:g} and {high:g}"
        return f"{name} must {wanted}, got {value[~inside][0]:g}"

    require(inside.all(), fault)


def check_delta(delta: Scalar) -> None:
    """`delta` is a probability of failure."""
    value = as_array(delta)
    require((value > 0) & (value < 1), lambda: f"delta must lie strictly between 0 and 1, got {value}")


def check_count(name: str, count: object, least: int = 1) -> None:
    """`count` is a whole number, and at least `least`."""
    if not (isinstance(count, numbers.Integral) and int(count) >= least):
        raise ValueError(f"{name} must be a whole number from {least} up, got {count}")


def check_whole(name: str, count: Scalar) -> None:
    """`check_count` for a number that may be a float, or traced."""
    value = as_array(count)
    whole = (value >= 1) & (value < np.inf) & (value == namespace(value).floor(value))
    require(whole, lambda: f"{name} must be a whole number from 1 up, got {count}")


def check_choice(name: str, value: object, choices: Collection) -> None:
    """`value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")
