"""A progress bar that shows on a terminal and is silent in a pipe."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from typing import Any

_shown = contextvars.ContextVar[Any]("bars", default=None)


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. Without a total, the bar only pulses.

    Within another bar, it is one more line below that.
    """
    if not sys.stderr.isatty():
        yield lambda: None
        return
    with contextlib.ExitStack() as stack:
        bars = _shown.get() or stack.enter_context(_bars())
        stack.callback(_shown.reset, _shown.set(bars))
        stack.callback(bars.remove_task, task := bars.add_task(description, total=total))
        yield lambda: bars.advance(task)


def _bars() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    # Rich would send standard output to the bar's stream, even where it is a pipe that waits for JSON.
    options: dict[str, Any] = {"console": Console(stderr=True), "redirect_stdout": sys.stdout.isatty()}
    return Progress(*columns, TimeElapsedColumn(), transient=True, **options)
