"""Small numerical pieces that the whole core shares."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import is_concrete, namespace, widen
from jalbounds.core.pytrees import Array, ArrayLike, Scalar, T, Tree


def as_float(value: ArrayLike | float) -> jax.Array:
    """An array of JAX's default float type: float32, or float64 once the user has enabled it."""
    # JAX may read a NumPy array later, in place, and users update their labels and masks in place.
    value = value.copy() if isinstance(value, np.ndarray) and value.ndim == 1 else value
    return jnp.asarray(with_auto_axes(value), dtype=float)


def in_default_floats(arrays: T) -> T:
    """A pytree whose floats all have JAX's default type, as a stored model's may not."""

    def cast(leaf: Array) -> Array:
        return jnp.asarray(leaf, float) if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else leaf

    return jax.tree.map(cast, arrays)


def replicated(value: jax.Array) -> jax.Array:
    """A traced array on every device, if it is sharded over explicit axes, which cannot be sorted."""
    sharding = jax.typeof(value).sharding
    return jax.sharding.reshard(value, sharding.update(spec=jax.P())) if any(sharding.spec) else value


def with_auto_axes(value: T) -> T:
    """A sharded array where it lies, with the compiler left to place what is computed from it.

    `jax.make_mesh` makes explicit axes, under which ott's solver and sums over the pool do not trace.
    """
    sharding = None if isinstance(value, jax.core.Tracer) else getattr(value, "sharding", None)
    if not isinstance(sharding, jax.NamedSharding) or not sharding.mesh.explicit_axes:
        return value
    mesh = sharding.mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(sharding.mesh.axis_names))
    return jax.device_put(value, jax.NamedSharding(mesh, sharding.spec))


def matmul(left: Array, right: Array) -> jax.Array:
    """A product at full precision; accelerators round float32 products to fewer bits by default."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def safe_sqrt(value: Scalar) -> jax.Array:
    """A square root whose value and gradient are 0 at and below 0. NaN stays NaN."""
    vanishes = value <= 0
    return jnp.where(vanishes, 0.0, jnp.sqrt(jnp.where(vanishes, 1.0, value)))


def safe_norm(value: jax.Array, axis: int | None = None) -> jax.Array:
    """The Euclidean norm, with gradient 0 at 0."""
    return safe_sqrt(jnp.sum(widen(value) ** 2, axis=axis))


def onto_ball(value: jax.Array, radius: Scalar) -> jax.Array:
    """The nearest point within `radius` of 0. Unlike optax's, its gradient is finite at 0."""
    norm = safe_norm(value)
    return value * jnp.where(norm > radius, radius / jnp.where(norm > radius, norm, 1.0), 1.0)


def normalise(weights: ArrayLike | None, length: int) -> jax.Array:
    """Weights that sum to 1; None stands for uniform ones."""
    weights = jnp.ones(length) if weights is None else as_float(weights)
    return weights / weights.sum()


def heaviest(weights: jax.Array) -> jax.Array:
    """The position of the largest weight."""
    # Given constant weights, XLA would search them while compiling, at seconds for 100,000.
    return jax.lax.optimization_barrier(jax.lax.stop_gradient(weights)).argmax()


def bucket(size: int, smallest: int = 16) -> int:
    """The power of two to pad `size` to, so that growing inputs compile rarely."""
    return max(smallest, 1 << (size - 1).bit_length())


def support(mask: Array, capacity: int | None = None) -> tuple[Array, Array]:
    """Positions where `mask` holds, padded to a fixed size, and which of them are real.

    The size is `capacity` if given, else a bucket for a concrete mask and every row for a traced one.
    """
    if not is_concrete(mask):
        size = len(mask) if capacity is None else capacity
        return jnp.flatnonzero(mask, size=size), jnp.arange(size) < jnp.count_nonzero(mask)
    rows = np.flatnonzero(mask)
    size = min(bucket(len(rows)), len(mask)) if capacity is None else capacity
    return np.pad(rows, (0, size - len(rows))), np.arange(size) < len(rows)


@jax.custom_jvp
def with_gradient_of(value: jax.Array, surrogate: jax.Array) -> jax.Array:
    """`value`, differentiated as `surrogate`. The surrogate costs nothing unless a gradient is taken."""
    return value


with_gradient_of.defjvps(None, lambda tangent, *_: tangent)


def clip_rounding(value: ArrayLike | float, low: Scalar, high: Scalar = jnp.inf) -> jax.Array:
    """Undo rounding that took `value` past an end of its range. The gradient is that of `value`."""
    value = as_float(value)
    return with_gradient_of(jnp.clip(value, as_float(low), as_float(high)), value)


def scramble(words: Array) -> Array:
    """A one-to-one map of uint32 under which each bit depends on all the others."""
    for _ in range(2):
        words = (words ^ (words >> 16)) * np.uint32(0x045D9F3B)
    return words ^ (words >> 16)


def row_hashes(x: Array) -> Array:
    """A uint32 for each row of a float matrix: the same for equal rows, and else all but surely not."""
    x = np.ascontiguousarray(x) if isinstance(x, np.ndarray) else jax.lax.stop_gradient(x)
    bits = x.view(f"uint{8 * x.dtype.itemsize}")
    # -0.0 equals 0.0, but for its sign bit.
    words = (bits * (bits << 1 != 0)).view(np.uint32)
    columns = scramble(np.arange(1, words.shape[1] + 1, dtype=np.uint32))
    return scramble(words + columns[None, :]).sum(1, dtype=np.uint32)


def first_of_equals(keys: Array, ranks: Array) -> jax.Array:
    """A mask of one entry for each different key: the earliest of those with the lowest rank."""
    order = jnp.lexsort((ranks, jax.lax.stop_gradient(keys)))
    differs = (keys[order] != jnp.roll(keys[order], 1)).at[0].set(True)
    return jnp.zeros(len(keys), bool).at[order].set(differs)


def take(values: Array, positions: Array) -> Array:
    """`values[positions]`, in NumPy if both are concrete."""
    return namespace(values, positions).asarray(values)[positions]


def top_rows(values: Array, count: int) -> jax.Array:
    """The positions of the `count` largest values along the last axis."""
    # XLA sorts everything, at thirty times the cost, if it may merge `top_k` with the slices that follow.
    return jax.lax.optimization_barrier(jax.lax.top_k(jax.lax.stop_gradient(values), count)[1])


def rows_of(arrays: T, rows: Array) -> T:
    """These rows of every array in a pytree."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], arrays)


def block_rows() -> int:
    """How many rows to work on at a time: few for a CPU's cache, and many to keep an accelerator busy."""
    return 512 if jax.default_backend() == "cpu" else 4096


def map_blocks(
    function: Callable[[Tree], T], arrays: Tree, real: Array | None = None, size: int | None = None
) -> T:
    """`function`, which treats each row by itself, on a block of a pytree's rows at a time.

    A block that has no `real` row is skipped and gives zeros, so padding costs little.
    """
    count, size = len(jax.tree.leaves(arrays)[0]), size or block_rows()
    if count <= size:
        return function(arrays)

    # Traced once, for its shapes and for its values.
    traced = jax.jit(function)

    def unless_padding(block: tuple[Tree, jax.Array]) -> T:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced, block[0]))
        return jax.lax.cond(block[1].any(), traced, lambda _: zeros, block[0])

    found = (
        jax.lax.map(function, in_blocks_of_rows(arrays, size))
        if real is None
        else jax.lax.map(unless_padding, in_blocks_of_rows((arrays, real), size))
    )
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:count], found)


def in_blocks_of_rows(arrays: T, size: int) -> T:
    """Each array as `(blocks, size, ...)`. Copies of the last row fill the last block."""

    def split(leaf: jax.Array) -> jax.Array:
        more = [(0, -len(leaf) % size), *[(0, 0)] * (leaf.ndim - 1)]
        return jnp.pad(leaf, more, mode="edge").reshape(-(-len(leaf) // size), size, *leaf.shape[1:])

    return jax.tree.map(split, arrays)


def rounding_error(features: int) -> jax.Array:
    """The relative error allowed for in a mean of losses, each from products of this many features."""
    return jnp.finfo(as_float(0).dtype).eps * as_float(64 + features)
