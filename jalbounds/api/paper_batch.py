"""A batch from the paper's own bound: ott-jax's transport and the Monte-Carlo Rademacher term."""

import jax
import numpy as np
import optax

from jalbounds.api.joint import joint
from jalbounds.api.labelled_pool import PAPER_SETTINGS, named_setting, within_range
from jalbounds.certify.certificate import Bound
from jalbounds.core.numerics import bucket
from jalbounds.data.arrays import some
from jalbounds.data.labels.targets import Targets

_STEPS, _CANDIDATES, _SAMPLED_ROWS, _MOST_ROWS = 30, 256, 512, 8192
_OPTIMIZER = optax.adam(0.2)


def paper_batch(
    x: np.ndarray, targets: Targets, open_: np.ndarray, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Bound, Bound]:
    """The rows, their scores, the soft query, and the objective at the start and with the batch."""
    kept = np.flatnonzero(targets.labelled | open_)
    points, y, labelled = x[kept], within_range(targets, None)["y"][kept], targets.labelled[kept]
    setting = named_setting(PAPER_SETTINGS[targets.task], targets, points)
    optimiser = joint(
        setting, _OPTIMIZER, size, shift="kantorovich", max_candidates=_CANDIDATES, max_rows=_SAMPLED_ROWS
    )
    # Columns of zeros change nothing, and let tables of other widths share what is compiled.
    data = np.pad(points, [(0, 0), (0, bucket(x.shape[1]) - x.shape[1])]), y, labelled
    state = optimiser.init(jax.random.key(seed), *data, max_labelled=bucket(int(labelled.sum()), 128))
    state, history = optimiser.run(state, *data, steps=_STEPS)
    batch, q = optimiser.round(state, *data), np.zeros(len(x))
    q[kept] = state.q
    rows = kept[np.asarray(batch.indices)]
    scores = _served(x, np.flatnonzero(targets.labelled), rows, np.random.default_rng(seed))
    order = np.argsort(-scores, kind="stable")
    before = jax.tree.map(lambda leaf: leaf[0] if np.ndim(leaf) else leaf, history)
    return rows[order], scores[order], q / q.sum(), before, batch.bound


def _served(x: np.ndarray, known: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share of the pool to which each new row is the nearest site."""
    from sklearn.metrics import pairwise_distances_argmin

    sample = x[some(np.arange(len(x)), _MOST_ROWS, rng)]
    nearest = pairwise_distances_argmin(sample, x[np.append(new, known)])
    return np.bincount(nearest, minlength=len(new))[: len(new)] / len(sample)
