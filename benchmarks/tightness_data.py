"""The data for the tightness and ranking benchmarks."""

from benchmarks.datasets import Dataset, load

_MOST_ROWS = 10_000


def datasets_from(folder: str | None) -> dict[str, Dataset]:
    """The folder's sets of moderate size, or three that ship with scikit-learn. Fewest classes first."""
    if folder is None:
        from sklearn import datasets as bundled

        found = {
            "breast_cancer": Dataset(*bundled.load_breast_cancer(return_X_y=True), "classification"),
            "digits": Dataset(*bundled.load_digits(return_X_y=True), "classification"),
            "diabetes": Dataset(*bundled.load_diabetes(return_X_y=True), "regression"),
        }
    else:
        found = {name: data for name, data in load(folder).items() if len(data.y) <= _MOST_ROWS}
    if not found:
        raise SystemExit(f"{folder} holds no CSV file of at most {_MOST_ROWS} rows")
    return dict(sorted(found.items(), key=lambda item: (item[1].task, len(set(item[1].y)))))
