"""Whether a model's error rises with time, so that a bound on rows like the table's flatters later ones."""

import numpy as np

_SURPRISE, _LARGE_LOSSES, _FEWEST_ERRORS = 5e-4, 0.85, 3


def rising_error(
    rows: np.ndarray,
    losses: np.ndarray,
    kinds: np.ndarray,
    classes: np.ndarray | None,
    dates: np.ndarray | None,
) -> str | None:
    """A sentence, if the `losses` on `rows` are higher on the latest ones than chance explains.

    Args:
        rows, losses: positions in the table, and the model's loss on each.
        kinds: rows of one kind, such as audit rows, share an error rate if time does not matter.
        classes: each row's label; None for quantities.
        dates: one for each row of the table, as a number or NaN; None if it has no dates.
    """
    if len(rows) < 2 * _FEWEST_ERRORS:
        return None
    wrong = losses > (0 if classes is not None else np.quantile(losses, _LARGE_LOSSES))
    # A table that is sorted by class has its hardest class somewhere, which is no change over time.
    of_class = 0 if classes is None else 2 * np.unique(classes.astype(str), return_inverse=True)[1]
    orders = [("the row order", rows, kinds + of_class)]
    orders = orders if dates is None else [("the date", dates[rows], 1 * kinds), *orders]
    for name, times, strata in orders:
        known = np.flatnonzero(~np.isnan(times))
        order = known[np.argsort(-times[known], kind="stable")]
        if count := _latest(wrong[order], strata[order], times[order]):
            late, early = losses[order[:count]].mean(), losses[order[count:]].mean()
            return (
                f"The error rises with {name}: it is {late:.2g} on the latest {count} labelled rows, and "
                f"{early:.2g} on the others. Expect later rows to do worse, and judge the model on recent "
                "ones."
            )
    return None


def _latest(wrong: np.ndarray, strata: np.ndarray, times: np.ndarray) -> int:
    """How many of the first rows have the most surprising number of errors; 0 if chance explains it."""
    from scipy.special import bdtrc

    if len(wrong) < 2 * _FEWEST_ERRORS:
        return 0
    rates = np.bincount(strata, wrong) / np.maximum(np.bincount(strata), 1)
    # Rows of one date stay together.
    sizes = 1 + np.flatnonzero(np.diff(times)[: len(times) * 3 // 4])
    errors, expected = np.cumsum(wrong)[sizes - 1], np.cumsum(rates[strata])[sizes - 1]
    chances = np.where(errors >= _FEWEST_ERRORS, bdtrc(errors - 1, sizes, np.minimum(expected / sizes, 1)), 1)
    return int(sizes[chances.argmin()]) if chances.min(initial=1) < _SURPRISE else 0
