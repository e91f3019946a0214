"""All that a campaign remembers besides its labels and its model. docs/formats.md describes the keys."""

from typing import Annotated, Any

import msgspec
import numpy as np

from jalbounds.certify.draws import Position
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require
from jalbounds.data.groups.partition import Groups

PURSE = 23 / 24
"""The share of δ that a new campaign has. The rest is for a later loop on an export of its table."""

FOR_OTHER_CLASSES = 0.05
"""An audit of the balanced error spends this share of its stake again, to bound the classes not yet seen."""

_FEWEST_AT_MOST, _ROWS_FOR_A_RATE, _ROWS_FOR_A_RARE_CLASS = 2000, 200, 50_000
_FEW_LABELS, _MOST_OF_THE_UNLABELLED = 40, 0.8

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
    met: bool
    """Whether it has met a goal, which may have been an easier one than its own."""


class Certified(_Entry):
    """An audit that met its goal and has since ended, with all that reading it again takes."""

    trial: Trial
    appraisal: Appraisal
    released: Position
    first: dict[int, Key | None]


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
    """One row from each of some groups, in random order, which audits go through.

    Till then no model sees any row of those groups, features included.
    """
    uniform: Position
    """How many of them were drawn from all groups alike. The rest are from those without a label."""
    given_share: Share
    """The share of groups that came with a label. Plans go by this, which the uniform rows did not shape."""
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
    certified: Certified | None
    notice: str | None
    """Why the last audit was given up."""
    classes: list[str] | None
    """The keys of all classes, if the user has stated them."""
    unseen: bool
    """Whether the user has stated that their own model never saw the table."""

    def __post_init__(self) -> None:
        require(len(set(self.reserve)) == len(self.reserve), "`reserve` names a row twice")
        reached = len(self.trial.predictions) if self.trial else 0
        require(self.released + reached <= len(self.reserve), "the audits go beyond `reserve`")
        require(self.uniform <= len(self.reserve), "`uniform` goes beyond `reserve`")
        if self.certified:
            then = self.certified.released + len(self.certified.trial.predictions)
            require(then <= self.released, "`certified` goes beyond `released`")
        if self.trial:
            require(self.appraisal is not None, "`trial` has no `appraisal`")
            require(self.purse + self.trial.stake <= 1 + 1e-9, "`purse` and `stake` come to more than δ")

    @classmethod
    def begin(
        cls,
        goal: Goal,
        labelled: np.ndarray,
        groups: Groups,
        delta: float,
        seed: int,
        *,
        after_picks: bool = False,
    ) -> "Course":
        """Draw the reserve from all groups alike, since those without a label may be the easy ones."""
        groups.check_enough()
        rate = goal.metric == "error" and goal.task != "regression"
        enough = max(_FEWEST_AT_MOST, int(_ROWS_FOR_A_RATE / goal.level)) if rate else _ROWS_FOR_A_RARE_CLASS
        # A label in the reserve does not train.
        many = labelled.sum() > _FEW_LABELS
        size = min(groups.count // (3 if many else 2), enough)
        # A stream of its own, since users shuffle and split their tables with the same small seeds.
        order = groups.draw(np.random.default_rng([seed, len(labelled), 1]))
        reserve, rest = order[:size], order[size:]
        share = float(labelled[rest].mean())
        if many and not after_picks:
            # The rows without a label must pass by themselves, so there must be enough of them.
            wanted = min(size, _MOST_OF_THE_UNLABELLED * (1 - share) * groups.count) - (1 - share) * size
            reserve = np.append(reserve, rest[~labelled[rest]][: int(max(wanted, 0))])
        return cls(
            goal=goal,
            delta=delta,
            seed=seed,
            reserve=reserve.tolist(),
            uniform=size,
            given_share=share,
            released=0,
            given=np.sort(reserve[labelled[reserve]]).tolist(),
            first={},
            after_picks=after_picks,
            asked=[],
            purse=PURSE,
            appraisal=None,
            trial=None,
            past=[],
            certified=None,
            notice=None,
            classes=None,
            unseen=False,
        )

    def expected_unlabelled(self, start: int) -> float:
        """About how many of the reserve's rows from this place on came without a label."""
        return (
            (1 - self.given_share) * max(self.uniform - start, 0)
            + len(self.reserve)
            - max(self.uniform, start)
        )

    def as_certified(self) -> "Course | None":
        """The course as it was when its last certified audit ended, with the goal of now."""
        if self.certified is None:
            return None
        then = msgspec.structs.asdict(self.certified)
        return msgspec.structs.replace(self, **then, purse=0.0, certified=None)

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


def upgrade_course(fields: dict[str, Any]) -> dict[str, Any]:
    """From the JSON of a course in record 3 or campaign file 1."""
    trial, purse = fields["trial"], fields["purse"]
    if trial and trial["goal"]["metric"] == "balanced-error":
        purse = max(purse - FOR_OTHER_CLASSES * trial["stake"], 0.0)
    return fields | {
        "uniform": len(fields["reserve"]),
        "given_share": len(fields["given"]) / max(len(fields["reserve"]), 1),
        "certified": None,
        "notice": None,
        "classes": None,
        "unseen": False,
        "purse": purse,
        "trial": trial and trial | {"met": False},
    }
