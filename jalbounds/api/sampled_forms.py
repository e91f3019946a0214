"""Tight bounds for rows drawn at random, on models that train on every label.

The draws are exchangeable, so a random first part can make a model or a prior, and the rest are then
fresh draws: from q, or, when rows do not repeat, from the pool without the first part.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.labelled_pool import LabelledPool
from jalbounds.bounds.audit import audit_bound
from jalbounds.bounds.pac_bayes import kl_bound, vote_bound
from jalbounds.certify.draws import Draws
from jalbounds.certify.premises import Premise
from jalbounds.ipm.divergences import total_variation
from jalbounds.ipm.measures import MEASURES, Divergence, LossShape
from jalbounds.learners.kernel_model import KernelFeatures, fit_ridge, fit_softmax, minimise
from jalbounds.models.gibbs import gaussian_kl, gibbs_dissent, gibbs_losses
from jalbounds.numerics import bucket, matmul, normalise, rounding_error
from jalbounds.pytrees import Array, Scalar
from jalbounds.terms.terms import Terms

# Softmax weights times this leave most rows several standard deviations from the prior's boundary.
_PRIOR_SHARPNESS = 6.0


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A bound, and its model's predictions."""

    form: str
    terms: Terms
    spent: dict[str, Scalar]
    predictions: Array | None
    premises: tuple[Premise, ...] = ()
    aside: str | None = None
    """Names a model whose bound comes free with another's. It is shown, but is never the result."""


def _split(draws: Draws, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first part, the rest, and a mask of the rows that the rest were drawn from."""
    scope = np.ones(draws.pool_size, dtype=bool)
    scope[draws.rows[: size if draws.kind == "uniform" else 0]] = False
    return draws.rows[:size], draws.rows[size:], scope


def _least_shift(q: np.ndarray | None, risk_under_q: Scalar, max_loss: float) -> float:
    """Of the shifts that assume nothing. All hold with certainty, so choosing costs no delta."""
    if q is None:
        return 0.0
    p, loss = normalise(None, len(q)), LossShape(np.inf, max_loss, np.inf)
    shifts = [m.shift(p, p, q, loss, risk_under_q) for m in MEASURES.values() if isinstance(m, Divergence)]
    return float(min(max_loss / 2 * (total_variation(p, q) + rounding_error(0)), *shifts))


def holdout(
    pool: LabelledPool, features: KernelFeatures, draws: Draws, q: np.ndarray | None, delta: float
) -> list[Candidate]:
    """Audit a model of the first half on the second. Retraining on all costs how far predictions move."""
    first, rest, scope = _split(draws, len(draws.rows) // 2)
    audited, final = (predict(pool, features, rows) for rows in (first, draws.rows))
    classes = pool.task == "classification"

    def distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return 1.0 * (left != right) if classes else np.abs(left - right)

    max_loss = 1.0 if classes else 1.0 + float(np.abs(audited).max())
    losses = distance(audited[rest], pool.y[rest])
    method, rows = "binomial" if classes else "betting", int(scope.sum()) if draws.kind == "uniform" else None
    risk = float(losses.mean())
    upper = audit_bound(losses, delta=delta, max_loss=max_loss, method=method, drawn_from=rows)
    before = Terms(risk, _least_shift(q, upper, max_loss), 0.0, max(upper - risk, 0.0))
    after = before.plus(complexity=float(distance(audited, final)[scope].mean()))
    before = _on_the_pool(before, distance(audited[first], pool.y[first]), scope)
    after = _on_the_pool(after, distance(final[first], pool.y[first]), scope)
    earlier = "the model before retraining, made from half of the labels"
    retrained = Candidate("holdout", after, {"sample": delta}, final)
    return [retrained, Candidate("holdout", before, {}, audited, aside=earlier)]


def learned_prior(
    pool: LabelledPool, features: KernelFeatures, draws: Draws, q: np.ndarray | None, delta: float
) -> list[Candidate]:
    """PAC-Bayes with a prior from the first third, and the posterior that minimises the bound on the rest."""
    first, rest, scope = _split(draws, len(draws.rows) // 3)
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
    allowance = rounding_error(len(prior)) * (1 + np.linalg.norm(posterior, axis=0).max())
    randomised = randomised.plus(confidence=allowance)
    randomised = randomised.plus(shift=_least_shift(q, randomised.total, 1.0))

    found = features.apply(lambda block: np.asarray(_vote(posterior, block)))
    votes, dissent = classes[found[:, 0].astype(int)], found[:, 1].clip(0, 0.5)
    vote = _on_the_pool(vote_bound(randomised, dissent[scope]), votes[first] != pool.y[first], scope)
    randomised = _on_the_pool(randomised, np.asarray(_losses(posterior, padded(first)))[: len(first)], scope)
    aside = Candidate("pac-bayes", randomised, {}, None, aside="a randomised model")
    return [Candidate("pac-bayes", vote, {"sample": delta}, votes), aside]


def predict(pool: LabelledPool, features: KernelFeatures, rows: np.ndarray) -> np.ndarray:
    """The predictions on the whole pool of the default model, trained on `rows`."""
    if pool.task == "regression":
        rows = np.unique(rows)
        return features.apply(fit_ridge(features[rows], pool.y[rows]))
    weights, classes = fit_softmax(features[rows], pool.y[rows])
    return classes[features.apply(lambda block: (block @ weights).argmax(axis=1))]


def _on_the_pool(result: Terms, first_losses: np.ndarray, scope: np.ndarray) -> Terms:
    """Add the first part back. That never lowers the bound: rows a model has learned earn no credit."""
    excess = max(0.0, float(first_losses.mean()) - float(result.total))
    return result.plus(risk=float(1 - scope.mean()) * excess)


@jax.jit
def _losses(posterior: Array, data: tuple[jax.Array, ...]) -> jax.Array:
    x, y, has_score, _ = data
    return jnp.where(has_score, gibbs_losses(posterior, x, y), 1.0)


@jax.jit
def _randomised(posterior: Array, prior: Array, data: tuple[jax.Array, ...], delta: float) -> Terms:
    real = data[-1]
    risk = jnp.sum(_losses(posterior, data) * real) / real.sum()
    return kl_bound(risk, gaussian_kl(posterior, prior), real.sum(), delta)


_objective = jax.jit(jax.value_and_grad(lambda *arguments: _randomised(*arguments).total))


@jax.jit
def _vote(posterior: Array, x: Array) -> jax.Array:
    scores = matmul(x, posterior)
    return jnp.stack([scores.argmax(axis=1).astype(scores.dtype), gibbs_dissent(posterior, x)], axis=1)
