"""Speed beside floors and peers, as ratios from one run. Run `python -m benchmarks.speed`.

Each time is the median of several calls after a first one, whose extra time is reported as compilation.
"""

import argparse
import functools
import itertools
import multiprocessing
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import ot
from skactiveml.pool import MaxHerding
from sklearn import ensemble, svm

import jalbounds as jb
from benchmarks.timing import in_turns, once, peak_memory, timed
from jalbounds.core.transport.sinkhorn import sinkhorn_solver
from jalbounds.integrations.experiments.paths import JOBS, clusters
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row
from jalbounds.integrations.experiments.speed import TITLES, timings


def hot_path(name: str, scale: float) -> None:
    (one,) = timings([name], scale, check=False)
    print_row([*one.cells, peak_memory()])


def gap(result: jb.Bracket) -> str:
    return f"{float(result.upper / result.lower - 1):.2%}"


def plain_sinkhorn(x: jax.Array, z: jax.Array) -> Callable[[], jb.Bracket]:
    """The quickest of several settings of ott's Sinkhorn that reaches a 1% bracket."""
    trials = [
        functools.partial(jb.kantorovich, x, z, solver=sinkhorn_solver(threshold=threshold), epsilon=epsilon)
        for threshold in (1e-2, 3e-3)
        for epsilon in (0.03, 0.02, 0.015)
    ]
    results = [
        (int(result.iterations), index) for index, trial in enumerate(trials) if (result := trial()).converged
    ]
    return trials[min(results)[1]]


def kantorovich(rows: int, sites: int, features: int, with_ott: bool) -> None:
    points = clusters(rows, features)
    x, z = jnp.asarray(points), jnp.asarray(points[:sites])
    ours, compiling = timed(lambda: jb.kantorovich(x, z))
    result = jb.kantorovich(x, z)

    def emd2() -> float:
        cost = ot.dist(points.astype(float), points[:sites].astype(float), "euclidean")
        value = ot.emd2(ot.unif(rows), ot.unif(sites), cost, numItermax=10**9)
        assert result.lower <= value <= result.upper
        return value

    exact = min(once(emd2) for _ in range(2))
    plain = "not run"
    if with_ott:
        solve = plain_sinkhorn(x, z)
        seconds, _ = timed(solve, 2)
        plain = f"{seconds:.2f} s at {gap(solve())}: **{seconds / ours:.1f}×**"
    value = jax.jit(lambda x, z: jb.kantorovich(x, z).upper)
    both = jax.jit(jax.value_and_grad(value, (0, 1)))
    with_gradient = np.divide(*in_turns((lambda: both(x, z), lambda: value(x, z)), 1))
    print_row(
        [
            f"{rows:,}, {sites}, {features}",
            f"{ours:.3f} s at {gap(result)}",
            f"{exact:.2f} s: **{exact / ours:.1f}×**",
            plain,
            f"{with_gradient:.2f}",
            f"{compiling:.1f} s",
        ]
    )


def rademacher(rows: int) -> None:
    points = clusters(rows, 32)
    x, key = jnp.asarray(points), jax.random.key(0)
    setting = jb.setting("svm-hinge", x_max=float(np.linalg.norm(points, axis=1).max()))

    def with_numpy() -> float:
        signs = (
            2 * np.random.default_rng(0).integers(2, size=(1000, rows), dtype=np.int8).astype(np.float32) - 1
        )
        return (np.linalg.norm(signs @ points, axis=1) + np.abs(signs.sum(1))).mean() / rows

    with_jax = functools.partial(jb.rademacher, setting, x, key=key, n_signs=1000)
    row(f"Rademacher, 1,000 sign vectors, {rows:,} rows", "NumPy", *in_turns((with_jax, with_numpy), 51))


def picking(rows: int, size: int, task: str) -> None:
    """Every call gets another pool, so nothing but compiled code is of use to the next."""
    pools = [clusters(rows, 32, seed) for seed in range(8)]
    labels = [x[:, 0] > x[:, 1] if task == "classification" else x[:, 0] for x in pools]
    known = (np.where(np.arange(rows) < 50, y, np.nan) for y in labels)
    problems = itertools.cycle(zip(pools, known, strict=True))

    def ours() -> np.ndarray:
        return jb.select(*next(problems), size, task=task).indices

    def peer(normalise: bool) -> np.ndarray:
        return MaxHerding(normalize_samples=normalise).query(*next(problems), batch_size=size)

    works = ours, *(functools.partial(peer, normalise) for normalise in (False, True))
    now, *peers = in_turns(works, *((5, 5) if rows <= 2000 else (1, 1)))
    row(f"`select` for {task}, {size} of {rows:,} rows", "MaxHerding", now, min(peers))


def learning_and_predicting() -> None:
    x = clusters(1_000_000, 32)
    y = x[:, 0] > x[:, 1]
    models = jb.learn(x[:300], y[:300]), svm.SVC(C=10).fit(x[:300], y[:300])
    works = [functools.partial(model.predict, x) for model in models]
    row("`predict` 1,000,000 rows from 300 labels", "an SVM", *in_turns(works, 1, 1))
    fits = jb.learn, ensemble.HistGradientBoostingClassifier().fit, svm.SVC(C=10).fit
    works = [lambda fit=fit: bool(fit(x[:20_000], y[:20_000])) for fit in fits]
    ours, *peers = in_turns(works, 1, 1)
    for name, peer in zip(("boosting", "an SVM"), peers, strict=True):
        row("`learn` 20,000 labels of 32 columns", name, ours, peer)


def row(work: str, name: str, ours: float, peer: float) -> None:
    print_row([work, f"{ours:.3g} s", f"{name}, {peer:.3g} s", f"**{peer / ours:.2g}×**"])


def beside_peers() -> None:
    print_header("work, once compiled", "jalbounds", "peer", "our speed over the peer's")
    for task, problem in itertools.product(("classification", "regression"), ((2000, 10), (10_000, 50))):
        picking(*problem, task)
    learning_and_predicting()
    for rows in (300, 5000):
        rademacher(rows)
    print_header(
        "n, m, d", "`kantorovich`", "POT `emd2`", "ott Sinkhorn", "with gradient / value", "compiling"
    )
    for problem in ((20_000, 200, 32, True), (50_000, 500, 32, False), (20_000, 200, 2, False)):
        kantorovich(*problem)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"only some of {', '.join(JOBS)} and peers")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the size of each hot path")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = options.jobs or [*JOBS, "peers"]
    print_header(*TITLES, "peak memory")
    # A process for each, so that each compiles for itself and has its own peak.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as worker:
        worker.starmap(hot_path, [(name, options.scale) for name in jobs if name != "peers"], 1)
    if "peers" in jobs:
        beside_peers()
    print_machine()


if __name__ == "__main__":
    main()
