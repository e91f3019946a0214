"""Keep what JAX compiles from one command to the next. Importing the library does none of this."""

import contextlib
import os
import warnings

_MOST_BYTES = 2**28


def keep_compilations() -> None:
    """In the user's own cache folder, unless JALBOUNDS_CACHE is `off` or JAX has been given a folder.

    JAX reads these variables when it is imported, which is later, and only if the command needs it.
    """
    import platformdirs

    if os.environ.get("JALBOUNDS_CACHE", "").lower() == "off" or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("jalbounds", appauthor=False) / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        # What is in it gets run, so nobody else may write there.
        if os.name == "posix" and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o077):
            return
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
