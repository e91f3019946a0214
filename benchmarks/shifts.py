"""Pairs of populations: a labelled source, and a pool and a test set that differ from it."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from benchmarks import datasets
from benchmarks.certified import read as read_images
from jalbounds.integrations.experiments.replay import Dataset

SOURCE_ROWS = 1000


@dataclasses.dataclass(frozen=True)
class Shift:
    source: Dataset
    pool: Dataset
    test: Dataset


def _rotated(x: np.ndarray, degrees: float) -> np.ndarray:
    return ndimage.rotate(x, degrees, axes=(1, 2), reshape=False, order=1)


def _zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    offset = 6.5 * (1 - factor)
    return ndimage.affine_transform(x, np.diag([1, factor, factor]), (0, offset, offset), order=1)


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda x: x,
    "rotated": lambda x: _rotated(x, 20),
    "hazy": lambda x: 0.35 + 0.5 * ndimage.gaussian_filter(x, (0, 1, 1)),
    "moved": lambda x: ndimage.shift(x, (0, 1, 1.5), order=1),
    "sheared": lambda x: ndimage.affine_transform(
        x, [[1, 0, 0], [0, 1, 0], [0, 0.4, 1]], (0, 0, -2.6), order=1
    ),
    "shrunk": lambda x: _zoomed(x, 1.25),
    "dark": lambda x: 0.4 * x**2,
    "covered": lambda x: np.where((np.arange(14) // 3 == 2)[None, :, None], 1, x),
    "noisy": lambda x: np.clip(x + np.random.default_rng(0).normal(0, 0.4, x.shape), 0, 1),
}
"""Of images of 14 × 14 values from 0 to 1."""


@functools.cache
def _images(folder: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = read_images(folder, "train")
    return x.reshape(len(x), 14, 2, 14, 2).mean((2, 4)), y


def images(folder: str, name: str, seed: int) -> Shift:
    """`name` is one of `CHANGES`. With ", other shares", each class is 0.7 times as common as another."""
    (x, y), rng = _images(folder), np.random.default_rng(seed)
    old, new = np.split(rng.permutation(len(y)), [SOURCE_ROWS])
    if name.endswith(", other shares"):
        new = new[rng.random(len(new)) < (0.7 ** rng.permutation(10))[y[new]]]
    changed = CHANGES[name.split(",")[0]](x[new[:6000]])
    parts = (x[old], y[old]), (changed[:3000], y[new[:3000]]), (changed[3000:], y[new[3000:6000]])
    return Shift(*(Dataset(x.reshape(len(x), -1).astype("f"), y, "classification") for x, y in parts))


def photographs(folder: str, source: str, pool: str, seed: int) -> Shift:
    """Two of Office-Caltech's collections, as the square roots of their normalised counts."""
    old, new = (datasets.read(pathlib.Path(folder, "shift", f"{name}.csv.gz")) for name in (source, pool))
    old, new = (
        dataclasses.replace(one, x=np.sqrt(one.x / one.x.sum(1, keepdims=True))) for one in (old, new)
    )
    return _divided(old, new, seed)


def table(folder: str, name: str, how: str, seed: int) -> Shift:
    """A table, or the embeddings of a text, made into two populations.

    `how` is a column's position, for the rows below and above its median; `none`, for a random split;
    or a change to the source: its columns `drift`, or its labels are `biased`, `shuffled` or `reversed`.
    """
    data, rng = _table(folder, name), np.random.default_rng(seed)
    key = data.x[:, int(how)] if how.isdigit() else 0
    order = np.lexsort((rng.random(len(data.y)), key + np.zeros(len(data.y))))
    old, new = (_rows(data, rows) for rows in np.array_split(order, 2))
    x, y, spread = old.x, old.y, old.x.std(0)
    if how == "drift":
        x = (
            x.mean(0)
            + (x - x.mean(0)) * rng.lognormal(0, 0.3, len(spread))
            + spread * rng.normal(0, 0.7, len(spread))
        )
    elif how == "biased":
        # A crude simulation: wrong by a smooth function of the columns.
        bias = np.tanh((x - x.mean(0)) / (spread + 1e-9) @ rng.normal(size=len(spread)) / len(spread) ** 0.5)
        y = (
            0.8 * y + y.std() * (0.5 + bias / 2)
            if data.task == "regression"
            else np.where(bias > 0.6, y[0], y)
        )
    elif how == "shuffled":
        y = rng.permutation(y)
    elif how == "reversed":
        y = y.max() + y.min() - y
    return _divided(Dataset(x, y, data.task), new, seed)


@functools.cache
def _table(folder: str, name: str) -> Dataset:
    if found := sorted(pathlib.Path(folder).glob(f"{name}.csv*")):
        return datasets.read(found[0])
    texts = datasets.embeddings(folder)[name]
    return _rows(texts, np.flatnonzero(texts.y % 3 == 0))


def _divided(old: Dataset, new: Dataset, seed: int) -> Shift:
    rng = np.random.default_rng([seed, 1])
    order, size = rng.permutation(len(new.y)), min(len(new.y) * 2 // 3, 2000)
    source = _rows(old, rng.permutation(len(old.y))[:SOURCE_ROWS])
    return Shift(source, _rows(new, order[:size]), _rows(new, order[size:][:2000]))


def _rows(data: Dataset, rows: np.ndarray) -> Dataset:
    return Dataset(data.x[rows], data.y[rows], data.task)
