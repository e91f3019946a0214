"""Bring users' float64 numbers to where float32 can hold them."""

import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import is_traced
from jalbounds.core.pytrees import Array, pytree, static

# A value far wilder than any that set the scale must stay finite in float32.
_FARTHEST = 1e25


@pytree
class Units:
    """`x / scale − centre` for each column, and then columns of zeros. The learner standardises by itself."""

    scale: Array
    centre: Array
    padding: int = static(default=0)

    @classmethod
    def of(cls, x: Array, *, each_column: bool = True, padding: int = 0) -> "Units":
        """The scale is a power of two and the centre is one of the values, so whole numbers stay exact."""
        x = np.asarray(x, float)
        centre = np.quantile(x, 0.5, axis=0, method="lower")
        # Halves cannot overflow.
        reach = np.maximum(x.max(axis=0) / 2 - centre / 2, centre / 2 - x.min(axis=0) / 2)
        reach = reach if each_column else np.full(len(reach), reach.max())
        scale = np.ldexp(1.0, np.minimum(np.frexp(reach)[1], 1023))
        return cls(scale, centre / scale, padding)

    @classmethod
    def none(cls, width: int) -> "Units":
        return cls(np.ones(width), np.zeros(width))

    def __call__(self, x: Array) -> Array:
        more = [(0, 0), (0, self.padding)]
        if is_traced(self, x):
            moved = x / jnp.asarray(self.scale)[None, :] - jnp.asarray(self.centre)[None, :]
            return jnp.pad(jnp.where(jnp.isinf(x), jnp.nan, moved), more)
        with np.errstate(over="ignore"):
            moved = np.asarray(x) / np.asarray(self.scale, float) - np.asarray(self.centre, float)
        return np.pad(moved.clip(-_FARTHEST, _FARTHEST).astype(jnp.result_type(float)), more)

    def undo(self, moved: Array) -> Array:
        """For the values of a single column, or for rows without their padding."""
        if is_traced(self, moved):
            centre, scale = (
                part[0] if moved.ndim == 1 else part[None, :] for part in (self.centre, self.scale)
            )
            return (moved + centre) * scale
        return (np.asarray(moved, float) + np.asarray(self.centre, float)) * np.asarray(self.scale, float)
