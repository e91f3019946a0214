"""Load a sentence encoder, and have it read texts of any length."""

import contextlib
import functools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.core.checks import require

_PROBE = "this sentence shows whether an encoder is the one that a model was trained with."
_LEAST_COSINE = 0.999
_SPARE_TOKENS = 8
# The keys under which an encoder's files name a class to import, and the packages that may hold it.
_CLASS_KEYS = {
    "modules.json": ("type",),
    "wordembedding_config.json": ("tokenizer_class",),
    "config.json": ("types", "activation_function"),
    "router_config.json": ("types",),
}
_LIBRARIES = ("sentence_transformers.", "torch.nn.")

_named_by_user: set[str] = set()


def choose_encoder(encoder: str | os.PathLike) -> str:
    """The name to store for an encoder that the user names. Only such a one may run code of its own."""
    name = os.path.abspath(encoder) if os.path.isdir(encoder) else os.fspath(encoder)
    _named_by_user.add(name)
    return name


def probe_of(name: str) -> np.ndarray:
    """`(1, directions)`: the vector of one fixed sentence."""
    return sentence_vectors(name, [_PROBE])


def gives_probe(name: str, probe: np.ndarray) -> bool:
    """Only the direction counts, since in bfloat16 a vector of length 1 is up to 0.4% off."""
    own = probe_of(name)
    lengths = np.linalg.norm(own) * np.linalg.norm(probe)
    return own.shape == probe.shape and bool(np.vdot(own, probe) > _LEAST_COSINE * lengths)


def sentence_vectors(name: str, texts: list[str]) -> np.ndarray:
    """Of as much of each text as the encoder reads at once."""
    return _encoder(name).encode(texts, normalize_embeddings=True, show_progress_bar=False).astype(np.float32)


def whole_text_vectors(name: str, texts: list[str]) -> np.ndarray:
    """A text that is too long for the encoder gets the mean of its parts' vectors."""
    parts = [list(_parts(name, text)) for text in texts]
    vectors = sentence_vectors(name, [part for own in parts for part in own])
    shares = [len(part) / sum(map(len, own)) if len(own) > 1 else 1.0 for own in parts for part in own]
    starts = np.cumsum([0, *map(len, parts[:-1])])
    return np.add.reduceat(vectors * np.array(shares, np.float32)[:, None], starts)


def windows_in(name: str, text: str) -> float:
    """The text's tokens, over those that the encoder reads at once."""
    model = _encoder(name)
    most = getattr(model, "max_seq_length", None) or math.inf
    text = getattr(model, "prompts", {}).get(getattr(model, "default_prompt_name", None), "") + text
    # No token is shorter than a byte.
    tokens = len(text.encode(errors="replace")) + _SPARE_TOKENS
    if tokens > most and callable(tokenizer := getattr(model, "tokenizer", None)):
        tokens = len(tokenizer(text, verbose=False)["input_ids"])
    return tokens / most


def _parts(name: str, text: str) -> Iterator[str]:
    """Of about equal length, and cut between words where there are any."""
    if len(text) < 2 or (windows := windows_in(name, text)) <= 1:
        yield text
        return
    size, start = max(len(text) // math.ceil(1.1 * windows), 1), 0
    while start < len(text):
        end = len(text) if start and len(text) - start < 1.25 * size else start + size
        space = text.find(" ", end, end + size // 8)
        end = space if space > 0 else end
        yield from _parts(name, text[start:end])
        start = end


@functools.lru_cache(maxsize=1)
def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise ValueError("a sentence encoder needs an extra: pip install 'jalbounds[encoder]'") from None
    if name not in _named_by_user and os.path.isdir(name):
        # Before version 6, the library imports whatever a local folder names.
        foreign = [found for found in _classes_in(Path(name)) if not found.startswith(_LIBRARIES)]
        require(
            not foreign,
            lambda: (
                f"the model's encoder {name} would run code of its own ({foreign[0]}); "
                "if you trust it, name it yourself with jb.load(path, encoder=FOLDER)"
            ),
        )
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(
            f"cannot load the encoder {name!r}, as a folder or from the model hub: {cause}. If it has moved, "
            "name its place with --encoder, or with jb.load(path, encoder=FOLDER)"
        ) from None


def _classes_in(folder: Path, depth: int = 0) -> Iterator[str]:
    """What the library would import for the modules in this folder, and in the folders that they name."""
    require(depth < 8, f"the encoder's modules in {folder} contain themselves")
    for file, keys in _CLASS_KEYS.items():
        found: Any = []
        with contextlib.suppress(OSError, ValueError):
            found = json.loads((folder / file).read_bytes())
        for entry in found if isinstance(found, list) else [found]:
            if not isinstance(entry, dict):
                continue
            inner = [entry.get("path")] if file == "modules.json" else []
            for value in (entry.get(key) for key in keys):
                inner += list(value) if isinstance(value, dict) else []
                # A transformer's own configuration has activations too, such as "gelu".
                named = value.values() if isinstance(value, dict) else [value]
                yield from (name for name in named if isinstance(name, str) and "." in name)
            for path in inner:
                if isinstance(path, str) and (folder / path).resolve() != folder.resolve():
                    yield from _classes_in(folder / path, depth + 1)
