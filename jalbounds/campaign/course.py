"""All that a campaign remembers besides its labels and its model. docs/formats.md describes the keys."""

from typing import Annotated

import msgspec
import numpy as np

from jalbounds.certify.draws import Position
from jalbounds.certify.metrics import Goal
from jalbounds.checks import require

PURSE = 23 / 24
"""The share of δ that a new campaign has. The rest is for a later loop on an export of its table."""

_FEWEST_AT_MOST, _ROWS_FOR_A_RATE, _ROWS_FOR_A_RARE_CLASS = 2000, 200, 50_000
_FEW_LABELS = 40

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Key = str | float
"""A class's key, or a quantity."""


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    """No field has a default, so that a key which is lost is noticed."""


class Appraisal(_Entry):
    """A model, and what its training labels suggest about the goal. None of it is a bound."""

    model: str
    """A digest of the model itself."""
    basis: str
    """A digest of the labels that it learned."""
    labels: Position
    classes: list[str]
    scale: Annotated[float, msgspec.Meta(gt=0)]
    """The largest loss."""
    risk: Share
    weight: float
    """The mean weight of a row in the metric."""
    asked: Share
    """The share of audit rows that would need a label."""
    doubted: list[Position]


class Trial(_Entry):
    """The audit of the model in `Course.appraisal`, on the reserve's rows from `Course.released` on."""

    goal: Goal
    stake: Annotated[float, msgspec.Meta(gt=0, le=1)]
    """As a share of δ."""
    expected: Share
    trust: Annotated[float, msgspec.Meta(gt=0)]
    """The risk that the first bets are sized for, and the weight of rows that it counts as."""
    predictions: list[Key]
    """One for each row reached."""
    trusts_given: bool
    """Whether the labels that the reserve had from the start were unknown to the model."""


class PastTrial(_Entry):
    """What an audit that was given up saw, to correct later estimates by."""

    model: str
    labels: Position
    """How many training labels there were once its own had joined them."""
    losses: float
    expected: float
    """The sum of its weighted losses, and what the appraisal had foretold."""


class Course(_Entry):
    """A campaign's decisions so far."""

    goal: Goal
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    seed: Position
    reserve: list[Position]
    """Rows in random order, which audits go through. Till then no model sees them, features included."""
    released: Position
    """How many of them have gone over to training."""
    given: list[Position]
    """Those of them that had a label from the start."""
    first: dict[int, Key | None]
    """Each answer on a row that is still held, as it was first given. None is a skip."""
    after_picks: bool
    """Whether a picker saw the reserve's rows before they were set aside."""
    asked: list[Position]
    purse: Share
    """The share of δ that no audit holds or has lost."""
    appraisal: Appraisal | None
    trial: Trial | None
    past: list[PastTrial]

    def __post_init__(self) -> None:
        require(len(set(self.reserve)) == len(self.reserve), "`reserve` names a row twice")
        reached = len(self.trial.predictions) if self.trial else 0
        require(self.released + reached <= len(self.reserve), "the audits go beyond `reserve`")
        if self.trial:
            require(self.appraisal is not None, "`trial` has no `appraisal`")
            require(self.purse + self.trial.stake <= 1 + 1e-9, "`purse` and `stake` come to more than δ")

    @classmethod
    def begin(cls, goal: Goal, labelled: np.ndarray, delta: float, seed: int) -> "Course":
        """Draw the reserve from all rows alike, since those without a label may be the easy ones."""
        rate = goal.metric == "error" and goal.task != "regression"
        enough = max(_FEWEST_AT_MOST, int(_ROWS_FOR_A_RATE / goal.level)) if rate else _ROWS_FOR_A_RARE_CLASS
        # A label in the reserve does not train.
        size = min(len(labelled) // (3 if labelled.sum() > _FEW_LABELS else 2), enough)
        # A stream of its own, since users shuffle and split their tables with the same small seeds.
        reserve = np.random.default_rng([seed, len(labelled), 1]).permutation(len(labelled))[:size]
        given = np.sort(reserve[labelled[reserve]]).tolist()
        return cls(goal, delta, seed, reserve.tolist(), 0, given, {}, False, [], PURSE, None, None, [])

    @property
    def named_rows(self) -> list[int]:
        return (
            self.reserve
            + self.given
            + self.asked
            + list(self.first)
            + (self.appraisal.doubted if self.appraisal else [])
        )

    @property
    def held(self) -> list[int]:
        """The reserve's rows that have not gone over to training."""
        return self.reserve[self.released :]

    @property
    def audited(self) -> list[int]:
        """The rows that the running audit has reached."""
        return self.held[: len(self.trial.predictions)] if self.trial else []
