"""What every step of one run shares."""

import dataclasses
import zlib

import jax
import numpy as np

from jalbounds.api.networks.journal import Journal
from jalbounds.api.networks.labels import Labeller
from jalbounds.api.networks.rows import HostRows
from jalbounds.core.checks import require
from jalbounds.core.models.network import Network
from jalbounds.core.models.outputs import as_logits, for_each_class

_PROBES, _PROBED_ALONE = 32, 4
_outputs = jax.jit(Network.outputs)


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

    def outputs(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """What the model's `score` gives under `jit`, at the caller's matmul precision."""
        placed = self.pool.everywhere(network)
        return self.pool.map(lambda x: _outputs(placed, x), rows)

    def scores(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """`(rows, classes)` logits."""
        return np.asarray(as_logits(self.outputs(network, rows), network.probabilities))

    def probe(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """Outputs to compare. The logit of a probability near 1 would magnify their rounding."""
        return np.asarray(for_each_class(self.outputs(network, rows)))

    def check_rows_are_scored_alone(self, network: Network, rows: np.ndarray) -> None:
        """A score that reads its batch has no error rate of its own, and ties the rows' losses together."""
        rows = rows[:_PROBES]
        together = self.probe(network, rows)
        finite = np.isfinite(together).all(axis=1)
        require(finite.all(), f"the model's score is NaN or infinite on row {rows[finite.argmin()]}")
        # A block is filled up with copies of its rows.
        alone = np.array([self.probe(network, row[None])[0] for row in rows[:_PROBED_ALONE]])
        if not are_close(alone, together[:_PROBED_ALONE], 1e-3):
            raise ValueError(
                "the model's score of a row depends on the other rows of its batch, or on random numbers; "
                "score must draw nothing and use running statistics, and only train_function those of the "
                "batch"
            )


def are_close(scores: np.ndarray, others: np.ndarray, share: float) -> bool:
    """Entry by entry, so that one huge score, such as that of a masked class, hides nothing."""
    return np.allclose(scores, others, rtol=share, atol=share * np.median(np.abs(others)))
