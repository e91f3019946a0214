"""Keep traced programs from one command to the next. JAX's own cache spares compiling, but not tracing."""

import contextlib
import functools
import gzip
import hashlib
import importlib.metadata
import pickle
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MOST_FILES = 256


def run_kept(
    folder: Path, jitted: Callable[..., Any], arguments: tuple, constants: tuple, options: dict | None = None
) -> Any:
    """A stage's result. Nobody else may be able to write to `folder`, since its files get run."""
    import jax

    # A stored program forgets which numbers were Python's, and in float64 they would widen arrays.
    if jax.config.read("jax_enable_x64"):
        return jitted(*arguments, *constants)
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple(jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
    return _program(folder, jitted, tree, shapes, constants, tuple((options or {}).items()))(leaves)


@functools.cache
def _program(
    folder: Path, jitted: Callable[..., Any], tree: Any, shapes: tuple, constants: tuple, options: tuple
) -> Callable:
    import jax
    import jax.export

    from jalbounds.data.digests import digest

    # A function's text holds its address, which differs from one process to the next.
    name = re.sub(r" at 0x\w+", "", str((jitted.__module__, jitted.__qualname__, tree, shapes, constants)))
    path = folder / digest(*_environment(), name)
    try:
        serialised, results = pickle.loads(gzip.decompress(path.read_bytes()))
        exported = jax.export.deserialize(serialised)
    except Exception:  # A damaged file can raise anything, and tracing again replaces it.
        # Flat lists pass in and out, so that JAX need not know how to store our classes.
        whole = jax.jit(lambda *leaves: jitted(*tree.unflatten(leaves), *constants))
        flat = jax.jit(lambda *leaves: jax.tree.leaves(whole(*leaves)))
        results = jax.tree.structure(jax.eval_shape(whole, *shapes))
        serialised = jax.export.export(flat)(*shapes).serialize()
        exported = jax.export.deserialize(serialised)
        with contextlib.suppress(OSError):
            _write(path, gzip.compress(pickle.dumps((serialised, results))))
    # Older JAX loads LAPACK only while it lowers a factorisation, and a stored one would crash.
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), "float32"))
    run = jax.jit(exported.call, compiler_options=dict(options))
    return lambda leaves: results.unflatten(run(*leaves))


@functools.cache
def _environment() -> tuple[object, ...]:
    """All that tracing depends on, besides the arguments."""
    import jax

    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    versions = map(importlib.metadata.version, ("jax", "jaxlib", "optax"))
    return hashlib.sha256(source).hexdigest(), *versions, jax.default_backend()


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all. The oldest files make room."""
    for old in sorted(path.parent.iterdir(), key=lambda file: -file.stat().st_mtime)[_MOST_FILES - 1 :]:
        old.unlink()
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
