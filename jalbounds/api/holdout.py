"""A tight bound for rows drawn at random, on a model that trains on every label.

The draws are exchangeable, so a random first part can make a model, and the rest are then
fresh draws: from q, or, when rows do not repeat, from the pool without the first part.
"""

import dataclasses

import numpy as np

from jalbounds.api.candidates import Candidate, distance, fitted, learned
from jalbounds.api.labelled_pool import LabelledPool
from jalbounds.api.learner.fitting import Learner
from jalbounds.certify.draws import Draws
from jalbounds.core.bounds.audit import audit_bound
from jalbounds.core.checks import require
from jalbounds.core.ipm.divergences import total_variation
from jalbounds.core.ipm.measures import MEASURES, Divergence, LossShape
from jalbounds.core.numerics import normalise, rounding_error
from jalbounds.core.pytrees import Scalar
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import TableLike
from jalbounds.data.groups.partition import Groups

# How far retraining moves the model towards that of all labels. The price grows evenly; the gain levels off.
_RETRAINED_SHARE = 0.4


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
    pool: LabelledPool, learner: Learner, draws: Draws, q: np.ndarray | None, delta: float
) -> list[Candidate]:
    """Audit a model of the first half on the second. Retraining on all costs how far predictions move."""
    first, rest, scope = _split(draws, len(draws.rows) // 2)
    early = fitted(pool, learner, first)
    late = fitted(pool, learner, draws.rows, like=early)
    # With one kernel, both machines are of one kind.
    machine = early.machine.towards(late.machine, _RETRAINED_SHARE)  # type: ignore[arg-type]
    late = dataclasses.replace(late, machine=machine)
    audited, final, task = early.named(pool.x), late.named(pool.x), learner.task
    max_loss = task.max_loss or 1.0 + float(np.abs(audited).max())
    losses = distance(pool, audited[rest], pool.y[rest])
    rows = int(scope.sum()) if draws.kind == "uniform" else None
    risk = float(losses.mean())
    upper = audit_bound(losses, delta=delta, max_loss=max_loss, method=task.audit_method, drawn_from=rows)
    before = Terms(risk, _least_shift(q, upper, max_loss), 0.0, max(upper - risk, 0.0))
    after = before.plus(complexity=float(distance(pool, audited, final)[scope].mean()))
    before = _on_the_pool(before, distance(pool, audited[first], pool.y[first]), scope)
    after = _on_the_pool(after, distance(pool, final[first], pool.y[first]), scope)
    earlier = "the model before retraining, made from half of the labels"
    aside = Candidate("holdout", before, {}, audited, learned(pool, early), earlier, aside=True)
    return [
        Candidate("holdout", after, {"sample": delta}, final, learned(pool, late), "the retrained model"),
        aside,
    ]


def group_holdout(
    X: TableLike, pool: LabelledPool, groups: Groups, delta: float, rng: np.random.Generator
) -> Candidate:
    """Audit a model of half of the groups on one labelled row from each of the others.

    It is not retrained: how far that would move its predictions on a new group cannot be computed.
    """
    groups.check_enough()
    held = groups.with_any_of(groups.draw(rng)[: groups.count // 2])
    # A large group is likelier to have a label, so only as many of its rows may count as the smallest has.
    places = groups.places(rng)
    eligible = np.flatnonzero(held & pool.labelled & (places < groups.sizes[groups.codes[held]].min()))
    eligible = eligible[np.argsort(places[eligible], kind="stable")]
    rest = rng.permutation(eligible[np.unique(groups.codes[eligible], return_index=True)[1]])
    first = np.flatnonzero(pool.labelled & ~held)
    require(
        len(first) > 0 and len(rest) > 0,
        f"{groups}, and too few of those have a label to both train and audit a model; label more rows",
    )
    pool = pool.encoded_by(X, ~held)
    assert pool.encoding is not None
    seed = int(rng.integers(2**32))
    learner = Learner.of(pool.x[~held], pool.task, seed, each_column=pool.encoding.each_column)
    model = fitted(pool, learner, first)
    predictions, task = model.named(pool.x), learner.task
    losses = distance(pool, predictions[rest], pool.y[rest])
    # Quantities and their predictions lie in [-1, 1].
    upper = audit_bound(losses, delta=delta, max_loss=task.max_loss or 2.0, method=task.audit_method)
    risk = float(losses.mean())
    terms, name = Terms(risk, 0.0, 0.0, max(upper - risk, 0.0)), "the model of half of the groups"
    return Candidate("holdout", terms, {"sample": delta}, predictions, learned(pool, model), name)


def _on_the_pool(result: Terms, first_losses: np.ndarray, scope: np.ndarray) -> Terms:
    """Add the first part back. That never lowers the bound: rows a model has learned earn no credit."""
    excess = max(0.0, float(first_losses.mean()) - float(result.total))
    return result.plus(risk=float(1 - scope.mean()) * excess)
