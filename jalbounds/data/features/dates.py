"""Put a table's rows in order of time."""

import contextlib
import datetime
import re
from collections.abc import Iterable

import numpy as np

from jalbounds.data.features.columns import Column

_ORDERS = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %m %y",
    "%m %d %y",
    "%d %b %Y",
    "%d %b %y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)


def row_dates(columns: Iterable[Column]) -> np.ndarray | None:
    """Each row's day in the first column of dates that can be read, with NaN for none."""
    for column in (column for column in columns if column.is_date):
        if column.categories is None:
            return column.values.astype(float)
        days = [" ".join(re.findall(r"\d+|[a-z]+", text)[:3]) for text in column.categories]
        for order in _ORDERS:
            with contextlib.suppress(ValueError):
                read = {day: datetime.datetime.strptime(day, order).toordinal() for day in set(days)}
                return np.array([*map(read.__getitem__, days), np.nan])[column.values]
    return None
