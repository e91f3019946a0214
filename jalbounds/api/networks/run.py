"""What every stage of one run shares: the pool, the user's labels, the checkpoint and the randomness."""

import dataclasses
import numbers
import zlib
from collections.abc import Callable

import jax
import numpy as np

from jalbounds.api.networks.checkpoint import Checkpoint
from jalbounds.api.networks.rows import HostRows
from jalbounds.core.models.network import Network, as_logits
from jalbounds.core.pytrees import ArrayLike
from jalbounds.data.labels.targets import as_labels

_outputs = jax.jit(Network.outputs)


@dataclasses.dataclass(frozen=True)
class Run:
    """The only caller of the user's `oracle`."""

    pool: HostRows
    oracle: Callable[[np.ndarray], ArrayLike] | None
    classes: int
    checkpoint: Checkpoint
    root_key: jax.Array

    def key(self, name: str) -> jax.Array:
        """Each name has its own stream, so a stage draws the same whether or not others were resumed."""
        return jax.random.fold_in(self.root_key, np.uint32(zlib.crc32(name.encode())))

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key(name))))

    def outputs(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """What the model's `score` gives under `jit`, at the caller's matmul precision."""
        placed = self.pool.everywhere(network)
        return self.pool.map(lambda x: _outputs(placed, x), rows)

    def scores(self, network: Network, rows: np.ndarray) -> np.ndarray:
        """`(rows, classes)` logits."""
        return np.asarray(as_logits(self.outputs(network, rows), network.probabilities))

    @property
    def labels_given(self) -> dict[int, int]:
        """Each labelled row's class, in the order in which they came."""
        stage = self.checkpoint.get("labels")
        return dict(zip(stage["rows"].tolist(), stage["classes"].tolist(), strict=True)) if stage else {}

    def label(self, rows: np.ndarray) -> np.ndarray:
        """The classes of these rows. Only those that the checkpoint lacks are asked for."""
        if new := rows[~np.isin(rows, list(self.labels_given))].tolist():
            self._ask(new)
        given = self.labels_given
        return np.array([given[row] for row in rows.tolist()], int)

    def _ask(self, rows: list[int]) -> None:
        """Store the valid answers at once, even if others are not valid."""
        assert self.oracle
        answer = np.asarray(self.oracle(np.array(rows)), dtype=object)
        if answer.shape != (len(rows),):
            found = f"length {len(answer)}" if answer.ndim == 1 else f"shape {answer.shape}"
            raise ValueError(f"label must return one class for each of {len(rows)} rows, but gave {found}")
        answers = dict(zip(rows, as_labels(answer.tolist()).tolist(), strict=True))
        numeric = {row: one for row, one in answers.items() if isinstance(one, numbers.Real)}
        good = {row: int(float(one)) for row, one in numeric.items() if one in range(self.classes)}
        pairs = np.array(list((self.labels_given | good).items()), int).reshape(-1, 2)
        self.checkpoint.put("labels", {"rows": pairs[:, 0], "classes": pairs[:, 1]})
        if bad := [row for row in rows if row not in good]:
            raise ValueError(
                f"label gave the unknown class {answers[bad[0]]!r} for row {bad[0]}; with n_classes = "
                f"{self.classes}, a class is a whole number from 0 to {self.classes - 1}"
            )
