"""The prior's next rows: those that the local bound picks in the network's features, by its doubts."""

import math
from typing import Any

import jax
import numpy as np

from jalbounds.api.networks import margins
from jalbounds.api.networks.checkpoint import Stage
from jalbounds.api.networks.run import Run
from jalbounds.api.select import select
from jalbounds.core.models.network import Network
from jalbounds.progress import progress

_MOST_SURVEYED, _SURVEYED_A_PICK = 2**16, 16
_DOUBTED_A_PICK, _FEWEST_DOUBTED = 4, 256
_MOST_SITES = 512


def pick(
    run: Run,
    network: Network,
    rows: np.ndarray,
    labelled: np.ndarray,
    size: int,
    rng: np.random.Generator,
    picked: bool,
) -> Stage:
    """`size` more of `rows`, with the network's margin on each and the class that it predicts.

    A few are random, to show how often the network errs where it is sure. Unless `picked`, all are.
    """
    with progress(f"Picking {size} rows"):
        most = max(_MOST_SURVEYED, _SURVEYED_A_PICK * size)
        surveyed = rng.permutation(np.setdiff1d(rows, labelled))[:most]
        scores = run.scores(network, surveyed)
        # A row that cannot be scored would look doubtful, and then spoil the training.
        if (finite := np.isfinite(scores).all(axis=1)).sum() >= size:
            surveyed, scores = surveyed[finite], scores[finite]
        gaps = margins.top_margins(scores)
        chosen = np.arange(math.isqrt(size) if picked and size < len(surveyed) else size)
        if wanted := size - len(chosen):
            doubted = len(chosen) + np.argsort(gaps[len(chosen) :], kind="stable")
            doubted = doubted[: max(_DOUBTED_A_PICK * wanted, _FEWEST_DOUBTED)]
            best = _by_the_local_bound(run, network, surveyed[doubted], labelled[-_MOST_SITES:], wanted, rng)
            chosen = np.append(chosen, doubted[best])
    relative = margins.relative_margins(gaps[chosen], gaps)
    return {"rows": surveyed[chosen], "margins": relative, "predicted": scores[chosen].argmax(axis=1)}


def _by_the_local_bound(
    run: Run, network: Network, candidates: np.ndarray, sites: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Positions in `candidates`, given the labelled `sites`."""
    placed = run.pool.everywhere(network)
    probabilities, features = run.pool.map(lambda x: _view(placed, x), np.append(candidates, sites))
    if not np.isfinite(features).all():
        raise ValueError(
            "training diverged: the network's scores or features are NaN or infinite on some rows"
        )
    y, seed = np.append(np.full(len(candidates), np.nan), run.label(sites)), int(rng.integers(2**32))
    options: dict[str, Any] = {"probabilities": probabilities, "standardise": False, "missing_label": np.nan}
    return select(features, y, size, seed=seed, **options).indices


@jax.jit
def _view(network: Network, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    scores, features = network.scores(x), network.model.embed_rows(network.params, x)
    features = jax.nn.log_softmax(scores) if features is None else features.reshape(len(x), -1)
    return jax.nn.softmax(scores), features.astype(scores.dtype)
