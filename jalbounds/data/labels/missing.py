"""Tell which entries mean "no label"."""

import numbers
import re
from typing import Any

import numpy as np

from jalbounds.core.checks import require

Mark = float | str | None
"""One more value that means no label."""

MINUS_ONE_ADVICE = (
    "If -1 means no label, as in scikit-learn, pass missing_label=-1 (or --missing -1); "
    'if it is a real label, pass missing_label=np.nan (or --missing "")'
)

# "01" and "1e1" are names, not spellings of 1 and 10.
_PLAIN_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]*))(\.[0-9]*)?")


def is_missing(values: np.ndarray, mark: Mark = None) -> np.ndarray:
    """Where `values` holds NaN, None, blank text or `mark`."""
    require(np.asarray(mark).ndim == 0, f"missing_label must be one number or text, got {mark!r}")
    if values.dtype.kind == "f":
        missing = np.isnan(values)
    elif values.dtype.kind in "OUTMm":
        missing = np.fromiter(map(_is_blank, values.astype(object).flat), bool).reshape(values.shape)
    else:
        missing = np.zeros(values.shape, dtype=bool)
    mark = _plain(mark)
    if _is_blank(mark):
        return missing
    if values.dtype.kind not in "fiub":
        missing[~missing] = [_plain(value) == mark for value in values[~missing]]
    elif not isinstance(mark, str):
        # A mark such as -999.9 was rounded when it was stored.
        missing |= values == (values.dtype.type(mark) if values.dtype.kind == "f" else mark)
    return missing


def minus_one_may_be_a_mark(labels: np.ndarray, fewest: int) -> bool:
    """Whether a column with no other gap looks as if -1 stood for "no label". It takes the `fewest`."""
    marked = is_missing(labels, -1)
    if marked.sum() < fewest:
        return False
    others = {_plain(label) for label in set(labels[~marked].tolist())}
    return others != {1} and not any(isinstance(label, numbers.Real) and label < 0 for label in others)


def _plain(value: Any) -> Any:
    """A Python number for a number or its plain spelling; other text without its outer spaces."""
    value = value.item() if hasattr(value, "item") else value
    value = value.decode() if isinstance(value, bytes) else value
    if not isinstance(value, str):
        return value
    number = _PLAIN_NUMBER.fullmatch(value.strip())
    if number is None:
        return value.strip()
    return float(value) if (number[2] or "").strip(".0") else int(number[1])


def _is_blank(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers a comparison with NA.
    same = value == value
    blank = value is None or (isinstance(value, str) and not value.strip())
    return blank or not isinstance(same, bool | np.bool_) or not same
