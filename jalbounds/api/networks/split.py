"""Split the pool and the budget between the prior and the certificate. No label or feature is read."""

import dataclasses
import itertools
import math

import numpy as np

from jalbounds.core.checks import require
from jalbounds.core.queries.rule import LARGEST_BET
from jalbounds.data.groups.partition import Groups

# More certifying rows would hardly tighten the bound, since their labels are what limits it.
_MOST_ROWS_A_LABEL = 16


@dataclasses.dataclass(frozen=True)
class Split:
    """Two parts of the pool, each in random order, and the labels that each may take."""

    training: np.ndarray
    certifying: np.ndarray
    prior_labels: int
    certifying_labels: int

    @classmethod
    def of(
        cls,
        groups: Groups,
        shared: np.ndarray,
        budget: int,
        rng: np.random.Generator,
        *,
        all_asked: bool = False,
    ) -> "Split":
        """Each group that certifies gives one random row, and its other rows are not used at all.

        The rows in the mask `shared`, which a source holds too, do not certify. If the certifying rows are
        `all_asked`, there are only as many as their labels.
        """
        order, budget = groups.draw(rng), min(budget, len(groups.codes))
        order, free = order[np.argsort(shared[order], kind="stable")], int(np.sum(~shared[order]))
        labels = min(certifying_labels(budget), groups.count // 2, free)
        size = min(max(groups.count * labels // max(budget, 1), labels), _MOST_ROWS_A_LABEL * labels, free)
        size = labels if all_asked else size
        training = order[size:] if free == len(order) else rng.permutation(order[size:])
        if groups:
            training = rng.permutation(np.flatnonzero(groups.with_any_of(training)))
        return cls(training, order[:size], min(budget - labels, len(training)), labels)

    def batch_sizes(self, rounds: int, *, picked: bool) -> list[int]:
        """The prior's labels by round. Random picks take two, so that some errors are out of sample."""
        if not picked:
            return [self.prior_labels - (late := math.ceil(self.prior_labels / 8)), late]
        batches = np.array_split(range(self.prior_labels), min(rounds, self.prior_labels))
        return [len(batch) for batch in batches]


def check_budget(groups: Groups, shared: np.ndarray, budget: int, classes: int, delta: float) -> None:
    """Refuse a budget with which even a network that never errs would not be shown to beat chance."""
    groups.check_enough()
    rows, needed = groups.count, -math.log(delta) / (LARGEST_BET * (1 - 1 / classes))
    least = next(size for size in itertools.count(4) if certifying_labels(size) > needed)
    if min(rows, budget) < least:
        pool = f"a pool of {rows} {'groups' if groups else 'rows'}"
        what = f"a budget of {budget} labels" if budget < least else pool
        raise ValueError(
            f"{what} is too small to certify anything: at delta = {delta:g}, even a network that never errs "
            f"needs a budget of {least} to be shown better than a guess"
        )
    free = len(np.unique(groups.codes[~shared]))
    require(
        free > needed,
        f"{shared.sum():,} of the {len(shared):,} rows of x are copies or near copies of the source's, and "
        "cannot certify. Too few others are left; take those rows out of the source, or pass budget=0. "
        "If rows are equal only by chance, pass groups=False",
    )


def certifying_labels(budget: int) -> int:
    """Their share shrinks with the budget, since the bound's slack falls faster than the error does."""
    return min(budget // 2, round(budget**0.85))
