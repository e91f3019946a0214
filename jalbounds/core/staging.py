"""Compile a long computation in stages.

Under a transformation the stages form one program. On concrete arrays each compiles by itself, and only for
the sizes that it depends on, so a loop whose labels grow compiles a small part again and not the whole.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

import jax
import numpy as np

from jalbounds.core import runner
from jalbounds.core.checks import in_trace, is_traced
from jalbounds.core.pytrees import Array, T

_Arguments = ParamSpec("_Arguments")
# XLA's options for CPUs. Its older code generator, which JAX 0.11 lacks, uses no vector instructions.
_WIDE = {"xla_cpu_prefer_vector_width": 512}
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else _WIDE

Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[], None]]]
"""From what is being done and in how many turns, to a context with a function to call after each."""
_progress = contextvars.ContextVar[Progress](
    "progress", default=lambda *_: contextlib.nullcontext(lambda: None)
)


def stage(
    static: int = 0, *, quick: bool = False
) -> Callable[[Callable[_Arguments, T]], Callable[_Arguments, T]]:
    """`jax.jit`, for a function of positional arguments of which the last `static` are static.

    A `quick` one compiles in half the time. That suits a stage with little arithmetic besides its products.
    """

    def decorate(function: Callable[_Arguments, T]) -> Callable[_Arguments, T]:
        cut = function.__code__.co_argcount - static
        options = _QUICK if quick else _WIDE
        jit = functools.partial(jax.jit, static_argnums=range(cut, cut + static))
        # Only the outermost program can have options.
        inner, outermost = jit(function), jit(function, compiler_options=options)

        @functools.wraps(outermost)
        def call(*arguments: Any) -> T:
            if in_trace() or is_traced(arguments):
                return inner(*arguments)
            if runner.run is None:
                return outermost(*arguments)
            return runner.run(inner, arguments[:cut], arguments[cut:], options)

        return call  # type: ignore[return-value]

    return decorate


def while_loop(goes_on: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop` under a transformation, and otherwise Python's loop."""
    if in_trace() or is_traced(state):
        return jax.lax.while_loop(goes_on, body, state)
    while goes_on(state):
        state = body(state)
    return state


def repeat(
    work: str, times: int, body: Callable[[T], T], state: T, goes_on: Callable[[T], Array] | None = None
) -> T:
    """`body`, at most so many `times`. Under a transformation it is one loop that can be differentiated.

    Otherwise each turn is a call of its own, so that progress shows and Ctrl-C is heard in between.
    """
    if in_trace() or is_traced(state):
        turn = (
            body if goes_on is None else lambda now: jax.lax.cond(goes_on(now), body, lambda same: same, now)
        )
        return jax.lax.fori_loop(0, times, lambda _, now: turn(now), state)
    with _progress.get()(work, times) as advance:
        for _ in range(times):
            if goes_on is not None and not goes_on(state):
                break
            state = jax.block_until_ready(body(state))
            advance()
    return state


@contextlib.contextmanager
def showing(progress: Progress) -> Iterator[None]:
    """Within it, `repeat` reports its turns."""
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)


def cond(condition: Array | np.bool_ | bool, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`lax.cond` for a traced condition. Otherwise only the branch that is taken is compiled."""
    if is_traced(condition):
        return jax.lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()
