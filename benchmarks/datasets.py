"""Read a folder of CSV files whose last column is the target, and split them by one protocol."""

import dataclasses
import pathlib

import numpy as np

_MOST_CLASSES = 10


@dataclasses.dataclass(frozen=True)
class Dataset:
    x: np.ndarray
    y: np.ndarray
    task: str


def load(folder: str | pathlib.Path) -> dict[str, Dataset]:
    """Every `*.csv` and `*.csv.gz` by name. Targets 0, 1, ... are classes; any others are quantities."""
    datasets = {}
    for path in sorted(pathlib.Path(folder).glob("*.csv*")):
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        values = np.unique(table[:, -1])
        numbered = len(values) <= _MOST_CLASSES and np.array_equal(values, np.arange(len(values)))
        task = "classification" if numbered else "regression"
        datasets[path.name.split(".")[0]] = Dataset(table[:, :-1], table[:, -1], task)
    return datasets


def split(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """A pool and a test set of at most 2,000 rows each, standardised on the pool."""
    order = np.random.default_rng(seed).permutation(len(dataset.y))
    size = min(2000, len(order) * 2 // 3)
    pool, test = order[:size], order[size : size + 2000]
    x = _standardise(dataset.x, pool)
    y = _standardise(dataset.y, pool) if dataset.task == "regression" else dataset.y
    return Dataset(x[pool], y[pool], dataset.task), Dataset(x[test], y[test], dataset.task)


def _standardise(values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    spread = values[pool].std(axis=0)
    return (values - values[pool].mean(axis=0)) / np.where(spread > 0, spread, 1.0)
