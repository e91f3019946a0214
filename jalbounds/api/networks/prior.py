"""Pick rows and train the prior's mean on them. Nothing here is given a row that certifies."""

import dataclasses
import functools

import numpy as np

from jalbounds.api.networks.checkpoint import Stage
from jalbounds.api.networks.inspection import inspected, unsaturated
from jalbounds.api.networks.picks import by_the_local_bound, pick
from jalbounds.api.networks.run import Run
from jalbounds.api.networks.training import TrainingOptions, TrainingRound, built, train
from jalbounds.core.models.hypothesis import STATISTICS, Hypothesis
from jalbounds.core.models.network import Network
from jalbounds.learning.networks import prior_step

_LAST_ROUNDS_SHARE = 5
"""The last round trains this many times as long as each one before it."""


@dataclasses.dataclass(frozen=True)
class TrainedPrior:
    """The prior's mean, and the margins and errors of earlier rounds' networks on rows new to them."""

    network: Network
    margins: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, run: Run, network: Network, batches: list[Stage]) -> "TrainedPrior":
        """From what `pick` gave in each round. The later networks are more like the last."""
        later = batches[max((len(batches) - 1) // 2, 0) :]
        errors = [batch["predicted"] != run.label(batch["rows"]) for batch in later]
        margins = [batch["margins"] for batch in later]
        return cls(
            network, np.concatenate([np.zeros(0), *margins]), np.concatenate([np.zeros(0, bool), *errors])
        )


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
    labelled, batches, jitter = rows[: sizes[0]], [], options.noise(run, rows)
    for number, size in enumerate([*sizes[1:], 0]):
        steps = -(-options.steps // _LAST_ROUNDS_SHARE) if size else options.steps
        labels, optimizer = run.label(labelled), built(options.optimizer, steps)
        network = unsaturated(run, network, labelled, labels)
        minibatches = functools.partial(run.pool.minibatches, labelled, labels)
        step = functools.partial(
            prior_step, network=run.pool.everywhere(network), jitter=jitter, optimizer=optimizer
        )
        this = TrainingRound(number, len(labelled), steps, optimizer, minibatches, step)
        network = train(run, network, None, this, options.monitor)[0]
        if size:
            name, rng = f"picks {number}", run.rng(f"picks {number}")
            best = functools.partial(by_the_local_bound, run, network, labelled, rng) if picked else None
            batches.append(
                run.checkpoint.once(
                    name, functools.partial(pick, run, network, rows, labelled, size, rng, best)
                )
            )
            labelled = np.append(labelled, batches[-1]["rows"])
    return TrainedPrior.of(run, network, batches)
