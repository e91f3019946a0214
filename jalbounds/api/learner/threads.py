"""Keep LAPACK's threads from competing with JAX's for the cores."""

import contextlib
import functools
import importlib
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> ThreadpoolController:
    # JAX uses SciPy's LAPACK, which must be loaded to be found.
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The learner's matrices are small, and JAX factorises them with SciPy's LAPACK.

    More threads would only spin as they wait for each other, which on a busy machine costs several times.
    """
    with _libraries().limit(limits=1, user_api="blas"):
        yield
