"""Coverage of the weighted PAC-Bayes bound, and of `train_certified`, where every true risk is a finite sum.

The population is uniform over the points of `LINE`, and labels are noisy. A model has one score for each
point, so it can learn any sample by heart.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

import jalbounds as jb
from benchmarks.coverage_problems import LINE, ROWS, Case, Outcome, chance_of_one
from jalbounds.learning.networks import fit_rule

SAMPLED, LABELS, DRAWS = 800, 200, 10
PRIOR = jb.GaussianPrior(np.float32(20 * LINE), 1.0)
PREDICTED = {
    "label noise": np.float32(np.minimum(chance_of_one(LINE), 1 - chance_of_one(LINE))),
    "sure and wrong": np.float32(np.where(np.abs(LINE) > 0.6, 0.002, 0.2)),
}
PROBLEMS = {
    "label noise": chance_of_one(LINE),
    # The errors are where the predictions expect none, so the rows that have them are seldom asked for.
    "sure and wrong": np.where(np.abs(LINE) > 0.6, np.where(LINE > 0, 0.1, 0.9), LINE > 0),
}


def weighted(problem: str, form: str, pull: float, trials: int, delta: float, *, fault: str = "") -> Outcome:
    """The posterior moves each score by `pull` towards every label that the sample gave its point."""
    predicted = PREDICTED[problem]
    rule, ones = fit_rule(predicted, SAMPLED, LABELS, delta, True), jnp.asarray(PROBLEMS[problem])

    def trial(key: jax.Array) -> tuple[jb.Bound, jax.Array]:
        keys = jax.random.split(key, 4)
        points = jax.random.randint(keys[0], (SAMPLED,), 0, ROWS)
        y, guesses = jax.random.bernoulli(keys[1], ones[points]), jnp.asarray(predicted)[points]
        drawn = jax.random.bernoulli(keys[2], chances := rule(guesses))
        reached = jnp.cumsum(drawn) - drawn < LABELS
        asked, prior = drawn & reached, PRIOR
        offset = jnp.zeros(ROWS).at[points].add(pull * asked * (2 * y - 1))
        if fault == "the prior saw the rows":
            prior, offset = jb.GaussianPrior(prior.mean + offset, 1.0), prior.no_offset
        if fault == "no weights":
            # As if the rows that were asked for had been the whole pass.
            points, y, asked = (part[jnp.argsort(~asked, stable=True)] for part in (points, y, asked))
            chances, reached, guesses = jnp.full(SAMPLED, 0.999), asked, 0.0
        says_one = ndtr(prior.mean + offset)
        if form == "one draw":
            scores, log_ratio = prior.draw(keys[3], offset)
            says_one = seen = 1.0 * (scores > 0)
            options = {"log_ratio": log_ratio}
        elif form == "sampled mean":
            scores = jax.vmap(prior.draw, (0, None))(jax.random.split(keys[3], DRAWS), offset)[0]
            seen, options = (scores > 0).mean(0), {"kl": jb.gaussian_kl(offset), "posterior_draws": DRAWS}
        else:
            seen, options = says_one, {"kl": jb.gaussian_kl(offset)}
        losses = jnp.where(y, 1 - seen[points], seen[points])
        options |= {"guesses": guesses, "centre": predicted.mean(), "counts": reached, "delta": delta}
        bet = 0.3 if fault == "no weights" else rule.bet
        bound = jb.weighted_pac_bayes(losses, chances, asked, bet, design="coins", **options)
        return bound, jnp.mean(says_one * (1 - ones) + (1 - says_one) * ones)

    bounds, truth = jax.device_get(jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), trials)))
    return Outcome(np.asarray(bounds.total), truth, 1.0, bounds.guarantee, bounds.risk)


BY_HEART = jb.Model(
    lambda key, features: {"slope": 0.0, "own": jnp.zeros(ROWS)},
    lambda params, points: 10 * (params["slope"] * jnp.asarray(LINE)[points] + params["own"][points]),
)


def whole_runs(problem: str, trials: int, delta: float) -> Outcome:
    """`train_certified` itself, on a fresh pool each time. It gets half of the trials, and no slow picks."""
    ones, rng, found = PROBLEMS[problem], np.random.default_rng(0), []
    for seed in range(trials // 2):
        points = rng.integers(ROWS, size=1500)
        y = rng.random(len(points)) < ones[points]
        options = {"budget": 400, "n_classes": 2, "delta": delta, "steps": 100, "picks": "random"}
        run = jb.train_certified(BY_HEART, points, y.__getitem__, key=jax.random.key(seed), **options)
        says_one = np.asarray(BY_HEART.score(run.params, np.arange(ROWS)) > 0)
        found.append((run.bound.total, np.mean(np.where(says_one, 1 - ones, ones)), run.bound.risk))
    bound, truth, seen = np.array(found).T
    return Outcome(bound, truth, 0.5, run.bound.guarantee, seen)


CASES = [
    *(
        Case.of(f"weighted, {form}", f"{problem}, {posterior}", weighted, problem, form, pull)
        for form in ("one draw", "exact mean", "sampled mean")
        for problem, posterior, pull in (
            ("label noise", "the prior", 0.0),
            ("label noise", "fitted to the sample", 0.1),
            ("sure and wrong", "fitted to the sample", 0.1),
        )
    ),
    *(Case.of("train_certified", problem, whole_runs, problem) for problem in PROBLEMS),
    *(
        Case(
            f"control: {fault}",
            problem,
            functools.partial(weighted, problem, "one draw", pull, fault=fault),
            True,
        )
        for fault, problem, pull in (
            ("no weights", "sure and wrong", 0.0),
            ("the prior saw the rows", "label noise", 40.0),
        )
    ),
]
