"""All that a campaign remembers besides its labels and its models. Nothing here is changed in place."""

import dataclasses
import functools
from typing import Annotated

import msgspec
import numpy as np

from jalbounds.campaign.population import row_mask
from jalbounds.campaign.samples import AuditSample, Share
from jalbounds.certify.draws import Chance, Position
from jalbounds.certify.metrics import Goal, Positive
from jalbounds.core.checks import require
from jalbounds.data.digests import digest
from jalbounds.data.groups.partition import Groups

Key = str | float
"""A class's key, or a quantity."""

FOR_OTHER_CLASSES = 0.05
"""An audit of a mean over classes spends this part of its share again, to bound the classes not yet seen."""


def first_budget(earlier_checks: int = 0) -> float:
    """The share of δ that a campaign begins with. The rest is for later ones on exports of its table."""
    return 1 / (24 * (earlier_checks + 1)) if earlier_checks else 23 / 24


def model_key(identity: str, max_loss: float | None, tolerance: float | None = None) -> str:
    """How an audit tells its models apart. Another largest loss or tolerance makes another test of one."""
    return digest(identity, max_loss, *[tolerance] * bool(tolerance))


@dataclasses.dataclass(frozen=True)
class ModelEstimate:
    """What the training labels suggest about a model. None of it is a bound."""

    model: str
    """A digest of the model; empty if there is none yet."""
    basis: str
    """A digest of what it was trained on."""
    labels: Position
    classes: list[str]
    scale: Positive
    """The largest loss. Risks are shares of it."""
    risk: Share
    weight: float
    """The mean weight of a row in the metric."""
    needed: Share
    """The share of audit rows that would need a label."""
    doubted: list[Position]
    by_class: dict[str, tuple[float, float, float]] | None = None
    """As shares of all rows: those of the class that it gets right and wrong, and its false alarms."""
    confusions: list[tuple[str, str, float]] | None = None
    """The commonest errors, each as its true class, the predicted one, and its share of all rows."""


@dataclasses.dataclass(frozen=True)
class Reuse:
    """What lets an audit that the user began test one model after another on the same rows."""

    share: Share
    """The j-th model, from the second on, is tested with this share of δ over j·(j + 1)."""
    size: Annotated[int, msgspec.Meta(gt=0)] = 100
    """How many labels were asked for at first. The bets are sized for that many."""
    models: list[str] = dataclasses.field(default_factory=list)
    """The `model_key` of each, in order."""
    blind: list[str] = dataclasses.field(default_factory=list)
    """Digests of the user's own models that were shown before the audit had a label."""
    proved: dict[str, Share] = dataclasses.field(default_factory=dict)
    """By `model_key`, bounds that another test has proved from these labels, with a share of its own."""


@dataclasses.dataclass(frozen=True)
class AuditState:
    """The test of one model on the first rows of a sample."""

    goal: Goal
    estimate: ModelEstimate
    sample: AuditSample
    share: Chance
    """Of δ."""
    aim: Share
    expected: Share
    trust: Positive
    """What sizes the bets: the risk to certify, the risk expected, and how many rows that counts as."""
    counts_given: bool
    """Whether the sample's given labels may count, which they do not if the model may have learned them."""
    tests_unlabelled: bool
    """Whether the sample's other rows are enough for a test of their own."""
    reuse: Reuse | None = None
    reached: Position = 0
    predictions: list[Key] = dataclasses.field(default_factory=list)
    """One for each row reached, if there is a model."""
    met: bool = False
    """Whether it has met a goal, which may have been an easier one than its own."""

    def __post_init__(self) -> None:
        require(self.reached <= len(self.sample.rows), "an audit has `reached` beyond its sample")
        require(len(self.predictions) == self.reached * self.has_model, "an audit's `predictions` are wrong")

    @property
    def rows(self) -> list[int]:
        return self.sample.rows[: self.reached]

    @property
    def has_model(self) -> bool:
        return bool(self.estimate.model)

    @property
    def model_key(self) -> str:
        return model_key(self.estimate.model, self.goal.max_loss, self.goal.tolerance)

    @property
    def model_share(self) -> float:
        """The share of δ for the model under test."""
        place = 1 + self.reuse.models.index(self.model_key) if self.reuse and self.has_model else 1
        return self.reuse.share / (place * (place + 1)) if self.reuse and place > 1 else self.share

    @property
    def floor(self) -> float:
        """The lowest bound that it may state. An audit with a refund stops at its goal, where that is due."""
        return 0.0 if self.reuse else self.aim


@dataclasses.dataclass(frozen=True)
class TableAudit:
    """The test of how many filled labels are wrong or, in screening, how many positives are left."""

    goal: Goal
    model: str
    """A digest of the model that filled them in."""
    scale: Positive
    share: Chance
    """Of δ."""
    covers: Position
    """How many rows the table had when the audit began. No later one is ever drawn."""
    predictions: list[Key]
    doubts: list[Share]
    """For each of those rows: its filled label, and the loss expected of that. Screening has neither."""
    rows: list[Position] = dataclasses.field(default_factory=list)
    """Those that can no longer be drawn, in the order in which that came about."""
    chances: list[Share] = dataclasses.field(default_factory=list)
    bets: list[Share] = dataclasses.field(default_factory=list)
    aims: list[Position] = dataclasses.field(default_factory=list)
    """For each of the `rows`, as in `remainder_capital`. All are 0 for one that was not drawn at random."""
    given: Position = 0
    """How many of the first `rows` had an answer when the audit began."""
    trained: Position = 0
    """How many labels the model had that last set the `doubts`."""

    def __post_init__(self) -> None:
        filled = self.covers * (not self.goal.screens)
        require(len(self.predictions) == len(self.doubts) == filled, "an audit's `predictions` are wrong")
        require(len(set(self.rows)) == len(self.rows), "an audit's `rows` name a row twice")
        require(max(self.rows, default=-1) < self.covers, "an audit's `rows` go beyond what it `covers`")
        sound = [
            bet < chance or bet == chance == 0 for bet, chance in zip(self.bets, self.chances, strict=True)
        ]
        is_whole = len(sound) == len(self.aims) == len(self.rows)
        require(is_whole and all(sound), "an audit's `bets` and `aims` do not suit its `chances`")

    @property
    def drawn(self) -> list[int]:
        return [row for row, chance in zip(self.rows, self.chances, strict=True) if chance]


@dataclasses.dataclass(frozen=True)
class PastAudit:
    """What an audit saw before it ended, to correct later estimates by."""

    model: str
    labels: Position
    """How many training labels there were once its own had joined them."""
    losses: float
    expected: float
    """The sum of its weighted losses, and what the estimate had foretold."""


@dataclasses.dataclass(frozen=True)
class CampaignState:
    """A campaign's decisions so far."""

    goal: Goal = dataclasses.field(default_factory=Goal)
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.05
    seed: Position = 0
    by_hand: bool = False
    """Whether the user, and not the rule, says when an audit begins and ends."""
    classes: list[str] | None = None
    """The keys of all classes, if the user has stated them."""
    unseen: bool = False
    """Whether the user has stated that their own model never saw the table."""
    reserve: AuditSample = dataclasses.field(default_factory=AuditSample)
    """Until they are released, no model sees these rows or others of their groups, features included."""
    released: Position = 0
    """How many of them have gone over to training."""
    asked: list[Position] = dataclasses.field(default_factory=list)
    first_answers: dict[int, Key | None] = dataclasses.field(default_factory=dict)
    """For the rows of a sample. None is a skip."""
    budget: Share = dataclasses.field(default_factory=first_budget)
    """The error budget: the share of δ that no audit holds or has spent."""
    audits: Position = 0
    """How many have begun."""
    estimate: ModelEstimate | None = None
    audit: AuditState | None = None
    certified: AuditState | None = None
    """The last audit that met a goal, once it has ended."""
    table_audit: TableAudit | None = None
    """The running one, with the scope `table`."""
    past: list[PastAudit] = dataclasses.field(default_factory=list)
    progress: list[tuple[Position, float, str]] | None = None
    """For some of the models so far: the labels that trained it, its estimate, and what that is of."""
    notice: str | None = None
    """Why the last audit was given up."""

    def __post_init__(self) -> None:
        require(self.released <= len(self.reserve.rows), "`released` goes beyond `reserve`")
        held = sum(audit.share for audit in (self.audit, self.table_audit) if audit)
        require(self.budget + held <= 1 + 1e-9, "`budget` and the audit's `share` come to more than δ")

    @functools.cached_property
    def sample(self) -> AuditSample:
        """That of the running audit, or else what is left of the reserve."""
        return self.audit.sample if self.audit else self.reserve.after(self.released)

    @property
    def held(self) -> list[int]:
        """The reserve's rows that have not gone over to training."""
        return self.reserve.rows[self.released :]

    @property
    def audited(self) -> list[int]:
        return self.audit.rows if self.audit else []

    def withheld(self, groups: Groups) -> np.ndarray:
        """A mask of the rows whose labels may not train."""
        if not self.sample.is_late:
            return groups.kept_with(self.held)
        rows = np.setdiff1d(self.audited, self.sample.given).astype(int)
        return groups.with_any_of(rows) if self.sample.grouped_by else row_mask(rows, len(groups.codes))

    def basis(self, training: np.ndarray, labels: np.ndarray) -> str:
        """A digest of all that a model and its estimate depend on. By hand, the goal's level is no part."""
        goal = self.goal
        stated = (
            goal.metric_name,
            goal.positive,
            goal.task,
            goal.max_loss,
            None if self.by_hand else goal.level,
            *([goal.tolerance] if goal.tolerance else []),
            *([goal.scope] if goal.finishes_table else []),
        )
        return digest(training.tolist(), goal.keys(labels[training]).tolist(), stated, self.released)

    @property
    def named_rows(self) -> list[int]:
        samples = [self.reserve, *(audit.sample for audit in (self.audit, self.certified) if audit)]
        drawn = [row for sample in samples for row in sample.rows + sample.given]
        drawn += [self.table_audit.covers - 1] if self.table_audit else []
        return (
            drawn + self.asked + list(self.first_answers) + (self.estimate.doubted if self.estimate else [])
        )
