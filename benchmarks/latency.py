"""What a user waits for: `python -m benchmarks.latency [OTHER]`.

The first jobs are new processes. A command's time is the median of five runs after a first, which fills the
cache. OTHER is a copy of another commit, as `git archive` gives it, whose jobs then take turns with ours.
"""

import functools
import pathlib
import sys
import tempfile
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jalbounds as jb
from benchmarks.processes import COMMAND, HERE, Cost, cost, write_table
from benchmarks.timing import in_turns, timed
from jalbounds.integrations.experiments.paths import clusters, one_pass
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

SELECT = """
import sys, numpy as np, jalbounds as jb
x = np.load(sys.argv[1])
y = np.where(np.arange(len(x)) < 1000, x[:, 0] > x[:, 1], np.nan)
np.save(f"picks{sys.argv[2]}.npy", jb.select(x, y, int(sys.argv[2]), task="classification").indices)
"""
SEEDS = 32


def _shown(one: float | Cost) -> tuple[str, float]:
    """Its text and its seconds."""
    return (str(one), one.seconds) if isinstance(one, Cost) else (f"{one:.3f} s", one)


def report(
    work: str, ours: float | Cost, name: str, other: float | Cost | None = None, bare: float | None = None
) -> None:
    text, now = _shown(ours)
    beside = ["", ""]
    if other:
        other_text, then = _shown(other)
        beside = [f"{name}: {other_text}", f"**{then / now:.1f}×**"]
    passes = f"{1000 * bare:.1f} ms; {now / bare:,.0f} of them" if bare else ""
    print_row([work, text, *beside, passes])


def bare_pass(x: np.ndarray, sites: int) -> float:
    """The time to find each row's distance to the nearest of so many sites."""
    return timed(functools.partial(one_pass, jnp.asarray(x), jnp.asarray(x[:sites])), 3)[0]


def error_after(x: np.ndarray, picks: np.ndarray) -> str:
    truth, known = x[:, 0] > x[:, 1], np.isin(np.arange(len(x)), [*range(1000), *picks])
    return f"{np.mean(jb.learn(x, np.where(known, truth, np.nan)).predict(x) != truth):.2%}"


def new_processes(sides: list[tuple[pathlib.Path, pathlib.Path]]) -> None:
    """Each side is a folder to work in and the code to run there. Ours comes first."""
    pool = sides[0][0] / "x.npy"

    def compare(work: str, arguments: list, runs: int, bare: float | None = None, status: int = 0) -> None:
        costs = [[cost(arguments, *side, status) for side in sides] for _ in range(runs)]
        now, *then = map(Cost._make, np.median(costs[-5:], axis=0))
        report(work, now, "the other", *then, bare=bare)

    compare("`--help`", [*COMMAND, "--help"], 6)
    compare("`--version`", [*COMMAND, "--version"], 6)
    compare("a wrong option", [*COMMAND, "query", "--wrong"], 6, status=2)
    for folder, _ in sides:
        write_table(folder / "t.csv", 4000, 5, 50)
    query = [*COMMAND, "query", "t.csv", "--target", "y", "--task", "classification"]
    compare("`query` on 4,000 × 5", query, 6)
    for side in sides:
        cost([*query, "--sheet", "s.csv"], *side)
    compare("`status` on the same", [*COMMAND, "status", "t.csv"], 6)
    for rows, columns, batch in ((30_000, 32, 2000), (100_000, 768, 100), (1_000_000, 32, 100)):
        np.save(pool, x := clusters(rows, columns))
        work = f"`select` on {rows:,} × {columns}, a batch of {batch:,}"
        compare(work, ["-c", SELECT, pool, batch], 1, bare_pass(x, 1000 + batch))
        if batch > 1000:
            now, *then = (error_after(x, np.load(folder / f"picks{batch}.npy")) for folder, _ in sides)
            print_row(["`learn`'s error on those rows after that batch", now, "".join(then), "", ""])


def query_rule(key: jax.Array) -> object:
    """Fit a linear model and a rule of whom to ask, on 300 rows, as in docs/extending.md."""
    x, adam = jax.random.normal(key, (300, 4)), optax.adam(0.05)
    signs, asker = (
        jnp.sign(x[:, 0] + x[:, 1]),
        jb.Model(lambda _, d: jnp.ones(d), lambda v, x: -jnp.abs(x @ v)),
    )
    query = jb.RowChances(asker, x, 0.2)

    def objective(w: jax.Array, rule, key: jax.Array) -> jb.Terms:
        guesses, a = jax.nn.sigmoid(-jnp.abs(x @ jax.lax.stop_gradient(w))), rule(x)
        expected = jb.weighted_pac_bayes(guesses, a, a, rule.bet, kl=0.0, guesses=guesses)
        return expected.plus(risk=jax.nn.softplus(-signs * (x @ w))[:60].mean())

    start = jb.init(key, jnp.zeros(4), query, adam)
    return jax.lax.fori_loop(0, 300, lambda _, now: jb.step(key, now, objective, query, adam)[0], start)


def papers_bound(key: jax.Array) -> jax.Array:
    """Descend the paper's bound on 300 rows. Its transport keeps the cores busy even for one seed."""
    x = jax.random.uniform(key, (300, 4), minval=-0.5, maxval=0.5)
    y, labelled = 1.0 * (x[:, 0] > x[:, 1]), jnp.arange(300) < 20
    joint = jb.joint(jb.setting("svm-hinge"), optax.adam(0.05), 4, objective="rademacher")
    return joint.run(joint.init(key, x, y, labelled, max_labelled=32), x, y, labelled, steps=50)[1].total[-1]


def seeds_under_vmap(name: str, experiment: Callable[[jax.Array], object]) -> None:
    keys = jax.random.split(jax.random.key(0), SEEDS)
    one, every = jax.jit(experiment), jax.jit(jax.vmap(experiment))
    together, apart = in_turns(
        (lambda: every(keys), lambda: [jax.block_until_ready(one(key)) for key in keys]), 1
    )
    report(f"{SEEDS} seeds of {name} under `vmap`, compiled", together, "one after another", apart)


def main(other: str | None = None) -> None:
    warnings.simplefilter("ignore")
    print_machine()
    print_header("work", "jalbounds", "beside", "ratio", "a bare pass")
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        others = [(pathlib.Path(theirs), pathlib.Path(other).resolve())] if other else []
        new_processes([(pathlib.Path(ours), HERE), *others])
    seeds_under_vmap("a query rule", query_rule)
    seeds_under_vmap("`joint`", papers_bound)


if __name__ == "__main__":
    main(*sys.argv[1:])
