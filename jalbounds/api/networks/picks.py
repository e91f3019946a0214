"""The prior's next rows: those that a bound picks among the rows that the network doubts most."""

import math
from collections.abc import Callable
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
DOUBTED_A_PICK, _FEWEST_DOUBTED = 4, 256
_MOST_SITES = 512


def pick(
    run: Run,
    network: Network,
    rows: np.ndarray,
    labelled: np.ndarray,
    size: int,
    rng: np.random.Generator,
    best: Callable[[np.ndarray, int], np.ndarray] | None,
) -> Stage:
    """`size` more of `rows`, with the network's margin on each and the class that it predicts.

    `best` chooses so many from rows that are given, the most doubted first. A few are random, to show how
    often the network errs where it is sure. Without `best`, all are.
    """
    with progress(f"Picking {size} rows"):
        surveyed, scores = survey(run, network, rows, labelled, size, rng)
        gaps = margins.top_margins(scores)
        chosen = np.arange(math.isqrt(size) if best and size < len(surveyed) else size)
        if best and (wanted := size - len(chosen)):
            doubted = len(chosen) + np.argsort(gaps[len(chosen) :], kind="stable")
            chosen = np.append(chosen, doubted[best(surveyed[doubted], wanted)])
    relative = margins.relative_margins(gaps[chosen], gaps)
    return {"rows": surveyed[chosen], "margins": relative, "predicted": scores[chosen].argmax(axis=1)}


def survey(
    run: Run, network: Network, rows: np.ndarray, labelled: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the unlabelled `rows` to pick `size` from, in random order, and their scores."""
    surveyed = rng.permutation(np.setdiff1d(rows, labelled))[: max(_MOST_SURVEYED, _SURVEYED_A_PICK * size)]
    scores = run.scores(network, surveyed)
    # A row that cannot be scored would look doubtful, and then spoil the training.
    finite = np.isfinite(scores).all(axis=1)
    return (surveyed[finite], scores[finite]) if finite.sum() >= size else (surveyed, scores)


def by_the_local_bound(
    run: Run, network: Network, labelled: np.ndarray, rng: np.random.Generator, doubted: np.ndarray, size: int
) -> np.ndarray:
    """Positions in `doubted`, by `select` in the network's features."""
    candidates, sites = doubted[: max(DOUBTED_A_PICK * size, _FEWEST_DOUBTED)], labelled[-_MOST_SITES:]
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
