"""A pool that stays in host memory or a memory map, and goes to the devices a batch at a time."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import require
from jalbounds.core.numerics import with_auto_axes
from jalbounds.core.pytrees import T, Tree
from jalbounds.learning.networks import Minibatch

_BYTES_AT_ONCE = 2**25
_BATCHES_A_BLOCK = 4


@dataclasses.dataclass(frozen=True)
class HostRows:
    """Rows of any shape and type. `batch_size` is a multiple of the number of devices."""

    x: np.ndarray
    batch_size: int
    sharding: jax.NamedSharding | None
    """How a batch's rows are spread. None leaves them on the default device."""

    @classmethod
    def of(
        cls, x: np.ndarray, batch_size: int, sharding: jax.NamedSharding | None, name: str = "x"
    ) -> "HostRows":
        require(
            x.ndim >= 1 and x.size > 0, f"{name} must have shape (rows, ...), and not be empty, got {x.shape}"
        )
        numbers = x.dtype == bool or jnp.issubdtype(x.dtype, jnp.number)
        advice = "encode any text, and convert a frame of mixed types with .astype(float)"
        require(numbers, f"{name} must be an array of numbers, got {x.dtype}; {advice}")
        if sharding is None:
            return cls(x, batch_size, None)
        require(isinstance(sharding, jax.NamedSharding), "sharding must be a jax.NamedSharding of the rows")
        require(sharding.is_fully_addressable, "sharding must stay on the devices of this process")
        rows = jax.NamedSharding(sharding.mesh, jax.P(*tuple(sharding.spec)[:1]))
        return cls(x, -(-batch_size // sharding.mesh.size) * sharding.mesh.size, rows)

    def checksum(self, name: str = "x") -> int:
        """Reads every row once, and refuses one that is not finite before any label is spent."""
        found, size = 0, max(_BYTES_AT_ONCE // self.x[:1].nbytes, 1)
        for start in range(0, len(self.x), size):
            block = np.ascontiguousarray(self.x[start : start + size])
            finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
            require(finite.all(), f"{name} has a NaN or an infinite value in row {start + finite.argmin()}")
            found = zlib.crc32(block.view(np.uint8).data, found)
        return found

    def map(self, function: Callable[[jax.Array], Tree], rows: np.ndarray) -> Tree:
        """`function` of these rows, in blocks of one size, so that it compiles once."""
        size, parts = _BATCHES_A_BLOCK * self.batch_size, []
        for start in range(0, len(rows), size):
            parts.append(jax.device_get(function(self.put(self.x[np.resize(rows[start:][:size], size)]))))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(rows)], *parts)

    def minibatches(
        self, rows: np.ndarray, labels: np.ndarray, seed: int, start: int, steps: int
    ) -> Iterator[Minibatch]:
        """Shuffled epochs of `rows`, from step `start` on. A batch depends only on `seed` and its step."""
        epoch, done = divmod(start * self.batch_size, len(rows))
        shuffles = (np.random.default_rng([seed, n]).permutation(len(rows)) for n in itertools.count(epoch))
        waiting = next(shuffles)[done:]
        for step in range(start, steps):
            while len(waiting) < self.batch_size:
                waiting = np.append(waiting, next(shuffles))
            places, waiting = waiting[: self.batch_size], waiting[self.batch_size :]
            yield Minibatch(self.put(self.x[rows[places]]), labels[places], places, step)

    def everywhere(self, tree: T) -> T:
        """A copy on each device."""
        if self.sharding is None:
            return jax.device_put(tree)
        replicated = jax.NamedSharding(self.sharding.mesh, jax.P())
        return jax.tree.map(with_auto_axes, jax.device_put(tree, replicated))

    @property
    def features(self) -> int:
        return math.prod(self.x.shape[1:])

    def put(self, rows: np.ndarray) -> jax.Array:
        """Spread over the devices."""
        return with_auto_axes(jax.device_put(rows, self.sharding))
