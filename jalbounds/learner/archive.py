"""A model or a checkpoint on disk: an .npz file of its arrays, and of a JSON header that holds the rest.

The header's keys are the names of the dataclasses' fields. So to rename one, or to change what the kernel
makes of them, is to change the format: raise its version, and add a migration.
"""

import contextlib
import dataclasses
import functools
import io
import json
import os
import types
import typing
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.learner.migrations import MODEL_VERSION, Fields, migrate_part
from jalbounds.pytrees import T
from jalbounds.tables.write import contents, replacing


class Format(typing.NamedTuple):
    name: str
    version: int
    migrations: tuple[tuple[int, Callable[[Fields], None]], ...] = ()
    """Rising versions, each with what changes the outermost fields of any earlier file to that version.

    It sees JSON, but may put an array in. The parts of a model need none: see `migrations.py`.
    """


MODEL = Format("jalbounds model", MODEL_VERSION)


def write_archive(path: str | os.PathLike, model: object, form: Format = MODEL) -> None:
    """A file that is there already is replaced only once the new one is whole."""
    arrays: dict[str, Any] = {}

    def stow(array: np.ndarray) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = np.asarray(array)
        return {"array": name}

    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else stow(value)

    versions = {"format": form.name, "version": form.version, "model_version": MODEL_VERSION}
    header = json.dumps(versions | {"model": model}, default=plain)
    with replacing(Path(path), contents(Path(path)) if Path(path).is_file() else None) as file:
        np.savez_compressed(file.buffer, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_archive(path: str | os.PathLike, kind: type[T], form: Format = MODEL) -> T:
    """Only the dataclasses that the fields of `kind` name are built."""
    thing, arrays = form.name.split()[-1], _arrays(path, form)
    try:
        header = json.loads(arrays["header"].tobytes())
        version = header["version"] if header["format"] == form.name else None
    except (KeyError, TypeError, ValueError, AttributeError):
        version = None
    if version is None:
        raise ValueError(f"{path} is not a {form.name}: it has no header of one")
    parts = _model_version(header)
    for what, found, newest in (thing, version, form.version), ("model", parts, MODEL_VERSION):
        if found not in range(1, newest + 1):
            raise ValueError(
                f"{path} has {what} format {found}, and this version reads {newest}; upgrade jalbounds"
            )
    try:
        for since, migrate in form.migrations:
            if version < since:
                migrate(header["model"])
        return _build(kind, header["model"], arrays, parts)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: a part of the {thing} is missing or wrong ({error})") from None


def read_part(path: str | os.PathLike, field: str, kind: type[T]) -> T | None:
    """The outermost field of this name in a file of any kind; None if there is none that can be read."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        arrays = _arrays(path, MODEL)
        header = json.loads(arrays["header"].tobytes())
        parts, waiting = _model_version(header), [header]
        while waiting and parts <= MODEL_VERSION:
            if field in (fields := waiting.pop(0)):
                return _build(kind, fields[field], arrays, parts)
            waiting += [value for value in fields.values() if isinstance(value, dict)]
    return None


def _model_version(header: Fields) -> int:
    """Files of other kinds that do not state it were all written with model format 2."""
    return header["version"] if header["format"] == MODEL.name else header.get("model_version", 2)


def _arrays(path: str | os.PathLike, form: Format) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a {form.name}: it is no .npz file")
        try:
            with zipfile.ZipFile(file) as archive:
                # A checksum is tested only at a member's end, which NumPy misses if the shape is damaged.
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
        except MemoryError:
            raise
        except Exception as error:  # Damage can call up any decompressor, and each has its own errors.
            raise ValueError(f"{path} is cut short, damaged or no {form.name}: {error}") from None


_fields = functools.cache(typing.get_type_hints)


def _build(kind: Any, value: Any, arrays: dict[str, np.ndarray], parts: int) -> Any:
    if not isinstance(value, list | dict):
        return value
    if isinstance(kind, types.UnionType):
        kind = typing.get_args(kind)[0]
    if isinstance(value, list):
        each = typing.get_args(kind)[0] if value else None
        return tuple(_build(each, item, arrays, parts) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        migrate_part(kind.__name__, value, parts)
        return kind(**{name: _build(own, value[name], arrays, parts) for name, own in _fields(kind).items()})
    if "array" in value:
        return arrays[value["array"]]
    return {name: _build(None, item, arrays, parts) for name, item in value.items()}
