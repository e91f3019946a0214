"""The hidden files that writes go to first, and the removal of those that a killed run left."""

import contextlib
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from jalbounds.data.files.access import create

if sys.platform != "win32":
    import fcntl

_IDLE_SECONDS = 600


@contextlib.contextmanager
def scratch_for(target: Path) -> Iterator[tuple[Path, int]]:
    """A new file beside `target`, and a descriptor for the caller to close. It is removed unless moved."""
    remove_abandoned(target)
    with contextlib.ExitStack() as stack:
        while True:
            path = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.jalbounds.tmp")
            stack.callback(_remove, path)
            descriptor = create(path, target)
            # The lock shows that the writer lives, and the copy holds it until the file has been moved.
            if _flock(descriptor, as_writer=True):
                stack.callback(os.close, os.dup(descriptor))
            if path.exists():
                break
            os.close(descriptor)  # Another run removed it before it was locked.
        yield path, descriptor


def remove_abandoned(target: Path) -> None:
    """Remove from the folder of `target` each of our scratch files that nobody is writing."""
    ours = re.compile(rf"\.(.+\.jalbounds(\..+)?|{re.escape(target.name)}\.\d+)\.tmp")
    with contextlib.suppress(OSError):
        for path in map(target.with_name, filter(ours.fullmatch, os.listdir(target.parent))):
            with contextlib.suppress(OSError), path.open("rb") as file:
                if (
                    _flock(file.fileno(), as_writer=False)
                    or time.time() - path.stat().st_mtime > _IDLE_SECONDS
                ):
                    path.unlink()


def _flock(descriptor: int, *, as_writer: bool) -> bool:
    """False where there are no such locks. All but the writer get `BlockingIOError` while it holds one."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if as_writer else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
