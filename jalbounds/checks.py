"""Input checks that raise on concrete values and turn traced results into NaN.

Each check returns whether it held. Collect these flags and hand them to `poison`.
"""

import numbers
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

Flag = Any
"""A boolean scalar: Python's, NumPy's or a traced one."""


def is_concrete(*values: Any) -> bool:
    """Whether this process can read every leaf now."""
    return not any(
        isinstance(leaf, jax.core.Tracer) or (isinstance(leaf, jax.Array) and not leaf.is_fully_addressable)
        for leaf in jax.tree.leaves(values)
    )


def widen(value: Any) -> Any:
    """Floats of fewer than 32 bits as float32, and anything else as it is. Their own sums lose counts."""
    dtype = getattr(value, "dtype", None)
    narrow = isinstance(dtype, np.dtype) and dtype.itemsize < 4 and jnp.issubdtype(dtype, jnp.floating)
    return value.astype(np.float32) if narrow else value


def as_array(value: Any) -> Any:
    """A NumPy array where the value is concrete, which keeps checks out of any enclosing trace."""
    return widen(np.asarray(value) if is_concrete(value) else jnp.asarray(value))


def namespace(*values: Any) -> ModuleType:
    """NumPy for concrete values, else jax.numpy."""
    return np if is_concrete(*values) else jnp


def require(condition: Flag, message: str | Callable[[], str]) -> Flag:
    """Raise `ValueError` if `condition` is known to be false; otherwise return it."""
    if not is_concrete(condition):
        return condition
    if not condition:
        raise ValueError(message() if callable(message) else message)
    return True


@jax.custom_jvp
def _nan_unless(value: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, value, jnp.nan)


_nan_unless.defjvps(lambda tangent, _, value, valid: tangent * jnp.where(valid, 1.0, jnp.nan), None)


def poison(result: T, valid: Flag) -> T:
    """Unless `valid`, make every float of `result` and its gradient NaN, and every flag false."""
    if valid is True:
        return result

    def spoil(leaf: Any) -> Any:
        dtype = jnp.result_type(leaf)
        if dtype == jnp.bool_:
            return jnp.logical_and(leaf, valid)
        return _nan_unless(leaf, valid) if jnp.issubdtype(dtype, jnp.floating) else leaf

    return jax.tree.map(spoil, result)


def check_points(name: str, points: Any, columns: int | None = None) -> Flag:
    """`points` is a non-empty matrix whose squared distances fit JAX's float type."""
    points = as_array(points)
    valid = check_matrix(name, points, columns)
    limit = np.float64(jnp.finfo(jnp.result_type(float)).max) ** 0.4
    fits = (points.max() <= limit) & (points.min() >= -limit)
    return valid & require(fits, f"{name} has values beyond {limit:.0e}, whose squares overflow; rescale it")


def check_matrix(name: str, points: Any, columns: int | None = None) -> Flag:
    """`points` is a non-empty matrix of finite numbers."""
    points = as_array(points)
    if points.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, features), got shape {points.shape}")
    if 0 in points.shape:
        raise ValueError(f"{name} is empty: it has shape {points.shape}")
    if columns is not None and points.shape[1] != columns:
        raise ValueError(f"{name} must have {columns} features, got shape {points.shape}")
    finite = namespace(points).isfinite(points)

    def first_fault() -> str:
        row, column = np.argwhere(~finite)[0]
        fault = "NaN" if np.isnan(points[row, column]) else "an infinite value"
        return f"{name} has {fault} in row {row}, column {column}; features must be finite"

    return require(finite.all(), first_fault)


def check_length(name: str, values: Any, length: int) -> None:
    """`values` has one entry for each row."""
    if np.shape(values) != (length,):
        raise ValueError(f"{name} must have shape ({length},), one entry a row, got {np.shape(values)}")


def check_weights(name: str, weights: Any, length: int) -> Flag:
    """`weights` is None, or finite, not negative and not all zero."""
    if weights is None:
        return True
    weights = as_array(weights)
    check_length(name, weights, length)
    return (
        require(namespace(weights).isfinite(weights).all(), f"{name} has a NaN or infinite weight")
        & require((weights >= 0).all(), lambda: f"{name} has a negative weight in row {weights.argmin()}")
        & require((weights > 0).any(), f"{name} has no positive weight")
        & require(
            abs(namespace(weights).log10(1.0 * weights.max() + 1e-30)) < 25,
            f"the largest weight of {name} is beyond 1e25 or below 1e-25; rescale them",
        )
    )


def check_positive(name: str, value: Any, *, allow_zero: bool = False) -> Flag:
    """`value` is a finite number above zero."""
    value = as_array(value)
    large_enough = value >= 0 if allow_zero else value > 0
    wanted = "not negative" if allow_zero else "positive"
    return require(
        (large_enough & (value < np.inf)).all(), lambda: f"{name} must be finite and {wanted}, got {value}"
    )


def check_range(name: str, value: Any, low: Any, high: Any, *, rounding: Any) -> Flag:
    """`value` is finite and lies from `low` to `high`, or outside by `rounding` at most. Clip it next."""
    value, low, high, rounding = map(as_array, (value, low, high, rounding))
    inside = (value >= low - rounding) & (value <= high + rounding) & (value < np.inf)

    def fault() -> str:
        wanted = f"be finite and at least {low:g}" if high == np.inf else f"lie between {low:g} and {high:g}"
        return f"{name} must {wanted}, got {value[~inside][0]:g}"

    return require(inside.all(), fault)


def check_delta(delta: Any) -> Flag:
    """`delta` is a probability of failure."""
    delta = as_array(delta)
    return require((delta > 0) & (delta < 1), lambda: f"delta must lie strictly between 0 and 1, got {delta}")


def check_count(name: str, count: Any, least: int = 1) -> None:
    """`count` is a whole number, and at least `least`."""
    if not (isinstance(count, numbers.Integral) and int(count) >= least):
        raise ValueError(f"{name} must be a whole number from {least} up, got {count}")


def check_choice(name: str, value: Any, choices: Any) -> None:
    """`value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")
