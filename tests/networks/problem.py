"""One small problem, so that the tests of `train_certified` share what they compile."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jalbounds as jb

KEY = jax.random.key(0)


def population(rows, seed):
    """Rows of shape (2, 2) and three classes. One label in ten is random."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2, 2)).astype(np.float32)
    return x, np.where(rng.random(rows) < 0.1, rng.integers(3, size=rows), x.reshape(-1, 4)[:, :3].argmax(1))


def score(params, x):
    return 10 * x.reshape(len(x), -1) @ params["w"] + params["b"][None]


X, Y = population(1500, 0)
MODEL = jb.Model(lambda key, features: {"w": jnp.zeros((features, 3)), "b": jnp.zeros(3)}, score)
OPTIONS = {"budget": 300, "n_classes": 3, "key": KEY, "steps": 250, "batch_size": 32, "picks": "random"}


class Interrupted(BaseException):
    """As Ctrl-C is, but it does not end pytest."""


class Oracle:
    """Keeps each call. At call number `fails_at` it raises."""

    def __init__(self, y=Y, fails_at=None):
        self.y, self.fails_at, self.calls = y, fails_at, []

    def __call__(self, rows):
        if len(self.calls) == self.fails_at:
            raise Interrupted
        self.calls.append(rows.tolist())
        return self.y[rows]

    @property
    def rows(self):
        return [row for call in self.calls for row in call]


def certified(label=None, *, x=X, model=MODEL, **options):
    return jb.train_certified(model, x, label or Oracle(), **OPTIONS | options)


@functools.cache
def plain_run():
    """With the default options and no interruption, for other runs to be compared with."""
    return certified()


def assert_same(run, other, atol=0.0):
    assert run.rows.tolist() == other.rows.tolist() and abs(run.bound.total - other.bound.total) <= atol
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=atol), run.params, other.params)
