"""Does `joint` beat a plain fit and random picks? Run `python -m benchmarks.joint DATA_FOLDER`.

A pool of 300 rows starts with 20 random labels, and three batches of ten follow. In each round `joint`'s
model is compared with a plain fit to the same labels, which takes as many steps of the same optimiser. Its
picks are compared with random ones, both under a plain fit.
"""

import argparse
import functools
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen
from scipy import stats

import jalbounds as jb
from benchmarks import datasets
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

POOL, TEST, WIDTH, START, BATCH, ROUNDS, STEPS = 300, 1000, 16, 20, 10, 3, 150
NETWORK = linen.Sequential([lambda x: 3 * x, linen.Dense(32), linen.relu, linen.Dense(10)])
MODEL = jb.Model(lambda key, features: NETWORK.init(key, jnp.zeros((1, features))), NETWORK.apply)
BINARY = "breast_cancer", "magic", "german_credit"
CASES = {
    "logistic, radius 20": (jb.setting("logistic-log", radius=20.0), 0.5, BINARY),
    "SVM, radius 5": (jb.setting("svm-hinge", radius=5.0), 0.1, BINARY),
    "a network": (
        jb.setting("logistic-log", hypothesis=MODEL, n_classes=10),
        0.03,
        ("segment", "mnist5k_pca50"),
    ),
    "linear, absolute error": (jb.setting("linear-l1", radius=3.0), 0.1, ("airfoil", "energy", "diamonds")),
}
"""A setting, Adam's rate, and data sets on which no default was chosen."""


@functools.cache
def _read(folder: str, name: str) -> datasets.Dataset:
    return datasets.read(min(pathlib.Path(folder).glob(f"{name}.csv*")))


def rows_of(folder: str, name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The pool and the test rows, in the unit ball of the leading principal directions and a constant."""
    data = _read(folder, name)
    order = np.random.default_rng(seed).permutation(len(data.y))
    x, y = (part[np.append(order[:POOL], np.resize(order[POOL:], TEST))] for part in (data.x, data.y))
    x = np.clip((x - x[:POOL].mean(0)) / (x[:POOL].std(0) + 1e-9), -4, 4)
    x = np.column_stack([x @ np.linalg.svd(x[:POOL], full_matrices=False)[2][: WIDTH - 1].T, np.ones(len(x))])
    x = np.pad(0.999 * x / np.linalg.norm(x, axis=1).max(), [(0, 0), (0, WIDTH - x.shape[1])])
    return x, (y - y[:POOL].mean()) / np.abs(y - y[:POOL].mean()).max() if data.task == "regression" else y


def errors(
    setting: jb.Setting, rate: float, objective: str, key: jax.Array, x: jax.Array, y: jax.Array
) -> jax.Array:
    """The mean test errors of `joint`'s model and a plain fit, and of fits to picked and random rows."""
    optimizer, pool = optax.adam(rate), (x[:POOL], y[:POOL])
    joint = jb.joint(setting, optimizer, BATCH, objective=objective, n_signs=8)

    def error(params: dict) -> jax.Array:
        gaps = jnp.abs(setting.predict(params, x[POOL:]) - y[POOL:])
        return jnp.mean(gaps > 0 if setting.n_classes else gaps)

    def plain(labelled: jax.Array) -> jax.Array:
        def risk(params: dict, *_) -> jb.Terms:
            return jb.Terms(setting.losses(params, *pool).mean(where=labelled), 0.0, 0.0, 0.0)

        def update(_: int, state: jb.State) -> jb.State:
            return jb.step(key, state, risk, NoQuery(), optimizer, project=setting.project)[0]

        return error(
            jax.lax.fori_loop(
                0, STEPS, update, jb.init(key, setting.init(key, WIDTH), NoQuery(), optimizer)
            ).params
        )

    def one_round(labelled: jax.Array, count: jax.Array) -> tuple:
        state = joint.init(key, *pool, labelled, params=setting.init(key, WIDTH), max_labelled=64)
        state = joint.run(state, *pool, labelled, steps=STEPS)[0]
        more = labelled.at[joint.round(state, *pool, labelled).indices].set(True)
        fits = jax.lax.map(plain, jnp.stack([labelled, more, jnp.arange(POOL) < count]))
        return more, jnp.append(error(state.params), fits)

    return jax.lax.scan(one_round, jnp.arange(POOL) < START, START + BATCH * jnp.arange(1, ROUNDS + 1))[
        1
    ].mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    print_machine()
    print_header("model", "objective", "its model, over a plain fit", "its picks, over random ones")
    for title, (setting, rate, names) in CASES.items():
        for objective in ("transport", "rademacher"):
            run = jax.jit(functools.partial(errors, setting, rate, objective))
            found = np.log(
                [
                    run(jax.random.key(seed), *rows_of(given.data, name, seed))
                    for name in names
                    for seed in range(given.seeds)
                ]
            )
            logs = found[:, 0] - found[:, 1], found[:, 2] - found[:, 3]
            print_row(
                [title, objective, *(f"{np.exp(one.mean()):.2f} ± {stats.sem(one):.2f}" for one in logs)]
            )


if __name__ == "__main__":
    main()
