"""How `staging` runs a stage on concrete arrays. It loads no JAX, so that a command can set this first."""

from collections.abc import Callable
from typing import Any

run: Callable[[Callable[..., Any], tuple, tuple], Any] | None = None
"""From a jitted function, its arrays and its static arguments to its result. None calls the function."""
