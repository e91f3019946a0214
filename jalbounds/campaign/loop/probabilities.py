"""Find the probabilities that stand beside a user's predictions. They steer picks and nothing else."""

import re

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import distinct
from jalbounds.data.features.columns import read_column
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.labels.classes import label_key

_OF_CLASS = re.compile(r"(?i)(?:p|prob|proba|probability)[ _:.-](.+)")
_OF_PREDICTION = ("probability", "confidence", "jalbounds confidence")


def class_columns(table: Table, predictions: np.ndarray | None) -> dict[int, str]:
    """By position, the class of each column such as `p_cat`; or else one column such as `confidence`."""
    named = {at: found[1] for at, name in enumerate(table.names) if (found := _OF_CLASS.fullmatch(name))}
    classes = set() if predictions is None else set(map(label_key, distinct(predictions)[0]))
    if named and classes <= set(map(label_key, named.values())):
        return named
    one = [at for at, name in enumerate(table.names) if name_key(name) in _OF_PREDICTION]
    one += [at for at, name in named.items() if label_key(name) in classes and len(classes) <= 2]
    return dict.fromkeys(one[:1], "")


def read_probabilities(table: Table, positions: dict[int, str]) -> np.ndarray | None:
    """A column for each class, or two: the chances that the prediction is right and wrong."""
    columns = [read_column(table, position) for position in positions]
    if not columns:
        return None
    values = np.column_stack([column.values for column in columns])
    values = np.column_stack([values, 1 - values]) if len(columns) == 1 else values
    numbers = all(column.categories is None for column in columns)
    if numbers and (values >= 0).all() and (np.abs(values.sum(axis=1) - 1) <= 0.02).all():
        return values
    if columns[0].name != "jalbounds_confidence":
        warn(f"{columns[0].name!r} in {table.path} is not used: probabilities lie in [0, 1], and sum to 1")
    return None
