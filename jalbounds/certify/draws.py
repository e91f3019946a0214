"""The one record of which rows were asked for, and how."""

import dataclasses
import secrets
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jalbounds.certify.premises import DESIGNS
from jalbounds.certify.sentences import plain_fields
from jalbounds.core.checks import check_count, require

_FORMAT = 2

Position = Annotated[int, msgspec.Meta(ge=0)]
Chance = Annotated[float, msgspec.Meta(gt=0, le=1)]


def seed_or_fresh(seed: int | None) -> int:
    """With a fixed default, a model that learned one audit's labels would meet the same rows in the next."""
    if seed is None:
        return secrets.randbelow(2**31)
    check_count("seed", seed, 0)
    return int(seed)


class _Stored(msgspec.Struct):
    rows: Annotated[list[Position], msgspec.Meta(min_length=1)]
    probabilities: list[Chance]
    least_probability: Chance
    pool_size: Position
    used: list[Position]
    kind: Literal["uniform", "weighted", "set-aside"]
    groups: list[Position] | None
    seed: Position | None

    def __post_init__(self) -> None:
        require(len(self.probabilities) == len(self.rows), "`probabilities` needs one entry for each row")
        require(self.least_probability <= min(self.probabilities), "`least_probability` is not the least")
        require(max(self.rows + self.used) < self.pool_size, "`rows` or `used` go beyond `pool_size`")
        require(
            self.groups is None or len(self.groups) == self.pool_size, "`groups` needs an entry for each row"
        )
        listed = self.used + (list(set(self.rows)) if self.kind == "weighted" else self.rows)
        require(len(set(listed)) == len(listed), "`rows` and `used` name a row twice")


@dataclasses.dataclass(frozen=True)
class Draws:
    """Rows in the order asked for, each with its chance and its round."""

    rows: np.ndarray
    """Positions in the pool. Only a weighted draw repeats a row."""
    probabilities: np.ndarray
    """Each row's probability under the distribution drawn from; NaN if it was not drawn at random."""
    least_probability: float
    """The smallest probability of any row that could have been drawn."""
    pool_size: int
    used: np.ndarray
    """The sorted rows that were kept out of the draw."""
    kind: str
    """At random: `uniform`, `weighted` (with repeats) or `set-aside` (before any model). Else a design."""
    rounds: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """Counted from 0. None if all rows were asked for together."""
    groups: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """Each pool row's group, if one row was drawn from each of some groups."""

    def __post_init__(self) -> None:
        # A NumPy integer would pass its type on to an audit's figures, which must be plain for JSON.
        object.__setattr__(self, "pool_size", int(self.pool_size))

    @property
    def at_once(self) -> bool:
        return self.rounds is None or not self.rounds.any()

    @property
    def design(self) -> str:
        """That a second round was wanted at all, and its size, may depend on the first one's labels."""
        return "adaptive" if not self.at_once else self.kind if self.kind in DESIGNS else "sampled"

    @property
    def counts(self) -> np.ndarray:
        """How often each row of the pool was drawn."""
        return np.bincount(self.rows, minlength=self.pool_size)

    @property
    def unused(self) -> int:
        """How many rows, or groups, there were to draw from."""
        if self.groups is None:
            return self.pool_size - len(self.used)
        return len(np.setdiff1d(self.groups, self.groups[self.used]))

    @property
    def kept_out(self) -> np.ndarray:
        """The sorted rows that no model may learn from: those drawn, and all others in their groups."""
        if self.groups is None:
            return np.unique(self.rows)
        return np.flatnonzero(np.isin(self.groups, self.groups[self.rows]))

    def of_the_unused(self) -> "Draws":
        """The same draw, as from a pool that holds only what it was drawn from."""
        return dataclasses.replace(self, pool_size=self.unused, used=self.used[:0], groups=None)


@dataclasses.dataclass(frozen=True)
class AuditDraw(Draws):
    """Rows to label for an audit. Keep it: the bound needs their order and their probabilities."""

    seed: int | None = None
    """The one that was given or drawn. With it, a larger `size` extends this draw."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, which `from_dict` reads back."""
        fields = {name: np.asarray(value).tolist() for name, value in plain_fields(self).items()}
        return {"format": _FORMAT, **fields, "groups": np.asarray(self.groups).tolist()}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "AuditDraw":
        """Read what `to_dict` wrote. A key that is missing or wrong raises `ValueError`."""
        version = record.get("format")
        require(
            version in (1, _FORMAT), f"this draw has format {version}, and this jalbounds reads {_FORMAT}"
        )
        record = record | {"groups": None, "seed": None} if version == 1 else record
        plain = {key: np.asarray(value).tolist() for key, value in record.items()}
        try:
            stored = msgspec.convert(plain, _Stored)
        except msgspec.ValidationError as error:
            raise ValueError(f"this draw is damaged, so restore it from a backup: {error}") from None
        rows, used = np.array(stored.rows), np.array(stored.used, int)
        chances = np.array(stored.probabilities)
        groups = None if stored.groups is None else np.array(stored.groups)
        drawn = rows, chances, stored.least_probability, stored.pool_size, used, stored.kind
        return cls(*drawn, groups=groups, seed=stored.seed)
