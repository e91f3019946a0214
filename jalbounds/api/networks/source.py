"""A source for a network: its checked rows and labels, and the minibatches that mix them with the pool's."""

import dataclasses
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jalbounds.api.networks.rows import HostRows
from jalbounds.core.checks import require
from jalbounds.data.groups.overlap import in_source
from jalbounds.data.groups.partition import Groups
from jalbounds.data.source import source_labels, source_pair
from jalbounds.learning.adaptation import AdaptationBatch

_USUAL_WEIGHT, _LEAST_SHARE = 2.0, 0.25
"""A new label is drawn so many times as often as an old one. A minibatch's plan favours equal weights, so
more would raise its weight. The source gets at least this share, as do labels that contradict it."""


@dataclasses.dataclass(frozen=True)
class SourceRows:
    """The rows stay where they lie, as the pool's do."""

    host: HostRows
    rows: np.ndarray
    """The positions of those that have a label."""
    labels: np.ndarray

    @classmethod
    def of(cls, source: Any, pool: HostRows, classes: int) -> "SourceRows":
        x, y = source_pair(source)
        host = HostRows.of(np.asarray(x), pool.batch_size, pool.sharding, "the source")
        shapes = host.x.shape[1:], pool.x.shape[1:]
        require(
            shapes[0] == shapes[1], "the source's rows have shape {}, but those of x have {}".format(*shapes)
        )
        require(
            np.can_cast(host.x.dtype, pool.x.dtype, "same_kind") or pool.x.dtype.kind == "V",
            f"the source holds {host.x.dtype}, but x holds {pool.x.dtype}; convert them to one type",
        )
        labels = source_labels(y, len(host.x), np.nan)
        rows = np.flatnonzero(np.not_equal(labels, np.array(None)))
        strays = [label for label in dict.fromkeys(labels[rows].tolist()) if label not in range(classes)]
        require(
            not strays,
            lambda: (
                f"the source has the class {strays[0]!r}; with n_classes = {classes}, a class is a whole "
                f"number from 0 to {classes - 1}"
            ),
        )
        return cls(host, rows, labels[rows].astype(int))

    def identity(self) -> tuple:
        return (
            self.host.x.shape,
            self.host.checksum("the source"),
            zlib.crc32(np.append(self.rows, self.labels).tobytes()),
        )

    def shared_with(self, pool: HostRows, groups: Groups) -> np.ndarray:
        """A mask of the pool's rows that are in the source too, and of all others in their groups."""
        new, old = (one.x.reshape(len(one.x), -1) for one in (pool, self.host))
        return groups.with_any_of(np.flatnonzero(in_source(new, old, groups)))

    def minibatches(
        self,
        pool: HostRows,
        rows: np.ndarray,
        new: np.ndarray,
        labels: np.ndarray,
        contradicted: bool,
        seed: int,
        start: int,
        steps: int,
    ) -> Iterator[AdaptationBatch]:
        """Sites from the source and the `new` rows with their `labels`, and as many of the pool's `rows`."""
        size, share = pool.batch_size, _USUAL_WEIGHT * len(new) / (_USUAL_WEIGHT * len(new) + len(self.rows))
        count = min(len(new), math.ceil(size * np.clip(share, _LEAST_SHARE * contradicted, 1 - _LEAST_SHARE)))
        is_new = np.arange(size) < count
        copies = np.where(is_new, len(new) / max(count, 1), len(self.rows) / max(size - count, 1))
        is_new, copies = pool.everywhere((is_new, copies.astype(np.float32)))
        for step in range(start, steps):
            rng = np.random.default_rng([seed, step])
            own, old = (
                rng.choice(len(new), count, replace=False),
                rng.integers(len(self.rows), size=size - count),
            )
            parts = (
                pool.x[new[own]],
                self.host.x[self.rows[old]],
                pool.x[rows[rng.integers(len(rows), size=size)]],
            )
            x = pool.put(np.concatenate(parts, dtype=pool.x.dtype, casting="unsafe"))
            yield AdaptationBatch(x, np.append(labels[own], self.labels[old]), is_new, copies, step)
