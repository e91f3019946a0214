"""What every step of one run shares."""

import dataclasses
import zlib

import jax
import numpy as np

from jalbounds.checks import require
from jalbounds.models.network import Network
from jalbounds.networks.journal import Journal
from jalbounds.networks.labels import Labeller
from jalbounds.networks.rows import HostRows

_PROBES, _PROBED_ALONE = 32, 4
_scores = jax.jit(Network.scores)


@dataclasses.dataclass(frozen=True)
class Seeds:
    """A stream for each name, so that a stage draws the same whether or not others were resumed."""

    root: jax.Array

    def key(self, name: str) -> jax.Array:
        return jax.random.fold_in(self.root, np.uint32(zlib.crc32(name.encode())))

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key(name))))


@dataclasses.dataclass(frozen=True)
class Run:
    """The pool, the user's labels, the journal and the randomness."""

    pool: HostRows
    label: Labeller
    journal: Journal
    seeds: Seeds

    def scores(self, network: Network, rows: np.ndarray) -> np.ndarray:
        placed = self.pool.everywhere(network)
        return self.pool.map(lambda x: _scores(placed, x), rows)

    def check_rows_are_scored_alone(self, network: Network, rows: np.ndarray) -> None:
        """A score that reads its batch has no error rate of its own, and ties the rows' losses together."""
        rows = rows[:_PROBES]
        together = self.scores(network, rows)
        finite = np.isfinite(together).all(axis=1)
        require(finite.all(), f"the model's score is NaN or infinite on row {rows[finite.argmin()]}")
        # A block is filled up with copies of its rows.
        alone = np.array([self.scores(network, row[None])[0] for row in rows[:_PROBED_ALONE]])
        if not are_close(alone, together[:_PROBED_ALONE], 1e-3):
            raise ValueError(
                "the model's score of a row depends on the other rows of its batch; score must use running "
                "statistics, and only train_function those of the batch"
            )


def are_close(scores: np.ndarray, others: np.ndarray, share: float) -> bool:
    """Entry by entry, so that one huge score, such as that of a masked class, hides nothing."""
    return np.allclose(scores, others, rtol=share, atol=share * np.median(np.abs(others)))
