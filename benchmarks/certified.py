"""Certified networks on Fashion-MNIST, beside two plain rivals.

    python -m benchmarks.certified FOLDER [dense|convolutional] [SEEDS]

FOLDER holds the four idx files, as Debian's package dataset-fashion-mnist installs them. Both rivals train
the same network on as many labels as the prior has, and spend the others on an exact binomial bound.
"""

import gzip
import pathlib
import sys
import time

import jax
import numpy as np
from flax import linen

import jalbounds as jb
from benchmarks.timing import peak_gigabytes
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row
from jalbounds.integrations.networks import from_linen
from jalbounds.learning.networks import fit_rule

DELTA, REPLAYS = 0.05, 1000


class Dense(linen.Module):
    @linen.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        return linen.Dense(10)(linen.relu(linen.Dense(256)(images.reshape(len(images), -1))))


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        x = images[..., None]
        for channels in (16, 32):
            x = linen.relu(linen.Conv(channels, (3, 3))(x))
            x = x.reshape(len(x), x.shape[1] // 2, 2, -1, 2, channels).max((2, 4))
        x = linen.Dropout(0.3, deterministic=not train)(x.reshape(len(x), -1))
        return linen.Dense(10)(linen.relu(linen.Dense(128)(x)))


def read(folder: str, part: str) -> tuple[np.ndarray, np.ndarray]:
    def numbers(name: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((pathlib.Path(folder) / name).read_bytes()), np.uint8, offset=header
        )

    images = numbers(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images / np.float32(255), numbers(f"{part}-labels-idx1-ubyte.gz", 8).astype(int)


def errors(model: jb.Model, params: dict, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    score = jax.jit(model.score)
    return np.concatenate([score(params, x[at : at + 500]).argmax(1) for at in range(0, len(x), 500)]) != y


def binomial(wrong: np.ndarray, labels: int) -> float:
    return jb.audit_bound(wrong[:labels], delta=DELTA, method="binomial")


def replayed(run: jb.CertifiedRun, wrong: np.ndarray, labels: int) -> list[float]:
    """The mean bound of the prior's mean over fresh certifying samples, for a comparison with less noise.

    With the run's chances, with uniform ones, and by the binomial. Rows are drawn from the certifying rows.
    """
    guesses, rows, rng = run.evidence["guesses"], len(wrong), np.random.default_rng(0)
    uniform, found = fit_rule(guesses, rows, labels, DELTA, False), []
    rules = (run.evidence["chances"], run.evidence["bet"]), (np.asarray(uniform(guesses)), uniform.bet)
    for _ in range(REPLAYS):
        at, uniforms, bounds = rng.integers(rows, size=rows), rng.random(rows), []
        for chances, bet in rules:
            asked = uniforms < chances[at]
            options = {
                "guesses": guesses[at],
                "centre": run.evidence["centre"],
                "delta": DELTA,
                "log_ratio": 0.0,
            }
            reached = np.cumsum(asked) - asked < labels
            bounds.append(
                jb.weighted_pac_bayes(wrong[at], chances[at], asked, bet, counts=reached, **options).total
            )
        found.append([*bounds, binomial(wrong[at], labels)])
    return np.mean(found, axis=0).tolist()


def main(folder: str, network: str = "dense", seeds: str = "3") -> None:
    (x, y), test = read(folder, "train"), read(folder, "t10k")
    model, budget, options = from_linen(Dense(), x), 6000, {}
    if network == "convolutional":
        model, budget = from_linen(Convolutional(), x, training={"train": True}), len(x)
        options = {"steps": 6000}
    print_machine()
    print_header(
        *("seed", "bound", "test error", "error on certifying rows", "KL", "seconds", "peak GB"),
        *("random rows, binomial", "their test error", "picked rows, binomial", "random rows, our bound"),
        *("replayed: learned chances", "uniform chances", "binomial"),
    )
    table = []
    for seed in range(int(seeds)):
        given = options | {"budget": budget, "n_classes": 10, "key": jax.random.key(seed), "delta": DELTA}
        began = time.perf_counter()
        run = jb.train_certified(model, x, y.__getitem__, **given)
        cost = time.perf_counter() - began, peak_gigabytes()
        # With every label there is nothing to pick.
        plain = (
            run if budget == len(x) else jb.train_certified(model, x, y.__getitem__, picks="random", **given)
        )
        labels, held = budget - run.prior_labels, (x[run.pass_rows], y[run.pass_rows])
        picked, random = (errors(model, one.prior_params, *held) for one in (run, plain))
        ours = (
            run.bound.total,
            errors(model, run.params, *test).mean(),
            errors(model, run.params, *held).mean(),
        )
        rivals = (
            binomial(random, labels),
            errors(model, plain.prior_params, *test).mean(),
            binomial(picked, labels),
        )
        table.append([*ours, run.kl, *cost, *rivals, plain.bound.total, *replayed(run, picked, labels)])
        print_row([seed, *(f"{figure:.4g}" for figure in table[-1])])
    print_row(["mean", *(f"{figure:.4g}" for figure in np.mean(table, axis=0))])


if __name__ == "__main__":
    main(*sys.argv[1:])
