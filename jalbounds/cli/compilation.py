"""Keep what JAX traces and compiles from one command to the next. Importing the library does none of this."""

import contextlib
import os
import warnings
from pathlib import Path

_MOST_BYTES = 2**28


def keep_compilations() -> None:
    """In the user's own cache folder, unless JALBOUNDS_CACHE is `off` or JAX has been given a folder.

    JAX reads these variables when it is imported, which is later, and only if the command needs it.
    """
    from jalbounds import programs

    if os.environ.get("JALBOUNDS_CACHE", "").lower() == "off" or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    programs.folder = _private("traced")
    if folder := _private("compiled"):
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _private(name: str) -> Path | None:
    """A folder in the cache. What is in it gets run, so it is None if anybody else could write there."""
    import platformdirs

    folder = platformdirs.user_cache_path("jalbounds", appauthor=False) / name
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.name != "posix" or (folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o077):
            return folder
    return None
