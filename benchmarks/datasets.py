"""The data that benchmarks run on, and the split that they share."""

import dataclasses
import pathlib

import numpy as np

from jalbounds.experiments.replay import Dataset, pool_and_test

_MOST_CLASSES = 10
_MOST_ROWS = 10_000


def read(path: str | pathlib.Path) -> Dataset:
    """A CSV file whose last column is the target. Targets 0, 1, ... are classes; others are quantities."""
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    values = np.unique(table[:, -1])
    numbered = len(values) <= _MOST_CLASSES and np.array_equal(values, np.arange(len(values)))
    return Dataset(table[:, :-1], table[:, -1], "classification" if numbered else "regression")


def load(folder: str | None) -> dict[str, Dataset]:
    """The folder's sets of moderate size, or three that ship with scikit-learn. Fewest classes first."""
    if folder is None:
        from sklearn import datasets as bundled

        found = {
            "breast_cancer": Dataset(*bundled.load_breast_cancer(return_X_y=True), "classification"),
            "digits": Dataset(*bundled.load_digits(return_X_y=True), "classification"),
            "diabetes": Dataset(*bundled.load_diabetes(return_X_y=True), "regression"),
        }
    else:
        found = {path.name.split(".")[0]: read(path) for path in sorted(pathlib.Path(folder).glob("*.csv*"))}
        found = {name: data for name, data in found.items() if len(data.y) <= _MOST_ROWS}
    if not found:
        raise SystemExit(f"{folder} holds no CSV file of at most {_MOST_ROWS} rows")
    return dict(sorted(found.items(), key=lambda item: (item[1].task, len(set(item[1].y)))))


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """A pool and a test set of at most 2,000 rows each. Quantities too are standardised on the pool."""
    pool, test = pool_and_test(data, seed)
    if data.task == "classification":
        return pool, test
    return tuple(
        dataclasses.replace(part, y=(part.y - pool.y.mean()) / pool.y.std()) for part in (pool, test)
    )


def clusters(rows: int, features: int, seed: int = 0) -> np.ndarray:
    """Ten Gaussian clusters with centres 1.5·N(0, I) and unit noise."""
    rng = np.random.default_rng(seed)
    centres = 1.5 * rng.normal(size=(10, features))
    return (centres[rng.integers(10, size=rows)] + rng.normal(size=(rows, features))).astype(np.float32)
