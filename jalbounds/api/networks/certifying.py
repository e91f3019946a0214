"""From the prior to the certified network: fix the design, ask for labels, descend the bound, draw once."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks.checkpoint import Stage, as_stage
from jalbounds.api.networks.margins import error_probabilities, relative_margins, top_margins
from jalbounds.api.networks.prior import TrainedPrior
from jalbounds.api.networks.run import Run
from jalbounds.api.networks.scoring import conditions, confirm_probes, probe, zero_one_losses
from jalbounds.api.networks.split import Split
from jalbounds.core.bounds.weighted import PoissonSample
from jalbounds.core.checks import widen
from jalbounds.core.models.gibbs import gaussian_kl
from jalbounds.core.models.network import Network
from jalbounds.core.models.noisy import GaussianPrior
from jalbounds.core.pytrees import Params
from jalbounds.learning.networks import PosteriorProblem, fit_rule, posterior_step
from jalbounds.progress import progress

_REFERENCE_ROWS, _PROBES = 4096, 8
_TRIAL_SCALE = 0.01
_MARGIN_NOISE = 0.02
"""By how much the prior's noise moves a margin, as a share of the mean margin."""
_POSTERIOR_EPOCHS, _FEWEST_POSTERIOR_STEPS, _MOST_POSTERIOR_STEPS = 16, 100, 400

_draw = jax.jit(GaussianPrior.draw)


def sampling_design(run: Run, prior: TrainedPrior, split: Split, delta: float, chances: str) -> Stage:
    """All that the theorem needs fixed beforehand, and which rows are asked for. A resumed run keeps both."""
    network, probed = prior.network, split.training[:_PROBES]
    now = {"probes": probe(run, network, probed), **conditions(network)}

    def new() -> Stage:
        if chances == "exact":
            return _every_row(len(split.certifying))
        return _new_design(run, prior, split, delta, chances == "learned")

    design = run.checkpoint.once("design", lambda: now | new())
    confirm_probes(run, network, probed, design)
    return design


def _every_row(rows: int) -> Stage:
    every = np.ones(rows, bool)
    unused = {"bet": 0.5, "centre": 0.0, "predicted_losses": np.zeros(rows)}
    return {"chances": np.ones(rows), "asked": every, "reached": every, **unused}


def _new_design(run: Run, prior: TrainedPrior, split: Split, delta: float, learned: bool) -> Stage:
    # Rows that the network was not trained on are most like those that will certify.
    fresh = split.training[~np.isin(split.training, list(run.labels_given))]
    reference = np.resize(fresh if len(fresh) >= split.certifying_labels else split.training, _REFERENCE_ROWS)
    margins = top_margins(run.scores(network := prior.network, reference))

    def predict_losses(of_rows: np.ndarray) -> np.ndarray:
        return error_probabilities(relative_margins(of_rows, margins), prior.margins, prior.errors)

    usual, softness = predict_losses(margins), _MARGIN_NOISE * (margins.mean() or 1.0)
    rule = fit_rule(usual, len(split.certifying), split.certifying_labels, delta, learned)
    trial = prior_around(network, _TRIAL_SCALE)
    noisy = network.with_weights(_draw(trial, run.key("trial"), trial.no_offset)[0])
    moved = np.abs(top_margins(run.scores(noisy, reference)) - margins).mean()
    scale = _TRIAL_SCALE * softness / max(moved, softness / 10)
    fixed = {"bet": rule.bet, "centre": usual.mean(), "scale": scale, "softness": softness}

    # Only now are the certifying rows read, each by itself.
    with progress(f"Scoring {len(split.certifying)} rows"):
        predicted = predict_losses(top_margins(run.scores(network, split.certifying)))
    chances = np.asarray(rule(predicted))
    drawn = run.rng("coins").random(len(chances)) < chances
    reached = np.cumsum(drawn) - drawn < split.certifying_labels
    return fixed | dict(chances=chances, predicted_losses=predicted, asked=drawn & reached, reached=reached)


def prior_around(network: Network, scale: float) -> GaussianPrior:
    """Each leaf's noise is `scale` times its root mean square."""
    sizes = jax.tree.map(lambda leaf: np.sqrt(np.mean(widen(np.asarray(leaf)) ** 2)), network.weights)
    return GaussianPrior(network.weights, jax.tree.map(lambda size: np.float32(float(scale) * size), sizes))


def draw_network(run: Run, network: Network, rows: np.ndarray, design: Stage, delta: float) -> Stage:
    """Ask for the labels that the design drew from `rows`, descend the bound, and draw the one network."""
    asked, prior = design["asked"], prior_around(network, design["scale"])
    offset = prior.no_offset
    if asked.any():
        parts = "chances", "asked", "predicted_losses", "reached", "bet", "centre"
        sample = PoissonSample(*(jnp.asarray(design[name], float) for name in parts))
        problem = PosteriorProblem(network, prior, sample, float(design["softness"]), delta)
        offset = _posterior(run, problem, rows[asked])
    weights, log_ratio = _draw(prior, run.key("draw"), offset)
    drawn = {"log_ratio": log_ratio, "kl": gaussian_kl(offset), **conditions(network)}
    drawn["losses"] = zero_one_losses(run, network.with_weights(weights), rows, asked)
    return drawn | as_stage("weights", weights) | as_stage("offset", offset)


def keep_network(run: Run, network: Network, rows: np.ndarray, design: Stage) -> Stage:
    """As `draw_network`, for a posterior that is the prior's mean itself."""
    losses = zero_one_losses(run, network, rows, design["asked"])
    return {
        "log_ratio": 0.0,
        "kl": 0.0,
        "losses": losses,
        **conditions(network),
        **as_stage("weights", network.weights),
    }


def mean_losses(
    run: Run, network: Network, rows: np.ndarray, design: Stage, offset: Params, draws: int
) -> np.ndarray:
    """Each row's mean loss over so many networks, which are drawn afresh from the posterior."""
    prior, total = prior_around(network, design["scale"]), np.zeros(len(rows))
    with progress(f"Scoring {draws} networks", draws) as advance:
        for key in jax.random.split(run.key("posterior draws"), draws):
            drawn = network.with_weights(_draw(prior, key, offset)[0])
            total += zero_one_losses(run, drawn, rows, design["asked"])
            advance()
    return total / draws


def _posterior(run: Run, problem: PosteriorProblem, rows: np.ndarray) -> Params:
    labels, steps = run.label(rows), _POSTERIOR_EPOCHS * len(rows) // run.pool.batch_size
    steps = min(max(steps, _FEWEST_POSTERIOR_STEPS), _MOST_POSTERIOR_STEPS)
    key, seed = run.key("posterior"), int(run.rng("posterior batches").integers(2**62))
    state, problem = run.pool.everywhere((problem.init(key), problem))
    with progress("Descending the bound", steps) as advance:
        for batch in run.pool.minibatches(rows, labels, seed, 0, steps):
            state = posterior_step(key, state, batch, problem)
            advance()
    offset = jax.device_get(state.params)
    # One row with a NaN score spoils the descent. The labels are spent by now, so fall back on the prior.
    return offset if np.isfinite(gaussian_kl(offset)) else problem.prior.no_offset
