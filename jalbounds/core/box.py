"""A box of inputs: the population of a simulator, any point of which can be asked for."""

import collections
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jalbounds.core.checks import is_traced, namespace, require
from jalbounds.core.pytrees import Array, ArrayLike

Inputs = bool | str | Sequence[bool | int | str]
"""Some of a box's inputs: their names, their positions or a mask; or True for all."""


@jax.tree_util.register_pytree_node_class
class Box:
    """Inputs that are independent, and uniform between their ends. It is a pytree of those ends.

    Args:
        lower, upper: each input's ends. Where they are equal, the input is fixed.
        names: one for each input. A frame of runs is then read by its columns' names.
        log: the inputs whose logarithm is uniform, by name or position, or as a mask.
        whole: the inputs that take whole numbers only, both ends included.
    Raises: ValueError for ends that are not finite or are upside down, or a log scale that reaches 0.

    >>> box = Box([1e-3, 1], [10, 4], names=["viscosity", "layers"], log="viscosity", whole="layers")
    >>> box.from_cube(np.array([[0.5, 0.9]])).round(3).tolist()
    [[0.1, 4.0]]
    """

    lower: Array
    upper: Array
    names: tuple[str, ...] | None
    log: tuple[bool, ...]
    whole: tuple[bool, ...]

    def __init__(
        self,
        lower: ArrayLike | float,
        upper: ArrayLike | float,
        *,
        names: Sequence[str] | None = None,
        log: Inputs = False,
        whole: Inputs = False,
    ) -> None:
        xp = namespace(lower, upper)
        self.lower, self.upper = (xp.atleast_1d(xp.array(end, float)) for end in (lower, upper))
        shapes = self.lower.shape, self.upper.shape
        require(
            shapes[0] == shapes[1] and len(shapes[0]) == 1 and self.width > 0,
            f"lower and upper must each hold one number for each input, got the shapes {shapes}",
        )
        self.names = None if names is None else tuple(map(str, [names] if isinstance(names, str) else names))
        if self.names is not None:
            require(len(self.names) == self.width, f"there are {self.width} inputs, but names is {names!r}")
            name, count = collections.Counter(self.names).most_common(1)[0]
            require(count == 1, f"{count} inputs are named {name!r}")
        self.log, self.whole = self._mask("log", log), self._mask("whole", whole)
        if not is_traced(lower, upper):
            for at in range(self.width):
                self._check_input(at)

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.lower)

    def to_cube(self, points: Array) -> Array:
        """Coordinates in which the population is uniform on [0, 1]. A fixed input is 0."""
        xp, (start, span) = namespace(self, points), self._ends()
        moved = self._on_scale(xp.asarray(points)) - start[None, :]
        return xp.where(span[None, :] > 0, moved / xp.where(span > 0, span, 1)[None, :], 0.0)

    def from_cube(self, coordinates: Array) -> Array:
        """Undo `to_cube`, and round the whole inputs."""
        xp, (start, span) = namespace(self, coordinates), self._ends()
        log, whole = np.array([self.log]), np.array([self.whole])
        moved = start[None, :] + coordinates * span[None, :]
        points = xp.where(log, xp.exp(xp.where(log, moved, 0.0)), moved)
        return xp.clip(xp.where(whole, xp.round(points), points), self.lower[None, :], self.upper[None, :])

    def stretch(self, points: Array) -> Array:
        """How fast each input moves with its coordinate in the cube, at these points."""
        return self._ends()[1][None, :] * namespace(self, points).where(np.array([self.log]), points, 1.0)

    def label(self, at: int) -> str:
        """An input, as messages name it."""
        return f"input {at if self.names is None else repr(self.names[at])}"

    def _ends(self) -> tuple[Array, Array]:
        """The start and the span on each input's scale. A whole number has all that rounds to it."""
        half = 0.5 * np.array(self.whole) * (self.upper > self.lower)
        start, end = (self._on_scale(one[None, :])[0] for one in (self.lower - half, self.upper + half))
        return start, end - start

    def _on_scale(self, points: Array) -> Array:
        xp, log = namespace(points), np.array([self.log])
        return xp.where(log, xp.log(xp.where(log, points, 1.0)), points)

    def _mask(self, option: str, inputs: Inputs) -> tuple[bool, ...]:
        if isinstance(inputs, bool | np.bool_):
            return (bool(inputs),) * self.width
        chosen: list[Any] = [inputs] if isinstance(inputs, str | int) else list(inputs)
        if chosen and all(isinstance(one, bool | np.bool_) for one in chosen):
            require(len(chosen) == self.width, f"as a mask, {option} must have {self.width} entries")
            return tuple(map(bool, chosen))
        for one in chosen:
            is_known = one in range(self.width) or one in (self.names or ())
            require(is_known, f"{option} names {one!r}, which is none of the box's inputs")
        return tuple(
            at in chosen or (self.names or [None] * self.width)[at] in chosen for at in range(self.width)
        )

    def _check_input(self, at: int) -> None:
        low, high = float(self.lower[at]), float(self.upper[at])
        which = f"{self.label(at)} runs from {low:g} to {high:g}"
        require(np.isfinite(high - low), f"{which}, but its ends must be finite")
        require(low <= high, f"the box is upside down: {which}; lower must not exceed upper")
        require(low > 0 or not self.log[at], f"{which}, but a log scale needs ends above 0")
        require(
            low % 1 == high % 1 == 0 or not self.whole[at], f"{which}, but its ends must be whole numbers"
        )

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self.lower, self.upper), (self.names, self.log, self.whole)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, ends: tuple) -> "Box":
        box = cls.__new__(cls)
        (box.lower, box.upper), (box.names, box.log, box.whole) = ends, fixed
        return box

    def __repr__(self) -> str:
        return f"<Box of {', '.join(self.names) if self.names else f'{self.width} inputs'}>"
