"""From the prior to the certified network: fix the rule, make the pass, descend the bound, and draw once."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks import guesses
from jalbounds.api.networks.journal import Stage, as_stage
from jalbounds.api.networks.prior import Learned
from jalbounds.api.networks.run import Run
from jalbounds.api.networks.scoring import conditions, confirm_probes, losses_in_pass
from jalbounds.api.networks.split import Split
from jalbounds.core.bounds.weighted import Pass
from jalbounds.core.checks import widen
from jalbounds.core.models.gibbs import gaussian_kl
from jalbounds.core.models.network import Network
from jalbounds.core.models.noisy import GaussianPrior
from jalbounds.core.optimize.descent import init
from jalbounds.core.pytrees import Params
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.learning.networks import Evidence, fit_rule, for_posterior, posterior_step
from jalbounds.progress import progress

_REFERENCE_ROWS, _PROBES = 4096, 8
_TRIAL_SCALE = 0.01
_WOBBLE = 0.02
"""By how much the prior's noise moves a lead, as a share of the mean lead."""
_POSTERIOR_EPOCHS, _FEWEST_POSTERIOR_STEPS, _MOST_POSTERIOR_STEPS = 16, 100, 400

_draw = jax.jit(GaussianPrior.draw)


def plan_pass(run: Run, learned: Learned, split: Split, delta: float, *, learned_chances: bool) -> Stage:
    """All that the theorem needs to be fixed beforehand, and then the coins. A resumed run keeps them."""
    network, probed = learned.network, split.training[:_PROBES]
    now = {"probes": run.probe(network, probed), **conditions(network)}
    stage = run.journal.once("pass", lambda: now | _fix_and_toss(run, learned, split, delta, learned_chances))
    confirm_probes(run, network, probed, stage)
    return stage


def _fix_and_toss(run: Run, learned: Learned, split: Split, delta: float, learned_chances: bool) -> Stage:
    # Rows that the network has not learned are like those that will certify. Any others are the next best.
    fresh = split.training[~np.isin(split.training, list(run.label.given))]
    reference = np.resize(fresh if len(fresh) >= split.certifying_labels else split.training, _REFERENCE_ROWS)
    network = learned.network
    scores = run.scores(network, reference)
    leads = guesses.leads(scores)

    def guess(of_rows: np.ndarray) -> np.ndarray:
        return guesses.guess_errors(guesses.in_units(of_rows, leads), learned.leads, learned.errors)

    usual, softness = guess(leads), _WOBBLE * (leads.mean() or 1.0)
    rule = fit_rule(usual, len(split.certifying), split.certifying_labels, delta, learned_chances)
    trial = prior_around(network, _TRIAL_SCALE)
    shaken = run.scores(
        network.with_weights(_draw(trial, run.seeds.key("trial"), trial.no_offset)[0]), reference
    )
    scale = _TRIAL_SCALE * softness / max(np.abs(guesses.leads(shaken) - leads).mean(), softness / 10)
    fixed = {"bet": rule.bet, "centre": usual.mean(), "scale": scale, "softness": softness}

    # Only now are the certifying rows read, each by itself.
    with progress(f"Scoring {len(split.certifying)} rows"):
        guessed = guess(guesses.leads(run.scores(network, split.certifying)))
    chances = np.asarray(rule(guessed))
    coins = run.seeds.rng("coins").random(len(chances)) < chances
    passed = np.cumsum(coins) - coins < split.certifying_labels
    return fixed | {"chances": chances, "guesses": guessed, "asked": coins & passed, "passed": passed}


def prior_around(network: Network, scale: float) -> GaussianPrior:
    """Each leaf's noise is `scale` times its root mean square."""
    sizes = jax.tree.map(lambda leaf: np.sqrt(np.mean(widen(np.asarray(leaf)) ** 2)), network.weights)
    return GaussianPrior(network.weights, jax.tree.map(lambda size: np.float32(scale * size), sizes))


def as_pass(stage: Stage) -> Pass:
    parts = stage["chances"], stage["asked"], stage["guesses"], stage["passed"], stage["bet"], stage["centre"]
    return Pass(*(jnp.asarray(part, float) for part in parts))


def draw_network(run: Run, network: Network, rows: np.ndarray, stage: Stage, delta: float) -> Stage:
    """Ask for the labels of the pass over `rows`, descend the bound, and draw the one network."""
    asked, prior = np.flatnonzero(stage["asked"]), prior_around(network, float(stage["scale"]))
    labels, offset = run.label(rows[asked]), prior.no_offset
    if len(asked):
        evidence = Evidence(network, prior, as_pass(stage), float(stage["softness"]), delta)
        offset = _posterior(run, evidence, rows[asked], labels)
    weights, log_ratio = _draw(prior, run.seeds.key("draw"), offset)
    drawn = {"log_ratio": log_ratio, "kl": gaussian_kl(offset), **conditions(network)}
    drawn["losses"] = losses_in_pass(run, network.with_weights(weights), rows, stage)
    return drawn | as_stage("weights", weights) | as_stage("offset", offset)


def mean_losses(
    run: Run, network: Network, rows: np.ndarray, stage: Stage, offset: Params, draws: int
) -> np.ndarray:
    """Over networks that are drawn afresh from the posterior."""
    prior, total = prior_around(network, float(stage["scale"])), np.zeros(len(rows))
    with progress(f"Scoring {draws} networks", draws) as advance:
        for key in jax.random.split(run.seeds.key("posterior draws"), draws):
            total += losses_in_pass(run, network.with_weights(_draw(prior, key, offset)[0]), rows, stage)
            advance()
    return total / draws


def _posterior(run: Run, evidence: Evidence, rows: np.ndarray, labels: np.ndarray) -> Params:
    steps = _POSTERIOR_EPOCHS * len(rows) // run.pool.batch_size
    steps = min(max(steps, _FEWEST_POSTERIOR_STEPS), _MOST_POSTERIOR_STEPS)
    key, seed = run.seeds.key("posterior"), int(run.seeds.rng("posterior batches").integers(2**62))
    state = init(key, evidence.prior.no_offset, NoQuery(), for_posterior(evidence.rows.stake))
    state, evidence = run.pool.everywhere((state, evidence))
    with progress("Descending the bound", steps) as advance:
        for batch in run.pool.minibatches(rows, labels, seed, 0, steps):
            state = posterior_step(key, state, batch, evidence)
            advance()
    offset = jax.device_get(state.params)
    # One row with a NaN score spoils the descent. The prior is a posterior too, and the labels are spent.
    return offset if np.isfinite(gaussian_kl(offset)) else evidence.prior.no_offset
