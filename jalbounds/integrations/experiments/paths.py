"""The hot paths, each as a job on made-up rows and a floor: the least work that such a job needs."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.certified import train_certified
from jalbounds.api.learn import learn
from jalbounds.api.replay import replay
from jalbounds.api.select import select
from jalbounds.core.models.hypothesis import Model
from jalbounds.core.numerics import map_blocks, matmul
from jalbounds.core.pytrees import Array
from jalbounds.core.staging import stage
from jalbounds.core.transport.blocks import map_rows
from jalbounds.core.transport.distances import distances
from jalbounds.core.transport.kantorovich import kantorovich
from jalbounds.learning.features import MOST_ANCHORS
from jalbounds.learning.fitting import MOST_CENTRES

_COLUMNS, _KERNEL_COLUMNS = 32, 9 * 32
"""Each column and its eight ramps."""


@dataclasses.dataclass(frozen=True)
class Job:
    """Two functions of no argument, to be timed."""

    name: str
    run: Callable[[], Array]
    """Its numbers should be the same on every device, to within the `tolerance`."""
    tolerance: float
    floor_name: str
    floor: Callable[[], object]


def clusters(rows: int, features: int, seed: int = 0) -> np.ndarray:
    """Ten Gaussian clusters with centres 1.5·N(0, I) and unit noise."""
    rng = np.random.default_rng(seed)
    centres = 1.5 * rng.normal(size=(10, features))
    return (centres[rng.integers(10, size=rows)] + rng.normal(size=(rows, features))).astype(np.float32)


@stage()
def one_pass(x: jax.Array, z: jax.Array) -> jax.Array:
    """Each row's distance to the nearest of `z`, and nothing else."""
    return map_rows(lambda rows: distances(rows, z, quick=True).min(1), x, len(z)).sum()


@stage(static=1)
def _products(x: jax.Array, shapes: tuple[tuple[int, int], ...]) -> jax.Array:
    """Each row, repeated to so many columns, times so many others."""

    def on_block(rows: jax.Array) -> list[jax.Array]:
        wide = (jnp.tile(rows, (1, columns // rows.shape[1])) for columns, _ in shapes)
        return [
            matmul(one, jnp.resize(x[:64], shape)).max(1) for one, shape in zip(wide, shapes, strict=True)
        ]

    return jnp.stack(map_blocks(on_block, x)).sum()


def _labels(x: np.ndarray, count: int) -> np.ndarray:
    return np.where(np.arange(len(x)) < count, x[:, 0] > x[:, 1], np.nan)


def predicting(scale: float) -> Job:
    x = clusters(_rows(1_000_000, scale), _COLUMNS)
    model = learn(x[:5000], _labels(x[:5000], 300))
    shapes = (_COLUMNS, MOST_ANCHORS), (_KERNEL_COLUMNS, 300)
    floor = functools.partial(_products, jnp.asarray(x), shapes)
    name = f"predict {len(x):,} rows from 300 labels"
    return Job(name, lambda: model.predict_proba(x)[:1000], 0.02, "its matrix products", floor)


def picking(rows: int, labels: int, batch: int, scale: float) -> Job:
    """Each call gets another pool, so that only compiled code is of use to the next."""
    pools = [clusters(_rows(rows, scale), _COLUMNS, seed) for seed in range(2)]
    labels = min(labels, len(pools[0]) // 4)
    turns = itertools.cycle([(x, _labels(x, labels)) for x in pools])

    def run() -> Array:
        # Rounding can change a pick, but hardly what the batch is worth.
        return select(*next(turns), batch).scores.sum()

    floor = functools.partial(one_pass, jnp.asarray(pools[0]), jnp.asarray(pools[0][: labels + batch]))
    return Job(f"select {batch} of {len(pools[0]):,} rows", run, 0.1, "one pass over the distances", floor)


def transporting(scale: float) -> Job:
    x = jnp.asarray(clusters(_rows(50_000, scale), _COLUMNS))
    z = x[: min(500, len(x) // 4)]
    name, floor = f"kantorovich, {len(x):,} × {len(z)} points", functools.partial(one_pass, x, z)
    return Job(name, lambda: jnp.log(kantorovich(x, z).upper), 0.02, "one pass over the distances", floor)


def learning(scale: float) -> Job:
    count = _rows(20_000, scale)
    x = clusters(count + 500, 50)
    truth = np.where(x[:, 2] > 0, x[:, 0] > x[:, 1], x[:, 3] > 0.5)

    def run() -> Array:
        return np.mean(learn(x[:count], truth[:count]).predict(x[count:]) != truth[count:])

    centres = min(count, MOST_CENTRES)
    floor = functools.partial(
        _products, jnp.asarray(x[:count, :2]), ((450, centres), *[(centres, centres)] * 2)
    )
    return Job(f"learn {count:,} labels of 50 columns", run, 0.03, "the kernel's matrix products", floor)


def mapping(scale: float) -> Job:
    """Nine rounds of ten, on pools of 500 rows."""
    x = np.stack([clusters(1000, 8, seed) for seed in range(max(round(32 * scale), 2))])
    y, start = 1.0 * (x[..., 0] > x[..., 1]), np.arange(10)

    def as_one_scan(x: jax.Array, y: jax.Array) -> jax.Array:
        rows = x[:500], y[:500], x[500:], y[500:]
        return replay(*rows, task="classification", n_classes=2, batch_size=10, rounds=9, start=start).errors

    def through_the_host(x: np.ndarray, y: np.ndarray) -> None:
        known = np.where(np.arange(500) < len(start), y[:500], np.nan)
        for turn in range(10):
            learn(x[:500], known, n_classes=2).predict(x[500:], allow_mismatch=True)
            rows = select(x[:500], known, 10, n_classes=2).indices if turn < 9 else start
            known[rows] = y[rows]

    mapped, name = jax.jit(jax.vmap(as_one_scan)), f"{len(x)} whole runs under vmap"
    beside = "one after another through the host", lambda: list(map(through_the_host, x, y))
    return Job(name, lambda: mapped(x, y).mean(), 0.03, *beside)


def adapting(scale: float) -> Job:
    """A dense network of 64 inputs, whose source is the pool's kind of rows before a shift."""
    x, steps = clusters(2000, 64), max(round(1000 * scale), 10)
    y, sizes = x[:, :3].argmax(axis=1), (64, 128, 64, 3)

    def init(key: jax.Array, columns: int) -> list[jax.Array]:
        shapes = zip(jax.random.split(key, 3), itertools.pairwise(sizes), strict=True)
        return [jax.random.normal(one, shape) / shape[0] ** 0.5 for one, shape in shapes]

    def apply(weights: list[jax.Array], rows: jax.Array) -> jax.Array:
        return matmul(
            functools.reduce(lambda h, w: jax.nn.relu(matmul(h, w)), weights[:-1], rows), weights[-1]
        )

    given = Model(init, apply), x[1000:] + 0.5, y[1000:].__getitem__
    sizes_of_run: dict[str, Any] = {"budget": 512, "n_classes": 3, "steps": steps, "rounds": 1}
    train = functools.partial(train_certified, *given, key=jax.random.key(0), groups=False, **sizes_of_run)

    def run() -> Array:
        return np.asarray(train(source=(x[:1000], y[:1000])).bound.total)

    name = f"train_certified with a source, {steps:,} steps"
    return Job(name, run, 0.1, "as many steps without one", lambda: train(batch_size=256).bound.total)


def _rows(usual: int, scale: float) -> int:
    return max(round(usual * scale), 400)


JOBS: dict[str, Callable[[float], Job]] = {
    "predict": predicting,
    "small": functools.partial(picking, 2000, 50, 10),
    "large": functools.partial(picking, 1_000_000, 1000, 100),
    "kantorovich": transporting,
    "learn": learning,
    "vmap": mapping,
    "source": adapting,
}
"""From a factor on its size to each job."""
