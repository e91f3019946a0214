"""`select`: which rows to label next."""

import dataclasses
import math
import numbers

import numpy as np

from jalbounds.api.learner import doubts
from jalbounds.api.learner.picking import fill_batch
from jalbounds.api.learner.shortlist import Pool
from jalbounds.api.learner.training import train_on_pool
from jalbounds.api.local import as_local_bound
from jalbounds.certify.certificate import Bound
from jalbounds.core.checks import check_choice, check_length, require
from jalbounds.data.arrays import TableLike, as_columns, as_features, as_positions, count_rows, to_numpy
from jalbounds.data.features import scaling
from jalbounds.data.features.scaling import geometry_map, surveyed
from jalbounds.data.features.sparse import is_reduced
from jalbounds.data.labels.missing import MINUS_ONE_ADVICE, Mark, is_missing
from jalbounds.data.labels.targets import Targets, as_labels, as_targets
from jalbounds.data.large import LargeMatrix, Matrix, is_large


@dataclasses.dataclass(frozen=True)
class Selection:
    """The rows to label next."""

    indices: np.ndarray
    """Distinct unlabelled positions in `X`, the most useful first."""
    scores: np.ndarray
    """The share of the shift term that each row removes, after the rows before it."""
    q: np.ndarray
    """The soft query before rounding. It sums to 1, and is 0 on labelled and skipped rows."""
    task: str
    design: str
    """For `evaluate` and `bound`: `chosen` if no row had a label yet, else `adaptive`."""
    before: Bound | None = None
    after: Bound | None = None
    """The terms of the bound that was descended, without the batch and with it. They are `indicative`."""


def select(
    X: TableLike,
    y: TableLike | None,
    batch_size: int,
    *,
    task: str | None = None,
    seed: int = 0,
    skip: TableLike | None = None,
    probabilities: TableLike | None = None,
    predictions: TableLike | None = None,
    embeddings: TableLike | None = None,
    metric: str = "euclidean",
    standardise: bool | None = None,
    costs: TableLike | None = None,
    budget: float | None = None,
    missing_label: Mark = None,
    bound: str = "local",
) -> Selection:
    """Pick `batch_size` unlabelled rows, by descending the bound of `learn` from equal chances for all.

    Args:
        X: an array, a sparse matrix or a frame of numbers.
        y: one entry a row, NaN or None where unlabelled; classes may be text. None if no row has a label.
        batch_size, seed: how many rows to pick, and the seed of the shortlist that they come from.
        task: `"classification"` or `"regression"`; by default inferred.
        skip: a mask or positions of rows not to pick. They still count as part of the pool.
        probabilities: your model's, `(n, classes)` or `(n,)` for two classes, in place of the learner's.
        predictions: your model's classes or quantities, `(n,)`; or `(n, models)` from an ensemble.
        embeddings: `(n, k)`, to measure distances in, in place of `X`.
        metric: `"euclidean"` or `"cosine"`.
        standardise: scale each column to variance 1. By default, only for Euclidean distances in `X`.
        costs: each row's price. Rows are then picked by their gain for that price.
        budget: the most that the batch may cost; it may then hold fewer than `batch_size` rows.
        missing_label: one more value that means no label, such as -1; NaN to say that there is none.
        bound: `"local"`, or `"paper"` for the paper's bound over a linear class, as in `joint`. That one
            takes no costs and no model of yours.
    Returns: a `Selection`, whose `indices` are positions in `X`, the most useful first.
    Raises: ValueError for features that are not finite numbers, or a batch larger than the rows left.

    >>> X = np.repeat([[0.0], [10.0], [20.0]], 5, axis=0) + np.arange(15)[:, None] / 100
    >>> sorted((select(X, None, 3).indices // 5).tolist())
    [0, 1, 2]
    """
    check_choice("metric", metric, ("euclidean", "cosine"))
    check_choice("bound", bound, ("local", "paper"))
    plain = probabilities is None and predictions is None and costs is None
    require(bound == "local" or plain, "the paper's bound takes no costs, probabilities or predictions")
    require(probabilities is None or predictions is None, "pass probabilities or predictions, not both")
    if standardise is None:
        standardise = embeddings is None and metric == "euclidean"
    scale = "columns" if standardise else "rows" if metric == "cosine" else None
    x = _rows(X, embeddings, scale)
    if task is None and probabilities is not None:
        task = "classification"
    targets = as_targets(y, len(x), task, missing_label)
    if task is None and predictions is not None and not targets.labelled.any():
        predicted = as_labels(predictions).ravel()
        targets = dataclasses.replace(targets, task=as_targets(predicted, len(predicted), None, np.nan).task)

    open_ = ~targets.labelled
    if skip is not None:
        open_[as_positions("skip", skip, len(x))] = False
    require(
        isinstance(batch_size, numbers.Integral) and 1 <= batch_size <= open_.sum(),
        lambda: (
            f"cannot pick a batch of {batch_size}: {open_.sum()} unlabelled rows are left"
            + (" that are not skipped" if skip is not None else "")
            + f". {MINUS_ONE_ADVICE}" * bool(is_missing(np.array(targets.classes or targets.y), -1).any())
        ),
    )
    prices, limit = _prices(costs, budget, open_)

    standardise = standardise and not is_reduced(X if embeddings is None else embeddings)
    rng, cold = np.random.default_rng(seed), not targets.labelled.any()
    design = "chosen" if cold else "adaptive"
    # Unless the user's options call for another geometry, the model is the one that `learn` gives.
    as_learn = standardise and metric == "euclidean" and not cold and predictions is None and bound == "local"
    if not as_learn:
        seen = x if isinstance(x, np.ndarray) else surveyed(x)
        placed = geometry_map(seen, metric, each_column=standardise, keep_groups=cold)
        x = placed(x) if isinstance(x, np.ndarray) else x.then(placed)
    if bound == "paper":
        from jalbounds.api.paper_batch import paper_batch

        *batch, before, after = paper_batch(x[:], targets, open_, int(batch_size), seed)
        return Selection(batch[0], batch[1], batch[2], targets.task, design, before, after)
    x, doubt = _steer(x, targets, probabilities, predictions, rng)
    trained = train_on_pool(x, targets, rng, each_column=as_learn)
    picks = fill_batch(
        trained.machine, Pool(x, targets.labelled, open_, prices, doubt), int(batch_size), limit, rng
    )
    before, after = (as_local_bound(trained.terms.plus(shift=shift)) for shift in (picks.before, picks.after))
    return Selection(picks.rows, picks.scores, picks.q, targets.task, design, before, after)


def _rows(X: TableLike, embeddings: TableLike | None, scale: str | None) -> Matrix:
    """The rows between which distances are measured."""
    if embeddings is None:
        return LargeMatrix.of(X, "X", gaps=False) if is_large(X) else as_features(X, "X", scale)
    if is_large(embeddings) and len(embeddings) == count_rows(X):
        return LargeMatrix.of(embeddings, "embeddings", gaps=False)
    return as_columns(embeddings, count_rows(X), "embeddings", scale)


def _steer(
    x: Matrix,
    targets: Targets,
    probabilities: TableLike | None,
    predictions: TableLike | None,
    rng: np.random.Generator,
) -> tuple[Matrix, np.ndarray | None]:
    """The rows as the selector sees them, and how far the user's model, if any, doubts each."""
    if targets.task == "classification":
        if probabilities is not None:
            return x, doubts.from_probabilities(probabilities, len(x))
        if predictions is not None:
            return x, doubts.from_predicted_classes(x[:], predictions, rng)
        return x, None
    require(probabilities is None, "probabilities belong to classification; for regression pass predictions")
    if predictions is None:
        return x, None
    # Rows whose predictions differ are far apart, and rows on which an ensemble disagrees weigh more.
    members, _ = scaling.moderate(scaling.tame(as_columns(predictions, len(x), "predictions")))
    predicted = scaling.standardise(members.mean(axis=1, keepdims=True)) * np.float32(x.shape[1] ** 0.5 / 2)
    spread = members.std(axis=1)
    spread += 0.1 * spread.mean() or 1.0
    return np.column_stack([x[:], predicted]), spread / spread.max()


def _prices(costs: TableLike | None, budget: float | None, open_: np.ndarray) -> tuple[np.ndarray, float]:
    """Prices and the budget, in units of the dearest open row."""
    if costs is None:
        require(budget is None, "a budget needs costs, one for each row")
        return np.ones(len(open_)), math.inf
    prices = to_numpy(costs).astype(float)
    check_length("costs", prices, len(open_))
    faulty = open_ & ~((prices >= 0) & np.isfinite(prices))
    require(not faulty.any(), f"costs must be finite and not negative, unlike row {faulty.argmax()}")
    budget = math.inf if budget is None else budget
    cheapest, unit = prices[open_].min(), prices[open_].max() or 1.0
    require(budget >= cheapest, f"a budget of {budget} buys nothing: the cheapest row costs {cheapest:g}")
    return np.where(open_, prices / unit, 1.0), budget / unit
