"""The data that benchmarks run on, and the split that they share."""

import dataclasses
import pathlib

import numpy as np

from jalbounds.integrations.experiments.replay import Dataset, pool_and_test

_MOST_CLASSES = 10
_MOST_ROWS = 10_000


def read(path: str | pathlib.Path) -> Dataset:
    """A CSV file whose last column is the target. Targets 0, 1, ... are classes; others are quantities."""
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    values = np.unique(table[:, -1])
    numbered = len(values) <= _MOST_CLASSES and np.array_equal(values, np.arange(len(values)))
    return Dataset(table[:, :-1], table[:, -1], "classification" if numbered else "regression")


def load(folder: str | None, most_rows: int = _MOST_ROWS) -> dict[str, Dataset]:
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
        found = {name: data for name, data in found.items() if len(data.y) <= most_rows}
    if not found:
        raise SystemExit(f"{folder} holds no CSV file of at most {most_rows} rows")
    return dict(sorted(found.items(), key=lambda item: (item[1].task, len(set(item[1].y)))))


def embeddings(folder: str) -> dict[str, Dataset]:
    """Each .npz file below the folder: rows `x` of length 1, and classes `y`."""
    files = {path.stem: np.load(path) for path in sorted(pathlib.Path(folder).rglob("*.npz"))}
    return {
        name: Dataset(one["x"].astype(float), 1.0 * one["y"], "classification") for name, one in files.items()
    }


def hard_tables() -> dict[str, Dataset]:
    """Made-up tables of the kinds on which kernels usually lose to trees."""
    rng = np.random.default_rng(11)
    normal, even, noise = rng.normal(size=(4000, 40)), rng.random((4000, 30)), rng.normal(size=4000)
    (a, b, c), (u, v, w, s, t) = normal.T[:3], even.T[:5]
    classes = {
        "useless columns": (normal, a * b + c + noise / 5 > 0),
        "skewed columns": (np.exp(2 * normal[:, :10]), a + b - c + 0.3 * noise > 0),
        "a rare class": (normal[:, :8], (a > 1) & (b > 0.4)),
        "thresholds": (even[:, :10], ((u > 0.6) & (v < 0.7)) | (w > 0.85)),
    }
    quantities = {
        "Friedman's": (even, 10 * np.sin(np.pi * u * v) + 20 * (w - 0.5) ** 2 + 10 * s + 5 * t + noise),
        "steps": (even[:, :8], 2 * (u > 0.3) + 3 * ((v > 0.5) & (w > 0.4)) + noise / 5),
    }
    tasks = {"classification": classes, "regression": quantities}
    return {name: Dataset(x, 1.0 * y, task) for task in tasks for name, (x, y) in tasks[task].items()}


def split_embeddings(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """As `split`, but all columns are multiplied by √10 and not standardised."""
    order = np.random.default_rng(seed).permutation(len(data.y))
    size = min(2000, len(order) * 2 // 3)
    parts = order[:size], order[size : size + 2000]
    return tuple(Dataset(data.x[rows] * 10**0.5, data.y[rows], data.task) for rows in parts)


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """A pool and a test set of at most 2,000 rows each. Quantities too are standardised on the pool."""
    pool, test = pool_and_test(data, seed)
    if data.task == "classification":
        return pool, test
    return tuple(
        dataclasses.replace(part, y=(part.y - pool.y.mean()) / pool.y.std()) for part in (pool, test)
    )
