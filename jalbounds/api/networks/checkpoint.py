"""The stages that a run has finished. With a folder, each is on disk before the run goes on."""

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
from jalbounds.data.files.archive import Fields, Format, Schema, read_archive, write_archive
from jalbounds.data.files.write import sync_folder

Stage = dict[str, Tree]
"""Arrays by name."""

_STORED = {"design": "pass", "margins": "leads", "predicted_losses": "guesses", "reached": "passed"}
"""The stored name of each stage or array that the code calls otherwise."""
_IN_CODE = {stored: name for name, stored in _STORED.items()}


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Each stage is computed once, and a resumed run reads it back."""

    identity: dict[str, str]
    """Everything that decides which rows are asked for."""
    stages: dict[str, Stage]
    path: Path | None = None

    def get(self, name: str) -> Stage | None:
        stage = self.stages.get(_STORED.get(name, name))
        return None if stage is None else {_IN_CODE.get(key, key): value for key, value in stage.items()}

    def put(self, name: str, stage: Stage | None) -> None:
        """None forgets the stage."""
        self.stages.pop(stored := _STORED.get(name, name), None)
        if stage is not None:
            self.stages[stored] = {_STORED.get(key, key): np.asarray(value) for key, value in stage.items()}
        self.save()

    def once(self, name: str, compute: Callable[[], Stage]) -> Stage:
        if self.get(name) is None:
            self.put(name, compute())
        return self.get(name) or {}

    def save(self) -> None:
        if self.path is not None:
            write_archive(self.path, self, CHECKPOINT)


def _from_format_1(fields: Fields) -> None:
    """Format 1 knew no groups, read outputs as logits, and trained all state but the batch statistics."""
    stages = fields["stages"]
    if "training" in stages:
        stages.setdefault("layout", {"all state": np.asarray(False)})
    if split := stages.get("split"):
        split.setdefault("groups", np.asarray(len(split["training"]) + len(split["certifying"])))
    for name in stages.keys() & {"pass", "drawn"}:
        stages[name] = {"precision": np.asarray(""), "probabilities": np.asarray(False)} | stages[name]


_SCHEMA = Schema(Checkpoint, {"identity": "identity", "stages": "stages"})
CHECKPOINT = Format("jalbounds checkpoint", 2, (_SCHEMA,), ((2, _from_format_1),))


@contextlib.contextmanager
def open_checkpoint(folder: str | os.PathLike | None, identity: dict[str, str]) -> Iterator[Checkpoint]:
    """The folder's checkpoint, or a new one. Only one run at a time may hold a folder."""
    if folder is None:
        yield Checkpoint(identity, {})
        return
    from jalbounds.data.files.lock import Lock

    path = Path(folder) / "run.npz"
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
        found = read_archive(path, CHECKPOINT) if path.exists() else Checkpoint(identity, {})
        if changed := [name for name, value in identity.items() if found.identity.get(name, "None") != value]:
            raise ValueError(
                f"the checkpoint {folder} is of a run with another {' and '.join(changed)}; "
                "pass what that run had, or name another folder"
            )
        checkpoint = dataclasses.replace(found, path=path)
        # Find out that the folder cannot be written before any label is spent.
        checkpoint.save()
        yield checkpoint
    finally:
        lock.release()


def as_stage(name: str, tree: Tree) -> Stage:
    """A pytree's leaves by number. NumPy's files can hold neither bfloat16 nor JAX's keys."""
    leaves = (jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(tree))
    return {f"{name}{number}": widen(np.asarray(leaf)) for number, leaf in enumerate(leaves)}


def restored(name: str, stage: Stage, like: T) -> T | None:
    """The pytree that `as_stage` was given, or None if its shapes are not those of `like`."""
    wanted, (leaves, structure) = as_stage(name, like), jax.tree.flatten(like)
    stored = {part: value for part, value in stage.items() if part.rstrip("0123456789") == name}
    if jax.tree.map(np.shape, stored) != jax.tree.map(np.shape, wanted):
        return None

    def typed(part: str, leaf: jax.Array) -> jax.Array:
        if _is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(stored[part]), impl=jax.random.key_impl(leaf))
        return jnp.asarray(stored[part], jnp.result_type(leaf))

    return jax.tree.unflatten(structure, map(typed, wanted, leaves))


def _is_key(leaf: Tree) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
