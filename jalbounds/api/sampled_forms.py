"""Tight bounds for rows drawn at random, on models that train on every label.

The draws are exchangeable, so a random first part can make a model or a prior, and the rest are then
fresh draws: from q, or, when rows do not repeat, from the pool without the first part.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.bounds.audit import audit_bound
from jalbounds.bounds.pac_bayes import majority_vote, pac_bayes
from jalbounds.certify.certificate import Bound
from jalbounds.inputs.labelled_pool import LabelledPool
from jalbounds.ipm.measures import MEASURES, Divergence, LossShape
from jalbounds.ipm.total_variation import total_variation
from jalbounds.learners.kernel_model import KernelFeatures, fit_ridge, fit_softmax, minimise
from jalbounds.models.gibbs import gaussian_kl, gibbs_dissent, gibbs_losses
from jalbounds.numerics import bucket, matmul, normalise
from jalbounds.terms.labelled import rounding

# Softmax weights times this leave most rows several standard deviations from the prior's boundary.
_PRIOR_SHARPNESS = 6.0


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A bound, and its model's predictions."""

    form: str
    bound: Bound
    predictions: Any
    aside: str | None = None
    """Names a model whose bound comes free with another's. It is shown, but is never the result."""


@dataclasses.dataclass(frozen=True)
class Draws:
    """Labelled rows in a random order."""

    rows: np.ndarray
    distinct: bool
    """Whether this was a uniform draw without replacement."""
    q: np.ndarray | None

    def split(self, size: int, pool_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first part, the rest, and a mask of the rows that the rest were drawn from."""
        scope = np.ones(pool_size, dtype=bool)
        scope[self.rows[: size if self.distinct else 0]] = False
        return self.rows[:size], self.rows[size:], scope

    def shift(self, risk_under_q: Any, max_loss: float) -> float:
        """The least shift that assumes nothing. All hold with certainty, so choosing costs no delta."""
        if self.q is None:
            return 0.0
        p, loss = normalise(None, len(self.q)), LossShape(np.inf, max_loss, np.inf)
        divergences = [measure for measure in MEASURES.values() if isinstance(measure, Divergence)]
        shifts = [measure.shift(None, p, self.q, loss, risk_under_q) for measure in divergences]
        return float(min(max_loss / 2 * (total_variation(p, self.q) + rounding(0)), *shifts))


def holdout(pool: LabelledPool, features: KernelFeatures, draws: Draws, delta: float) -> list[Candidate]:
    """Audit a model of the first half on the second. Retraining on all costs how far predictions move."""
    first, rest, scope = draws.split(len(draws.rows) // 2, len(pool.y))
    audited, final = (predict(pool, features, rows) for rows in (first, draws.rows))
    classes = pool.task == "classification"

    def distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return 1.0 * (left != right) if classes else np.abs(left - right)

    max_loss = 1.0 if classes else 1.0 + float(np.abs(audited).max())
    losses = distance(audited[rest], pool.y[rest])
    upper = audit_bound(
        losses,
        delta=delta,
        max_loss=max_loss,
        method="binomial" if classes else "betting",
        drawn_from=int(scope.sum()) if draws.distinct else None,
    )
    risk = float(losses.mean())
    before = Bound(risk, draws.shift(upper, max_loss), 0.0, max(upper - risk, 0.0), spent={"sample": delta})
    after = dataclasses.replace(before, complexity=float(distance(audited, final)[scope].mean()))
    before = _on_the_pool(before, distance(audited[first], pool.y[first]), scope)
    return [
        Candidate("holdout", _on_the_pool(after, distance(final[first], pool.y[first]), scope), final),
        Candidate(
            "holdout", before, audited, aside="the model before retraining, made from half of the labels"
        ),
    ]


def learned_prior(
    pool: LabelledPool, features: KernelFeatures, draws: Draws, delta: float
) -> list[Candidate]:
    """PAC-Bayes with a prior from the first third, and the posterior that minimises the bound on the rest."""
    first, rest, scope = draws.split(len(draws.rows) // 3, len(pool.y))
    # Only the first part's classes get a score: the prior must know nothing of the other labels.
    weights, classes = fit_softmax(features[first], pool.y[first])
    prior = np.float32(_PRIOR_SHARPNESS) * weights.astype(np.float32)

    def padded(rows: np.ndarray) -> tuple[jax.Array, ...]:
        real = np.arange(bucket(len(rows))) < len(rows)
        rows = np.resize(rows, len(real))
        matches = pool.y[rows, None] == classes
        return tuple(map(jnp.asarray, (features[rows], matches.argmax(1), matches.any(1), real)))

    data = padded(rest)
    posterior = minimise(lambda mean: _objective(mean, prior, data, delta), prior).astype(np.float32)
    randomised = _randomised(posterior, prior, data, delta)
    allowance = rounding(len(prior)) * (1 + np.linalg.norm(posterior, axis=0).max())
    randomised = dataclasses.replace(randomised, confidence=randomised.confidence + allowance)
    randomised = dataclasses.replace(randomised, shift=draws.shift(randomised.total, 1.0))

    found = features.apply(lambda block: np.asarray(_vote(posterior, block)))
    votes, dissent = classes[found[:, 0].astype(int)], found[:, 1]
    vote = _on_the_pool(majority_vote(randomised, dissent[scope]), votes[first] != pool.y[first], scope)
    first_losses = np.asarray(_losses(posterior, padded(first)))[: len(first)]
    return [
        Candidate("pac-bayes", vote, votes),
        Candidate(
            "pac-bayes", _on_the_pool(randomised, first_losses, scope), None, aside="a randomised model"
        ),
    ]


def predict(pool: LabelledPool, features: KernelFeatures, rows: np.ndarray) -> np.ndarray:
    """The predictions on the whole pool of the default model, trained on `rows`."""
    if pool.task == "regression":
        rows = np.unique(rows)
        return features.apply(fit_ridge(features[rows], pool.y[rows]))
    weights, classes = fit_softmax(features[rows], pool.y[rows])
    return classes[features.apply(lambda block: (block @ weights).argmax(axis=1))]


def _on_the_pool(result: Bound, first_losses: np.ndarray, scope: np.ndarray) -> Bound:
    """Add the first part back. That never lowers the bound: rows a model has learned earn no credit."""
    excess = max(0.0, float(first_losses.mean()) - float(result.total))
    return dataclasses.replace(result, risk=result.risk + float(1 - scope.mean()) * excess)


@jax.jit
def _losses(posterior: Any, data: tuple[jax.Array, ...]) -> jax.Array:
    x, y, has_score, _ = data
    return jnp.where(has_score, gibbs_losses(posterior, x, y), 1.0)


@jax.jit
def _randomised(posterior: Any, prior: Any, data: tuple[jax.Array, ...], delta: float) -> Bound:
    real = data[-1]
    risk = jnp.sum(_losses(posterior, data) * real) / real.sum()
    return pac_bayes(risk, gaussian_kl(posterior, prior), real.sum(), delta=delta)


_objective = jax.jit(jax.value_and_grad(lambda *arguments: _randomised(*arguments).total))


@jax.jit
def _vote(posterior: Any, x: Any) -> jax.Array:
    scores = matmul(x, posterior)
    return jnp.stack([scores.argmax(axis=1).astype(scores.dtype), gibbs_dissent(posterior, x)], axis=1)
