"""Random rows for audits: set aside before any model sees them, or drawn late for a finished model."""

import dataclasses
from typing import Annotated, Literal

import msgspec
import numpy as np

from jalbounds.certify.draws import Position
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require
from jalbounds.data.groups.partition import Groups

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

_FEW_LABELS, _MOST_OF_THE_UNLABELLED = 40, 0.8
_LATE_ROWS = 5000
"""A late sample has room for so many labels, besides those that are asked for at once."""


@dataclasses.dataclass(frozen=True)
class AuditSample:
    """Rows in the random order in which audits go through them."""

    rows: list[Position] = dataclasses.field(default_factory=list)
    uniform: Position = 0
    """How many of the first were drawn from all rows alike. The rest are from those without a label."""
    given: list[Position] = dataclasses.field(default_factory=list)
    """Those that had a label when they were drawn."""
    given_share: Share = 0.0
    """The share of such rows. Costs are planned by this, which the uniform rows did not shape."""
    drawn: Literal["first", "after picks", "late"] = "first"
    """Rows are set aside `first` or `after picks` that saw them. A `late` sample hides no row from models."""
    grouped_by: str = ""
    """For a late sample: in words, the groups of which it holds one row each."""
    trained: Position = 0
    """For a late sample: how many labels trained when it was drawn."""
    covers: tuple[Position, Position] | None = None
    """Once the table has grown: the first of the rows that it was drawn from, and the one after the last."""

    def __post_init__(self) -> None:
        require(len(set(self.rows)) == len(self.rows), "a sample's `rows` name a row twice")
        require(self.uniform <= len(self.rows), "a sample's `uniform` goes beyond its `rows`")

    @property
    def is_late(self) -> bool:
        return self.drawn == "late"

    def after(self, count: int) -> "AuditSample":
        """Without its first rows."""
        return dataclasses.replace(self, rows=self.rows[count:], uniform=max(self.uniform - count, 0))

    def expected_unlabelled(self, start: int = 0) -> float:
        """About how many rows from this place on came without a label."""
        uniform, others = max(self.uniform - start, 0), len(self.rows) - max(self.uniform, start)
        return (1 - self.given_share) * uniform + others


def set_aside(
    goal: Goal,
    labelled: np.ndarray,
    groups: Groups,
    seed: int,
    size: int | None = None,
    *,
    seen: bool = False,
) -> AuditSample:
    """One row from each of `size` groups, or of as many as the goal may need.

    They are drawn from all groups alike, since those without a label may be the easy ones. `seen` says that
    a picker has seen the rows.
    """
    # A label that is set aside does not train.
    many, is_planned = labelled.sum() > _FEW_LABELS, size is None
    if size is None:
        groups.check_enough()
        size = min(groups.count // (3 if many else 2), goal.metric.most_set_aside(goal.level))
    # A stream of its own, since users shuffle and split their tables with the same small seeds.
    order = groups.draw(np.random.default_rng([seed, len(labelled), 1]))
    rows, rest = order[:size], order[size:]
    share = float(labelled[rest].mean())
    if many and is_planned and not seen:
        # The rows without a label must pass by themselves, so there must be enough of them.
        wanted = min(size, _MOST_OF_THE_UNLABELLED * (1 - share) * groups.count) - (1 - share) * size
        rows = np.append(rows, rest[~labelled[rest]][: int(max(wanted, 0))])
    given = np.sort(rows[labelled[rows]]).tolist()
    return AuditSample(rows.tolist(), size, given, share, "after picks" if seen else "first")


def draw_late(
    answered: np.ndarray, trained: int, groups: Groups, size: int, rng: np.random.Generator
) -> AuditSample:
    """From the whole table, for a bound on its own rows; where groups matter, from those without a label."""
    if not groups.matter:
        return late_sample(rng.permutation(len(answered)), answered, trained, size)
    order = groups.draw(rng)
    rows = order[~groups.with_any_of(np.flatnonzero(answered))[order]].tolist()
    return AuditSample(rows, len(rows), drawn="late", grouped_by=groups.basis, trained=trained)


def late_sample(order: np.ndarray, answered: np.ndarray, trained: int, size: int) -> AuditSample:
    """The start of a random `order` of all rows. Those that are `answered` cost an audit nothing."""
    rows = order[np.cumsum(~answered[order]) <= size + _LATE_ROWS]
    given = np.sort(rows[answered[rows]]).tolist()
    return AuditSample(rows.tolist(), len(rows), given, float(answered.mean()), "late", trained=trained)
