"""One round of a network's training: its steps, its checks and its place in the checkpoint."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.api.networks.checkpoint import Stage, as_stage, restored
from jalbounds.api.networks.run import Run
from jalbounds.core.models.network import Network
from jalbounds.core.pytrees import Params, Tree
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.networks import Training
from jalbounds.progress import progress

_STEPS_BETWEEN_CHECKS, _SECONDS_BETWEEN_SAVES = 50, 30.0
"""A check of the loss makes the host wait for the device."""
_ROWS_FOR_SPREAD = 1024

Optimizer: TypeAlias = optax.GradientTransformation | Callable[[int], optax.GradientTransformation]
Monitor: TypeAlias = Callable[[int, Params, Terms], object]


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """How the prior's mean is trained."""

    optimizer: Optimizer
    steps: int
    jitter: float
    monitor: Monitor | None

    def noise(self, run: Run, rows: np.ndarray) -> np.ndarray | None:
        """The jitter's standard deviation for each value of a row."""
        if not self.jitter:
            return None
        return (self.jitter * run.pool.x[rows[:_ROWS_FOR_SPREAD]].std(axis=0, dtype=float)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class TrainingRound:
    """What one round descends."""

    number: int
    labels: int
    steps: int
    optimizer: optax.GradientTransformation
    batches: Callable[[int, int, int], Iterator[Any]]
    """From a seed, the first step and the number of steps."""
    step: Callable[[jax.Array, Training, Any], tuple[Training, Terms]]


def default_steps(labels: int) -> int:
    """About 1,000 for 200 labels, and 5,000 for 5,000."""
    return 100 * math.ceil(0.7 * labels**0.5)


@functools.lru_cache(maxsize=8)
def built(optimizer: Optimizer, steps: int) -> optax.GradientTransformation:
    """The same object for the same steps, which compiles once."""
    return optimizer(steps) if callable(optimizer) else optimizer


def train(
    run: Run, network: Network, logits: Tree, this: TrainingRound, monitor: Monitor | None
) -> tuple[Network, Tree]:
    """The network and the query after `this` round, or what the checkpoint lacks of it.

    A later round's result stands in for it.
    """
    saved, start, steps = run.checkpoint.get("training"), 0, this.steps
    fresh = this.optimizer.init({"params": network.weights, "query": logits})
    if saved is not None and saved["round"] >= this.number:
        network, logits = _restored(saved, network, logits)
        if saved["round"] > this.number or saved["done"]:
            return network, logits
        # With another kind of optimiser than before, the round begins again.
        if (kept := restored("optimizer", saved, fresh)) is not None:
            fresh, start = kept, min(int(saved["step"]), steps - 1)

    def save(now: Training, step: int) -> None:
        stage: Stage = {"round": this.number, "step": step, "done": step == steps}
        stage |= as_stage("network", (now.params, now.statistics))
        stage |= {f"query {name}": value for name, value in (now.logits or {}).items()}
        stage |= as_stage("optimizer", None if step == steps else now.optimizer_state)
        run.checkpoint.put("training", stage)

    name, last_save = f"training {this.number}", time.monotonic()
    state = run.pool.everywhere(
        Training(network.weights, logits, fresh, network.statistics, jnp.zeros((), float))
    )
    key, seed = run.key(name), int(run.rng(name).integers(2**62))
    with progress(f"Training on {this.labels} labels", steps - start) as advance:
        for batch in this.batches(seed, start, steps):
            (state, terms), step = this.step(key, state, batch), batch.step + 1
            advance()
            if step % _STEPS_BETWEEN_CHECKS and step < steps:
                continue
            if not np.isfinite(state.loss) or (step == steps and not _is_finite(state)):
                run.checkpoint.put("training", None)
                raise ValueError(
                    f"training diverged: the loss turned NaN or infinite by step {step}; "
                    "lower the optimizer's learning rate, or scale the rows"
                )
            if step == steps or time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                save(state, step)
                last_save = time.monotonic()
            if monitor:
                now = dataclasses.replace(network, weights=state.params, statistics=state.statistics)
                monitor(this.labels, now.params, terms)
    return _restored(run.checkpoint.get("training") or {}, network, logits)


def _is_finite(state: Training) -> bool:
    return all(np.isfinite(leaf).all() for leaf in as_stage("", state.params).values())


def _restored(saved: Stage, network: Network, logits: Tree) -> tuple[Network, Tree]:
    found = restored("network", saved, (network.weights, network.statistics))
    if found is None:
        raise ValueError("the checkpoint is of a network with other parameters; pass the model that it had")
    stored = {name: saved[f"query {name}"] for name in logits or ()}
    # A later round may have had no candidates. This one's picks are then stored too.
    logits = logits and {
        name: jnp.asarray(stored[name], float) if stored[name].shape == one.shape else one
        for name, one in logits.items()
    }
    return dataclasses.replace(network, weights=found[0], statistics=found[1]), logits
