"""JAX's settings for a command: its caches and a GPU's memory. Importing the library sets none of them."""

import contextlib
import functools
import glob
import os
import re
import shutil
import warnings
import zlib
from pathlib import Path
from typing import Any

from jalbounds.cli.programs import run_kept
from jalbounds.core import runner

_MOST_BYTES = 2**28
_CACHE_ERROR = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"
_GPU_CHOICES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_ALLOCATOR")


def keep_compilations() -> None:
    """In the user's own cache folder, unless JALBOUNDS_CACHE is `off` or JAX has been given a folder.

    JAX reads these variables when it is imported, which is later, and only if the command needs it.
    """
    _spare_gpu_memory()
    if os.environ.get("JALBOUNDS_CACHE", "").lower() == "off" or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    if folder := _private("traced"):
        runner.run = functools.partial(run_kept, folder)
    if folder := _private("compiled"):
        _repair_when_read(folder)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _spare_gpu_memory() -> None:
    """JAX would reserve 75% of a GPU's memory at once, whatever the table's size."""
    if not any(map(os.environ.get, _GPU_CHOICES)):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _private(name: str) -> Path | None:
    """A folder in the cache. What is in it gets run, so it is None if anybody else could write there."""
    import platformdirs

    folder = platformdirs.user_cache_path("jalbounds", appauthor=False) / name
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.name != "posix" or (folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o077):
            _tidy(folder)
            return folder
    return None


def _tidy(folder: Path) -> None:
    """Mend what would make every later write fail."""
    for path in list(folder.iterdir()):
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            elif not os.access(path, os.R_OK | os.W_OK):
                path.unlink()
    # A killed command can leave an entry without its time of use, and older JAX then writes no other.
    names = set(os.listdir(folder))
    for name in {re.sub("-cache$", "-atime", name) for name in names} - names:
        (folder / name).touch()


def _repair_when_read(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, and compiles again, but never replaces a file."""
    show_others = warnings.showwarning

    def show(message: Warning | str, *more: Any, **named: Any) -> None:
        if not (error := re.match(_CACHE_ERROR, str(message))):
            show_others(message, *more, **named)
        elif error[1] == "reading":
            with contextlib.suppress(OSError):
                _discard_damaged(list(folder.glob(f"{glob.escape(error[2])}-*cache")))

    warnings.filterwarnings("always", _CACHE_ERROR)
    warnings.showwarning = show


def _discard_damaged(entries: list[Path]) -> None:
    """The warning names a function, which has an entry for each shape. If no checksum tells which, all go."""
    for entry in [entry for entry in entries if not _is_whole(entry)] or entries:
        entry.unlink(missing_ok=True)
        entry.with_name(entry.name.removesuffix("-cache") + "-atime").unlink(missing_ok=True)


def _is_whole(entry: Path) -> bool:
    try:
        zlib.decompress(entry.read_bytes())
    except (OSError, zlib.error):
        return False
    return True
