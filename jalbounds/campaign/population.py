"""What a campaign can ask labels for, and what its certificates are about."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jalbounds.campaign.source import CampaignSource
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.groups.partition import Groups


@dataclasses.dataclass(frozen=True, eq=False)
class Population:
    """The rest of a campaign knows a row only by its position here."""

    x: np.ndarray
    encoding: Encoding
    """What made the features `x`. No row that is set aside has shaped it."""
    groups: Groups
    dates: np.ndarray | None = None
    source: CampaignSource | None = None
    shared: Sequence[int] | None = None
    """The rows that a source holds too, even one that has been dropped. None if there never was one."""
    identifiers: dict[str, np.ndarray] | None = None
    """By column, a number for each row's cell. A row that joins later finds its group by these."""
    places: np.ndarray | None = None
    """Where each row stands in the user's file now, if that has changed. A row that was deleted has -1.

    It keeps its position and its label here, and is not asked for.
    """

    def named(self, rows: Sequence[int] | np.ndarray) -> list[int]:
        """The numbers by which the user knows those of `rows` that are present."""
        rows = np.asarray(rows, int)[self.present[np.asarray(rows, int)]]
        return (rows if self.places is None else self.places[rows]).tolist()

    @property
    def present(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.places is None else self.places >= 0

    @property
    def in_source(self) -> np.ndarray:
        """A mask of the `shared` rows and of all others in their groups."""
        return self.groups.with_any_of(self.shared or ())

    def __len__(self) -> int:
        return len(self.x)

    @property
    def room(self) -> int:
        """How many new rows can still be made, to train on."""
        return 0

    def features(self, rows: np.ndarray) -> np.ndarray:
        """Of distinct rows in their order. All of them are returned without a copy."""
        return self.x if len(rows) == len(self.x) else self.x[rows]


def row_mask(rows: list[int] | np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    mask[rows] = True
    return mask
