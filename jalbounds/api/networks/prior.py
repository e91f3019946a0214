"""Pick rows and train the prior's mean on them. Nothing here is given a row that certifies."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.api.networks.checkpoint import Stage, as_stage, restored
from jalbounds.api.networks.inspection import inspected, unsaturated
from jalbounds.api.networks.picks import pick
from jalbounds.api.networks.run import Run
from jalbounds.core.models.hypothesis import STATISTICS, Hypothesis
from jalbounds.core.models.network import Network
from jalbounds.learning.networks import Training, prior_step
from jalbounds.progress import progress

_LAST_ROUNDS_SHARE = 5
"""The last round trains this many times as long as each one before it."""
_STEPS_BETWEEN_CHECKS, _SECONDS_BETWEEN_SAVES = 50, 30.0
"""A check of the loss makes the host wait for the device."""
_ROWS_FOR_SPREAD = 1024

Optimizer: TypeAlias = optax.GradientTransformation | Callable[[int], optax.GradientTransformation]


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    """How the prior's mean is trained."""

    optimizer: Optimizer
    steps: int
    jitter: float


@dataclasses.dataclass(frozen=True)
class TrainedPrior:
    """The prior's mean, and the margins and errors of earlier rounds' networks on rows new to them."""

    network: Network
    margins: np.ndarray
    errors: np.ndarray


def default_steps(labels: int) -> int:
    """About 1,000 for 200 labels, and 5,000 for 5,000."""
    return 100 * math.ceil(0.7 * labels**0.5)


def first_network(run: Run, model: Hypothesis, rows: np.ndarray) -> Network:
    """The model before any training, tried in both modes on some of the prior's `rows`."""
    params = model.init(run.key("init"), run.pool.features)
    state = model.state_entries(params)
    if not run.checkpoint.once("layout", lambda: {"all state": True})["all state"]:
        state = tuple(name for name in state if name == STATISTICS)
    return inspected(run, Network.of(model, params, run.classes, state), rows)


def learn_prior(
    run: Run, network: Network, rows: np.ndarray, sizes: list[int], options: TrainingOptions, *, picked: bool
) -> TrainedPrior:
    """Label batches of these `sizes` from `rows`, and train after each. The first batch is random."""
    jitter = None
    if options.jitter:
        spread = run.pool.x[rows[:_ROWS_FOR_SPREAD]].std(axis=0, dtype=float)
        jitter = (options.jitter * spread).astype(np.float32)
    labelled, margins, errors = rows[: sizes[0]], [np.zeros(0)], [np.zeros(0, bool)]
    for number, size in enumerate([*sizes[1:], 0]):
        steps = -(-options.steps // _LAST_ROUNDS_SHARE) if size else options.steps
        network = _train(run, network, labelled, number, steps, _built(options.optimizer, steps), jitter)
        if size:
            name = f"picks {number}"
            next_batch = functools.partial(pick, run, network, rows, labelled, size, run.rng(name), picked)
            batch = run.checkpoint.once(name, next_batch)
            margins.append(batch["margins"])
            errors.append(batch["predicted"] != run.label(batch["rows"]))
            labelled = np.append(labelled, batch["rows"])
    # The later networks are more like the last.
    later = len(margins) // 2
    return TrainedPrior(network, np.concatenate(margins[later:]), np.concatenate(errors[later:]))


@functools.lru_cache(maxsize=8)
def _built(optimizer: Optimizer, steps: int) -> optax.GradientTransformation:
    """The same object for the same steps, which compiles once."""
    return optimizer(steps) if callable(optimizer) else optimizer


def _train(
    run: Run,
    network: Network,
    rows: np.ndarray,
    number: int,
    steps: int,
    optimizer: optax.GradientTransformation,
    jitter: np.ndarray | None,
) -> Network:
    """Round `number`, or what the checkpoint lacks of it. A later round's network stands in for it."""
    labels, saved, start = run.label(rows), run.checkpoint.get("training"), 0
    fresh = optimizer.init({"params": network.weights, "query": None})
    if saved is not None and saved["round"] >= number:
        network = _restored(saved, network)
        if saved["round"] > number or saved["done"]:
            return network
        # With another kind of optimiser than before, the round begins again.
        if (kept := restored("optimizer", saved, fresh)) is not None:
            fresh, start = kept, min(int(saved["step"]), steps - 1)
    elif network.probabilities_in_training:
        network = unsaturated(run, network, rows, labels)

    def save(now: Training, step: int) -> None:
        stage: Stage = {"round": number, "step": step, "done": step == steps}
        stage |= as_stage("network", (now.params, now.statistics))
        stage |= as_stage("optimizer", None if step == steps else now.optimizer_state)
        run.checkpoint.put("training", stage)

    name, last_save = f"training {number}", time.monotonic()
    state = Training(network.weights, None, fresh, network.statistics, jnp.zeros((), float))
    state, placed, key = *run.pool.everywhere((state, network)), run.key(name)
    with progress(f"Training on {len(rows)} labels", steps - start) as advance:
        seed = int(run.rng(name).integers(2**62))
        for batch in run.pool.minibatches(rows, labels, seed, start, steps):
            state, step = prior_step(key, state, batch, placed, jitter, optimizer), batch.step + 1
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
    return _restored(run.checkpoint.get("training") or {}, network)


def _is_finite(state: Training) -> bool:
    return all(np.isfinite(leaf).all() for leaf in as_stage("", state.params).values())


def _restored(saved: Stage, network: Network) -> Network:
    found = restored("network", saved, (network.weights, network.statistics))
    if found is None:
        raise ValueError("the checkpoint is of a network with other parameters; pass the model that it had")
    return dataclasses.replace(network, weights=found[0], statistics=found[1])
