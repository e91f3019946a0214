"""A partition of a table's rows into groups, which are independent of each other where rows are not."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from jalbounds.core.checks import require

FEWEST_GROUPS = 16
"""With fewer, even a flawless audit of half of them shows no more than that a model beats a coin."""
_MANY_REPEATS = 0.25

NO_GROUPS = 'pass groups=False or --group ""'


@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """Each row's group, numbered in the order of the groups' first rows."""

    codes: np.ndarray
    basis: str = ""
    """What the rows of one group have in common, in words. Empty if each row stands alone."""
    stated: bool = False
    """Whether the user named the groups. Otherwise they were found."""
    column: str | None = None
    """The column that names the groups, if one does. It says nothing of a new group, so it is no feature."""
    drawn_by: np.ndarray | None = None
    """If rows were set aside before these groups were known: the codes of those that it went by."""

    @classmethod
    def of(
        cls,
        keys: np.ndarray,
        basis: str,
        *,
        stated: bool = False,
        column: str | None = None,
        alone: np.ndarray | None = None,
    ) -> "Groups":
        """Rows with equal `keys` belong together, but for those in the mask `alone`."""
        if alone is not None:
            keys = np.where(alone, -1 - np.arange(len(keys)), np.unique(keys, return_inverse=True)[1])
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) == len(keys):
            return cls(np.arange(len(keys)), "", stated, column if stated else None)
        return cls(np.argsort(np.argsort(first))[codes], basis, stated, column)

    @classmethod
    def of_single_rows(cls, rows: int, *, stated: bool = False) -> "Groups":
        return cls(np.arange(rows), "", stated)

    def __bool__(self) -> bool:
        """Whether any two rows belong together."""
        return bool(self.basis)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def are_denied(self) -> bool:
        """Whether the user has stated that the rows are independent, copies or not."""
        return self.stated and not self and self.column is None

    @property
    def matter(self) -> bool:
        """Whether a bound on the table's own rows, which holds in any case, would miss the point."""
        return bool(self) and (self.stated or self.count < (1 - _MANY_REPEATS) * len(self.codes))

    def with_any_of(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """A mask of `rows` and of all others in their groups."""
        touched = np.zeros(self.count, bool)
        touched[self.codes[np.asarray(rows, int)]] = True
        return touched[self.codes]

    @property
    def split(self) -> bool:
        """Whether each group lies on one side only."""
        return self.drawn_by is None

    def kept_with(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """A mask of the rows that were set aside along with `rows`."""
        return (self if self.drawn_by is None else Groups(self.drawn_by)).with_any_of(rows)

    @property
    def countable(self) -> np.ndarray:
        """A mask of the rows that can count in an audit. If groups were not kept whole, single rows."""
        return np.ones(len(self.codes), bool) if self.split else self.sizes[self.codes] == 1

    def places(self, rng: np.random.Generator) -> np.ndarray:
        """Each row's place in a random order of its own group, from 0."""
        shuffled = rng.permutation(len(self.codes)) if self else np.arange(len(self.codes))
        order = shuffled[np.argsort(self.codes[shuffled], kind="stable")]
        places = np.empty(len(order), int)
        places[order] = np.arange(len(order)) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        return places

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One random row of each group, in random order. Large groups come no sooner than small ones."""
        return rng.permutation(np.flatnonzero(self.places(rng) == 0))

    def joined(self, other: "Groups") -> "Groups":
        """The finest groups that hold each of these and each of `other` whole."""
        if not (self and other):
            return self or other
        codes = components(self.count + other.count, self.codes, self.count + other.codes)[self.codes]
        # Where one of the two gives the result by itself, the other is not named.
        for one in (self, other):
            if one.count == codes.max() + 1:
                return one
        basis = self.basis if other.basis in self.basis else f"{self.basis}, or {other.basis}"
        return dataclasses.replace(Groups.of(codes, basis), column=self.column or other.column)

    def among(self, rows: np.ndarray) -> "Groups":
        """Those of a table that holds only these rows."""
        return Groups.of(self.codes[rows], self.basis, stated=self.stated, column=self.column)

    def found_late(self, drawn_by: np.ndarray | None = None) -> "Groups":
        """These groups, where rows were set aside by smaller ones: by default one by one."""
        drawn_by = np.arange(len(self.codes)) if drawn_by is None else drawn_by
        return dataclasses.replace(self, drawn_by=None if np.array_equal(drawn_by, self.codes) else drawn_by)

    def check_enough(self) -> None:
        """Refuse groups that are too few to certify anything."""
        require(
            not self or self.count >= FEWEST_GROUPS,
            f"{self}. That is too few to certify anything, since an audit takes one row from each group and "
            f"needs at least {FEWEST_GROUPS} groups. Bring more groups or, if the rows are independent, "
            f"{NO_GROUPS}",
        )

    def __str__(self) -> str:
        return f"the {len(self.codes):,} rows form {self.count:,} groups ({self.basis})"


def components(nodes: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each node's connected component, in the graph with these edges."""
    from scipy.sparse.csgraph import connected_components

    edges = scipy.sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(nodes, nodes))
    return connected_components(edges, directed=False)[1]
