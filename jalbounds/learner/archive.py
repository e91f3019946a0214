"""A model or a checkpoint on disk: an .npz file of its arrays, and of a JSON header that holds the rest.

The header's keys are the names of the dataclasses' fields. So to rename one, or to change what the kernel
makes of them, is to change the format: raise its version, and read the old one too.
"""

import dataclasses
import json
import os
import types
import typing
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.pytrees import T
from jalbounds.tables.write import contents, replacing


class Format(typing.NamedTuple):
    name: str
    version: int


MODEL = Format("jalbounds model", 2)


def write_archive(path: str | os.PathLike, model: object, form: Format = MODEL) -> None:
    """A file that is there already is replaced only once the new one is whole."""
    arrays: dict[str, Any] = {}

    def stow(array: np.ndarray) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = np.asarray(array)
        return {"array": name}

    def plain(value: Any) -> Any:
        return vars(value) if dataclasses.is_dataclass(value) else stow(value)

    header = json.dumps({"format": form.name, "version": form.version, "model": model}, default=plain)
    with replacing(Path(path), contents(Path(path)) if Path(path).is_file() else None) as file:
        np.savez_compressed(file.buffer, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_archive(path: str | os.PathLike, kind: type[T], form: Format = MODEL) -> T:
    """Only the dataclasses that the fields of `kind` name are built."""
    thing = form.name.split()[-1]
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a {form.name}: it is no .npz file")
        file.seek(0)
        try:
            arrays = dict(np.load(file, allow_pickle=False))
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, NotImplementedError) as error:
            raise ValueError(f"{path} is cut short, damaged or no {form.name}: {error}") from None
    try:
        header = json.loads(arrays["header"].tobytes())
        version = header["version"] if header["format"] == form.name else None
    except (KeyError, TypeError, ValueError, AttributeError):
        version = None
    if version is None:
        raise ValueError(f"{path} is not a {form.name}: it has no header of one")
    if version not in range(1, form.version + 1):
        raise ValueError(
            f"{path} has {thing} format {version}, and this version reads {form.version}; upgrade jalbounds"
        )
    try:
        if (form.name, version) == (MODEL.name, 1):
            header["model"]["encoding"]["balance"] = None
            for code in header["model"]["encoding"]["codes"]:
                code["text"] = None
        return _build(kind, header["model"], arrays)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: a part of the {thing} is missing or wrong ({error})") from None


def _build(kind: Any, value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(kind, types.UnionType):
        kind = typing.get_args(kind)[0]
    if isinstance(value, list):
        return tuple(_build(typing.get_args(kind)[0], item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if dataclasses.is_dataclass(kind):
        fields = typing.get_type_hints(kind)
        return kind(**{name: _build(fields[name], value[name], arrays) for name in fields})  # type: ignore[operator]
    if "array" in value:
        return arrays[value["array"]]
    return {name: _build(None, item, arrays) for name, item in value.items()}
