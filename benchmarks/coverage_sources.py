"""Coverage of `train_certified` with a source that misleads, for a model that can learn rows by heart.

A row is a side, 0 or 1, and a name. Its label is its side, except with a chance of `NOISE`.
"""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jalbounds as jb
from benchmarks.coverage_problems import Case, Outcome
from jalbounds.api.networks.source import SourceRows

NAMES, NOISE, POOL, SOURCE = 2**13, 0.25, 240, 160
REVERSED, SHUFFLED, SHARED = "reversed labels", "shuffled labels", "two thirds of the pool, with their labels"
BY_HEART = jb.Model(
    lambda key, features: {"side": jnp.zeros(2), "name": jnp.zeros(NAMES)},
    lambda params, x: 5 * params["side"][x[:, 0]] + 100 * params["name"][x[:, 1]],
)
EVERY_ROW = np.stack(np.meshgrid(range(2), range(NAMES)), -1).reshape(-1, 2)


def _sample(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.choice(EVERY_ROW, size)
    return x, x[:, 0] ^ (rng.random(size) < NOISE)


def misled(problem: str, trials: int, delta: float, *, audits_shared: bool = False) -> Outcome:
    """It gets half of the trials, as other whole runs do."""
    rng, found = np.random.default_rng(0), []
    blind = mock.patch.object(SourceRows, "shared_with", lambda *given: np.zeros(POOL, bool))
    options = {"budget": 100, "n_classes": 2, "delta": delta, "steps": 60, "batch_size": 32, "rounds": 1}
    for seed in range(trials // 2):
        (x, y), (old, labels) = _sample(POOL, rng), _sample(SOURCE, rng)
        sources = {
            REVERSED: (old, 1 - labels),
            SHUFFLED: (old, rng.permutation(labels)),
            SHARED: (x[:SOURCE], y[:SOURCE]),
        }
        with blind if audits_shared else contextlib.nullcontext():
            run = jb.train_certified(
                BY_HEART,
                x,
                y.__getitem__,
                key=jax.random.key(seed),
                source=sources[problem],
                groups=False,
                **options,
            )
        agrees = (BY_HEART.score(run.params, EVERY_ROW) > 0) == EVERY_ROW[:, 0]
        # The certificate leaves out the rows that the source holds.
        agrees = agrees[~np.isin(EVERY_ROW @ (NAMES, 1), sources[problem][0] @ (NAMES, 1))]
        found.append((run.bound.total, np.mean(np.where(agrees, NOISE, 1 - NOISE)), run.bound.risk))
    bound, truth, seen = np.array(found).T
    return Outcome(bound, truth, 0.5, run.bound.guarantee, seen)


CASES = [
    *(
        Case.of("train_certified with a source", problem, misled, problem)
        for problem in (REVERSED, SHUFFLED, SHARED)
    ),
    Case(
        "control: the source's rows certify",
        SHARED,
        lambda *given: misled(SHARED, *given, audits_shared=True),
        True,
    ),
]
