"""Coverage of PAC-Bayes, of audits, and of the forms that `evaluate` builds from them."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from scipy.special import ndtr

from benchmarks.coverage_problems import LINE, ROWS, TABLES, Case, Outcome, chance_of_one, is_classes
from jalbounds.api.audit import audit, draw_audit
from jalbounds.api.evaluate import evaluate
from jalbounds.api.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.core.bounds.audit import audit_bound

# Posterior means (weight, bias). The first is the prior's, which leaves the bound no slack for KL.
POSTERIORS = np.array([6.0, 0.0]) + np.vstack([np.zeros(2), np.random.default_rng(1).normal(size=(19, 2))])
KL = np.sum((POSTERIORS - POSTERIORS[0]) ** 2, axis=1) / 2


def margins(x: np.ndarray) -> np.ndarray:
    return (POSTERIORS[:, :1] * x + POSTERIORS[:, 1:]) / np.hypot(x, 1)


def closest_call(bounds: Any, truth: np.ndarray) -> Outcome:
    """In each trial, the posterior and the moment at which the bound is nearest to failing."""
    totals = np.asarray(bounds.total)
    truth = np.broadcast_to(truth, totals.shape).reshape(len(totals), -1)
    totals = totals.reshape(len(totals), -1)
    worst = np.arange(len(totals)), (totals - truth).argmin(axis=1)
    return Outcome(
        totals[worst],
        truth[worst],
        float(bounds.trivial.max()),
        bounds.guarantee,
        np.reshape(bounds.risk, totals.shape)[worst],
    )


def iid_pac_bayes(table: str, trials: int, delta: float, *, vote: bool = False) -> Outcome:
    x, y = TABLES[table]
    signed = margins(x) * (2 * y - 1)
    counts = np.random.default_rng(0).multinomial(300, np.full(ROWS, 1 / ROWS), size=trials)

    def bound_of(risk: jax.Array, kl: jax.Array, dissent: jax.Array) -> Any:
        randomised = pac_bayes(risk, kl, 300, design="sampled", delta=delta)
        return majority_vote(randomised, dissent) if vote else randomised

    every = jax.jit(jax.vmap(jax.vmap(bound_of), (0, None, None)))
    bounds = every(counts @ ndtr(-signed).T / 300, KL, ndtr(-np.abs(signed)))
    return closest_call(bounds, ((signed <= 0) if vote else ndtr(-signed)).mean(axis=1))


def hostile_pac_bayes(trials: int, delta: float) -> Outcome:
    """Fresh noisy labels, draws that shun the rows where losses were seen, and a look after every draw."""
    rng, steps, most = np.random.default_rng(0), 400, 2.0
    if_one, chance = ndtr(-margins(LINE)), chance_of_one(LINE)
    liking, sums, risks = np.ones((trials, ROWS)), np.zeros((trials, len(KL))), []
    for step in range(1, steps + 1):
        q = 1 / (most * ROWS) + (1 - 1 / most) * liking / liking.sum(axis=1, keepdims=True)
        rows = np.minimum((q.cumsum(axis=1) < rng.random((trials, 1))).sum(axis=1), ROWS - 1)
        losses = np.where(rng.random(trials) < chance[rows], if_one[:, rows], 1 - if_one[:, rows]).T
        sums = sums + losses / (ROWS * q[np.arange(trials), rows, None])
        liking *= np.exp(-2 * losses[:, :1] * (np.abs(LINE - LINE[rows, None]) < 0.1))
        risks.append(sums / step)
    bound_of = functools.partial(adaptive_pac_bayes, max_weight=most, eta=0.3, design="adaptive", delta=delta)
    every = jax.vmap(jax.vmap(jax.vmap(bound_of, (0, 0, None)), (0, None, 0)), (0, None, None))
    bounds = jax.jit(every)(np.stack(risks, axis=1), KL, np.arange(1.0, steps + 1))
    return closest_call(bounds, (chance * if_one + (1 - chance) * (1 - if_one)).mean(axis=1))


ERRORS = 1.0 * (np.arange(2000) < 300)
RARE = np.where(np.arange(2000) % 50 == 0, 1.0, 0.01)


def fixed_audit(losses: np.ndarray, method: str, trials: int, delta: float) -> Outcome:
    drawn = np.random.default_rng(0).choice(losses, size=(trials, 150))
    bounds = [audit_bound(sample, delta=delta, method=method) for sample in drawn]
    return Outcome(np.array(bounds), np.full(trials, losses.mean()), 1.0, "certified", drawn.mean(1))


def peeking(method: str, trials: int, delta: float) -> Outcome:
    """Look after every 25 labels, and keep the lowest bound."""
    drawn = np.random.default_rng(0).choice(ERRORS, size=(trials, 500))
    bounds = [
        min(audit_bound(sample[:size], delta=delta, method=method) for size in range(25, 501, 25))
        for sample in drawn
    ]
    word = "certified" if method == "anytime" else "misused"
    return Outcome(np.array(bounds), np.full(trials, ERRORS.mean()), 1.0, word, drawn.mean(1))


def after_selection(losses: np.ndarray, method: str, q: Any, trials: int, delta: float) -> Outcome:
    """Selection took most of the hard rows, and the audit draws from the easy rest."""
    results = []
    for seed in range(trials):
        draw = draw_audit(len(losses), 150, used=np.arange(200), q=q, seed=seed)
        results.append(audit(draw, losses[draw.rows], used_losses=losses[:200], delta=delta, method=method))
    bounds, seen = np.transpose([(result.bound, result.estimate) for result in results])
    return Outcome(bounds, np.full(trials, losses.mean()), 1.0, results[0].guarantee, seen)


def stopping_rule(trials: int, delta: float) -> Outcome:
    """Ten equally good models meet the same set-aside rows, and the lowest bound is kept."""
    draw, bounds = draw_audit(2000, 150, set_aside=True, seed=0), []
    for models in np.random.default_rng(0).random((trials, 10, 150)) < 0.15:
        checks = [
            audit(draw, losses, delta=delta, method="binomial", check=t) for t, losses in enumerate(models, 1)
        ]
        bounds.append(min((check.bound, check.estimate) for check in checks))
    lowest, seen = np.transpose(bounds)
    return Outcome(lowest, np.full(trials, 0.15), 1.0, checks[0].guarantee, seen)


def evaluated(table: str, trials: int, delta: float, *, skewed: bool = False, **options: Any) -> Outcome:
    (x, y), rng = TABLES[table], np.random.default_rng(0)
    # Clipping makes the extreme labels common, so that the range seen is the true range.
    y = y if is_classes(y) or options else np.clip(y, -0.25, 0.25)
    reports = []
    for _ in range(trials):
        labelled = rng.permutation(ROWS) < 90
        if skewed:
            options["q"] = (1 + np.abs(x)) / np.sum(1 + np.abs(x))
            options["counts"] = rng.multinomial(90, options["q"])
            labelled = options["counts"] > 0
        known = np.where(labelled, y, np.nan)
        reports.append(evaluate(x[:, None], known, design="sampled", delta=delta, **options))
    return of_reports(reports, y)


def of_reports(reports: list[Any], y: np.ndarray) -> Outcome:
    figures = [(one.bound, np.abs(one.predictions - y).mean(), one.terms["risk"]) for one in reports]
    bounds, truth, seen = np.transpose(figures)
    return Outcome(bounds, truth, reports[0].trivial, reports[0].guarantee, seen)


def sorted_table(trials: int, delta: float) -> Outcome:
    """Features that say nothing, and rows sorted by class: only an unbiased split sees the true error."""
    y, rng = 1.0 * (np.arange(2000) >= 1420), np.random.default_rng(0)
    reports = [
        evaluate(np.zeros((2000, 1)), np.where(labelled, y, np.nan), design="sampled", delta=delta)
        for labelled in (rng.permutation(2000) < 110 for _ in range(trials))
    ]
    # No model beats a constant here, so the bound is held against a coin.
    return dataclasses.replace(of_reports(reports, y), trivial=0.5)


CASES = [
    *(Case.of("PAC-Bayes", table, iid_pac_bayes, table) for table in ("label noise", "equal rows")),
    Case.of("PAC-Bayes, vote", "label noise", iid_pac_bayes, "label noise", vote=True),
    Case.of("PAC-Bayes, adaptive", "label noise, hostile draws, best moment", hostile_pac_bayes),
    Case.of("audit, binomial", "errors", fixed_audit, ERRORS, "binomial"),
    Case.of("audit, betting", "errors", fixed_audit, ERRORS, "betting"),
    Case.of("audit, betting", "rare large losses", fixed_audit, RARE, "betting"),
    Case.of("audit, anytime", "best moment", peeking, "anytime"),
    Case("control: binomial", "best moment", functools.partial(peeking, "binomial"), must_fail=True),
    Case.of("audit of the rest, binomial", "hard rows taken", after_selection, ERRORS, "binomial", None),
    Case.of("audit of the rest, betting", "rare large losses", after_selection, RARE, "betting", None),
    Case.of("audit, weighted", "hard rows taken, skewed q", after_selection, ERRORS, "betting", 2 - ERRORS),
    Case.of("stopping rule", "best of ten models", stopping_rule),
    Case.of("evaluate, classes", "label noise", evaluated, "label noise"),
    Case.of("evaluate, classes", "a table sorted by class", sorted_table),
    Case.of("evaluate, classes", "equal rows, skewed q", evaluated, "equal rows", skewed=True),
    Case.of(
        "evaluate, range stated", "rare large losses", evaluated, "rare large losses", y_range=(-0.02, 1)
    ),
    Case.of("evaluate, range stated", "smooth function", evaluated, "smooth function", y_range=(-0.34, 0.34)),
    Case.of("evaluate, range read off", "smooth function", evaluated, "smooth function"),
]
