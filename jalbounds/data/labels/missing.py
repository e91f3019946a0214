"""Tell which entries mean "no label"."""

import numbers
import re
from typing import Any

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.labels.classes import label_key

Mark = float | str | None
"""One more value that means no label."""

MINUS_ONE_ADVICE = (
    "If -1 means no label, as in scikit-learn, pass missing_label=-1 (or --missing -1); "
    'if it is a real label, pass missing_label=np.nan (or --missing "")'
)

_PLAIN_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]*)(\.[0-9]*)?")


def is_missing(values: np.ndarray, mark: Mark = None) -> np.ndarray:
    """Where `values` holds NaN, None, blank text or `mark`, in any spelling that would be the same class."""
    require(np.asarray(mark).ndim == 0, f"missing_label must be one number or text, got {mark!r}")
    if values.dtype.kind == "f":
        missing = np.isnan(values)
    elif values.dtype.kind in "OUTMm":
        missing = np.fromiter(map(_is_blank, values.astype(object).flat), bool).reshape(values.shape)
    else:
        missing = np.zeros(values.shape, dtype=bool)
    mark = np.asarray(mark).item()
    if _is_blank(mark):
        return missing
    key = _key(mark)
    if values.dtype.kind not in "fiub":
        missing[~missing] = [_key(value) == key for value in values[~missing].tolist()]
    elif not isinstance(key, str):
        # A mark such as -999.9 was rounded when it was stored.
        missing |= values == (values.dtype.type(key) if values.dtype.kind == "f" else key)
    return missing


def minus_one_may_be_a_mark(labels: np.ndarray, fewest: int) -> bool:
    """Whether a column with no other gap looks as if -1 stood for "no label". It takes the `fewest`."""
    marked = is_missing(labels, -1)
    if marked.sum() < fewest:
        return False
    others = {_key(label) for label in set(labels[~marked].tolist())}
    return others != {1} and not any(isinstance(label, numbers.Real) and label < 0 for label in others)


def _key(value: Any) -> Any:
    """A number for a number or its plain spelling, else the `label_key`. `01` and `1e1` are names."""
    if isinstance(value, numbers.Real):
        return value
    key = label_key(value)
    number = _PLAIN_NUMBER.fullmatch(key)
    return key if number is None else float(key) if number[1] else int(key)


def _is_blank(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers a comparison with NA.
    same = value == value
    blank = value is None or (isinstance(value, str) and not value.strip())
    return blank or not isinstance(same, bool | np.bool_) or not same
