"""What a loop remembers between commands. `schema` says under which keys."""

import dataclasses
import secrets
from dataclasses import field
from typing import Annotated, Literal

import msgspec
import numpy as np

from jalbounds.campaign.source import SourceSummary
from jalbounds.campaign.state import CampaignState
from jalbounds.certify.draws import Chance, Draws, Position
from jalbounds.certify.metrics import Positive, Scope
from jalbounds.core.checks import require
from jalbounds.core.tasks import TASKS
from jalbounds.data.groups.partition import Groups

Label = Annotated[str, msgspec.Meta(pattern=r"\S")]


@dataclasses.dataclass(frozen=True)
class StoredBatch:
    """Rows that `query` asked for together, to train on."""

    design: Literal["chosen", "adaptive", "sampled"]
    rows: list[Position]
    """In the order picked. A `sampled` batch is drawn with replacement, so it may repeat a row."""
    probability: Chance | None = None
    """Each row's chance in each draw of a `sampled` batch."""


@dataclasses.dataclass(frozen=True)
class StoredGroups:
    """The rows that belong together. The fields are those of `Groups`."""

    codes: list[Position]
    """Empty if each row stands alone."""
    basis: str
    stated: bool
    column: str | None
    drawn_by: list[Position] | None

    @classmethod
    def of(cls, groups: Groups) -> "StoredGroups":
        codes = groups.codes.tolist() if groups else []
        drawn_by = None if groups.drawn_by is None else groups.drawn_by.tolist()
        return cls(codes, groups.basis, groups.stated, groups.column, drawn_by)

    def read(self, rows: int) -> Groups:
        drawn_by = None if self.drawn_by is None else np.array(self.drawn_by)
        return Groups(np.array(self.codes or range(rows)), self.basis, self.stated, self.column, drawn_by)


@dataclasses.dataclass
class Record:
    """Everything about a loop except the table itself. The defaults are those of one that is to begin."""

    target: str
    rows: Position
    name: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{8}$")] = field(
        default_factory=lambda: secrets.token_hex(4)
    )
    """The loop's sheets carry it."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    sketches: dict[str, tuple[Positive, float, float]] = field(default_factory=dict)
    first_rows: Position | None = None
    """Once the table has grown: how many of its rows shape the features."""
    first_fingerprints: list[str] | None = None
    """Once it has changed: those that the keys of its sheets go by."""
    deleted: list[Position] | None = None
    """The rows that the table lacked when it was last read."""
    copied: str | None = None
    """A digest of the copy of the rows that lies beside the record."""

    # What the user has stated. Files are named from the table's folder.
    ignored: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """Columns of a model's predictions, which no sheet shows."""
    task: str | None = None
    goal: Positive | None = None
    metric: str | None = None
    """None until `next` has been run."""
    positive: str | None = None
    max_loss: Positive | None = None
    tolerance: Positive | None = None
    scope: Scope = "new"
    classes: list[str] | None = None
    distance: Literal["euclidean", "cosine"] = "euclidean"
    missing: list[str] | None = None
    """The marks for no label; None until the user has said."""
    worksheet: str | None = None
    encoder: str | None = None
    embeddings: str | None = None
    predictions: str | None = None
    unseen: str | None = None
    """A digest of the predictions whose model never saw the table."""
    source: str | None = None
    source_summary: SourceSummary | None = None
    """None until the source is first needed."""
    in_source: list[Position] | None = None
    """The rows that this source, or an earlier one, holds too."""
    groups: StoredGroups | None = None
    """None until they are first needed."""

    # What has been asked and answered.
    campaign: CampaignState = field(default_factory=lambda: CampaignState(by_hand=True))
    earlier_checks: Position = 0
    """How many checks had spent shares of δ before the campaign began."""
    batches: list[StoredBatch] = field(default_factory=list)
    labels: dict[int, Label] = field(default_factory=dict)
    """As they were typed."""
    skipped: list[Position] = field(default_factory=list)
    replaced: list[tuple[Position, Label]] = field(default_factory=list)
    """Labels that a correction took the place of."""
    by_value: list[Position] = field(default_factory=list)
    """The rows whose labels are known only as numbers: `1` for `01`, or `2.5` for `2,5 kg`."""
    thousands: bool | None = None
    """Whether `1,234` in the target column separates thousands. None leaves that to the other labels."""
    unsigned: list[Position] = field(default_factory=list)
    """The rows that may come back in a sheet that does not carry the loop's name."""

    def __post_init__(self) -> None:
        require(self.task in (None, *TASKS), f"`task` is {self.task!r}, which is none")
        named = {
            "labels": list(self.labels),
            "skipped": self.skipped,
            "replaced": [row for row, _ in self.replaced],
            "batches": [row for batch in self.batches for row in batch.rows],
            "by_value": self.by_value,
            "in_source": self.in_source or [],
            "deleted": self.deleted or [],
            "campaign": self.campaign.named_rows,
        }
        for key, rows in named.items():
            require(all(0 <= row < self.rows for row in rows), f"`{key}` names a row beyond `rows`")
        for codes in filter(None, (self.groups.codes, self.groups.drawn_by) if self.groups else ()):
            require(len(codes) == self.rows, "`groups` needs one entry for each row")
            require(max(codes) + 1 == len(set(codes)), "`groups` skips a number")

    @property
    def draws(self) -> Draws:
        """The rows of all batches."""
        sizes = [len(batch.rows) for batch in self.batches]
        first = self.batches[0].design if self.batches else ""
        rows = np.array([row for batch in self.batches for row in batch.rows], int)
        chances = np.repeat([batch.probability or np.nan for batch in self.batches], sizes)
        kind, rounds = "weighted" if first == "sampled" else first, np.repeat(np.arange(len(sizes)), sizes)
        return Draws(rows, chances, chances.min(initial=1.0), self.rows, rows[:0], kind, rounds)

    @property
    def checks(self) -> int:
        """For a loop on an export. A campaign after k checks may spend the shares of k + 1 more."""
        return 2 * self.earlier_checks + 1 if self.campaign.audits else self.earlier_checks
