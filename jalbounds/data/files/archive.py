"""Values on disk: an .npz file of their arrays, and of a JSON header that holds the rest.

A `Format` lists a `Schema` for each class that it holds. Migrations run once, as a file is opened.
"""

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

from jalbounds.data.files.write import contents, replacing

Fields = dict[str, Any]
"""A value as a header holds it: its stored keys, with arrays in their places."""
Migrations = tuple[tuple[int, Callable[[Fields], None]], ...]
"""Rising versions, each with what brings the fields of any earlier file to that version, in place."""

MODEL_NAME, MODEL_VERSION = "jalbounds model", 4
"""Files of other formats hold models too, and state this version beside their own."""


@dataclasses.dataclass(frozen=True)
class Schema:
    """How one dataclass is stored. To rename a field changes only the right side of `keys`, and no file."""

    kind: type
    keys: dict[str, str]
    """Each stored key, and the field that it fills."""
    migrations: Migrations = ()
    """For a part of a model, by `MODEL_VERSION`."""
    repairs: tuple[tuple[int, Callable[[Any], Any]], ...] = ()
    """Like `migrations`, for what is easier to work out from the value once it is built."""


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file. The first of its `schemas` is that of the outermost value."""

    name: str
    version: int
    schemas: tuple[Schema, ...]
    migrations: Migrations = ()
    """For the outermost value, by `version`."""


def write_archive(path: str | os.PathLike, value: object, form: Format) -> None:
    """A file that is there already is replaced only once the new one is whole."""
    arrays: dict[str, Any] = {}
    schemas = {schema.kind: schema for schema in form.schemas}

    def plain(part: Any) -> Any:
        if type(part) in schemas:
            return {key: getattr(part, field) for key, field in schemas[type(part)].keys.items()}
        arrays[name := f"array{len(arrays)}"] = np.asarray(part)
        return {"array": name}

    versions = {"format": form.name, "version": form.version, "model_version": MODEL_VERSION}
    header = json.dumps(versions | {"model": value}, default=plain)
    with replacing(Path(path), contents(Path(path)) if Path(path).is_file() else None) as file:
        np.savez_compressed(file.buffer, header=np.frombuffer(header.encode(), np.uint8), **arrays)


def read_archive(path: str | os.PathLike, form: Format, *others: Format) -> Any:
    """The outermost value of a file in any of these formats. Only the classes that it lists are built."""
    thing, arrays = form.name.split()[-1], _arrays(path, form.name)
    try:
        header = json.loads(arrays["header"].tobytes())
        form = next((one for one in others if one.name == header["format"]), form)
        version = header["version"] if header["format"] == form.name else None
    except (KeyError, TypeError, ValueError, AttributeError):
        version = None
    if version is None:
        raise ValueError(f"{path} is not a {form.name}: it has no header of one")
    model_version = _model_version(header)
    for what, found, newest in (thing, version, form.version), ("model", model_version, MODEL_VERSION):
        if found not in range(1, newest + 1):
            raise ValueError(
                f"{path} has {what} format {found}, and this version reads {newest}; upgrade jalbounds"
            )
    try:
        fields = _with_arrays(header["model"], arrays)
        _migrate(fields, version, form.migrations)
        return _build(form.schemas[0].kind, fields, form.schemas, model_version)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"{path} is damaged: a part of the {thing} is missing or wrong ({error})") from None


def _model_version(header: Fields) -> int:
    """Files of other formats that do not state it were all written with model format 2."""
    return header["version"] if header["format"] == MODEL_NAME else header.get("model_version", 2)


def _arrays(path: str | os.PathLike, name: str) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a {name}: it is no .npz file")
        try:
            with zipfile.ZipFile(file) as archive:
                # A checksum is tested only at a member's end, which NumPy misses if the shape is damaged.
                return {
                    member.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(member)))
                    for member in archive.namelist()
                }
        except MemoryError:
            raise
        except Exception as error:  # Damage can call up any decompressor, and each has its own errors.
            raise ValueError(f"{path} is cut short, damaged or no {name}: {error}") from None


def _with_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"array"}:
        return arrays[value["array"]]
    return {key: _with_arrays(item, arrays) for key, item in value.items()}


def _migrate(fields: Fields, version: int, migrations: Migrations) -> None:
    for since, migrate in migrations:
        if version < since:
            migrate(fields)


_hints = functools.cache(typing.get_type_hints)


def _build(kind: Any, value: Any, schemas: tuple[Schema, ...], model_version: int) -> Any:
    """`value` as the type hint `kind` has it. Lists become tuples."""
    if isinstance(kind, types.UnionType):
        # Of several classes that are stored, the keys tell one. Older files hold only the first.
        stored = [one for one in schemas if one.kind in typing.get_args(kind)]
        kind = typing.get_args(kind)[0] if len(stored) < 2 or model_version < MODEL_VERSION else Any
    if isinstance(value, list):
        each = next(iter(typing.get_args(kind)), None)
        return tuple(_build(each, item, schemas, model_version) for item in value)
    if not isinstance(value, dict):
        return value
    # A hint may leave the class open, and the stored keys then tell it.
    fitting = [one for one in schemas if one.kind is kind] or [
        one
        for one in schemas
        if one.keys.keys() == value.keys() and (kind is Any or kind in one.kind.__mro__)
    ]
    if not fitting:
        if dataclasses.is_dataclass(kind):
            raise KeyError(f"no {kind.__name__} has the keys {', '.join(value)}")  # type: ignore[union-attr]
        return value
    schema, hints = fitting[0], _hints(fitting[0].kind)
    _migrate(value, model_version, schema.migrations)
    built = schema.kind(
        **{
            field: _build(hints[field], value[key], schemas, model_version)
            for key, field in schema.keys.items()
        }
    )
    for since, repair in schema.repairs:
        built = repair(built) if model_version < since else built
    return built
