"""What a run has done and been told. With a folder, it is on disk before the run goes on."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import widen
from jalbounds.core.pytrees import T, Tree
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive
from jalbounds.data.files.write import sync_folder

_FILE = "run.npz"

Stage = dict[str, Tree]
"""Arrays by name."""


@dataclasses.dataclass(frozen=True)
class Entries:
    """The stored form. `identity` is all that decides which rows are asked for."""

    identity: dict[str, str]
    stages: dict[str, Stage]


CHECKPOINT = Format(
    "jalbounds checkpoint", 1, (Schema(Entries, {"identity": "identity", "stages": "stages"}),)
)


@dataclasses.dataclass(frozen=True)
class Journal:
    """Each stage is computed once, and a resumed run reads it back."""

    entries: Entries
    path: Path | None

    def get(self, name: str) -> Stage | None:
        return self.entries.stages.get(name)

    def put(self, name: str, stage: Stage | None) -> None:
        """None forgets the stage."""
        self.entries.stages.pop(name, None)
        if stage is not None:
            self.entries.stages[name] = {part: np.asarray(value) for part, value in stage.items()}
        self.save()

    def once(self, name: str, compute: Callable[[], Stage]) -> Stage:
        if self.get(name) is None:
            self.put(name, compute())
        return self.entries.stages[name]

    def save(self) -> None:
        if self.path is not None:
            write_archive(self.path, self.entries, CHECKPOINT)


@contextlib.contextmanager
def open_journal(folder: str | os.PathLike | None, identity: dict[str, str]) -> Iterator[Journal]:
    """The folder's journal, or a new one. Only one run at a time may hold a folder."""
    if folder is None:
        yield Journal(Entries(identity, {}), None)
        return
    from jalbounds.data.files.lock import Lock

    path = Path(folder) / _FILE
    lock = Lock(path.with_suffix(".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_free = lock.acquire(0)
    except OSError as error:
        raise ValueError(f"cannot use {folder} as a checkpoint folder: {error.strerror}") from None
    if not is_free:
        hint = f"; if none is, delete {lock.path}" * lock.is_marker
        raise ValueError(f"another run is using the checkpoint {folder}{hint}")
    try:
        sync_folder(path.parent.parent)
        entries = read_archive(path, CHECKPOINT) if path.exists() else Entries(identity, {})
        if changed := [name for name, value in identity.items() if entries.identity.get(name) != value]:
            raise ValueError(
                f"the checkpoint {folder} is of a run with another {' and '.join(changed)}; "
                "pass what that run had, or name another folder"
            )
        journal = Journal(entries, path)
        # A folder that cannot be written must show before a label is spent.
        journal.save()
        yield journal
    finally:
        lock.release()


def as_stage(name: str, tree: Tree) -> Stage:
    """A pytree's leaves by number. NumPy's files have no bfloat16 and no keys."""
    leaves = (jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(tree))
    return {f"{name}{number}": widen(np.asarray(leaf)) for number, leaf in enumerate(leaves)}


def restored(name: str, stage: Stage, like: T) -> T | None:
    """The pytree that `as_stage` was given, or None if it was not `like` this one."""
    wanted, (leaves, structure) = as_stage(name, like), jax.tree.flatten(like)
    stored = {part: value for part, value in stage.items() if part.rstrip("0123456789") == name}
    if {part: value.shape for part, value in stored.items()} != {part: v.shape for part, v in wanted.items()}:
        return None

    def typed(value: np.ndarray, leaf: jax.Array) -> jax.Array:
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(value), impl=jax.random.key_impl(leaf))
        return jnp.asarray(value, jnp.result_type(leaf))

    return jax.tree.unflatten(
        structure, [typed(stored[part], leaf) for part, leaf in zip(wanted, leaves, strict=True)]
    )


def _is_key(leaf: Tree) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
