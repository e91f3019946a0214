"""Speed beside the peers, as ratios from one run. Run `python -m benchmarks.speed`.

Each time is the median of several calls after a first one, whose extra time is reported as compilation.
"""

import functools
import time
import warnings
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import ot

import jalbounds as jb
from benchmarks.report import print_header, print_machine, print_row
from jalbounds.core.staging import stage
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.distances import distances
from jalbounds.core.transport.sinkhorn import sinkhorn_solver
from jalbounds.integrations.experiments.paths import clusters


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def timed(work: Callable[[], object], repeats: int = 7) -> tuple[float, float]:
    """The median time of a warm call, and what the first call took on top."""
    first = once(work)
    warm = float(np.median([once(work) for _ in range(repeats)]))
    return warm, max(first - warm, 0.0)


def in_turns(works: Sequence[Callable[[], object]], repeats: int, turns: int = 5) -> np.ndarray:
    """The median times, from several turns each, so that a slow spell of the machine hits all."""
    return np.median([[timed(work, repeats)[0] for work in works] for _ in range(turns)], axis=0)


@stage()
def one_pass(x: jax.Array, z: jax.Array) -> jax.Array:
    return map_rows(lambda rows: distances(rows, z, quick=True).min(1), x, len(z)).sum()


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
            f"{timed(lambda: one_pass(x, z))[0]:.4f} s",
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
    _, compiling = timed(with_jax)
    ours, peer = in_turns((with_jax, with_numpy), 51)
    row(f"Rademacher, 1,000 sign vectors, {rows:,} rows", ours, "NumPy", peer, compiling)


def row(work: str, ours: float, name: str, peer: float, compiling: float) -> None:
    print_row(
        [
            work,
            f"{1000 * ours:.1f} ms",
            f"{name}, {1000 * peer:.1f} ms",
            f"**{peer / ours:.1f}×**",
            f"{compiling:.1f} s",
        ]
    )


def main() -> None:
    warnings.simplefilter("ignore")
    print_machine()
    print_header(
        "n, m, d",
        "`kantorovich`",
        "POT `emd2`",
        "ott Sinkhorn",
        "with gradient / value",
        "one pass",
        "compiling",
    )
    for problem in ((20_000, 200, 32, True), (50_000, 500, 32, False), (20_000, 200, 2, False)):
        kantorovich(*problem)
    print_header("work", "jalbounds", "peer", "ratio", "compiling")
    for rows in (300, 5000):
        rademacher(rows)


if __name__ == "__main__":
    main()
