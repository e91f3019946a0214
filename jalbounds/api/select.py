"""`select`: which rows to label next."""

import dataclasses
import math
import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner import doubts
from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.inputs import Seed, read_targets, traced_rows
from jalbounds.api.learner.picking import fill_batch
from jalbounds.api.learner.placing import place_runs
from jalbounds.api.learner.runs import (
    Runs,
    box_encoding,
    has_several_outputs,
    read_points,
    read_runs,
)
from jalbounds.api.learner.sources import read_with_source
from jalbounds.api.learner.surrogates import fit_runs
from jalbounds.api.local import as_local_bound
from jalbounds.certify.certificate import Bound
from jalbounds.core.box import Box
from jalbounds.core.checks import (
    as_array,
    check_choice,
    check_count,
    check_length,
    checked,
    in_trace,
    is_traced,
    namespace,
    require,
)
from jalbounds.core.numerics import safe_norm
from jalbounds.core.pytrees import Array, pytree, static
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import TableLike, as_positions, count_rows, to_numpy
from jalbounds.data.features import scaling
from jalbounds.data.features.sparse import is_reduced
from jalbounds.data.labels.missing import MINUS_ONE_ADVICE, Mark, is_missing
from jalbounds.data.labels.targets import Targets, as_labels, as_targets
from jalbounds.data.large import Matrix, spaced_rows
from jalbounds.data.reader import read_columns, read_features
from jalbounds.learning.picking import Picks
from jalbounds.learning.shortlist import Pool
from jalbounds.learning.user_kernel import KernelFunction


@pytree
class Selection:
    """The rows to label next. Under a transformation its arrays are JAX's."""

    indices: np.ndarray
    """Distinct unlabelled positions in `X`, the most useful first. For traced bad input, all are -1."""
    scores: np.ndarray
    """The share of the shift term that each row removes, after the rows before it."""
    q: np.ndarray
    """The soft query before rounding. It sums to 1, and is 0 on labelled and skipped rows."""
    task: str = static()
    design: str = static()
    """For `evaluate` and `bound`: `chosen` if no row had a label yet, else `adaptive`."""
    before: Bound | None = None
    after: Bound | None = None
    """The terms of the bound that was descended, without the batch and with it. They are `indicative`."""
    points: Array | None = None
    """`(batch_size, inputs)`, if they were placed `within` a box. `indices` and `q` are then empty."""


def select(
    X: TableLike | None,
    y: TableLike | None,
    batch_size: int,
    *,
    task: str | None = None,
    seed: Seed = 0,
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
    encoder: str | None = None,
    n_classes: int | None = None,
    max_labels: int | None = None,
    kernel: KernelFunction | None = None,
    within: Box | None = None,
    gradients: TableLike | None = None,
    running: TableLike | None = None,
    source: tuple[TableLike, TableLike] | None = None,
) -> Selection:
    """Pick `batch_size` unlabelled rows, by descending the bound of `learn` from equal chances for all.

    It works under `jit` and `vmap`, but for `predictions` and the paper's bound.

    Args:
        X: an array, a sparse matrix, a frame or a list of texts, as `learn` takes them.
        y: one entry a row, NaN or None where unlabelled; classes may be text. None if no row has a label.
        batch_size, seed: how many rows to pick, and a number or key for the shortlist that they come from.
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
        encoder, n_classes, max_labels, kernel, gradients, source: as in `learn`.
        within: a `Box`, to place `points` anywhere in it. `X` and `y` then hold the runs so far, with NaN for
            one that failed, or are None.
        running: points of the box whose values are still to come. The batch keeps away from them.
    Returns: a `Selection`, whose `indices` are positions in `X`, the most useful first.
    Raises: ValueError for features that are not finite numbers, or a batch larger than the rows left. If the
        fault is in traced input, the indices are -1 and the scores are NaN.

    >>> X = np.repeat([[0.0], [10.0], [20.0]], 5, axis=0) + np.arange(15)[:, None] / 100
    >>> sorted((select(X, None, 3).indices // 5).tolist())
    [0, 1, 2]
    """
    are_runs = within is not None or gradients is not None or has_several_outputs(y, task)
    if are_runs:
        others = {"probabilities": probabilities, "predictions": predictions, "embeddings": embeddings}
        others |= {"n_classes": n_classes, "standardise": standardise, "encoder": encoder, "source": source}
        others |= {"skip": skip, "costs": costs, "budget": budget} if within is not None else {}
        _check_for_runs(
            others, task=(task, REGRESSION.name), metric=(metric, "euclidean"), bound=(bound, "local")
        )
    require(running is None or within is not None, "running goes with a box; for rows of a table, pass skip")
    if within is not None:
        learning = {"kernel": kernel, "max_labels": max_labels}
        return _placed_within(within, X, y, gradients, running, batch_size, seed, missing_label, learning)
    require(X is not None, "X is None, so pass the box to place points in, as within=")
    check_choice("metric", metric, ("euclidean", "cosine"))
    check_choice("bound", bound, ("local", "paper"))
    plain = all(option is None for option in (probabilities, predictions, costs, kernel))
    require(
        bound == "local" or plain, "the paper's bound takes no costs, kernel, probabilities or predictions"
    )
    require(probabilities is None or predictions is None, "pass probabilities or predictions, not both")
    require(
        (bound == "local" and predictions is None)
        or not (in_trace() or is_traced(X, y, seed, skip, predictions)),
        "predictions and the paper's bound cannot be traced; pass probabilities, or use jb.joint",
    )
    as_given = embeddings is None and predictions is None
    require(
        source is None or (as_given and (metric, bound) == ("euclidean", "local")),
        "a source does not go with embeddings, predictions, the cosine metric or the paper's bound",
    )
    if standardise is None:
        standardise = embeddings is None and metric == "euclidean"
    if task is None and probabilities is not None:
        task = CLASSIFICATION.name

    @checked
    def run() -> Selection:
        if source is None:
            x, each_column = _rows(X, embeddings, encoder, metric, standardise)
            targets, old = read_targets(y, len(x), task, missing_label, n_classes, max_labels), None
        else:
            encoding, x = traced_rows(X) if is_traced(X) else read_features(X, encoder=encoder, gaps=False)
            each_column, stated = (
                standardise and encoding.each_column,
                (task, missing_label, n_classes, max_labels),
            )
            targets, old = read_with_source(y, len(x), source, encoding, *stated)
        cold = not is_traced(targets.labelled) and not targets.labelled.any()
        if task is None and n_classes is None and predictions is not None and cold:
            predicted = as_labels(predictions).ravel()
            targets = dataclasses.replace(
                targets, task=as_targets(predicted, len(predicted), None, np.nan).task
            )
        name = targets.task.name
        allowed = _allowed(targets, skip, batch_size)
        prices, limit = _prices(costs, budget, allowed)

        # Unless the user's options call for other distances, the model is the one that `learn` gives.
        as_learn = (
            standardise and metric == "euclidean" and not cold and predictions is None and bound == "local"
        )
        if kernel is None and old is None and not as_learn:
            x, each_column = _placed(x, metric, each_column=each_column, keep_groups=cold)
        if bound == "paper":
            from jalbounds.api.paper_batch import paper_batch

            *batch, before, after = paper_batch(x[:], targets, allowed, int(batch_size), int(seed))
            return Selection(batch[0], batch[1], batch[2], name, _design(targets.labelled), before, after)
        x, doubt = _doubts(x, name, probabilities, predictions, seed)
        learner = Learner.of(x, name, seed, each_column=each_column, kernel=kernel, source=old)
        if predictions is not None:
            # The picks then serve the user's model, and should not rest on how smooth ours finds the labels.
            learner = dataclasses.replace(learner, interpolating=None)
        model, fitted, _ = learner.fit(x, targets, max_labels=max_labels)
        pool = Pool.uniform(x, targets.labelled, allowed, prices, doubt)
        picks = fill_batch(model, pool, int(batch_size), seed, limit, max_labels)
        return _selection(picks, fitted.terms, name, targets.labelled)

    @checked
    def run_on_runs() -> Selection:
        encoding, runs = read_runs(X, y, gradients, None, missing_label)
        labelled: Any = runs.labelled
        allowed = _allowed(
            Targets(REGRESSION, np.zeros(len(labelled)), labelled, (), False), skip, batch_size
        )
        prices, limit = _prices(costs, budget, allowed)
        model, fitted = fit_runs(runs, encoding, seed, kernel=kernel, max_labels=max_labels)
        pool = Pool.uniform(runs.x, labelled, allowed, prices)
        picks = fill_batch(model, pool, int(batch_size), seed, limit, max_labels)
        return _selection(picks, fitted.terms, REGRESSION.name, labelled)

    found = run_on_runs() if are_runs else run()
    if not is_traced(found.indices):
        return found
    indices: Any = jnp.where(jnp.isnan(found.scores), -1, found.indices)
    return dataclasses.replace(found, indices=indices)


@checked
def _placed_within(
    box: Box,
    X: TableLike | None,
    y: TableLike | None,
    gradients: TableLike | None,
    running: TableLike | None,
    batch_size: int,
    seed: Seed,
    missing_label: Mark,
    learning: dict[str, Any],
) -> Selection:
    require(not is_traced(batch_size), "batch_size sets a shape, so it must be static")
    check_count("batch_size", batch_size)
    runs = Runs.read(read_points(box, X), y, gradients, missing_label).without_failures()
    model, fitted = fit_runs(runs, box_encoding(box), seed, box=box, **learning)
    to_come = read_points(box, running, "running")
    xp = namespace(runs.x, runs.y, to_come)
    # Points that come without any `y` have been chosen, and not yet run.
    failed = xp.pad(~runs.labelled & (y is not None), (0, len(to_come)))
    is_running = xp.pad(~runs.labelled, (0, len(to_come)), constant_values=True) & ~failed
    points, shifts = place_runs(
        model, int(batch_size), seed, xp.vstack([runs.x, to_come]), failed, is_running
    )
    scores = (shifts[:-1] - shifts[1:]) / shifts[0]
    parts: tuple[Any, ...] = np.zeros(0, int), scores, np.zeros(0), shifts[0], shifts[-1]
    found = _selection(Picks(*parts), fitted.terms, REGRESSION.name, runs.labelled)
    return dataclasses.replace(found, points=points)


def _check_for_runs(unused: dict[str, Any], **defaults: tuple[str | None, str]) -> None:
    """Refuse the options that a box, gradients or several outputs have no use for."""
    given = [name for name, value in unused.items() if value is not None]
    given += [f"{name}={value!r}" for name, (value, usual) in defaults.items() if value not in (None, usual)]
    require(
        not given, lambda: f"{given[0]} does not go with a box, gradients or several outputs; leave it out"
    )


def _selection(picks: Picks, terms: Terms, task: str, labelled: Array) -> Selection:
    before, after = (as_local_bound(terms.plus(shift=one)) for one in (picks.before, picks.after))
    arrays: tuple[Any, Any, Any] = picks.rows, picks.scores, picks.q
    return Selection(*arrays, task, _design(labelled), before, after)


def _design(labelled: Array) -> str:
    return "adaptive" if is_traced(labelled) or labelled.any() else "chosen"


def _rows(
    X: TableLike, embeddings: TableLike | None, encoder: str | None, metric: str, standardise: bool
) -> tuple[Any, bool]:
    """The rows between which distances are measured, and whether to scale each column by itself."""
    rows, name = (X, "X") if embeddings is None else (embeddings, "embeddings")
    if is_traced(rows):
        require(len(rows) == count_rows(X), f"embeddings must have {count_rows(X)} rows, as X does")
        return traced_rows(rows, name)[1], standardise
    scale = "columns" if standardise else "rows" if metric == "cosine" else None
    if embeddings is not None:
        return read_columns(rows, count_rows(X), name, scale), standardise and not is_reduced(rows)
    encoding, x = read_features(X, encoder=encoder, gaps=False, scale=scale, describe=False)
    return x, standardise and encoding.each_column


def _placed(x: Any, metric: str, *, each_column: bool, keep_groups: bool) -> tuple[Any, bool]:
    """Rows whose Euclidean distances are the `metric`, and whether their columns are still to be scaled."""
    if not is_traced(x):
        seen = x if isinstance(x, np.ndarray) else spaced_rows(x)
        placed = scaling.geometry_map(seen, metric, each_column=each_column, keep_groups=keep_groups)
        return placed(x) if isinstance(x, np.ndarray) else x.then(placed), False
    if metric == "euclidean":
        return x, each_column
    require(not each_column, "traced rows cannot be standardised for the cosine; standardise them yourself")
    return x / jnp.maximum(safe_norm(x, axis=1), 1e-30)[:, None], False


def _allowed(targets: Targets, skip: TableLike | None, batch_size: int) -> Any:
    """A mask of the rows that may be picked, of which there must be enough."""
    rows, allowed = np.arange(len(targets.y)), ~targets.labelled
    if is_traced(skip):
        skipped = jnp.asarray(skip)
        allowed &= ~(skipped if skipped.dtype == bool else jnp.isin(rows, skipped))
    elif skip is not None:
        allowed &= ~np.isin(rows, as_positions("skip", skip, len(rows)))

    def fault() -> str:
        left = "some" if is_traced(allowed) else allowed.sum()
        marked = not is_traced(targets.y) and is_missing(np.array(targets.classes or targets.y), -1).any()
        return (
            f"cannot pick a batch of {batch_size}: {left} unlabelled rows are left"
            + " that are not skipped" * (skip is not None)
            + f". {MINUS_ONE_ADVICE}" * bool(marked)
        )

    require(not is_traced(batch_size), "batch_size sets a shape, so it must be static")
    require(isinstance(batch_size, numbers.Integral) and batch_size >= 1, fault)
    require(batch_size <= allowed.sum(), fault)
    return allowed


def _doubts(
    x: Matrix, task: str, probabilities: TableLike | None, predictions: TableLike | None, seed: Seed
) -> tuple[Matrix, np.ndarray | None]:
    """The rows as the picker sees them, and how far the user's model, if any, doubts each."""
    if task == CLASSIFICATION.name:
        if probabilities is not None:
            return x, doubts.from_probabilities(probabilities, len(x))
        if predictions is not None:
            return x, doubts.from_predicted_classes(x[:], predictions, np.random.default_rng(int(seed)))
        return x, None
    require(probabilities is None, "probabilities belong to classification; for regression pass predictions")
    if predictions is None:
        return x, None
    # Rows whose predictions differ are far apart, and rows on which an ensemble disagrees weigh more.
    members, _ = scaling.power_scaled(
        scaling.clip_outliers(read_columns(predictions, len(x), "predictions")[:])
    )
    predicted = scaling.standardise(members.mean(axis=1, keepdims=True)) * np.float32(x.shape[1] ** 0.5 / 2)
    spread = members.std(axis=1)
    spread += 0.1 * spread.mean() or 1.0
    return np.column_stack([x[:], predicted]), spread / spread.max()


def _prices(costs: TableLike | None, budget: float | None, allowed: Any) -> tuple[Any, Any]:
    """Prices and the budget, in units of the dearest row that may be picked."""
    if costs is None:
        require(budget is None, "a budget needs costs, one for each row")
        return None, math.inf
    prices, xp = (
        as_array(costs if is_traced(costs) else to_numpy(costs)).astype(float),
        namespace(costs if is_traced(costs) else None, allowed),
    )
    check_length("costs", prices, len(allowed))
    faulty = allowed & ~((prices >= 0) & xp.isfinite(prices))
    require(~faulty.any(), lambda: f"costs must be finite and not negative, unlike row {faulty.argmax()}")
    cheapest, dearest = xp.where(allowed, prices, np.inf).min(), xp.where(allowed, prices, 0.0).max()
    unit = xp.where(dearest > 0, dearest, 1.0)
    if budget is not None:
        require(
            budget >= cheapest,
            lambda: f"a budget of {budget} buys nothing: the cheapest row costs {cheapest:g}",
        )
    return xp.where(allowed, prices / unit, 1.0), math.inf if budget is None else budget / unit
