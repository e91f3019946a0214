"""A small stand-in for sentence-transformers 5. An encoder is a folder with a seed and a precision."""

import json
import runpy
import sys
import types
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np


class SentenceTransformer:
    max_seq_length = 256

    def __init__(self, name):
        self.config = json.loads((Path(name) / "config.json").read_text())
        for module in json.loads((Path(name) / "modules.json").read_text()):
            if not module["type"].startswith("sentence_transformers."):
                runpy.run_path(f"{name}/{module['type'].split('.')[0]}.py")

    def tokenizer(self, text, **_):
        return {"input_ids": [0, *(zlib.crc32(word.encode()) % 4096 for word in text.split()), 1]}

    def encode(self, texts, **_):
        table = np.random.default_rng(self.config["seed"]).normal(size=(4096, 24))
        sums = np.array([table[self.tokenizer(t)["input_ids"][: self.max_seq_length]].sum(0) for t in texts])
        vectors = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        if self.config["bfloat16"]:
            # With eight bits, the length that it divides by is off by up to 0.4%.
            vectors = (0.997 * vectors).astype(ml_dtypes.bfloat16)
        return vectors.astype(np.float32)


def install(monkeypatch):
    module = types.ModuleType("sentence_transformers")
    module.SentenceTransformer = SentenceTransformer
    monkeypatch.setitem(sys.modules, module.__name__, module)


def write_encoder(folder, *, seed=0, bfloat16=False, module="sentence_transformers.models.Transformer"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"seed": seed, "bfloat16": bfloat16}))
    (folder / "modules.json").write_text(json.dumps([{"path": "", "type": module}]))
    return str(folder)
