"""Apply a compiled function to concrete rows, in chunks of one size that compile once and round alike."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from jalbounds.core.numerics import block_rows, bucket
from jalbounds.core.precision import for_another_thread
from jalbounds.core.pytrees import Array
from jalbounds.data.large import Matrix

_CELLS, _MOST_BLOCKS = 2**18, 16
_THREADS = 3
"""A block's operations are too small for XLA to share out well, so several chunks run at once."""


def in_chunks(
    function: Callable[[np.ndarray, np.ndarray], jax.Array], prepare: Callable[[np.ndarray], Array], x: Matrix
) -> np.ndarray:
    """`function` gets the rows as `prepare` gives them, and a mask of those that are not padding."""
    size = block_rows() * min(bucket(max(_CELLS // (x.shape[1] * 512), 1), 1), _MOST_BLOCKS)

    def on_chunk(given: np.ndarray) -> np.ndarray:
        rows = prepare(given)
        padded = np.pad(rows, [(0, size - len(rows)), (0, 0)])
        return np.asarray(function(padded, np.arange(size) < len(rows)))[: len(rows)]

    # The first chunk compiles. Rows may lie on several devices, so only this thread fetches them.
    found, running = [on_chunk(x[:size])], collections.deque[Future]()
    on_thread = for_another_thread(on_chunk)
    with ThreadPoolExecutor(_THREADS) as threads:
        for start in range(size, len(x), size):
            running.append(threads.submit(on_thread, x[start : start + size]))
            found += [running.popleft().result()] if len(running) > _THREADS else []
    return np.concatenate([*found, *(one.result() for one in running)])
