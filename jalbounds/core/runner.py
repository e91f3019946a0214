"""How `staging` runs a stage on concrete arrays. It loads no JAX, so that a command can set this first."""

from collections.abc import Callable
from typing import Any

run: Callable[[Callable[..., Any], tuple, tuple, dict | None], Any] | None = None
"""From a jitted function, its arrays, its static arguments and the compiler's options to its result.

None calls the function.
"""
