"""Plots. Each draws on `ax`, or on a new figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jalbounds.certify.certificate import Bound
from jalbounds.core.checks import check_length, check_points, check_weights, require
from jalbounds.core.terms.terms import TERMS
from jalbounds.core.transport.distances import cast_clouds
from jalbounds.core.transport.kantorovich import optimal_plan
from jalbounds.data.arrays import TableLike, count_rows, to_numpy
from jalbounds.data.reader import read_columns, read_features
from jalbounds.integrations.experiments.compare import Comparison

__all__ = ["learning_curves", "query_distribution", "terms", "transport_plan"]

_MOST_PLAN_ENTRIES = 10**7


def terms(
    bounds: Bound | Sequence[Bound],
    *,
    labels: TableLike | None = None,
    true_risk: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The four terms and their total over rounds, on a log scale.

    Args:
        bounds: one `Bound` a round, or one whose terms are stacked, as `joint.run` returns.
        labels, true_risk: for each round, the number of labels and the true risk, if they are known.
    Returns: the axes. A series of another length raises `ValueError`.

    >>> terms([Bound(0.1, 0.2, 0.3, 0.4)], labels=[10]).get_xlabel()
    'labels'
    """
    rounds = [bounds] if isinstance(bounds, Bound) else bounds
    require(len(rounds) > 0, "bounds is empty")
    names = *TERMS, "total", "trivial"
    series = {name: np.concatenate([np.ravel(getattr(one, name)) for one in rounds]) for name in names}
    steps = np.arange(len(series["total"])) if labels is None else to_numpy(labels)
    check_length("labels", steps, len(series["total"]))
    ax = _axes(ax)
    ax.plot(steps, series["total"], color="black", linewidth=2, label=f"total ({rounds[-1].guarantee})")
    for name in TERMS:
        ax.plot(steps, series[name], label=name)
    if true_risk is not None:
        check_length("true_risk", true_risk, len(steps))
        ax.plot(steps, true_risk, "o--", color="black", markersize=3, linewidth=1, label="true risk")
    if np.isfinite(series["trivial"]).all():
        ax.plot(steps, np.resize(series["trivial"], len(steps)), ":", color="grey", label="vacuous above")
    ax.set(xlabel="step" if labels is None else "labels", ylabel="loss")
    ax.set_yscale("log", nonpositive="mask")
    _legend_below(ax)
    return ax


def learning_curves(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each strategy's mean test error against the number of labels, with a band of one standard error.

    Args:
        comparison: from `compare`.
    Returns: the axes. Nothing is checked, so nothing is raised.

    >>> learning_curves(Comparison("classification", np.arange(3), {"random": np.eye(3)})).get_ylabel()
    'test error rate'
    """
    ax = _axes(ax)
    styles: dict = {"jalbounds": {"lw": 2.5, "zorder": 3}, "random": {"color": "black", "ls": "--"}}
    for name in comparison.errors:
        mean, error = comparison.curve(name)
        (line,) = ax.plot(comparison.labels, mean, label=name, **styles.get(name, {"lw": 1}))
        ax.fill_between(comparison.labels, mean - error, mean + error, fc=line.get_color(), alpha=0.15)
    ax.set(xlabel="labels", ylabel=f"test {comparison.measure}")
    _legend_below(ax)
    return ax


def query_distribution(
    X: TableLike,
    q: TableLike,
    *,
    labelled: TableLike | None = None,
    classes: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The pool, with a disc on each row whose area is its weight in `q`.

    Args:
        X, q, labelled: rows, shown by two principal components if wider; their weights; a mask to cross out.
        classes: one for each row, to colour it by.
    Returns: the axes. Weights that are negative or all 0 raise `ValueError`.

    >>> query_distribution(np.eye(2), [1, 3]).get_xlabel()
    'feature 0'
    """
    x, q = read_features(X, gaps=False, describe=False)[1][:], to_numpy(q)
    check_weights("q", q, len(x))
    ax = _axes(ax)
    (points,) = _in_the_plane(ax, x)
    _pool(ax, points, classes, "silver")
    discs = {"color": "C1" if classes is None else "dimgrey", "alpha": 0.6, "linewidths": 0}
    _scatter(ax, points, s=2000 * q / q.sum(), **discs)
    ax.scatter([], [], s=60, label="query distribution", **discs)  # type: ignore[arg-type]
    if labelled is not None:
        _scatter(ax, points[to_numpy(labelled)], s=25, marker="x", color="black", label="labelled")
    _legend_below(ax)
    return ax


def transport_plan(
    x: TableLike,
    z: TableLike,
    a: TableLike | None = None,
    b: TableLike | None = None,
    *,
    classes: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The optimal plan, as a line from each row to the sites that take its mass.

    Args:
        x, z, a, b: the rows, the sites and their weights, as in `kantorovich`.
        classes: one for each row, to colour it by. Without them, each site's lines have a colour.
    Returns: the axes. A plan of more than ten million entries raises `ValueError`.

    >>> transport_plan(np.eye(2), np.zeros((1, 2))).get_xlabel()
    'feature 0'
    """
    x, z = read_columns(x, count_rows(x), "x")[:], read_columns(z, count_rows(z), "z")[:]
    check_points("z", z, x.shape[1])
    a, b = (None if weights is None else to_numpy(weights) for weights in (a, b))
    check_weights("a", a, len(x))
    check_weights("b", b, len(z))
    require(len(x) * len(z) <= _MOST_PLAN_ENTRIES, "the plan is too large to draw; pass a sample of the rows")
    plan = np.asarray(optimal_plan(*cast_clouds(x, z)[:2], a, b))
    ax = _axes(ax)
    rows, sites = _in_the_plane(ax, x, z)
    shares = plan / np.maximum(plan.sum(axis=1, keepdims=True), 1e-30)
    i, j = np.nonzero(shares > 0.02)
    lines = list(np.stack([rows[i], sites[j]], axis=1))
    colours = [f"C{site % 10}" if classes is None else "darkgrey" for site in j]
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.7 * shares[i, j]))
    _pool(ax, rows, classes, "grey")
    _scatter(ax, sites, s=40, color="white", edgecolors="black", zorder=3, label="sites")
    _legend_below(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def _scatter(ax: Axes, points: np.ndarray, **style: Any) -> None:
    ax.scatter(points[:, 0], points[:, 1], **style)


def _pool(ax: Axes, points: np.ndarray, classes: TableLike | None, plain: str) -> None:
    if classes is None:
        return _scatter(ax, points, s=6, color=plain, linewidths=0, label="pool")
    names = np.asarray(classes).astype(str)
    check_length("classes", names, len(points))
    for number, name in enumerate(np.unique(names)):
        _scatter(
            ax,
            points[names == name],
            s=10,
            color=f"C{number % 10}",
            linewidths=0,
            zorder=2,
            label=f"class {name}",
        )


def _legend_below(ax: Axes) -> None:
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, frameon=False, fontsize="small")


def _in_the_plane(ax: Axes, *clouds: np.ndarray) -> list[np.ndarray]:
    """Two coordinates for each cloud, found from the first, and their names on the axes."""
    features = clouds[0].shape[1]
    if features <= 2:
        ax.set(xlabel="feature 0", ylabel="feature 1" if features == 2 else "")
        return [np.pad(cloud, [(0, 0), (0, 2 - features)]) for cloud in clouds]
    from sklearn.decomposition import PCA

    ax.set(xlabel="first principal component", ylabel="second principal component")
    components = PCA(2, random_state=0).fit(clouds[0])
    return [components.transform(cloud) for cloud in clouds]
