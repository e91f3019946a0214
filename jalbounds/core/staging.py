"""Compile a long computation in stages.

Under a transformation the stages form one program. On concrete arrays each compiles by itself, and only for
the sizes that it depends on, so a loop whose labels grow compiles a small part again and not the whole.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import numpy as np

from jalbounds.core import runner
from jalbounds.core.checks import in_trace, is_traced
from jalbounds.core.pytrees import Array, T

_Arguments = ParamSpec("_Arguments")


def stage(static: int = 0) -> Callable[[Callable[_Arguments, T]], Callable[_Arguments, T]]:
    """`jax.jit`, for a function of positional arguments of which the last `static` are static."""

    def decorate(function: Callable[_Arguments, T]) -> Callable[_Arguments, T]:
        cut = function.__code__.co_argcount - static
        jitted = jax.jit(function, static_argnums=range(cut, cut + static))

        @functools.wraps(jitted)
        def call(*arguments: Any) -> T:
            if runner.run is None or in_trace() or is_traced(arguments):
                return jitted(*arguments)
            return runner.run(jitted, arguments[:cut], arguments[cut:])

        return call  # type: ignore[return-value]

    return decorate


def while_loop(goes_on: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop` under a transformation, and otherwise Python's loop."""
    if in_trace() or is_traced(state):
        return jax.lax.while_loop(goes_on, body, state)
    while goes_on(state):
        state = body(state)
    return state


def cond(condition: Array | np.bool_ | bool, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`lax.cond` for a traced condition. Otherwise only the branch that is taken is compiled."""
    if is_traced(condition):
        return jax.lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()
